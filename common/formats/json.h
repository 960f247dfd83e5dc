// JSON as a stream of events. No tree is built, so a reader keeps only what it needs and can refuse
// a document at its first wrong value.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"

namespace embag {

struct JsonEvent {
  enum Kind : uint8_t {
    kObject,
    kArray,
    kEnd,  // Ends an object or an array, and has the same path as its start.
    kString,
    kSize,      // An integer in [0, 2^63).
    kNegative,  // An integer in [-2^63, 0), in `size`.
    kBool,      // 0 or 1 in `size`.
    kNull,
    kOther,
  };

  // The keys that lead to the value from the top. An array's elements have the empty key.
  std::span<const std::string> path;
  Kind kind = kOther;
  std::string_view string;
  int64_t size = 0;
};

// Calls `visit` in document order, and stops at its first error. Skips a byte order mark.
// INVALID_ARGUMENT unless `text` is a JSON object in UTF-8, nested no deeper than 32 levels.
absl::Status WalkJsonObject(std::string_view text,
                            absl::FunctionRef<absl::Status(const JsonEvent&)> visit);

// Whether `text` can be a string in JSON, and so in protobuf and in a metric's label.
bool IsUtf8(std::string_view text);

// `text`, which is UTF-8, in quotes and escaped.
std::string ToJsonString(std::string_view text);

}  // namespace embag
