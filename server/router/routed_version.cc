#include "server/router/routed_version.h"

#include <algorithm>
#include <map>
#include <set>
#include <tuple>
#include <utility>

#include "common/base/quote.h"
#include "embag/kernels/status_macros.h"
#include "fmt/format.h"
#include "spdlog/spdlog.h"

namespace embag {
namespace {

using Model = Served<RoutedVersion>;

// The shares of `shard` that have these contents, or why there are none.
absl::StatusOr<std::vector<const Share*>> FindShares(const ListedShard& shard, size_t index,
                                                     const ModelOrigin& wanted) {
  EMBAG_RETURN_IF_ERROR(shard.trouble);
  std::vector<const Share*> found;
  const api::ModelInfo* nearest = nullptr;
  for (const Share& share : shard.shares) {
    const api::ModelInfo& info = *share.info;
    if (info.name != wanted.name || info.version == 0) continue;
    if (nearest == nullptr || info.version == wanted.version) nearest = &info;
    if (info.version == wanted.version && info.fingerprint == wanted.fingerprint) {
      found.push_back(&share);
    }
  }
  if (!found.empty()) return found;
  if (nearest == nullptr) {
    return absl::FailedPreconditionError(fmt::format(
        "shard {} lacks model {}; give every shard the same models", index, Quote(wanted.name)));
  }
  if (nearest->version != wanted.version) {
    return absl::UnavailableError(
        fmt::format("shard {} lacks version {} of model {}; publish one "
                    "version to all shards",
                    index, wanted.version, Quote(wanted.name)));
  }
  return absl::FailedPreconditionError(
      fmt::format("shard {} holds different contents as version {} of model {}, with the "
                  "fingerprint {}, not {}; give every shard the same files",
                  index, wanted.version, Quote(wanted.name), Quote(nearest->fingerprint),
                  Quote(wanted.fingerprint)));
}

absl::StatusOr<std::vector<TableSchema>> SchemasOf(const api::ModelInfo& info) {
  std::vector<TableSchema> tables;
  for (const api::TableInfo& table : info.tables) {
    tables.push_back(
        {.name = table.name,
         .tensor = {nullptr, table.dtype, table.shape, table.encoding},
         .keyed = table.keyed,
         .has_default_row = table.has_default_row,
         .settings = {table.pooling, table.padding_id, table.on_missing, table.key_type,
                      table.AnyIdMapping(), table.pooling_unknown, table.hash_mask}});
    EMBAG_RETURN_IF_ERROR(StoredBytes(tables.back().tensor).status());
  }
  return tables;
}

// Finds the holders of `version`, and adds up what they hold.
void Locate(RoutedVersion& version, std::span<const ListedShard> shards) {
  version.table_statuses.resize(version.tables().size());
  version.shards.resize(shards.size());
  for (size_t i = 0; i < shards.size(); ++i) {
    const auto shares = FindShares(shards[i], i, version.origin());
    version.all_shards.push_back(&version.shards[i]);
    version.shards[i].why_none = shares.status();
    version.shards[i].is_away = !shards[i].trouble.ok();
    if (!shares.ok()) continue;
    for (const Share* share : *shares) version.shards[i].holders.push_back(share->holder);
    const std::vector<api::TableInfo>& tables = shares->front()->info->tables;
    for (size_t t = 0; t < std::min(tables.size(), version.tables().size()); ++t) {
      TableStatus& status = version.table_statuses[t];
      const int64_t rows = tables[t].shape.empty() ? 1 : tables[t].shape[0];
      status.rows = tables[t].keyed ? status.rows + rows : rows;
      status.resident_bytes += static_cast<int64_t>(tables[t].resident_bytes);
      const bool agrees = status.device.empty() || status.device == tables[t].device;
      status.device = agrees ? tables[t].device : "mixed";
    }
  }
}

// Fills `model` with the versions that every shard holds, or says why there is none.
absl::Status AddWholeVersions(const std::string& name, std::span<const ListedShard> shards,
                              Model& model) {
  // While replicas restart on replaced files, every shard may hold two contents under one number.
  // The choice between them is arbitrary, but the same at each poll and on each router.
  std::map<std::pair<uint64_t, std::string>, const api::ModelInfo*> candidates;
  for (const ListedShard& shard : shards) {
    for (const auto& [info, holder, is_current] : shard.shares) {
      if (info->name == name && info->version != 0)
        candidates[{info->version, info->fingerprint}] = info.get();
    }
  }
  absl::Status why_none;
  for (const auto& [key, info] : candidates) {
    if (!model.versions.empty() && model.versions.back()->version() == info->version) continue;
    ModelOrigin origin{name, info->version, info->fingerprint};
    origin.features = info->features;
    absl::Status why_not;
    for (size_t i = 0; i < shards.size(); ++i)
      why_not.Update(FindShares(shards[i], i, origin).status());
    if (why_not.ok()) {
      EMBAG_ASSIGN_OR_RETURN(std::vector<TableSchema> tables, SchemasOf(*info));
      model.versions.push_back(std::make_shared<RoutedVersion>(origin, std::move(tables)));
    } else if (absl::IsFailedPrecondition(why_not) || !absl::IsFailedPrecondition(why_none)) {
      why_none = why_not;
    }
  }
  return model.versions.empty() || absl::IsFailedPrecondition(why_none) ? why_none
                                                                        : absl::OkStatus();
}

void AddFailures(const std::string& name, std::span<const ListedShard> shards, Model& model) {
  for (size_t i = 0; i < shards.size(); ++i) {
    for (const auto& [info, holder, is_current] : shards[i].shares) {
      if (info->name != name) continue;
      for (const api::LoadFailure& listed : info->failures) {
        const LoadFailure failure{.version = listed.version,
                                  .delta = listed.delta,
                                  .message = fmt::format("shard {}: {}", i, listed.message)};
        if (std::ranges::count(model.failures, failure) == 0) model.failures.push_back(failure);
      }
    }
  }
}

// Chooses the current version, or 0 if no version qualifies. It is the highest version that some
// replica calls current and that every shard has reached, so a version that is only loaded never
// qualifies. While there is no such version, the previous choice stays.
uint64_t ChooseCurrent(const Model& model, const std::string& name,
                       std::span<const ListedShard> shards, uint64_t before) {
  std::set<uint64_t> called_current;
  uint64_t reached = UINT64_MAX;
  for (const ListedShard& shard : shards) {
    uint64_t highest = 0;
    for (const auto& [info, holder, is_current] : shard.shares) {
      if (info->name != name || !is_current) continue;
      called_current.insert(info->version);
      highest = std::max(highest, info->version);
    }
    reached = std::min(reached, highest);
  }
  std::tuple<uint64_t, bool, uint64_t> best;
  for (const auto& version : model.versions) {
    const uint64_t number = version->version();
    const bool is_called_current = called_current.contains(number);
    if (number > reached && number != before && !is_called_current) continue;
    best = std::max(
        best, {is_called_current && number <= reached ? number : 0, number == before, number});
  }
  return std::get<2>(best);
}

// Carries counters and revisions over from the previous poll.
void Continue(RoutedVersion& version, const Model& before) {
  version.ShareUsageWith(*before.versions.back());
  version.highest_version_served = before.current().highest_version_served;
  for (const auto& old : before.versions) {
    if (old->version() != version.version()) continue;
    version.ShareUsageWith(*old);
    if (old->fingerprint() != version.fingerprint()) continue;
    version.last_revision = old->last_revision.load();
    // The sums would leave out a shard that is away.
    if (std::ranges::any_of(version.shards, &ShardHolders::is_away))
      version.table_statuses = old->table_statuses;
  }
}

}  // namespace

uint64_t RoutedVersion::RevisionFor(std::span<const ShardHolders* const> needed) const {
  const uint64_t last = last_revision;
  if (const std::optional<uint64_t> common = ChooseRevision(all_shards, last)) {
    if (*common != last) last_revision = *common;
    return *common;
  }
  if (const std::optional<uint64_t> common = ChooseRevision(needed, last)) return *common;
  uint64_t newest = last;
  for (const ShardHolders* shard : needed) {
    newest = std::max(newest, ChooseRevision({&shard, 1}, UINT64_MAX).value_or(0));
  }
  return newest;
}

VersionStatus RoutedVersion::Status() const {
  return {.revision = {RevisionFor({})}, .tables = table_statuses};
}

std::vector<absl::Status> UpdateCatalog(std::span<const ListedShard> shards,
                                        RoutedCatalog& catalog) {
  const bool all_answer = std::ranges::all_of(shards, &absl::Status::ok, &ListedShard::trouble);
  std::set<std::string> names;
  for (const ListedShard& shard : shards) {
    for (const Share& share : shard.shares) names.insert(share.info->name);
  }
  catalog.RemoveUnless([&](const std::string& name) {
    if (!all_answer) names.insert(name);
    return names.contains(name);
  });
  std::vector<absl::Status> troubles;
  for (const std::string& name : names) {
    const std::shared_ptr<const Model> before = catalog.FindModel(name).value_or(nullptr);
    Model model;
    AddFailures(name, shards, model);
    absl::Status status = AddWholeVersions(name, shards, model);
    const uint64_t was_current = before == nullptr ? 0 : before->current().version();
    if (!model.versions.empty() && ChooseCurrent(model, name, shards, was_current) == 0) {
      model.versions.clear();
      status = absl::UnavailableError(
          fmt::format("the shards disagree on the current version of model {}", Quote(name)));
    }
    if (!status.ok()) model.failures.push_back({.message = std::string(status.message())});
    const bool is_whole = !model.versions.empty();
    if (!is_whole) {
      const auto has_failed = [&](const ListedShard& shard) {
        return std::ranges::any_of(shard.shares, [&](const Share& share) {
          return share.info->name == name && share.info->version == 0;
        });
      };
      // A model of a repository that does not load stops no router either.
      const bool is_failed = std::ranges::any_of(shards, has_failed) && !model.failures.empty();
      if (all_answer && !is_failed) troubles.push_back(status);
      if (before == nullptr) {
        model.failed_name = name;
        if (is_failed) catalog.Put(std::move(model));
        continue;
      }
      for (const auto& old : before->versions) {
        model.versions.push_back(std::make_shared<RoutedVersion>(
            old->origin(), std::vector(old->tables().begin(), old->tables().end())));
      }
    }
    for (const auto& version : model.versions) Locate(*version, shards);
    // Shards that load a new version at different moments start it at different revisions.
    while (before != nullptr && model.FindLoaded(was_current) != nullptr &&
           model.versions.back()->version() > before->versions.back()->version() &&
           !ChooseRevision(model.versions.back()->all_shards, 0)) {
      model.versions.pop_back();
    }
    model.current_version =
        is_whole ? ChooseCurrent(model, name, shards, was_current) : was_current;
    RoutedVersion& current = model.current();
    for (const auto& version : model.versions) {
      before != nullptr ? Continue(*version, *before) : version->ShareUsageWith(current);
    }
    current.highest_version_served =
        std::max(current.highest_version_served, model.versions.back()->version());
    if (was_current != current.version()) {
      spdlog::info("routing to version {} of model {}", current.version(), Quote(name));
    }
    catalog.Put(std::move(model));
  }
  return troubles;
}

}  // namespace embag
