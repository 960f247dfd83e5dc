#pragma once

#include <chrono>
#include <memory>
#include <mutex>
#include <string>

#include "grpcpp/channel.h"
#include "grpcpp/security/credentials.h"
#include "grpcpp/support/channel_arguments.h"

namespace embag::client::internal {

// A connection to each server that an address names. Thread-safe.
//
// After a failed DNS query gRPC backs off for up to two minutes, and no setting shortens that. But
// a Kubernetes service has no DNS record while its only pod restarts. So while calls fail because
// no server can be reached, this class opens a new channel each second. The new channel takes over
// if it connects first.
class Connection {
 public:
  // `server_name` is as in TlsOptions.
  Connection(std::string address, std::shared_ptr<grpc::ChannelCredentials> credentials,
             const std::string& server_name);

  // The channel for the next call.
  std::shared_ptr<grpc::Channel> Channel();

  // Call this when a call has failed, which may mean that no server can be reached.
  void NoteFailure();

  // Call this when a write on `channel` makes no progress. Later calls get a new channel, so that
  // they do not queue behind that write.
  void NoteStuck(const grpc::Channel& channel);

 private:
  std::shared_ptr<grpc::Channel> Open() const;

  const std::string address_;
  const std::shared_ptr<grpc::ChannelCredentials> credentials_;
  const grpc::ChannelArguments arguments_;

  std::mutex mutex_;  // Guards the members below.
  std::shared_ptr<grpc::Channel> channel_;
  std::shared_ptr<grpc::Channel> spare_;
  std::chrono::steady_clock::time_point last_opened_ = std::chrono::steady_clock::now();
};

}  // namespace embag::client::internal
