#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"

namespace embag {

// Puts "`where`: " in front of an error's message. The code and the payloads stay as they are.
inline absl::Status Annotate(const std::string& where, const absl::Status& status) {
  if (status.ok()) return status;
  absl::Status annotated(status.code(), absl::StrCat(where, ": ", status.message()));
  status.ForEachPayload([&](auto type, const auto& value) { annotated.SetPayload(type, value); });
  return annotated;
}

template <class T>
absl::StatusOr<T> Annotate(const std::string& where, absl::StatusOr<T> result) {
  if (result.ok()) return result;
  return Annotate(where, result.status());
}

}  // namespace embag
