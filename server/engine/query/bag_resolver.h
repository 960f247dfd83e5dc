// Turns a lookup's ids into bags of row addresses. Past this point no id is left to be wrong.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "embag/kernels/pool.h"
#include "server/engine/query/plan/lookup_plan.h"
#include "server/engine/storage/table.h"

namespace embag {

struct ResolvedFeature {
  Bags bags;                   // Without padding and skipped ids.
  std::span<RowAddress> rows;  // Those of `bags`.
  uint32_t missing = 0;
};

// Where the positions of a feature's missing ids go, if anywhere.
struct MissingList {
  std::vector<uint32_t>* positions = nullptr;
  int64_t first = 0;  // The position of the feature's first id.
};

// Resolves the features of one lookup, and owns the arrays behind their bags.
class BagResolver {
 public:
  explicit BagResolver(std::span<const FeaturePlan> features);

  // Call it once for each of those features. OUT_OF_RANGE for the first missing id under kError.
  absl::StatusOr<ResolvedFeature> Resolve(const FeaturePlan& feature, const Table& table,
                                          MissingList list);

 private:
  // One allocation, handed out from the front.
  template <class T>
  class Arena {
   public:
    void Reserve(int64_t count) {
      memory_ = std::make_unique_for_overwrite<T[]>(count);
      next_ = memory_.get();
    }
    std::span<T> Take(size_t count) { return {std::exchange(next_, next_ + count), count}; }

   private:
    std::unique_ptr<T[]> memory_;
    T* next_ = nullptr;
  };

  Arena<int64_t> hashed_keys_;
  Arena<RowAddress> rows_;
  Arena<int64_t> offsets_;
  Arena<float> weights_;
};

}  // namespace embag
