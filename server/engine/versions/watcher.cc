#include "server/engine/versions/watcher.h"

#include <algorithm>
#include <chrono>
#include <set>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/base/annotate.h"
#include "common/base/quote.h"
#include "common/base/usable_cpus.h"
#include "common/formats/json.h"
#include "embag/kernels/status_macros.h"
#include "server/engine/update/state_folder.h"

namespace embag {

Watcher::Watcher(KeepOptions options, Catalog& catalog, std::filesystem::path repository)
    : options_(std::move(options)),
      catalog_(catalog),
      repository_(std::move(repository)),
      budget_(UsableCpus()) {
  if (options_.state == nullptr) options_.delta_events = &events_;
}

absl::Status Watcher::Load(std::span<const ModelSource> sources) {
  for (const ModelSource& source : sources) {
    keepers_.try_emplace(source.name, source, options_, budget_, catalog_);
  }
  EMBAG_RETURN_IF_ERROR(FollowRepository());
  for (const ModelSource& source : sources) EMBAG_RETURN_IF_ERROR(keepers_.at(source.name).Start());
  for (auto& [name, keeper] : keepers_) {
    if (keeper.source().is_optional) keeper.Start().IgnoreError();  // It lists its failure.
  }
  const auto all_serve = [&] {
    return std::ranges::all_of(
        sources, [&](const ModelSource& source) { return keepers_.at(source.name).IsServing(); });
  };
  PollUntil(options_.load.stop, all_serve);
  if (!all_serve()) return absl::CancelledError("loading was stopped");
  catalog_.Open();
  return absl::OkStatus();
}

void Watcher::Watch() {
  budget_.SetThreads(std::max(UsableCpus() / 4, 1));
  poller_ = std::jthread([this](const std::stop_token& destroyed) {
    PollUntil(destroyed, [&] { return options_.load.stop.stop_requested(); });
  });
}

void Watcher::PollUntil(const std::stop_token& stop, absl::FunctionRef<bool()> done) {
  using Clock = std::chrono::steady_clock;
  while (!done()) {
    const Clock::time_point next_poll =
        Clock::now() + std::chrono::duration_cast<Clock::duration>(options_.poll_interval);
    while (events_.Wait(next_poll, stop)) {
      for (auto& [name, keeper] : keepers_) keeper.ApplyArrivals();
    }
    if (stop.stop_requested() || done()) return;
    const absl::Status status = FollowRepository();
    if (std::exchange(repository_status_, status) != status && !status.ok()) {
      options_.load.warn(absl::StrCat(status.message(), "; its models stay as they are"));
    }
    for (auto& [name, keeper] : keepers_) keeper.Poll();
  }
}

absl::Status Watcher::FollowRepository() {
  if (repository_.empty()) return absl::OkStatus();
  EMBAG_ASSIGN_OR_RETURN(const auto listed,
                         Annotate("--model-repository", ListRepository(repository_)));
  for (const auto& [name, paths] : listed) {
    const ModelSource source{.name = name, .path = paths.front(), .is_optional = true};
    keepers_.try_emplace(name, source, options_, budget_, catalog_);
  }
  std::set<std::string> names;
  std::erase_if(keepers_, [&](const auto& each) { return each.second.HasRetired(); });
  for (auto& [name, keeper] : keepers_) {
    const std::filesystem::path& path = keeper.source().path;
    const auto found = listed.find(name);
    auto others = found == listed.end() ? std::vector<std::filesystem::path>() : found->second;
    if (std::erase(others, path) > 0 || !keeper.source().is_optional) {
      polls_absent_.erase(name);
      names.insert(name);
    } else if (++polls_absent_[name] > 1) {  // Replacing a folder takes two renames.
      keeper.Retire();
    }
    absl::Status obstacle;
    if (!others.empty()) {
      obstacle = absl::InvalidArgumentError(
          absl::StrCat(Quote(path), " and ", Quote(others.front()),
                       " would both be this model; rename or remove one"));
    } else if (keeper.source().is_optional && !IsUtf8(path.filename().native())) {
      obstacle = absl::InvalidArgumentError(Quote(path) + ": its name must be UTF-8");
    }
    keeper.SetObstacle(obstacle);
  }
  std::erase_if(polls_absent_, [&](const auto& each) { return !keepers_.contains(each.first); });
  if (options_.state != nullptr) options_.state->SetModelNames(std::move(names));
  return absl::OkStatus();
}

}  // namespace embag
