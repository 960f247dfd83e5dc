#include "server/engine/storage/gpu/pipeline.h"

#include <thread>

#include "gmock/gmock.h"
#include "tests/server/gpu/gpu_lookup.h"

namespace embag {
namespace {

std::unique_ptr<Gpu> SmallGpu() {
  return Gpu::Create(cuda::OpenCudaDevice(0).value(), {.slots = 2, .slot_bytes = 4096}).value();
}

TEST(Pipeline, ManyBagsAndOneHugeBagGoInPiecesWithTheSameBits) {
  const auto gpu = SmallGpu();
  RandomPoolCases random(1, true);
  for (const Pooling pooling : kAllPoolings) {
    PoolCase many = random.Case({.width = 24}, pooling, 100);
    EXPECT_THAT(GpuLookup(*gpu, many).Run(), IsOk());
    if (pooling == Pooling::kNone) continue;
    many.offsets = {0, many.offsets.back()};
    EXPECT_THAT(GpuLookup(*gpu, many).Run(), IsOk());
  }
}

TEST(Pipeline, RowsWiderThanASlotGoInPiecesWithTheSameBits) {
  const auto gpu = SmallGpu();
  RandomPoolCases random(2, true);
  for (const DataType dtype : {DataType::kFloat16, DataType::kFloat64, DataType::kInt8}) {
    for (const Pooling pooling : kAllPoolings) {
      PoolCase wide = random.Case({dtype, Encoding::kPlain, 1100 + random.Below(3)}, pooling, 2);
      wide.normalize = random.Below(2) == 0;
      EXPECT_THAT(GpuLookup(*gpu, wide).Run(), IsOk());
    }
  }
  EXPECT_TRUE(gpu->pipeline().CanPool({.width = 1100}));
  EXPECT_FALSE(gpu->pipeline().CanPool({.encoding = Encoding::kRowwiseUint8, .width = 1100}));
}

TEST(Pipeline, ConcurrentCallsOfAnyFormatAndSizeKeepTheirBits) {
  const auto gpu = SmallGpu();
  std::vector<std::jthread> callers;
  for (RowLayout layout : AllRowFormats()) {
    callers.emplace_back([&gpu, layout, seed = callers.size()]() mutable {
      RandomPoolCases random(seed, true);
      for (const Pooling pooling : kAllPoolings) {
        layout.width = 1 + random.Below(40);
        const int64_t bags = random.Below(4) == 0 ? 40 : random.Below(3);
        int errands = 0;
        EXPECT_THAT(GpuLookup(*gpu, random.Case(layout, pooling, bags)).Run([&] { ++errands; }),
                    IsOk());
        EXPECT_EQ(errands, 1);
      }
    });
  }
}

}  // namespace
}  // namespace embag
