// What a model's tables on disk need as its versions come and go.
#pragma once

#include <stop_token>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "server/engine/storage/model.h"
#include "server/engine/versions/keep_options.h"

namespace embag {

// For the log: a line for each way in which some are read.
std::vector<std::string> DescribeDiskTables(const Model& model);

// One for each table that a call has lately failed to read.
std::vector<absl::Status> ReadFailures(const Model& model);

// Reads into the cache those rows of `model` whose ids are hot in `before`, for at most a minute.
void WarmCache(const Model& model, const Model& before, const std::stop_token& stop);

// Makes resident the tables that would be at a start. A new version needs that once the one before
// it has gone, since it was placed in the memory which that one left.
void MoveIntoMemory(Model& model, bool has_versions, const KeepOptions& options);

}  // namespace embag
