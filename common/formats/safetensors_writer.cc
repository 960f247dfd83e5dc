#include "common/formats/safetensors_writer.h"

#include <cstdint>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/formats/json.h"
#include "common/formats/safetensors.h"

namespace embag {

std::string SafetensorsPreamble(std::span<const StoredTensor> tensors,
                                const std::map<std::string, std::string>& metadata) {
  const auto entry = [](std::string* out, const auto& pair) {
    absl::StrAppend(out, ToJsonString(pair.first), ":", ToJsonString(pair.second));
  };
  std::string json = absl::StrCat(R"({"__metadata__":{)", absl::StrJoin(metadata, ",", entry), "}");
  int64_t begin = 0;
  for (const StoredTensor& tensor : tensors) {
    const int64_t end = begin + *ByteCount(tensor.dtype, tensor.shape);
    absl::StrAppend(&json, ",", ToJsonString(tensor.name), R"(:{"dtype":")",
                    SafetensorsName(tensor.dtype), R"(","shape":[)",
                    absl::StrJoin(tensor.shape, ","), R"(],"data_offsets":[)", begin, ",", end,
                    "]}");
    begin = end;
  }
  json += '}';
  json.resize(RoundUp(std::ssize(json), 8), ' ');  // Aligns the data for readers that map the file.
  const uint64_t length = json.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof length) + json;
}

}  // namespace embag
