#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "common/formats/file_header.h"

namespace embag {

// The metadata in which a folded file records what it was made from.
struct Continuation {
  // Absent unless `header` has all the fields.
  static std::optional<Continuation> Read(const FileHeader& header);
  void WriteTo(std::map<std::string, std::string>& metadata) const;

  uint64_t version = 0;
  std::string fingerprint;
  uint64_t revision = 0;
  // The state folder's log and position for that revision. `log` is empty if the updates were delta
  // files.
  std::string log;
  uint64_t position = 0;
  // The fingerprint of the folded file itself. If a tool copied this metadata to other contents,
  // the mismatch shows that they continue nothing.
  std::string own_fingerprint;
};

}  // namespace embag
