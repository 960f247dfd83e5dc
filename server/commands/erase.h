// embag erase.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "server/engine/versions/keep_options.h"

namespace embag {

struct EraseOptions {
  std::string table;
  std::vector<std::string> keys;  // As typed on the command line.
  std::string keys_file;          // A file of more ids or keys, one on each line.
  bool text_keys = false;         // The keys are text, even if the table does not declare that.
};

// Adds a file to the model's folder erased/. Refuses a table that no version has, one with an
// id_mapping, and a key that no version could have.
absl::Status RunErase(const std::filesystem::path& folder, const EraseOptions& erase,
                      const KeepOptions& options);

// Prints each file under the model's folder, and each log in `state_dir` if that is given, that
// holds an erased row or cannot be read. Fails if there is any.
// `is_named` says that the user gave the model's name, which is otherwise a guess from its path.
absl::Status VerifyErased(const ModelSource& model, bool is_named,
                          const std::filesystem::path& state_dir, const KeepOptions& options);

}  // namespace embag
