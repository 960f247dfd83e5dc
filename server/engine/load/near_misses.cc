#include "server/engine/load/near_misses.h"

#include <algorithm>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "common/base/quote.h"
#include "embag/kernels/status_macros.h"

namespace embag {
namespace {

constexpr std::string_view kSeparators = "._-/: ";
constexpr size_t kLongestCompared = 128;  // Comparing a name costs the square of its length.

std::string WithoutSuffix(std::string_view name, std::string_view suffix) {
  return std::string(name.substr(0, name.size() - (name.ends_with(suffix) ? suffix.size() : 0)));
}

// Without case, separators, a plural's s, or the `.weight` of a PyTorch module.
std::string Simplify(std::string_view name) {
  std::string simple = absl::AsciiStrToLower(WithoutSuffix(name, ".weight"));
  std::erase_if(simple, [](char c) { return kSeparators.find(c) != std::string_view::npos; });
  if (simple.size() > 1 && simple.back() == 's') simple.pop_back();
  return simple;
}

// Two names have one of these spellings in common if they differ by one added, lost, changed or
// swapped letter. Digits and a lone last letter must match: `cat_1` and `cat_2` are two tables.
std::vector<std::string> Spellings(std::string_view name) {
  std::vector<std::string> spellings = {Simplify(name)};
  const std::string whole = spellings.front();
  if (whole.size() <= 3 || whole.size() > kLongestCompared) return spellings;
  const bool ends_in_lone_letter = name.find_last_of(kSeparators) == name.size() - 2;
  for (size_t i = 0; i < whole.size() - (ends_in_lone_letter ? 1 : 0); ++i) {
    if (!absl::ascii_isdigit(whole[i])) spellings.push_back(std::string(whole).erase(i, 1));
  }
  return spellings;
}

// Something that a table may have under the name TABLE.`name`.
struct Part {
  std::string_view name;
  std::vector<std::string_view> other_names;
  bool (*is_lacking)(const TablePlan&);
};

const std::vector<Part>& SettingParts() {
  static const auto& settings = *new std::vector<Part>{
      {"pooling",
       {"pool", "pooling_mode", "pooling_type", "combiner", "mode"},
       [](const TablePlan& t) { return !t.settings.pooling && !t.settings.pooling_unknown; }},
      {"padding_id",
       {"padding", "padding_index", "pad_id"},
       [](const TablePlan& t) { return !t.settings.padding_id; }},
      {"on_missing", {}, [](const TablePlan& t) { return !t.settings.on_missing; }},
      {"key_type", {}, [](const TablePlan& t) { return t.keys && !t.settings.key_type; }},
      {"id_mapping", {}, [](const TablePlan& t) { return !t.keys && !t.settings.id_mapping; }},
      {"hash_mask",
       {"mask", "mask_value"},
       [](const TablePlan& t) {
         return t.settings.id_mapping == IdMapping::kFarmHash && !t.settings.hash_mask;
       }},
      {"encoding", {}, [](const TablePlan& t) { return t.tensor.dtype == DataType::kUint8; }},
      {"width", {}, [](const TablePlan& t) {
         return t.tensor.encoding == Encoding::kRowwiseUint4 ||
                t.tensor.encoding == Encoding::kRowwiseUint2;
       }}};
  return settings;
}

class NearMissFinder {
 public:
  explicit NearMissFinder(std::span<const TablePlan> plans) : plans_(plans) {}

  // Finds a table that lacks `part`, passes `fits`, and would have the part if `name` were spelled
  // correctly. Null if there is none.
  const TablePlan* Find(std::string_view name, const Part& part,
                        absl::FunctionRef<bool(const TablePlan&)> fits) {
    // A part's name has at most two words.
    size_t end = name.size();
    for (int words = 0; words < 2 && end > 0; ++words) {
      end = name.find_last_of(kSeparators, end - 1);
      if (end == std::string_view::npos) break;
      if (!IsNameOf(part, name.substr(end + 1))) continue;
      for (const std::string& spelling : Spellings(name.substr(0, end))) {
        for (const TablePlan* table : TablesSpelled(spelling)) {
          if (part.is_lacking(*table) && fits(*table)) return table;
        }
      }
    }
    return nullptr;
  }

 private:
  static bool IsNameOf(const Part& part, std::string_view word) {
    if (word.size() > 2 * part.name.size() + 4) return false;
    const std::vector<std::string> given = Spellings(word);
    const std::vector<std::string> right = Spellings(part.name);
    return std::ranges::find_first_of(given, right) != given.end() ||
           std::ranges::count(part.other_names, given.front(), Simplify) != 0;
  }

