#include "embag/client/internal/connection.h"

#include <utility>

#include "common/api/channel.h"
#include "grpcpp/create_channel.h"

namespace embag::client::internal {
namespace {

bool IsIn(grpc_connectivity_state state, grpc::Channel& channel) {
  return channel.GetState(/*try_to_connect=*/false) == state;
}

}  // namespace

Connection::Connection(std::string address, std::shared_ptr<grpc::ChannelCredentials> credentials,
                       const std::string& server_name)
    : address_(std::move(address)),
      credentials_(std::move(credentials)),
      arguments_(api::ChannelArgumentsFor(address_, server_name)),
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
  if (now - last_opened_ < api::kReconnectInterval) return;
  if (!IsIn(GRPC_CHANNEL_TRANSIENT_FAILURE, *channel_)) return;
  if (spare_ && IsIn(GRPC_CHANNEL_READY, *spare_)) return;
  last_opened_ = now;
  spare_ = Open();
  spare_->GetState(/*try_to_connect=*/true);
}

void Connection::NoteStuck(const grpc::Channel& channel) {
  const std::lock_guard lock(mutex_);
  // A write also waits while its channel is connecting, and a new channel would not help then.
  if (&channel == channel_.get() && IsIn(GRPC_CHANNEL_READY, *channel_)) channel_ = Open();
}

std::shared_ptr<grpc::Channel> Connection::Open() const {
  return grpc::CreateCustomChannel(address_, credentials_, arguments_);
}

}  // namespace embag::client::internal
