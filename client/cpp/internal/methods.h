// The server's unary methods. Each encodes a request, makes the call and reads the reply.
#pragma once

#include <functional>
#include <utility>

#include "common/api/codec.h"
#include "embag/client/internal/fork_guard.h"
#include "embag/client/internal/reply_readers.h"
#include "embag/client/internal/transport.h"
#include "embag/kernels/status_macros.h"

namespace embag::client::internal {

// `transport` may be null in a forked child.
struct Method {
  absl::StatusOr<grpc::ByteBuffer> Encode(Transport& transport, const auto& request) const {
    if (needs_one_server) EMBAG_RETURN_IF_ERROR(transport.CheckOneServer());
    return api::Encode(request);
  }

  auto Run(Transport* transport, const auto& request, const CallOptions& options) const {
    grpc::ByteBuffer reply;
    const absl::StatusOr<grpc::ByteBuffer> bytes =
        ForkStatus().ok() ? Encode(*transport, request) : ForkStatus();
    const absl::Status status =
        bytes.ok() ? transport->Run(name, *bytes, reply, options) : bytes.status();
    return status.ok() ? ReaderFor(request)(reply) : status;
  }

  template <class Result>
  void Start(Transport* transport, const auto& request,
             std::function<void(absl::StatusOr<Result>)> done, const CallOptions& options) const {
    if (!ForkStatus().ok()) return done(ForkStatus());
    Transport::Done decode = [read = ReaderFor(request), done = std::move(done)](
                                 const absl::Status& status, grpc::ByteBuffer& reply) {
      done(status.ok() ? read(reply) : status);
    };
    transport->Start(transport->LoopFor(options), name, Encode(*transport, request),
                     std::move(decode), options);
  }

  const char* name;
  bool needs_one_server = false;
};

inline constexpr Method kLookup{"/embag.v1.EmbeddingService/Lookup"};
inline constexpr Method kScore{"/embag.v1.EmbeddingService/Score"};
inline constexpr Method kGather{"/embag.v1.EmbeddingService/Gather"};
inline constexpr Method kGatherND{"/embag.v1.EmbeddingService/GatherND"};
inline constexpr Method kReduceRows{"/embag.v1.EmbeddingService/ReduceRows"};
inline constexpr Method kSampleKeys{"/embag.v1.EmbeddingService/SampleKeys"};
inline constexpr Method kListModels{"/embag.v1.EmbeddingService/ListModels"};
inline constexpr Method kUpdateRows{"/embag.v1.AdminService/UpdateRows", /*needs_one_server=*/true};
inline constexpr Method kCheckHealth{"/grpc.health.v1.Health/Check"};

}  // namespace embag::client::internal
