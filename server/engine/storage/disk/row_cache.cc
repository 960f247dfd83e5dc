#include "server/engine/storage/disk/row_cache.h"

#include <algorithm>
#include <array>
#include <bit>
#include <chrono>
#include <new>
#include <thread>
#include <utility>

namespace embag {
namespace {

// With these, the hit rate is closest to that of the best fixed set of rows; see
// tests/bench/cache_bench.cc.
constexpr uint64_t kMissesToEnter = 3;
constexpr uint8_t kMostUses = 7;

constexpr int64_t kBytesAhead = 4096;

// No process has memory there, so a key can stand in for the address of a row that is on disk.
constexpr int64_t kFirstKey = int64_t{1} << 62;

int64_t IndexBytes(int64_t rows) { return KeyIndex::BytesFor(rows) + MissCounts::BytesFor(rows); }

// Keeps a count odd while it lasts, as the writer of a sequence lock does.
class Erasing {
 public:
  explicit Erasing(std::atomic<uint64_t>& count) : count_(count) { ++count_; }
  Erasing(const Erasing&) = delete;
  ~Erasing() { ++count_; }

 private:
  std::atomic<uint64_t>& count_;
};

}  // namespace

// A dropped segment may still be read by calls that pinned its epoch or an earlier one. Each epoch
// keeps the next alive, so all those pins keep the segment alive.
struct RowCache::Epoch {
  std::shared_ptr<const KeyIndex> index;
  std::vector<std::shared_ptr<std::byte>> dropped;
  std::shared_ptr<const Epoch> next;
};

// The header of a cached row. The row's bytes follow it.
struct RowCache::Entry {
  RowAddress row() const { return reinterpret_cast<RowAddress>(this + 1); }

