#include "server/router/shard_monitor.h"

#include <algorithm>
#include <utility>

#include "common/api/channel.h"
#include "common/api/codec.h"
#include "common/base/annotate.h"
#include "common/base/event.h"
#include "common/base/quote.h"
#include "embag/kernels/status_macros.h"
#include "fmt/format.h"
#include "grpcpp/create_channel.h"
#include "spdlog/spdlog.h"

namespace embag {
namespace {

using namespace std::chrono_literals;

// Together these eject a hung replica within 1.6 s. A busy one answers probes ahead of its queue.
constexpr auto kProbeInterval = 250ms;
constexpr auto kLongestProbe = 1250ms;
constexpr auto kLongestSleep = 50ms;
constexpr auto kLongestPoll = 5s;

bool UsesTls(const api::TlsOptions& tls) {
  return !tls.ca_file.empty() || !tls.cert_file.empty() || !tls.server_name.empty();
}

// Checks that the replica is the shard at `place`.
absl::StatusOr<api::ShareList> ReadListing(absl::StatusOr<grpc::ByteBuffer> reply,
                                           const Shard& place) {
  if (absl::IsUnimplemented(reply.status())) {
    return absl::FailedPreconditionError("it is not a shard; start it with --shard=I/N");
  }
  if (absl::IsInvalidArgument(reply.status())) {
    return absl::FailedPreconditionError(api::kOtherShardProtocol);
  }
  EMBAG_RETURN_IF_ERROR(reply.status());
  EMBAG_ASSIGN_OR_RETURN(api::ShareList listing, api::DecodeReply<api::ShareList>(*reply));
  for (const api::ModelInfo& listed : listing.models) {
    if (listed.version == 0) continue;
    const auto [index, count] = listed.shard.value_or(api::ShardInfo{});
    EMBAG_RETURN_IF_ERROR((Shard{static_cast<int>(index), static_cast<int>(count)}.CheckIs(place)));
  }
  listing.oldest_revisions.resize(listing.models.size());
  return listing;
}

// Keeps the revisions that calls have seen since the last poll, unless the replica's revision went
// back.
std::vector<Share> SharesOf(api::ShareList listing, std::span<const Share> before) {
  std::vector<Share> shares;
  for (api::ModelInfo& info : listing.models) {
    const auto old = std::ranges::find_if(before, [&](const Share& share) {
      return share.info->version == info.version && share.info->name == info.name &&
             share.info->fingerprint == info.fingerprint && share.info->revision <= info.revision;
    });
    auto revisions =
        old != before.end() ? old->holder.revisions : std::make_shared<KnownRevisions>();
    revisions->NoteRange(listing.oldest_revisions[shares.size()], info.revision);
    if (!shares.empty()) shares.back().is_current = shares.back().info->name != info.name;
    shares.push_back({std::make_shared<api::ModelInfo>(std::move(info)), {.revisions = revisions}});
  }
  return shares;
}

}  // namespace

ShardMonitor::Clock::time_point ShardMonitor::RemoteShard::NoteFailure(Clock::time_point now) {
  if (now - last_failure.exchange(now) > 1s) first_failure = now;
  return first_failure;
}

ShardMonitor::ShardMonitor(const RouterOptions& options, prometheus::Registry& registry)
    : options_(options) {
  for (const std::string& address : options.addresses) {
    const auto index = static_cast<int>(shards_.size());
    shards_.emplace_back(
        fmt::format("shard {} at {}", index, Quote(address)), ShardMetrics(registry, index),
        UsesTls(options.tls) || options.allow_plaintext_token || api::IsLocalAddress(address));
    states_.emplace_back().target = Target::Parse(address);
  }
}

absl::Status ShardMonitor::Start(const std::stop_token& stop) {
  const auto credentials =
      api::MakeCredentials(UsesTls(options_.tls) ? std::optional(options_.tls) : std::nullopt);
  if (!credentials.ok()) return Annotate("TLS for --route", credentials.status());
  credentials_ = *credentials;
  if (!options_.token_file.empty()) {
    for (const RemoteShard& shard : shards_) {
      if (shard.takes_tokens) continue;
      return absl::FailedPreconditionError(
          "--route: tokens would cross the network in plaintext to " + shard.name +
          "; use TLS with --route-ca-file, or pass --route-allow-plaintext-token");
    }
    EMBAG_RETURN_IF_ERROR(
        tokens_.Follow({"--reader-token-file", options_.token_file}, token_watcher_));
  }
  while (!is_whole_) {
    if (stop.stop_requested()) return absl::OkStatus();
    Step();
    if (!is_whole_ && !lasting_trouble_.ok()) return Annotate("--route", lasting_trouble_);
  }
  catalog_.Open();
  thread_ = std::jthread([this](const std::stop_token& destroyed) {
    while (!destroyed.stop_requested()) Step();
  });
  return absl::OkStatus();
}

void ShardMonitor::RequestPoll(Clock::time_point time) {
  if (poll_wanted_since_.load() < time) poll_wanted_since_ = time;
}

bool ShardMonitor::AwaitsPollFor(std::string_view model, uint64_t version,
                                 Clock::time_point arrival) {
  const auto current = catalog_.Find(model, 0);
  if (!current.ok() || version <= (*current)->highest_version_served) return false;
  // Calls for a version that is yet to be published cause one poll a second.
  if (version_sought_.exchange(version) != version || arrival - version_sought_at_.load() > 1s) {
    version_sought_at_ = arrival;
    RequestPoll(arrival);
  }
  return all_listed_at_.load() < std::min(arrival, version_sought_at_.load());
}

// Step never blocks on the queue. A thread that does may be given all of gRPC's sockets to read,
// and would then have to wake a call thread for every message.
void ShardMonitor::Step() {
  const Clock::time_point last_step = std::exchange(now_, Clock::now());
  if (now_ - last_step > kLongestProbe / 2) awake_since_ = now_;  // It was this process that hung.
  void* tag = nullptr;
  bool ok = false;
  while (queue_.AsyncNext(&tag, &ok, gpr_inf_past(GPR_CLOCK_MONOTONIC)) ==
         grpc::CompletionQueue::GOT_EVENT) {
    static_cast<Event*>(tag)->Fire(ok);
  }
  bool expects_a_reply = false;
  for (int i = 0; i < std::ssize(states_); ++i) {
    FindReplicas(states_[i]);
    for (const auto& [address, replica] : states_[i].replicas) {
      if (replica->is_probed &&
          now_ - std::max(replica->probe_start, awake_since_) > kLongestProbe) {
        // Reconnect, because after lost packets TCP may wait minutes before it retries the old
        // connection.
        std::exchange(replica->connection, Connect(states_[i].target, address))
            ->ejected.request_stop();
      }
      const auto interval = replica->health.ok() ? kProbeInterval : kLongestSleep;
      if (!replica->is_probed && now_ - replica->probe_start >= interval) Probe(replica);
      const bool is_due = now_ - replica->poll_start >= options_.poll_interval ||
                          replica->poll_start < poll_wanted_since_.load() ||
                          (replica->shares.empty() && now_ - replica->poll_start >= kProbeInterval);
      if (replica->health.ok() && !replica->is_polled && is_due) {
        Poll(replica, {i, static_cast<int>(states_.size())});
      }
      expects_a_reply |= (replica->is_polled && now_ - replica->poll_start < kLongestSleep) ||
                         (replica->is_probed && !is_whole_);
    }
  }
  if (std::exchange(has_news_, false)) Publish();
  std::this_thread::sleep_for(std::min<std::chrono::duration<double>>(
      expects_a_reply ? 2ms : kLongestSleep, options_.poll_interval));
}

void ShardMonitor::FindReplicas(ShardState& shard) {
  if (!shard.target.host.empty()) {
    const auto is_used = [](const auto& entry) { return entry.second->is_used; };
    const bool is_well = shard.lookup_outcome.ok() && std::ranges::all_of(shard.replicas, is_used);
    if (!shard.lookup && now_ - shard.lookup_start >= (is_well ? 2s : 250ms)) {
      shard.lookup.emplace(shard.target);
      shard.lookup_start = now_;
    }
    if (!shard.lookup || !shard.lookup->Poll()) return;
    const DnsLookup::Result& found = *shard.lookup->Poll();
    has_news_ |= std::exchange(shard.lookup_outcome, found.status()) != found.status();
    // If the lookup fails, keep the old addresses.
    if (found.ok()) shard.target.addresses = *found;
    shard.lookup.reset();
  } else if (!shard.replicas.empty()) {
    return;
  }
  has_news_ |= 0 != std::erase_if(shard.replicas, [&](const auto& entry) {
                 return std::ranges::count(shard.target.addresses, entry.first) == 0 &&
                        entry.second->connection->ejected.request_stop();
               });
  for (const std::string& address : shard.target.addresses) {
    if (shard.replicas.contains(address)) continue;
    shard.replicas[address] =
        std::make_shared<ReplicaState>(ReplicaState{Connect(shard.target, address)});
  }
}

std::shared_ptr<Replica> ShardMonitor::Connect(const Target& target,
                                               const std::string& address) const {
  const std::string& given_name = options_.tls.server_name;
  grpc::ChannelArguments arguments = api::ChannelArgumentsFor(
      address, given_name.empty() && UsesTls(options_.tls) ? target.host : given_name);
  if (!target.host.empty() && given_name.empty()) {
    arguments.SetString(GRPC_ARG_DEFAULT_AUTHORITY, target.host + ":" + target.port);
  }
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  arguments.SetInt(GRPC_ARG_ENABLE_CHANNELZ, 0);
  // gRPC has TCP close a connection whose socket stays full for this long, which frees its calls.
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, 5000);
  return std::make_shared<Replica>(
      Replica{grpc::CreateCustomChannel(address, credentials_, arguments)});
}

