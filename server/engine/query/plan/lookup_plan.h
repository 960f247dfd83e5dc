// Checks a lookup, except for the values of its ids. Also fills in named features and cuts
// sequences. Only cutting sequences allocates in proportion to the ids.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "server/engine/model/schema.h"
#include "server/engine/query/plan/limits.h"
#include "server/engine/query/plan/sequence.h"

namespace embag {

// A feature whose fields agree with one another and with its table, and whose settings have been
// completed from the named feature's and the table's.
struct FeaturePlan {
  const FeatureCall* call = nullptr;  // The feature with its name resolved and its sequence cut.
  const TableSchema* table = nullptr;
  Pooling pooling = Pooling::kSum;
  std::optional<int64_t> padding_id;
  OnMissing on_missing = OnMissing::kError;
  int64_t bags = 0;                    // Under kNone, each id is a bag.
  std::shared_ptr<const CutBags> cut;  // Set if it has a sequence.

  int64_t ids() const { return static_cast<int64_t>(RowsOf(*call).size()); }
  int64_t width() const { return table->layout.width; }
  int64_t PositionAsSent(int64_t position) const {
    return cut ? cut->PositionAsSent(position) : position;
  }
  bool is_padded() const { return cut && pooling == Pooling::kNone; }
};

struct LookupPlan {
  std::vector<FeaturePlan> features;
  std::vector<MutableTensorView> outputs;  // Types and shapes; no memory yet.
  // Holds the rewritten copies of features that have a name or a sequence. Null if there are none.
  std::unique_ptr<FeatureCall[]> rewritten;
};

// The plan points into `call` and `model`.
absl::StatusOr<LookupPlan> PlanLookup(const LookupCall& call, const ModelSchema& model,
                                      const Limits& limits, bool is_for_router = false);

// Says which feature and table `status` is about.
absl::Status InFeature(size_t index, const FeatureCall& feature, const absl::Status& status);

// Where each of the feature's bags starts among its ids, and where the last ends.
void FillOffsets(const FeaturePlan& feature, std::span<int64_t> offsets);

// OUT_OF_RANGE, for the id at `position` of `feature.call`. `rows` is as in DescribeMissing.
absl::Status RefuseMissingId(const FeaturePlan& feature, int64_t rows, int64_t position);

}  // namespace embag
