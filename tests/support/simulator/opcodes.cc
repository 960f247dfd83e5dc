#include "tests/support/simulator/opcodes.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <functional>
#include <limits>
#include <string>
#include <type_traits>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "embag/kernels/float16.h"
#include "tests/support/simulator/warp.h"

namespace embag::simulator {
namespace {

using Flow = Instruction::Flow;

template <class T>
T FromBits(uint64_t bits) {
  if constexpr (std::is_same_v<T, bool>) {
    return (bits & 1) != 0;
  } else if constexpr (std::is_same_v<T, float>) {
    return std::bit_cast<float>(static_cast<uint32_t>(bits));
  } else if constexpr (std::is_same_v<T, double>) {
    return std::bit_cast<double>(bits);
  } else {
    return static_cast<T>(bits);
  }
}

template <class T>
uint64_t ToBits(T value) {
  if constexpr (std::is_same_v<T, float>) {
    // A GPU's float32 arithmetic gives this one NaN, where a CPU's keeps the payload.
    return std::isnan(value) ? 0x7FFFFFFF : std::bit_cast<uint32_t>(value);
  } else if constexpr (std::is_same_v<T, double>) {
    return std::bit_cast<uint64_t>(value);
  } else {
    return static_cast<uint64_t>(value);
  }
}

// Sets the first operand to a Function of the others, in each lane.
template <class Function, class Result, class... Arguments>
void Compute(const Instruction& instruction, Warp& warp, LaneMask lanes) {
  [&]<size_t... kIndex>(std::index_sequence<kIndex...>) {
    uint64_t* const out = warp[instruction.operands[0]].data();
    const uint64_t* const in[] = {warp[instruction.operands[kIndex + 1]].data()...};
    const auto in_lane = [&](int lane) {
      out[lane] = ToBits(static_cast<Result>(Function()(FromBits<Arguments>(in[kIndex][lane])...)));
    };
    if (lanes != kAllLanes) return ForEachLane(lanes, in_lane);
    for (int lane = 0; lane < kLanes; ++lane) in_lane(lane);
  }
  (std::index_sequence_for<Arguments...>());
}

template <class T, int kCount>
void Load(const Instruction& instruction, Warp& warp, LaneMask lanes) {
  const Register& addresses = warp[instruction.operands[kCount]];
  ForEachLane(lanes, [&](int lane) {
    T values[kCount];
    const uint64_t address = addresses[lane] + instruction.offset;
    std::memcpy(values, warp.Reach(lane, Access::kLoad, address, sizeof values), sizeof values);
    for (int i = 0; i < kCount; ++i) warp[instruction.operands[i]][lane] = ToBits(values[i]);
  });
}

template <class T, int kCount>
void Store(const Instruction& instruction, Warp& warp, LaneMask lanes) {
  const Register& addresses = warp[instruction.operands[0]];
  ForEachLane(lanes, [&](int lane) {
    T values[kCount];
    for (int i = 0; i < kCount; ++i) values[i] = warp[instruction.operands[i + 1]][lane];
    if (warp.miscomputes()) std::memset(values, 0, sizeof values);
    const uint64_t address = addresses[lane] + instruction.offset;
    std::memcpy(warp.Reach(lane, Access::kStore, address, sizeof values), values, sizeof values);
  });
}

template <class T, class Function>
void Atomic(const Instruction& instruction, Warp& warp, LaneMask lanes) {
  const auto& operands = instruction.operands;
  ForEachLane(lanes, [&](int lane) {
    const uint64_t address = warp[operands[1]][lane] + instruction.offset;
    std::byte* const place = warp.Reach(lane, Access::kStore, address, sizeof(T));
    const T before = LoadUnaligned<T>(place);
    const T after = Function()(before, FromBits<T>(warp[operands[2]][lane]));
    std::memcpy(place, &after, sizeof after);
    warp[operands[0]][lane] = ToBits(before);
  });
}

// The operands are the result, whether its lane exists, the value, the lane, a bound, and a mask.
void Shuffle(const Instruction& instruction, Warp& warp, LaneMask lanes) {
  const auto& operands = instruction.operands;
  const Register values = warp[operands[2]];
  ForEachLane(lanes, [&](int lane) {
    if (FromBits<LaneMask>(warp[operands[5]][lane]) != kAllLanes || warp[operands[4]][lane] != 31) {
      throw Fault("the simulator knows only shuffles of a whole warp");
    }
    warp[operands[0]][lane] = values[warp[operands[3]][lane] % kLanes];
    warp[operands[1]][lane] = 1;
  });
}

template <class Part, int kCount>
void Unpack(const Instruction& instruction, Warp& warp, LaneMask lanes) {
  ForEachLane(lanes, [&](int lane) {
    const uint64_t whole = warp[instruction.operands[kCount]][lane];
    for (int i = 0; i < kCount; ++i) {
      warp[instruction.operands[i]][lane] = static_cast<Part>(whole >> (i * 8 * sizeof(Part)));
    }
  });
}

uint32_t Permute(uint32_t low, uint32_t high, uint32_t selectors) {
  const uint64_t bytes = uint64_t{high} << 32 | low;
  uint32_t result = 0;
  for (int i = 0; i < 4; ++i, selectors >>= 4) {
    const auto byte = static_cast<int8_t>(bytes >> (selectors % 8 * 8));
    result |= uint32_t{static_cast<uint8_t>((selectors & 8) != 0 ? byte >> 7 : byte)} << (8 * i);
  }
  return result;
}

// A NaN loses, and -0 is less than +0.
template <class T>
T Least(T a, T b) {
  if constexpr (std::is_floating_point_v<T>) {
    if (std::isnan(a) || (a == b && std::signbit(b))) return b;
  }
  return b < a ? b : a;
}

// Such as "s32".
template <class T>
std::string TypeName() {
  const char* const kind = std::is_floating_point_v<T> ? "f" : std::is_signed_v<T> ? "s" : "u";
  return absl::StrCat(kind, 8 * sizeof(T));
}

class Opcodes {
 public:
  Opcodes() {
    AddControl();
    AddBits<bool>({"pred"});
    AddBits<uint16_t>({"b16", "u16", "s16"});
    AddBits<uint32_t>({"b32", "u32", "s32", "f32"});
    AddBits<uint64_t>({"b64", "u64", "s64", "f64"});
    AddIntegers<uint16_t, int16_t, uint32_t, int32_t, uint64_t, int64_t>();
    AddFloat<float>();
    AddFloat<double>();
    AddByteMoves();
    AddMemory<uint8_t>({"b8", "u8"});
    AddMemory<uint16_t>({"b16", "u16"});
    AddMemory<uint32_t>({"b32", "u32", "f32"});
    AddMemory<uint64_t>({"b64", "u64", "s64", "f64"});
    AddMemory<int8_t>({"s8"});
    AddMemory<int16_t>({"s16"});
    AddMemory<int32_t>({"s32"});
  }

