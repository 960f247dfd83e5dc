// Each shard gets its own ids, and pools them into one row for each bag. The router then pools
// those rows, and does the dividing, normalising and rounding.
#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <numeric>
#include <utility>
#include <vector>

#include "embag/kernels/element/pool_result.h"
#include "embag/kernels/pool.h"
#include "embag/kernels/status_macros.h"
#include "server/engine/query/plan/lookup_outputs.h"
#include "server/engine/query/plan/lookup_plan.h"
#include "server/engine/query/plan/row_ids.h"
#include "server/router/row_owner.h"
#include "server/router/sharded_operation.h"

namespace embag {
namespace {

// The shards' rows are pooled in blocks of about this size, which stay in the cache.
constexpr int64_t kBlockBytes = 32 << 10;

// The pooling by which shards pool their rows, and by which their results are pooled in turn.
Pooling PartialPooling(Pooling pooling) {
  const bool divides =
      pooling == Pooling::kMean || pooling == Pooling::kMeanByCount || pooling == Pooling::kSqrtN;
  return divides ? Pooling::kSum : pooling;
}

RowLayout PartialLayout(const FeaturePlan& feature) {
  return {.dtype = PoolAccumulator(feature.table->layout), .width = feature.width()};
}

int64_t IdsInBag(const FeaturePlan& feature, int64_t bag) {
  if (feature.pooling == Pooling::kNone) return 1;
  return feature.call->lengths.empty() ? feature.call->bag_size : feature.call->lengths[bag];
}

// Consecutive bags of one feature, with a row from each shard that found any of a bag's ids.
struct Block {
  void AddDivisor(const FeaturePlan& feature, int64_t count) {
    const float* const kept = weights.empty() ? nullptr : weights.data();
    divisors.push_back(PartialLayout(feature).dtype == DataType::kFloat64
                           ? Divisor<double>(feature.pooling, kept, count)
                           : Divisor<float>(feature.pooling, kept, count));
  }

  // Points `rows` at the sum of each bag's, divided.
  template <class Accumulator>
  void Divide(PoolTask task) {
    const int64_t width = task.layout.width;
    quotients.resize(divisors.size() * task.layout.row_bytes() + 1);  // Never a null address.
    auto* row = reinterpret_cast<Accumulator*>(quotients.data());
    task.out = {reinterpret_cast<std::byte*>(row), task.layout.dtype, task.layout.row_bytes()};
    Pool({&task, 1});
    rows.clear();
    for (const double divisor : divisors) {
      for (int64_t c = 0; c < width; ++c) row[c] = DivideOrZero<Accumulator>(row[c], divisor);
      rows.push_back(reinterpret_cast<RowAddress>(std::exchange(row, row + width)));
    }
    std::iota(offsets.begin(), offsets.end(), 0);
  }

  // Writes the bags to `out`, moves that on, and leaves the block empty.
  void Flush(const FeaturePlan& feature, PoolOutput& out) {
    PoolTask task{.layout = PartialLayout(feature),
                  .bags = {.rows = rows, .offsets = offsets, .may_have_default_rows = false},
                  .pooling = PartialPooling(feature.pooling)};
    if (!divisors.empty()) {
      task.layout.dtype == DataType::kFloat64 ? Divide<double>(task) : Divide<float>(task);
      task.bags.rows = rows;
      task.pooling = Pooling::kNone;
    }
    task.normalize = feature.call->normalize;
    task.out = out;
    if (out.data != nullptr) {  // A concat of no rows has no place for a shared feature's bag.
      Pool({&task, 1});
      out.data += task.bags.count() * out.stride_bytes;
    }
    rows.clear();
    offsets.resize(1);
    divisors.clear();
  }

  std::vector<RowAddress> rows;
  std::vector<int64_t> offsets = {0};
  std::vector<float> weights;    // Of the ids that stay in the last bag, if its divisor needs them.
  std::vector<double> divisors;  // For each bag, if the pooling divides.
  std::vector<std::byte> quotients;
};

class ShardedLookup final : public ShardedOperation {
 public:
  ShardedLookup(const LookupCall& call, LookupPlan plan, const PlanContext& context)
      : call_(call), plan_(std::move(plan)), context_(context), tasks_(plan_.features.size()) {
    answer.missing.resize(tasks_.size());
    answer.lengths = SequenceLengths(plan_);
    for (size_t i = 0; i < tasks_.size(); ++i) tasks_[i].layout = PartialLayout(plan_.features[i]);
  }

