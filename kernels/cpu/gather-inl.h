// The fused Gather, which reads and writes through the caller's functors.
// Compiled once for each instruction set; include it after hwy/foreach_target.h.

#if defined(EMBAG_KERNELS_CPU_GATHER_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef EMBAG_KERNELS_CPU_GATHER_INL_H_
#undef EMBAG_KERNELS_CPU_GATHER_INL_H_
#else
#define EMBAG_KERNELS_CPU_GATHER_INL_H_
#endif

#include <algorithm>
#include <cstdint>
#include <mutex>
#include <type_traits>

#include "embag/kernels/gather.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace embag::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

#include "embag/kernels/element/gather_element.inc"

struct NoPrefetch {
  void operator()(GatherCoordinate /*from*/) const {}
};

namespace gather_internal {

inline constexpr int64_t kSlicesAhead = 16;

inline void NextSlice(const GatherGeometry& geometry, GatherCoordinate& at) {
  at.inner = 0;
  if (++at.along == geometry.index_count) at = {.outer = at.outer + 1};
}

// Writes the flattened output's elements [begin, end). The functors come by value, so that what
// they hold can stay in registers across the stores.
template <class D, class LoadInput, class LoadIndex, class StoreOutput, class Prefetch>
HWY_FLATTEN FirstBadIndex GatherRange(D d, const GatherGeometry geometry, int64_t begin,
                                      int64_t end, LoadInput load_input, LoadIndex load_index,
                                      StoreOutput store_output, Prefetch prefetch) {
  const hn::CappedTag<hn::TFromD<D>, 1> one_lane;
  const int64_t lanes = hn::Lanes(d);
  const auto slice_start = [&](int64_t slice) {
    return GatherCoordinate{slice / geometry.index_count, slice % geometry.index_count};
  };
  GatherCoordinate to = slice_start(begin / geometry.inner);
  GatherCoordinate ahead = slice_start(begin / geometry.inner + kSlicesAhead);
  // A range may start and end inside a slice. Both ends round down to a whole vector.
  to.inner = begin % geometry.inner / lanes * lanes;
  end -= end % geometry.inner % lanes;

  FirstBadIndex bad;
  for (int64_t left = end - OutputOffset(geometry, to); left > 0; NextSlice(geometry, to)) {
    if (!std::is_same_v<Prefetch, NoPrefetch> && ahead.outer < geometry.outer) {
      const int64_t index = WrapIndex(load_index(ahead.along), geometry.axis_size);
      if (IsInside(index, geometry.axis_size)) prefetch(GatherCoordinate{ahead.outer, index});
      NextSlice(geometry, ahead);
    }
    const auto loaded_index = [index = load_index(to.along)](int64_t) { return index; };
    const int64_t stop = std::min(geometry.inner, to.inner + left);
    left -= stop - to.inner;
    for (; to.inner + lanes <= stop; to.inner += lanes) {
      HWY_NAMESPACE::GatherElement(d, to, geometry.axis_size, load_input, loaded_index,
                                   store_output, bad);
    }
    for (; to.inner < stop; ++to.inner) {
      HWY_NAMESPACE::GatherElement(one_lane, to, geometry.axis_size, load_input, loaded_index,
                                   store_output, bad);
    }
  }
  return bad;
}

}  // namespace gather_internal

// Gathers over `geometry`, from MakeGatherGeometry, through these functors:
//
//   load_input(lanes, GatherCoordinate from)         the vector that starts at `from`
//   load_index(int64_t position)                     an index, which may be negative
//   store_output(lanes, GatherCoordinate to, vector) takes what load_input returned
//   prefetch(GatherCoordinate from)                  a hint: this slice will soon be loaded
//
// Vectors lie along `inner`. `lanes` is `d`, at multiples of Lanes(d), and a tag of one lane for
// the rest of a slice. Each output element is stored once. No functor sees a coordinate outside
// the geometry: the slices of a bad index are left unwritten, and the first is OUT_OF_RANGE.
// The functors are copied, and called in any order from the threads of `context`.
template <class D, class LoadInput, class LoadIndex, class StoreOutput, class Prefetch = NoPrefetch>
absl::Status Gather(D d, const GatherGeometry& geometry, const LoadInput& load_input,
                    const LoadIndex& load_index, const StoreOutput& store_output,
                    const Prefetch& prefetch = {}, const Context& context = {}) {
  const int64_t count = geometry.output_slices() * geometry.inner;
  FirstBadIndex first = count == 0 ? FindBadIndex(geometry, load_index) : FirstBadIndex{};
  std::mutex mutex;  // Guards `first`.
  ForEachRange(context, count, SaturatingMultiply(count, 2 * sizeof(hn::TFromD<D>)),
               [&](int64_t begin, int64_t end) {
                 const FirstBadIndex bad = gather_internal::GatherRange(
                     d, geometry, begin, end, load_input, load_index, store_output, prefetch);
                 const std::lock_guard lock(mutex);
                 first.Merge(bad);
               });
  return BadIndexStatus(first, geometry.axis, geometry.axis_size);
}

}  // namespace embag::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // EMBAG_KERNELS_CPU_GATHER_INL_H_
