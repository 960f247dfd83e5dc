#pragma once

#include <span>

#include "embag/kernels/pool.h"

namespace embag::reference {

// Defines the results of embag::Pool to the bit, except that NaNs may have other payloads.
void Pool(std::span<const PoolTask> tasks);

}  // namespace embag::reference
