// A method as gRPC knows it, and what stands between a call of it and its handler.
#pragma once

#include <atomic>
#include <memory>
#include <string>

#include "common/api/status.h"
#include "google/protobuf/descriptor.h"
#include "grpcpp/impl/service_type.h"
#include "server/engine/query/plan/limits.h"
#include "server/rpc/admission/access.h"
#include "server/rpc/admission/byte_budget.h"
#include "server/rpc/admission/job_queue.h"
#include "server/rpc/services/service.h"
#include "server/telemetry/call_log.h"
#include "server/telemetry/metrics.h"

namespace embag {

// A service whose methods all take and give bytes.
class RawService {
 public:
  // When gRPC reads the request of a unary call.
  enum class Reading {
    kAtOnce,     // Before it hands the call over, which saves an event.
    kWhenAsked,  // As the first message of a stream, so that the call can be refused before.
  };

  // The full name of one of the services in proto/.
  explicit RawService(const std::string& name, Reading reading = Reading::kAtOnce);

  Reading reading() const { return reading_; }

  const google::protobuf::MethodDescriptor& Find(const std::string& method) const;

  grpc::Service& service() { return *service_; }

  // As grpc::Service's.
  void RequestAsyncUnary(auto... all) { (service().*Protected::kUnary)(all...); }
  void RequestAsyncServerStreaming(auto... all) { (service().*Protected::kServerStream)(all...); }
  void RequestAsyncBidiStreaming(auto... all) { (service().*Protected::kBidiStream)(all...); }

 private:
  // These take a method's index, where the generated classes have a function for each method.
  struct Protected : grpc::Service {
    static constexpr auto kMarkRaw = &Protected::MarkMethodRaw;
    static constexpr auto kMarkStreamed = &Protected::MarkMethodStreamed;
    static constexpr auto kUnary = &Protected::RequestAsyncUnary<grpc::ByteBuffer>;
    static constexpr auto kServerStream = &Protected::RequestAsyncServerStreaming<grpc::ByteBuffer>;
    static constexpr auto kBidiStream = &Protected::RequestAsyncBidiStreaming;
  };

  const google::protobuf::ServiceDescriptor& descriptor_;
  const Reading reading_;
  const std::unique_ptr<grpc::Service> service_;
};

// What the calls of one role share. Readers and admins have separate budgets.
struct Lane {
  const Access& access;
  const Role role;
  const Limits limits;
  ByteBudget budget;
  const CallLog log;
  bool calls_sleep = false;  // As RpcOptions::waiting_calls.
  std::atomic<bool> closed = false;
};

struct Endpoint {
  bool HasCallsInFlight() const { return metrics.in_flight() != 0; }

  RawService& service;
  const Method method;
  Lane& lane;
  MethodMetrics& metrics;
  const google::protobuf::MethodDescriptor& descriptor = service.Find(method.name);
};

}  // namespace embag
