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
// After a failed DNS query gRPC backs off for up to two minutes, and no setting shortens that. Yet
// a Kubernetes service has no name while its only pod restarts. So while calls fail for want of a
// server, a fresh channel is tried each second, and takes over if it connects first.
class Connection {
 public:
  // `server_name` is as in TlsOptions.
  Connection(std::string address, std::shared_ptr<grpc::ChannelCredentials> credentials,
             const std::string& server_name);

  // The channel for the next call.
  std::shared_ptr<grpc::Channel> Channel();

  // Hears that a call has failed, perhaps for want of a server.
  void NoteFailure();

  // Hears that a write on `channel` does not move. Later calls get a fresh channel, lest they pile
  // up behind it.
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