  absl::StatusOr<std::vector<ShardRequest>> Split() override {
    shares_.assign(context_.model.shards.size(), {});
    parts_.clear();
    owners_.clear();
    // A quarter more than an even share is, as a rule, enough.
    int64_t ids = 0;
    for (const FeaturePlan& feature : plan_.features) ids += feature.ids();
    ids = std::min(ids, context_.piece_bytes / 8);
    owners_.reserve(ids);
    for (Share& share : shares_) share.ids.reserve(ids * 5 / 4 / shares_.size());

    for (int64_t room = context_.piece_bytes; room > 0 && !IsSplit();) {
      Part& part = parts_.emplace_back(next_);
      const FeaturePlan& feature = plan_.features[part.feature];
      for (; next_.bag < feature.bags && room > 0; ++next_.bag, ++part.bags)
        room -= SplitBag(feature);
      if (next_.bag == feature.bags) next_ = {.feature = part.feature + 1};
    }
    std::vector<ShardRequest> requests;
    for (int shard = 0; shard < std::ssize(shares_); ++shard) {
      if (!shares_[shard].ids.empty()) requests.push_back(shares_[shard].ToRequest(shard));
    }
    return requests;
  }

  absl::StatusOr<bool> Combine(std::span<std::optional<ShardReply>> replies,
                               AllocateOutputs allocate) override {
    const bool is_first = !std::exchange(has_outputs_, true);
    if (is_first) EMBAG_RETURN_IF_ERROR(allocate(plan_.outputs));
    const auto pool = [&]() -> absl::Status {
      std::span<const int16_t> owners = owners_;
      for (const Part& part : std::exchange(parts_, {})) {
        const absl::Status status = CombinePart(part, owners, replies);
        if (!status.ok())
          return InFeature(part.feature, *plan_.features[part.feature].call, status);
      }
      return absl::OkStatus();
    };
    // PoolIntoOutputs sets the tasks' outputs before the first piece, and repeats shared bags after
    // the last.
    if (is_first || IsSplit()) EMBAG_RETURN_IF_ERROR(PoolIntoOutputs(call_, plan_, tasks_, pool));
    EMBAG_RETURN_IF_ERROR(pool());
    if (IsSplit()) EMBAG_RETURN_IF_ERROR(FinishLookup(plan_, tasks_, answer.missing));
    return IsSplit();
  }

 private:
  static constexpr int16_t kPadding = -1;
  static constexpr int16_t kMissing = -2;  // A dense table lacks it, and no default row stands in.

  // The bags that one feature has in a piece.
  struct Part {
    size_t feature = 0;
    int64_t bag = 0;  // The first, and its first id.
    int64_t id = 0;
    int64_t bags = 0;
  };

  // One shard's ids in a piece: only the features and bags that have any, in their order.
  struct Share {
    struct Start {
      const FeaturePlan* feature;
      size_t id, weight, bag;
    };

    ShardRequest ToRequest(int shard) {
      LookupCall call;
      int64_t reply_bytes = 0;
      call.features.reserve(starts.size());
      starts.push_back({nullptr, ids.size(), weights.size(), lengths.size()});
      for (size_t i = 0; i + 1 < starts.size(); ++i) {
        const auto& [plan, id, weight, bag] = starts[i];
        const Start& end = starts[i + 1];
        FeatureCall& feature = call.features.emplace_back(
            FeatureCall{.table = plan->table->name,
                        .ids = std::span(ids).subspan(id, end.id - id),
                        .lengths = std::span(lengths).subspan(bag, end.bag - bag),
                        .weights = std::span(weights).subspan(weight, end.weight - weight),
                        .pooling = PartialPooling(plan->pooling),
                        // A shard cannot tell which missing id of the call is the first.
                        .on_missing = plan->on_missing == OnMissing::kError ? OnMissing::kSkip
                                                                            : plan->on_missing,
                        .ids_are_hashed_keys = plan->table->settings.key_type == KeyType::kText});
        reply_bytes += std::ssize(feature.lengths) * PartialLayout(*plan).row_bytes();
        if (feature.ids.size() != feature.lengths.size()) continue;
        feature.lengths = {};
        feature.bag_size = 1;
      }
      return {shard, std::move(call), reply_bytes};
    }

    std::vector<int64_t> ids;
    std::vector<float> weights;
    std::vector<uint32_t> lengths;
    std::vector<Start> starts;
    int64_t last_bag = 0;      // The last bag that had an id on this shard, as `bags_met_` counts.
    RowAddress row = nullptr;  // Its row for that bag, until the block takes it.
  };

  bool IsSplit() const { return next_.feature == plan_.features.size(); }

