#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "embag/kernels/context.h"
#include "embag/kernels/cuda/score_job.h"
#include "embag/kernels/pool.h"
#include "embag/kernels/row_reduce.h"
#include "server/engine/storage/host_memory.h"

namespace embag {

class DiskStore;
struct TableSchema;

// Its address stands for a missing row. No row has it, not even in a table of no bytes.
inline constexpr std::byte kNoRow{};

struct WriteCounts {
  int64_t all = 0;
  int64_t with_values = 0;  // The others write zeros.
};

// What a store begins with.
struct LoadedRows {
  TensorView tensor;  // The rows that this server holds. It points into `memory`.
  TableMemory memory;
  // `width` values of the pooling accumulator's type, or null if the file has no default row.
  TableMemory default_row;
  int64_t bytes = 0;                                   // The size of `memory` and `default_row`.
  HostMemory* host_memory = &HostMemory::Unlimited();  // For all that the table gains later.
};

// Holds one table's rows in the host's memory. It turns row numbers into addresses that its kernels
// can read, and writes rows. Subclasses keep the rows on a GPU or on disk.
//
// The const functions are thread-safe. The others are for one thread at a time, beside any readers.
class RowStore {
 public:
  struct RowWrite {
    std::byte* to = nullptr;
    std::span<const std::byte> from;  // On the host.
  };

  explicit RowStore(LoadedRows loaded)
      : RowStore(std::move(loaded), {.on_host = true, .page_bytes = 4096}) {}
  virtual ~RowStore() = default;

  // The loaded rows. The rows of inserted keys are stored elsewhere, and their numbers follow
  // these.
  const TensorView& tensor() const { return loaded_.tensor; }
  const void* default_row() const { return loaded_.default_row.get(); }
  int64_t loaded_rows() const { return rows_.rows; }
  int64_t row_bytes() const { return rows_.layout.row_bytes(); }
  // The memory that it takes.
  virtual int64_t bytes() const { return loaded_.bytes + spare_rows_ * row_bytes(); }
  HostMemory& memory() const { return *loaded_.host_memory; }
  // Whether the host's kernels read its rows.
  bool on_host() const { return on_host_; }
  // Not null if the rows must first be fetched from disk.
  virtual const DiskStore* on_disk() const { return nullptr; }
  // "cpu", "cuda:N" or "disk".
  virtual std::string device() const { return "cpu"; }
  // Called once, before it is served.
  virtual void SetSchema(const TableSchema& /*schema*/) {}

  // The rows that it has room for.
  int64_t capacity() const { return rows_.rows + spare_rows_; }

  // Fills `addresses`, with &kNoRow for a number that is no row. Returns whether all are rows.
  bool Locate(std::span<const int64_t> rows, std::span<RowAddress> addresses) const;

  // Makes room for this many rows in all.
  absl::Status Reserve(int64_t rows);
  // The number of a row that no key has. There must be room for it.
  int64_t TakeRow();
  void ReleaseRow(int64_t row) { released_.push_back(row); }

  // Takes over the rows of inserted keys from the store that this one replaces. It has none of its
  // own.
  void ShareSpareRowsOf(const RowStore& other);

  // Makes sure that these writes will not fail for lack of memory.
  virtual absl::Status ReserveWrites(const WriteCounts& /*rows*/, HostMemory& /*for_indexes*/) {
    return absl::OkStatus();
  }
  virtual absl::Status Write(std::span<const RowWrite> writes);
  // Lets the kernels read `rows` before they are written. `rows` must outlive the result.
  virtual absl::StatusOr<std::shared_ptr<const void>> Stage(std::span<const std::byte> rows);

  // These have the contracts of the functions of the same names in kernels/, and are UNAVAILABLE if
  // the device has failed. Pool takes the tasks of any tables on this store's device, and in
  // `on_host` the call's other tasks.
  virtual absl::Status Pool(std::span<const PoolTask> tasks, std::span<const PoolTask> on_host,
                            const Context& context) const;
  virtual absl::Status Gather(const TensorView& indices, int64_t axis, const MutableTensorView& out,
                              const Context& context) const;
  virtual absl::Status GatherND(const TensorView& indices, int64_t batch_dims,
                                const MutableTensorView& out, const Context& context) const;
  // Without `rows`, of all of tensor().
  virtual absl::Status Reduce(std::optional<std::span<const RowAddress>> rows, int64_t axis,
                              std::span<const ReduceOutput> outputs, const Context& context) const;
  // Only a store that is not on the host takes a job with a run.
  virtual absl::Status Score(std::span<const cuda::ScoreJob> jobs, const Context& context) const;

  // Host memory that Pool and the gathers fill more cheaply than other memory, or null.
  virtual std::shared_ptr<void> TakeOutputMemory(int64_t /*bytes*/) const { return nullptr; }

 protected:
  struct Traits {
    bool on_host;
    int64_t page_bytes;  // The least that is worth allocating.
  };

  RowStore(LoadedRows loaded, const Traits& traits);

  const LoadedRows& loaded() const { return loaded_; }

  virtual absl::StatusOr<TableMemory> Allocate(int64_t bytes);

 private:
  // A table of many gigabytes cannot be moved to make it longer, so it grows by chunks. The size
  // doubles with every fourth chunk. So at most a fifth of their memory is unused, and this many
  // chunks hold any table.
  using Chunks = std::array<TableMemory, 4 * 32>;
  struct ChunkPlace {
    int chunk;
    int64_t chunk_rows;
    int64_t row;
  };

  ChunkPlace PlaceOf(int64_t spare_row) const;

  const LoadedRows loaded_;
  const TableView rows_;
  const bool on_host_;
  const int first_chunk_shift_;
  std::unique_ptr<Chunks> chunks_;
  std::atomic<int64_t> spare_rows_ = 0;  // In the chunks. Raising it publishes them.
  int64_t spare_rows_taken_ = 0;
  std::vector<uint32_t> released_;  // Rows, loaded or spare, whose key was erased.
};

}  // namespace embag
