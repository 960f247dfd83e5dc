// The calls that work on one table as a tensor, as far as whole rows answer them.
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "embag/kernels/gather.h"
#include "embag/kernels/row_reduce.h"
#include "embag/kernels/status_macros.h"
#include "server/engine/query/plan/row_ids.h"
#include "server/engine/query/plan/tensor_plan.h"
#include "server/router/row_owner.h"
#include "server/router/sharded_operation.h"

namespace embag {
namespace {

using Replies = std::span<std::optional<ShardReply>>;

int64_t BytesOf(const MutableTensorView& output) { return *ByteCount(output.dtype, output.shape); }

// A Gather of rows, or a ReduceRows. It deals rows out to their owners.
class ShardedRows final : public ShardedOperation {
 public:
  // `reduce` is null for a gather. Without `named`, it is about all rows.
  ShardedRows(const PlanContext& context, const TableSchema& table, std::optional<RowIds> named,
              const ReduceRowsCall* reduce, std::vector<MutableTensorView> outputs)
      : context_(context),
        table_(table),
        named_(named),
        reduce_(reduce),
        outputs_(std::move(outputs)),
        rows_(named ? static_cast<int64_t>(named->size()) : table.rows()),
        across_rows_(reduce != nullptr && IsFirstAxis(AxisOf(*reduce), table)) {}

  absl::StatusOr<std::vector<ShardRequest>> Split() override {
    int64_t bytes = 0;
    for (const MutableTensorView& output : outputs_) bytes += BytesOf(output);
    const int64_t row_bytes = bytes / std::max<int64_t>(rows_, 1);
    const int64_t most = across_rows_ ? rows_ : context_.piece_bytes / (row_bytes + 8) + 1;
    begin_ = std::exchange(end_, std::min(rows_, end_ + most));
    const auto shard_count = static_cast<int>(context_.model.shards.size());
    shares_.assign(shard_count, {});
    owners_.clear();
    for (int64_t i = begin_; i < end_ && !IsWholeReduction(); ++i) {
      const bool is_text = named_ && !named_->keys.empty() && table_.keyed;
      const int64_t id = !named_              ? i
                         : reduce_ != nullptr ? NumberAt(table_, *named_, i)
                                              : named_->ids[i];
      const auto owner = reduce_ != nullptr && named_
                             ? OwnerOfId(table_, id, shard_count)
                             : OwnerOfRow(WrapIndex(id, table_.rows()), shard_count);
      if (!owner) return RefuseMissing(i);
      Share& share = shares_[owners_.emplace_back(owner->shard)];
      is_text ? share.keys.push_back(named_->keys[i]) : share.ids.push_back(owner->id);
    }
    std::vector<ShardRequest> requests;
    for (int shard = 0; shard < shard_count; ++shard) {
      if (RowsOn(shard) == 0) continue;
      const auto& [ids, keys] = shares_[shard];
      ShardRequest& request = requests.emplace_back(
          ShardRequest{shard, GatherCall{.table = table_.name, .indices = ids},
                       across_rows_ ? bytes : RowsOn(shard) * row_bytes});
      if (reduce_ == nullptr) continue;
      ReduceRowsCall& call = request.call.emplace<ReduceRowsCall>(*reduce_);
      if (!IsWholeReduction()) call.rows = {ids, keys, named_ && named_->ids_are_hashed_keys};
    }
    return requests;
  }

  absl::StatusOr<bool> Combine(Replies replies, AllocateOutputs allocate) override {
    if (std::ranges::any_of(replies, [](auto& reply) { return reply && reply->lacks_ids(); })) {
      for (int64_t i = begin_; named_ && i < end_; ++i) {
        if (replies[owners_[i - begin_]]->NextIdIsMissing()) return RefuseMissing(i);
      }
      return absl::InternalError("a shard lacks rows that it should hold");
    }
    if (begin_ == 0) EMBAG_RETURN_IF_ERROR(allocate(outputs_));
    for (size_t index = 0; index < outputs_.size(); ++index) {
      const MutableTensorView& out = outputs_[index];
      if (across_rows_) {
        EMBAG_RETURN_IF_ERROR(ReduceAcrossShards(reduce_->reductions[index], replies, out));
        continue;
      }
      const int64_t row_bytes = BytesOf(out) / std::max<int64_t>(rows_, 1);
      for (int64_t i = begin_; const int16_t shard : owners_) {
        replies[shard]->Read(static_cast<std::byte*>(out.data) + i++ * row_bytes, row_bytes);
      }
    }
    return end_ == rows_;
  }

 private:
  struct Share {
    std::vector<int64_t> ids;
    std::vector<std::string_view> keys;
  };

  // Then each shard reduces all that it holds, and is sent no ids.
  bool IsWholeReduction() const { return across_rows_ && !named_; }

  int64_t RowsOn(int shard) const {
    if (IsWholeReduction()) return Shard{shard, static_cast<int>(shares_.size())}.RowsHeld(rows_);
    return std::ssize(shares_[shard].ids) + std::ssize(shares_[shard].keys);
  }

  absl::Status RefuseMissing(int64_t position) const {
    return InTable(table_, absl::OutOfRangeError(DescribeMissing(
                               table_, context_.model.RowsOf(table_), *named_, position)));
  }

