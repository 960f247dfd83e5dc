// The metadata embag.features, as docs/reference/files.md describes it.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "server/engine/load/model_files.h"
#include "server/engine/load/table_plan.h"
#include "server/engine/model/schema.h"

namespace embag {

inline constexpr const char* kFeaturesKey = "embag.features";

// Returns the features in name order. Each refers to one of `tables` that Lookup can read. `tables`
// must be in name order too.
absl::StatusOr<std::vector<NamedFeature>> ReadNamedFeatures(const ModelFiles& model,
                                                            std::span<const TablePlan> tables);

// The value of that metadata.
std::string NamedFeaturesJson(std::span<const NamedFeature> features);

}  // namespace embag
