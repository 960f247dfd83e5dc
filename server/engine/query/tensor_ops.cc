#include <algorithm>
#include <cstddef>
#include <optional>
#include <vector>

#include "embag/kernels/gather.h"
#include "embag/kernels/gather_nd.h"
#include "embag/kernels/row_reduce.h"
#include "embag/kernels/status_macros.h"
#include "server/engine/query/call_run.h"
#include "server/engine/query/plan/row_ids.h"
#include "server/engine/query/plan/tensor_plan.h"

namespace embag {
namespace {

// Gathers along the first axis. The store's copy of a row in the overlay may be in the middle of a
// write. So the store gathers another row in its place, and the overlay's row then overwrites it.
absl::Status GatherThroughOverlay(const Table& table, std::span<const int64_t> indices,
                                  const GatherPlan& plan, const Context& context) {
  const auto changed = [&](int64_t i) { return table.overlay.Find(WrapIndex(i, table.rows)); };
  if (const auto other = std::ranges::find(indices, nullptr, changed); other != indices.end()) {
    std::vector<int64_t> unchanged(indices.begin(), indices.end());
    std::ranges::replace_if(unchanged, changed, *other);
    EMBAG_RETURN_IF_ERROR(
        table.store->Gather(ViewOf(unchanged.data(), plan.indices.shape), 0, plan.output, context));
  }
  constexpr int64_t kFirst = 0;
  TensorView row = table.schema->WithRows(1);
  MutableTensorView out{plan.output.data, row.dtype, row.shape};
  const int64_t out_bytes = *ByteCount(out.dtype, out.shape);
  for (size_t i = 0; i < indices.size(); ++i) {
    const OverlayLayer::Row* const found = changed(indices[i]);
    if (found == nullptr || out_bytes == 0) continue;
    if (context.Abandoned()) break;
    row.data = found->on_host;
    out.data = static_cast<std::byte*>(plan.output.data) + i * out_bytes;
    EMBAG_RETURN_IF_ERROR(Gather(row, ViewOf(&kFirst, {1}), 0, out));
  }
  return absl::OkStatus();
}

std::vector<ReduceOutput> Pair(const ReduceRowsCall& call,
                               std::span<const MutableTensorView> tensors) {
  std::vector<ReduceOutput> outputs;
  outputs.reserve(tensors.size());
  for (size_t i = 0; i < tensors.size(); ++i) outputs.push_back({call.reductions[i], tensors[i]});
  return outputs;
}

// Lists the rows a block at a time, so that it needs under a byte of memory for each.
absl::Status ReduceInKeyOrder(const Table& table, const ReduceRowsCall& call,
                              std::span<MutableTensorView> outputs, const CallContext& context) {
  constexpr int64_t kMostBlocks = 32;  // Each takes a pass over the index.
  const int64_t block =
      std::min(table.rows, std::max<int64_t>(table.rows / kMostBlocks + 1, 1 << 16));
  const bool needs_parts = IsFirstAxis(AxisOf(call), *table.schema) && block < table.rows;
  int64_t scratch_bytes = block * int64_t{2 * sizeof(int64_t) + sizeof(RowAddress)};
  for (const MutableTensorView& out : outputs) {
    scratch_bytes += needs_parts ? kMostBlocks * *ByteCount(out.dtype, out.shape) : 0;
  }
  EMBAG_RETURN_IF_ERROR(context.caller.reserve_bytes(scratch_bytes));
  EMBAG_RETURN_IF_ERROR(context.responder.Allocate(outputs));

  std::vector<RowAddress> rows;
  std::vector<int64_t> counts;
  std::vector<std::vector<std::vector<std::byte>>> parts(outputs.size());  // By output, then block.
  std::vector<ReduceOutput> next = Pair(call, outputs);
  if (table.rows == 0) return table.store->Reduce(rows, AxisOf(call), next, context.kernels);
  EMBAG_RETURN_IF_ERROR(table.ListKeys(block, [&](std::span<const int64_t> keys) {
    rows.resize(keys.size());
    table.FindRows(keys, rows);
    for (size_t i = 0; i < next.size(); ++i) {
      MutableTensorView& out = next[i].out;
      const int64_t bytes = *ByteCount(out.dtype, out.shape);
      if (needs_parts) {
        out.data = parts[i].emplace_back(std::max<int64_t>(bytes, 1)).data();
      } else if (block < table.rows) {
        if (!counts.empty()) out.data = static_cast<std::byte*>(out.data) + bytes;
        out.shape[0] = std::ssize(keys);
      }
    }
    counts.push_back(std::ssize(keys));
    EMBAG_RETURN_IF_ERROR(table.store->Reduce(rows, AxisOf(call), next, context.kernels));
    return context.caller.Check();
  }));
  for (size_t i = 0; needs_parts && i < outputs.size(); ++i) {
    rows.clear();
    for (const std::vector<std::byte>& part : parts[i]) rows.push_back(part.data());
    EMBAG_RETURN_IF_ERROR(
        CombineReductions(call.reductions[i], rows, counts, outputs[i], context.kernels));
  }
  return absl::OkStatus();
}

// Whether the first index of each tuple picks a row. If not, the gather reads a part of every row.
bool PicksRows(const GatherCall& call, const Table& table) { return !ReadsInPlace(call, table); }
bool PicksRows(const GatherNDCall& call, const Table& /*table*/) { return call.batch_dims == 0; }

absl::Status GatherInStore(const GatherCall& call, const Table& table, const GatherPlan& plan,
                           const Context& context) {
  if (table.overlay.empty() || ReadsInPlace(call, table)) {
    return table.store->Gather(plan.indices, call.axis, plan.output, context);
  }
  EMBAG_RETURN_IF_ERROR(CheckIndexValues(call, table.store->tensor().shape, plan.indices).status());
  return GatherThroughOverlay(table, call.indices, plan, context);
}

absl::Status GatherInStore(const GatherNDCall& call, const Table& table, const GatherPlan& plan,
                           const Context& context) {
  return table.store->GatherND(plan.indices, call.batch_dims, plan.output, context);
}

// Its errors name the table.
template <class Call>
class TableRun : public CallRun {
 public:
  TableRun(const Call& call, const Table& table) : call_(call), table_(table) {}

