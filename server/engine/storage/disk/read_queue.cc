#include "server/engine/storage/disk/read_queue.h"

#include <libaio.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <ctime>

namespace embag {
namespace {

class AioQueue final : public ReadQueue {
 public:
  // Twice as many are no faster; see tests/bench/disk_bench.py.
  static constexpr int kDepth = 128;

  explicit AioQueue(io_context_t context) : context_(context) {}
  ~AioQueue() override { io_destroy(context_); }

  int depth() const override { return kDepth; }

  void Run(std::span<FileRead* const> reads, std::vector<FileRead*>& finished) override {
    Submit(reads, finished);
    // Calls that arrive meanwhile wait for this, if the disk is slower still.
    timespec patience{.tv_sec = 0, .tv_nsec = finished.empty() ? 250'000 : 0};
    const int count = io_getevents(context_, 1, kDepth, events_.data(), &patience);
    for (int i = 0; i < count; ++i) {
      finished.emplace_back(static_cast<FileRead*>(events_[i].data))->result =
          static_cast<int64_t>(events_[i].res);
    }
  }

 private:
  // The kernel copies the requests, so their memory is free again at once.
  void Submit(std::span<FileRead* const> reads, std::vector<FileRead*>& finished) {
    for (size_t i = 0; i < reads.size(); ++i) {
      const FileRead& read = *reads[i];
      pointers_[i] = &requests_[i];
      io_prep_pread(pointers_[i], read.descriptor, read.buffer.data(), read.buffer.size(),
                    read.offset);
      requests_[i].data = reads[i];
    }
    for (int64_t next = 0; next < std::ssize(reads);) {
      const int started = io_submit(context_, std::ssize(reads) - next, &pointers_[next]);
      if (started <= 0) finished.emplace_back(reads[next])->result = started;
      next += started <= 0 ? 1 : started;
    }
  }

  io_context_t context_;
  std::array<iocb, kDepth> requests_{};
  std::array<iocb*, kDepth> pointers_{};
  std::array<io_event, kDepth> events_{};
};

class PlainQueue final : public ReadQueue {
 public:
  int depth() const override { return 1; }

  void Run(std::span<FileRead* const> reads, std::vector<FileRead*>& finished) override {
    for (FileRead* read : reads) {
      read->result = TEMP_FAILURE_RETRY(
          pread(read->descriptor, read->buffer.data(), read->buffer.size(), read->offset));
      if (read->result < 0) read->result = -errno;
      finished.push_back(read);
    }
  }
};

}  // namespace

absl::StatusOr<std::unique_ptr<ReadQueue>> NewAioQueue() {
  io_context_t context = nullptr;
  const int result = io_setup(AioQueue::kDepth, &context);
  if (result < 0) return absl::ErrnoToStatus(-result, "the system refuses Linux AIO");
  return std::make_unique<AioQueue>(context);
}

std::unique_ptr<ReadQueue> NewPlainQueue() { return std::make_unique<PlainQueue>(); }

}  // namespace embag
