// How stored values become vectors: the vector form of element/row_format.h.
// Compiled once for each instruction set; include it after hwy/foreach_target.h.

#if defined(EMBAG_KERNELS_CPU_DECODE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef EMBAG_KERNELS_CPU_DECODE_INL_H_
#undef EMBAG_KERNELS_CPU_DECODE_INL_H_
#else
#define EMBAG_KERNELS_CPU_DECODE_INL_H_
#endif

#include <cstdint>
#include <type_traits>

#include "embag/kernels/cpu/prefetch.h"
#include "embag/kernels/element/row_format.h"
#include "hwy/highway.h"

#if HWY_TARGET & (HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128 | HWY_RVV)
#error "embag's kernels need vectors of a fixed size: add this target to HWY_DISABLED_TARGETS"
#endif

HWY_BEFORE_NAMESPACE();
namespace embag::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// Below AVX2, Highway emulates float16 and gets infinity, NaN and rounding wrong.
inline constexpr bool kNativeFloat16 = HWY_ARCH_X86 ? HWY_TARGET <= HWY_AVX2 : HWY_ARCH_ARM_A64;

// Converts `values[0, Lanes(d))` to the lane type of `d`, as Convert does.
template <class D, class T>
HWY_INLINE hn::Vec<D> LoadAs(D d, const T* values) {
  using Lane = hn::TFromD<D>;
  constexpr bool kToFloat = std::is_same_v<Lane, float>;
  if constexpr (std::is_same_v<Lane, T>) {
    return hn::LoadU(d, values);
  } else if constexpr (kToFloat && std::is_same_v<T, Float16> && kNativeFloat16 &&
                       HWY_TARGET != HWY_SCALAR) {
    const hn::Rebind<hwy::float16_t, D> halves;
    return hn::PromoteTo(d, hn::LoadU(halves, reinterpret_cast<const hwy::float16_t*>(values)));
  } else if constexpr (kToFloat && std::is_same_v<T, BFloat16>) {
    const auto bits = hn::LoadU(hn::Rebind<uint16_t, D>(), &values->bits);
    return hn::BitCast(d, hn::ShiftLeft<16>(hn::PromoteTo(hn::Rebind<uint32_t, D>(), bits)));
  } else if constexpr (std::is_integral_v<T> && sizeof(T) < 4) {
    using Wide = std::conditional_t<std::is_unsigned_v<Lane>, uint32_t, int32_t>;
    const hn::Rebind<Wide, D> wide;
    const auto promoted = hn::PromoteTo(wide, hn::LoadU(hn::Rebind<T, D>(), values));
    if constexpr (kToFloat) {
      return hn::ConvertTo(d, promoted);
    } else if constexpr (sizeof(Lane) == 8) {
      return hn::PromoteTo(d, promoted);
    } else {
      static_assert(std::is_same_v<Lane, Wide>, "the lanes must be 32 or 64 bits wide");
      return promoted;
    }
  } else if constexpr (kToFloat && std::is_same_v<T, int32_t>) {
    return hn::ConvertTo(d, hn::LoadU(hn::Rebind<T, D>(), values));
  } else if constexpr ((std::is_same_v<T, float> && std::is_same_v<Lane, double>) ||
                       (std::is_same_v<T, int32_t> && std::is_same_v<Lane, double>) ||
                       (std::is_same_v<T, int32_t> && std::is_same_v<Lane, int64_t>) ||
                       (std::is_same_v<T, uint32_t> && std::is_same_v<Lane, uint64_t>)) {
    return hn::PromoteTo(d, hn::LoadU(hn::Rebind<T, D>(), values));
  } else {
    HWY_ALIGN Lane lanes[hn::MaxLanes(d)];
    for (size_t i = 0; i < hn::Lanes(d); ++i) lanes[i] = Convert<Lane>(values[i]);
    return hn::Load(d, lanes);
  }
}

// Hides how `pointer` was computed. Otherwise GCC keeps each `column + offset` of an unrolled loop
// in a register of its own, and runs out of them.
template <class T>
HWY_INLINE const T* Opaque(const T* pointer) {
  asm("" : "+r"(pointer));
  return pointer;
}

// Reads a row of `Format` one vector at a time:
//
//   const RowReader<Format, D> row(d, address, width);
//   hn::Vec<D> values = row.Load(column);  // `column` is a multiple of Lanes(d).
//
// Load(column, offset) reads at their sum, both being such multiples. A constant `offset` is free.
// Prefetch<kColumns>(address, width, column) asks for all that reading those columns will touch.
template <class Format, class D>
class RowReader;

template <class T, class D>
class RowReader<PlainRow<T>, D> {
 public:
  static constexpr int kValueBits = 8 * sizeof(T);

  HWY_INLINE RowReader(D /*d*/, RowAddress address, int64_t /*width*/)
      : values_(reinterpret_cast<const T*>(address)) {}

  HWY_INLINE hn::Vec<D> Load(int64_t column, int64_t offset = 0) const {
    return LoadAs(D(), Opaque(values_ + column) + offset);
  }

