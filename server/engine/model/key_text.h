// A list of keys' text, as model files, delta files and update logs hold it. Each entry is a length
// in four little-endian bytes, and then the text. The key itself is the hash of the text.
#pragma once

#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>

namespace embag {

// The 64-bit key that stands for `text`: its XXH3-64 hash.
int64_t KeyOfText(std::string_view text);

// The tensor that holds such a list is named after its table, with this suffix.
inline constexpr char kKeyTextSuffix[] = ".keys.text";

inline void AppendKeyText(std::string& list, std::string_view text) {
  const auto length = static_cast<uint32_t>(text.size());
  list.append(reinterpret_cast<const char*>(&length), sizeof length).append(text);
}

// Calls `visit(key, text)` for each whole entry, and returns the bytes that follow the last.
std::string_view ForEachKeyText(std::string_view list, const auto& visit) {
  for (uint32_t length = 0; list.size() >= sizeof length;) {
    std::memcpy(&length, list.data(), sizeof length);
    if (length > list.size() - sizeof length) break;
    const std::string_view text = list.substr(sizeof length, length);
    visit(KeyOfText(text), text);
    list.remove_prefix(sizeof length + length);
  }
  return list;
}

}  // namespace embag
