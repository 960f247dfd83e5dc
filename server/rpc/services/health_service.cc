#include "server/rpc/services/health_service.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "common/base/quote.h"
#include "grpcpp/server_context.h"
#include "grpcpp/support/async_stream.h"
#include "server/rpc/services/decode_request.h"

namespace embag {
namespace {

using api::HealthResult;

constexpr size_t kMostNameBytesKept = 1024;  // Far more than any service has.

grpc::ByteBuffer HealthReply(HealthResult::Status status) {
  return *api::Encode(HealthResult{status});
}

}  // namespace

// One Check or Watch, from waiting for it to its end. On the wire, a Check is a Watch that ends
// with its first reply. It deletes itself.
class HealthService::Probe {
 public:
  enum class Kind { kCheck, kWatch };

  Probe(HealthService& health, EventLoop& loop, Kind kind)
      : hold_(loop), health_(health), loop_(loop), kind_(kind) {
    context_.AsyncNotifyWhenDone(closed_.tag());
    const int index = health.service_.Find(kind == Kind::kCheck ? "Check" : "Watch").index();
    health.service_.RequestAsyncServerStreaming(index, &context_, &request_, &writer_, loop.queue(),
                                                loop.queue(), opened_.tag());
  }

  // Sends what the caller has not been told yet. Needs the service's lock.
  void Update() {
    if (busy_ || end_sent_ || is_closed_) return;
    const ServingStatus status = health_.StatusOf(name_);
    if (!refusal_.ok()) {
      End(refusal_);
    } else if (kind_ == Kind::kCheck) {
      EndCheck(status);
    } else if (sent_ != status) {
      busy_ = true;
      sent_ = status;
      writer_.Write(HealthReply(status), written_.tag());
    } else if (health_.watches_ended_) {
      End({grpc::UNAVAILABLE, "the server is stopping"});
    }
  }

 private:
  void End(const grpc::Status& status) {
    busy_ = end_sent_ = true;
    writer_.Finish(status, written_.tag());
  }

  void EndCheck(ServingStatus status) {
    if (status == HealthResult::kServiceUnknown) {
      return End({grpc::NOT_FOUND, "no service is named " + Quote(name_) + R"(; try "", )" +
                                       Quote(health_.names_.front()) + R"( or "liveness")"});
    }
    busy_ = end_sent_ = true;
    writer_.WriteAndFinish(HealthReply(status), {}, grpc::Status::OK, written_.tag());
  }

  // Runs one of the probe's steps under the lock, then goes on or cleans up.
  template <void (Probe::*kStep)(bool ok)>
  void Locked(bool ok) {
    std::unique_lock lock(health_.mutex_);
    (this->*kStep)(ok);
    Update();
    if (busy_ || !is_closed_) return;
    health_.probes_.erase(this);
    lock.unlock();
    delete this;
  }

  void OnOpened(bool ok) {
    busy_ = false;
    if (!ok) {
      is_closed_ = true;  // gRPC reports the close only if the stream was opened.
      return;
    }
    new Probe(health_, loop_, kind_);
    const api::RequestMemory::Reserve no_lists;
    api::RequestMemory memory({}, no_lists);
    api::HealthRequest request;
    refusal_ = ToGrpc(DecodeWithin(health_.limits_, request_, memory, request));
    request_.Clear();
    name_ = request.service.substr(0, kMostNameBytesKept);
    health_.probes_.insert(this);
  }
  void OnWritten(bool /*ok*/) { busy_ = false; }
  void OnClosed(bool /*ok*/) { is_closed_ = true; }

  const EventLoop::Hold hold_;
  HealthService& health_;
  EventLoop& loop_;
  const Kind kind_;
  grpc::ServerContext context_;
  grpc::ByteBuffer request_;
  grpc::ServerAsyncWriter<grpc::ByteBuffer> writer_{&context_};
  Step<Probe> opened_{*this, &Probe::Locked<&Probe::OnOpened>};
  Step<Probe> written_{*this, &Probe::Locked<&Probe::OnWritten>};
  Step<Probe> closed_{*this, &Probe::Locked<&Probe::OnClosed>};

  std::string name_;
  grpc::Status refusal_;
  std::optional<ServingStatus> sent_;
  bool busy_ = true;  // Waiting for `opened_` or `written_`.
  bool end_sent_ = false;
  bool is_closed_ = false;
};

HealthService::HealthService(std::vector<std::string> names, const Limits& limits)
    : names_(std::move(names)), limits_(limits) {}

void HealthService::Accept(EventLoop& loop) {
  new Probe(*this, loop, Probe::Kind::kCheck);
  new Probe(*this, loop, Probe::Kind::kWatch);
}

void HealthService::SetServing(bool serving) {
  const std::lock_guard lock(mutex_);
  serving_ = serving;
  for (Probe* probe : probes_) probe->Update();
}

void HealthService::EndWatches() {
  const std::lock_guard lock(mutex_);
  watches_ended_ = true;
  for (Probe* probe : probes_) probe->Update();
}

HealthService::ServingStatus HealthService::StatusOf(const std::string& name) const {
  if (name == "liveness") return HealthResult::kServing;
  if (!name.empty() && std::ranges::find(names_, name) == names_.end()) {
    return HealthResult::kServiceUnknown;
  }
  return serving_ ? HealthResult::kServing : HealthResult::kNotServing;
}

}  // namespace embag
