#include "server/engine/storage/disk/disk_store.h"

#include <algorithm>
#include <functional>
#include <utility>
#include <vector>

#include "embag/kernels/gather.h"
#include "embag/kernels/gather_nd.h"
#include "embag/kernels/status_macros.h"
#include "server/engine/storage/disk/row_stream.h"

namespace embag {
namespace {

std::shared_ptr<RowStore> NewEmptyStore(TensorView tensor, HostMemory& memory) {
  tensor.shape[0] = 0;
  return std::make_shared<RowStore>(
      LoadedRows{.tensor = std::move(tensor), .host_memory = &memory});
}

// Rows [first, first + count) of `tensor`, along its first axis.
template <class View>
View RowsOfTensor(View tensor, int64_t first, int64_t count) {
  const int64_t row_bytes = *ByteCount(tensor.dtype, tensor.shape) / tensor.shape[0];
  tensor.data = static_cast<std::byte*>(const_cast<void*>(tensor.data)) + first * row_bytes;
  tensor.shape[0] = count;
  return tensor;
}

// Gives the rows a range of keys in the cache. The keys serve as the rows' addresses.
LoadedRows AddToCache(LoadedRows loaded, RowCache& cache) {
  const TableView table = *AsTable(loaded.tensor);
  loaded.tensor.data =
      DiskStore::AddressOf(cache.AddTable(table.rows, table.layout.row_bytes()).first_key);
  return loaded;
}

bool IsEmpty(const MutableTensorView& tensor) { return *ElementCount(tensor.shape) == 0; }

}  // namespace

DiskStore::DiskStore(LoadedRows loaded, Source source, Disk& disk)
    : RowStore(AddToCache(std::move(loaded), disk.cache)),
      disk_(disk),
      source_(std::move(source)),
      keys_{KeyOf(static_cast<RowAddress>(tensor().data)), tensor().shape[0], row_bytes()},
      patches_(NewEmptyStore(tensor(), memory())) {}

DiskStore::~DiskStore() { disk_.cache.RemoveTable(keys_); }

int64_t DiskStore::bytes() const {
  return RowStore::bytes() + source_.bytes + patches_->bytes() + patch_index_bytes_;
}

int64_t DiskStore::FileOffsetOf(int64_t key) const {
  const Shard& shard = source_.shard;
  if (shard.count == 1) return source_.file->offset() + (key - keys_.first_key);
  const int64_t held = (key - keys_.first_key) / row_bytes();
  const auto* const file_rows = static_cast<const int64_t*>(source_.file_rows.get());
  const int64_t row = file_rows != nullptr ? file_rows[held] : held * shard.count + shard.index;
  return source_.file->offset() + row * row_bytes();
}

RowAddress DiskStore::AddressOfPatch(int64_t entry) const {
  const int64_t row = entry - 1;
  RowAddress address = zeros_.data();
  if (entry != 0) patches_->Locate({&row, 1}, {&address, 1});
  return address;
}

void DiskStore::Patch(std::span<RowAddress> rows) const {
  if (patch_index_bytes_ == 0) return;
  const std::shared_ptr<const KeyIndex> index = published_patch_index_.Get();
  for (size_t i = 0; i < rows.size(); ++i) {
    if (i + KeyIndex::kAhead < rows.size()) index->Prefetch(KeyOf(rows[i + KeyIndex::kAhead]));
    const int64_t entry = index->Find(KeyOf(rows[i]));
    if (entry != KeyIndex::kAbsent) rows[i] = AddressOfPatch(entry);
  }
}

absl::Status DiskStore::ReserveWrites(const WriteCounts& rows, HostMemory& for_indexes) {
  const int64_t entries =
      std::min(keys_.rows, rows.all + (patch_index_ ? patch_index_->size() : 0));
  if (entries > (patch_index_ ? patch_index_->capacity() : 0)) {
    if (zeros_.empty()) zeros_.resize(row_bytes());
    // Calls that have the old index read the rows that it lacks from their overlays.
    EMBAG_ASSIGN_OR_RETURN(patch_index_, KeyIndex::Create(entries + entries / 4, for_indexes,
                                                          /*keys_of=*/patch_index_.get()));
    published_patch_index_.Set(patch_index_);
    patch_index_bytes_ = patch_index_->bytes();
  }
  return patches_->Reserve(std::min(keys_.rows, patch_count_ + rows.with_values));
}

absl::Status DiskStore::Write(std::span<const RowWrite> writes) {
  for (const RowWrite& write : writes) {
    RowAddress to = write.to;
    if (IsInFile(to)) {
      int64_t entry = patch_index_->Find(KeyOf(to));
      if (entry <= 0) {
        if (entry == 0) patch_index_->Erase(KeyOf(to));
        entry = std::ranges::equal(write.from, zeros_) ? 0 : ++patch_count_;
        patch_index_->Insert(KeyOf(to), entry);
      }
      if (entry == 0) continue;
      to = AddressOfPatch(entry);
    }
    std::ranges::copy(write.from, const_cast<std::byte*>(to));
  }
  return absl::OkStatus();
}

absl::Status DiskStore::Pool(std::span<const PoolTask> tasks, std::span<const PoolTask> on_host,
                             const Context& context) const {
  embag::Pool(on_host, context);
  for (const PoolTask& task : tasks) {
    RowStream rows(*this, FetchMode::kLookup, context, task.bags.rows);
    PoolStreamed(task, std::bind_front(&RowStream::Rows, &rows), rows.context());
    EMBAG_RETURN_IF_ERROR(rows.status());
  }
  return absl::OkStatus();
}

absl::Status DiskStore::Gather(const TensorView& indices, int64_t axis,
                               const MutableTensorView& out, const Context& context) const {
  if (IsEmpty(out)) return absl::OkStatus();
  return RowStream(*this, FetchMode::kScan, context)
      .ForEachBlock([&](int64_t first, const TensorView& block) {
        return embag::Gather(block, indices, axis, RowsOfTensor(out, first, block.shape[0]));
      });
}

absl::Status DiskStore::GatherND(const TensorView& indices, int64_t batch_dims,
                                 const MutableTensorView& out, const Context& context) const {
  if (IsEmpty(out)) return absl::OkStatus();
  return RowStream(*this, FetchMode::kScan, context)
      .ForEachBlock([&](int64_t first, const TensorView& block) {
        return embag::GatherND(block, RowsOfTensor(indices, first, block.shape[0]), batch_dims,
                               RowsOfTensor(out, first, block.shape[0]));
      });
}

absl::Status DiskStore::GatherRows(std::span<const RowAddress> rows,
                                   std::span<const int64_t> tuples, int64_t depth,
                                   const MutableTensorView& out, const Context& context) const {
  if (IsEmpty(out)) return absl::OkStatus();
  MutableTensorView slices{out.data, out.dtype, {std::ssize(rows)}};
  slices.shape.insert(slices.shape.end(), tensor().shape.begin() + depth, tensor().shape.end());
  std::vector<int64_t> within_block;
  return RowStream(*this, FetchMode::kLookup, context, rows)
      .ForEachBlock([&](int64_t first, const TensorView& block) {
        const int64_t count = block.shape[0];
        const std::span own = tuples.subspan(first * depth, count * depth);
        within_block.assign(own.begin(), own.end());
        for (int64_t i = 0; i < count; ++i) within_block[i * depth] = i;
        return embag::GatherND(block, ViewOf(within_block.data(), {count, depth}), 0,
                               RowsOfTensor(slices, first, count));
      });
}

absl::Status DiskStore::Reduce(std::optional<std::span<const RowAddress>> rows, int64_t axis,
                               std::span<const ReduceOutput> outputs,
                               const Context& context) const {
  if (rows && std::ranges::none_of(*rows, [&](RowAddress row) { return IsInFile(row); })) {
    return RowReduce(tensor(), *rows, axis, outputs, context);
  }
  RowStream stream(*this, FetchMode::kScan, context, rows);
  TensorView picked = tensor();
  picked.shape[0] = stream.size();
  EMBAG_RETURN_IF_ERROR(RowReduceStreamed(picked, std::bind_front(&RowStream::Rows, &stream), axis,
                                          outputs, stream.context()));
  return stream.status();
}

absl::Status DiskStore::ReadInto(const TableMemory& memory, const Context& context) const {
  return RowStream(*this, FetchMode::kFileOnly, context)
      .ForEachBlock([&](int64_t first, const TensorView& block) {
        std::copy_n(static_cast<RowAddress>(block.data), block.shape[0] * row_bytes(),
                    static_cast<std::byte*>(memory.get()) + first * row_bytes());
        return absl::OkStatus();
      });
}

std::shared_ptr<RowStore> DiskStore::ContinueIn(TableMemory memory) const {
  auto* const rows = static_cast<std::byte*>(memory.get());
  const auto apply_patch = [&](int64_t key, int64_t entry) {
    std::copy_n(AddressOfPatch(entry), row_bytes(), rows + (key - keys_.first_key));
    return true;
  };
  if (patch_index_ != nullptr) patch_index_->ForEach(apply_patch);
  LoadedRows moved = loaded();
  moved.tensor.data = rows;
  moved.memory = std::move(memory);
  moved.bytes += file_bytes();
  std::shared_ptr<RowStore> store = std::make_shared<RowStore>(std::move(moved));
  store->ShareSpareRowsOf(*this);
  return store;
}

}  // namespace embag
