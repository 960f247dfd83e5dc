#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "common/base/published.h"
#include "server/engine/model/schema.h"
#include "server/engine/storage/disk/disk.h"
#include "server/engine/storage/disk/table_file.h"
#include "server/engine/storage/key_index.h"
#include "server/engine/storage/row_store.h"

namespace embag {

// Rows that stay in the model's file.
//
// The address of such a row points to no memory: a RowFetch or a RowStream replaces it with the
// address of a copy. The file is never written. An updated row gets a *patch*, which is a copy in
// memory. The rows of inserted keys are in memory, as in any store.
class DiskStore final : public RowStore {
 public:
  // A call holds at least eight rows at once.
  static constexpr int64_t kMostRowBytes = 1 << 20;

  struct Source {
    std::shared_ptr<TableFile> file;
    std::string read_method;  // As DiskReader::PrepareFor says.
    Shard shard;
    // On a shard of a keyed table, an int64_t for each row: its number in the file.
    TableMemory file_rows;
    int64_t bytes = 0;  // The memory of `file_rows` and of the checksums.
  };

  // `loaded` has at least one row, and no memory for its rows.
  DiskStore(LoadedRows loaded, Source source, Disk& disk);
  ~DiskStore() override;

  const DiskStore* on_disk() const override { return this; }
  std::string device() const override { return "disk"; }
  int64_t bytes() const override;
  void SetSchema(const TableSchema& schema) override { schema_ = &schema; }

  Disk& disk() const { return disk_; }
  TableUsage& usage() const { return *schema_->usage; }
  const Source& source() const { return source_; }
  const RowCache::Table& keys() const { return keys_; }
  int64_t file_bytes() const { return keys_.rows * keys_.row_bytes; }

  // A row's address is its key in the cache.
  static int64_t KeyOf(RowAddress row) { return reinterpret_cast<intptr_t>(row); }
  static RowAddress AddressOf(int64_t key) { return reinterpret_cast<RowAddress>(key); }
  bool IsInFile(RowAddress row) const { return keys_.Has(KeyOf(row)); }
  int64_t FileOffsetOf(int64_t key) const;
  // Points each of `rows` that has a patch at that patch.
  void Patch(std::span<RowAddress> rows) const;

  absl::Status ReserveWrites(const WriteCounts& rows, HostMemory& for_indexes) override;
  absl::Status Write(std::span<const RowWrite> writes) override;

  // These wait for the disk, unless their rows have been fetched. Gather and GatherND are only for
  // gathers that read every row, and take indices that have been checked.
  absl::Status Pool(std::span<const PoolTask> tasks, std::span<const PoolTask> on_host,
                    const Context& context) const override;
  absl::Status Gather(const TensorView& indices, int64_t axis, const MutableTensorView& out,
                      const Context& context) const override;
  absl::Status GatherND(const TensorView& indices, int64_t batch_dims, const MutableTensorView& out,
                        const Context& context) const override;
  absl::Status Reduce(std::optional<std::span<const RowAddress>> rows, int64_t axis,
                      std::span<const ReduceOutput> outputs, const Context& context) const override;

  // GatherND without batch dimensions, where `rows` has the row that each tuple's first index
  // picks. The tuples have `depth` indices each, and have been checked.
  absl::Status GatherRows(std::span<const RowAddress> rows, std::span<const int64_t> tuples,
                          int64_t depth, const MutableTensorView& out,
                          const Context& context) const;

  // Moving the table into memory takes these two steps. `memory` has file_bytes(). ContinueIn
  // counts as a write. Afterwards this store may get only the updates that it has already reserved
  // room for.
  absl::Status ReadInto(const TableMemory& memory, const Context& context) const;
  std::shared_ptr<RowStore> ContinueIn(TableMemory memory) const;

 private:
  RowAddress AddressOfPatch(int64_t entry) const;

  Disk& disk_;
  const TableSchema* schema_ = nullptr;
  const Source source_;
  const RowCache::Table keys_;
  const std::shared_ptr<RowStore> patches_;
  int64_t patch_count_ = 0;
  std::vector<std::byte> zeros_;  // The one patch of all erased rows.

  // Maps a row's key to 0 for `zeros_`, or else to 1 + the row's number in `patches_`.
  std::shared_ptr<KeyIndex> patch_index_;
  Published<KeyIndex> published_patch_index_;
  std::atomic<int64_t> patch_index_bytes_ = 0;
};

}  // namespace embag
