#include "embag/kernels/cuda/pool_pieces.h"

#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"

namespace embag::cuda {
namespace {

// The largest count up to `most` that `fits`, or 0. Whatever is below one that fits also does.
int64_t MostThatFit(int64_t most, absl::FunctionRef<bool(int64_t)> fits) {
  if (fits(most)) return most;
  int64_t low = 0;
  while (most - low > 1) {
    const int64_t middle = low + (most - low) / 2;
    (fits(middle) ? low : most) = middle;
  }
  return low;
}

}  // namespace

int64_t LeastPoolOutputBytes(const RowLayout& layout) {
  // No pair of an accumulator and a result is larger than a float and a double.
  const PoolTask task = {.layout = {.width = layout.width}, .out = {.dtype = DataType::kFloat64}};
  return PoolPart{.task = &task, .bags = 1}.output_bytes();
}

PoolPieces::PoolPieces(std::span<const PoolTask> tasks, std::span<const std::byte> pinned)
    : pinned_(pinned), tasks_(tasks) {
  DropFinishedTasks();
}

absl::StatusOr<Piece> PoolPieces::Pack(const Slot& slot) {
  parts_.clear();
  TakeParts(slot.input.bytes, slot.output.bytes);
  if (parts_.empty() && !done()) {
    const RowLayout& layout = tasks_.front().layout;
    return absl::ResourceExhaustedError(
        absl::StrCat("pooling rows of width ", layout.width, " on the GPU needs buffers of ",
                     LeastPoolOutputBytes(layout), " bytes, but they have ", slot.output.bytes,
                     "; keep the table on the CPU"));
  }
  return PackPoolParts(parts_, slot, pinned_);
}

void PoolPieces::Unpack(const Slot& slot) { UnpackPoolParts(parts_, slot, pinned_); }

void PoolPieces::TakeParts(int64_t input_bytes, int64_t output_bytes) {
  const auto fits = [&](const PoolPart& part) {
    return part.input_bytes() <= input_bytes && part.output_bytes() <= output_bytes;
  };
  while (!done()) {
    const PoolTask& task = tasks_.front();
    const auto some_bags = [&](int64_t bags) {
      return PoolPart{&task, next_bag_, bags, next_row_,
                      task.bags.offsets[next_bag_ + bags] - next_row_};
    };
    const auto some_rows = [&](int64_t rows) {
      return PoolPart{&task, next_bag_, 1, next_row_, rows};
    };

    const int64_t most_bags = some_bags(1).resumes() ? 0 : task.bags.count() - next_bag_;
    const int64_t bags = MostThatFit(most_bags, [&](int64_t n) { return fits(some_bags(n)); });
    if (bags == 0) {
      if (!parts_.empty()) return;
      const int64_t rows =
          MostThatFit(some_bags(1).rows, [&](int64_t n) { return fits(some_rows(n)); });
      if (rows > 0) Take(some_rows(rows));
      return;
    }
    const PoolPart part = some_bags(bags);
    input_bytes -= part.input_bytes();
    output_bytes -= part.output_bytes();
    Take(part);
  }
}

void PoolPieces::Take(const PoolPart& part) {
  parts_.push_back(part);
  next_row_ += part.rows;
  if (part.ends_its_bags()) next_bag_ += part.bags;
  DropFinishedTasks();
}

void PoolPieces::DropFinishedTasks() {
  while (!done() &&
         (next_bag_ >= tasks_.front().bags.count() || tasks_.front().layout.width == 0)) {
    tasks_ = tasks_.subspan(1);
    next_bag_ = 0;
    next_row_ = 0;
  }
}

}  // namespace embag::cuda
