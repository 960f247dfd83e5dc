// What a model's tables on disk need as its versions come and go.
#pragma once

#include <stop_token>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "server/engine/storage/model.h"
#include "server/engine/versions/keep_options.h"

namespace embag {

// For the log: one line for each read method that the model's tables use.
std::vector<std::string> DescribeDiskTables(const Model& model);

// An error for each table that a call has recently failed to read.
std::vector<absl::Status> ReadFailures(const Model& model);

// Reads into the cache those rows of `model` whose ids are hot in `before`, for at most a minute.
void WarmCache(const Model& model, const Model& before, const std::stop_token& stop);

// Moves into memory the tables that would be resident after a restart. A new version needs this
// once the previous version has gone, because it was placed while that version still held its
// memory.
void MoveIntoMemory(Model& model, bool has_versions, const KeepOptions& options);

}  // namespace embag