void ShardMonitor::Probe(const std::shared_ptr<ReplicaState>& replica) {
  replica->is_probed = true;
  replica->probe_start = now_;
  const auto take = [this, replica](absl::StatusOr<grpc::ByteBuffer> reply) {
    replica->is_probed = false;
    const auto said = reply.ok() ? api::DecodeReply<api::HealthResult>(*reply) : reply.status();
    // A replica that was in use and now says NOT_SERVING is draining, and still answers.
    const bool is_draining = said.ok() && said->status != api::HealthResult::kServing;
    absl::Status health = said.status();
    if (is_draining && !replica->is_used) health = absl::UnavailableError("it is not ready");
    if (health.ok() && !replica->health.ok()) replica->poll_start = {};
    if (!health.ok()) replica->StopUsing();
    has_news_ |= std::exchange(replica->is_draining, is_draining) != is_draining;
    has_news_ |= std::exchange(replica->health, health) != health;
  };
  replica->connection->Call("/grpc.health.v1.Health/Check", *api::Encode(api::HealthRequest{}),
                            {&queue_, 1h}, take);
}

void ShardMonitor::Poll(const std::shared_ptr<ReplicaState>& replica, const Shard& place) {
  replica->is_polled = true;
  replica->poll_start = now_;
  const auto take = [this, replica, place, start = now_](absl::StatusOr<grpc::ByteBuffer> reply) {
    absl::StatusOr<api::ShareList> listing = ReadListing(std::move(reply), place);
    replica->is_polled = false;
    replica->listed_at = start;
    replica->poll_outcome = listing.status();
    has_news_ = true;
    // After any other failure, such as overload, keep the replica's last listing.
    if (absl::IsFailedPrecondition(listing.status())) replica->StopUsing();
    if (listing.ok() && replica->health.ok()) {
      replica->shares = SharesOf(*std::move(listing), replica->shares);
      replica->is_used = true;
    }
  };
  const std::string token = tokens_.First();
  replica->connection->Call("/embag.v1.ShardService/ListShares",
                            *api::Encode(api::ListSharesRequest{api::kShardProtocol}),
                            {&queue_, kLongestPoll, token}, take);
}

