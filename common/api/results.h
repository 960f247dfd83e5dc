// Each reply as a plain struct, which owns all that it shows.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "embag/api/requests.h"
#include "embag/api/tensor.h"
#include "embag/kernels/pooling.h"
#include "embag/kernels/row_layout.h"
#include "embag/kernels/row_naming.h"

namespace embag::api {

struct LookupResult {
  uint64_t version = 0;            // The version that every feature read.
  uint64_t revision = 0;           // How many updates that version has taken.
  std::vector<Tensor> embeddings;  // One for each feature, or one under `concat`.
  std::vector<uint32_t> missing;   // For each feature, how many of its ids the table lacks.
  // With `list_missing`: the position of each missing id within its feature, feature after feature.
  std::vector<uint32_t> missing_positions;
  // Empty unless some feature has a sequence. Then it has an entry for each feature. For a feature
  // with a sequence, the entry is int32 [batch]: how many ids of each bag were kept.
  std::vector<std::optional<Tensor>> lengths;
};

// The results lie query after query.
struct ScoreResult {
  uint64_t version = 0;
  uint64_t revision = 0;
  std::vector<float> scores;      // Without `top_k`, -infinity for a candidate that was left out.
  std::vector<uint32_t> lengths;  // How many results each query has.
  // With `top_k`, for each result.
  std::vector<int64_t> ids;         // A text key comes as its hash.
  std::vector<std::string> keys;    // If the table keeps its keys' text. Empty where it has none.
  std::vector<uint32_t> positions;  // Among its query's candidates, if there are any.
};

// Of Gather and GatherND.
struct GatherResult {
  uint64_t version = 0;
  Tensor output;
};

struct ReduceRowsResult {
  uint64_t version = 0;
  std::vector<Tensor> outputs;  // One for each reduction.
};

struct SampleKeysResult {
  uint64_t version = 0;
  Tensor keys;
};

struct UpdateRowsResult {
  uint64_t version = 0;
  uint64_t revision = 0;  // One more than before the call.
};

struct TableInfo {
  std::string name;
  Shape shape;                          // A quantised table shows its columns, not its bytes.
  DataType dtype = DataType::kFloat32;  // kFloat32 for a quantised table.
  Encoding encoding = Encoding::kPlain;
  uint64_t resident_bytes = 0;
  std::string device;  // "cpu", "cuda:N" or "disk".

  // What the model's file declares. Each applies to a feature that does not set its own.
  std::optional<Pooling> pooling;
  std::optional<int64_t> padding_id;
  std::optional<OnMissing> on_missing;
  bool has_default_row = false;

  bool keyed = false;
  std::optional<KeyType> key_type;  // Absent: it takes either kind.
  std::optional<IdMapping> id_mapping;

  // The export did not know how the table was pooled in training. A feature must then set its own
  // pooling, unless none of its bags has more than one id.
  bool pooling_unknown = false;

  // The table declares IdMapping::kFarmHash, which `id_mapping` never shows.
  bool farmhash = false;
  std::optional<std::string> hash_mask;  // With `farmhash`: the text that has row 0 to itself.

  std::optional<IdMapping> AnyIdMapping() const {
    return farmhash ? IdMapping::kFarmHash : id_mapping;
  }
};

// A table and its settings, which a Feature can ask for by `name`.
struct FeatureInfo {
  std::string name;
  std::string table;
  std::optional<Pooling> pooling;
  std::optional<int64_t> padding_id;
  std::optional<OnMissing> on_missing;
  bool normalize = false;
  std::optional<Sequence> sequence;
};

struct VersionInfo {
  uint64_t version = 0;
  uint64_t revision = 0;
  std::string fingerprint;
};

// Something on disk that is not being served. The server keeps trying it.
struct LoadFailure {
  uint64_t version = 0;
  uint64_t delta = 0;   // The delta file at which a loaded version is stuck, or 0 for the version.
  std::string message;  // Names the file and the cause.
};

struct ShardInfo {
  uint32_t index = 0;  // From 0.
  uint32_t count = 0;
};

struct ModelInfo {
  std::string name;
  uint64_t version = 0;  // The current version, which the other fields describe.
  std::vector<uint64_t> loaded_versions;
  uint64_t revision = 0;
  std::string fingerprint;
  std::vector<TableInfo> tables;      // In name order.
  std::vector<VersionInfo> versions;  // One for each of `loaded_versions`, lowest first.
  std::vector<LoadFailure> failures;
  std::optional<ShardInfo> shard;     // Absent unless the server holds only a share of the rows.
  std::vector<FeatureInfo> features;  // In name order.
};

struct ModelList {
  std::vector<ModelInfo> models;  // In name order.
};

}  // namespace embag::api