  std::optional<Instruction> Find(const std::string& opcode) const {
    const auto found = known_.find(opcode);
    return found == known_.end() ? std::nullopt : std::optional(found->second);
  }

 private:
  using Types = std::initializer_list<std::string>;

  template <class Result, class... Arguments, class Function>
  void Add(const std::string& opcode, Function /*stateless*/) {
    known_[opcode] = {.run = Compute<Function, Result, Arguments...>,
                      .operand_count = 1 + sizeof...(Arguments)};
  }

  void AddControl() {
    known_["bra"] = known_["bra.uni"] = {.flow = Flow::kBranch};
    known_["ret"] = {.flow = Flow::kReturn};
    known_["bar.sync"] = {.flow = Flow::kBarrier, .operand_count = 1};
    known_["shfl.sync.idx.b32"] = {.flow = Flow::kShuffle, .run = Shuffle, .operand_count = 6};
    const auto least = [](int64_t a, int64_t b) { return Least(a, b); };
    known_["atom.global.min.s64"] = {.run = Atomic<int64_t, decltype(least)>, .operand_count = 3};
    known_["atom.global.add.u32"] = {.run = Atomic<uint32_t, std::plus<>>, .operand_count = 3};
    using Address = uint64_t;
    Add<Address, Address>("cvta.to.global.u64", std::identity());
    Add<Address, Address>("cvta.param.u64", [](Address at) { return at + kParameterWindow; });
  }