  template <int64_t kColumns>
  static HWY_INLINE void Prefetch(RowAddress address, int64_t /*width*/, int64_t column) {
    constexpr int64_t kSize = sizeof(T);
    cpu::PrefetchLines<kColumns * kSize>(address, column * kSize);
    if constexpr (kColumns > 1) cpu::PrefetchToRead(address, (column + kColumns) * kSize - 1);
  }

 private:
  const T* values_;
};

template <int kBits, class D>
class RowReader<QuantisedRow<kBits>, D> {
 public:
  static constexpr int kValueBits = kBits;

  HWY_INLINE RowReader(D /*d*/, RowAddress address, int64_t width)
      : codes_(reinterpret_cast<const uint8_t*>(address)) {
    const uint8_t* const parameters = codes_ + Row::CodeBytes(width);
    if constexpr (kBits != 8 && kNativeFloat16 && kLanes >= 4) {
      // One conversion for both: the lanes get scale, bias, scale, bias...
      const hn::Rebind<hwy::float16_t, D> halves;
      const hn::Repartition<uint32_t, decltype(halves)> pairs;
      const auto both = hn::PromoteTo(
          D(), hn::BitCast(halves, hn::Set(pairs, LoadUnaligned<uint32_t>(parameters))));
      scale_ = DupEven(both);
      bias_ = DupOdd(both);
    } else {
      scale_ = hn::Set(D(), Convert<float>(LoadUnaligned<Parameter>(parameters)));
      bias_ =
          hn::Set(D(), Convert<float>(LoadUnaligned<Parameter>(parameters + sizeof(Parameter))));
    }
  }

  HWY_INLINE hn::Vec<D> Load(uint64_t column, uint64_t offset = 0) const {
    if constexpr (kBits == 8) {
      return Decode(LoadAs(D(), Opaque(codes_ + column) + offset));
    } else if constexpr (kLanes < Row::kCodesPerByte) {
      HWY_ALIGN float lanes[kLanes];
      for (size_t i = 0; i < kLanes; ++i) lanes[i] = Row::Code(codes_, column + offset + i);
      return Decode(hn::Load(D(), lanes));
    } else {
      // Every lane gets the word that holds its code, and shifts that code down.
      const auto words =
          SpreadWords(Opaque(codes_ + column / Row::kCodesPerByte) + offset / Row::kCodesPerByte);
      const auto shifts = hn::ShiftLeft<kBits / 2>(hn::Iota(Words(), 0));
      const auto shifted = hn::Shr(words, hn::And(shifts, hn::Set(Words(), 31)));
      if constexpr (HWY_ARCH_X86 && kLanes >= 8 && kLanes > Row::kCodeMask) {
        // The row's values fit one vector, and AVX looks one up by a lane's lowest bits alone.
        using Indices = decltype(hn::IndicesFromVec(D(), shifted));
        return TableLookupLanes(DecodeLowBits(hn::Iota(Words(), 0)), Indices{shifted.raw});
      } else {
        return DecodeLowBits(shifted);
      }
    }
  }

  template <int64_t kColumns>
  static HWY_INLINE void Prefetch(RowAddress address, int64_t width, uint64_t column) {
    cpu::PrefetchLines<kColumns / Row::kCodesPerByte + 1>(address, column / Row::kCodesPerByte);
    cpu::PrefetchToRead(address, Row::CodeBytes(width) + 2 * sizeof(Parameter) - 1);
  }

 private:
  using Row = QuantisedRow<kBits>;
  using Parameter = typename Row::Parameter;
  using Words = hn::RebindToUnsigned<D>;
  static constexpr size_t kLanes = hn::MaxLanes(D());

  HWY_INLINE hn::Vec<D> Decode(hn::Vec<D> codes) const { return hn::MulAdd(codes, scale_, bias_); }

  HWY_INLINE hn::Vec<D> DecodeLowBits(hn::Vec<Words> words) const {
    const auto codes = hn::And(words, hn::Set(Words(), Row::kCodeMask));
    return Decode(hn::ConvertTo(D(), hn::BitCast(hn::RebindToSigned<D>(), codes)));
  }

  // A whole word is always there to read, because the scale and bias follow the codes.
  static HWY_INLINE auto SpreadWords(const uint8_t* codes) {
    static_assert(kLanes * kBits <= 64);
    const Words words;
    const auto first = hn::Set(words, LoadUnaligned<uint32_t>(codes));
    if constexpr (kLanes * kBits <= 32) {
      return first;
    } else {
      return hn::IfThenElse(hn::FirstN(words, 32 / kBits), first,
                            hn::Set(words, LoadUnaligned<uint32_t>(codes + 4)));
    }
  }

  const uint8_t* codes_;
  hn::Vec<D> scale_;
  hn::Vec<D> bias_;
};

}  // namespace embag::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // EMBAG_KERNELS_CPU_DECODE_INL_H_
