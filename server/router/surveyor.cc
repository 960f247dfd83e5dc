#include "server/router/surveyor.h"

#include <algorithm>
#include <memory>
#include <set>
#include <utility>

#include "absl/time/time.h"
#include "embag/kernels/status_macros.h"
#include "server/base/annotate.h"
#include "server/base/quote.h"
#include "spdlog/spdlog.h"

namespace embag {
namespace {

constexpr std::chrono::milliseconds kPauseAtStart(50);
// A hung replica holds a survey up for this long.
constexpr absl::Duration kLongestListing = absl::Seconds(2);

bool WillNotMend(const absl::Status& trouble) {
  return absl::IsFailedPrecondition(trouble) || absl::IsUnauthenticated(trouble);
}

}  // namespace

Surveyor::Surveyor(const RouterOptions& options, ShardSet& shards, Catalog& catalog)
    : options_(options), shards_(shards), catalog_(catalog), listings_(shards.count()) {}

absl::Status Surveyor::Start(const std::stop_token& stop) {
  if (const absl::Status& status = shards_.shards.front().client().status(); !status.ok()) {
    return Annotate("TLS for --route", status);
  }
  if (!options_.token_file.empty()) {
    EMBAG_RETURN_IF_ERROR(
        tokens_.Follow({"--reader-token-file", options_.token_file}, token_watcher_));
  }
  while (true) {
    std::vector<absl::Status> troubles = Survey(stop);
    if (stop.stop_requested()) return absl::OkStatus();
    if (troubles.empty()) break;
    const auto lasting = std::ranges::find_if(troubles, WillNotMend);
    if (lasting != troubles.end()) return Annotate("--route", *lasting);
    LogChanges(std::move(troubles));
    std::this_thread::sleep_for(kPauseAtStart);
  }
  LogChanges({});
  catalog_.Open();
  thread_ = std::jthread([this](const std::stop_token& destroyed) { Poll(destroyed); });
  return absl::OkStatus();
}

void Surveyor::Refresh(std::chrono::steady_clock::time_point deadline,
                       const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  const int64_t awaited = wanted_ = begun_ + 1;
  counted_.notify_all();
  counted_.wait_until(lock, stop, deadline, [&] { return ended_ >= awaited; });
}

void Surveyor::Poll(const std::stop_token& destroyed) {
  std::unique_lock lock(mutex_);
  while (true) {
    counted_.wait_for(lock, destroyed, options_.poll_interval, [&] { return wanted_ > begun_; });
    if (destroyed.stop_requested()) return;
    ++begun_;
    lock.unlock();
    LogChanges(Survey(destroyed));
    lock.lock();
    ++ended_;
    counted_.notify_all();
  }
}

std::vector<absl::Status> Surveyor::Survey(const std::stop_token& stop) {
  std::vector<absl::Status> troubles = AskShards(stop);
  const auto is_unheard = [](const Listing& listing) { return listing.empty(); };
  if (!troubles.empty() && std::ranges::any_of(listings_, is_unheard)) return troubles;
  for (absl::Status& trouble : UpdateCatalog()) troubles.push_back(std::move(trouble));
  if (!troubles.empty()) return troubles;
  for (RemoteShard& shard : shards_.shards) shard.NoteSuccess();
  return {};
}

std::vector<absl::Status> Surveyor::AskShards(const std::stop_token& stop) {
  const int count = shards_.count();
  std::vector<absl::StatusOr<Listing>> answers(count);
  client::CallGroup group;
  const client::CallOptions options{
      .timeout = std::min(kLongestListing, absl::Seconds(options_.timeout.count())),
      .token = tokens_.First(),
      .stop = stop,
      .group = &group};
  const auto check = [count](int shard, const absl::StatusOr<Listing>& answer) {
    return answer.ok() ? CheckPlace(*answer, {shard, count}) : ExplainNoShard(answer.status());
  };
  for (int i = 0; i < count; ++i) {
    TryReplicas(
        answers[i],
        [&, i](auto done) { shards_.shards[i].client().ListSharesAsync(std::move(done), options); },
        // One replica that lags must not take the router back to an older version.
        [&, i](const auto& answer) {
          return !check(i, answer).ok() || !HoldsCurrentVersions(*answer);
        });
  }
  group.Wait();

  std::vector<absl::Status> troubles;
  for (int i = 0; i < count; ++i) {
    const absl::Status status = check(i, answers[i]);
    shards_.shards[i].metrics().up.Set(status.ok() ? 1 : 0);
    if (status.ok()) {
      listings_[i] = *std::move(answers[i]);
    } else {
      troubles.push_back(shards_.shards[i].Blame(status));
    }
  }
  return troubles;
}

bool Surveyor::HoldsCurrentVersions(const Listing& listing) const {
  const absl::StatusOr<std::vector<ServedModel>> models = catalog_.List();
  return !models.ok() || std::ranges::all_of(*models, [&](const ServedModel& served) {
    const Model& current = *served.versions.back();
    const client::ModelInfo* listed = FindListed(listing, current.name(), current.version());
    return listed != nullptr && listed->fingerprint == current.fingerprint();
  });
}

std::vector<absl::Status> Surveyor::UpdateCatalog() {
  std::set<std::string> names;
  for (const Listing& listing : listings_) {
    for (const client::ModelInfo& listed : listing) names.insert(listed.name);
  }
  std::vector<absl::Status> troubles;
  for (const std::string& name : names) {
    absl::StatusOr<ServedModel> model = OutlineModel(name, listings_);
    if (model.ok()) {
      Publish(*std::move(model));
      continue;
    }
    troubles.push_back(model.status());
    // The old outline stays, since other replicas may still hold what it describes.
    if (absl::StatusOr<ServedModel> old = catalog_.FindModel(name); old.ok()) {
      old->failures = {LoadFailure{.message = std::string(model.status().message())}};
      catalog_.Put(*std::move(old));
    }
  }
  catalog_.RemoveUnless([&](const std::string& name) { return names.contains(name); });
  return troubles;
}

void Surveyor::Publish(ServedModel model) {
  const Model& current = *model.versions.back();
  const absl::StatusOr<ServedModel> before = catalog_.FindModel(model.name());
  const Model* previous = before.ok() ? before->versions.back().get() : nullptr;
  if (previous != nullptr) {
    for (const std::shared_ptr<Model>& version : model.versions) version->ShareUsageWith(*previous);
  }
  if (previous == nullptr || previous->version() != current.version()) {
    spdlog::info("routing to version {} of model {}", current.version(), Quote(current.name()));
  }
  catalog_.Put(std::move(model));
}

void Surveyor::LogChanges(std::vector<absl::Status> troubles) {
  for (const absl::Status& trouble : troubles) {
    if (std::ranges::count(troubles_, trouble) != 0) continue;
    spdlog::warn("{}", std::string(trouble.message()));
  }
  if (troubles.empty() && !troubles_.empty()) spdlog::info("every shard answers");
  troubles_ = std::move(troubles);
}

}  // namespace embag
