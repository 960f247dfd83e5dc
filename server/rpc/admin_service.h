#pragma once

#include "server/engine/limits.h"
#include "server/rpc/service.h"

namespace embag {

// embag.v1.AdminService.
Service AdminService(const Limits& limits);

}  // namespace embag
