#include "tests/kernels/cuda/test_kernels.h"

#include "docs/examples/cuda/reductions.cuh"
#include "embag/kernels/cuda/row_reduce.cuh"
#include "embag/kernels/cuda/stream_launcher.cuh"

namespace embag::cuda {
namespace {

template <class Kernel>
absl::Status Run(Grid grid, const Kernel& kernel) {
  StreamLauncher launcher;
  launcher.Run(grid, kernel);
  return launcher.status();
}

// Computes its values, and counts its loads.
struct ScrambledInput {
  using Value = uint32_t;
  static constexpr int kVectorSize = 4;

  EMBAG_HOST_DEVICE bool has_vectors() const { return true; }

  EMBAG_DEVICE uint32_t Load(const CudaThread& thread, int64_t index) const {
    thread.AtomicAdd(&loads->scalars, 1);
    return Scrambled(index);
  }

  // Gives wrong values if `index` is no multiple of the vector's size.
  EMBAG_DEVICE Vector<uint32_t, 4> LoadVector(const CudaThread& thread, int64_t index) const {
    thread.AtomicAdd(&loads->vectors, 1);
    index &= -kVectorSize;
    return {Scrambled(index), Scrambled(index + 1), Scrambled(index + 2), Scrambled(index + 3)};
  }

  Loads* loads;
};

struct ThreadReduceKernel {
  static constexpr int kThreads = kWarpSize;

  EMBAG_DEVICE void operator()(const CudaThread& thread) const {
    Reducer census(Census{}, init);
    ThreadReduce(thread, ScrambledInput{loads + thread.index()}, {first, thread.index()}, {},
                 census);
    totals[thread.index()] = census.total;
  }

  int64_t first;
  Loads* loads;
  Census::Accumulator* totals;
  Census::Accumulator init = kCensusInit;
};

struct TeamReduceKernel {
  static constexpr int kThreads = 128;

  EMBAG_DEVICE void operator()(const CudaThread& thread) const {
    Reducer census(Census{}, Census().Transform(Scrambled(thread.index())));
    if (team.span() <= kWarpSize) {
      WarpReduce(thread, team, census);
    } else {
      BlockReduce(thread, team, thread.shared(), census);
    }
    totals[thread.index()] = census.total;
  }

  Team team;
  Census::Accumulator* totals;
};

struct BlockReduceRowsKernel {
  static constexpr int kThreads = 96;

  EMBAG_DEVICE void operator()(const CudaThread& thread) const {
    EMBAG_NO_UNROLL
    for (size_t i = 0; i < rows.size(); ++i) {
      Reducer census(Census{}, init);
      Reducer sum(BuiltIn<uint64_t, Reduction::kSum>{}, 5);
      BlockReduceRow(thread, ScrambledInput{loads}, rows.data()[i], thread.shared(), census, sum);
      censuses[i * kThreads + thread.index()] = census.total;
      sums[i * kThreads + thread.index()] = sum.total;
    }
  }

  std::span<const Line> rows;
  Loads* loads;
  Census::Accumulator* censuses;
  uint64_t* sums;
  Census::Accumulator init = kCensusInit;
};

struct SumTwice {
  static constexpr int kThreads = 2 * kWarpSize;

  EMBAG_DEVICE void operator()(const CudaThread& thread) const {
    auto* const warp_sums = reinterpret_cast<float*>(thread.shared());
    const int warp = thread.index() / kWarpSize;
    float total = 0;
    for (int round = 1; round <= 2; ++round) {
      float sum = round * (thread.index() + 1);
      for (int step = 1; step < kWarpSize; step *= 2) {
        if (fault == Fault::kSkippedShuffle && thread.index() == 5 && step == 16) continue;
        sum += thread.Shuffle(sum, LaneOf(thread) ^ step);
      }
      if (LaneOf(thread) == 0 && fault != Fault::kUnsetSharedMemory) warp_sums[warp] = sum;
      if (fault == Fault::kSkippedBarrier && warp == 1) return;
      if (fault == Fault::kAnotherBarrier && warp == 1) thread.Barrier();
      if (fault != Fault::kNoBarrierBeforeReading) thread.Barrier();
      total += warp_sums[0] + warp_sums[1];
      if (fault != Fault::kNoBarrierBeforeReuse) thread.Barrier();
    }
    if (thread.index() == 0) thread.Store(out, total);
  }

