#include "server/engine/storage/model.h"

#include <algorithm>
#include <exception>
#include <iterator>
#include <map>
#include <new>
#include <utility>

#include "common/base/annotate.h"
#include "common/base/quote.h"
#include "embag/kernels/status_macros.h"
#include "server/engine/model/key_text.h"

namespace embag {
namespace {

// How often the worker checks whether an old snapshot is still in use. Polling is cheaper for calls
// than a notification, and the worker polls only while an overlay holds rows.
constexpr std::chrono::milliseconds kPause(2);
// Bounds the time that each update spends looking over the snapshots.
constexpr size_t kMostRevisionsKept = 1024;

int64_t OverlayBytes(const TableChange& change) {
  constexpr int64_t kPerChange = 512;
  const int64_t per_id = sizeof(int64_t) + (change.erase ? 0 : sizeof(OverlayLayer::Row));
  const int64_t ids = std::ssize(change.ids);
  return kPerChange + KeyIndex::BytesFor(ids) + ids * per_id + std::ssize(change.rows) +
         std::ssize(change.key_text);
}

int64_t OverlayBytes(std::span<const TableChange> changes) {
  int64_t bytes = 0;
  for (const TableChange& change : changes) bytes += OverlayBytes(change);
  return bytes;
}

}  // namespace

Model::Model(ModelOrigin origin, std::vector<TableSchema> schemas, std::vector<Table> tables)
    : ModelSchema(std::move(origin), std::move(schemas)) {
  for (const TableSchema& schema : this->tables()) {
    tables[schema.index].schema = &schema;
    tables[schema.index].store->SetSchema(schema);
  }
  const auto first = std::make_shared<Snapshot>();
  first->revision.time = this->origin().written.value_or(WallTime());
  first->Put(std::move(tables));
  Publish({{first}});
}

std::shared_ptr<const Snapshot> Model::ReadAt(uint64_t revision) const {
  if (auto newest = Read(); newest->revision.number == revision) return newest;
  const std::lock_guard lock(mutex_);
  for (auto live = live_.rbegin(); live != live_.rend(); ++live) {
    if (live->snapshot->revision.number != revision) continue;
    const bool has_erased_rows = live->snapshot->step < erasure_step_;
    return has_erased_rows && live->keep_until <= Clock::now() ? nullptr : live->snapshot;
  }
  return nullptr;
}

void Model::KeepRevisionsFor(Clock::duration time) {
  const std::lock_guard lock(mutex_);
  keep_revisions_for_ = time;
}

VersionStatus Model::Status() const {
  const std::shared_ptr<const Snapshot> snapshot = Read();
  VersionStatus status{.revision = snapshot->revision};
  status.oldest_revision = snapshot->revision.number;
  for (const std::lock_guard lock(mutex_); const LiveSnapshot& live : live_) {
    if (live.keep_until <= Clock::now()) continue;
    status.oldest_revision = std::min(status.oldest_revision, live.snapshot->revision.number);
    break;
  }
  status.tables.reserve(tables().size());
  for (const TableSchema& schema : tables()) {
    status.tables.push_back(snapshot->table(schema).Status());
  }
  return status;
}

absl::StatusOr<Model::Step> Model::Prepare(
    const std::shared_ptr<const std::vector<TableChange>>& changes,
    const std::optional<Revision>& revision, bool is_replay) {
  std::map<const TableSchema*, std::vector<const TableChange*>> by_table;
  for (const TableChange& change : *changes) by_table[change.table].push_back(&change);
  const auto next = std::make_shared<Snapshot>(*Read());
  if (revision) next->revision = *revision;
  ++next->step;
  Step step{.snapshot = {{next}}};
  std::vector<Table> tables;
  const auto add = [&](Table& table, std::span<const TableChange* const> own) -> absl::Status {
    PendingLayer& pending = step.layers.emplace_back(PendingLayer{.table = table.schema});
    for (const TableChange* change : own) {
      pending.bytes += OverlayBytes(*change);
      table.in_key_order |= change->erase && table.schema->keyed;
    }
    // An erasure is never refused for the limit. It needs little.
    HostMemory& memory = revision ? table.store->memory() : HostMemory::Unlimited();
    EMBAG_ASSIGN_OR_RETURN(pending.lease, memory.Take(is_replay ? 0 : pending.bytes));
    EMBAG_ASSIGN_OR_RETURN(pending.layer,
                           OverlayLayer::Create(own, next->step, *table.store, changes));
    EMBAG_RETURN_IF_ERROR(table.Add(pending.layer, memory));
    for (const TableChange* change : own) {
      if (!table.key_texts) break;
      EMBAG_RETURN_IF_ERROR(table.key_texts->Reserve(change->key_text, memory));
      table.AddKeyText(change->key_text, next->table(*table.schema), next->step);
    }
    return absl::OkStatus();
  };
  for (const auto& [schema, own] : by_table) {
    const absl::Status status = add(tables.emplace_back(next->table(*schema)), own);
    if (!status.ok()) return Annotate("table " + Quote(schema->name), status);
  }
  next->Put(std::move(tables));
  return step;
}

void Model::ReplaceStore(const TableSchema& schema,
                         absl::FunctionRef<std::shared_ptr<RowStore>()> replace) {
  const std::lock_guard lock(writing_);
  const auto next = std::make_shared<Snapshot>(*Read());
  Table table = next->table(schema);
  const std::shared_ptr<RowStore> replaced = std::exchange(table.store, replace());
  next->Put({std::move(table)});
  Publish({{next}});
  for (PendingLayer& pending : pending_) {
    if (pending.table == &schema) pending.replaced_store = replaced;
  }
  CopyBack();
  if (const std::lock_guard short_lock(mutex_); HasWork()) WakeWorker();
}

int64_t Model::LeastBytesToLoad() const {
  int64_t bytes = 0;
  for (const auto snapshot = Read(); const TableSchema& schema : tables()) {
    const Table& table = snapshot->table(schema);
    bytes += table.least_row_bytes + table.index->bytes();
    if (table.key_texts) bytes += table.key_texts->bytes();
  }
  return bytes;
}

absl::Status Model::CheckMemoryFor(std::span<const TableChange> changes) const {
  if (!memory().has_limit()) return absl::OkStatus();
  int64_t bytes = 0;
  for (const auto snapshot = Read(); const TableChange& change : changes) {
    const Table& table = snapshot->table(*change.table);
    const bool on_disk = table.store->on_disk() != nullptr;
    if (change.table->keyed && change.erase) continue;
    // Rows in memory are overwritten where they are.
    std::vector<RowAddress> rows(change.table->keyed && !on_disk ? change.ids.size() : 0);
    if (on_disk || !table.FindRows(std::span(change.ids).first(rows.size()), rows)) {
      bytes += OverlayBytes(change);
    }
  }
  return bytes == 0 ? absl::OkStatus() : memory().CheckRoomForUpdates(bytes, LeastBytesToLoad());
}

bool Model::HasRoomFor(std::span<const TableChange> changes) const {
  const int64_t pending = pending_bytes_;
  return pending == 0 || pending <= kMaxOverlayBytes - OverlayBytes(changes);
}

absl::Status Model::Apply(std::vector<TableChange> changes, const Revision& revision,
                          const UpdateHooks& hooks) {
  return TakeStep(std::move(changes), revision, hooks);
}

absl::Status Model::Erase(std::span<const TableChange> erasures, const UpdateHooks& hooks) {
  auto all = erased_;
  std::vector<TableChange> changes;
  for (const TableChange& erasure : erasures) {
    const auto [entry, is_first] = all.try_emplace(erasure.table);
    std::vector<int64_t>& known = entry->second;
    TableChange change{.table = erasure.table, .erase = true};
    std::ranges::set_difference(erasure.ids, known, std::back_inserter(change.ids));
    if (change.ids.empty() && !is_first) continue;
    const auto middle = known.insert(known.end(), change.ids.begin(), change.ids.end());
    std::inplace_merge(known.begin(), middle, known.end());
    changes.push_back(std::move(change));
  }
  if (changes.empty()) return absl::OkStatus();
  const auto remember = [&](auto /*changes*/) {
    erased_.swap(all);
    return absl::OkStatus();
  };
  EMBAG_RETURN_IF_ERROR(TakeStep(std::move(changes), std::nullopt, {remember, hooks.keep_waiting}));
  // Older snapshots stay a little longer, since a router may need them until the other shards have
  // polled.
  const std::lock_guard lock(mutex_);
  erasure_step_ = live_.back().snapshot->step;
  for (LiveSnapshot& live : live_) {
    live.keep_until = std::min(live.keep_until, Clock::now() + keep_revisions_for_ / 3);
  }
  return absl::OkStatus();
}

bool Model::HasErasedBeyond(std::span<const TableChange> erasures) const {
  return std::ranges::any_of(erased_, [&](const auto& known) {
    const auto same = std::ranges::find(erasures, known.first, &TableChange::table);
    return same == erasures.end() || !std::ranges::includes(same->ids, known.second);
  });
}

void Model::LeaveOutErased(TableChange& change) const {
  const auto erased = erased_.find(change.table);
  if (erased == erased_.end() || change.erase) return;
  const size_t row_bytes = change.table->layout.row_bytes();
  size_t kept = 0;
  for (size_t i = 0; i < change.ids.size(); ++i) {
    if (std::ranges::binary_search(erased->second, change.ids[i])) continue;
    if (kept != i) std::ranges::copy(change.Row(i), change.rows.data() + kept * row_bytes);
    change.ids[kept++] = change.ids[i];
  }
  change.ids.resize(kept);
  change.rows.resize(kept * row_bytes);
  ForEachKeyText(std::exchange(change.key_text, {}), [&](int64_t key, std::string_view text) {
    if (!std::ranges::binary_search(erased->second, key)) AppendKeyText(change.key_text, text);
  });
}

absl::Status Model::TakeStep(std::vector<TableChange> changes,
                             const std::optional<Revision>& revision, const UpdateHooks& hooks) {
  int64_t bytes = OverlayBytes(changes);
  const auto shared = std::make_shared<std::vector<TableChange>>(std::move(changes));
  std::unique_lock lock(writing_);
  CopyBack();
  absl::StatusOr<Step> step;
  while (true) {
    if (pending_.empty() || (pending_bytes_ <= kMaxOverlayBytes - bytes)) {
      for (TableChange& change : *shared) LeaveOutErased(change);
      step = Prepare(shared, revision, hooks.is_replay);
      if (!absl::IsResourceExhausted(step.status()) || pending_.empty()) break;
      bytes = kMaxOverlayBytes;  // There may be room once the overlay is empty.
    }
    if (!StopKeepingOldestRevision()) {
      lock.unlock();
      EMBAG_RETURN_IF_ERROR(hooks.keep_waiting());
      std::this_thread::sleep_for(kPause);
      lock.lock();
    }
    CopyBack();
  }
  EMBAG_RETURN_IF_ERROR(step.status());
  EMBAG_RETURN_IF_ERROR(hooks.confirm(*shared));

  // Nothing from here on can fail.
  for (const PendingLayer& pending : step->layers) pending_bytes_ += pending.bytes;
  pending_.splice(pending_.end(), step->layers);
  Publish(std::move(step->snapshot));
  for (const TableChange& change : *shared) {
    if (revision) change.table->usage->updated_rows.Add(std::ssize(change.ids));
  }
  CopyBack();
  if (const std::lock_guard short_lock(mutex_); HasWork()) WakeWorker();
  return absl::OkStatus();
}

void Model::Publish(std::list<LiveSnapshot> one) {
  const std::shared_ptr<const Snapshot> snapshot = one.front().snapshot;
  {
    const std::lock_guard lock(mutex_);
    if (!live_.empty() && live_.back().snapshot->step != snapshot->step) {
      live_.back().keep_until = Clock::now() + keep_revisions_for_;
    }
    live_.splice(live_.end(), one);
  }
  newest_.Set(snapshot);
}

uint64_t Model::DropUnusedSnapshots() {
  std::list<LiveSnapshot> unused;  // Freed after the lock is released.
  const std::lock_guard lock(mutex_);
  // A waiting call shows that its router no longer needs the revisions before that call's.
  uint64_t awaited = 0;
  for (const Waiter& waiter : waiters_) awaited = std::max(awaited, waiter.step);
  const Clock::time_point now = Clock::now();
  for (auto next = live_.begin(); std::next(next) != live_.end();) {
    const auto live = next++;
    const bool is_kept = now < live->keep_until && live->snapshot->step >= awaited &&
                         live_.size() <= kMostRevisionsKept;
    if (!is_kept && live->snapshot.use_count() == 1) unused.splice(unused.end(), live_, live);
  }
  return live_.front().snapshot->step;
}

bool Model::StopKeepingOldestRevision() {
  const std::lock_guard lock(mutex_);
  return std::exchange(live_.front().keep_until, {}) != Clock::time_point();
}

// What fails stays in the overlay, where calls go on reading it, until the next try.
void Model::CopyBack() try {
  const uint64_t oldest = DropUnusedSnapshots();
  std::shared_ptr<const Snapshot> newest = Read();
  std::map<const TableSchema*, uint64_t> copied;
  for (; !pending_.empty() && pending_.front().layer->step() <= oldest; pending_.pop_front()) {
    const PendingLayer& pending = pending_.front();
    const Table& table = newest->table(*pending.table);
    if (!table.CopyIntoPlace(*pending.layer).ok()) break;
    if (pending.replaced_store != nullptr) {
      Table before = table;
      before.store = pending.replaced_store;
      if (!before.CopyIntoPlace(*pending.layer).ok()) break;
    }
    copied[pending.table] = pending.layer->step();
    pending_bytes_ -= pending.bytes;
  }
  step_in_place_ = pending_.empty() ? newest->step : pending_.front().layer->step() - 1;
  if (copied.empty()) return;

  std::vector<Table> tables;
  for (const auto& [table, step] : copied) {
    tables.emplace_back(newest->table(*table)).overlay.DropThrough(step);
  }
  const auto next = std::make_shared<Snapshot>(*std::exchange(newest, nullptr));
  next->Put(std::move(tables));
  Publish({{next}});
  DropUnusedSnapshots();
} catch (const std::bad_alloc&) {
}

absl::Status Model::WhenInPlace(uint64_t step, std::function<bool()> is_abandoned,
                                std::function<void()> then) {
  const std::lock_guard lock(mutex_);
  if (!WakeWorker()) return absl::UnavailableError("the server cannot start a thread");
  waiters_.push_back({step, std::move(is_abandoned), std::move(then)});
  work_arrived_.notify_one();
  return absl::OkStatus();
}

bool Model::HasWork() const {
  return live_.size() > 1 || !waiters_.empty() || step_in_place_ < live_.back().snapshot->step;
}

bool Model::WakeWorker() try {
  if (!worker_.joinable()) worker_ = std::jthread(std::bind_front(&Model::Work, this));
  if (worker_is_idle_) work_arrived_.notify_one();
  return true;
} catch (const std::exception&) {
  return false;  // Without a worker, each update copies the rows of the previous one into place.
}

void Model::Work(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (!stop.stop_requested()) {
    worker_is_idle_ = true;
    work_arrived_.wait(lock, stop, [&] { return HasWork(); });
    worker_is_idle_ = false;
    // On a shard there is nothing to do until the oldest revision is no longer kept.
    const Clock::time_point kept_until = std::max(live_.front().keep_until, Clock::now() + kPause);
    const bool had_waiters = !waiters_.empty();
    work_arrived_.wait_until(lock, stop, had_waiters ? Clock::now() + kPause : kept_until,
                             [&] { return !had_waiters && !waiters_.empty(); });
    lock.unlock();
    if (const std::unique_lock writing(writing_, std::try_to_lock); writing) CopyBack();

    std::list<Waiter> ready;
    lock.lock();
    for (auto next = waiters_.begin(); next != waiters_.end();) {
      const auto waiter = next++;
      if (waiter->step > step_in_place_ && !waiter->is_abandoned()) continue;
      ready.splice(ready.end(), waiters_, waiter);
    }
    lock.unlock();
    for (; !ready.empty(); ready.pop_front()) ready.front().then();
    lock.lock();
  }
}

}  // namespace embag
