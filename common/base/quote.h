#pragma once

#include <concepts>
#include <cstddef>
#include <filesystem>
#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"

namespace embag {

// Users' text, made safe for a message or a log line: in double quotes, with control characters
// and bytes that are not UTF-8 escaped, and cut short if it is very long.
std::string Quote(std::string_view text);
std::string Quote(const std::same_as<std::filesystem::path> auto& path) {
  return Quote(path.string());
}

// The first few of `items`, for a message: `"a", "b" and 7 more`, or `none`.
template <class Items, class NameOf>
std::string QuoteNames(const Items& items, NameOf name_of) {
  constexpr size_t kMaxNames = 5;
  if (items.empty()) return "none";
  std::string text;
  for (size_t i = 0; i < items.size() && i < kMaxNames; ++i) {
    absl::StrAppend(&text, i == 0 ? "" : ", ", Quote(name_of(items[i])));
  }
  if (items.size() > kMaxNames) absl::StrAppend(&text, " and ", items.size() - kMaxNames, " more");
  return text;
}

}  // namespace embag
