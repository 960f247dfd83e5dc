#pragma once

#include "absl/status/status.h"
#include "embag/kernels/gather_reduce.h"

namespace embag::reference {

// Defines the results of embag::GatherReduce to the bit, except that NaNs may have other payloads.
absl::Status GatherReduce(const TableView& table, const IdBags& bags, const BagReduction& how,
                          const MutableTensorView& out);

}  // namespace embag::reference
