#include "server/engine/load/table_reader.h"

#include <algorithm>
#include <cstring>
#include <memory>
#include <utility>

#include "common/base/annotate.h"
#include "embag/kernels/element/host_device.h"
#include "embag/kernels/pool.h"
#include "embag/kernels/status_macros.h"
#include "server/engine/load/value_summary.h"
#include "server/engine/storage/gpu_store.h"

namespace embag {
namespace {

// Two huge pages, and still in the cache when its turn comes to be hashed.
constexpr int64_t kPieceBytes = 4 << 20;

std::span<int64_t> AsKeys(std::span<std::byte> block) {
  return {reinterpret_cast<int64_t*>(block.data()), block.size() / sizeof(int64_t)};
}

// Moves the rows that the table holds to the front of `block`, and returns them.
std::span<std::byte> KeepHeldRows(const TablePlan& plan, const Shard& shard, int64_t first_row,
                                  int64_t row_bytes, std::span<std::byte> block) {
  if (shard.count == 1 || plan.tensor.shape.empty()) return block;
  size_t kept = 0;
  int64_t row = first_row;
  for (size_t at = 0; at < block.size(); at += row_bytes, ++row) {
    if (plan.keys ? !plan.held_rows[row] : shard.OwnerOfRow(row) != shard.index) continue;
    std::memmove(&block[kept], &block[at], row_bytes);
    kept += row_bytes;
  }
  return block.first(kept);
}

// The values of `source`, which are `stored`, as `Value`s.
template <class Value>
std::vector<std::byte> ConvertRow(const StoredTensor& source, std::span<const uint8_t> stored) {
  std::vector<std::byte> row(source.shape[0] * sizeof(Value));
  VisitDataType(source.dtype, [&]<class T>(T) {
    for (int64_t i = 0; i < source.shape[0]; ++i) {
      const auto value = Convert<Value>(LoadUnaligned<T>(&stored[i * sizeof(T)]));
      std::memcpy(&row[i * sizeof value], &value, sizeof value);
    }
  });
  return row;
}

std::shared_ptr<RowIndex> IndexWithoutKeys(const TablePlan& plan, int64_t rows) {
  const std::optional<IdMapping> modulo = plan.settings.modulo();
  if (!modulo || rows == 0) return std::make_shared<IdentityIndex>();
  return std::make_shared<ModuloIndex>(*modulo, rows);
}

}  // namespace

absl::Status TakeShare(const Shard& shard, const std::stop_token& stop, TablePlan& plan) {
  if (shard.count == 1 || plan.tensor.shape.empty()) return absl::OkStatus();
  int64_t& rows = plan.tensor.shape[0];
  if (!plan.keys) {
    rows = shard.RowsHeld(rows);
    return absl::OkStatus();
  }
  rows = 0;
  const auto mark = [&](int64_t /*first_row*/, std::span<std::byte> block) {
    for (const int64_t key : AsKeys(block)) {
      const bool held = shard.OwnerOfKey(key) == shard.index;
      plan.held_rows.push_back(held);
      rows += held ? 1 : 0;
    }
    return absl::OkStatus();
  };
  EMBAG_RETURN_IF_ERROR(plan.keys->ForEachBlock(mark, stop).status());
  plan.key_text_bytes = 0;
  const auto measure = [&](int64_t key, std::string_view text) {
    if (shard.OwnerOfKey(key) == shard.index) plan.key_text_bytes += 4 + std::ssize(text);
    return true;
  };
  return plan.key_text ? plan.key_text->ForEachKeyText(measure, stop).status() : absl::OkStatus();
}

TableReader::TableReader(const TablePlan& plan, const TableStorage& storage,
                         const LoadOptions& options,
                         const std::function<void(int64_t)>& count_bytes)
    : plan_(plan),
      storage_(storage),
      shard_(options.shard.value_or(Shard{})),
      stop_(options.stop),
      count_bytes_(count_bytes) {
  LoadedRows loaded{plan.tensor, storage.values, plan.default_row ? storage.default_row : nullptr,
                    (storage.file ? 0 : ValueBytes(plan)) + DefaultRowBytes(plan)};
  loaded.tensor.data = storage.values.get();
  if (options.disk != nullptr) loaded.host_memory = &options.disk->memory;
  if (storage.file) {
    table_.store = std::make_shared<DiskStore>(std::move(loaded), *storage.file, *options.disk);
  } else if (storage.gpu != nullptr) {
    table_.store = NewGpuStore(std::move(loaded), *storage.gpu);
  } else {
    table_.store = std::make_shared<RowStore>(std::move(loaded));
  }
  if (SkipsValues()) hashes_.values = *plan.values.xxh3;
  table_.rows = plan.tensor.shape.empty() ? 1 : plan.tensor.shape[0];
  table_.least_row_bytes = storage.least_row_bytes;
  if (!plan.keys) table_.index = IndexWithoutKeys(plan, table_.rows);
}

void TableReader::AddJobs(std::vector<LoadJob>& serial, std::vector<LoadJob>& pieces) {
  if (plan_.default_row) serial.emplace_back([this] { return ReadDefaultRow(); });
  if (plan_.keys) serial.emplace_back([this] { return ReadKeys(); });
  if (SkipsValues()) return;
  if (storage_.file || !table_.store->on_host() || shard_.count != 1 ||
      plan_.values.stored->bytes == 0) {
    serial.emplace_back([this] { return CopyValues(); });
    return;
  }
  // A column-major tensor takes a read for each column of each piece.
  const int64_t piece_bytes = plan_.values.stored->column_major ? 16 * kPieceBytes : kPieceBytes;
  piece_rows_ = std::max<int64_t>(piece_bytes / plan_.values.stored->row_bytes(), 1);
  is_read_.resize(DivideUp(table_.rows, piece_rows_));
  for (size_t i = 0; i < is_read_.size(); ++i)
    pieces.emplace_back([this, i] { return ReadPiece(i); });
}

int64_t TableReader::bytes_to_read() const {
  return (SkipsValues() ? 0 : plan_.values.stored->bytes) +
         (plan_.keys ? plan_.keys->stored->bytes : 0);
}

TableSchema TableReader::Schema() const {
  TableSchema schema = plan_.Schema();
  schema.file_hash = hashes_.values;
  if (!SkipsValues()) schema.values = summary_;
  return schema;
}

absl::Status TableReader::ReadDefaultRow() {
  const TensorSource& source = *plan_.default_row;
  std::vector<uint8_t> stored(source.stored->bytes);
  EMBAG_RETURN_IF_ERROR(source.ReadInto(stored.data(), stop_).status());
  AddToSummary(
      {Summarize(source, Encoding::kPlain, std::as_bytes(std::span(stored))).has_non_finite});
  const auto as = [&](DataType type) {
    return (type == DataType::kFloat64 ? ConvertRow<double> : ConvertRow<float>)(*source.stored,
                                                                                 stored);
  };
  Hasher hasher;
  hasher.Add(as(plan_.tensor.dtype));
  hashes_.default_row = hasher.hash();
  const std::vector<std::byte> row = as(PoolAccumulator(AsTable(plan_.tensor)->layout));
  const RowStore::RowWrite write{static_cast<std::byte*>(storage_.default_row.get()), row};
  return Annotate(source.Where(), table_.store->Write({&write, 1}));
}

// The index keeps the only copy of the keys.
absl::Status TableReader::ReadKeys() {
  table_.index = std::make_shared<KeyIndex>(table_.rows, storage_.key_index);
  const auto append = [&](int64_t first_row, std::span<std::byte> block) {
    count_bytes_(std::ssize(block));
    const absl::Status status = table_.keys().Append(
        AsKeys(KeepHeldRows(plan_, shard_, first_row, sizeof(int64_t), block)));
    return shard_.count == 1 ? status : Annotate("in this shard's share", status);
  };
  EMBAG_ASSIGN_OR_RETURN(hashes_.keys, plan_.keys->ForEachBlock(append, stop_));
  if (!plan_.key_text) return absl::OkStatus();
  table_.key_texts =
      std::make_shared<KeyTexts>(table_.rows, plan_.key_text_bytes, storage_.key_text);
  const auto keep = [&](int64_t key, std::string_view text) {
    if (shard_.OwnerOfKey(key) != shard_.index) return true;
    const int64_t row = table_.keys().Find(key);
    return row != KeyIndex::kAbsent && table_.key_texts->AddLoaded(row, text);
  };
  return plan_.key_text->ForEachKeyText(keep, stop_).status();
}

// For rows that cannot be read straight into their place, and those that stay in the file.
absl::Status TableReader::CopyValues() {
  auto* out = static_cast<std::byte*>(storage_.values.get());
  const auto copy = [&](int64_t first_row, std::span<std::byte> block) {
    count_bytes_(std::ssize(block));
    AddToSummary(Summarize(plan_.values, plan_.tensor.encoding, block));
    if (storage_.file) {
      storage_.file->file->AddToChecksums(block);
      return absl::OkStatus();
    }
    block = KeepHeldRows(plan_, shard_, first_row, plan_.values.stored->row_bytes(), block);
    const RowStore::RowWrite write{std::exchange(out, out + block.size()), block};
    return table_.store->Write({&write, 1});
  };
  EMBAG_ASSIGN_OR_RETURN(hashes_.values, plan_.values.ForEachBlock(copy, stop_));
  return absl::OkStatus();
}

void TableReader::AddToSummary(const ValueSummary& more) {
  const std::lock_guard lock(mutex_);
  summary_.Add(more);
}

std::span<std::byte> TableReader::Piece(size_t piece) const {
  const int64_t row_bytes = plan_.values.stored->row_bytes();
  const int64_t first = static_cast<int64_t>(piece) * piece_rows_;
  return {static_cast<std::byte*>(storage_.values.get()) + first * row_bytes,
          static_cast<size_t>(std::min(piece_rows_, table_.rows - first) * row_bytes)};
}

absl::Status TableReader::ReadPiece(size_t piece) {
  std::unique_lock lock(mutex_);
  const bool is_next = piece == next_to_hash_;
  lock.unlock();
  if (piece == 0) hasher_.emplace();
  const TensorSource& source = plan_.values;
  const Encoding encoding = plan_.tensor.encoding;
  ValueSummary summary;
  const auto visit = [&](std::span<const std::byte> chunk) {
    if (is_next) hasher_->Add(chunk);
    if (encoding == Encoding::kPlain) summary.Add(Summarize(source, encoding, chunk));
  };
  EMBAG_RETURN_IF_ERROR(source.file->ReadRows(
      *source.stored, static_cast<int64_t>(piece) * piece_rows_, Piece(piece), visit, stop_));
  // A chunk may end inside a row, so quantised rows are summarised here. That reads only their
  // scale and bias.
  if (encoding != Encoding::kPlain) summary = Summarize(source, encoding, Piece(piece));
  AddToSummary(summary);
  count_bytes_(std::ssize(Piece(piece)));

  lock.lock();
  is_read_[piece] = true;
  if (piece != next_to_hash_) return absl::OkStatus();  // The thread that gets there will hash it.
  for (next_to_hash_ += is_next ? 1 : 0; next_to_hash_ < is_read_.size(); ++next_to_hash_) {
    if (!is_read_[next_to_hash_]) return absl::OkStatus();
    const std::span<const std::byte> bytes = Piece(next_to_hash_);
    lock.unlock();
    hasher_->Add(bytes);
    lock.lock();
  }
  EMBAG_ASSIGN_OR_RETURN(hashes_.values, source.Verify(std::exchange(hasher_, {})->hash()));
  return absl::OkStatus();
}

}  // namespace embag
