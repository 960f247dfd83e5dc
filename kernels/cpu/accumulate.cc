#include "embag/kernels/cpu/accumulate.h"

#include <algorithm>
#include <array>
#include <bit>
#include <tuple>
#include <vector>

#include "embag/kernels/cpu/finish.h"
#include "embag/kernels/cpu/lookahead.h"
#include "embag/kernels/cpu/prefetch.h"
#include "embag/kernels/shape.h"

namespace embag::cpu {
namespace {

// Rows that are wider than a tile are read in several passes, and the processor follows only so
// many at once. 256 KiB is 7% slower at width 1024, and 8 KiB as much at width 128.
constexpr int64_t kBytesPerStep = 64 << 10;
constexpr int64_t kMinRowsPerStep = 8;
// Accumulators wait in the first-level cache to be finished. 2 to 8 KiB measure alike.
constexpr int64_t kUnfinishedBytes = 8 << 10;

int64_t OutputRowBytes(const PoolTask& task) { return task.layout.width * SizeOf(task.out.dtype); }

// Between half of `bytes / size` and all of it. A real division would slow down a task of one bag.
int64_t RoughlyDivide(int64_t bytes, uint64_t size) { return bytes >> std::bit_width(size - 1); }

bool AreAlike(const PoolTask& a, const PoolTask& b) {
  const auto kind = [](const PoolTask& task) {
    return std::tuple(task.layout.width, task.layout.dtype, task.layout.encoding, task.pooling,
                      task.normalize, task.bags.weights == nullptr, task.out.dtype);
  };
  return kind(a) == kind(b);
}

std::byte* AtLeast(int64_t bytes, std::vector<std::byte>& buffer) {
  if (std::ssize(buffer) < bytes) buffer.resize(bytes);
  return buffer.data();
}

// One thread's walk over some tasks, which it cuts into steps. Most steps take many whole bags, so
// that a short bag costs no call of its own.
class Walk {
 public:
  Walk(std::span<const PoolTask> tasks, PlanFunction plan_for, const Context& context,
       const GetRows* get_rows = nullptr)
      : plan_for_(plan_for), context_(context), get_rows_(get_rows), lookahead_(tasks) {}

  void Accumulate(const PoolTask& task) {
    if (task_ == nullptr || !AreAlike(task, *task_)) SetUpFor(task);
    task_ = &task;
    for (int64_t bag = 0; bag < task.bags.count() && !is_abandoned_;) bag = AccumulateFrom(bag);
  }

 private:
  void SetUpFor(const PoolTask& task) {
    plan_ = plan_for_(task);
    finish_ = FinishFor(task, plan_.accumulator);
    if (finish_ == nullptr) plan_.accumulate_to_output = plan_.accumulate;
    row_bytes_ = task.layout.row_bytes();
    accumulator_bytes_ = task.layout.width * SizeOf(plan_.accumulator);
    rows_per_step_ =
        std::clamp(RoughlyDivide(kBytesPerStep, row_bytes_), kMinRowsPerStep, Lookahead::kMaxRows);
    const int64_t unfinished_bags = RoughlyDivide(kUnfinishedBytes, accumulator_bytes_);
    bags_per_step_ = plan_.accumulate_to_output != nullptr ? rows_per_step_
                                                           : std::max<int64_t>(unfinished_bags, 1);
    step_.width = task.layout.width;
    step_.reduce = plan_.reduce;
  }

  // Accumulates and finishes one bag or more, and returns the next.
  int64_t AccumulateFrom(int64_t bag) {
    const PoolTask& task = *task_;
    const int64_t left = task.bags.count() - bag;
    const auto offsets = task.bags.offsets.subspan(bag, std::min(bags_per_step_, left) + 1);
    const int64_t row_limit = std::min(offsets.front() + rows_per_step_, offsets.back());
    const auto whole = BagsBefore(FirstDefault(offsets.front(), row_limit), offsets);
    const bool has_whole_bags = whole.size() > 1;
    const int64_t count = has_whole_bags ? std::ssize(whole) - 1 : 1;
    const bool is_direct = has_whole_bags && plan_.accumulate_to_output != nullptr;
    const bool is_in_output = is_direct || plan_.accumulator == task.out.dtype;

    step_.init = plan_.init;
    step_.to = is_in_output ? ResultOf(task, bag) : AtLeast(count * accumulator_bytes_, scratch_);
    step_.to_stride_bytes = is_in_output ? task.out.stride_bytes : accumulator_bytes_;
    if (has_whole_bags) {
      Prepare(whole);
      (is_direct ? plan_.accumulate_to_output : plan_.accumulate)(step_);
    } else {
      AccumulateInRuns(offsets[0], offsets[1]);
    }
    if (!is_direct && finish_ != nullptr) {
      finish_(task, bag, bag + count, step_.to, step_.to_stride_bytes);
    }
    return bag + count;
  }

