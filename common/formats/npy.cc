#include "common/formats/npy.h"

#include <algorithm>
#include <charconv>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/base/quote.h"
#include "common/formats/json.h"
#include "embag/kernels/status_macros.h"

namespace embag {
namespace {

// Reads the few Python literals that a header is made of.
class LiteralReader {
 public:
  explicit LiteralReader(std::string_view text) : rest_(text) {}

  bool AtEnd() {
    SkipSpace();
    return rest_.empty();
  }

  bool Take(std::string_view token) {
    SkipSpace();
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  absl::Status Expect(const char* token) {
    return Take(token) ? absl::OkStatus() : Malformed(Quote(token));
  }

  absl::StatusOr<std::string_view> String() {
    Take("u");  // Python 2's unicode.
    SkipSpace();
    const bool quoted = rest_.starts_with('\'') || rest_.starts_with('"');
    const size_t end = quoted ? rest_.find(rest_[0], 1) : std::string_view::npos;
    if (end == std::string_view::npos) return Malformed("a string");
    const std::string_view value = rest_.substr(1, end - 1);
    rest_.remove_prefix(end + 1);
    return value;
  }

  absl::StatusOr<bool> Bool() {
    if (Take("True")) return true;
    if (Take("False")) return false;
    return Malformed("True or False");
  }

  absl::StatusOr<int64_t> Integer() {
    SkipSpace();
    int64_t value = 0;
    const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), value);
    if (error != std::errc()) return Malformed("a 64-bit integer");
    rest_.remove_prefix(end - rest_.data());
    Take("L");  // Python 2's long.
    return value;
  }

  // Calls `read_item` for each item between the brackets. A last comma is optional.
  template <class ReadItem>
  absl::Status Items(const char* open, const char* close, ReadItem read_item) {
    EMBAG_RETURN_IF_ERROR(Expect(open));
    while (!Take(close)) {
      EMBAG_RETURN_IF_ERROR(read_item());
      if (!Take(",")) return Expect(close);
    }
    return absl::OkStatus();
  }

  absl::Status Malformed(const std::string& expected) const {
    return absl::InvalidArgumentError(absl::StrCat("the header is malformed: expected ", expected,
                                                   " at ", Quote(rest_.substr(0, 24))));
  }

 private:
  void SkipSpace() {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
  }

