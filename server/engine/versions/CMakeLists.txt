embag_library(versions UNITY
  SOURCES
    delta_events.cc
    delta_folder.cc
    disk_tier.cc
    erased_folders.cc
    fold.cc
    folder_scan.cc
    load_budget.cc
    loaded_version.cc
    model_keeper.cc
    version_check.cc
    version_choice.cc
    watcher.cc
  PUBLIC embag::update
  PRIVATE embag::gpu absl::cleanup)