  // Deals out the ids of the next bag. Returns their bytes and those of the rows to come back.
  int64_t SplitBag(const FeaturePlan& feature) {
    const FeatureCall& call = *feature.call;
    const RowIds named = RowsOf(call);
    const auto shard_count = static_cast<int>(shares_.size());
    const int64_t length = IdsInBag(feature, next_.bag);
    int64_t rows = 0;
    ++bags_met_;
    for (int64_t i = std::exchange(next_.id, next_.id + length); i < next_.id; ++i) {
      const int64_t id = IdAt(named, i);
      const int64_t number = feature.table->hashes_ids ? HashedRow(*feature.table, named, i) : id;
      std::optional<RowOwner> owner = OwnerOfId(*feature.table, number, shard_count);
      if (id == feature.padding_id || (!owner && feature.on_missing != OnMissing::kDefaultRow)) {
        owners_.push_back(id == feature.padding_id ? kPadding : kMissing);
        continue;
      }
      // Every shard has the default row, and lacks row -1.
      if (!owner) owner = {static_cast<int>(static_cast<uint64_t>(id) % shard_count), -1};
      owners_.push_back(static_cast<int16_t>(owner->shard));
      Share& share = shares_[owner->shard];
      if (std::exchange(share.last_bag, bags_met_) != bags_met_) {
        if (share.starts.empty() || share.starts.back().feature != &feature) {
          share.starts.push_back(
              {&feature, share.ids.size(), share.weights.size(), share.lengths.size()});
        }
        share.lengths.push_back(0);
        ++rows;
      }
      ++share.lengths.back();
      share.ids.push_back(owner->id);
      if (!call.weights.empty()) share.weights.push_back(call.weights[i]);
    }
    return length * int64_t{sizeof(int64_t)} + rows * tasks_[next_.feature].layout.row_bytes();
  }

  // Goes through the ids in the order in which they were split, taking them from `owners`.
  absl::Status CombinePart(const Part& part, std::span<const int16_t>& owners,
                           std::span<std::optional<ShardReply>> replies) {
    const FeaturePlan& feature = plan_.features[part.feature];
    const int64_t row_bytes = tasks_[part.feature].layout.row_bytes();
    const bool divides = PartialPooling(feature.pooling) != feature.pooling;
    const bool needs_weights = divides && !feature.call->weights.empty();
    PoolOutput out = tasks_[part.feature].out;
    if (out.data != nullptr) out.data += part.bag * out.stride_bytes;
    int64_t used = 0;  // Of `room_`.
    for (int64_t bag = part.bag, i = part.id; bag < part.bag + part.bags; ++bag) {
      const int64_t length = IdsInBag(feature, bag);
      const int64_t most_bytes = std::min(length, std::ssize(shares_)) * row_bytes;
      // Empty bags count too, since each takes an offset and perhaps a quotient.
      const int64_t taken = std::max(used, (std::ssize(block_.offsets) - 1) * (row_bytes + 8));
      if (taken != 0 && taken + most_bytes > kBlockBytes) {
        block_.Flush(feature, out);
        used = 0;
      }
      if (const int64_t needed = std::max(most_bytes, kBlockBytes); room_bytes_ < needed) {
        room_ = std::make_unique_for_overwrite<std::byte[]>(room_bytes_ = needed);
      }
      int64_t count = 0;
      block_.weights.clear();
      ++bags_met_;
      for (const int16_t shard : owners.first(length)) {
        const int64_t position = i++;
        if (shard == kPadding) continue;
        Share* const share = shard == kMissing ? nullptr : &shares_[shard];
        if (share != nullptr && std::exchange(share->last_bag, bags_met_) != bags_met_) {
          std::byte* const row = room_.get() + std::exchange(used, used + row_bytes);
          replies[shard]->Read(row, row_bytes);
          share->row = row;
        }
        if (share == nullptr || replies[shard]->NextIdIsMissing()) {
          if (feature.on_missing == OnMissing::kError) {
            return RefuseMissingId(feature, context_.model.RowsOf(*feature.table), position);
          }
          ++answer.missing[part.feature];
          if (call_.list_missing)
            answer.missing_positions.push_back(feature.PositionAsSent(position));
          if (share == nullptr || feature.on_missing == OnMissing::kSkip) continue;
        }
        // A shard that skipped all its ids gave zeros, which must not enter a maximum or a product.
        if (share->row != nullptr) block_.rows.push_back(std::exchange(share->row, nullptr));
        if (needs_weights) block_.weights.push_back(feature.call->weights[position]);
        ++count;
      }
      owners = owners.subspan(length);
      block_.offsets.push_back(std::ssize(block_.rows));
      if (divides) block_.AddDivisor(feature, count);
    }
    block_.Flush(feature, out);
    return absl::OkStatus();
  }

  const LookupCall& call_;
  LookupPlan plan_;
  const PlanContext context_;
  std::vector<PoolTask> tasks_;  // Each feature's partial layout, and its place in the outputs.
  bool has_outputs_ = false;
  Part next_;  // Where the next piece starts.
  int64_t bags_met_ = 0;

  // Of the current piece.
  std::vector<Part> parts_;
  std::vector<int16_t> owners_;  // For each id: a shard, kPadding or kMissing.
  std::vector<Share> shares_;
  Block block_;
  std::unique_ptr<std::byte[]> room_;  // For the block's rows.
  int64_t room_bytes_ = 0;
};

}  // namespace

PlannedOperation PlanOperation(const LookupCall& call, const PlanContext& context) {
  EMBAG_ASSIGN_OR_RETURN(LookupPlan plan, PlanLookup(call, context.model, context.limits));
  return std::make_unique<ShardedLookup>(call, std::move(plan), context);
}

}  // namespace embag
