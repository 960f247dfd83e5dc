#include "server/engine/versions/version_check.h"

#include <algorithm>
#include <optional>
#include <span>
#include <system_error>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/api/feature_text.h"
#include "common/base/quote.h"
#include "embag/kernels/status_macros.h"
#include "server/engine/load/named_features.h"
#include "server/engine/load/value_summary.h"
#include "server/engine/versions/folder_scan.h"

namespace embag {
namespace {

using Outline = VersionChecker::Outline;

std::string KindOfKey(const TableSchema& table) {
  if (!table.keyed) return "the row number";
  return table.settings.key_type ? Name(*table.settings.key_type) : "int or text";
}

// The properties of a table that a new version must keep, by name.
std::vector<std::pair<const char*, std::string>> Promises(const TableSchema& table) {
  const TableSettings& settings = table.settings;
  const Shape& shape = table.tensor.shape;
  const std::string row =
      shape.empty() ? "none" : absl::StrJoin(shape.begin() + 1, shape.end(), "x");
  const char* pooling = settings.pooling_unknown ? "unknown" : "undeclared";
  return {{"kind of key", KindOfKey(table)},
          {"width", row.empty() ? "1, without an axis" : row},
          {"id_mapping", settings.id_mapping ? Name(*settings.id_mapping) : "undeclared"},
          {"hash_mask", settings.hash_mask ? Quote(*settings.hash_mask) : "undeclared"},
          {"pooling", settings.pooling ? Name(*settings.pooling) : pooling},
          {"padding_id", settings.padding_id ? absl::StrCat(*settings.padding_id) : "undeclared"}};
}

const TableSchema* FindIn(const Outline& outline, const std::string& name) {
  const auto found = std::ranges::lower_bound(outline.tables, name, {}, &TableSchema::name);
  return found != outline.tables.end() && found->name == name ? &*found : nullptr;
}

std::string DefinitionIn(const Outline& outline, const std::string& feature) {
  const auto found = std::ranges::lower_bound(outline.features, feature, {}, &NamedFeature::name);
  if (found == outline.features.end() || found->name != feature) return "missing";
  return absl::StrCat("table=", Quote(found->table), api::SettingsText(*found));
}

Outline OutlineOf(const ModelSchema& model) {
  Outline outline{.tables = {model.tables().begin(), model.tables().end()},
                  .features = model.origin().features};
  for (TableSchema& table : outline.tables) table.usage.reset();
  return outline;
}

absl::Status WithPlans(
    const Outline& outline, const KeepOptions& options,
    absl::FunctionRef<absl::Status(const ModelFiles&, std::span<const TablePlan>)> use) {
  const LoadOptions quietly{.header = options.load.header, .stop = options.load.stop};
  EMBAG_ASSIGN_OR_RETURN(const ModelFiles files, OpenModelFiles(outline.path, quietly));
  EMBAG_ASSIGN_OR_RETURN(const std::vector<TablePlan> plans, PlanTables(files, quietly));
  return use(files, plans);
}

// A version and those below it, highest first, down to one that is known to pass.
//
// If a version is compatible with the previous one that passed, it is compatible with all earlier
// ones that passed. So only the versions that it conflicts with need a verdict, and usually there
// are none.
class Lineage {
 public:
  explicit Lineage(const KeepOptions& options) : options_(options) {}

  void Add(uint64_t number, Outline& outline) { versions_.push_back({number, &outline}); }

  // Why the version at `place` is held back, going by what is known of it. Empty if it is not.
  std::string Objection(size_t place) {  // NOLINT(misc-no-recursion)
    for (size_t lower = place + 1; lower < versions_.size(); ++lower) {
      if (Difference(lower, place).empty() || !Passes(lower)) continue;
      size_t before = place + 1;
      while (!Passes(before)) ++before;
      return Difference(before, place);
    }
    return "";
  }

 private:
  struct Version {
    uint64_t number;
    Outline* outline;
    std::optional<bool> passes;
  };

  bool Passes(size_t place) {  // NOLINT(misc-no-recursion)
    Version& version = versions_[place];
    if (version.passes) return *version.passes;
    if (version.outline->is_accepted) return !version.outline->tables.empty();
    // The lowest is compared with nothing, so only damage can fail it.
    const auto matters = [&](const TablePlan& plan) {
      return place + 1 < versions_.size() || plan.values.xxh3 || plan.keys;
    };
    version.passes = Objection(place).empty() && ReadValues(*version.outline, matters) &&
                     Objection(place).empty();
    return *version.passes;
  }

  std::string Difference(size_t lower, size_t higher) {
    Outline& before = *versions_[lower].outline;
    const Outline& after = *versions_[higher].outline;
    const auto is_suspect = [&](const std::string& name) {
      const TableSchema* table = FindIn(after, name);
      return table != nullptr && table->values &&
             (table->values->has_non_finite || !table->values->has_non_zero);
    };
    const auto is_unread = [&](const TableSchema& old) {
      return !old.values && is_suspect(old.name);
    };
    if (std::ranges::any_of(before.tables, is_unread)) {
      ReadValues(before, [&](const TablePlan& plan) { return is_suspect(plan.name()); });
    }
    const uint64_t number = versions_[lower].number;
    for (const TableSchema& old : before.tables) {
      const TableSchema* table = FindIn(after, old.name);
      if (table == nullptr && options_.allow_missing_tables) continue;
      const std::string change =
          table == nullptr ? "it is missing, and was there" : BreakingChange(old, *table);
      if (change.empty()) continue;
      return absl::StrCat("table ", Quote(old.name), ": ", change, " in version ", number);
    }
    if (before.tables.empty()) return "";
    for (const NamedFeature& old : before.features) {
      if (FindIn(after, old.table) == nullptr) continue;  // With --allow-missing-tables.
      const std::string now = DefinitionIn(after, old.name);
      const std::string was = DefinitionIn(before, old.name);
      if (now == was) continue;
      return absl::StrCat("feature ", Quote(old.name), ": it is ", now, ", and was ", was,
                          " in version ", number);
    }
    return "";
  }

