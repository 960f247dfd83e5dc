#include "server/engine/storage/disk/row_fetch.h"

#include <algorithm>
#include <array>
#include <utility>

namespace embag {
namespace {

// So that a row after it is aligned for any type.
int64_t Aligned(int64_t bytes) { return RoundUp(bytes, 8); }

}  // namespace

void RowFetch::AddFrom(const DiskStore& table, std::span<RowAddress> rows) {
  if (must_stream_) return;
  disk_ = &table.disk();
  const bool uses_cache = mode_ == FetchMode::kLookup || mode_ == FetchMode::kLargeLookup;
  if (uses_cache && pin_ == nullptr) pin_ = disk_->cache.NewPin();
  if (mode_ != FetchMode::kFileOnly) table.Patch(rows);
  Part& part = parts_.emplace_back(Part{&table, rows});

  constexpr size_t kBlock = RowCache::kMostKeys;
  // NOLINTBEGIN(*-member-init): each is filled as far as it is read.
  std::array<int64_t, kBlock> keys;
  std::array<RowAddress*, kBlock> addresses;
  std::array<RowAddress, kBlock> cached;
  // NOLINTEND(*-member-init)
  for (auto next = rows.begin(); next != rows.end();) {
    size_t count = 0;
    for (; next != rows.end() && count < kBlock; ++next) {
      keys[count] = DiskStore::KeyOf(*next);
      addresses[count] = &*next;
      count += table.IsInFile(*next) ? 1 : 0;
    }
    if (uses_cache) disk_->cache.Find(pin_, std::span(keys).first(count), cached);
    const int64_t missed_before = std::ssize(misses_);
    for (size_t i = 0; i < count; ++i) {
      if (uses_cache && cached[i] != nullptr) {
        *addresses[i] = cached[i];
      } else {
        misses_.push_back({keys[i], addresses[i], &table});
      }
    }
    const int64_t missed = std::ssize(misses_) - missed_before;
    part.hits += static_cast<int64_t>(count) - missed;
    part.misses += missed;
    missed_bytes_ += missed * Aligned(table.row_bytes());
    if (std::ssize(misses_) > kMostRows || missed_bytes_ > kMostBytes) return GiveUp();
  }
}

void RowFetch::AddScan(const RowStore& store) {
  if (store.on_disk() == nullptr) return;
  disk_ = &store.on_disk()->disk();
  GiveUp();
}

// A pin that lasted for a long call would keep the cache from reusing any memory.
void RowFetch::GiveUp() {
  for (const Part& part : std::exchange(parts_, {})) {
    for (RowAddress& row : part.rows) {
      if (const int64_t key = disk_->cache.KeyOf(row); key >= 0) row = DiskStore::AddressOf(key);
    }
  }
  pin_ = nullptr;
  misses_ = std::vector<Miss>();
  missed_bytes_ = 0;
  must_stream_ = true;
}

int64_t RowFetch::bytes() const {
  constexpr int64_t kPerRow = 2 * sizeof(Miss) + sizeof(ReadBatch::Piece) + sizeof(RowCache::Row);
  return missed_bytes_ + kPerRow * std::ssize(misses_);
}

absl::Status RowFetch::Start(Waiter waiter, Waiter::Clock::time_point deadline) {
  if (!std::ranges::is_sorted(misses_, {}, &Miss::key)) std::ranges::sort(misses_, {}, &Miss::key);
  memory_ = std::shared_ptr<std::byte[]>(new std::byte[missed_bytes_]);
  ReadBatch batch{.memory = memory_};
  batch.pieces.reserve(misses_.size());
  rows_read_.reserve(misses_.size());
  std::byte* next = memory_.get();
  for (const auto& [key, address, table] : misses_) {
    if (rows_read_.empty() || rows_read_.back().key != key) {
      const std::shared_ptr<TableFile>& file = table->source().file;
      if (batch.files.empty() || batch.files.back() != file) batch.files.push_back(file);
      const int64_t offset = table->FileOffsetOf(key);
      const int64_t bytes = table->row_bytes();
      for (int64_t done = 0; done < bytes; done += ReadBatch::kMostPieceBytes) {
        const size_t length = std::min(bytes - done, ReadBatch::kMostPieceBytes);
        batch.pieces.push_back({file.get(), offset + done, {next + done, length}});
      }
      rows_read_.push_back({key, {next, static_cast<size_t>(bytes)}});
      next += Aligned(bytes);
    }
    *address = rows_read_.back().bytes.data();
  }
  if (next - memory_.get() > disk_->cache.limit_bytes() && mode_ == FetchMode::kLookup) {
    mode_ = FetchMode::kLargeLookup;
  }
  return disk_->reader.Read(std::move(batch), std::move(waiter), deadline);
}

void RowFetch::CountAndOffer() {
  if (pin_ == nullptr) return;
  for (const Part& part : parts_) {
    if (part.hits != 0) disk_->cache.CountUses(part.rows);
    TableUsage& usage = part.table->usage();
    usage.cache_hits.Add(part.hits);
    usage.cache_misses.Add(part.misses);
  }
  if (mode_ == FetchMode::kLookup && !rows_read_.empty()) disk_->cache.Offer(rows_read_);
}

}  // namespace embag
