#include "client/cli/traffic_file.h"

#include <set>
#include <string>
#include <vector>

#include "client/cli/id_sampler.h"
#include "client/cli/parse.h"
#include "common/base/annotate.h"
#include "common/base/quote.h"
#include "embag/kernels/status_macros.h"
#include "fmt/format.h"
#include "nlohmann/json.hpp"

namespace embag::cli {
namespace {

using nlohmann::json;

absl::StatusOr<json> ParseJson(std::string_view text) {
  if (text.find('\0') != std::string_view::npos) {
    return absl::InvalidArgumentError("it is UTF-16, or not text; save it as UTF-8");
  }
  // The library would keep the last value of a repeated key.
  std::vector<std::set<std::string>> open_objects;
  absl::Status repeated;
  const auto visit = [&](int /*depth*/, json::parse_event_t event, const json& value) {
    if (event == json::parse_event_t::object_start) open_objects.emplace_back();
    if (event == json::parse_event_t::object_end) open_objects.pop_back();
    if (event != json::parse_event_t::key) return true;
    const auto& key = value.get_ref<const std::string&>();
    if (!open_objects.back().insert(key).second) {
      repeated.Update(absl::InvalidArgumentError(Quote(key) + " occurs twice in one object"));
    }
    return true;
  };
  try {
    json parsed = json::parse(text, visit, /*allow_exceptions=*/true, /*ignore_comments=*/true);
    if (!repeated.ok()) return repeated;
    return parsed;
  } catch (const json::exception& error) {
    const std::string message = error.what();  // It starts with the exception's name.
    return absl::InvalidArgumentError(message.substr(message.find("] ") + 2));
  }
}

// As it would be typed after the option of the same name, so that one parser reads both.
std::string TextOf(const json& value) {
  if (value.is_structured()) return value.is_array() ? "[...]" : "{...}";
  if (value.is_number_float()) return fmt::format("{}", value.get<double>());  // 50.0 is 50.
  return value.is_string() ? value.get<std::string>() : value.dump();
}

absl::StatusOr<bool> ReadBool(const json& value) {
  const std::string text = TextOf(value);
  if (text != "false" && text != "true") return IsNot(text, "one of false, true");
  return text == "true";
}

absl::StatusOr<BagSizes> ReadBagSizes(const json& value) {
  const bool is_range = value.is_array();
  if (is_range && value.size() != 2) {
    return absl::InvalidArgumentError("give one size, or the least and the most, as in [0, 50]");
  }
  BagSizes sizes;
  EMBAG_ASSIGN_OR_RETURN(sizes.most,
                         ParseInteger(TextOf(is_range ? value[1] : value), 1, kMaxIdsPerRequest));
  EMBAG_ASSIGN_OR_RETURN(sizes.least,
                         ParseInteger(TextOf(is_range ? value[0] : value), 0, sizes.most));
  return sizes;
}

template <class Target, class Value>
absl::Status Store(Target& target, const absl::StatusOr<Value>& value) {
  if (value.ok()) target = *value;
  return value.status();
}

absl::Status ReadSetting(const std::string& key, const json& value, FeatureTraffic& feature) {
  const std::string text = TextOf(value);
  if (key == "bags") return Store(feature.bags, ParseInteger(text, 1, kMaxIdsPerRequest));
  if (key == "bag_size") return Store(feature.bag_size, ReadBagSizes(value));
  if (key == "pooling") return Store(feature.pooling, ParseChoice(text, kAllPoolings));
  if (key == "miss_rate") return Store(feature.miss_rate, ParseNumber(text, 0, 1));
  if (key == "weighted") return Store(feature.weighted, ReadBool(value));
  if (key == "normalize") return Store(feature.normalize, ReadBool(value));
  if (key == "shared") return Store(feature.shared, ReadBool(value));
  if (key == "zipf") {
    return Store(feature.zipf_exponent, ParseNumber(text, kMinZipfExponent, kMaxZipfExponent));
  }
  return absl::InvalidArgumentError(
      "a feature takes only table, bags, bag_size, pooling, zipf, miss_rate, weighted, normalize "
      "and shared");
}

absl::Status ReadFeature(const json& entry, bool concat, FeatureTraffic& feature) {
  if (!entry.contains("table") || !entry["table"].is_string()) {
    return absl::InvalidArgumentError(R"(it must name its table, as in {"table": "item"})");
  }
  feature.table = TextOf(entry["table"]);
  for (const auto& [key, value] : entry.items()) {
    if (key == "table" || value.is_null()) continue;
    EMBAG_RETURN_IF_ERROR(Annotate(Quote(key), ReadSetting(key, value, feature)));
  }
  if (feature.shared && (!concat || feature.bags != 1)) {
    return absl::InvalidArgumentError(R"("shared" needs "concat": true, and only one bag)");
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status ParseTrafficFile(std::string_view text, TrafficOptions& traffic) {
  EMBAG_ASSIGN_OR_RETURN(const json file, ParseJson(text));
  if (!file.contains("features") || !file["features"].is_array() || file["features"].empty()) {
    return absl::InvalidArgumentError(
        R"(it must list features, as in {"features": [{"table": "item", "bag_size": 50}]})");
  }
  for (const auto& [key, value] : file.items()) {
    if (key == "features") continue;
    if (key != "concat") {
      return absl::InvalidArgumentError(Quote(key) + ": the file takes only features and concat");
    }
    EMBAG_RETURN_IF_ERROR(Annotate(Quote(key), Store(traffic.concat, ReadBool(value))));
  }
  for (const json& entry : file["features"]) {
    const std::string where = fmt::format("features[{}]", traffic.features.size());
    EMBAG_RETURN_IF_ERROR(
        Annotate(where, ReadFeature(entry, traffic.concat, traffic.features.emplace_back())));
  }
  return absl::OkStatus();
}

}  // namespace embag::cli
