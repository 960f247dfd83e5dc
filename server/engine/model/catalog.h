// Finds a model by name and version. `Version` is a ModelSchema that has a `Status()`. It is Model
// on a server that holds rows, and RoutedVersion on a router.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "common/base/published.h"
#include "common/base/quote.h"
#include "embag/kernels/status_macros.h"
#include "server/engine/model/model_status.h"

namespace embag {

// The loaded versions of one model.
template <class Version>
struct Served {
  std::vector<std::shared_ptr<Version>> versions;  // Lowest first.
  bool versioned = false;                          // Whether it comes from numbered folders.
  std::vector<LoadFailure> failures;
  uint64_t current_version = 0;  // One of `versions`, or 0 for the highest.
  std::string failed_name;       // The name of a model that has `failures` and no version.

  const std::string& name() const { return versions.empty() ? failed_name : current().name(); }
  // The version for calls that name none.
  Version& current() const { return *FindLoaded(current_version); }

  // Version 0 means the current one. A version that is not loaded gives UNAVAILABLE if it is higher
  // than the current one, and NOT_FOUND if it is lower.
  absl::StatusOr<Version*> Find(uint64_t version) const {
    if (Version* found = FindLoaded(version == 0 ? current_version : version)) return found;
    std::string message =
        absl::StrCat("version ", version, " of model ", Quote(name()),
                     " is not loaded; the current version is ", current().version());
    if (versions.size() > 1) {
      absl::StrAppend(&message, ", and the oldest kept is ", versions.front()->version());
    }
    return version > current().version() ? absl::UnavailableError(message)
                                         : absl::NotFoundError(message);
  }

  Version* FindLoaded(uint64_t version) const {
    if (version == 0) return versions.back().get();
    for (const std::shared_ptr<Version>& model : versions) {
      if (model->version() == version) return model.get();
    }
    return nullptr;
  }
};

// The models that a server answers for. Thread-safe, and finding one takes no lock.
template <class Version>
class CatalogOf {
 public:
  CatalogOf() { entries_.Set(std::make_shared<Entries>()); }

  // Adds `model`, or replaces the one of its name in one step.
  void Put(Served<Version> model) {
    const auto served = std::make_shared<const Served<Version>>(std::move(model));
    const std::lock_guard lock(changing_);
    const std::shared_ptr<const Entries> old = entries_.Get();
    const auto place = std::ranges::lower_bound(*old, served->name(), {}, NameOf);
    if (place != old->end() && NameOf(*place) == served->name())
      return (*place)->served.Set(served);
    auto entry = std::make_shared<Entry>();
    entry->name = served->name();
    entry->served.Set(served);
    auto entries = std::make_shared<Entries>(*old);
    entries->insert(entries->begin() + (place - old->begin()), std::move(entry));
    entries_.Set(std::move(entries));
  }

  void RemoveUnless(absl::FunctionRef<bool(const std::string& name)> stays) {
    const std::lock_guard lock(changing_);
    auto entries = std::make_shared<Entries>(*entries_.Get());
    const auto goes = [&](const auto& entry) { return !stays(entry->name); };
    if (std::erase_if(*entries, goes) != 0) entries_.Set(std::move(entries));
  }

  // Until Open is called, the functions below answer UNAVAILABLE.
  void Open() { open_ = true; }
  // Sets the cause that those UNAVAILABLE errors name.
  void SetWaitingFor(std::string cause) {
    const std::lock_guard lock(changing_);
    waiting_for_ = std::move(cause);
  }

  // An empty `name` picks the only model, and is INVALID_ARGUMENT if there are several. NOT_FOUND
  // for an unknown name. UNAVAILABLE for a model that has no loaded version.
  absl::StatusOr<std::shared_ptr<const Served<Version>>> FindModel(std::string_view name) const {
    if (!open_) return StillLoading();
    const std::shared_ptr<const Entries> entries = entries_.Get();
    if (name.empty() && entries->size() == 1) return IfLoaded(*entries->front());
    if (name.empty() && !entries->empty()) {
      return absl::InvalidArgumentError(
          absl::StrCat("the call names no model, but the server has several; set model to one of ",
                       QuoteNames(*entries, NameOf)));
    }
    const auto found = std::ranges::lower_bound(*entries, name, {}, NameOf);
    if (found != entries->end() && NameOf(*found) == name) return IfLoaded(**found);
    return absl::NotFoundError(absl::StrCat("there is no model ", Quote(name), "; the server has ",
                                            QuoteNames(*entries, NameOf)));
  }

  // As FindModel, and then Served::Find.
  absl::StatusOr<std::shared_ptr<Version>> Find(std::string_view name, uint64_t version) const {
    EMBAG_ASSIGN_OR_RETURN(auto served, FindModel(name));
    EMBAG_ASSIGN_OR_RETURN(Version* const model, served->Find(version));
    return std::shared_ptr<Version>(std::move(served), model);
  }

  ModelList List() const {
    if (!open_) return StillLoading();
    std::vector<ModelStatus> models;
    for (const std::shared_ptr<const Entries> entries = entries_.Get(); auto& entry : *entries) {
      const std::shared_ptr<const Served<Version>> served = entry->served.Get();
      ModelStatus& model =
          models.emplace_back(ModelStatus{.name = entry->name, .failures = served->failures});
      for (const std::shared_ptr<Version>& version : served->versions) {
        if (version.get() == &served->current()) model.current_index = model.versions.size();
        model.versions.emplace_back(version->Status()).schema = version;
      }
    }
    return models;
  }

 private:
  // Each model is published separately, so that a long call does not keep the old versions of other
  // models in memory.
  struct Entry {
    std::string name;
    Published<Served<Version>> served;
  };
  using Entries = std::vector<std::shared_ptr<Entry>>;  // In name order.

  static std::string_view NameOf(const std::shared_ptr<Entry>& entry) { return entry->name; }
  static absl::StatusOr<std::shared_ptr<const Served<Version>>> IfLoaded(const Entry& entry) {
    std::shared_ptr<const Served<Version>> served = entry.served.Get();
    if (!served->versions.empty()) return served;
    return absl::UnavailableError(absl::StrCat(
        "model ", Quote(entry.name), " is not loaded: ", served->failures.front().message));
  }
  absl::Status StillLoading() const {
    const std::lock_guard lock(changing_);
    return absl::UnavailableError(absl::StrCat("the models are still loading",
                                               waiting_for_.empty() ? "" : ": ", waiting_for_));
  }

  // Held from reading `entries_` to replacing it. Also guards `waiting_for_`.
  mutable std::mutex changing_;
  std::string waiting_for_;
  Published<Entries> entries_;
  std::atomic<bool> open_ = false;
};

}  // namespace embag
