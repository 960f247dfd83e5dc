#include "server/engine/storage/row_store.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "embag/kernels/gather.h"
#include "embag/kernels/gather_nd.h"
#include "embag/kernels/status_macros.h"

namespace embag {

RowStore::RowStore(LoadedRows loaded, const Traits& traits)
    : loaded_(std::move(loaded)),
      rows_(loaded_.tensor.shape.empty() ? TableView{} : *AsTable(loaded_.tensor)),
      on_host_(traits.on_host),
      first_chunk_shift_(std::bit_width(static_cast<uint64_t>(traits.page_bytes - 1) /
                                        std::max<int64_t>(rows_.layout.row_bytes(), 1))) {}

RowStore::ChunkPlace RowStore::PlaceOf(int64_t spare_row) const {
  // The three highest bits of this are 4 to 7, and pick a chunk among the four of one size.
  const uint64_t position = spare_row + (int64_t{4} << first_chunk_shift_);
  const int shift = static_cast<int>(std::bit_width(position)) - 3;
  const int64_t chunk_rows = int64_t{1} << shift;
  return {4 * (shift - first_chunk_shift_) + static_cast<int>(position >> shift) - 4, chunk_rows,
          static_cast<int64_t>(position) & (chunk_rows - 1)};
}

bool RowStore::Locate(std::span<const int64_t> rows, std::span<RowAddress> addresses) const {
  if (ResolveRows(rows_, rows, addresses)) return true;
  const int64_t row_bytes = rows_.layout.row_bytes();
  const int64_t all_rows = capacity();
  bool found_all = true;
  for (size_t i = 0; i < rows.size(); ++i) {
    if (rows[i] < 0 || rows[i] >= all_rows) {
      addresses[i] = &kNoRow;
      found_all = false;
    } else if (rows[i] < rows_.rows) {
      addresses[i] = rows_.data + rows[i] * row_bytes;
    } else {
      const ChunkPlace place = PlaceOf(rows[i] - rows_.rows);
      addresses[i] = static_cast<RowAddress>((*chunks_)[place.chunk].get()) + place.row * row_bytes;
    }
  }
  return found_all;
}

absl::Status RowStore::Reserve(int64_t rows) {
  std::vector<ChunkPlace> added;
  int64_t added_rows = 0;
  while (rows_.rows + spare_rows_ + added_rows < rows) {
    added_rows += added.emplace_back(PlaceOf(spare_rows_ + added_rows)).chunk_rows;
  }
  if (added.empty()) return absl::OkStatus();
  // One allocation, so that the whole amount is checked against the memory that is left.
  const int64_t row_bytes = rows_.layout.row_bytes();
  EMBAG_ASSIGN_OR_RETURN(const TableMemory memory, Allocate(added_rows * row_bytes));
  if (chunks_ == nullptr) chunks_ = std::make_unique<Chunks>();
  auto* next = static_cast<std::byte*>(memory.get());
  for (const ChunkPlace& place : added) {
    (*chunks_)[place.chunk] = {memory, std::exchange(next, next + place.chunk_rows * row_bytes)};
  }
  spare_rows_ += added_rows;
  return absl::OkStatus();
}

void RowStore::ShareSpareRowsOf(const RowStore& other) {
  if (other.chunks_ != nullptr) chunks_ = std::make_unique<Chunks>(*other.chunks_);
  spare_rows_ = other.spare_rows_.load();
  spare_rows_taken_ = other.spare_rows_taken_;
  released_ = other.released_;
}

int64_t RowStore::TakeRow() {
  if (released_.empty()) return rows_.rows + spare_rows_taken_++;
  const int64_t row = released_.back();
  released_.pop_back();
  return row;
}

absl::StatusOr<TableMemory> RowStore::Allocate(int64_t bytes) {
  return memory().AllocateForUpdates(bytes);
}

absl::Status RowStore::Write(std::span<const RowWrite> writes) {
  for (const RowWrite& write : writes) std::ranges::copy(write.from, write.to);
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<const void>> RowStore::Stage(std::span<const std::byte> rows) {
  return std::shared_ptr<const void>(TableMemory(), rows.data());
}

absl::Status RowStore::Pool(std::span<const PoolTask> tasks, std::span<const PoolTask> on_host,
                            const Context& context) const {
  embag::Pool(tasks, context);
  embag::Pool(on_host, context);
  return absl::OkStatus();
}

absl::Status RowStore::Gather(const TensorView& indices, int64_t axis, const MutableTensorView& out,
                              const Context& context) const {
  return embag::Gather(tensor(), indices, axis, out, context);
}

absl::Status RowStore::GatherND(const TensorView& indices, int64_t batch_dims,
                                const MutableTensorView& out, const Context& context) const {
  return embag::GatherND(tensor(), indices, batch_dims, out, context);
}

absl::Status RowStore::Reduce(std::optional<std::span<const RowAddress>> rows, int64_t axis,
                              std::span<const ReduceOutput> outputs, const Context& context) const {
  return rows ? RowReduce(tensor(), *rows, axis, outputs, context)
              : RowReduce(tensor(), axis, outputs, context);
}

absl::Status RowStore::Score(std::span<const cuda::ScoreJob> jobs, const Context& context) const {
  for (const cuda::ScoreJob& job : jobs) {
    if (job.k == 0) {
      embag::Score(job.task, job.out, job.stride, context);
    } else {
      std::ranges::move(TopK(job.task, job.k, job.is_excluded, context), job.matches.begin());
    }
  }
  return absl::OkStatus();
}

}  // namespace embag
