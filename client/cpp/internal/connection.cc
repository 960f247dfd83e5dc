#include "embag/client/internal/connection.h"

#include <utility>

#include "grpcpp/create_channel.h"

namespace embag::client::internal {
namespace {

constexpr std::chrono::milliseconds kRetryInterval(1000);

grpc::ChannelArguments ArgumentsFor(const std::string& server_name) {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);  // The server has the limits, and flags to move them.
  arguments.SetLoadBalancingPolicyName("round_robin");
  // Otherwise channels to one address share a connection.
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  // gRPC's defaults, two minutes and 30 s, far outlast a restart.
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, kRetryInterval.count());
  arguments.SetInt(GRPC_ARG_DNS_MIN_TIME_BETWEEN_RESOLUTIONS_MS, kRetryInterval.count());
  // With any keepalive, gRPC has TCP give up on a vanished host after 20 s, not 15 minutes. Servers
  // by default hang up on a client that pings more often than every 5 minutes.
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, 6 * 60 * 1000);
  if (!server_name.empty()) arguments.SetSslTargetNameOverride(server_name);
  return arguments;
}

bool IsIn(grpc_connectivity_state state, grpc::Channel& channel) {
  return channel.GetState(/*try_to_connect=*/false) == state;
}

}  // namespace

Connection::Connection(std::string address, std::shared_ptr<grpc::ChannelCredentials> credentials,
                       const std::string& server_name)
    : address_(std::move(address)),
      credentials_(std::move(credentials)),
      arguments_(ArgumentsFor(server_name)),
      channel_(Open()) {}

std::shared_ptr<grpc::Channel> Connection::Channel() {
  const std::lock_guard lock(mutex_);
  if (spare_ && IsIn(GRPC_CHANNEL_READY, *channel_)) spare_.reset();
  if (spare_ && IsIn(GRPC_CHANNEL_READY, *spare_)) channel_ = std::exchange(spare_, nullptr);
  return channel_;
}

void Connection::NoteFailure() {
  const std::lock_guard lock(mutex_);
  const auto now = std::chrono::steady_clock::now();
  if (now - last_opened_ < kRetryInterval) return;
  if (!IsIn(GRPC_CHANNEL_TRANSIENT_FAILURE, *channel_)) return;
  if (spare_ && IsIn(GRPC_CHANNEL_READY, *spare_)) return;
  last_opened_ = now;
  spare_ = Open();
  spare_->GetState(/*try_to_connect=*/true);
}

void Connection::NoteStuck(const grpc::Channel& channel) {
  const std::lock_guard lock(mutex_);
  // A write also waits while its channel connects, which starting again would not hasten.
  if (&channel == channel_.get() && IsIn(GRPC_CHANNEL_READY, *channel_)) channel_ = Open();
}

std::shared_ptr<grpc::Channel> Connection::Open() const {
  return grpc::CreateCustomChannel(address_, credentials_, arguments_);
}

}  // namespace embag::client::internal
