// What a Client returns; embag/api/results.h defines the fields. A result may outlive the client.
#pragma once

#include <cstdint>

#include "embag/api/results.h"
#include "embag/api/tensor.h"

namespace embag::client {

using api::FeatureInfo;
using api::GatherResult;
using api::LoadFailure;
using api::LookupResult;
using api::ModelInfo;
using api::ReduceRowsResult;
using api::ScoreResult;
using api::ShardInfo;
using api::TableInfo;
using api::Tensor;
using api::UpdateRowsResult;
using api::VersionInfo;

enum class Health : uint8_t { kServing, kNotServing };

}  // namespace embag::client
