#include "client/cli/request_file.h"

#include <span>
#include <vector>

#include "absl/strings/ascii.h"
#include "client/cli/interruptible_file.h"
#include "embag/kernels/status_macros.h"
#include "fmt/format.h"
#include "nlohmann/json.hpp"

namespace embag::cli {
namespace {

template <class Enum>
std::string WireName(const char* prefix, Enum value) {
  return prefix + absl::AsciiStrToUpper(Name(value));
}

nlohmann::ordered_json FeatureJson(const client::Feature& feature) {
  // ghz reads numbers as float64, which would round a 64-bit id.
  std::vector<std::string> ids;
  ids.reserve(feature.ids.size());
  for (const int64_t id : feature.ids) ids.push_back(std::to_string(id));
  nlohmann::ordered_json json = {{"table", feature.table}, {"bag_size", feature.bag_size}};
  if (feature.pooling) json["pooling"] = WireName("POOLING_", *feature.pooling);
  if (feature.on_missing) json["on_missing"] = WireName("ON_MISSING_", *feature.on_missing);
  if (feature.ids_are_hashed_keys) json["ids_are_hashed_keys"] = true;
  json["ids"] = ids;
  return json;
}

std::string RequestJson(const client::LookupRequest& request) {
  nlohmann::ordered_json json = {{"model", request.model},
                                 {"output_dtype", WireName("DATA_TYPE_", request.output_dtype)}};
  for (const client::Feature& feature : request.features)
    json["features"].push_back(FeatureJson(feature));
  return json.dump();
}

}  // namespace

absl::Status WriteRequestFile(const RequestPool& pool, const std::string& path) {
  InterruptibleFile file(path);
  EMBAG_RETURN_IF_ERROR(file.Open(pool.size() * RequestJson(pool[0]).size()));
  for (int64_t i = 0; i < pool.size(); ++i) {
    // ghz takes the file for an array only if its very first byte is the bracket.
    const std::string line =
        (i == 0 ? "[" : "") + RequestJson(pool[i]) + (i + 1 == pool.size() ? "]\n" : ",\n");
    EMBAG_RETURN_IF_ERROR(file.Write(std::as_bytes(std::span(line))));
  }
  EMBAG_RETURN_IF_ERROR(file.Commit());
  fmt::print("wrote {} requests of {} ids\n", pool.size(), pool.ids_per_request());
  return absl::OkStatus();
}

}  // namespace embag::cli
