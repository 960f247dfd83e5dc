#include "server/rpc/rpc_server.h"

#include <algorithm>
#include <chrono>
#include <list>
#include <optional>
#include <thread>
#include <utility>
#include <vector>

#include "common/base/file_watcher.h"
#include "embag/kernels/status_macros.h"
#include "grpc/grpc.h"
#include "server/rpc/admission/access.h"
#include "server/rpc/services/services.h"
#include "server/rpc/transport/call.h"
#include "server/rpc/transport/call_threads.h"
#include "server/rpc/transport/endpoint.h"
#include "server/rpc/transport/health_port.h"
#include "server/rpc/transport/listener.h"
#include "server/rpc/transport/side_thread.h"
#include "server/rpc/transport/tls.h"

namespace embag {

class RpcServer::Parts {
 public:
  Parts(RpcOptions options, const Limits& limits, Metrics& metrics)
      : options_(std::move(options)),
        metrics_(metrics),
        readers_(MakeLane(Role::kReader, limits, budget_bytes())),
        admins_(MakeLane(Role::kAdmin, limits, quarter_budget_bytes())) {}

  ~Parts() {
    if (call_threads_) listener_->Close();
  }

  absl::Status Start(const Backend& backend, Updater& updater) {
    // Never undone: shutting gRPC down can wait ten seconds for an idle poller of its own.
    grpc_init();
    EMBAG_RETURN_IF_ERROR(access_.Load(options_, watcher_));
    Add(EmbeddingService(backend), readers_);
    if (options_.is_shard) Add(ShardService(backend), readers_);
    Add(AdminService(updater), admins_);
    listener_ = std::make_unique<Listener>(names_, readers_.limits);
    EMBAG_ASSIGN_OR_RETURN(const Listener::Options listen, ListenerOptions());
    EMBAG_RETURN_IF_ERROR(listener_->Open(listen));
    StartThreads();
    if (options_.health_listen.empty()) return absl::OkStatus();
    return health_port_.emplace(names_, readers_.limits).Open(options_.health_listen);
  }

  void SetServing(bool serving) {
    serving_ = serving;
    listener_->health().SetServing(serving);
    if (health_port_) health_port_->health().SetServing(serving);
  }

  bool Drain() {
    const bool callers_may_come = serving_;
    SetServing(false);
    if (callers_may_come) std::this_thread::sleep_for(Seconds(options_.shutdown_delay_seconds));
    readers_.closed = admins_.closed = true;
    listener_->health().EndWatches();
    const auto deadline = std::chrono::steady_clock::now() + Seconds(options_.drain_seconds);
    // Polled, so that the end of a call has no one to notify.
    while (std::ranges::any_of(endpoints_, &Endpoint::HasCallsInFlight)) {
      if (std::chrono::steady_clock::now() >= deadline) return false;
      std::this_thread::sleep_for(std::chrono::milliseconds(2));
    }
    return true;
  }

  const std::string& address() const { return listener_->address(); }
  std::string health_address() const { return health_port_ ? health_port_->address() : ""; }

 private:
  using Seconds = std::chrono::duration<double>;

  int64_t budget_bytes() const { return options_.overload.max_bytes_in_flight; }
  int64_t quarter_budget_bytes() const { return budget_bytes() / 4; }

  Lane MakeLane(Role role, const Limits& limits, int64_t bytes) const {
    const Seconds patience(options_.overload.unread_reply_seconds);
    return {access_,
            role,
            limits,
            {bytes, patience, metrics_.load()},
            CallLog(Seconds(options_.slow_call_seconds))};
  }

  void Add(const Service& service, Lane& lane) {
    names_.push_back(service.name);
    using enum RawService::Reading;
    RawService& raw =
        services_.emplace_back(service.name, access_.IsOpenTo(lane.role) ? kAtOnce : kWhenAsked);
    for (const Method& method : service.methods) {
      endpoints_.push_back({raw, method, lane, metrics_.AddMethod(method.name)});
    }
  }

  absl::StatusOr<Listener::Options> ListenerOptions() {
    // Admitted requests count against gRPC's quota too. gRPC cancels calls at random past that
    // quota, so it gets extra room for the requests that it is still reading.
    const int64_t reading_bytes = 2 * readers_.limits.max_request_bytes + (64 << 20);
    Listener::Options listen{.flag = "--listen",
                             .address = options_.listen,
                             .max_buffered_bytes = budget_bytes() + reading_bytes,
                             .max_connection_age_seconds = options_.max_connection_age_seconds,
                             .loops = options_.groups()};
    for (RawService& service : services_) listen.services.push_back(&service.service());
    if (options_.tls.cert_file.empty()) return listen;
    EMBAG_ASSIGN_OR_RETURN(listen.credentials,
                           LoadTlsCredentials(options_.tls, watcher_, *listener_,
                                              CertificateExpiryGauge(metrics_.registry())));
    return listen;
  }

  void StartThreads() {
    // Waiting requests must leave most of the budget to the replies.
    const JobQueue queue(options_.overload.max_queued_calls, quarter_budget_bytes(),
                         metrics_.load());
    SideThread& admin_thread = admin_thread_.emplace(queue);
    readers_.calls_sleep = options_.waiting_calls > 0;
    call_threads_.emplace(listener_->loops(), queue, options_.threads + options_.waiting_calls);
    for (int i = 0; i < options_.threads; ++i) {
      ThreadGroup& group = call_threads_->group(i % options_.groups());
      for (Endpoint& endpoint : endpoints_) {
        if (endpoint.lane.role == Role::kAdmin) {
          AcceptCalls(endpoint, group.loop(), admin_thread);
        } else {
          AcceptCalls(endpoint, group.loop(), group);
        }
      }
    }
  }

  const RpcOptions options_;
  Metrics& metrics_;
  Access access_;
  Lane readers_;
  Lane admins_;
  std::vector<std::string> names_;
  std::list<RawService> services_;
  std::list<Endpoint> endpoints_;
  std::unique_ptr<Listener> listener_;
  std::optional<SideThread> admin_thread_;
  std::optional<CallThreads> call_threads_;
  std::optional<HealthPort> health_port_;
  FileWatcher watcher_;  // Declared after what it updates, so it is destroyed first.
  bool serving_ = false;
};

absl::StatusOr<std::unique_ptr<RpcServer>> RpcServer::Start(const RpcOptions& options,
                                                            const Backend& backend,
                                                            Updater& updater, Metrics& metrics) {
  auto parts = std::make_unique<Parts>(options, backend.limits(), metrics);
  EMBAG_RETURN_IF_ERROR(parts->Start(backend, updater));
  return std::unique_ptr<RpcServer>(new RpcServer(std::move(parts)));
}

RpcServer::RpcServer(std::unique_ptr<Parts> parts) : parts_(std::move(parts)) {}

RpcServer::~RpcServer() = default;

const std::string& RpcServer::address() const { return parts_->address(); }

std::string RpcServer::health_address() const { return parts_->health_address(); }

bool RpcServer::Drain() { return parts_->Drain(); }

void RpcServer::SetServing() { parts_->SetServing(true); }

}  // namespace embag
