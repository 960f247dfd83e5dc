#include "server/engine/update/continuation.h"

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"

namespace embag {
namespace {

std::string ContinuationKey(const char* field) { return absl::StrCat("embag.continues.", field); }

}  // namespace

std::optional<Continuation> Continuation::Read(const FileHeader& header) {
  const auto get = [&](const char* field) {
    const std::string* value = header.FindMetadata(ContinuationKey(field));
    return value == nullptr ? "" : *value;
  };
  Continuation read{.fingerprint = get("fingerprint"), .log = get("log")};
  read.own_fingerprint = get("as");
  const bool whole = absl::SimpleAtoi(get("version"), &read.version) &&
                     absl::SimpleAtoi(get("revision"), &read.revision) &&
                     (read.log.empty() || absl::SimpleAtoi(get("position"), &read.position));
  return whole ? std::optional(read) : std::nullopt;
}

void Continuation::WriteTo(std::map<std::string, std::string>& metadata) const {
  metadata[ContinuationKey("version")] = absl::StrCat(version);
  metadata[ContinuationKey("fingerprint")] = fingerprint;
  metadata[ContinuationKey("revision")] = absl::StrCat(revision);
  metadata[ContinuationKey("as")] = own_fingerprint;
  if (log.empty()) return;
  metadata[ContinuationKey("log")] = log;
  metadata[ContinuationKey("position")] = absl::StrCat(position);
}

}  // namespace embag
