#include <algorithm>
#include <random>
#include <vector>

#include "embag/kernels/cuda/scatter_pieces.h"
#include "tests/kernels/cuda/device_test.h"
#include "tests/support/status_matchers.h"

namespace embag::cuda {
namespace {

using CudaScatter = DeviceTest;

TEST_F(CudaScatter, WritesOfAnySizeAndAlignmentChangeOnlyTheirOwnBytes) {
  constexpr size_t kBytes = 40'000;
  std::mt19937 random(1);
  std::vector<std::byte> source(kBytes);
  for (std::byte& byte : source) byte = static_cast<std::byte>(1 + random() % 255);
  for (const size_t unit : {1, 2, 4, 16}) {
    for (const int64_t input_bytes : {1024, 1111, 1 << 17}) {
      std::vector<std::byte> expected(kBytes);
      const Buffer buffer = copier_.ToDevice(expected);
      std::vector<DeviceWrite> writes;
      for (size_t at = 0, bytes = 0; at + bytes <= kBytes;) {
        writes.push_back({buffer.get() + at, std::span(source).subspan(at, bytes)});
        std::ranges::copy(writes.back().from, expected.begin() + at);
        at += bytes + unit * (random() % 3);
        bytes = unit * (random() % (random() % 20 == 0 ? 3000 / unit : 20));
      }
      Slot slot = MakeSlot(input_bytes, Slot::kMinBytes);
      ScatterPieces pieces(writes);
      ASSERT_THAT(RunPieces(pieces, slot), IsOk());
      std::vector<std::byte> actual(kBytes);
      copier_.ToHost(buffer, actual);
      ASSERT_TRUE(actual == expected) << "in units of " << unit << " through " << input_bytes;
    }
  }
}

}  // namespace
}  // namespace embag::cuda
