// Reductions that the library lacks, added as a caller would add them.
#pragma once

#include <cstdint>

#include "embag/kernels/gather_reduce.h"

namespace embag {

inline constexpr float kDecay = 0.75F;

// Compiled for each instruction set, and chosen at run time.
absl::Status DecayedSumOf4BitRows(const TableView& table, const IdBags& bags, float init,
                                  const MutableTensorView& out);
absl::Status XorOfInt16Rows(const TableView& table, const IdBags& bags, int64_t init,
                            const MutableTensorView& out);

}  // namespace embag