void ShardMonitor::Publish() {
  std::vector<ListedShard> listed(states_.size());
  std::vector<absl::Status> troubles;
  Clock::time_point listed_at = now_;
  is_whole_ = true;
  for (size_t i = 0; i < states_.size(); ++i) {
    const ShardState& shard = states_[i];
    absl::Status trouble = shard.lookup_outcome;
    double used = 0;
    for (const auto& [address, replica] : shard.replicas) {
      for (const auto& [info, holder, is_current] : replica->shares) {
        listed[i].shares.push_back(
            {info, {replica->connection, holder.revisions, replica->is_draining}, is_current});
      }
      if (replica->is_used) ++used, listed_at = std::min(listed_at, replica->listed_at);
      const absl::Status& own = replica->health.ok() ? replica->poll_outcome : replica->health;
      if (!absl::IsFailedPrecondition(trouble)) trouble = own.ok() ? replica->health : own;
      if (own.ok() || own == NoAnswerYet()) continue;
      troubles.push_back(Annotate(fmt::format("{}: replica {}", shards_[i].name, address), own));
    }
    shards_[i].metrics.up.Set(used == 0 ? 0 : used / static_cast<double>(shard.replicas.size()));
    if (used != 0) continue;
    is_whole_ = false;
    listed[i].trouble = trouble.ok() ? NoAnswerYet() : trouble;
    if (shard.replicas.empty() && trouble != NoAnswerYet()) {
      troubles.push_back(Annotate(shards_[i].name, trouble));
    }
  }
  for (absl::Status& trouble : UpdateCatalog(listed, catalog_)) {
    is_whole_ = false;
    troubles.push_back(std::move(trouble));
  }
  all_listed_at_ = listed_at;

  for (const absl::Status& trouble : troubles) {
    const bool will_last = absl::IsFailedPrecondition(trouble) || absl::IsUnauthenticated(trouble);
    if (will_last && !thread_.joinable()) {
      lasting_trouble_.Update(trouble);
    } else if (std::ranges::count(troubles_, trouble) == 0) {
      spdlog::warn("{}", std::string(trouble.message()));
    }
  }
  if (troubles.empty() && !troubles_.empty()) spdlog::info("every replica answers");
  troubles_ = std::move(troubles);
}

}  // namespace embag
