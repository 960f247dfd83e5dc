#include "common/formats/safetensors.h"

#include <algorithm>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "common/base/annotate.h"
#include "common/base/quote.h"
#include "common/formats/json.h"
#include "embag/kernels/status_macros.h"

namespace embag {
namespace {

constexpr int kLengthBytes = 8;
constexpr std::string_view kMetadataKey = "__metadata__";

std::optional<DataType> ParseDataType(std::string_view name) {
  for (const DataType type : kAllDataTypes) {
    if (name == SafetensorsName(type)) return type;
  }
  return std::nullopt;
}

// A tensor as the JSON gives it.
struct Entry {
  std::string name;
  std::optional<std::string> dtype;
  std::optional<Shape> shape;
  std::optional<Shape> offsets;  // From the start of the data.

  int64_t begin() const { return (*offsets)[0]; }
  int64_t end() const { return (*offsets)[1]; }
};

absl::Status BadOffsets() {
  return absl::InvalidArgumentError("data_offsets must be [begin, end], with begin <= end");
}

absl::Status CheckEntry(const Entry& entry) {
  if (!entry.dtype || !entry.shape || !entry.offsets) {
    return absl::InvalidArgumentError("it needs a dtype, a shape and data_offsets");
  }
  if (entry.offsets->size() != 2 || entry.begin() > entry.end()) return BadOffsets();
  const std::optional<DataType> dtype = ParseDataType(*entry.dtype);
  if (!dtype) return absl::OkStatus();
  EMBAG_ASSIGN_OR_RETURN(const int64_t bytes, ByteCount(*dtype, *entry.shape));
  if (bytes == entry.end() - entry.begin()) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat(*entry.dtype, " ", ShapeToString(*entry.shape), " takes ", bytes,
                   " bytes, but its data_offsets span ", entry.end() - entry.begin()));
}

// Takes a list of sizes, one event at a time.
absl::Status VisitSizes(const JsonEvent& event, std::optional<Shape>& sizes) {
  const bool is_element = event.path.size() > 2;
  if (!is_element && event.kind == JsonEvent::kArray && !sizes) {
    sizes.emplace();
  } else if (is_element && event.kind == JsonEvent::kSize) {
    sizes->push_back(event.size);
  } else if (event.kind != JsonEvent::kEnd) {
    return absl::InvalidArgumentError(
        absl::StrCat(event.path[1], " must be one list of integers from 0 to 2^63 - 1"));
  }
  return absl::OkStatus();
}

// Unknown fields are skipped, as in the format's own library.
absl::Status VisitField(const JsonEvent& event, const HeaderLimits& limits, Entry& entry) {
  const std::string& field = event.path[1];
  if (field == "dtype") {
    if (event.kind != JsonEvent::kString || entry.dtype) {
      return absl::InvalidArgumentError("dtype must be one string");
    }
    entry.dtype = event.string;
  } else if (field == "shape") {
    EMBAG_RETURN_IF_ERROR(VisitSizes(event, entry.shape));
    return limits.CheckRank(std::ssize(*entry.shape));
  } else if (field == "data_offsets") {
    EMBAG_RETURN_IF_ERROR(VisitSizes(event, entry.offsets));
    if (entry.offsets->size() > 2) return BadOffsets();
  }
  return absl::OkStatus();
}

absl::Status VisitTensor(const JsonEvent& event, const HeaderLimits& limits,
                         std::vector<Entry>& entries) {
  if (event.path.size() > 1) return VisitField(event, limits, entries.back());
  if (event.kind == JsonEvent::kEnd) return CheckEntry(entries.back());
  if (event.kind != JsonEvent::kObject) return absl::InvalidArgumentError("it is not an object");
  entries.push_back({.name = event.path[0]});
  return absl::OkStatus();
}

absl::Status VisitMetadata(const JsonEvent& event, FileHeader& header) {
  if (event.path.size() == 1) {
    const bool valid = event.kind == JsonEvent::kObject || event.kind == JsonEvent::kEnd ||
                       event.kind == JsonEvent::kNull;
    return valid ? absl::OkStatus() : absl::InvalidArgumentError("__metadata__ is not an object");
  }
  const std::string& key = event.path[1];
  if (event.kind != JsonEvent::kString) {
    return absl::InvalidArgumentError(absl::StrCat("metadata ", Quote(key), " is not a string"));
  }
  if (!header.metadata.emplace(key, event.string).second) {
    return absl::InvalidArgumentError(absl::StrCat("metadata ", Quote(key), " occurs twice"));
  }
  return absl::OkStatus();
}

absl::Status CheckNamesDiffer(const std::vector<Entry>& entries) {
  absl::flat_hash_set<std::string_view> names;
  for (const Entry& entry : entries) {
    if (!names.insert(entry.name).second) {
      return absl::InvalidArgumentError(
          absl::StrCat("tensor ", Quote(entry.name), " occurs twice"));
    }
  }
  return absl::OkStatus();
}

// `entries` are in the order of their offsets.
absl::Status CheckCoverage(const std::vector<Entry>& entries, const InputFile& file,
                           int64_t data_start) {
  const auto unclaimed = [](int64_t bytes, const std::string& where) {
    return absl::InvalidArgumentError(
        absl::StrCat("the ", bytes, " bytes ", where, " belong to no tensor"));
  };
  int64_t covered = 0;
  const Entry* previous = nullptr;
  for (const Entry& entry : entries) {
    if (entry.begin() == entry.end()) continue;
    if (entry.begin() > covered) {
      return unclaimed(entry.begin() - covered, "before " + Quote(entry.name));
    }
    if (entry.begin() < covered) {
      return absl::InvalidArgumentError(absl::StrCat("tensors ", Quote(previous->name), " and ",
                                                     Quote(entry.name), " overlap from offset ",
                                                     entry.begin()));
    }
    covered = entry.end();
    previous = &entry;
  }
  // An empty tensor can lie anywhere in the data, but not past it.
  const int64_t end = entries.empty() ? 0 : std::max(covered, entries.back().end());
  EMBAG_RETURN_IF_ERROR(file.CheckReaches(SaturatingAdd(data_start, end)));
  const int64_t left = file.size() - data_start - covered;
  return left == 0 ? absl::OkStatus() : unclaimed(left, "at its end");
}

}  // namespace

