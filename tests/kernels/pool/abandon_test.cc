// Context::is_abandoned, in each operation.
#include <atomic>
#include <cstdint>
#include <functional>
#include <limits>
#include <numeric>
#include <string>
#include <vector>

#include "embag/kernels/context.h"
#include "embag/kernels/cpu/thread_pool.h"
#include "embag/kernels/gather.h"
#include "embag/kernels/pool.h"
#include "embag/kernels/row_reduce.h"
#include "gtest/gtest.h"

namespace embag {
namespace {

constexpr int64_t kWidth = 1024;
// Enough for an operation that reads each row once to ask three times.
constexpr int64_t kRows = 3 * Context::kBytesBetweenChecks / (kWidth * sizeof(float));

const float* Row() {
  static const std::vector<float> row = [] {
    std::vector<float> values(kWidth);
    std::iota(values.begin(), values.end(), 1.1F);
    return values;
  }();
  return row.data();
}

std::vector<RowAddress> Rows() { return std::vector(kRows, reinterpret_cast<RowAddress>(Row())); }

std::vector<float> PoolInBagsOf(int64_t size, const Context& context) {
  const std::vector<RowAddress> rows = Rows();
  std::vector<int64_t> offsets;
  for (int64_t row = 0; row <= kRows; row += size) offsets.push_back(row);
  std::vector<float> out(kRows / size * kWidth);
  const PoolTask task{.layout = {.width = kWidth},
                      .bags = {rows, offsets},
                      .out = {.data = reinterpret_cast<std::byte*>(out.data()),
                              .stride_bytes = kWidth * sizeof(float)}};
  Pool({&task, 1}, context);
  return out;
}

std::vector<float> GatherRows(const Context& context) {
  const std::vector<int32_t> indices(kRows / 2);  // Each row is both read and written.
  std::vector<float> out(indices.size() * kWidth);
  EXPECT_EQ(Gather(ViewOf(Row(), {1, kWidth}), ViewOf(indices.data(), {kRows / 2}), 0,
                   MutableViewOf(out.data(), {kRows / 2, kWidth}), context),
            absl::OkStatus());
  return out;
}

std::vector<float> SumAlong(int64_t axis, const Context& context) {
  std::vector<float> out(axis == 0 ? kWidth : kRows);
  const ReduceOutput sum[] = {{Reduction::kSum, MutableViewOf(out.data(), {std::ssize(out)})}};
  EXPECT_EQ(RowReduce(ViewOf(Row(), {1, kWidth}), Rows(), axis, sum, context), absl::OkStatus());
  return out;
}

struct Operation {
  std::string name;
  // All values are positive, so the last result falls short unless all its work was done.
  std::function<std::vector<float>(const Context&)> run;
};

class Abandoning : public testing::TestWithParam<Operation> {
 protected:
  // `is_abandoned` returns false for its first `patience` calls.
  std::vector<float> RunWith(int patience, ThreadPool* threads = nullptr) {
    questions_ = 0;
    const auto is_abandoned = [&] { return ++questions_ > patience; };
    return GetParam().run({.threads = threads, .is_abandoned = is_abandoned});
  }

  std::atomic<int> questions_ = 0;
};

TEST_P(Abandoning, StopsMidway) {
  EXPECT_LT(RunWith(/*patience=*/1).back(), GetParam().run({}).back());
  EXPECT_EQ(questions_, 2);
}

TEST_P(Abandoning, StopsEveryThread) {
  ThreadPool threads(3);
  EXPECT_EQ(RunWith(/*patience=*/0, &threads).back(), 0);
}

TEST_P(Abandoning, AskingChangesNoResult) {
  const std::vector<float> unasked = GetParam().run({});
  ThreadPool three(3);
  for (ThreadPool* threads : {static_cast<ThreadPool*>(nullptr), &three}) {
    EXPECT_TRUE(RunWith(std::numeric_limits<int>::max(), threads) == unasked);
    EXPECT_GT(questions_, 1);
  }
}

INSTANTIATE_TEST_SUITE_P(
    Cpu, Abandoning,
    testing::Values(Operation{"PoolOfShortBags", std::bind_front(PoolInBagsOf, 8)},
                    Operation{"PoolOfOneEnormousBag", std::bind_front(PoolInBagsOf, kRows)},
                    Operation{"Gather", GatherRows},
                    Operation{"RowReduceOfEachRow", std::bind_front(SumAlong, 1)},
                    Operation{"RowReduceOfEachColumn", std::bind_front(SumAlong, 0)}),
    [](const auto& operation) { return operation.param.name; });

}  // namespace
}  // namespace embag
