#pragma once

#include <memory>

#include "server/engine/query/call_run.h"
#include "server/engine/storage/snapshot.h"

namespace embag {

// `snapshot` is one of `model`.
std::unique_ptr<CallRun> NewRun(const ScoreCall& call, const ModelSchema& model,
                                const Snapshot& snapshot);

}  // namespace embag
