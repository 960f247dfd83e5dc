#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "client/cli/connection.h"
#include "client/cli/parse.h"
#include "client/cli/queries.h"

namespace embag::cli {

struct UpdateOptions : QueryOptions {
  bool text_keys = false;  // Also says that `ids_file` holds the hashes of text keys.
  Ragged erase;
  std::string ids_file;  // Both files or neither. Each holds one array.
  std::string rows_file;
  Assignments rows;
  std::optional<uint64_t> if_revision;
};

// Makes one call, which erases rows, then sets the rows from the files, then sets the rows from the
// command line.
absl::Status RunUpdate(const Connection& connection, const UpdateOptions& options);

}  // namespace embag::cli
