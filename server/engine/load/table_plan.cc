#include "server/engine/load/table_plan.h"

#include <algorithm>
#include <map>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "common/base/quote.h"
#include "embag/kernels/status_macros.h"
#include "server/engine/load/near_misses.h"
#include "server/engine/model/key_text.h"
#include "server/engine/storage/key_index.h"

namespace embag {
namespace {

constexpr const char* kFormatKey = "embag.format";
constexpr int64_t kFormat = 2;
constexpr std::string_view kSettingSuffixes[] = {".pooling",  ".padding_id", ".on_missing",
                                                 ".encoding", ".width",      ".xxh3",
                                                 ".key_type", ".id_mapping", ".hash_mask"};

// One entry of a file's metadata.
struct Setting {
  const TensorFile* file;
  std::string key;
  std::string value;

  absl::Status Refuse(const std::string& reason,
                      absl::StatusCode code = absl::StatusCode::kInvalidArgument) const {
    return {code, absl::StrCat(Quote(file->path()), ": metadata ", Quote(key), " is ", Quote(value),
                               ", but ", reason)};
  }
};

// The settings of all the model's files, by key. Each is removed as it is used.
using Settings = std::map<std::string, Setting>;

absl::StatusOr<Settings> GatherSettings(std::span<const TensorFile> files) {
  Settings settings;
  for (const TensorFile& file : files) {
    EMBAG_RETURN_IF_ERROR(CheckFormat(file));
    for (const auto& entry : file.header().metadata) {
      const auto ends_key = [&](std::string_view suffix) { return entry.first.ends_with(suffix); };
      if (std::ranges::none_of(kSettingSuffixes, ends_key)) continue;
      const Setting setting{&file, entry.first, entry.second};
      const Setting& first = settings.try_emplace(setting.key, setting).first->second;
      if (first.value != setting.value) {
        return setting.Refuse(
            absl::StrCat("is ", Quote(first.value), " in ", Quote(first.file->path())));
      }
    }
  }
  return settings;
}

std::optional<Setting> Take(Settings& settings, const std::string& key) {
  auto node = settings.extract(key);
  return node ? std::optional(std::move(node.mapped())) : std::nullopt;
}

template <class Enum>
absl::StatusOr<Enum> ParseChoice(const Setting& setting, std::initializer_list<Enum> choices) {
  std::string names;
  for (const Enum choice : choices) {
    if (setting.value == Name(choice)) return choice;
    absl::StrAppend(&names, names.empty() ? "" : ", ", Name(choice));
  }
  return setting.Refuse("must be one of " + names);
}

absl::StatusOr<int64_t> ParseInteger(const Setting& setting) {
  int64_t number = 0;
  if (absl::SimpleAtoi(setting.value, &number)) return number;
  return setting.Refuse("must be a signed 64-bit integer");
}

absl::Status RefuseTensor(const TensorLocation& location, const std::string& name,
                          const std::string& reason,
                          absl::StatusCode code = absl::StatusCode::kInvalidArgument) {
  return {code, absl::StrCat(Quote(location.file->path()), ": tensor ", Quote(name), " ", reason)};
}

std::string TypeAndShape(const StoredTensor& stored) {
  return absl::StrCat(Name(stored.dtype), " ", ShapeToString(stored.shape));
}

std::string TypeAndShape(const TensorLocation& location) {
  return location.stored ? TypeAndShape(*location.stored) : "of a type that embag lacks";
}

absl::StatusOr<TensorSource> PlanSource(const TensorLocation& location, Settings& settings) {
  TensorSource source{location.file, location.stored};
  if (const std::optional<Setting> xxh3 = Take(settings, location.stored->name + ".xxh3")) {
    if (!absl::SimpleHexAtoi(xxh3->value, &source.xxh3.emplace())) {
      return xxh3->Refuse("must be a 64-bit hash in hexadecimal");
    }
  }
  return source;
}

absl::StatusOr<TensorView> PlanTensor(const StoredTensor& stored, Settings& settings) {
  const std::optional<Setting> encoded = Take(settings, stored.name + ".encoding");
  const std::optional<Setting> narrowed = Take(settings, stored.name + ".width");
  if (!encoded) {
    if (narrowed) return narrowed->Refuse(Quote(stored.name + ".encoding") + " is not set");
    return TensorView{.dtype = stored.dtype, .shape = stored.shape};
  }
  using enum Encoding;
  EMBAG_ASSIGN_OR_RETURN(const Encoding encoding,
                         ParseChoice(*encoded, {kRowwiseUint8, kRowwiseUint4, kRowwiseUint2}));
  if (stored.dtype != DataType::kUint8 || stored.shape.size() != 2) {
    return encoded->Refuse(
        absl::StrCat("the tensor is ", TypeAndShape(stored), ", not uint8 [rows, row bytes]"));
  }
  std::optional<int64_t> width;
  if (narrowed) {
    EMBAG_ASSIGN_OR_RETURN(width, ParseInteger(*narrowed));
  }
  const absl::StatusOr<RowLayout> layout = QuantisedLayout(encoding, stored.shape[1], width);
  if (!layout.ok()) return encoded->Refuse(absl::StrCat(layout.status().message()));
  TensorView tensor{.shape = {stored.shape[0], layout->width}, .encoding = encoding};
  const absl::Status fits = StoredBytes(tensor).status();
  if (!fits.ok()) return encoded->Refuse(absl::StrCat(fits.message()));
  return tensor;
}

absl::StatusOr<TableSettings> PlanSettings(const std::string& name, bool keyed,
                                           Settings& settings) {
  TableSettings declared;
  if (const std::optional<Setting> setting = Take(settings, name + ".pooling")) {
    using enum Pooling;
    declared.pooling_unknown = setting->value == "unknown";
    if (!declared.pooling_unknown) {
      EMBAG_ASSIGN_OR_RETURN(declared.pooling, ParseChoice(*setting, {kSum, kMean, kMeanByCount,
                                                                      kMax, kMin, kSqrtN, kProd}));
    }
  }
  if (const std::optional<Setting> setting = Take(settings, name + ".padding_id")) {
    EMBAG_ASSIGN_OR_RETURN(declared.padding_id, ParseInteger(*setting));
  }
  if (const std::optional<Setting> setting = Take(settings, name + ".on_missing")) {
    using enum OnMissing;
    EMBAG_ASSIGN_OR_RETURN(declared.on_missing,
                           ParseChoice(*setting, {kError, kSkip, kDefaultRow}));
  }
  if (const std::optional<Setting> setting = Take(settings, name + ".key_type")) {
    if (!keyed) return setting->Refuse("there is no tensor " + Quote(name + ".keys"));
    EMBAG_ASSIGN_OR_RETURN(declared.key_type,
                           ParseChoice(*setting, {KeyType::kInt, KeyType::kText}));
  }
  if (const std::optional<Setting> setting = Take(settings, name + ".id_mapping")) {
    if (keyed) return setting->Refuse("a table with keys takes no mapping");
    using enum IdMapping;
    EMBAG_ASSIGN_OR_RETURN(declared.id_mapping,
                           ParseChoice(*setting, {kMod, kModUnsigned, kFarmHash}));
  }
  if (const std::optional<Setting> setting = Take(settings, name + ".hash_mask")) {
    if (declared.id_mapping != IdMapping::kFarmHash) {
      return setting->Refuse(Quote(name + ".id_mapping") + " is not farmhash");
    }
    declared.hash_mask = setting->value;
  }
  return declared;
}

absl::Status CheckDefaultRow(const TensorLocation& row, const std::string& name,
                             const TensorView& table) {
  if (table.shape.empty()) return RefuseTensor(row, name, "is the default row of a scalar");
  const Shape shape = {AsTable(table)->layout.width};
  if (row.stored && IsFloat(row.stored->dtype) && row.stored->shape == shape) {
    return absl::OkStatus();
  }
  return RefuseTensor(
      row, name,
      absl::StrCat("is ", TypeAndShape(row), ", but as a default row must be floats of shape ",
                   ShapeToString(shape)));
}

absl::Status CheckKeys(const TensorLocation& keys, const std::string& name,
                       const TensorView& table) {
  if (table.shape.empty()) return RefuseTensor(keys, name, "holds the keys of a scalar");
  const Shape shape = {table.shape[0]};
  const StoredTensor* stored = keys.stored;
  if (!stored || (stored->dtype != DataType::kInt64 && stored->dtype != DataType::kUint64) ||
      stored->shape != shape) {
    return RefuseTensor(keys, name,
                        absl::StrCat("is ", TypeAndShape(keys), ", but as keys must be int64 ",
                                     ShapeToString(shape)));
  }
  if (shape[0] <= KeyIndex::kMaxKeys) return absl::OkStatus();
  return RefuseTensor(
      keys, name,
      absl::StrCat("has ", shape[0], " keys, but a table holds at most ", KeyIndex::kMaxKeys),
      absl::StatusCode::kResourceExhausted);
}

absl::StatusOr<TablePlan> PlanTable(const ModelFiles& model, const TensorLocation& location,
                                    Settings& settings) {
  const std::string& name = location.stored->name;
  TablePlan plan;
  EMBAG_ASSIGN_OR_RETURN(plan.values, PlanSource(location, settings));
  EMBAG_ASSIGN_OR_RETURN(plan.tensor, PlanTensor(*location.stored, settings));
  if (const auto keys = model.tensors.find(name + ".keys"); keys != model.tensors.end()) {
    EMBAG_RETURN_IF_ERROR(CheckKeys(keys->second, name + ".keys", plan.tensor));
    EMBAG_ASSIGN_OR_RETURN(plan.keys, PlanSource(keys->second, settings));
    const auto text = model.tensors.find(name + kKeyTextSuffix);
    if (text != model.tensors.end() && text->second.stored != nullptr) {
      EMBAG_ASSIGN_OR_RETURN(plan.key_text, PlanSource(text->second, settings));
      plan.key_text_bytes = plan.key_text->stored->bytes;
    }
  }
  EMBAG_ASSIGN_OR_RETURN(plan.settings, PlanSettings(name, plan.keys.has_value(), settings));
  if (const auto row = model.tensors.find(name + ".default"); row != model.tensors.end()) {
    EMBAG_RETURN_IF_ERROR(CheckDefaultRow(row->second, name + ".default", plan.tensor));
    EMBAG_ASSIGN_OR_RETURN(plan.default_row, PlanSource(row->second, settings));
  }
  return plan;
}

}  // namespace

TableSchema TablePlan::Schema() const {
  TableSchema schema{.name = name(),
                     .tensor = tensor,
                     .keyed = keys.has_value(),
                     .has_default_row = default_row.has_value(),
                     .keeps_key_text = key_text.has_value(),
                     .settings = settings};
  schema.tensor = schema.WithRows(values.rows());
  return schema;
}

absl::Status CheckFormat(const TensorFile& file) {
  const std::string* value = file.header().FindMetadata(kFormatKey);
  if (value == nullptr) return absl::OkStatus();
  const Setting setting{&file, kFormatKey, *value};
  int64_t format = 0;
  if (!absl::SimpleAtoi(setting.value, &format) || format < 1) {
    return setting.Refuse("must be a positive integer");
  }
  if (format <= kFormat) return absl::OkStatus();
  return setting.Refuse(
      absl::StrCat("this release reads formats up to ", kFormat, "; upgrade embag"),
      absl::StatusCode::kUnimplemented);
}

absl::StatusOr<TensorSource> SourceOf(const TensorFile& file, const StoredTensor& stored) {
  Settings settings;
  const std::string key = stored.name + ".xxh3";
  if (const std::string* value = file.header().FindMetadata(key)) {
    settings.emplace(key, Setting{&file, key, *value});
  }
  return PlanSource({&file, &stored}, settings);
}

absl::StatusOr<std::vector<TablePlan>> PlanTables(const ModelFiles& model,
                                                  const LoadOptions& options) {
  EMBAG_ASSIGN_OR_RETURN(Settings settings, GatherSettings(model.files));
  std::vector<TablePlan> plans;
  // A table's name sorts before those of its parts, so they are in here when they are reached.
  std::set<const StoredTensor*> parts;
  for (const auto& [name, location] : model.tensors) {
    if (!location.stored || parts.contains(location.stored)) continue;
    EMBAG_ASSIGN_OR_RETURN(TablePlan plan, PlanTable(model, location, settings));
    if (plan.keys) parts.insert(plan.keys->stored);
    if (plan.key_text) parts.insert(plan.key_text->stored);
    if (plan.default_row) parts.insert(plan.default_row->stored);
    plans.push_back(std::move(plan));
  }
  EMBAG_RETURN_IF_ERROR(RefuseNearMisses(model, plans));
  for (const auto& [key, setting] : settings) {
    options.warn(absl::StrCat(Quote(setting.file->path()), ": ignoring metadata ", Quote(key),
                              ", since there is no table ", Quote(key.substr(0, key.rfind('.')))));
  }
  return plans;
}

}  // namespace embag
