#include "server/commands/diff.h"

#include <algorithm>
#include <cmath>
#include <span>
#include <string>
#include <vector>

#include "common/base/quote.h"
#include "embag/kernels/element/row_format.h"
#include "embag/kernels/status_macros.h"
#include "fmt/format.h"
#include "nlohmann/json.hpp"
#include "server/commands/load_path.h"
#include "server/engine/storage/disk/row_stream.h"

namespace embag {
namespace {

using nlohmann::ordered_json;

// How far the rows that are in both tables have moved.
struct Movement {
  void Add(std::span<const double> before, std::span<const double> after) {
    double squares = 0;
    double product = 0;
    double before_squares = 0;
    double after_squares = 0;
    bool differs = false;
    for (size_t i = 0; i < before.size(); ++i) {
      differs |= before[i] != after[i] && !(std::isnan(before[i]) && std::isnan(after[i]));
      squares += (after[i] - before[i]) * (after[i] - before[i]);
      product += after[i] * before[i];
      before_squares += before[i] * before[i];
      after_squares += after[i] * after[i];
    }
    if (!differs) return;
    ++changed;
    if (!std::isfinite(squares)) return;
    ++measured;
    distances += std::sqrt(squares);
    max_distance = std::max(max_distance, std::sqrt(squares));
    if (product != 0) cosines += product / std::sqrt(before_squares) / std::sqrt(after_squares);
  }

