// Turns the PATH arguments of the command line into models in memory.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/formats/tensor_file.h"
#include "server/engine/storage/model.h"

namespace embag {

// The metadata key under which a folded file records when the original model was written, in
// seconds since 1970. A fold must not make a model look freshly trained.
inline constexpr const char* kTrainedKey = "embag.continues.written";

class Gpu;
struct Disk;

struct ModelSource {
  std::string name;
  std::filesystem::path path;
  uint64_t version = 1;
  bool is_optional = false;  // The server starts even if it fails. True for a repository's models.
};

// Reads each `[NAME=]PATH`. Without NAME, a file gives its stem and a folder its own name. Fails
// if a path does not exist or two models would have the same name.
absl::StatusOr<std::vector<ModelSource>> ParseModelSources(std::span<const std::string> arguments);

// The files and folders in `folder`, by the name of the model that each would be. A name that is
// not UTF-8 is escaped.
absl::StatusOr<std::map<std::string, std::vector<std::filesystem::path>>> ListRepository(
    const std::filesystem::path& folder);

struct LoadOptions {
  HeaderLimits header;
  // If set, only its share of the rows is kept. The rest is still read, verified and fingerprinted.
  std::optional<Shard> shard;
  // If set, a model that lacks one of its tables is refused.
  const ModelSchema* predecessor = nullptr;
  // If set, tables go there as its policy says. It must outlive the model.
  Gpu* gpu = nullptr;
  // The most versions of this model that are loaded during a swap. The GPU keeps room for them.
  int versions_at_once = 1;
  // If set, tables stay in their files as its options say. It must outlive the model.
  Disk* disk = nullptr;
  bool has_versions = false;  // Then memory is left for the next one.
  // Receives a line for each tensor that is skipped, and each setting that has no table.
  std::function<void(const std::string&)> warn = [](const std::string&) {};
  // Called for each file once its header has been read. An error ends the load.
  std::function<absl::Status(const TensorFile&)> check_file = [](auto&) {
    return absl::OkStatus();
  };
  // How many threads read and index tables.
  int threads = 1;
  // Called with the bytes read so far and the total. Runs on any thread, but one at a time.
  std::function<void(int64_t done, int64_t all)> progress = [](int64_t, int64_t) {};
  // Once stopped, loading ends soon with CANCELLED.
  std::stop_token stop;
};

// Loads a file, a folder of files or a sharded checkpoint. Before it allocates any table, it checks
// every header, and checks that the tables fit in memory. An error is one line that names the file
// and the cause.
absl::StatusOr<std::shared_ptr<Model>> LoadModel(const ModelSource& source,
                                                 const LoadOptions& options);

}  // namespace embag
