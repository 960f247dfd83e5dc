#pragma once

#include "server/engine/updater.h"
#include "server/rpc/service.h"

namespace embag {

// embag.v1.AdminService. `updater` must outlive it.
Service AdminService(Updater& updater);

}  // namespace embag
