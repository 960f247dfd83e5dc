#pragma once

#include "server/engine/engine.h"
#include "server/rpc/service.h"

namespace embag {

// embag.v1.EmbeddingService. `engine` must outlive it.
Service EmbeddingService(const Engine& engine);

}  // namespace embag