  absl::Status FindRows(const CallContext& context) final {
    return InTable(*table_.schema, Find(context));
  }
  absl::Status Compute(const CallContext& context) final {
    return InTable(*table_.schema, Run(context));
  }

 protected:
  virtual absl::Status Find(const CallContext& /*context*/) { return absl::OkStatus(); }
  virtual absl::Status Run(const CallContext& context) = 0;

  const Call& call_;
  const Table& table_;
};

template <class Call>
class GatherRun final : public TableRun<Call> {
 public:
  using TableRun<Call>::TableRun;

 private:
  using TableRun<Call>::call_;
  using TableRun<Call>::table_;

  absl::Status Find(const CallContext& context) override {
    EMBAG_ASSIGN_OR_RETURN(plan_, PlanGather(call_, *table_.schema, table_.rows, context.limits));
    const DiskStore* const store = table_.store->on_disk();
    if (store == nullptr) return absl::OkStatus();
    // From a disk, rows are read whole.
    EMBAG_ASSIGN_OR_RETURN(depth_, CheckIndexValues(call_, store->tensor().shape, plan_.indices));
    const int64_t rows =
        PicksRows(call_, table_) ? std::ssize(call_.indices) / depth_ : table_.rows;
    EMBAG_RETURN_IF_ERROR(context.limits.CheckReadBytes(rows * store->row_bytes()));
    if (!PicksRows(call_, table_)) {
      context.fetch.AddScan(*store);
      return absl::OkStatus();
    }
    std::vector<int64_t> numbers(rows);
    for (int64_t i = 0; i < rows; ++i)
      numbers[i] = WrapIndex(call_.indices[i * depth_], table_.rows);
    rows_.resize(rows);
    table_.FindRows(numbers, rows_);
    context.fetch.Add(*store, rows_);
    return absl::OkStatus();
  }

