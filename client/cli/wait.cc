#include "client/cli/wait.h"

#include <algorithm>
#include <chrono>
#include <map>
#include <set>
#include <vector>

#include "absl/time/clock.h"
#include "common/api/target.h"
#include "common/base/annotate.h"
#include "common/base/quote.h"
#include "embag/kernels/status_macros.h"
#include "fmt/format.h"
#include "fmt/ranges.h"

namespace embag::cli {
namespace {

constexpr absl::Duration kPollInterval = absl::Milliseconds(50);
// Long enough for a live server to answer the last try, so that the error names the real cause.
constexpr absl::Duration kShortestTry = absl::Milliseconds(500);
// After this long the name is resolved again, so a replica that has gone is no longer waited for.
constexpr absl::Duration kLongestTry = absl::Seconds(5);

class Countdown {
 public:
  explicit Countdown(absl::Duration time) : end_(Clock::now() + absl::ToChronoNanoseconds(time)) {}

  // Negative once the time is up.
  absl::Duration left() const { return absl::FromChrono(end_ - Clock::now()); }
  bool expired() const { return left() <= absl::ZeroDuration(); }

 private:
  using Clock = std::chrono::steady_clock;

  const Clock::time_point end_;
};

struct HealthAnswer {
  const char* name;  // The status's name in gRPC's health protocol.
  absl::Status status;
};

HealthAnswer AskHealth(const Connection& connection, const std::string& service,
                       absl::Duration timeout) {
  // A new client connects at once, where an old one would be backing off.
  const absl::StatusOr<client::Health> health =
      connection.Open().CheckHealth(service, {.timeout = timeout});
  if (absl::IsNotFound(health.status())) {
    return {"SERVICE_UNKNOWN", absl::NotFoundError("the server has no service " + Quote(service))};
  }
  if (!health.ok()) return {"UNKNOWN", health.status()};
  if (*health == client::Health::kServing) return {"SERVING"};
  return {"NOT_SERVING", absl::UnavailableError("NOT_SERVING")};
}

// Why `model` is not what is waited for, or else nothing.
std::string WhyNotReady(const client::ModelInfo& model, const WaitOptions& wanted) {
  if (wanted.version == 0) return model.versions.empty() ? "no version is loaded" : "";
  const auto found =
      std::ranges::find(model.versions, wanted.version, &client::VersionInfo::version);
  if (found == model.versions.end()) {
    return fmt::format("version {} is not loaded, only [{}]", wanted.version,
                       fmt::join(model.loaded_versions, ", "));
  }
  if (found->revision < wanted.revision) {
    return fmt::format("version {} is at revision {}", wanted.version, found->revision);
  }
  if (!wanted.current || model.version == wanted.version) return "";
  return fmt::format("the current version is {}", model.version);
}

absl::Status CheckReplica(const Connection& replica, const WaitOptions& wanted) {
  // A new client connects at once, where an old one would be backing off.
  const auto models = replica.Open().ListModels();
  if (!models.ok()) return models.status();
  const auto model = std::ranges::find(*models, wanted.model, &client::ModelInfo::name);
  if (model == models->end())
    return absl::UnavailableError("it has no model " + Quote(wanted.model));
  std::string reason = WhyNotReady(*model, wanted);
  if (reason.empty()) return absl::OkStatus();
  for (const client::LoadFailure& failure : model->failures) {
    if (failure.version == wanted.version || failure.version == 0) reason += "; " + failure.message;
  }
  return absl::UnavailableError(reason);
}

class Waiter {
 public:
  Waiter(const Connection& connection, const WaitOptions& wanted)
      : connection_(connection), wanted_(wanted), target_(Target::Parse(connection.address)) {}

  bool expired() const { return countdown_.expired(); }

  // Returns the number of replicas if all are ready. A name's IPv4 and IPv6 addresses are assumed
  // to belong to the same servers, so it is enough that those of one family are ready, if no
  // other family has more addresses.
  absl::StatusOr<size_t> AskAll() {
    EMBAG_ASSIGN_OR_RETURN(const std::vector<std::string> addresses, FindReplicas());
    std::map<std::string, std::vector<std::string>> by_family;
    size_t replicas = 0;
    for (const std::string& address : addresses) {
      std::vector<std::string>& family = by_family[address.substr(0, address.find(':'))];
      family.push_back(address);
      replicas = std::max(replicas, family.size());
    }
    absl::Status first_failure;
    for (const auto& [name, family] : by_family) {
      if (family.size() < replicas) continue;
      absl::Status status;
      for (const std::string& address : family) {
        if (status.ok()) status = Ask(address);
      }
      if (status.ok()) return replicas;
      first_failure.Update(status);
    }
    return first_failure;
  }

 private:
  DnsLookup::Result FindReplicas() const {
    if (target_.host.empty()) return target_.addresses;
    DnsLookup lookup(target_);
    while (!lookup.Poll()) {
      if (countdown_.left() < -kShortestTry) {
        return absl::UnavailableError("the DNS name server does not answer");
      }
      absl::SleepFor(absl::Milliseconds(1));
    }
    return *lookup.Poll();
  }

  absl::Status Ask(const std::string& address) {
    if (ready_.contains(address)) return absl::OkStatus();
    Connection replica = connection_;
    replica.address = address;
    replica.timeout = std::clamp(countdown_.left(), kShortestTry, kLongestTry);
    if (replica.UsesTls() && replica.tls.server_name.empty())
      replica.tls.server_name = target_.host;
    const absl::Status status = CheckReplica(replica, wanted_);
    if (status.ok()) ready_.insert(address);
    return address == connection_.address ? status : Annotate("replica " + address, status);
  }

  const Connection& connection_;
  const WaitOptions& wanted_;
  const Target target_;
  const Countdown countdown_{connection_.timeout};
  std::set<std::string> ready_;
};

}  // namespace

absl::Status RunHealth(const Connection& connection, const HealthOptions& options) {
  for (const Countdown countdown(options.wait);; absl::SleepFor(kPollInterval)) {
    const absl::Duration timeout =
        options.wait == absl::ZeroDuration()
            ? connection.timeout
            : std::min(connection.timeout, std::max(countdown.left(), kShortestTry));
    const auto [name, status] = AskHealth(connection, options.service, timeout);
    if (!status.ok() && !countdown.expired()) continue;
    if (options.json) fmt::print("{{\"status\": \"{}\"}}\n", name);
    if (!options.json && status.ok()) fmt::print("{}\n", name);
    return status;
  }
}

absl::Status RunWait(const Connection& connection, const WaitOptions& options) {
  if (options.model.empty()) return absl::InvalidArgumentError("the model's name is empty");
  for (Waiter waiter(connection, options);; absl::SleepFor(kPollInterval)) {
    const absl::StatusOr<size_t> replicas = waiter.AskAll();
    if (replicas.ok()) {
      fmt::print("ready on {} replica{}\n", *replicas, *replicas == 1 ? "" : "s");
      return absl::OkStatus();
    }
    const absl::Status& status = replicas.status();
    // Waiting would not fix other errors, such as a rejected token.
    if (!absl::IsUnavailable(status) && !absl::IsDeadlineExceeded(status) &&
        !absl::IsCancelled(status)) {
      return status;
    }
    if (!waiter.expired()) continue;
    return absl::UnavailableError(fmt::format("not ready after {} s: {}",
                                              absl::ToDoubleSeconds(connection.timeout),
                                              std::string(status.message())));
  }
}

}  // namespace embag::cli