  int64_t key;
  uint32_t row_bytes;
  mutable std::atomic<uint8_t> uses;  // Threads may lose each other's counts.
};

RowCache::RowCache(const HostMemory& memory, int64_t most_bytes)
    : memory_(memory),
      most_bytes_(std::min(most_bytes, memory.limit_bytes())),
      segments_(most_bytes_),
      unit_shift_(std::max<int>(3, std::bit_width(static_cast<uint64_t>(most_bytes_)) - 31)),
      index_(KeyIndex::Create(0).value()),
      next_key_(kFirstKey) {
  BeginEpoch();
}

void RowCache::Find(const Pin& pin, std::span<const int64_t> keys,
                    std::span<RowAddress> rows) const {
  const RowAddress first_row = segments_.start() + sizeof(Entry);
  const uint64_t erasures = erasures_.load(std::memory_order_acquire);
  std::array<int64_t, kMostKeys> places;  // NOLINT(*-member-init)
  pin->index->FindRows(keys, places);
  for (size_t i = 0, shift = unit_shift_; i < keys.size(); ++i) {
    rows[i] = places[i] == KeyIndex::kAbsent ? nullptr : first_row + (places[i] << shift);
  }
  if (erasures % 2 == 0 && erasures == erasures_.load(std::memory_order_relaxed)) return;
  // Keys were erased meanwhile, so a key may have found the previous row of a reused slot. Checking
  // on every Find would cost a memory access for each row.
  for (size_t i = 0; i < keys.size(); ++i) {
    if (KeyOf(rows[i]) != keys[i]) rows[i] = nullptr;
  }
}

void RowCache::CountUses(std::span<const RowAddress> rows) const {
  constexpr size_t kAhead = 16;
  for (size_t i = 0; i < rows.size(); ++i) {
    __builtin_prefetch(reinterpret_cast<const void*>(
        reinterpret_cast<uintptr_t>(rows[std::min(i + kAhead, rows.size() - 1)]) - 1));
    if (!segments_.Contains(rows[i])) continue;
    // The hottest rows are never written to, so their lines stay in every core's cache.
    std::atomic<uint8_t>& uses = reinterpret_cast<const Entry*>(rows[i])[-1].uses;
    const uint8_t before = uses.load(std::memory_order_relaxed);
    if (before < kMostUses) uses.store(before + 1, std::memory_order_relaxed);
  }
}

int64_t RowCache::KeyOf(RowAddress row) const {
  return segments_.Contains(row) ? reinterpret_cast<const Entry*>(row)[-1].key : -1;
}

void RowCache::Offer(std::span<const Row> rows) {
  const std::unique_lock lock(writing_, std::try_to_lock);
  if (!lock) return;
  for (const Row& row : rows) {
    if (!IsFull() || misses_.Add(row.key) >= kMissesToEnter) Admit(row, 0);
  }
}

void RowCache::Insert(std::span<const Row> rows) {
  const std::lock_guard lock(writing_);
  for (const Row& row : rows) {
    // These rows have had no hits yet. The high count makes them outlast the old version's rows.
    while (!Admit(row, kMostUses) && segments_.used_bytes() > LogBytes()) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
  }
}

int64_t RowCache::EntryBytes(int64_t row_bytes) const {
  return (((int64_t{sizeof(Entry)} + row_bytes - 1) >> unit_shift_) + 1) << unit_shift_;
}

int64_t RowCache::PlaceOf(const Entry& entry) const {
  return (reinterpret_cast<RowAddress>(&entry) - segments_.start()) >> unit_shift_;
}

void RowCache::ForEachEntry(const Segment& segment, const auto& visit) const {
  const auto take = [&](int64_t& at) -> const Entry& {
    const Entry& entry = *reinterpret_cast<const Entry*>(segment.memory.get() + at);
    at += EntryBytes(entry.row_bytes);
    return entry;
  };
  for (int64_t at = 0, ahead = 0; at < segment.used_bytes;) {
    while (ahead < std::min(at + kBytesAhead, segment.used_bytes))
      index_->Prefetch(take(ahead).key);
    visit(take(at));
  }
}

// Some segments stay spare. Kept rows move there while calls still read the dropped segments.
int64_t RowCache::MostSegments() const {
  const int64_t fitting = (limit_bytes() - index_bytes_) / segments_.segment_bytes();
  return fitting - std::max<int64_t>(fitting / 64, 1);
}

bool RowCache::IsFull() const {
  if (index_->size() >= most_rows_) return true;
  return std::ssize(log_) >= MostSegments() && dead_bytes_ < segments_.segment_bytes();
}

bool RowCache::Append(const Row& row, uint8_t uses) {
  const int64_t bytes = EntryBytes(std::ssize(row.bytes));
  if (log_.empty() || log_.back().used_bytes + bytes > segments_.segment_bytes()) {
    if (used_bytes() + segments_.segment_bytes() > limit_bytes()) return false;
    log_.push_back({segments_.Take()});
  }
  std::byte* const place = log_.back().memory.get() + log_.back().used_bytes;
  log_.back().used_bytes += bytes;
  const Entry& entry = *new (place) Entry{row.key, static_cast<uint32_t>(row.bytes.size()), uses};
  std::ranges::copy(row.bytes, place + sizeof entry);
  index_->Insert(row.key, PlaceOf(entry));
  rows_.store(index_->size(), std::memory_order_relaxed);
  return true;
}

// False if there is no room until some pins have gone.
bool RowCache::Admit(const Row& row, uint8_t uses) {
  const int64_t segment_bytes = segments_.segment_bytes();
  const int64_t bytes = EntryBytes(std::ssize(row.bytes));
  if (bytes > segment_bytes || index_->Find(row.key) != KeyIndex::kAbsent) return true;
  while (true) {
    const bool fits = !log_.empty() && log_.back().used_bytes + bytes <= segment_bytes;
    if (index_->size() < most_rows_ && (fits || std::ssize(log_) < MostSegments())) {
      return Append(row, uses);
    }
    if (log_.empty() || used_bytes() + segment_bytes > limit_bytes()) return false;
    DropOldestSegment(IsFull() ? Keep::kUsed : Keep::kAll);
    BeginEpoch();
  }
}

void RowCache::DropOldestSegment(Keep keep) {
  const Segment oldest = log_.front();
  current_->dropped.push_back(oldest.memory);
  log_.pop_front();
  const Erasing erasing(erasures_);
  ForEachEntry(oldest, [&](const Entry& entry) {
    if (index_->Find(entry.key) == KeyIndex::kAbsent) {
      dead_bytes_ -= EntryBytes(entry.row_bytes);
      return;
    }
    index_->Erase(entry.key);
    const int uses = entry.uses.load(std::memory_order_relaxed) - (keep == Keep::kUsed ? 1 : 0);
    if (keep != Keep::kNone && uses >= 0) Append({entry.key, {entry.row(), entry.row_bytes}}, uses);
  });
  rows_ = index_->size();
}

void RowCache::BeginEpoch() {
  const auto next = std::make_shared<Epoch>(Epoch{index_});
  if (current_ != nullptr) current_->next = next;
  current_ = next;
  epoch_.Set(next);
}

RowCache::Table RowCache::AddTable(int64_t rows, int64_t row_bytes) {
  std::unique_lock lock(writing_);
  const Table table{std::exchange(next_key_, next_key_ + (rows * row_bytes / 64 + 1) * 64), rows,
                    row_bytes};
  ++tables_;
  table_rows_ += rows;
  table_entry_bytes_ += rows * EntryBytes(row_bytes);
  return table;
}

void RowCache::RemoveTable(const Table& table) {
  const std::lock_guard lock(writing_);
  --tables_;
  table_rows_ -= table.rows;
  table_entry_bytes_ -= table.rows * EntryBytes(table.row_bytes);
  const Erasing erasing(erasures_);
  for (const Segment& segment : log_) {
    ForEachEntry(segment, [&](const Entry& entry) {
      if (!table.Has(entry.key)) return;
      index_->Erase(entry.key);
      dead_bytes_ += EntryBytes(entry.row_bytes);
    });
  }
  rows_ = index_->size();
}

std::vector<int64_t> RowCache::HotRows(const Table& table) {
  const std::lock_guard lock(writing_);
  std::array<std::vector<int64_t>, kMostUses + 1> by_uses;
  for (const Segment& segment : log_) {
    ForEachEntry(segment, [&](const Entry& entry) {
      if (!table.Has(entry.key)) return;
      by_uses[kMostUses - entry.uses].push_back((entry.key - table.first_key) / table.row_bytes);
    });
  }
  std::vector<int64_t> rows;
  for (auto& some : by_uses) rows.insert(rows.end(), some.begin(), some.end());
  const int64_t free_bytes = (MostSegments() - std::ssize(log_)) * segments_.segment_bytes();
  const int64_t free_rows = std::max<int64_t>(free_bytes, 0) / EntryBytes(table.row_bytes);
  rows.resize(std::min(std::ssize(rows), (std::ssize(rows) + free_rows + 1) / 2));
  return rows;
}

// Returns once the dropped segments are no longer read.
void RowCache::ShrinkTo(int64_t bytes, int64_t rows) {
  // One segment stays spare.
  while (!log_.empty() && (LogBytes() + segments_.segment_bytes() > bytes || rows_ > rows)) {
    DropOldestSegment(Keep::kNone);
  }
  BeginEpoch();
  while (segments_.used_bytes() > std::max(bytes, LogBytes())) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

void RowCache::Resize() {
  const std::lock_guard lock(writing_);
  constexpr int64_t kSample = 1000;
  const int64_t row_cost =
      table_entry_bytes_ / std::max<int64_t>(table_rows_, 1) + IndexBytes(kSample) / kSample;
  const int64_t rows = std::min({table_rows_, limit_bytes() / row_cost, KeyIndex::kMaxKeys});
  const bool index_suits = rows <= most_rows_ + most_rows_ / 16 && 2 * rows >= most_rows_;
  if (index_suits) return ShrinkTo(limit_bytes() - index_bytes_, most_rows_);

  ShrinkTo(limit_bytes() - index_bytes_ - IndexBytes(rows), rows);
  const auto index = KeyIndex::Create(rows, HostMemory::Unlimited(), index_.get());
  if (!index.ok()) return;  // The old index stays in use.
  misses_ = MissCounts(rows);
  index_ = *index;
  most_rows_ = rows;
  index_bytes_ = rows == 0 ? 0 : IndexBytes(rows);
  BeginEpoch();
}

void RowCache::Shrink() {
  if (used_bytes() > 0 && used_bytes() + segments_.segment_bytes() > limit_bytes()) Resize();
}

}  // namespace embag