  absl::Status ReduceAcrossShards(Reduction reduction, Replies replies,
                                  const MutableTensorView& out) const {
    std::vector<std::vector<std::byte>> room;
    std::vector<RowAddress> parts;
    std::vector<int64_t> counts;
    for (int shard = 0; shard < std::ssize(shares_); ++shard) {
      if (RowsOn(shard) == 0) continue;
      parts.push_back(room.emplace_back(BytesOf(out) + 1).data());
      replies[shard]->Read(room.back().data(), BytesOf(out));
      counts.push_back(RowsOn(shard));
    }
    // Over no rows, the result depends on the table's own type.
    const ReduceOutput output{reduction, out};
    if (rows_ == 0) return RowReduce(table_.tensor, parts, 0, {&output, 1});
    if (IsFloat(table_.tensor.dtype) || !IsFloat(out.dtype)) {
      return CombineReductions(reduction, parts, counts, out, {});
    }
    // The mean or L2 of integers. Each shard's total was a whole number, so rounding restores it.
    const bool is_mean = reduction == Reduction::kMean;
    for (int64_t c = 0, columns = *ElementCount(out.shape); c < columns; ++c) {
      double total = 0;
      for (size_t i = 0; i < room.size(); ++i) {
        const double part = reinterpret_cast<const double*>(parts[i])[c];
        total += std::round(part * (is_mean ? static_cast<double>(counts[i]) : part));
      }
      static_cast<double*>(out.data)[c] =
          is_mean ? total / static_cast<double>(rows_) : std::sqrt(total);
    }
    return absl::OkStatus();
  }

  const PlanContext context_;
  const TableSchema& table_;
  const std::optional<RowIds> named_;
  const ReduceRowsCall* const reduce_;
  std::vector<MutableTensorView> outputs_;
  const int64_t rows_;
  const bool across_rows_;  // Otherwise each row has a result of its own.

  // Of the current piece.
  int64_t begin_ = 0;
  int64_t end_ = 0;
  std::vector<int16_t> owners_;
  std::vector<Share> shares_;
};

class ShardedSample final : public ShardedOperation {
 public:
  ShardedSample(std::string_view table, int64_t most, int shard_count)
      : table_(table), most_(most), shard_count_(shard_count) {}

  absl::StatusOr<std::vector<ShardRequest>> Split() override {
    // Keys are spread by their hashes, so no shard holds more than this of any `most_` of them.
    const int64_t from_each = std::min(most_, 2 * most_ / shard_count_ + 64);
    const SampleKeysCall call{.table = table_, .count = static_cast<uint32_t>(from_each)};
    std::vector<ShardRequest> requests;
    requests.reserve(shard_count_);
    for (int shard = 0; shard < shard_count_; ++shard) {
      requests.push_back({shard, call, from_each * kKeyBytes});
    }
    return requests;
  }

  absl::StatusOr<bool> Combine(Replies replies, AllocateOutputs allocate) override {
    int64_t sampled = 0;
    for (const std::optional<ShardReply>& reply : replies)
      sampled += reply->data_bytes() / kKeyBytes;
    MutableTensorView keys{nullptr, DataType::kInt64, {std::min(most_, sampled)}};
    EMBAG_RETURN_IF_ERROR(allocate({&keys, 1}));
    // In turns, so that a load test reaches every shard.
    for (int64_t turn = 0, taken = 0; taken < keys.shape[0]; ++turn) {
      for (std::optional<ShardReply>& reply : replies) {
        if (turn >= reply->data_bytes() / kKeyBytes || taken == keys.shape[0]) continue;
        reply->Read(static_cast<int64_t*>(keys.data) + taken++, kKeyBytes);
      }
    }
    return true;
  }

 private:
  static constexpr int64_t kKeyBytes = sizeof(int64_t);

  const std::string_view table_;
  const int64_t most_;
  const int shard_count_;
};

PlannedOperation PlanOn(const TableSchema& table, const GatherCall& call,
                        const PlanContext& context) {
  EMBAG_ASSIGN_OR_RETURN(GatherPlan plan, PlanGather(call, table, table.rows(), context.limits));
  if (!IsFirstAxis(call.axis, table)) {
    return absl::UnimplementedError(
        "a router gathers only along axis 0, since any other takes a piece of every row");
  }
  EMBAG_RETURN_IF_ERROR(CheckIndexValues(call, table.tensor.shape, plan.indices).status());
  return std::make_unique<ShardedRows>(context, table, RowIds{call.indices}, nullptr,
                                       std::vector{plan.output});
}

PlannedOperation PlanOn(const TableSchema& table, const ReduceRowsCall& call,
                        const PlanContext& context) {
  EMBAG_ASSIGN_OR_RETURN(auto outputs,
                         PlanReductions(call, table, context.model.RowsOf(table), context.limits));
  if (table.keyed && !call.rows) {
    return absl::UnimplementedError(
        "a router does not know a keyed table's rows or their order; name them in rows");
  }
  const auto named = call.rows ? std::optional(RowsOf(*call.rows)) : std::nullopt;
  return std::make_unique<ShardedRows>(context, table, named, &call, std::move(outputs));
}

PlannedOperation PlanOn(const TableSchema& table, const SampleKeysCall& call,
                        const PlanContext& context) {
  EMBAG_ASSIGN_OR_RETURN(const int64_t most, MostKeysToSample(call, table, context.limits));
  return std::make_unique<ShardedSample>(table.name, most, context.model.shards.size());
}

PlannedOperation PlanOnTable(const auto& call, const PlanContext& context) {
  EMBAG_ASSIGN_OR_RETURN(const TableSchema* table, context.model.FindTable(call.table));
  PlannedOperation operation = PlanOn(*table, call, context);
  return operation.ok() ? std::move(operation) : InTable(*table, operation.status());
}

}  // namespace

PlannedOperation PlanOperation(const GatherCall& call, const PlanContext& context) {
  return PlanOnTable(call, context);
}

PlannedOperation PlanOperation(const ReduceRowsCall& call, const PlanContext& context) {
  return PlanOnTable(call, context);
}

PlannedOperation PlanOperation(const SampleKeysCall& call, const PlanContext& context) {
  return PlanOnTable(call, context);
}

}  // namespace embag
