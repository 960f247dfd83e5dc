// Runs the calls that work on one table as a tensor.
#pragma once

#include <memory>

#include "server/engine/query/call_run.h"
#include "server/engine/storage/table.h"

namespace embag {

// Whether the call reads the store as one block of memory, and so cannot see the table's overlay.
// It may then run only once Model::IsInPlace.
bool ReadsInPlace(const GatherCall& call, const Table& table);
bool ReadsInPlace(const ReduceRowsCall& call, const Table& table);
inline bool ReadsInPlace(const GatherNDCall& /*call*/, const Table& /*table*/) { return true; }
inline bool ReadsInPlace(const SampleKeysCall& /*call*/, const Table& /*table*/) { return false; }

std::unique_ptr<CallRun> NewRun(const GatherCall& call, const Table& table);
std::unique_ptr<CallRun> NewRun(const GatherNDCall& call, const Table& table);
std::unique_ptr<CallRun> NewRun(const SampleKeysCall& call, const Table& table);
std::unique_ptr<CallRun> NewRun(const ReduceRowsCall& call, const Table& table);

}  // namespace embag
