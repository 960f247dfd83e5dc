#include "server/engine/storage/disk/disk_reader.h"

#include <algorithm>
#include <exception>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/base/overloaded.h"
#include "embag/kernels/status_macros.h"

namespace embag {
namespace {

// Neighbouring pieces are read as one, up to this size.
constexpr int64_t kMostReadBytes = 64 << 10;
constexpr size_t kReadsPerTurn = 32;

struct alignas(TableFile::kBlockBytes) ReadBuffer {
  std::byte bytes[kMostReadBytes];
};

}  // namespace

struct DiskReader::Job : WaitingCalls::Wait {
  explicit Job(ReadBatch given) : batch(std::move(given)), unread(batch.pieces.size()) {}

  size_t unstarted() const { return batch.pieces.size() - next; }

  const ReadBatch batch;
  const Clock::time_point arrival = Clock::now();
  std::atomic<size_t> next = 0;  // Written under the reader's lock.
  std::atomic<size_t> unread;
  std::atomic<Clock::time_point> last_change = arrival;
  std::atomic<bool> has_failed = false;
};

struct DiskReader::Slot : FileRead {
  std::shared_ptr<Job> job;
  std::span<const ReadBatch::Piece> pieces;
  Clock::time_point start;
  std::byte* memory = nullptr;
};

absl::StatusOr<std::string> DiskReader::PrepareFor(const OpenFile& file) try {
  const auto start = [&](Lane& lane, std::unique_ptr<ReadQueue> queue) {
    lane.threads.emplace_back([this, &lane, queue = std::move(queue)](const std::stop_token& stop) {
      Work(lane, *queue, stop);
    });
  };
  const std::lock_guard lock(mutex_);
  while (file.is_direct && aio_refusal_.ok() && std::ssize(aio_.threads) < options_.aio_threads) {
    auto queue = options_.new_aio_queue(options_.aio_depth);
    aio_refusal_ = queue.status();
    if (queue.ok()) start(aio_, *std::move(queue));
  }
  if (file.is_direct && !aio_.threads.empty()) return "Linux AIO and O_DIRECT";
  while (std::ssize(plain_.threads) < options_.plain_threads) {
    start(plain_, options_.new_plain_queue());
  }
  return absl::StrCat("plain reads on ", options_.plain_threads, " threads, since ",
                      file.is_direct ? aio_refusal_.message() : "the file system refuses O_DIRECT");
} catch (const std::system_error&) {
  return absl::ResourceExhaustedError("the server cannot start the threads that read the disk");
}

absl::Status DiskReader::Read(ReadBatch batch, Waiter waiter, Clock::time_point deadline) {
  const auto job = std::make_shared<Job>(std::move(batch));
  const auto is_direct = [](const auto& table) { return table->file().is_direct; };
  const std::lock_guard lock(mutex_);
  const bool uses_aio = !aio_.threads.empty() && std::ranges::all_of(job->batch.files, is_direct);
  Lane& lane = uses_aio ? aio_ : plain_;
  std::erase_if(lane.jobs, [](const auto& other) { return other->has_failed.load(); });

  // Short jobs overtake long ones, so the wait is estimated from a job of similar size.
  const auto like = std::ranges::find_if(lane.jobs, [&](const auto& other) {
    return other->batch.pieces.size() <= 2 * job->batch.pieces.size();
  });
  const auto wait = like == lane.jobs.end() ? Clock::duration() : job->arrival - (*like)->arrival;
  if (like != lane.jobs.end() && WouldMissDeadline(wait, deadline - job->arrival)) {
    return OverloadedError(
        absl::StrCat("calls wait ", wait / std::chrono::milliseconds(1),
                     " ms or more for the disk, too long for this call's deadline; try again"));
  }

  waiter.keep_waiting = [this, &lane, &job = *job, wanted = std::move(waiter.keep_waiting)] {
    absl::Status status = wanted();
    if (status.ok()) status = CheckProgress(job, lane);
    if (!status.ok()) job.has_failed = true;
    return status;
  };
  lane.jobs.push_back(job);
  job->has_failed = true;  // Stays set if Begin refuses the waiter or throws.
  EMBAG_RETURN_IF_ERROR(waiting_.Begin(job, std::move(waiter)));
  job->has_failed = false;
  lane.job_arrived.notify_one();
  return absl::OkStatus();
}

// A job with no read in flight is waiting for its turn. It is not stuck while other jobs progress.
absl::Status DiskReader::CheckProgress(const Job& job, const Lane& lane) {
  Clock::time_point last = job.last_change;
  if (job.unread == job.unstarted()) last = std::max(last, lane.last_result.load());
  if (Clock::now() - last <= options_.patience) return absl::OkStatus();
  totals_.failures.Add(1);
  const double seconds = std::chrono::duration<double>(options_.patience).count();
  return job.batch.files.front()->Fail(
      absl::StrCat("the disk has not answered in ", seconds, " s"));
}

void DiskReader::Work(Lane& lane, ReadQueue& queue, const std::stop_token& stop) {
  const auto buffers = std::make_unique_for_overwrite<ReadBuffer[]>(queue.depth());
  std::vector<Slot> slots(queue.depth());
  std::vector<Slot*> free;
  for (Slot& slot : slots) {
    slot.memory = buffers[free.size()].bytes;
    free.push_back(&slot);
  }
  std::vector<FileRead*> reads;
  std::vector<FileRead*> finished;
  reads.reserve(slots.size());
  finished.reserve(slots.size());
  const auto has_jobs = [&] { return !lane.jobs.empty(); };
  while (true) {
    std::unique_lock lock(mutex_);
    if (free.size() == slots.size() && !lane.job_arrived.wait(lock, stop, has_jobs)) return;
    TakeReads(lane, free, reads);
    if (has_jobs()) lane.job_arrived.notify_one();
    lock.unlock();

    queue.Run(reads, finished);
    reads.clear();
    const Clock::time_point now = Clock::now();
    for (FileRead* read : finished) Finish(*free.emplace_back(static_cast<Slot*>(read)), now);
    if (!finished.empty()) lane.last_result = now;
    finished.clear();
  }
}

// The oldest job and the shortest take turns. So a small call does not wait behind a large one, and
// calls of one size are served in order, which lets the most of them meet their deadlines.
void DiskReader::TakeReads(Lane& lane, std::vector<Slot*>& free, std::vector<FileRead*>& reads) {
  const Clock::time_point now = Clock::now();
  while (!free.empty() && !lane.jobs.empty()) {
    const auto place = lane.turns++ % 2 == 0
                           ? lane.jobs.begin()
                           : std::ranges::min_element(lane.jobs, {}, &Job::unstarted);
    Job& job = **place;
    if (job.unread == job.unstarted()) job.last_change = now;
    std::span pieces = std::span(job.batch.pieces).subspan(job.next);
    for (size_t i = 0; i < kReadsPerTurn && !job.has_failed; ++i) {
      if (free.empty() || pieces.empty()) break;
      const TableFile& table = *pieces.front().file;
      const int64_t begin = TableFile::BlockStart(pieces.front().offset);
      int64_t end = begin;
      size_t count = 0;
      for (; count < pieces.size() && pieces[count].file == &table; ++count) {
        const int64_t offset = pieces[count].offset;
        const int64_t its_end = TableFile::BlockEnd(offset + std::ssize(pieces[count].to));
        if (TableFile::BlockStart(offset) > end || its_end - begin > kMostReadBytes) break;
        end = its_end;
      }
      Slot& slot = *free.back();
      free.pop_back();
      slot.descriptor = table.file().input.descriptor();
      slot.offset = begin;
      slot.buffer = {slot.memory, static_cast<size_t>(end - begin)};
      slot.job = *place;
      slot.pieces = pieces.first(count);
      slot.start = now;
      reads.push_back(&slot);
      pieces = pieces.subspan(count);
    }
    job.next = job.batch.pieces.size() - pieces.size();
    if (pieces.empty() || job.has_failed) lane.jobs.erase(place);
  }
}

void DiskReader::Finish(Slot& slot, Clock::time_point now) {
  const std::shared_ptr<Job> job = std::move(slot.job);
  totals_.read_times.Observe(now - slot.start);
  totals_.bytes.Add(std::max<int64_t>(slot.result, 0));
  absl::Status status = slot.pieces.front().file->Check(slot);
  if (status.ok()) {
    for (const auto& [file, offset, to] : slot.pieces) {
      std::ranges::copy(slot.buffer.subspan(offset - slot.offset, to.size()), to.begin());
    }
    job->last_change = now;
    if ((job->unread -= slot.pieces.size()) != 0) return;
    for (const auto& table : job->batch.files) status.Update(table->CheckStamp());
  }
  if (!status.ok()) {
    job->has_failed = true;
    totals_.failures.Add(1);
  }
  waiting_.End(*job, std::move(status));
}

}  // namespace embag
