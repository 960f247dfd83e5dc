// Command-line text to values. A failure is INVALID_ARGUMENT, and quotes the text at fault.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/str_join.h"
#include "absl/time/time.h"
#include "embag/kernels/data_type.h"
#include "embag/kernels/status_macros.h"

namespace embag::cli {

// A decimal integer in [least, most].
absl::StatusOr<int64_t> ParseInteger(std::string_view text, int64_t least = INT64_MIN,
                                     int64_t most = INT64_MAX);

// A signed or an unsigned 64-bit integer. From 2^63 up, it is the signed one with the same bits.
absl::StatusOr<int64_t> ParseId(std::string_view text);

// A number in [least, most], so never NaN.
absl::StatusOr<double> ParseNumber(std::string_view text, double least, double most);

// A number of seconds, from `least` to a year.
absl::StatusOr<absl::Duration> ParseSeconds(std::string_view text, double least);

// Any float32, also "nan" and "inf".
absl::StatusOr<float> ParseFloat(std::string_view text);

// The error `"text" is not <expected>`.
absl::Status IsNot(std::string_view text, std::string_view expected);

// The names of `choices`, as in "sum, mean, max".
template <class Enum, size_t kCount>
std::string JoinNames(const Enum (&choices)[kCount]) {
  return absl::StrJoin(choices, ", ", [](std::string* out, Enum each) { *out += Name(each); });
}

// The one of `choices` whose Name() is `text`.
template <class Enum, size_t kCount>
absl::StatusOr<Enum> ParseChoice(std::string_view text, const Enum (&choices)[kCount]) {
  for (const Enum choice : choices) {
    if (text == Name(choice)) return choice;
  }
  return IsNot(text, "one of " + JoinNames(choices));
}

// The items between the commas, without the spaces around them. None may be empty.
absl::StatusOr<std::vector<std::string_view>> SplitList(std::string_view text);

// As SplitList, with `parse` applied to each item.
template <class T, class Parser>
absl::StatusOr<std::vector<T>> ParseList(std::string_view text, Parser parse) {
  EMBAG_ASSIGN_OR_RETURN(const std::vector<std::string_view> items, SplitList(text));
  std::vector<T> values;
  for (const std::string_view item : items) {
    EMBAG_ASSIGN_OR_RETURN(values.emplace_back(), parse(item));
  }
  return values;
}

// "1,-2,3"
absl::StatusOr<std::vector<int64_t>> ParseIntegers(std::string_view text);

// Lists of integers or of words, end to end.
struct Ragged {
  std::vector<int64_t> values;
  std::vector<std::string> words;
  std::vector<uint32_t> lengths;

  std::vector<std::string_view> word_views() const { return {words.begin(), words.end()}; }
};

// Parses each argument as one list of integers. The argument "-" is an empty list.
absl::StatusOr<Ragged> ParseRagged(const std::vector<std::string>& arguments);

// As ParseRagged, for lists of ids, or with `text_keys` for lists of words. A backslash makes the
// space or punctuation mark after it part of the word. A space at the start or end of a word needs
// a backslash, because otherwise it is unclear whether "a, b" holds "b" or " b".
absl::StatusOr<Ragged> ParseBags(const std::vector<std::string>& arguments, bool text_keys);

// Rows as they were typed. What their values mean depends on the table's type.
struct Assignments {
  Ragged names;                     // One id or text key for each row.
  std::vector<std::string> values;  // Row after row, and equally many in each.
};

// An argument for each row: "7=0.5,1", or with `text_keys` "cat=0.5,1". A key may hold anything.
absl::StatusOr<Assignments> ParseAssignments(const std::vector<std::string>& arguments,
                                             bool text_keys);

// The bytes of an array of `dtype`, which is not a 16-bit float.
absl::StatusOr<std::string> ParseElements(std::span<const std::string> texts, DataType dtype);

}  // namespace embag::cli
