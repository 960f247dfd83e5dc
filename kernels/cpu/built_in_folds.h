// The folds of the built-in poolings, for the best instruction set that the processor has.
#pragma once

#include "embag/kernels/cpu/fold.h"
#include "embag/kernels/data_type.h"
#include "embag/kernels/pooling.h"
#include "embag/kernels/row_layout.h"

namespace embag::cpu {

// Accumulates in PoolAccumulator(layout).
FoldFunction FloatFold(const RowLayout& layout, Pooling pooling, bool weighted);

// An unweighted sum that is rounded straight to the table's own 16-bit type, or null where there is
// no such fold.
FoldFunction RoundedSum(DataType dtype);

// Accumulates in WidenedType(layout.dtype), without weights.
FoldFunction WidenedFold(const RowLayout& layout, Pooling pooling);

}  // namespace embag::cpu
