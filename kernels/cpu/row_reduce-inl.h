// RowReduce with the caller's own input, accumulator and reductions. Compiled once for each
// instruction set: include it after hwy/foreach_target.h, or alone for the compiler's own target.
//
// An input gives the tensor's values, numbered in row-major order. It is called from many threads:
//
//   template <class D> hn::Vec<D> Load(D d, int64_t index) const;  // Lanes(d) values from `index`.
//   Accumulator operator[](int64_t index) const;                   // One, where fewer are left.
//   std::span<const std::byte> memory() const;  // Optional: what it reads, to be prefetched.
//
// A reduction works lane by lane. Transform also sees lanes of padding, which are then dropped:
//
//   using Accumulator = ...;       // A float or integer of 32 or 64 bits.
//   Accumulator Identity() const;  // What Combine ignores.
//   template <class D> hn::Vec<D> Transform(D d, hn::Vec<D> values) const;
//   template <class D> hn::Vec<D> Combine(D d, hn::Vec<D> a, hn::Vec<D> b) const;
//
// Combine must be associative and commutative, at least to within rounding.

#if defined(EMBAG_KERNELS_CPU_ROW_REDUCE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef EMBAG_KERNELS_CPU_ROW_REDUCE_INL_H_
#undef EMBAG_KERNELS_CPU_ROW_REDUCE_INL_H_
#else
#define EMBAG_KERNELS_CPU_ROW_REDUCE_INL_H_
#endif

#include <cstddef>
#include <cstdint>
#include <span>
#include <type_traits>

#include "embag/kernels/cpu/decode-inl.h"
#include "embag/kernels/cpu/reducer-inl.h"
#include "embag/kernels/row_reduce_call.h"
#include "embag/kernels/status_macros.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace embag::HWY_NAMESPACE {

// The input that reads an array, converting each value to the accumulator's type.
template <class T>
class ArrayInput {
 public:
  explicit ArrayInput(std::span<const T> values) : values_(values) {}

  template <class D>
  HWY_INLINE hn::Vec<D> Load(D d, int64_t index) const {
    return LoadAs(d, values_.data() + index);
  }
  HWY_INLINE T operator[](int64_t index) const { return values_[index]; }
  std::span<const std::byte> memory() const { return std::as_bytes(values_); }

 private:
  std::span<const T> values_;
};

// Writes values [first, first + count) of `input` to `out`: whole vectors, then one at a time.
template <class T, class Input>
HWY_INLINE void StageValues(const Input& input, int64_t first, int64_t count, T* HWY_RESTRICT out,
                            reduce::Prefetcher& shared) {
  const ReduceTag<T> d;
  const int64_t lanes = hn::Lanes(d);
  reduce::Prefetcher prefetcher = shared;  // A copy can stay in registers.
  int64_t i = 0;
  for (; i + 4 * lanes <= count; i += 4 * lanes) {
    prefetcher.Advance(4 * lanes);
    const auto a = input.Load(d, first + i);
    const auto b = input.Load(d, first + i + lanes);
    const auto c = input.Load(d, first + i + 2 * lanes);
    const auto e = input.Load(d, first + i + 3 * lanes);
    hn::StoreU(a, d, out + i);
    hn::StoreU(b, d, out + i + lanes);
    hn::StoreU(c, d, out + i + 2 * lanes);
    hn::StoreU(e, d, out + i + 3 * lanes);
  }
  for (; i + lanes <= count; i += lanes) {
    prefetcher.Advance(lanes);
    hn::StoreU(input.Load(d, first + i), d, out + i);
  }
  if (i < count) prefetcher.Advance(count - i);
  for (; i < count; ++i) out[i] = Convert<T>(input[first + i]);
  shared = prefetcher;
}

template <class T, class Input>
class InputSource final : public reduce::Source {
 public:
  explicit InputSource(const Input& input) : input_(input) {}

  void Stage(int64_t first, int64_t count, void* out,
             reduce::Prefetcher& prefetcher) const override {
    StageValues(input_, first, count, static_cast<T*>(out), prefetcher);
  }

  const void* InPlace() const override {
    if constexpr (std::is_same_v<Input, ArrayInput<T>>) return input_.memory().data();
    return nullptr;
  }

 private:
  const Input& input_;
};

// Reduces the tensor of `shape` that `input` gives along `axis`, reading each value once. Each of
// `reducers` is a ReduceInto(out, reduction, init) or ReduceInto(out, reduction, init, finish), and
// all have one accumulator type, which is their outputs' type too. `init` enters each result once.
// Threads, accuracy and errors are as for RowReduce.
template <class Input, class... Reducers>
absl::Status RowReduceWith(const Input& input, const Shape& shape, int64_t axis,
                           const Context& context, const Reducers&... reducers) {
  using T = std::common_type_t<typename Reducers::Accumulator...>;
  static_assert((std::is_same_v<T, typename Reducers::Accumulator> && ...),
                "fused reductions must have the same accumulator type");
  EMBAG_ASSIGN_OR_RETURN(const Shape out_shape, RowReduceShape(shape, axis));
  for (const MutableTensorView* out : {&reducers.out()...}) {
    EMBAG_RETURN_IF_ERROR(CheckOutput(*out, DataTypeOf<T>(), out_shape));
  }
  const InputSource<T, Input> source(input);
  const reduce::Stream streams[] = {{&source, &reducers}...};
  reduce::Job job{*reduce::GeometryOf(shape, axis), sizeof(T), streams};
  if constexpr (requires { input.memory(); }) job.memory = input.memory();
  reduce::ReduceBlocks(job, context);
  return absl::OkStatus();
}

}  // namespace embag::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // EMBAG_KERNELS_CPU_ROW_REDUCE_INL_H_
