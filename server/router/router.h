#pragma once

#include <stop_token>
#include <variant>

#include "absl/status/status.h"
#include "server/engine/query/plan/backend.h"
#include "server/router/routed_call.h"

namespace embag {

// Answers calls from the rows that shards hold, as docs/how-to/shard.md describes. What it does not
// serve is UNIMPLEMENTED.
class Router final : public Backend {
 public:
  // `metrics` must outlive it.
  Router(const RouterOptions& options, const Limits& limits, Metrics& metrics)
      : Backend(limits),
        routing_{
            options,
            limits,
            {options.threads + options.waiting_calls, options.max_queued_calls, metrics.load()},
            {routing_.options, metrics.registry()}} {}

  // As ShardMonitor::Start.
  absl::Status Start(const std::stop_token& stop) { return routing_.monitor.Start(stop); }

  ModelList ListModels() const override { return routing_.monitor.catalog().List(); }
  void NoteVersion(std::string_view model, uint64_t version, CallRecord& record) const override {
    const RoutedCatalog& catalog = routing_.monitor.catalog();
    record.NoteVersion(catalog, model, version, catalog.Find(model, version));
  }

  void Run(AnyCall call, const Caller& caller, Responder& responder) const override {
    std::visit([&](auto request) { RouteCall(request.get(), caller, responder); }, call);
  }

 private:
  static void RouteCall(const GatherNDCall& /*call*/, const Caller& /*caller*/,
                        Responder& responder) {
    responder.Finish(
        absl::UnimplementedError("a router does not serve GatherND, since shards answer in whole "
                                 "rows; use Gather along axis 0"));
  }
  void RouteCall(const auto& call, const Caller& caller, Responder& responder) const {
    Route(routing_, ModelOf(call, caller), caller, responder,
          [&call](const PlanContext& context) { return PlanOperation(call, context); });
  }

  mutable Routing routing_;  // Thread-safe.
};

}  // namespace embag
