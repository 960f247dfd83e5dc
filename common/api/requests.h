// Each request as a plain struct, which the client, the server and the router all use. A request
// owns no names and no arrays. An option that is not set takes the table's setting, or else the
// default.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "embag/kernels/data_type.h"
#include "embag/kernels/metric.h"
#include "embag/kernels/pooling.h"
#include "embag/kernels/reduction.h"
#include "embag/kernels/shape.h"
#include "embag/kernels/views.h"

namespace embag::api {

// Bounds each bag, once its padding is left out. Under Pooling::kNone the result is then
// [batch, length, width], and zeros fill up a shorter bag.
struct Sequence {
  uint32_t length = 0;     // At least 1.
  bool keep_last = false;  // Of a longer bag, keep the last ids and not the first.
  bool pad_front = false;  // Put the zeros before a shorter bag's rows and not after them.
};

// A batch of bags of ids into one table. Give `lengths` or `bag_size`, not both.
struct Feature {
  std::string_view table;
  std::span<const int64_t> ids;            // Bag after bag.
  std::span<const std::string_view> keys;  // Text keys in place of ids.
  std::span<const uint32_t> lengths;       // The number of ids in each bag.
  uint32_t bag_size = 0;                   // The number of ids in every bag.
  std::span<const float> weights;          // None, or one for each id.
  std::optional<Pooling> pooling;
  std::optional<int64_t> padding_id;  // An id that is left out, also from a divisor.
  std::optional<OnMissing> on_missing;
  bool normalize = false;  // Scale each result row to unit length.
  bool shared = false;     // With `concat`: one bag, pooled once and repeated in every row.
  bool ids_are_hashed_keys = false;  // `ids` holds the XXH3-64 hashes of text keys.
  std::string_view name;             // One of the model's named features, in place of `table`.
  std::optional<Sequence> sequence;
};

struct LookupRequest {
  std::string_view model;  // May be empty while the server holds one model.
  uint64_t version = 0;    // 0 for the current one.
  std::vector<Feature> features;
  DataType output_dtype = DataType::kFloat32;  // Any of the four floating-point types.
  bool concat = false;                         // Lay the features side by side in one tensor.
  uint64_t min_revision = 0;  // Needs `version`. UNAVAILABLE while its revision is lower.
  bool list_missing = false;  // Fill `missing_positions` in the result.
};

// ONNX Gather.
struct GatherRequest {
  std::string_view model;
  uint64_t version = 0;
  std::string_view table;
  std::span<const int64_t> indices;
  std::optional<Shape> indices_shape;  // Absent: a flat list. Shape{}: a scalar.
  int32_t axis = 0;
};

// ONNX GatherND. The last dimension of the indices holds coordinates.
struct GatherNDRequest {
  std::string_view model;
  uint64_t version = 0;
  std::string_view table;
  std::span<const int64_t> indices;
  std::optional<Shape> indices_shape;  // Absent: a flat list, which is one coordinate.
  int32_t batch_dims = 0;
};

// Rows of a table, by id or by text key.
struct Rows {
  std::span<const int64_t> ids;
  std::span<const std::string_view> keys;
  bool ids_are_hashed_keys = false;  // `ids` holds the XXH3-64 hashes of text keys.
};

// Scores rows of `table` against queries. Give `candidates`, `top_k` or both.
struct ScoreRequest {
  std::string_view model;
  uint64_t version = 0;
  std::vector<Feature> query;         // Pooled and added up: one query for each bag.
  std::optional<TensorView> vectors;  // Floats, [queries, width]: added to those, or alone.
  std::string_view table;
  std::optional<Rows> candidates;               // Absent: every row.
  std::span<const uint32_t> candidate_lengths;  // For each query. Empty: all share the candidates.
  Metric metric = Metric::kDot;
  std::string_view bias_table;  // Of width 1. Its value for a candidate is added to the score.
  uint32_t top_k = 0;           // 0: every candidate's score, in order.
  std::optional<Rows> exclude;  // Needs `top_k`.
  std::span<const uint32_t> exclude_lengths;  // For each query. Empty: all share the exclusions.
  std::optional<OnMissing> on_missing;        // For candidates.
  uint64_t min_revision = 0;                  // As in LookupRequest.
};

struct ReduceRowsRequest {
  std::string_view model;
  uint64_t version = 0;
  std::string_view table;
  std::vector<Reduction> reductions;  // One or more, computed in a single pass.
  std::optional<int32_t> axis;        // Absent: the last.
  std::optional<Rows> rows;           // Absent: the whole tensor.
};

struct SampleKeysRequest {
  std::string_view model;
  uint64_t version = 0;
  std::string_view table;
  uint32_t count = 0;
};

// Changes to one table. Where a call names a row twice, the last one counts.
struct RowUpdate {
  std::string_view table;
  std::span<const int64_t> ids;            // Row numbers, or the keys of a keyed table.
  std::span<const std::string_view> keys;  // Text keys in place of ids.
  // [ids, the table's other dimensions], in the table's type, or for a table of floats in any
  // floating-point type. A quantised table also takes its packed rows, as uint8 [ids, row bytes].
  std::optional<TensorView> rows;
  // In place of `rows`: forget these keys, or zero these rows of a dense table.
  bool erase = false;
  bool ids_are_hashed_keys = false;  // `ids` holds the XXH3-64 hashes of text keys.
};

struct UpdateRowsRequest {
  std::string_view model;
  uint64_t version = 0;  // A model in numbered folders needs it.
  std::vector<RowUpdate> updates;
  std::optional<uint64_t> if_revision;  // ABORTED unless the version is at this revision.
};

}  // namespace embag::api
