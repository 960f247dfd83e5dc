#include "embag/kernels/cpu/fold.h"

#include <algorithm>
#include <vector>

#include "embag/kernels/cpu/finish.h"
#include "embag/kernels/shape.h"

namespace embag::cpu {
namespace {

// How far the prefetches run ahead of the fold. In tests/bench/pool_bench.py, 2 to 8 KiB measure
// alike, and prefetching into the outer caches only is slower.
constexpr int64_t kPrefetchBytes = 4096;
// A row wider than one tile of registers is folded in several passes, and only the first one
// prefetches. Short steps keep the memory busy, and the rows in cache for the other passes.
constexpr int64_t kRowsPerStep = 32;
// Narrow rows take few passes, and each step is a pause in their prefetches.
constexpr int64_t kBytesPerStep = 32 << 10;
// A result of quantised rows is larger than a short bag, and writing it misses the cache too.
// 2 to 8 measure alike.
constexpr int64_t kOutputRowsAhead = 4;

// A task here may be a slice of the caller's: its offsets need not span all of its rows.
std::span<const RowAddress> RowsOf(const PoolTask& task) {
  const std::span<const int64_t> offsets = task.bags.offsets;
  if (offsets.empty() || task.layout.width == 0) return {};
  return task.bags.rows.subspan(offsets.front(), offsets.back() - offsets.front());
}

int64_t OutputRowBytes(const PoolTask& task) { return task.layout.width * SizeOf(task.out.dtype); }

// Past this, the processor has noticed that a row is read in sequence.
int64_t PrefetchedBytes(const PoolTask& task) {
  return std::min(task.layout.row_bytes(), kPrefetchBytes);
}

// Stays kPrefetchBytes ahead of the fold, across bags and across tasks.
class PrefetchCursor {
 public:
  explicit PrefetchCursor(std::span<const PoolTask> tasks) : tasks_(tasks) {
    PrefetchNow(kPrefetchBytes);
  }

  // Moves on as `count` rows of `bytes` each are about to be folded. The fold spreads the
  // prefetches among its loads; only where one task gives way to the next are they issued here.
  Lookahead Advance(int64_t count, int64_t bytes) {
    if (bytes == bytes_ && count <= std::ssize(rows_)) {
      const Lookahead ahead{rows_.data(), bytes_};
      rows_ = rows_.subspan(count);
      return ahead;
    }
    PrefetchNow(count * InWholeLines(bytes));
    return {};
  }

 private:
  static int64_t InWholeLines(int64_t bytes) {
    return (bytes + kCacheLineBytes - 1) & -kCacheLineBytes;
  }

  void PrefetchNow(int64_t bytes) {
    for (owed_bytes_ += bytes; owed_bytes_ > 0; owed_bytes_ -= InWholeLines(bytes_)) {
      while (rows_.empty()) {
        if (tasks_.empty()) return;
        rows_ = RowsOf(tasks_.front());
        bytes_ = PrefetchedBytes(tasks_.front());
        tasks_ = tasks_.subspan(1);
      }
      PrefetchRow(rows_.front(), bytes_);
      rows_ = rows_.subspan(1);
    }
  }

  std::span<const PoolTask> tasks_;   // Not yet reached.
  std::span<const RowAddress> rows_;  // What is left of the task that was reached last.
  int64_t bytes_ = 0;                 // To prefetch of each of `rows_`.
  int64_t owed_bytes_ = 0;
};

// One thread's walk over some tasks.
class Walk {
 public:
  explicit Walk(std::span<const PoolTask> tasks) : cursor_(tasks) {}

  void FoldTask(const PoolTask& task, const FoldPlan& plan) {
    const Bags& bags = task.bags;
    const FinishFunction finish = FinishFor(task, plan.accumulator);
    void* const scratch = plan.accumulator == task.out.dtype ? nullptr : Row(scratch_, task);
    const int64_t prefetched_bytes = PrefetchedBytes(task);
    const int64_t prefetched_out_bytes = std::min(OutputRowBytes(task), kPrefetchBytes);
    const int64_t rows_per_step = std::max(kRowsPerStep, kBytesPerStep / task.layout.row_bytes());
    FoldStep step{.width = task.layout.width, .reduce = plan.reduce};

    for (int64_t bag = 0; bag < bags.count(); ++bag) {
      std::byte* const out = task.out.data + bag * task.out.stride_bytes;
      const int64_t begin = bags.offsets[bag];
      const int64_t end = bags.offsets[bag + 1];
      step.init = plan.init;
      step.to = scratch != nullptr ? scratch : out;
      if (bag + kOutputRowsAhead < bags.count()) {
        PrefetchRow(out + kOutputRowsAhead * task.out.stride_bytes, prefetched_out_bytes);
      }
      int64_t row = begin;
      do {  // An empty bag takes one step too, which stores `init`.
        const int64_t most = std::min(rows_per_step, end - row);
        step.rows = bags.rows.data() + row;
        step.count = std::find(step.rows, step.rows + most, nullptr) - step.rows;
        const bool is_default = step.count == 0 && most > 0;
        if (is_default) step.count = 1;
        step.weights = WeightsFrom(bags, row);
        step.ahead = cursor_.Advance(step.count, prefetched_bytes);
        is_default ? FoldDefaultRow(task, plan, step) : plan.fold(step);
        step.init = nullptr;
        row += step.count;
      } while (row < end);
      if (finish != nullptr) finish(task, WeightsFrom(bags, begin), end - begin, step.to, out);
    }
  }