  // The offsets of those bags that end by `row`.
  static std::span<const int64_t> BagsBefore(int64_t row, std::span<const int64_t> offsets) {
    if (offsets.back() <= row) return offsets;
    return {offsets.begin(), std::ranges::find_if(offsets, [=](int64_t at) { return at > row; })};
  }

  // The first of rows [begin, end) that stands for the default row, or `end`.
  int64_t FirstDefault(int64_t begin, int64_t end) const {
    if (!task_->bags.may_have_default_rows) return end;
    const RowAddress* const rows = task_->bags.rows.data();
    return std::find(rows + begin, rows + end, nullptr) - rows;
  }

  // Points the step at these bags. Every kBytesBetweenChecks, also checks whether the work is
  // abandoned.
  void Prepare(std::span<const int64_t> offsets) {
    const int64_t rows = offsets.back() - offsets.front();
    step_.offsets = offsets;
    step_.rows = get_rows_ == nullptr ? task_->bags.rows.data() + offsets.front()
                                      : (*get_rows_)(offsets.front(), rows);
    step_.weights = task_->bags.WeightsFrom(offsets.front());
    step_.ahead = lookahead_.Advance(rows, row_bytes_);
    unchecked_bytes_ += rows * std::max(row_bytes_, kCacheLineBytes) +
                        (std::ssize(offsets) - 1) * accumulator_bytes_;
    if (unchecked_bytes_ < Context::kBytesBetweenChecks) return;
    unchecked_bytes_ = 0;
    is_abandoned_ = context_.Abandoned();
  }

  // For a bag that is too long for one step, or that holds a default row.
  void AccumulateInRuns(int64_t row, int64_t end) {
    while (row < end && !is_abandoned_) {
      const int64_t stored_end = FirstDefault(row, std::min(row + rows_per_step_, end));
      run_ = {row, std::max(stored_end, row + 1)};
      Prepare(run_);
      stored_end > row ? plan_.accumulate(step_) : AccumulateDefaultRow(step_);
      step_.init = nullptr;
      row = run_[1];
    }
  }

  void AccumulateDefaultRow(AccumulateStep step) {
    const auto* const given = static_cast<RowAddress>(task_->default_row);
    const RowAddress row = given != nullptr ? given : AtLeast(accumulator_bytes_, zeros_);
    PrefetchRow(*step.ahead, row_bytes_);  // The loop below assumes another row format.
    step.rows = step.ahead = &row;
    plan_.accumulate_default_row(step);
  }

  const PlanFunction plan_for_;
  const Context& context_;
  const GetRows* const get_rows_;
  std::vector<std::byte> scratch_;
  std::vector<std::byte> zeros_;
  int64_t unchecked_bytes_ = 0;
  bool is_abandoned_ = false;

  // Kept for as long as the tasks are alike.
  AccumulatePlan plan_;
  FinishFunction finish_ = nullptr;
  int64_t row_bytes_ = 0;
  int64_t accumulator_bytes_ = 0;  // Of one bag.
  int64_t rows_per_step_ = 0;
  int64_t bags_per_step_ = 0;

  const PoolTask* task_ = nullptr;
  AccumulateStep step_;
  std::array<int64_t, 2> run_ = {};
  Lookahead lookahead_;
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
    slice.out.data = ResultOf(slice, first);
  }
  return slices;
}

int64_t BytesOf(const PoolTask& task) {
  return HasOutput(task) ? BytesOfBags(task, task.bags.count()) : 0;
}

}  // namespace

void AccumulateBags(std::span<const PoolTask> tasks, PlanFunction plan_for,
                    const Context& context) {
  const auto accumulate = [&](std::span<const PoolTask> part) {
    Walk walk(part, plan_for, context);
    for (const PoolTask& task : part) {
      if (HasOutput(task)) walk.Accumulate(task);
    }
  };
  if (context.threads == nullptr || context.threads->threads() == 1) return accumulate(tasks);
  int64_t bytes = 0;
  for (const PoolTask& task : tasks) bytes = SaturatingAdd(bytes, BytesOf(task));
  if (PartsFor(context.threads, bytes) == 1) return accumulate(tasks);

  std::vector<int64_t> task_starts = {0};
  for (const PoolTask& task : tasks.first(tasks.size() - 1)) {
    task_starts.push_back(SaturatingAdd(task_starts.back(), BytesOf(task)));
  }
  ForEachRange(context, bytes, bytes, [&](int64_t begin, int64_t end) {
    accumulate(Slice(tasks, task_starts, begin, end));
  });
}

void AccumulateStreamed(const PoolTask& task, GetRows get_rows, PlanFunction plan_for,
                        const Context& context) {
  if (HasOutput(task)) Walk({&task, 1}, plan_for, context, &get_rows).Accumulate(task);
}

}  // namespace embag::cpu
