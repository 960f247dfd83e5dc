// What each PTX instruction does.
#pragma once

#include <optional>
#include <string_view>

#include "tests/support/simulator/kernel.h"

namespace embag::simulator {

// An instruction that lacks only its operands, or nothing if `opcode` is unknown. Float arithmetic
// without a rounding mode is unknown on purpose: ptxas may fuse it, which changes the bits.
// `text`, the whole statement, tells a `mov` that packs from one that unpacks.
std::optional<Instruction> InstructionFor(std::string_view opcode, std::string_view text);

}  // namespace embag::simulator
