// The tests' own kernels. Each function queues one on the default stream, and takes addresses that
// the device can reach. They are apart from the tests because nvcc is slow to read GoogleTest.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "absl/status/status.h"
#include "docs/examples/cuda/functors.cuh"
#include "embag/kernels/cuda/gather_reduce.cuh"
#include "embag/kernels/cuda/reduce_input.cuh"

namespace embag::cuda {

// GatherReduceWith, for the types that test_kernels.cu lists.
template <class Format, class Id, class Reduce, class Accumulator, class Output>
absl::Status LaunchGatherReduce(const TableView& table, const DeviceBags<Id>& bags, Reduce reduce,
                                Accumulator init, Output* out, int64_t* first_bad);

// The examples' FusedGather and ScaleRows.
absl::Status LaunchGatherHalves(const GatherGeometry& geometry, const float* data,
                                const int32_t* indices, Float16* out, int64_t* first_bad);
absl::Status LaunchScaleRows(float* table, int64_t rows, int64_t width);

// Any value that is missed, or taken twice, changes it. Its size is no power of two.
struct Census {
  struct Accumulator {
    bool operator==(const Accumulator&) const = default;

    uint32_t count;
    uint32_t sum;
    uint32_t parity;
  };

  EMBAG_HOST_DEVICE Accumulator Identity() const { return {}; }
  EMBAG_HOST_DEVICE Accumulator Transform(uint32_t value) const { return {1, value, value}; }
  EMBAG_HOST_DEVICE Accumulator Combine(Accumulator a, Accumulator b) const {
    return {a.count + b.count, a.sum + b.sum, a.parity ^ b.parity};
  }
};

inline constexpr Census::Accumulator kCensusInit = {1000, 7, 9};

// The values that the reductions below read.
EMBAG_HOST_DEVICE uint32_t Scrambled(int64_t index) {
  return static_cast<uint32_t>((index + 1) * 2654435761);
}

struct Loads {
  uint32_t vectors = 0;
  uint32_t scalars = 0;
};

// Thread i of a warp reduces i values from `first` on. Each has its own Loads and total.
absl::Status LaunchThreadReduce(int64_t first, Loads* loads, Census::Accumulator* totals);
// Each of 128 threads brings the value of its index, and gets its team's total.
absl::Status LaunchTeamReduce(Team team, Census::Accumulator* totals);
// 96 threads reduce one row after another, and each leaves its totals in [rows, 96]. The sums
// start from 5.
absl::Status LaunchBlockReduceRows(std::span<const Line> rows, Loads* loads,
                                   Census::Accumulator* censuses, uint64_t* sums);
absl::Status LaunchCensusAndMean(const Shape& shape, int64_t axis, std::span<std::byte> scratch,
                                 Loads* loads, Census::Accumulator* censuses, double* means);

enum class Fault : uint8_t {
  kNone,
  kNoBarrierBeforeReading,
  kNoBarrierBeforeReuse,
  kSkippedShuffle,
  kSkippedBarrier,
  kAnotherBarrier,
  kUnsetSharedMemory,
};

// Sums the numbers from 1 to 64, and their doubles: in each warp by shuffles, and then through
// 8 bytes of shared memory.
absl::Status LaunchSumTwice(Fault fault, int shared_bytes, float* out);
absl::Status LaunchCopyOf16Bytes(const std::byte* from, std::byte* to);
// Has an instruction that no other kernel needs.
absl::Status LaunchBitReversal(uint32_t* value);

}  // namespace embag::cuda