  std::string_view rest_;
};

absl::Status Unservable(const std::string& contents, const char* way_out) {
  return absl::InvalidArgumentError(absl::StrCat("it holds ", contents, "; ", way_out));
}

absl::Status RefuseType(std::string_view descr, char kind) {
  const auto refuse = [&](const char* contents, const char* way_out) {
    return Unservable(absl::StrCat(contents, " (dtype ", Quote(descr), ")"), way_out);
  };
  switch (kind) {
    case 'O':
      return refuse("pickled Python objects", "save a numeric array, with allow_pickle=False");
    case 'c':
      return refuse("complex numbers", "save the real and imaginary parts as floats");
    case 'V':
      return refuse("untyped bytes", "if they are bfloat16, save them as safetensors");
    case 'S':
    case 'U':
      return refuse("text", "save a numeric array");
    default:
      return refuse("a type that embag lacks", "save floats or integers of up to 64 bits");
  }
}

// `descr` is a byte order, a kind and a size in bytes: "<f4".
absl::Status ReadType(LiteralReader& reader, StoredTensor& tensor) {
  if (reader.Take("[")) {
    return Unservable("records (a structured dtype)", "save each field as an array of its own");
  }
  EMBAG_ASSIGN_OR_RETURN(const std::string_view descr, reader.String());
  const std::string_view code = descr.substr(descr.find_first_of("<>|=") == 0 ? 1 : 0);
  using enum DataType;
  constexpr std::pair<std::string_view, DataType> kTypes[] = {
      {"f2", kFloat16}, {"f4", kFloat32}, {"f8", kFloat64}, {"i1", kInt8},   {"i2", kInt16},
      {"i4", kInt32},   {"i8", kInt64},   {"u1", kUint8},   {"u2", kUint16}, {"u4", kUint32},
      {"u8", kUint64},  {"b1", kBool},    {"?", kBool}};
  for (const auto& [spelling, type] : kTypes) {
    if (spelling != code) continue;
    tensor.dtype = type;
    tensor.big_endian = descr.starts_with('>');
    return absl::OkStatus();
  }
  return RefuseType(descr, code.empty() ? '\0' : code[0]);
}

absl::Status ReadShape(LiteralReader& reader, const HeaderLimits& limits, Shape& shape) {
  return reader.Items("(", ")", [&]() -> absl::Status {
    EMBAG_ASSIGN_OR_RETURN(shape.emplace_back(), reader.Integer());
    return limits.CheckRank(std::ssize(shape));
  });
}

absl::StatusOr<StoredTensor> ParseDictionary(std::string_view text, const HeaderLimits& limits) {
  StoredTensor tensor;
  LiteralReader reader(text);
  std::vector<std::string_view> missing = {"descr", "fortran_order", "shape"};
  const auto bad_keys = [](const char* problem, std::string_view key) {
    return absl::InvalidArgumentError(absl::StrCat(
        "the header needs descr, fortran_order and shape once each, but ", problem, Quote(key)));
  };
  EMBAG_RETURN_IF_ERROR(reader.Items("{", "}", [&]() -> absl::Status {
    EMBAG_ASSIGN_OR_RETURN(const std::string_view key, reader.String());
    if (std::erase(missing, key) == 0) return bad_keys("has an extra ", key);
    EMBAG_RETURN_IF_ERROR(reader.Expect(":"));
    if (key == "descr") return ReadType(reader, tensor);
    if (key == "shape") return ReadShape(reader, limits, tensor.shape);
    EMBAG_ASSIGN_OR_RETURN(tensor.column_major, reader.Bool());
    return absl::OkStatus();
  }));
  if (!missing.empty()) return bad_keys("lacks ", missing.front());
  if (!reader.AtEnd()) return reader.Malformed("its end");
  EMBAG_ASSIGN_OR_RETURN(tensor.bytes, ByteCount(tensor.dtype, tensor.shape));
  return tensor;
}

}  // namespace

absl::StatusOr<FileHeader> ReadNpyHeader(const InputFile& file, std::string name,
                                         const HeaderLimits& limits) {
  constexpr int kLengthOffset = kNpyMagic.size() + 2;
  EMBAG_ASSIGN_OR_RETURN(const std::string prefix, file.ReadString(0, kLengthOffset));
  if (!prefix.starts_with(kNpyMagic)) {
    return absl::InvalidArgumentError(absl::StrCat("it starts with ", Quote(prefix),
                                                   ", so it is not a .npy file; use numpy.save"));
  }
  const int major = static_cast<uint8_t>(prefix[kNpyMagic.size()]);
  const int minor = static_cast<uint8_t>(prefix[kNpyMagic.size() + 1]);
  if (major < 1 || major > 3 || minor != 0) {
    return absl::InvalidArgumentError(
        absl::StrCat("it is .npy version ", major, ".", minor, ", but embag reads 1.0 to 3.0"));
  }
  const int length_bytes = major == 1 ? 2 : 4;
  EMBAG_ASSIGN_OR_RETURN(const uint64_t length, file.ReadNumber(kLengthOffset, length_bytes));
  EMBAG_RETURN_IF_ERROR(limits.CheckBytes(length));
  EMBAG_ASSIGN_OR_RETURN(const std::string text,
                         file.ReadString(kLengthOffset + length_bytes, length));
  EMBAG_ASSIGN_OR_RETURN(StoredTensor tensor, ParseDictionary(text, limits));

  tensor.offset = kLengthOffset + length_bytes + std::ssize(text);
  const int64_t end = SaturatingAdd(tensor.offset, tensor.bytes);
  EMBAG_RETURN_IF_ERROR(file.CheckReaches(end));
  if (end < file.size()) {
    return absl::InvalidArgumentError(
        absl::StrCat(file.size() - end, " bytes follow the array of shape ",
                     ShapeToString(tensor.shape), "; save one array to a file"));
  }
  if (!IsUtf8(name)) {
    return absl::InvalidArgumentError(
        "its name must be UTF-8, since it names the table; rename it");
  }
  tensor.name = std::move(name);
  return FileHeader{.tensors = {std::move(tensor)}};
}

}  // namespace embag
