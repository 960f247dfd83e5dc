// A kernel's PTX, in the form that the interpreter runs.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>
#include <vector>

namespace embag::simulator {

inline constexpr int kLanes = 32;
using LaneMask = uint32_t;
inline constexpr LaneMask kAllLanes = ~LaneMask{0};

// A value for each lane of a warp. A narrower type is extended by its sign, or with zeros.
using Register = std::array<uint64_t, kLanes>;

// The numbers of the registers that every kernel has.
enum SpecialRegister : uint8_t { kThreadIndex, kBlockSize, kBlockIndex, kBlockCount, kFirstOwn };

class Warp;

struct Instruction {
  enum class Flow : uint8_t { kNext, kBranch, kReturn, kBarrier, kShuffle };

  Flow flow = Flow::kNext;
  void (*run)(const Instruction&, Warp&, LaneMask) = nullptr;
  int guard = -1;  // The predicate's register, if there is one.
  bool runs_if = true;
  // Registers, in the order of the text. A constant has one too.
  std::array<int, 6> operands = {};
  int operand_count = 0;
  uint64_t offset = 0;  // Is added to an address. It includes the window of its state space.
  int target = 0;       // Of a branch.
  std::string_view text;
};

struct Kernel {
  struct Parameter {
    int offset;
    int bytes;
  };
  struct Constant {
    int number;
    uint64_t value;
  };

  std::vector<Parameter> parameters;
  int most_threads = 1024;
  int registers = kFirstOwn;
  std::vector<Constant> constants;
  std::vector<Instruction> instructions;
};

// Reads the kernel `name` of a module's `ptx`, which must outlive the result. Throws a Fault for
// any opcode, directive or operand that the interpreter does not know.
Kernel ParseKernel(std::string_view ptx, std::string_view name);

}  // namespace embag::simulator
