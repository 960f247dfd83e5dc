#include "server/engine/update/table_change.h"

#include "absl/strings/str_cat.h"
#include "embag/kernels/status_macros.h"
#include "server/engine/update/row_encoding.h"

namespace embag {
namespace {

absl::Status MapToRows(const TableSchema& table, std::span<int64_t> ids, int64_t first_position) {
  const std::optional<IdMapping> mapping = table.settings.modulo();
  for (int64_t i = 0; i < std::ssize(ids); ++i) {
    if (mapping && table.rows() != 0) ids[i] = MapId(*mapping, ids[i], table.rows());
    if (ids[i] >= 0 && ids[i] < table.rows()) continue;
    return absl::OutOfRangeError(
        absl::StrCat("ids[", first_position + i, "] is ", ids[i], ", but the table has ",
                     table.rows(), " rows; ",
                     table.settings.id_mapping == IdMapping::kFarmHash
                         ? "a delta names the rows of a farmhash table by number"
                         : "only a keyed table can grow"));
  }
  return absl::OkStatus();
}

TableChange ShareOf(const TableChange& whole) {
  const Shard& shard = whole.table->shard;
  const bool keyed = whole.table->keyed;
  TableChange share{.table = whole.table, .erase = whole.erase};
  for (size_t i = 0; i < whole.ids.size(); ++i) {
    const int64_t id = whole.ids[i];
    if ((keyed ? shard.OwnerOfKey(id) : shard.OwnerOfRow(id)) != shard.index) continue;
    share.ids.push_back(keyed ? id : shard.HeldRow(id));
    const std::span<const std::byte> row = whole.Row(i);
    share.rows.insert(share.rows.end(), row.begin(), row.end());
  }
  share.rows.shrink_to_fit();
  return share;
}

}  // namespace

absl::StatusOr<TableChange> CheckChange(const TableSchema& table, std::span<const int64_t> ids,
                                        const std::optional<TensorView>& rows,
                                        int64_t first_position) {
  if (table.is_scalar()) return absl::InvalidArgumentError("a scalar has no rows to change");
  TableChange change{.table = &table, .ids = {ids.begin(), ids.end()}, .erase = !rows};
  if (!table.keyed) EMBAG_RETURN_IF_ERROR(MapToRows(table, change.ids, first_position));
  if (rows) {
    EMBAG_ASSIGN_OR_RETURN(change.rows,
                           EncodeRows(table.tensor, *rows, std::ssize(ids), first_position));
  }
  if (table.shard.count == 1) return change;
  return ShareOf(change);
}

}  // namespace embag