  // Returns whether the version loads.
  bool ReadValues(Outline& outline, absl::FunctionRef<bool(const TablePlan&)> is_wanted) const {
    const auto read = [&](const ModelFiles& /*files*/,
                          std::span<const TablePlan> plans) -> absl::Status {
      if (plans.size() != outline.tables.size()) return absl::AbortedError("it has changed");
      for (size_t i = 0; i < plans.size(); ++i) {
        if (outline.tables[i].values || !is_wanted(plans[i])) continue;
        if (plans[i].keys) {
          std::vector<int64_t> keys;
          EMBAG_RETURN_IF_ERROR(plans[i].keys->ReadIds(keys, options_.load.stop).status());
          std::ranges::sort(keys);
          if (std::ranges::adjacent_find(keys) != keys.end())
            return absl::DataLossError("a key repeats");
        }
        EMBAG_ASSIGN_OR_RETURN(outline.tables[i].values, ReadSummary(plans[i], options_.load.stop));
      }
      return absl::OkStatus();
    };
    const absl::Status status = WithPlans(outline, options_, read);
    if (!status.ok()) outline.tables.clear();
    if (!status.ok() && !absl::IsDataLoss(status)) outline.stamp = 0;  // It may work next time.
    return status.ok();
  }

  const KeepOptions& options_;
  std::vector<Version> versions_;
};

}  // namespace

std::string BreakingChange(const TableSchema& before, const TableSchema& after) {
  const auto was = Promises(before);
  for (size_t i = 0; const auto& [name, value] : Promises(after)) {
    const std::string& old = was[i++].second;
    if (value != old) return absl::StrCat("its ", name, " is ", value, ", and was ", old);
  }
  if (!after.keyed && after.rows() < before.rows()) {
    return absl::StrCat("it has ", after.rows(), " rows, and had ", before.rows());
  }
  if (!before.values || !after.values) return "";
  if (after.values->has_non_finite && !before.values->has_non_finite) {
    return "it holds NaN or infinity, and held none";
  }
  if (after.values->has_non_zero || !before.values->has_non_zero) return "";
  return after.rows() == 0 ? "it is empty, and was not" : "it holds only zeros, and did not";
}

absl::Status VersionChecker::CheckFiles(const Subject& subject) {
  Outline& outline = Refresh(subject.number, subject.path);
  return outline.tables.empty() ? absl::OkStatus() : Check(subject, outline);  // The load says why.
}

absl::Status VersionChecker::CheckLoaded(const Subject& subject, uint64_t stamp,
                                         const ModelSchema& model) {
  Outline& outline = outlines_[subject.number] = OutlineOf(model);
  outline.path = subject.path;
  outline.stamp = stamp;
  return Check(subject, outline);
}

Outline& VersionChecker::Refresh(uint64_t number, const std::filesystem::path& path) {
  Outline& outline = outlines_[number];
  const uint64_t stamp = VersionFiles(path).Stamp().value_or(VersionStamp{}).model_files;
  if (stamp == outline.stamp && stamp != 0 && path == outline.path) return outline;
  outline = {.path = path};
  const auto describe = [&](const ModelFiles& files,
                            std::span<const TablePlan> plans) -> absl::Status {
    EMBAG_ASSIGN_OR_RETURN(outline.features, ReadNamedFeatures(files, plans));
    for (const TablePlan& plan : plans) outline.tables.push_back(plan.Schema());
    outline.stamp = stamp;
    return absl::OkStatus();
  };
  WithPlans(outline, options_, describe).IgnoreError();
  return outline;
}

absl::Status VersionChecker::Check(const Subject& subject, Outline& outline) {
  const auto is_accepted = [](const std::filesystem::path& version) {
    std::error_code error;
    return exists(version / kAcceptedFile, error);
  };
  if (is_accepted(subject.path)) return absl::OkStatus();
  std::erase_if(outlines_, [&](const auto& each) {
    return each.first != subject.number && !subject.on_disk.contains(each.first);
  });

  Lineage lineage(options_);
  lineage.Add(subject.number, outline);
  const ModelSchema* loaded = subject.loaded_below;
  const uint64_t floor = loaded == nullptr ? 0 : loaded->version();
  for (auto lower = std::reverse_iterator(subject.on_disk.lower_bound(subject.number));
       lower != subject.on_disk.rend() && lower->first > floor; ++lower) {
    Outline& other = Refresh(lower->first, lower->second);
    if (other.tables.empty()) continue;
    lineage.Add(lower->first, other);
    other.is_accepted = is_accepted(other.path);
    if (!other.is_accepted) continue;
    loaded = nullptr;
    break;
  }
  Outline in_memory;
  if (loaded != nullptr) {
    in_memory = OutlineOf(*loaded);
    in_memory.is_accepted = true;
    lineage.Add(floor, in_memory);
  }

  const std::string objection = lineage.Objection(0);
  if (options_.load.stop.stop_requested()) return absl::CancelledError("checking was stopped");
  if (objection.empty()) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrCat(Quote(subject.path), " is held back: ", objection,
                   "; if you intend that, use embag promote --accept-changes, or put a file named ",
                   kAcceptedFile, " in its folder"));
}

}  // namespace embag
