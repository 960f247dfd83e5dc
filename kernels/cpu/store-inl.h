// How accumulators become results of another type.
// Compiled once for each instruction set; include it after hwy/foreach_target.h.

#if defined(EMBAG_KERNELS_CPU_STORE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef EMBAG_KERNELS_CPU_STORE_INL_H_
#undef EMBAG_KERNELS_CPU_STORE_INL_H_
#else
#define EMBAG_KERNELS_CPU_STORE_INL_H_
#endif

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "embag/kernels/cpu/decode-inl.h"
#include "embag/kernels/float16.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace embag::HWY_NAMESPACE {

// Stores `values` as To, rounded as Convert does.
template <class D, class To>
HWY_INLINE void StoreAs(D d, hn::Vec<D> values, To* to) {
  using From = hn::TFromD<D>;
  constexpr bool kFromFloat = std::is_same_v<From, float>;
  if constexpr (std::is_same_v<From, To>) {
    hn::StoreU(values, d, to);
  } else if constexpr (kFromFloat && std::is_same_v<To, Float16> && kNativeFloat16 &&
                       HWY_TARGET != HWY_SCALAR) {
    const hn::Rebind<hwy::float16_t, D> halves;
    hn::StoreU(hn::DemoteTo(halves, values), halves, reinterpret_cast<hwy::float16_t*>(to));
  } else if constexpr (kFromFloat && std::is_same_v<To, BFloat16>) {
    // Highway's own conversion truncates.
    const hn::RebindToUnsigned<D> words;
    const auto bits = hn::BitCast(words, values);
    const auto is_odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(words, 1));
    const auto rounded = hn::IfThenElse(hn::RebindMask(words, hn::IsNaN(values)),
                                        hn::Or(bits, hn::Set(words, 0x00400000)),
                                        hn::Add(bits, hn::Add(is_odd, hn::Set(words, 0x7FFF))));
    const hn::Rebind<uint16_t, D> halves;
    const auto upper = hn::BitCast(hn::RebindToSigned<D>(), hn::ShiftRight<16>(rounded));
    hn::StoreU(hn::DemoteTo(halves, upper), halves, &to->bits);
  } else if constexpr (std::is_same_v<To, float> && HWY_TARGET != HWY_SCALAR &&
                       HWY_TARGET != HWY_EMU128) {
    // Those two targets saturate where they should overflow to infinity.
    const hn::Rebind<float, D> floats;
    hn::StoreU(hn::DemoteTo(floats, values), floats, to);
  } else {
    HWY_ALIGN From lanes[hn::MaxLanes(d)];
    hn::Store(values, d, lanes);
    for (size_t i = 0; i < hn::Lanes(d); ++i) to[i] = Convert<To>(lanes[i]);
  }
}

}  // namespace embag::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // EMBAG_KERNELS_CPU_STORE_INL_H_