  Fault fault;
  float* out;
};

struct CopyOf16Bytes {
  static constexpr int kThreads = kWarpSize;

  EMBAG_DEVICE void operator()(const CudaThread& thread) const {
    thread.Store(VectorAt<16>(to), thread.Load(VectorAt<16>(from)));
  }

  const std::byte* from;
  std::byte* to;
};

struct BitReversal {
  static constexpr int kThreads = kWarpSize;

  EMBAG_DEVICE void operator()(const CudaThread& /*thread*/) const { *value = __brev(*value); }

  uint32_t* value;
};

}  // namespace

template <class Format, class Id, class Reduce, class Accumulator, class Output>
absl::Status LaunchGatherReduce(const TableView& table, const DeviceBags<Id>& bags, Reduce reduce,
                                Accumulator init, Output* out, int64_t* first_bad) {
  StreamLauncher launcher;
  return GatherReduceWith<Format>(launcher, table, bags, reduce, init, out, first_bad);
}

template absl::Status LaunchGatherReduce<PlainRow<float>>(const TableView&,
                                                          const DeviceBags<int32_t>&,
                                                          example::Decay, float, float*, int64_t*);
template absl::Status LaunchGatherReduce<QuantisedRow<4>>(const TableView&,
                                                          const DeviceBags<int64_t>&,
                                                          example::Decay, float, Float16*,
                                                          int64_t*);
template absl::Status LaunchGatherReduce<PlainRow<int64_t>>(const TableView&,
                                                            const DeviceBags<int64_t>&,
                                                            combine::Sum, int64_t, int64_t*,
                                                            int64_t*);
template absl::Status LaunchGatherReduce<PlainRow<int8_t>>(const TableView&,
                                                           const DeviceBags<int32_t>&,
                                                           example::Decay, int64_t, int8_t*,
                                                           int64_t*);

absl::Status LaunchGatherHalves(const GatherGeometry& geometry, const float* data,
                                const int32_t* indices, Float16* out, int64_t* first_bad) {
  StreamLauncher launcher;
  return FusedGather<4>(launcher, geometry, example::LoadFloats{geometry, data},
                        example::LoadIndex{indices}, example::StoreHalves{geometry, out},
                        first_bad);
}

absl::Status LaunchScaleRows(float* table, int64_t rows, int64_t width) {
  return Run({rows, example::ScaleRows::kSharedBytes}, example::ScaleRows{table, width});
}

absl::Status LaunchThreadReduce(int64_t first, Loads* loads, Census::Accumulator* totals) {
  return Run({1}, ThreadReduceKernel{first, loads, totals});
}

absl::Status LaunchTeamReduce(Team team, Census::Accumulator* totals) {
  return Run({1, BlockReduceBytes<Census>(TeamReduceKernel::kThreads)},
             TeamReduceKernel{team, totals});
}

absl::Status LaunchBlockReduceRows(std::span<const Line> rows, Loads* loads,
                                   Census::Accumulator* censuses, uint64_t* sums) {
  return Run({1, BlockReduceBytes<Census>(BlockReduceRowsKernel::kThreads)},
             BlockReduceRowsKernel{rows, loads, censuses, sums});
}

absl::Status LaunchCensusAndMean(const Shape& shape, int64_t axis, std::span<std::byte> scratch,
                                 Loads* loads, Census::Accumulator* censuses, double* means) {
  StreamLauncher launcher;
  return RowReduceWith(launcher, ScrambledInput{loads}, shape, axis, scratch,
                       ReduceInto(censuses, Census{}, kCensusInit),
                       ReduceInto(means, BuiltIn<uint64_t, Reduction::kMean>{}));
}

absl::Status LaunchSumTwice(Fault fault, int shared_bytes, float* out) {
  return Run({1, shared_bytes}, SumTwice{fault, out});
}

absl::Status LaunchCopyOf16Bytes(const std::byte* from, std::byte* to) {
  return Run({1}, CopyOf16Bytes{from, to});
}

absl::Status LaunchBitReversal(uint32_t* value) { return Run({1}, BitReversal{value}); }

}  // namespace embag::cuda