absl::StatusOr<FileHeader> ReadSafetensorsHeader(const InputFile& file,
                                                 const HeaderLimits& limits) {
  EMBAG_ASSIGN_OR_RETURN(const uint64_t json_bytes, file.ReadNumber(0, kLengthBytes));
  EMBAG_RETURN_IF_ERROR(limits.CheckBytes(json_bytes));
  EMBAG_ASSIGN_OR_RETURN(const std::string json, file.ReadString(kLengthBytes, json_bytes));
  const int64_t data_start = kLengthBytes + std::ssize(json);

  FileHeader header;
  std::vector<Entry> entries;
  EMBAG_RETURN_IF_ERROR(WalkJsonObject(json, [&](const JsonEvent& event) {
    if (event.path.empty()) return absl::OkStatus();
    if (event.path[0] == kMetadataKey) return VisitMetadata(event, header);
    const absl::Status status = VisitTensor(event, limits, entries);
    return status.ok() ? status : Annotate("tensor " + Quote(event.path[0]), status);
  }));
  EMBAG_RETURN_IF_ERROR(CheckNamesDiffer(entries));
  std::ranges::sort(entries, {}, &Entry::begin);
  EMBAG_RETURN_IF_ERROR(CheckCoverage(entries, file, data_start));

  for (Entry& entry : entries) {
    if (const std::optional<DataType> dtype = ParseDataType(*entry.dtype)) {
      header.tensors.push_back({.name = std::move(entry.name),
                                .dtype = *dtype,
                                .shape = *entry.shape,
                                .offset = data_start + entry.begin(),
                                .bytes = entry.end() - entry.begin()});
    } else {
      header.skipped.push_back({std::move(entry.name), *entry.dtype});
    }
  }
  return header;
}

}  // namespace embag
