#include "server/engine/model/schema.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/base/edit_distance.h"
#include "common/base/quote.h"

namespace embag {

std::vector<std::pair<std::string, std::string>> TableSettings::AsText() const {
  std::vector<std::pair<std::string, std::string>> declared;
  if (pooling) declared.emplace_back("pooling", Name(*pooling));
  if (pooling_unknown) declared.emplace_back("pooling", "unknown");
  if (padding_id) declared.emplace_back("padding_id", absl::StrCat(*padding_id));
  if (on_missing) declared.emplace_back("on_missing", Name(*on_missing));
  if (key_type) declared.emplace_back("key_type", Name(*key_type));
  if (id_mapping) declared.emplace_back("id_mapping", Name(*id_mapping));
  if (hash_mask) declared.emplace_back("hash_mask", *hash_mask);
  return declared;
}

TensorView TableSchema::WithRows(int64_t count) const {
  TensorView resized = tensor;
  if (!is_scalar()) resized.shape[0] = count;
  return resized;
}

ModelSchema::ModelSchema(ModelOrigin origin, std::vector<TableSchema> tables)
    : origin_(std::move(origin)), tables_(std::move(tables)) {
  tables_by_name_.reserve(tables_.size());
  for (TableSchema& table : tables_) {
    table.index = tables_by_name_.size();
    if (!table.is_scalar()) table.layout = AsTable(table.tensor)->layout;
    table.shard = origin_.shard.value_or(Shard{});
    table.hashes_ids = table.settings.id_mapping == IdMapping::kFarmHash && !origin_.shard;
    table.usage = std::make_shared<TableUsage>();
    tables_by_name_.emplace(table.name, &table);
  }
  for (const NamedFeature& feature : origin_.features) {
    const auto table = tables_by_name_.find(feature.table);
    if (table != tables_by_name_.end()) features_by_name_[feature.name] = {&feature, table->second};
  }
}

absl::StatusOr<const TableSchema*> ModelSchema::FindTable(std::string_view name) const {
  const auto found = tables_by_name_.find(name);
  if (found != tables_by_name_.end()) return found->second;
  return absl::NotFoundError(
      absl::StrCat("model ", Quote(origin_.name), " has no table ", Quote(name), "; it has ",
                   QuoteNames(tables_, [](const TableSchema& table) { return table.name; })));
}

absl::StatusOr<ModelSchema::FoundFeature> ModelSchema::FindFeature(std::string_view name) const {
  const auto found = features_by_name_.find(name);
  if (found != features_by_name_.end()) return found->second;
  constexpr size_t kMostCompared = 64;  // Comparing two names costs the product of their lengths.
  std::vector<std::pair<size_t, std::string_view>> nearest;
  nearest.reserve(origin_.features.size());
  for (const NamedFeature& feature : origin_.features) {
    const std::string_view known = feature.name;
    nearest.emplace_back(
        EditDistance(name.substr(0, kMostCompared), known.substr(0, kMostCompared)), known);
  }
  std::ranges::sort(nearest);
  return absl::NotFoundError(absl::StrCat(
      "model ", Quote(origin_.name), " has no feature ", Quote(name),
      nearest.empty() ? "; it has " : "; the nearest names are ",
      QuoteNames(nearest, [](const auto& each) { return each.second; }),
      tables_by_name_.contains(name) ? "; it has such a table, so set table in place of name"
                                     : ""));
}

void ModelSchema::ShareUsageWith(const ModelSchema& other) {
  unloaded_version_calls_ = other.unloaded_version_calls_;
  if (version() == other.version()) usage_ = other.usage_;
  for (TableSchema& table : tables_) {
    const auto found = other.tables_by_name_.find(table.name);
    if (found != other.tables_by_name_.end()) table.usage = found->second->usage;
  }
}

}  // namespace embag
