#include "server/engine/versions/disk_tier.h"

#include <algorithm>
#include <chrono>
#include <map>
#include <mutex>
#include <new>
#include <span>

#include "absl/strings/str_format.h"
#include "common/base/quote.h"
#include "server/engine/storage/disk/placement.h"
#include "server/engine/storage/disk/row_stream.h"

namespace embag {
namespace {

const DiskStore& StoreOf(const Table& table) { return *table.store->on_disk(); }

// These are copies, because holding the snapshot would hold up updates.
std::vector<Table> DiskTablesOf(const Model& model) {
  std::vector<Table> tables;
  for (const auto snapshot = model.Read(); const TableSchema& schema : model.tables()) {
    const Table& table = snapshot->table(schema);
    if (table.store->on_disk() != nullptr) tables.push_back(table);
  }
  return tables;
}

// In the order of the file.
std::vector<RowAddress> RowsToWarm(const Table& now, const Table& before) {
  std::vector<int64_t> ids = StoreOf(before).disk().cache.HotRows(StoreOf(before).keys());
  if (before.schema->keyed && !ids.empty()) {
    std::vector<bool> is_hot(StoreOf(before).keys().rows);
    for (const int64_t row : std::exchange(ids, {})) is_hot[row] = true;
    before.keys().ForEach([&](int64_t key, int64_t row) {
      if (row < std::ssize(is_hot) && is_hot[row]) ids.push_back(key);
      return true;
    });
  }
  std::vector<RowAddress> rows(ids.size());
  now.FindRows(ids, rows);
  std::erase_if(rows, [&](RowAddress row) { return !StoreOf(now).IsInFile(row); });
  std::ranges::sort(rows);
  return rows;
}

}  // namespace

std::vector<std::string> DescribeDiskTables(const Model& model) {
  std::map<std::string, std::pair<int64_t, int64_t>> by_method;
  for (const Table& table : DiskTablesOf(model)) {
    auto& [tables, bytes] = by_method[StoreOf(table).source().read_method];
    ++tables;
    bytes += StoreOf(table).file_bytes();
  }
  std::vector<std::string> lines;
  lines.reserve(by_method.size());
  for (const auto& [method, all] : by_method) {
    lines.push_back(absl::StrFormat("model %s has %d tables on disk, %.1f MB, read with %s",
                                    Quote(model.name()), all.first, all.second / 1e6, method));
  }
  return lines;
}

std::vector<absl::Status> ReadFailures(const Model& model) {
  std::vector<absl::Status> failures;
  for (const Table& table : DiskTablesOf(model)) {
    absl::Status failure = StoreOf(table).source().file->failure();
    if (!failure.ok()) failures.push_back(std::move(failure));
  }
  return failures;
}

void WarmCache(const Model& model, const Model& before, const std::stop_token& stop) try {
  // Few, so that the calls which share the disk do not wait long.
  constexpr int64_t kRowsAtOnce = 1024;
  const auto end = std::chrono::steady_clock::now() + std::chrono::minutes(1);
  const auto has_ended = [&] {
    return stop.stop_requested() || std::chrono::steady_clock::now() > end;
  };
  const Context context{.is_abandoned = has_ended};
  const std::vector<Table> tables = DiskTablesOf(model);
  // All are chosen first, since warming one table pushes out rows of the others.
  std::vector<std::vector<RowAddress>> hot(tables.size());
  for (size_t i = 0; i < tables.size(); ++i) {
    const auto same = before.FindTable(tables[i].schema->name);
    if (!same.ok()) continue;
    const Table earlier = before.Read()->table(**same);
    if (earlier.store->on_disk() != nullptr) hot[i] = RowsToWarm(tables[i], earlier);
  }
  for (size_t i = 0; i < tables.size(); ++i) {
    const DiskStore& store = StoreOf(tables[i]);
    RowStream stream(store, FetchMode::kScan, context);
    for (std::span rows = hot[i]; !rows.empty() && !stream.context().Abandoned();) {
      const int64_t count = std::min({kRowsAtOnce, stream.window_rows(), std::ssize(rows)});
      stream.Fetch(rows.first(count));
      store.disk().cache.Insert(stream.last_fetch().rows_read());
      rows = rows.subspan(count);
    }
  }
} catch (const std::bad_alloc&) {  // Then calls warm the cache.
}

void MoveIntoMemory(Model& model, bool has_versions, const KeepOptions& options) try {
  Disk& disk = *options.load.disk;
  const std::vector<Table> tables = DiskTablesOf(model);
  if (tables.empty() || disk.options.takes_all_tables) return;
  std::unique_lock placing(disk.placing);
  MemoryRoom room{disk.memory.limit_bytes(), disk.memory.free_bytes(), model.LeastBytesToLoad(),
                  disk.cache.tables() > std::ssize(tables), has_versions};
  std::vector<TableCosts> costs;
  for (const Table& table : tables) {
    costs.push_back({StoreOf(table).file_bytes(), StoreOf(table).source().bytes});
    room.free_bytes += costs.back().on_disk;
    room.fixed_bytes -= costs.back().on_disk;
  }
  const std::vector<bool> stays = PlaceOnDisk(costs, room);
  std::vector<absl::StatusOr<TableMemory>> memory(tables.size());
  for (size_t i = 0; i < tables.size(); ++i) {
    if (!stays[i]) memory[i] = disk.memory.Allocate(costs[i].in_memory);
  }
  placing.unlock();

  const auto is_stopped = [&] { return options.load.stop.stop_requested(); };
  int64_t moved = 0;
  for (size_t i = 0; i < tables.size(); ++i) {
    const DiskStore& store = StoreOf(tables[i]);
    if (!memory[i].ok() || !store.ReadInto(*memory[i], {.is_abandoned = is_stopped}).ok()) continue;
    if (is_stopped()) return;
    model.ReplaceStore(*tables[i].schema, [&] { return store.ContinueIn(*memory[i]); });
    ++moved;
  }
  if (moved == 0) return;
  options.inform(absl::StrFormat("moved %d tables of model %s from disk into memory", moved,
                                 Quote(model.name())));
} catch (const std::bad_alloc&) {  // Then they stay on disk.
}

}  // namespace embag