 private:
  static const float* WeightsFrom(const Bags& bags, int64_t row) {
    return bags.weights == nullptr ? nullptr : bags.weights + row;
  }

  // Room for one row of any accumulator.
  static void* Row(std::vector<std::byte>& buffer, const PoolTask& task) {
    buffer.resize(std::max(buffer.size(), task.layout.width * sizeof(double)));
    return buffer.data();
  }

  void FoldDefaultRow(const PoolTask& task, const FoldPlan& plan, FoldStep step) {
    const auto* const row =
        static_cast<RowAddress>(task.default_row != nullptr ? task.default_row : Row(zeros_, task));
    step.rows = &row;
    plan.fold_default_row(step);
  }

  PrefetchCursor cursor_;
  std::vector<std::byte> scratch_;
  std::vector<std::byte> zeros_;
};

bool HasOutput(const PoolTask& task) { return task.bags.count() > 0 && task.layout.width > 0; }

// The bytes that the first `count` bags of a task read and write.
int64_t BytesOfBags(const PoolTask& task, int64_t count) {
  const int64_t read = std::max(task.layout.row_bytes(), kCacheLineBytes);
  return SaturatingAdd(SaturatingMultiply(task.bags.offsets[count], read),
                       count * OutputRowBytes(task));
}

// The first bag of `task` that starts at or after `bytes` into it.
int64_t BagAt(const PoolTask& task, int64_t bytes) {
  const std::span<const int64_t> starts = task.bags.offsets.first(task.bags.count());
  const auto is_before = [&](const int64_t& start) {
    return BytesOfBags(task, &start - starts.data()) < bytes;
  };
  return std::partition_point(starts.begin(), starts.end(), is_before) - starts.begin();
}

// With all bags laid end to end, those that start within bytes [begin, end). `task_starts` has an
// entry for each task.
std::vector<PoolTask> Slice(std::span<const PoolTask> tasks, std::span<const int64_t> task_starts,
                            int64_t begin, int64_t end) {
  std::vector<PoolTask> slices;
  size_t i = std::upper_bound(task_starts.begin(), task_starts.end(), begin) - task_starts.begin();
  for (--i; i < tasks.size() && task_starts[i] < end; ++i) {
    if (!HasOutput(tasks[i])) continue;
    const int64_t first = BagAt(tasks[i], begin - task_starts[i]);
    const int64_t last = BagAt(tasks[i], end - task_starts[i]);
    if (first == last) continue;
    PoolTask& slice = slices.emplace_back(tasks[i]);
    slice.bags.offsets = slice.bags.offsets.subspan(first, last - first + 1);
    slice.out.data += first * slice.out.stride_bytes;
  }
  return slices;
}

int64_t BytesOf(const PoolTask& task) {
  return HasOutput(task) ? BytesOfBags(task, task.bags.count()) : 0;
}

}  // namespace

void FoldBags(std::span<const PoolTask> tasks,
              absl::FunctionRef<FoldPlan(const PoolTask&)> plan_for, const Context& context) {
  const auto fold = [&](std::span<const PoolTask> part) {
    Walk walk(part);
    for (const PoolTask& task : part) {
      if (HasOutput(task)) walk.FoldTask(task, plan_for(task));
    }
  };
  int64_t bytes = 0;
  for (const PoolTask& task : tasks) bytes = SaturatingAdd(bytes, BytesOf(task));
  const bool is_checked = context.is_abandoned && bytes >= Context::kBytesBetweenChecks;
  if (PartsFor(context.threads, bytes) == 1 && !is_checked) return fold(tasks);

  std::vector<int64_t> task_starts = {0};
  for (const PoolTask& task : tasks.first(tasks.size() - 1)) {
    task_starts.push_back(SaturatingAdd(task_starts.back(), BytesOf(task)));
  }
  ForEachRange(context, bytes, bytes,
               [&](int64_t begin, int64_t end) { fold(Slice(tasks, task_starts, begin, end)); });
}

}  // namespace embag::cpu
