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

// In a folded file: when the model that it continues was written, in seconds since 1970. A fold
// must not make a model look freshly trained.
inline constexpr const char* kTrainedKey = "embag.continues.written";

class Gpu;
struct Disk;

struct ModelSource {
  std::string name;
  std::filesystem::path path;
  uint64_t version = 1;
  bool is_optional = false;  // The server runs without it, as with a model of a repository.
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
  // Of this model, at the height of a swap. The GPU keeps room for that many.
  int versions_at_once = 1;
  // If set, tables stay in their files as its options say. It must outlive the model.
  Disk* disk = nullptr;
  bool has_versions = false;  // Then memory is left for the next one.
  // Receives a line for each tensor that is skipped, and each setting that has no table.
  std::function<void(const std::string&)> warn = [](const std::string&) {};
  // Is given each file once its header has been read. A failure ends the load.
  std::function<absl::Status(const TensorFile&)> check_file = [](auto&) {
    return absl::OkStatus();
  };
  // That read and index tables at once.
  int threads = 1;
  // Is told how many bytes have been read, and how many there are. On any thread, one at a time.
  std::function<void(int64_t done, int64_t all)> progress = [](int64_t, int64_t) {};
  // Once stopped, loading ends soon with CANCELLED.
  std::stop_token stop;
};

// Loads a file, a folder of files or a sharded checkpoint. Every header is checked,
// and the total held against the memory that is left, before any table is allocated. An error is
// one line that names the file and the cause.
absl::StatusOr<std::shared_ptr<Model>> LoadModel(const ModelSource& source,
                                                 const LoadOptions& options);

}  // namespace embag