  std::span<const TablePlan* const> TablesSpelled(const std::string& spelling) {
    constexpr size_t kMostAlike = 8;  // Bounds the cost when many tables have similar names.
    for (const TablePlan& table : std::exchange(plans_, {})) {
      const std::string name = WithoutSuffix(table.name(), ".weight");
      std::vector<std::string> spellings = Spellings(name);
      spellings.push_back(Simplify(name.substr(name.rfind('.') + 1)));  // Without its modules.
      for (const std::string& each : spellings) {
        if (auto& alike = tables_[each]; alike.size() < kMostAlike) alike.push_back(&table);
      }
    }
    const auto found = tables_.find(spelling);
    return found == tables_.end() ? std::span<const TablePlan* const>() : found->second;
  }

  // Moved into `tables_` on first use, which most models never need.
  std::span<const TablePlan> plans_;
  absl::flat_hash_map<std::string, std::vector<const TablePlan*>> tables_;
};

absl::Status Refuse(const TensorFile& file, const char* kind, std::string_view name,
                    const TablePlan& table, const Part& part) {
  return absl::InvalidArgumentError(
      absl::StrCat(Quote(file.path()), ": ", kind, " ", Quote(name), " would be ignored by table ",
                   Quote(table.name()), "; rename it ",
                   Quote(absl::StrCat(table.name(), ".", std::string(part.name))),
                   ", or remove it if it is not meant for that table"));
}

absl::Status CheckMetadata(const TensorFile& file, const ModelFiles& model,
                           NearMissFinder& finder) {
  for (const auto& [key, value] : file.header().metadata) {
    const size_t dot = key.rfind('.');
    const std::string_view suffix = std::string_view(key).substr(dot + 1);
    const bool is_known =
        suffix == "xxh3" || std::ranges::count(SettingParts(), suffix, &Part::name);
    if (is_known && model.tensors.contains(key.substr(0, dot))) continue;
    for (const Part& part : SettingParts()) {
      // "mode" is a common word, so it counts only if its value is a pooling.
      if (suffix == "mode" && value != "sum" && value != "mean" && value != "max") break;
      const TablePlan* table = finder.Find(key, part, [](const TablePlan&) { return true; });
      if (table != nullptr) return Refuse(file, "metadata", key, *table, part);
    }
  }
  return absl::OkStatus();
}

// `plan` is a table of its own, but may be meant as another's keys or default row.
absl::Status CheckTensor(const TablePlan& plan, NearMissFinder& finder) {
  const StoredTensor& stored = *plan.values.stored;
  if (stored.shape.size() != 1) return absl::OkStatus();
  const bool is_float = IsFloat(stored.dtype);
  const Part part =
      is_float ? Part{"default", {"default_row"}, [](const TablePlan& t) { return !t.default_row; }}
               : Part{"keys", {}, [](const TablePlan& t) { return !t.keys; }};
  const TablePlan* table = finder.Find(stored.name, part, [&](const TablePlan& other) {
    if (&other == &plan || other.tensor.shape.empty()) return false;
    return stored.shape[0] ==
           (is_float ? AsTable(other.tensor)->layout.width : other.values.rows());
  });
  if (table == nullptr) return absl::OkStatus();
  return Refuse(*plan.values.file, "tensor", stored.name, *table, part);
}

// PyTorch, torchao, bitsandbytes and compressed-tensors keep a table's codes and scales apart.
absl::Status CheckScale(const TablePlan& plan, const ModelFiles& model) {
  const std::string& name = plan.name();
  const bool is_packed = name.ends_with("_packed") || name.ends_with("qweight");
  if (IsFloat(plan.tensor.dtype) || (SizeOf(plan.tensor.dtype) > 1 && !is_packed))
    return absl::OkStatus();
  const std::string codes = WithoutSuffix(name, "_packed");
  const std::string module = WithoutSuffix(WithoutSuffix("." + codes, ".weight"), ".qweight");
  const std::string prefix = (module + ".").substr(1);
  for (const std::string& scale :
       {codes + "_scale", codes + "_scales", codes + ".scale", prefix + "weight_scale",
        prefix + "scale", prefix + "scales", prefix + "SCB"}) {
    if (!model.tensors.contains(scale)) continue;
    return absl::InvalidArgumentError(
        absl::StrCat(plan.values.Where(), " is ", Name(plan.tensor.dtype), " beside ", Quote(scale),
                     ", so it would be served as raw codes; convert the file with embag-export"));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status RefuseNearMisses(const ModelFiles& model, std::span<const TablePlan> plans) {
  NearMissFinder finder(plans);
  for (const TensorFile& file : model.files) {
    EMBAG_RETURN_IF_ERROR(CheckMetadata(file, model, finder));
  }
  for (const TablePlan& plan : plans) {
    EMBAG_RETURN_IF_ERROR(CheckTensor(plan, finder));
    EMBAG_RETURN_IF_ERROR(CheckScale(plan, model));
  }
  return absl::OkStatus();
}

}  // namespace embag
