#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "common/base/file_watcher.h"
#include "common/base/published.h"

namespace embag {

// The tokens in a file's text, of which there must be at least one. Skips a byte order mark, white
// space and lines that start with #.
absl::StatusOr<std::vector<std::string>> ParseTokens(absl::string_view text);

// What follows "Bearer " in the value of `authorization` metadata, or nothing.
std::string_view BearerToken(std::string_view authorization);

// The bearer tokens in a file, one on each line. Thread-safe. No error message contains a token.
class Tokens {
 public:
  // Loads the file, which must hold a token, and reloads it on each change. This object must
  // outlive `watcher`. A token is valid only while it can be read in the file, so an empty, deleted
  // or unreadable file revokes all tokens.
  absl::Status Follow(const FileWatcher::File& file, FileWatcher& watcher);

  // Whether `authorization` is "Bearer " and one of the tokens. The time that this takes does not
  // depend on how much of a token is right.
  bool Accept(std::string_view authorization) const;

  // The token to send to other servers. Empty if there is none.
  std::string First() const;

 private:
  Published<std::vector<std::string>> tokens_;  // Null before Follow.
};

}  // namespace embag
