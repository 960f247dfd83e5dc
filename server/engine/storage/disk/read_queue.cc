#include "server/engine/storage/disk/read_queue.h"

#include <libaio.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <ctime>

namespace embag {
namespace {

class AioQueue final : public ReadQueue {
 public:
  AioQueue(io_context_t context, int depth)
      : context_(context), requests_(depth), pointers_(depth), events_(depth) {}
  ~AioQueue() override { io_destroy(context_); }

  int depth() const override { return static_cast<int>(events_.size()); }

  void Run(std::span<FileRead* const> reads, std::vector<FileRead*>& finished) override {
    Submit(reads, finished);
    // The timeout bounds how long a slow disk keeps this thread from starting new reads.
    timespec patience{.tv_sec = 0, .tv_nsec = finished.empty() ? 250'000 : 0};
    // Submitting reads in batches is cheaper, so wait for a quarter of them to complete.
    const int count =
        io_getevents(context_, in_flight_ / 4 + 1, depth(), events_.data(), &patience);
    in_flight_ -= std::max(count, 0);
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
      in_flight_ += std::max(started, 0);
      next += started <= 0 ? 1 : started;
    }
  }

  io_context_t context_;
  int in_flight_ = 0;
  std::vector<iocb> requests_;
  std::vector<iocb*> pointers_;
  std::vector<io_event> events_;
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

absl::StatusOr<std::unique_ptr<ReadQueue>> NewAioQueue(int depth) {
  io_context_t context = nullptr;
  const int result = io_setup(depth, &context);
  if (result < 0) return absl::ErrnoToStatus(-result, "the system refuses Linux AIO");
  return std::make_unique<AioQueue>(context, depth);
}

std::unique_ptr<ReadQueue> NewPlainQueue() { return std::make_unique<PlainQueue>(); }

}  // namespace embag
