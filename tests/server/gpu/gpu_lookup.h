#pragma once

#include <memory>
#include <vector>

#include "gtest/gtest.h"
#include "server/engine/storage/gpu/gpu.h"
#include "tests/kernels/pool/pool_case.h"
#include "tests/support/status_matchers.h"

namespace embag {

// A PoolCase whose table is on a GPU.
class GpuLookup {
 public:
  GpuLookup(Gpu& gpu, PoolCase lookup)
      : gpu_(gpu),
        case_(std::move(lookup)),
        table_(Upload(case_.table)),
        default_row_(case_.default_row ? Upload(*case_.default_row) : nullptr) {}

  absl::Status Run(absl::FunctionRef<void()> meanwhile = [] {}) {
    absl::Status status;
    const PoolBackEnd on_gpu = OnHost([&](std::span<const PoolTask> tasks) {
      PoolTask task = tasks.front();
      std::vector<RowAddress> rows(task.bags.rows.begin(), task.bags.rows.end());
      for (RowAddress& row : rows) {
        if (row != nullptr) row = RowAddress(table_.get()) + (row - case_.table.bytes.data());
      }
      task.bags.rows = rows;
      task.default_row = default_row_.get();
      status = gpu_.pipeline().Pool({&task, 1}, meanwhile);
    });
    const TestTensor result = on_gpu({&case_, 1}).front();
    const PoolBackEnd on_cpu = OnHost([](std::span<const PoolTask> tasks) { Pool(tasks); });
    if (status.ok()) {
      EXPECT_TRUE(HaveSameBits(result, on_cpu({&case_, 1}).front()));
    }
    return status;
  }

 private:
  std::shared_ptr<void> Upload(const TestTensor& tensor) {
    std::shared_ptr<void> block = gpu_.memory().Allocate(std::ssize(tensor.bytes)).value();
    const cuda::DeviceWrite copy{static_cast<std::byte*>(block.get()), tensor.bytes};
    EXPECT_THAT(gpu_.pipeline().Scatter({&copy, 1}), IsOk());
    return block;
  }

  Gpu& gpu_;
  const PoolCase case_;
  const std::shared_ptr<void> table_;
  const std::shared_ptr<void> default_row_;
};

}  // namespace embag
