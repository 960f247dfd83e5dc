#include "client/cli/models.h"

#include <string>
#include <vector>

#include "client/cli/print.h"
#include "common/api/feature_text.h"
#include "embag/kernels/status_macros.h"
#include "fmt/format.h"
#include "fmt/ranges.h"
#include "nlohmann/json.hpp"

namespace embag::cli {
namespace {

using nlohmann::ordered_json;

std::string DeclaredSettings(const client::TableInfo& table) {
  std::string text = table.keyed ? "keyed " : "";
  if (table.key_type) text += fmt::format("key_type={} ", Name(*table.key_type));
  if (const auto mapping = table.AnyIdMapping())
    text += fmt::format("id_mapping={} ", Name(*mapping));
  if (table.hash_mask) text += fmt::format("hash_mask={:?} ", *table.hash_mask);
  if (table.pooling) text += fmt::format("pooling={} ", Name(*table.pooling));
  if (table.pooling_unknown) text += "pooling=unknown ";
  if (table.padding_id) text += fmt::format("padding_id={} ", *table.padding_id);
  if (table.on_missing) text += fmt::format("on_missing={} ", Name(*table.on_missing));
  if (table.has_default_row) text += "default_row";
  return text;
}

void PrintModel(const client::ModelInfo& model) {
  std::vector<std::vector<std::string>> lines = {
      {"TABLE", "SHAPE", "TYPE", "SIZE", "DEVICE", "DECLARES"}};
  for (const client::TableInfo& table : model.tables) {
    lines.push_back({Printable(table.name), ShapeToString(table.shape),
                     table.encoding == Encoding::kPlain ? Name(table.dtype) : Name(table.encoding),
                     ReadableBytes(table.resident_bytes), Printable(table.device),
                     DeclaredSettings(table)});
  }
  if (model.version == 0) {
    fmt::print("{}: not loaded\n", Printable(model.name));
  } else {
    fmt::print("{}: version {} (loaded: {}), revision {}, fingerprint {}\n", Printable(model.name),
               model.version, fmt::join(model.loaded_versions, ", "), model.revision,
               Printable(model.fingerprint));
  }
  if (model.shard) fmt::print("shard {}/{}\n", model.shard->index, model.shard->count);
  for (const client::VersionInfo& other : model.versions) {
    if (other.version == model.version) continue;
    fmt::print("also version {}, revision {}, fingerprint {}\n", other.version, other.revision,
               Printable(other.fingerprint));
  }
  for (const client::LoadFailure& failure : model.failures) {
    fmt::print("FAILED{}{}: {}\n",
               failure.version == 0 ? "" : fmt::format(" version {}", failure.version),
               failure.delta == 0 ? "" : fmt::format(", delta {}", failure.delta),
               Printable(failure.message));
  }
  if (model.version != 0) fmt::print("{}", AlignColumns(lines));
  if (model.features.empty()) return;
  lines = {{"FEATURE", "TABLE", "DECLARES"}};
  for (const client::FeatureInfo& feature : model.features) {
    lines.push_back({Printable(feature.name), Printable(feature.table),
                     api::SettingsText(feature).erase(0, 1)});
  }
  fmt::print("{}", AlignColumns(lines));
}

template <class T>
ordered_json OrNull(const std::optional<T>& value) {
  if constexpr (std::is_enum_v<T>) {
    return value ? ordered_json(Name(*value)) : ordered_json();
  } else {
    return value ? ordered_json(*value) : ordered_json();
  }
}

ordered_json FeatureInfoJson(const client::FeatureInfo& feature) {
  ordered_json sequence;
  if (feature.sequence) {
    sequence = {{"length", feature.sequence->length},
                {"keep_last", feature.sequence->keep_last},
                {"pad_front", feature.sequence->pad_front}};
  }
  return {{"name", feature.name},
          {"table", feature.table},
          {"pooling", OrNull(feature.pooling)},
          {"padding_id", OrNull(feature.padding_id)},
          {"on_missing", OrNull(feature.on_missing)},
          {"normalize", feature.normalize},
          {"sequence", std::move(sequence)}};
}

ordered_json TableJson(const client::TableInfo& table) {
  return {{"name", table.name},
          {"shape", std::vector(table.shape.begin(), table.shape.end())},
          {"dtype", Name(table.dtype)},
          {"encoding", Name(table.encoding)},
          {"resident_bytes", table.resident_bytes},
          {"device", table.device},
          {"pooling", OrNull(table.pooling)},
          {"pooling_unknown", table.pooling_unknown},
          {"padding_id", OrNull(table.padding_id)},
          {"on_missing", OrNull(table.on_missing)},
          {"has_default_row", table.has_default_row},
          {"keyed", table.keyed},
          {"key_type", OrNull(table.key_type)},
          {"id_mapping", OrNull(table.AnyIdMapping())},
          {"hash_mask", OrNull(table.hash_mask)}};
}

ordered_json ModelJson(const client::ModelInfo& model) {
  ordered_json tables = ordered_json::array();
  for (const client::TableInfo& table : model.tables) tables.push_back(TableJson(table));
  ordered_json features = ordered_json::array();
  for (const auto& feature : model.features) features.push_back(FeatureInfoJson(feature));
  ordered_json versions = ordered_json::array();
  for (const auto& [version, revision, fingerprint] : model.versions) {
    versions.push_back(
        {{"version", version}, {"revision", revision}, {"fingerprint", fingerprint}});
  }
  ordered_json failures = ordered_json::array();
  for (const auto& [version, delta, message] : model.failures) {
    failures.push_back({{"version", version}, {"delta", delta}, {"message", message}});
  }
  ordered_json shard;
  if (model.shard) shard = {{"index", model.shard->index}, {"count", model.shard->count}};
  return {{"name", model.name},
          {"version", model.version},
          {"loaded_versions", model.loaded_versions},
          {"revision", model.revision},
          {"fingerprint", model.fingerprint},
          {"versions", std::move(versions)},
          {"failures", std::move(failures)},
          {"shard", std::move(shard)},
          {"tables", std::move(tables)},
          {"features", std::move(features)}};
}

}  // namespace

absl::Status RunModels(const Connection& connection, const ModelsOptions& options) {
  EMBAG_ASSIGN_OR_RETURN(const auto models, connection.Open().ListModels());
  if (options.json) {
    ordered_json list = ordered_json::array();
    for (const client::ModelInfo& model : models) list.push_back(ModelJson(model));
    const ordered_json reply = {{"models", std::move(list)}};
    fmt::print("{}\n", reply.dump(/*indent=*/-1, ' ', /*ensure_ascii=*/true));
  } else {
    for (const client::ModelInfo& model : models) PrintModel(model);
  }
  return absl::OkStatus();
}

}  // namespace embag::cli
