// Gather and GatherND of stored tensors, as uses of the fused Gather.
#pragma once

#include <cstdint>

#include "embag/kernels/cuda/gather.cuh"
#include "embag/kernels/cuda/rows.cuh"
#include "embag/kernels/cuda/stream_launcher.cuh"

namespace embag::cuda {

template <class Thread>
EMBAG_DEVICE int64_t IndexAt(const Thread& thread, const GatherLaunch& launch, int64_t position) {
  const IndexWindow& window = launch.indices;
  const int64_t place = WrapIndex(position - window.first, launch.geometry.index_count);
  const auto value_at = [&](int64_t at) -> int64_t {
    if (window.dtype == DataType::kInt64) {
      return thread.Load(static_cast<const int64_t*>(window.values) + at);
    }
    return thread.Load(static_cast<const int32_t*>(window.values) + at);
  };
  if (window.sizes == nullptr) return value_at(place);

  int64_t slice = position / window.tuples.tuples;  // The batch is the outermost coordinate.
  EMBAG_NO_UNROLL
  for (int64_t i = 0; i < window.tuples.depth; ++i) {
    const int64_t size = thread.Load(window.sizes + i);
    slice = slice * size + WrapIndex(value_at(place * window.tuples.depth + i), size);
  }
  return slice;
}

// Plain data is moved as bytes, whatever its type.
template <int kBytes>
struct ByteSource {
  static constexpr int kCount = kBytes;
  using Element = uint8_t;

  template <class Lanes>
  static EMBAG_DEVICE auto Read(Lanes lanes, const GatherLaunch& launch, int64_t offset) {
    return lanes.Load(reinterpret_cast<const uint8_t*>(launch.data) + offset);
  }
};

template <int kBits, int kColumns>
struct QuantisedSource {
  static constexpr int kCount = kColumns;
  using Element = float;

  template <class Lanes>
  static EMBAG_DEVICE auto Read(Lanes lanes, const GatherLaunch& launch, int64_t offset) {
    using Reader = QuantisedColumns<kBits, kColumns>;
    const int64_t width = launch.layout.width;
    const int64_t row_bytes = Reader::Row::CodeBytes(width) + sizeof(typename Reader::Parameters);
    const int64_t row = offset / width;
    const int64_t column = offset - row * width;
    return Reader().Decode(
        Reader().Load(lanes.thread, launch.data + row * row_bytes, column, width), column);
  }
};

template <class Source>
struct GatherKernel {
  static constexpr int kThreads = kGatherThreads;

  template <class Thread>
  EMBAG_DEVICE void operator()(const Thread& thread) const {
    auto* const out = reinterpret_cast<typename Source::Element*>(launch.out);
    GatherRange<Source::kCount>(
        thread, launch.geometry, launch.begin, launch.end,
        [&](auto lanes, GatherCoordinate from) {
          return Source::Read(lanes, launch, InputOffset(launch.geometry, from));
        },
        [&](int64_t position) { return IndexAt(thread, launch, position); },
        [&](auto lanes, GatherCoordinate to, const auto& values) {
          lanes.Store(out + (OutputOffset(launch.geometry, to) - launch.begin), values);
        });
  }

  GatherLaunch launch;
};

// Runs the first of the sources whose count divides `granule`.
template <class Source, class... Narrower>
void GatherFrom(StreamLauncher& launcher, const GatherLaunch& launch, uint64_t granule) {
  if constexpr (sizeof...(Narrower) > 0) {
    if (granule % Source::kCount != 0) return GatherFrom<Narrower...>(launcher, launch, granule);
  }
  launcher.Run(GridOver((launch.end - launch.begin) / Source::kCount, kGatherThreads),
               GatherKernel<Source>{launch});
}

template <int kBits>
void GatherQuantised(StreamLauncher& launcher, const GatherLaunch& launch) {
  constexpr PoolVector kVector = QuantisedPoolVector(kBits);
  const bool aligned =
      IsAligned(launch.data, kVector.bytes) && IsAligned(launch.out, kWidestLoadBytes);
  GatherFrom<QuantisedSource<kBits, kVector.columns>, QuantisedSource<kBits, 1>>(
      launcher, launch, aligned ? launch.geometry.inner | launch.begin | launch.end : 1);
}

inline void Dispatch(StreamLauncher& launcher, const GatherLaunch& launch) {
  // clang-format off
  switch (launch.layout.encoding) {
    case Encoding::kRowwiseUint8: return GatherQuantised<8>(launcher, launch);
    case Encoding::kRowwiseUint4: return GatherQuantised<4>(launcher, launch);
    case Encoding::kRowwiseUint2: return GatherQuantised<2>(launcher, launch);
    case Encoding::kPlain: break;
  }
  // clang-format on
  GatherLaunch bytes = launch;
  bytes.geometry.inner *= SizeOf(launch.layout.dtype);
  bytes.begin *= SizeOf(launch.layout.dtype);
  bytes.end *= SizeOf(launch.layout.dtype);
  GatherFrom<ByteSource<16>, ByteSource<8>, ByteSource<4>, ByteSource<2>, ByteSource<1>>(
      launcher, bytes,
      bytes.geometry.inner | bytes.begin | bytes.end | reinterpret_cast<uintptr_t>(bytes.data) |
          reinterpret_cast<uintptr_t>(bytes.out));
}

}  // namespace embag::cuda
