#include <optional>
#include <vector>

#include "embag/kernels/pool.h"
#include "embag/kernels/status_macros.h"
#include "server/engine/query/bag_resolver.h"
#include "server/engine/query/call_run.h"
#include "server/engine/query/plan/lookup_outputs.h"
#include "server/engine/query/plan/lookup_plan.h"

namespace embag {
namespace {

class LookupRun final : public CallRun {
 public:
  LookupRun(const LookupCall& call, const ModelSchema& model, const Snapshot& snapshot)
      : call_(call), model_(model), snapshot_(snapshot) {}

  absl::Status FindRows(const CallContext& context) override {
    EMBAG_ASSIGN_OR_RETURN(plan_, PlanLookup(call_, model_, context.limits, context.is_for_router));
    Answer& answer = context.answer;
    answer.missing.reserve(plan_.features.size());
    tasks_.reserve(plan_.features.size());
    BagResolver& resolver = resolver_.emplace(plan_.features);
    MissingList list;
    if (call_.list_missing || context.is_for_router) list.positions = &answer.missing_positions;
    for (const FeaturePlan& feature : plan_.features) {
      const Table& table = snapshot_.table(*feature.table);
      const absl::StatusOr<ResolvedFeature> resolved = resolver.Resolve(feature, table, list);
      if (!resolved.ok()) return InFeature(tasks_.size(), *feature.call, resolved.status());
      if (context.is_for_router) list.first += feature.ids();
      answer.missing.push_back(resolved->missing);
      tasks_.push_back({.layout = feature.table->layout,
                        .bags = resolved->bags,
                        .default_row = table.store->default_row(),
                        .pooling = feature.pooling,
                        .normalize = feature.call->normalize});
      context.fetch.Add(*table.store, resolved->rows);
      if (!table.store->on_host()) device_ = table.store.get();
    }
    return absl::OkStatus();
  }

  absl::Status Compute(const CallContext& context) override {
    const auto take = [&](int64_t bytes) {
      return device_ != nullptr ? device_->TakeOutputMemory(bytes) : nullptr;
    };
    EMBAG_RETURN_IF_ERROR(context.responder.AllocateIn(take, plan_.outputs));
    EMBAG_RETURN_IF_ERROR(
        PoolIntoOutputs(call_, plan_, tasks_, [&] { return PoolOnStores(context); }));
    if (context.is_for_router) return absl::OkStatus();
    EMBAG_RETURN_IF_ERROR(context.caller.Check());  // Else the outputs may be unfinished.
    context.answer.lengths = SequenceLengths(plan_);
    return FinishLookup(plan_, tasks_, context.answer.missing);
  }

 private:
  // One kernel call for the features in the host's memory, and one for those on the GPU.
  absl::Status PoolOnStores(const CallContext& context) const {
    const bool streams = context.fetch.must_stream();
    std::vector<PoolTask> on_host;
    std::vector<PoolTask> on_device;
    if (device_ == nullptr && !streams) {
      Pool(tasks_, context.kernels);
      return absl::OkStatus();
    }
    on_device.reserve(tasks_.size());
    for (size_t i = 0; i < tasks_.size(); ++i) {
      const RowStore& store = *snapshot_.table(*plan_.features[i].table).store;
      if (streams && store.on_disk() != nullptr) {
        EMBAG_RETURN_IF_ERROR(store.Pool({&tasks_[i], 1}, {}, context.kernels));
      } else {
        (store.on_host() ? on_host : on_device).push_back(tasks_[i]);
      }
    }
    if (device_ != nullptr) return device_->Pool(on_device, on_host, context.kernels);
    Pool(on_host, context.kernels);
    return absl::OkStatus();
  }

  const LookupCall& call_;
  const ModelSchema& model_;
  const Snapshot& snapshot_;
  LookupPlan plan_;
  std::optional<BagResolver> resolver_;
  std::vector<PoolTask> tasks_;
  const RowStore* device_ = nullptr;  // Of any feature that is on the GPU.
};

}  // namespace

std::unique_ptr<CallRun> NewRun(const LookupCall& call, const ModelSchema& model,
                                const Snapshot& snapshot) {
  return std::make_unique<LookupRun>(call, model, snapshot);
}

}  // namespace embag