  // What does not depend on the meaning of the bits.
  template <class T>
  void AddBits(Types types) {
    for (const std::string& type : types) {
      Add<T, T>("mov." + type, std::identity());
      Add<T, T, T, bool>("selp." + type, [](T a, T b, bool first) { return first ? a : b; });
    }
    const std::string& type = *types.begin();
    Add<T, T, T>("and." + type, std::bit_and());
    Add<T, T, T>("or." + type, std::bit_or());
    Add<T, T, T>("xor." + type, std::bit_xor());
    Add<T, T>("not." + type, [](T a) { return a ^ std::numeric_limits<T>::max(); });
    if constexpr (!std::is_same_v<T, bool>) {
      Add<bool, T, T>("setp.eq." + type, std::equal_to());
      Add<bool, T, T>("setp.ne." + type, std::not_equal_to());
      Add<T, uint64_t, uint32_t>("shl." + type,
                                 [](uint64_t a, uint32_t by) { return by < 64 ? a << by : 0; });
    }
  }

  template <class T>
  void AddOrder() {
    const std::string type = TypeName<T>();
    Add<bool, T, T>("setp.eq." + type, std::equal_to());
    Add<bool, T, T>("setp.ne." + type, [](T a, T b) { return a < b || a > b; });
    Add<bool, T, T>("setp.lt." + type, std::less());
    Add<bool, T, T>("setp.le." + type, std::less_equal());
    Add<bool, T, T>("setp.gt." + type, std::greater());
    Add<bool, T, T>("setp.ge." + type, std::greater_equal());
    Add<T, T, T>("min." + type, [](T a, T b) { return Least(a, b); });
  }

  template <class... T>
  void AddIntegers() {
    (AddInteger<T>(), ...);
    (AddConversionsTo<T, uint8_t, int8_t, T...>(), ...);
    AddConversionsTo<float, T...>("rn.");
    AddConversionsTo<double, T...>("rn.");
  }

  template <class To, class... From>
  void AddConversionsTo(const std::string& rounding = "") {
    (Add<To, From>("cvt." + rounding + TypeName<To>() + "." + TypeName<From>(), std::identity()),
     ...);
  }

  // Sums and products are made in 64 unsigned bits, where they may wrap.
  template <class T>
  void AddInteger() {
    using Bits = uint64_t;
    const std::string type = TypeName<T>();
    AddOrder<T>();
    Add<T, T, T>("max." + type, [](T a, T b) { return std::max(a, b); });
    Add<T, Bits, Bits>("add." + type, std::plus());
    Add<T, Bits, Bits>("sub." + type, std::minus());
    Add<T, Bits>("neg." + type, std::negate());
    Add<T, T>("abs." + type, [](T a) { return std::cmp_less(a, 0) ? -ToBits(a) : ToBits(a); });
    Add<T, Bits, Bits>("mul.lo." + type, std::multiplies());
    Add<T, Bits, Bits, Bits>("mad.lo." + type, [](Bits a, Bits b, Bits c) { return a * b + c; });
    Add<Bits, T, T>("mul.wide." + type, [](T a, T b) { return ToBits(a) * ToBits(b); });
    Add<T, T, T>("mul.hi." + type, [](T a, T b) {
      return static_cast<__uint128_t>(a) * static_cast<__uint128_t>(b) >> (8 * sizeof(T));
    });
    // A GPU does not trap on these.
    Add<T, T, T>("div." + type, [](T a, T b) { return b == 0 ? -1 : __int128_t{a} / b; });
    Add<T, T, T>("rem." + type, [](T a, T b) { return b == 0 ? -1 : __int128_t{a} % b; });
    Add<T, T, uint32_t>("shr." + type,
                        [](T a, uint32_t by) { return __int128_t{a} >> std::min(by, 64U); });
  }