  absl::Status Run(const CallContext& context) override {
    const auto take = [&](int64_t bytes) { return table_.store->TakeOutputMemory(bytes); };
    EMBAG_RETURN_IF_ERROR(context.responder.AllocateIn(take, {&plan_.output, 1}));
    const DiskStore* const store = table_.store->on_disk();
    if (store != nullptr && PicksRows(call_, table_)) {
      return store->GatherRows(rows_, call_.indices, depth_, plan_.output, context.kernels);
    }
    return GatherInStore(call_, table_, plan_, context.kernels);
  }

  GatherPlan plan_;
  // Only for a table on disk.
  int64_t depth_ = 1;
  std::vector<RowAddress> rows_;
};

class SampleKeysRun final : public TableRun<SampleKeysCall> {
 public:
  using TableRun::TableRun;

 private:
  absl::Status Run(const CallContext& context) override {
    EMBAG_ASSIGN_OR_RETURN(const int64_t most,
                           MostKeysToSample(call_, *table_.schema, context.limits));
    MutableTensorView keys{nullptr, DataType::kInt64, {std::min(most, table_.rows)}};
    EMBAG_RETURN_IF_ERROR(context.responder.Allocate({&keys, 1}));
    table_.SampleKeys(std::span(static_cast<int64_t*>(keys.data), keys.shape[0]));
    return absl::OkStatus();
  }
};

class ReduceRun final : public TableRun<ReduceRowsCall> {
 public:
  using TableRun::TableRun;

 private:
  absl::Status Find(const CallContext& context) override {
    const TableSchema& schema = *table_.schema;
    EMBAG_ASSIGN_OR_RETURN(outputs_, PlanReductions(call_, schema, table_.rows, context.limits));
    if (!call_.rows) {
      context.fetch.AddScan(*table_.store);
      return absl::OkStatus();
    }
    const RowIds& named = RowsOf(*call_.rows);
    std::vector<int64_t> hashes(RoomFor(schema, named));
    std::vector<RowAddress>& rows = picked_.emplace(named.size());
    if (table_.FindRows(AsNumbers(schema, named, hashes), rows)) {
      context.fetch.Add(*table_.store, rows);
      return absl::OkStatus();
    }
    const size_t first = std::ranges::find(rows, &kNoRow) - rows.begin();
    context.answer.missing_positions = {static_cast<uint32_t>(first)};
    if (context.is_for_router) return absl::OkStatus();
    return absl::OutOfRangeError(DescribeMissing(schema, table_.ListedRows(), named, first));
  }

  absl::Status Run(const CallContext& context) override {
    if (!context.answer.missing_positions.empty()) return absl::OkStatus();
    if (!picked_ && table_.in_key_order) return ReduceInKeyOrder(table_, call_, outputs_, context);
    EMBAG_RETURN_IF_ERROR(context.responder.Allocate(outputs_));
    return table_.store->Reduce(picked_, AxisOf(call_), Pair(call_, outputs_), context.kernels);
  }

  std::vector<MutableTensorView> outputs_;
  std::optional<std::vector<RowAddress>> picked_;
};

}  // namespace

bool ReadsInPlace(const GatherCall& call, const Table& table) {
  return !IsFirstAxis(call.axis, *table.schema);
}

bool ReadsInPlace(const ReduceRowsCall& call, const Table& table) {
  return !call.rows && !table.in_key_order;
}

std::unique_ptr<CallRun> NewRun(const GatherCall& call, const Table& table) {
  return std::make_unique<GatherRun<GatherCall>>(call, table);
}

std::unique_ptr<CallRun> NewRun(const GatherNDCall& call, const Table& table) {
  return std::make_unique<GatherRun<GatherNDCall>>(call, table);
}

std::unique_ptr<CallRun> NewRun(const SampleKeysCall& call, const Table& table) {
  return std::make_unique<SampleKeysRun>(call, table);
}

std::unique_ptr<CallRun> NewRun(const ReduceRowsCall& call, const Table& table) {
  return std::make_unique<ReduceRun>(call, table);
}

}  // namespace embag
