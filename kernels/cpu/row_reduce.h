#pragma once

#include "embag/kernels/context.h"
#include "embag/kernels/row_reduce_call.h"

namespace embag::reduce {

// Runs `call` on the best instruction set that this processor has.
void RunOnCpu(const Call& call, const Context& context);

}  // namespace embag::reduce