  int64_t changed = 0;
  int64_t measured = 0;  // The changed rows that are finite. The fields below cover these.
  double distances = 0;
  double max_distance = 0;
  double cosines = 0;
};

void Decode(const RowLayout& layout, RowAddress address, std::vector<double>& values) {
  values.resize(layout.width);
  VisitRowFormat(layout, [&]<class Format>(std::type_identity<Format>) {
    const Format row(address, layout.width);
    for (int64_t i = 0; i < layout.width; ++i) values[i] = Convert<double>(row[i]);
  });
}

RowLayout LayoutOf(const TableSchema& table) {
  return table.is_scalar() ? RowLayout{.dtype = table.tensor.dtype, .width = 1} : table.layout;
}

// Returns how many rows both have. They have the same kind of key.
absl::StatusOr<int64_t> CompareRows(const Table& before, const Table& after, Movement* movement) {
  const Context context;
  RowStream old_blocks(*before.store, FetchMode::kScan, context);
  RowStream new_blocks(*after.store, FetchMode::kScan, context);
  int64_t shared = 0;
  std::vector<int64_t> ids;
  std::vector<double> was;
  std::vector<double> now;
  const auto compare = [&] {
    std::vector old_rows(ids.size(), static_cast<RowAddress>(before.store->tensor().data));
    std::vector new_rows(ids.size(), static_cast<RowAddress>(after.store->tensor().data));
    if (!before.schema->is_scalar()) before.FindRows(ids, old_rows);
    if (!after.schema->is_scalar()) after.FindRows(ids, new_rows);
    if (movement != nullptr) {
      old_blocks.Fetch(old_rows);
      new_blocks.Fetch(new_rows);
    }
    for (size_t i = 0; i < ids.size(); ++i) {
      if (new_rows[i] == &kNoRow) continue;
      ++shared;
      if (movement == nullptr) continue;
      Decode(LayoutOf(*before.schema), old_rows[i], was);
      Decode(LayoutOf(*after.schema), new_rows[i], now);
      movement->Add(was, now);
    }
    ids.clear();
  };
  const auto add = [&](int64_t id, int64_t /*row*/) {
    ids.push_back(id);
    if (std::ssize(ids) == std::min(old_blocks.window_rows(), new_blocks.window_rows())) compare();
    return true;
  };
  if (before.schema->keyed) {
    before.keys().ForEach(add);  // No call holds a snapshot, so every row is in place.
  } else if (movement == nullptr || LayoutOf(*before.schema).width == 0) {
    return std::min(before.rows, after.rows);
  } else {
    for (int64_t id = 0; id < std::min(before.rows, after.rows); ++id) add(id, id);
  }
  compare();
  EMBAG_RETURN_IF_ERROR(old_blocks.status());
  EMBAG_RETURN_IF_ERROR(new_blocks.status());
  return shared;
}

absl::StatusOr<ordered_json> CompareTables(const Table& before, const Table& after) {
  const bool same_keys = before.schema->keyed == after.schema->keyed;
  const bool same_width = LayoutOf(*before.schema).width == LayoutOf(*after.schema).width;
  Movement moved;
  EMBAG_ASSIGN_OR_RETURN(const int64_t shared,
                         same_keys ? CompareRows(before, after, same_width ? &moved : nullptr) : 0);
  const std::string breaks = BreakingChange(*before.schema, *after.schema);
  const auto mean = [](double sum, int64_t count) {
    return count == 0 ? ordered_json() : ordered_json(sum / static_cast<double>(count));
  };
  return ordered_json{
      {"name", before.schema->name},
      {"rows_added", after.rows - shared},
      {"rows_gone", before.rows - shared},
      {"rows_in_both", shared},
      {"rows_changed", same_width ? moved.changed : shared},
      {"share_changed", mean(static_cast<double>(same_width ? moved.changed : shared), shared)},
      {"mean_distance", mean(moved.distances, moved.measured)},
      {"max_distance", mean(moved.max_distance, moved.measured == 0 ? 0 : 1)},
      {"mean_cosine", mean(moved.cosines, moved.measured)},
      {"breaking_change", breaks.empty() ? ordered_json() : ordered_json(breaks)}};
}

void PrintTable(const ordered_json& table) {
  const auto number = [&](const char* field) { return table[field].get<double>(); };
  fmt::print("table {}: {:.0f} rows added, {:.0f} gone, {:.0f} of {:.0f} changed",
             Quote(table["name"].get<std::string>()), number("rows_added"), number("rows_gone"),
             number("rows_changed"), number("rows_in_both"));
  if (number("rows_changed") > 0) fmt::print(" ({:.3g}%)", 100 * number("share_changed"));
  if (!table["mean_distance"].is_null()) {
    fmt::print(
        "; the changed rows moved by {:.3g} on average and {:.3g} at most, with a mean cosine of "
        "{:.3g}",
        number("mean_distance"), number("max_distance"), number("mean_cosine"));
  }
  const ordered_json& breaks = table["breaking_change"];
  fmt::print("{}\n", breaks.is_null() ? "" : "; BREAKING: " + breaks.get<std::string>());
}

}  // namespace

absl::Status RunDiff(const std::filesystem::path& before, const std::filesystem::path& after,
                     bool as_json, const KeepOptions& options) {
  LoadedPath first(before, options);
  LoadedPath second(after, options);
  EMBAG_RETURN_IF_ERROR(first.LoadCurrent());
  EMBAG_RETURN_IF_ERROR(second.LoadCurrent());
  std::vector<std::string> added;
  std::vector<std::string> gone;
  ordered_json tables = ordered_json::array();
  for (const TableSchema& table : second.model().tables()) {
    if (!first.model().FindTable(table.name).ok()) added.push_back(table.name);
  }
  for (const TableSchema& old : first.model().tables()) {
    const absl::StatusOr<const TableSchema*> table = second.model().FindTable(old.name);
    if (table.ok()) {
      EMBAG_ASSIGN_OR_RETURN(
          tables.emplace_back(),
          CompareTables(first.model().Read()->table(old), second.model().Read()->table(**table)));
    } else {
      gone.push_back(old.name);
    }
  }
  if (as_json) {
    const ordered_json all = {{"tables_added", added}, {"tables_gone", gone}, {"tables", tables}};
    fmt::print("{}\n", all.dump(/*indent=*/-1, ' ', /*ensure_ascii=*/true));
    return absl::OkStatus();
  }
  for (const std::string& name : added) fmt::print("table {}: added\n", Quote(name));
  for (const std::string& name : gone) fmt::print("table {}: gone\n", Quote(name));
  for (const ordered_json& table : tables) PrintTable(table);
  return absl::OkStatus();
}

}  // namespace embag
