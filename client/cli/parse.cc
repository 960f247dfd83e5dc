#include "client/cli/parse.h"

#include <algorithm>
#include <charconv>
#include <type_traits>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "common/base/quote.h"
#include "fmt/format.h"

namespace embag::cli {
namespace {

// True if all of `text` is one number that T can hold.
template <class T>
bool ReadWhole(std::string_view text, T& value) {
  const char* end = text.data() + text.size();
  const std::from_chars_result result = std::from_chars(text.data(), end, value);
  return result.ec == std::errc() && result.ptr == end;
}

// Like ParseId, but the error for a word suggests --text.
absl::StatusOr<int64_t> ParseIdNotWord(std::string_view text) {
  absl::StatusOr<int64_t> id = ParseId(text);
  if (id.ok() || text.find_first_not_of("-0123456789") == std::string_view::npos) return id;
  return IsNot(text, "an integer; for text keys, add --text");
}

// Appends the list that `parse` finds in each argument to one of the result's vectors.
template <class T, class Parser>
absl::StatusOr<Ragged> ParseLists(const std::vector<std::string>& arguments,
                                  std::vector<T> Ragged::*items, Parser parse) {
  Ragged lists;
  for (const std::string& argument : arguments) {
    std::vector<T> list;
    if (argument != "-") {
      EMBAG_ASSIGN_OR_RETURN(list, parse(argument));
    }
    (lists.*items).insert((lists.*items).end(), list.begin(), list.end());
    lists.lengths.push_back(list.size());
  }
  return lists;
}

absl::StatusOr<std::vector<std::string>> SplitWords(std::string_view text) {
  std::vector<std::string> words(1);
  for (size_t i = 0; i < text.size(); ++i) {
    const char next = i + 1 < text.size() ? text[i + 1] : ',';
    if (text[i] == ',') {
      words.emplace_back();
    } else if (text[i] == '\\' && i + 1 < text.size() &&
               (absl::ascii_ispunct(next) || absl::ascii_isspace(next))) {
      words.back() += text[++i];
    } else if (absl::ascii_isspace(text[i]) && (words.back().empty() || next == ',')) {
      return absl::InvalidArgumentError(
          fmt::format("a key in {} starts or ends with a space; remove it, or put a backslash "
                      "before it if it is part of the key",
                      Quote(text)));
    } else {
      words.back() += text[i];
    }
  }
  if (std::ranges::count(words, "") == 0) return words;
  return IsNot(text, "a list of one or more keys with commas between them");
}

}  // namespace

absl::Status IsNot(std::string_view text, std::string_view expected) {
  return absl::InvalidArgumentError(fmt::format("{} is not {}", Quote(text), expected));
}

absl::StatusOr<int64_t> ParseInteger(std::string_view text, int64_t least, int64_t most) {
  int64_t value = 0;
  if (ReadWhole(text, value) && least <= value && value <= most) return value;
  return IsNot(text, fmt::format("an integer from {} to {}", least, most));
}

absl::StatusOr<int64_t> ParseId(std::string_view text) {
  if (int64_t id = 0; ReadWhole(text, id)) return id;
  if (uint64_t id = 0; ReadWhole(text, id)) return static_cast<int64_t>(id);
  return IsNot(text, fmt::format("an integer from {} to {}", INT64_MIN, UINT64_MAX));
}

absl::StatusOr<double> ParseNumber(std::string_view text, double least, double most) {
  double value = 0;
  if (ReadWhole(text, value) && least <= value && value <= most) return value;
  return IsNot(text, fmt::format("a number from {} to {}", least, most));
}

absl::StatusOr<absl::Duration> ParseSeconds(std::string_view text, double least) {
  constexpr double kYear = 365 * 24 * 3600;
  EMBAG_ASSIGN_OR_RETURN(const double seconds, ParseNumber(text, least, kYear));
  return absl::Seconds(seconds);
}

absl::StatusOr<float> ParseFloat(std::string_view text) {
  float value = 0;
  if (ReadWhole(text, value)) return value;
  return IsNot(text, "a number that float32 can hold");
}

absl::StatusOr<std::vector<std::string_view>> SplitList(std::string_view text) {
  std::vector<std::string_view> items;
  for (const auto piece : absl::StrSplit(absl::string_view(text.data(), text.size()), ',')) {
    const absl::string_view item = absl::StripAsciiWhitespace(piece);
    if (item.empty()) return IsNot(text, "a list of one or more values with commas between them");
    items.emplace_back(item.data(), item.size());
  }
  return items;
}

absl::StatusOr<std::vector<int64_t>> ParseIntegers(std::string_view text) {
  return ParseList<int64_t>(text, [](std::string_view item) { return ParseInteger(item); });
}

absl::StatusOr<Ragged> ParseRagged(const std::vector<std::string>& arguments) {
  return ParseLists(arguments, &Ragged::values, ParseIntegers);
}

absl::StatusOr<Ragged> ParseBags(const std::vector<std::string>& arguments, bool text_keys) {
  if (text_keys) return ParseLists(arguments, &Ragged::words, SplitWords);
  return ParseLists(arguments, &Ragged::values,
                    [](std::string_view text) { return ParseList<int64_t>(text, ParseIdNotWord); });
}

absl::StatusOr<Assignments> ParseAssignments(const std::vector<std::string>& arguments,
                                             bool text_keys) {
  Assignments rows;
  size_t width = 0;
  for (const std::string_view argument : arguments) {
    const size_t equals = argument.rfind('=');
    if (equals == std::string_view::npos) return IsNot(argument, "a row, as in 7=0.5,1.5");
    if (text_keys) {
      rows.names.words.emplace_back(argument.substr(0, equals));
    } else {
      EMBAG_ASSIGN_OR_RETURN(rows.names.values.emplace_back(),
                             ParseIdNotWord(argument.substr(0, equals)));
    }
    rows.names.lengths.push_back(1);
    EMBAG_ASSIGN_OR_RETURN(const auto values, SplitList(argument.substr(equals + 1)));
    if (width == 0) width = values.size();
    if (values.size() != width) {
      return IsNot(argument, fmt::format("a row of {} values, like the first row", width));
    }
    rows.values.insert(rows.values.end(), values.begin(), values.end());
  }
  return rows;
}

absl::StatusOr<std::string> ParseElements(std::span<const std::string> texts, DataType dtype) {
  std::string bytes;
  for (const std::string& text : texts) {
    const bool fits = VisitDataType(dtype, [&]<class T>(T value) {
      if constexpr (std::is_arithmetic_v<T>) {
        if (!ReadWhole(text, value)) return false;
        bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
        return dtype != DataType::kBool || value <= 1;
      }
      return false;
    });
    if (!fits) return IsNot(text, fmt::format("a number that {} can hold", Name(dtype)));
  }
  return bytes;
}

}  // namespace embag::cli
