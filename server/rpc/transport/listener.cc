#include "server/rpc/transport/listener.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>
#include <system_error>
#include <thread>

#include "common/base/annotate.h"
#include "common/base/quote.h"
#include "embag/kernels/status_macros.h"
#include "grpc/grpc.h"
#include "grpcpp/ext/proto_server_reflection_plugin.h"
#include "grpcpp/impl/server_builder_option.h"
#include "grpcpp/resource_quota.h"
#include "grpcpp/server_builder.h"

namespace embag {
namespace {

constexpr int kMaxReflectionThreads = 32;  // Each of its streams takes one.
// Time for the last replies to arrive. Without a limit, gRPC would wait for idle clients to
// acknowledge its GOAWAY, which takes some of them seconds.
constexpr auto kGoodbye = std::chrono::milliseconds(250);

// Once it is linked in, gRPC gives reflection to every server.
class WithoutReflection final : public grpc::ServerBuilderOption {
  void UpdateArguments(grpc::ChannelArguments* /*arguments*/) override {}
  void UpdatePlugins(std::vector<std::unique_ptr<grpc::ServerBuilderPlugin>>* plugins) override {
    plugins->clear();
  }
};

void Configure(grpc::ServerBuilder& builder, const Listener::Options& options) {
  // By default gRPC cuts off a caller that pings more often than every five minutes. But a ping
  // costs less than a health check, which anyone may send.
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0);
  // Nothing here serves its counters, which cost 2% of a call.
  builder.AddChannelArgument(GRPC_ARG_ENABLE_CHANNELZ, 0);
  // Each of these leaves a filter out of every call, 4% of a small one together. Calls check their
  // own deadlines and sizes, and gRPC too would look at a size only once it has read the whole.
#ifdef GRPC_ARG_ENABLE_DEADLINE_CHECKS  // Newer releases have no such filter.
  builder.AddChannelArgument(GRPC_ARG_ENABLE_DEADLINE_CHECKS, 0);
#endif
  builder.AddChannelArgument(GRPC_ARG_ENABLE_PER_MESSAGE_COMPRESSION, 0);
  builder.AddChannelArgument(GRPC_ARG_ENABLE_PER_MESSAGE_DECOMPRESSION, 0);
  builder.SetMaxReceiveMessageSize(-1);
  builder.SetResourceQuota(grpc::ResourceQuota()
                               .Resize(static_cast<size_t>(options.max_buffered_bytes))
                               .SetMaxThreads(kMaxReflectionThreads));
  // gRPC would inflate a request without any bound, so a compressed one is refused.
  builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_DEFLATE, false);
  builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_GZIP, false);
  if (options.max_connection_age_seconds > 0) {
    // The grace period stays infinite, so the calls on an old connection all finish.
    builder.AddChannelArgument(
        GRPC_ARG_MAX_CONNECTION_AGE_MS,
        static_cast<int>(std::ceil(options.max_connection_age_seconds * 1e3)));
  }
  for (grpc::Service* service : options.services) builder.RegisterService(service);
  if (options.services.empty()) builder.SetOption(std::make_unique<WithoutReflection>());
}

// gRPC aborts if it cannot start its threads. So start some here first, where a failure can be
// reported. gRPC's threads then reuse their stacks.
absl::Status CheckThreadsCanStart() try {
  std::array<std::jthread, 4> threads;
  for (std::jthread& thread : threads) thread = std::jthread([] {});
  return absl::OkStatus();
} catch (const std::system_error&) {
  return absl::ResourceExhaustedError(
      "cannot start a thread; raise `ulimit -v`, `ulimit -u` or the container's limit on "
      "processes");
}

}  // namespace

absl::Status Listener::Open(const Options& options) {
  const std::string where = options.flag + " " + Quote(options.address);
  EMBAG_RETURN_IF_ERROR(Annotate(where, acceptor_.Listen(options.address)));
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  grpc::ServerBuilder builder;
  Configure(builder, options);
  builder.RegisterService(&health_.service());
  credentials_ = options.credentials;
  using Connections = grpc::experimental::ExternalConnectionAcceptor;
  const std::shared_ptr<Connections> connections =
      builder.experimental().AddExternalConnectionAcceptor(
          grpc::ServerBuilder::experimental_type::ExternalConnectionType::FROM_FD, credentials_);
  for (int i = 0; i < options.loops; ++i) loops_.emplace_back(builder.AddCompletionQueue());
  if (absl::Status status = CheckThreadsCanStart(); !status.ok()) {
    for (EventLoop& loop : loops_) loop.Stop();
    return status;
  }
  server_ = builder.BuildAndStart();
  if (server_ == nullptr) {
    for (EventLoop& loop : loops_) loop.Stop();
    return absl::UnavailableError(where + ": gRPC cannot start");
  }
  is_open_ = true;
  for (EventLoop& loop : loops_) health_.Accept(loop);
  using enum Acceptor::Priority;
  const auto hand_over = [this, connections](int socket, int listening) {
    if (refuses_) {
      close(socket);
    } else {
      sockets_[socket] = IdOf(socket);
      Connections::NewConnectionParameters connection{.listener_fd = listening, .fd = socket};
      connections->HandleNewConnection(&connection);
    }
  };
  acceptor_.Start(options.services.empty() ? kMonitoring : kCalls, hand_over);
  return absl::OkStatus();
}

Listener::SocketId Listener::IdOf(int descriptor) {
  struct stat info {};
  return fstat(descriptor, &info) == 0 ? SocketId{info.st_dev, info.st_ino} : SocketId{};
}

// gRPC does not say when it closes a socket, but the descriptor then names another file or none.
bool Listener::HasConnections() const {
  return std::ranges::any_of(sockets_, [](const auto& s) { return IdOf(s.first) == s.second; });
}

void Listener::DropConnections() {
  if (is_open_) grpc_server_cancel_all_calls(server_->c_server());
}

void Listener::Close() {
  acceptor_.Close();
  health_.EndWatches();
  // Shutdown alone would end a call that crosses its GOAWAY as CANCELLED, which no client retries.
  if (HasConnections()) std::this_thread::sleep_for(kGoodbye);
  DropConnections();
  server_->Shutdown(std::chrono::system_clock::now() + kGoodbye);
  for (EventLoop& loop : loops_) loop.Stop();
}

}  // namespace embag
