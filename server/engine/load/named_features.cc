#include "server/engine/load/named_features.h"

#include <algorithm>
#include <functional>
#include <optional>
#include <set>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/base/annotate.h"
#include "common/base/quote.h"
#include "common/formats/json.h"
#include "embag/kernels/status_macros.h"

namespace embag {
namespace {

absl::Status Require(bool holds, const std::string& otherwise) {
  return holds ? absl::OkStatus() : absl::InvalidArgumentError(otherwise);
}

template <class Enum, size_t kCount>
absl::Status ReadChoice(const JsonEvent& value, const Enum (&choices)[kCount],
                        std::optional<Enum>& chosen) {
  std::string names;
  for (const Enum choice : choices) {
    if (value.string == Name(choice)) chosen = choice;
    absl::StrAppend(&names, names.empty() ? "" : ", ", Name(choice));
  }
  return Require(chosen.has_value(), "it must be one of " + names);
}

absl::Status ReadFlag(const JsonEvent& value, bool& flag) {
  flag = value.size == 1;
  return Require(value.kind == JsonEvent::kBool || value.kind == JsonEvent::kNull,
                 "it must be true or false");
}

absl::Status ReadSequenceSetting(const JsonEvent& value, api::Sequence& sequence) {
  const std::string& key = value.path.back();
  if (key == "keep_last") return ReadFlag(value, sequence.keep_last);
  if (key == "pad_front") return ReadFlag(value, sequence.pad_front);
  EMBAG_RETURN_IF_ERROR(
      Require(key == "length", "a sequence takes only length, keep_last and pad_front"));
  sequence.length = static_cast<uint32_t>(value.size);
  return Require(value.kind == JsonEvent::kSize && value.size > 0 && value.size <= UINT32_MAX,
                 absl::StrCat("it must be an integer from 1 to ", UINT32_MAX));
}

// A null leaves a setting out.
absl::Status ReadFeatureSetting(const JsonEvent& value, NamedFeature& feature) {
  const std::string& key = value.path.back();
  const bool is_null = value.kind == JsonEvent::kNull;
  if (key == "table") {
    feature.table = value.string;
    return Require(value.kind == JsonEvent::kString, "it must be a table's name");
  }
  if (key == "pooling") {
    return is_null ? absl::OkStatus() : ReadChoice(value, kAllPoolings, feature.pooling);
  }
  if (key == "on_missing") {
    return is_null ? absl::OkStatus() : ReadChoice(value, kAllOnMissing, feature.on_missing);
  }
  if (key == "normalize") return ReadFlag(value, feature.normalize);
  if (key == "padding_id") {
    if (!is_null) feature.padding_id = value.size;
    return Require(is_null || value.kind == JsonEvent::kSize || value.kind == JsonEvent::kNegative,
                   "it must be a signed 64-bit integer");
  }
  if (key == "sequence") {
    if (!is_null) feature.sequence.emplace();
    return Require(is_null || value.kind == JsonEvent::kObject,
                   R"(it must be an object, such as {"length": 50})");
  }
  return absl::InvalidArgumentError(
      "a feature takes only table, pooling, padding_id, on_missing, normalize and sequence");
}

absl::Status CheckWhole(const NamedFeature& feature, std::span<const TablePlan> tables) {
  const auto table = std::ranges::lower_bound(tables, feature.table, {}, &TablePlan::name);
  if (table == tables.end() || table->name() != feature.table) {
    return absl::InvalidArgumentError(absl::StrCat(
        feature.table.empty() ? "it names no table" : "there is no table " + Quote(feature.table),
        "; the model has ", QuoteNames(tables, std::mem_fn(&TablePlan::name))));
  }
  const Shape& shape = table->tensor.shape;
  EMBAG_RETURN_IF_ERROR(Require(shape.size() == 1 || shape.size() == 2,
                                absl::StrCat("its table has the shape ", ShapeToString(shape),
                                             ", but Lookup needs [rows, width] or [rows]")));
  return Require(!feature.sequence || feature.sequence->length != 0, "its sequence has no length");
}

absl::StatusOr<std::vector<NamedFeature>> ParseFeatures(std::string_view json,
                                                        std::span<const TablePlan> tables) {
  std::vector<NamedFeature> features;
  std::set<std::string> names;
  std::set<std::string> settings;  // Those seen in the current feature. Keys differ between depths.
  const auto read = [&](const JsonEvent& event) {
    const std::span<const std::string> path = event.path;
    if (event.kind == JsonEvent::kEnd) {
      return path.size() == 1 ? CheckWhole(features.back(), tables) : absl::OkStatus();
    }
    if (path.size() == 1) settings.clear();
    const bool is_new = (path.size() == 1 ? names : settings).insert(path.back()).second;
    EMBAG_RETURN_IF_ERROR(Require(is_new, "it occurs twice"));
    if (path.size() == 2) return ReadFeatureSetting(event, features.back());
    if (path.size() == 3) return ReadSequenceSetting(event, *features.back().sequence);
    features.push_back({.name = path[0]});
    EMBAG_RETURN_IF_ERROR(Require(!path[0].empty(), "a feature needs a name"));
    return Require(event.kind == JsonEvent::kObject,
                   R"(it must be an object, such as {"table": "item"})");
  };
  EMBAG_RETURN_IF_ERROR(WalkJsonObject(json, [&](const JsonEvent& event) {
    absl::Status status = event.path.empty() ? absl::OkStatus() : read(event);
    for (size_t i = event.path.size(); i-- > 0 && !status.ok();) {
      status = Annotate((i == 0 ? "feature " : "") + Quote(event.path[i]), status);
    }
    return status;
  }));
  std::ranges::sort(features, {}, &NamedFeature::name);
  return features;
}

}  // namespace

absl::StatusOr<std::vector<NamedFeature>> ReadNamedFeatures(const ModelFiles& model,
                                                            std::span<const TablePlan> tables) {
  std::vector<NamedFeature> features;
  const TensorFile* first = nullptr;
  for (const TensorFile& file : model.files) {
    const std::string* json = file.header().FindMetadata(kFeaturesKey);
    if (json == nullptr) continue;
    const std::string where = absl::StrCat(Quote(file.path()), ": metadata ", Quote(kFeaturesKey));
    EMBAG_ASSIGN_OR_RETURN(auto parsed, Annotate(where, ParseFeatures(*json, tables)));
    if (first != nullptr && NamedFeaturesJson(parsed) != NamedFeaturesJson(features)) {
      return absl::InvalidArgumentError(absl::StrCat(where, " differs from that of ",
                                                     Quote(first->path()), "; keep one of them"));
    }
    first = &file;
    features = std::move(parsed);
  }
  return features;
}

std::string NamedFeaturesJson(std::span<const NamedFeature> features) {
  std::string json;
  const auto add = [&](const char* key, const auto& value) {
    absl::StrAppend(&json, ",\"", key, "\":", value);
  };
  for (const NamedFeature& feature : features) {
    absl::StrAppend(&json, json.empty() ? "" : ",", ToJsonString(feature.name), R"(:{"table":)",
                    ToJsonString(feature.table));
    if (feature.pooling) add("pooling", ToJsonString(Name(*feature.pooling)));
    if (feature.padding_id) add("padding_id", *feature.padding_id);
    if (feature.on_missing) add("on_missing", ToJsonString(Name(*feature.on_missing)));
    if (feature.normalize) add("normalize", "true");
    if (feature.sequence) {
      add("sequence", absl::StrCat(R"({"length":)", feature.sequence->length));
      if (feature.sequence->keep_last) add("keep_last", "true");
      if (feature.sequence->pad_front) add("pad_front", "true");
      json += '}';
    }
    json += '}';
  }
  return absl::StrCat("{", json, "}");
}

}  // namespace embag