  template <class T>
  void AddFloat() {
    const std::string type = TypeName<T>();
    AddOrder<T>();
    Add<T, T, T>("max." + type, [](T a, T b) { return -Least(-a, -b); });
    Add<T, T, T>("add.rn." + type, std::plus());
    Add<T, T, T>("sub.rn." + type, std::minus());
    Add<T, T, T>("mul.rn." + type, std::multiplies());
    Add<T, T, T>("div.rn." + type, std::divides());
    Add<T, T, T, T>("fma.rn." + type, [](T a, T b, T c) { return std::fma(a, b, c); });
    Add<T, T>("rcp.rn." + type, [](T a) { return 1 / a; });
    Add<T, T>("sqrt.rn." + type, [](T a) { return std::sqrt(a); });
    Add<T, T>("abs." + type, [](T a) { return std::abs(a); });
    Add<T, T>("neg." + type, std::negate());
    Add<bool, T, T>("setp.nan." + type, [](T a, T b) { return std::isunordered(a, b); });
    Add<bool, T, T>("setp.equ." + type, [](T a, T b) { return !(a < b || a > b); });
    Add<bool, T, T>("setp.neu." + type, std::not_equal_to());
    Add<bool, T, T>("setp.ltu." + type, [](T a, T b) { return !(a >= b); });
    Add<bool, T, T>("setp.leu." + type, [](T a, T b) { return !(a > b); });
    Add<bool, T, T>("setp.gtu." + type, [](T a, T b) { return !(a <= b); });
    Add<bool, T, T>("setp.geu." + type, [](T a, T b) { return !(a < b); });
  }

  // Between types of different sizes, and within a word.
  void AddByteMoves() {
    using Word = uint32_t;
    Add<double, float>("cvt.f64.f32", std::identity());
    Add<float, double>("cvt.rn.f32.f64", std::identity());
    Add<float, uint16_t>("cvt.f32.f16", [](uint16_t bits) { return ToFloat(Float16{bits}); });
    Add<Word, Word, Word, Word>("prmt.b32",
                                [](Word a, Word b, Word c) { return Permute(a, b, c); });
    Add<Word, Word, Word, uint8_t, uint8_t>("bfi.b32", [](Word part, Word whole, int at, int bits) {
      const uint64_t mask = ((uint64_t{1} << std::min(bits, 32)) - 1) << std::min(at, 32);
      return (whole & ~mask) | (uint64_t{part} << std::min(at, 32) & mask);
    });
    Add<Word, Word, uint8_t, uint8_t>("bfe.u32", [](uint64_t whole, int at, int bits) {
      return whole >> std::min(at, 32) & ((uint64_t{1} << std::min(bits, 32)) - 1);
    });
    Add<Word, uint16_t, uint16_t>("pack mov.b32",
                                  [](Word low, Word high) { return high << 16 | low; });
    Add<uint64_t, Word, Word>("pack mov.b64",
                              [](uint64_t low, uint64_t high) { return high << 32 | low; });
    known_["unpack mov.b32"] = {.run = Unpack<uint16_t, 2>, .operand_count = 3};
    known_["unpack mov.b64"] = {.run = Unpack<Word, 2>, .operand_count = 3};
  }

  template <class T>
  void AddMemory(Types types) {
    for (const std::string& type : types) {
      AddMemory<T, 1>(type);
      AddMemory<T, 2>("v2." + type);
      AddMemory<T, 4>("v4." + type);
    }
  }

  template <class T, int kCount>
  void AddMemory(const std::string& type) {
    const std::pair<const char*, uint64_t> spaces[] = {
        {"", 0}, {"global.", 0}, {"shared.", kSharedWindow}, {"param.", kParameterWindow}};
    for (const auto& [space, window] : spaces) {
      known_[absl::StrCat("ld.", space, type)] = {
          .run = Load<T, kCount>, .operand_count = kCount + 1, .offset = window};
      known_[absl::StrCat("st.", space, type)] = {
          .run = Store<T, kCount>, .operand_count = kCount + 1, .offset = window};
    }
  }

  absl::flat_hash_map<std::string, Instruction> known_;
};

}  // namespace

std::optional<Instruction> InstructionFor(std::string_view opcode, std::string_view text) {
  static const Opcodes* const kOpcodes = new Opcodes();
  std::string name(opcode);
  if (opcode.starts_with("mov.") && text.find('{') != std::string_view::npos) {
    name.insert(0, text.find('{') < text.find(',') ? "unpack " : "pack ");
  }
  return kOpcodes->Find(name);
}

}  // namespace embag::simulator
