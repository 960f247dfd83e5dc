// The description of tables and models, without their rows. It is enough to check a call.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "embag/api/results.h"
#include "embag/kernels/pooling.h"
#include "embag/kernels/views.h"
#include "server/engine/model/shard.h"
#include "server/engine/model/usage.h"

namespace embag {

using WallTime = std::chrono::system_clock::time_point;

// What a model's file declares about a table. Each applies to a feature that does not set its own.
struct TableSettings {
  std::optional<Pooling> pooling;
  std::optional<int64_t> padding_id;
  std::optional<OnMissing> on_missing;
  std::optional<KeyType> key_type;       // Only of a keyed table.
  std::optional<IdMapping> id_mapping;   // Only of a table without keys.
  bool pooling_unknown = false;          // Then `pooling` is absent, and must not be guessed.
  std::optional<std::string> hash_mask;  // Only under kFarmHash: the text that has row 0.

  // The mapping if MapId applies it. kFarmHash is left out, because AsNumbers applies that.
  std::optional<IdMapping> modulo() const {
    return id_mapping == IdMapping::kFarmHash ? std::nullopt : id_mapping;
  }

  // The name and value of each setting that is declared, as a file's metadata spells them.
  // Fingerprints depend on their order.
  std::vector<std::pair<std::string, std::string>> AsText() const;
};

// A lookup that names the feature gets its settings, unless it sets its own.
using NamedFeature = api::FeatureInfo;

// The facts about a table's values that the check of a new version compares.
struct ValueSummary {
  void Add(const ValueSummary& more) {
    has_non_finite |= more.has_non_finite;
    has_non_zero |= more.has_non_zero;
  }

  bool has_non_finite = false;  // Its default row counts too.
  bool has_non_zero = false;
};

// One tensor of a model.
struct TableSchema {
  bool is_scalar() const { return tensor.shape.empty(); }
  // The rows in the model's files, which is those of all shards together. A scalar is one row.
  int64_t rows() const { return is_scalar() ? 1 : tensor.shape[0]; }
  // `tensor`, with another number of rows unless it is a scalar.
  TensorView WithRows(int64_t count) const;

  std::string name;
  TensorView tensor;  // Without data. It has passed StoredBytes.
  bool keyed = false;
  bool has_default_row = false;
  bool keeps_key_text = false;  // Always false on a router.
  TableSettings settings;
  uint64_t file_hash = 0;              // XXH3-64 of the rows in the model's files.
  std::optional<ValueSummary> values;  // Set once the rows in those files have been read.

  // ModelSchema fills these in.
  size_t index = 0;  // The position among the model's tables.
  RowLayout layout;  // The layout of one row, along the first axis.
  Shard shard;       // The share of the rows that this server holds.
  // True under kFarmHash, except on a shard: the router hashes the ids for it.
  bool hashes_ids = false;
  std::shared_ptr<TableUsage> usage;
};

// Identifies the contents that a model was loaded with. Updates change none of it.
struct ModelOrigin {
  std::string name;
  uint64_t version = 1;
  std::string fingerprint;  // Covers the whole model, even on a shard.
  std::optional<Shard> shard;
  std::optional<WallTime> written;     // When its newest file was written. Absent on a router.
  std::vector<NamedFeature> features;  // In name order.
};

// One version of a named set of tables. It is constant once it is served.
class ModelSchema {
 public:
  // The tables are in name order, and their names differ.
  ModelSchema(ModelOrigin origin, std::vector<TableSchema> tables);
  ModelSchema(const ModelSchema&) = delete;

  const ModelOrigin& origin() const { return origin_; }
  const std::string& name() const { return origin_.name; }
  uint64_t version() const { return origin_.version; }
  const std::string& fingerprint() const { return origin_.fingerprint; }
  std::span<const TableSchema> tables() const { return tables_; }

  // NOT_FOUND names a few tables that exist.
  absl::StatusOr<const TableSchema*> FindTable(std::string_view name) const;

  struct FoundFeature {
    const NamedFeature* named = nullptr;
    const TableSchema* table = nullptr;
  };
  // NOT_FOUND gives the nearest names.
  absl::StatusOr<FoundFeature> FindFeature(std::string_view name) const;

  VersionUsage& usage() const { return *usage_; }
  // Counts calls for a version that was not loaded. All versions of a model share it.
  Counter& unloaded_version_calls() const { return *unloaded_version_calls_; }

  // Shares the counters of `other`: those of the model, of tables with the same name, and of the
  // version if it has the same number. Call it before this model is served.
  void ShareUsageWith(const ModelSchema& other);

 private:
  const ModelOrigin origin_;
  std::vector<TableSchema> tables_;
  absl::flat_hash_map<std::string_view, const TableSchema*> tables_by_name_;
  absl::flat_hash_map<std::string_view, FoundFeature> features_by_name_;
  std::shared_ptr<VersionUsage> usage_ = std::make_shared<VersionUsage>();
  std::shared_ptr<Counter> unloaded_version_calls_ = std::make_shared<Counter>();
};

}  // namespace embag
