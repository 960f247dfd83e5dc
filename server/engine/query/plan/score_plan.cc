#include "server/engine/query/plan/score_plan.h"

#include <algorithm>
#include <numeric>
#include <optional>
#include <string>

#include "common/base/annotate.h"
#include "common/base/quote.h"
#include "embag/kernels/element/host_device.h"
#include "embag/kernels/status_macros.h"
#include "fmt/format.h"
#include "server/engine/query/plan/lookup_plan.h"
#include "server/engine/query/plan/row_ids.h"
#include "server/engine/query/plan/tensor_plan.h"

namespace embag {
namespace {

absl::Status CheckQueryFeature(const FeaturePlan& feature, bool shared, const TableSchema& table) {
  if (feature.pooling == Pooling::kNone) {
    return absl::InvalidArgumentError(
        "POOLING_NONE gives a row per id, but a query needs one vector for each bag; set pooling");
  }
  if (feature.width() != table.layout.width) {
    return absl::InvalidArgumentError(
        fmt::format("its width is {}, but the scored table {} has width {}", feature.width(),
                    Quote(table.name), table.layout.width));
  }
  if (!shared || feature.bags == 1) return absl::OkStatus();
  return absl::InvalidArgumentError(
      fmt::format("a shared feature has one bag, but this has {}", feature.bags));
}

// Fills in the plan's `lookup` and `queries`. Returns the bytes of the rows that they read.
absl::StatusOr<int64_t> PlanQueries(const ModelSchema& model, const Limits& limits,
                                    ScorePlan& plan) {
  const ScoreCall& call = *plan.call;
  if (call.query.empty() && !call.vectors) {
    return absl::InvalidArgumentError("there is no query; set query, vectors or both");
  }
  std::optional<int64_t> queries;
  if (const std::optional<TensorView>& vectors = call.vectors) {
    if (!IsFloat(vectors->dtype) || vectors->shape.size() != 2 ||
        vectors->shape[1] != plan.width()) {
      return absl::InvalidArgumentError(
          fmt::format("vectors is {} {}, but must be floats [queries, {}], the width of table {}",
                      Name(vectors->dtype), ShapeToString(vectors->shape), plan.width(),
                      Quote(plan.table->name)));
    }
    queries = vectors->shape[0];
  }
  plan.lookup.features = call.query;
  for (FeatureCall& feature : plan.lookup.features) feature.shared = false;
  EMBAG_ASSIGN_OR_RETURN(const LookupPlan lookup,
                         Annotate("query", PlanLookup(plan.lookup, model, limits)));
  int64_t read_bytes = 0;
  for (size_t i = 0; i < call.query.size(); ++i) {
    const FeaturePlan& feature = lookup.features[i];
    const bool shared = call.query[i].shared;
    absl::Status status = CheckQueryFeature(feature, shared, *plan.table);
    if (!shared && !queries) queries = feature.bags;
    if (!shared && feature.bags != queries) {
      status.Update(absl::InvalidArgumentError(
          fmt::format("it has {} bags, but {} has {}; set shared on a feature whose one bag "
                      "belongs to every query",
                      feature.bags, call.vectors ? "vectors" : "an earlier feature", *queries)));
    }
    if (!status.ok()) return Annotate("query", InFeature(i, *feature.call, status));
    read_bytes += feature.ids() * feature.table->layout.row_bytes();
  }
  plan.queries = queries.value_or(1);
  return read_bytes;
}

absl::StatusOr<QueryRows> PlanRows(const std::optional<api::Rows>& rows, const char* name,
                                   std::span<const uint32_t> lengths, const char* lengths_name,
                                   const ScorePlan& plan) {
  const RowIds named = rows ? RowsOf(*rows) : RowIds{};
  // Under FarmHash, a shard skips this check: the router has already made it.
  if (plan.table->hashes_ids || plan.table->settings.id_mapping != IdMapping::kFarmHash) {
    EMBAG_RETURN_IF_ERROR(Annotate(name, InTable(*plan.table, CheckKindOfIds(named, *plan.table))));
  }
  if (lengths.empty()) return QueryRows(named, lengths);
  if (std::ssize(lengths) != plan.queries) {
    return absl::InvalidArgumentError(
        fmt::format("{} has {} lengths, but there are {} queries; give one for each, or none if "
                    "all queries share the list",
                    lengths_name, lengths.size(), plan.queries));
  }
  const uint64_t sum = std::accumulate(lengths.begin(), lengths.end(), uint64_t{0});
  if (sum == named.size()) return QueryRows(named, lengths);
  return absl::InvalidArgumentError(
      fmt::format("{} add up to {}, but {} has {} ids", lengths_name, sum, name, named.size()));
}

absl::Status CheckBias(const ScorePlan& plan) {
  const TableSchema& table = *plan.table;
  const TableSchema& bias = *plan.bias;
  if (bias.is_scalar() || bias.tensor.shape.size() > 2 || bias.layout.width != 1) {
    return absl::InvalidArgumentError(fmt::format(
        "its shape is {}, but must be [rows] or [rows, 1]", ShapeToString(bias.tensor.shape)));
  }
  if (NameRowsAlike(table, bias) && table.settings.key_type == bias.settings.key_type) {
    return absl::OkStatus();
  }
  if (plan.call->candidates) return CheckKindOfIds(plan.candidates.all(), bias);
  if (table.settings.id_mapping) {
    return absl::InvalidArgumentError(
        "a search of a whole table with an id_mapping knows only row numbers, so its biases need "
        "the same mapping and as many rows");
  }
  const bool is_text =
      table.keyed && table.settings.key_type.value_or(
                         bias.settings.key_type.value_or(KeyType::kInt)) == KeyType::kText;
  constexpr int64_t kAnyId[] = {0};
  if (CheckKindOfIds({kAnyId, {}, is_text}, bias).ok()) return absl::OkStatus();
  return absl::InvalidArgumentError(
      fmt::format("it does not take the {} of table {}, by which biases are picked",
                  is_text ? "text keys" : "integer ids", Quote(table.name)));
}

absl::Status CheckReplySize(int64_t bytes, const ScoreCall& call, const Limits& limits) {
  const MutableTensorView reply{nullptr, DataType::kUint8, {bytes}};
  absl::Status status = limits.CheckReplyBytes({&reply, 1});
  if (status.ok() || call.top_k == 0) return status;
  return Annotate(fmt::format("top_k is {}", call.top_k), status);
}

absl::Status PlanSizes(int64_t query_bytes, const Limits& limits, ScorePlan& plan) {
  const ScoreCall& call = *plan.call;
  if (plan.candidates.is_shared()) {
    plan.most_results = SaturatingMultiply(plan.queries, plan.MostResultsFor(0));
  } else {
    for (int64_t q = 0; q < plan.queries; ++q) plan.most_results += plan.MostResultsFor(q);
  }
  // A score, an id and a position.
  const int64_t result_bytes = 4 + (call.top_k == 0 ? 0 : call.candidates ? 12 : 8);
  plan.reply_bytes = SaturatingAdd(SaturatingMultiply(plan.most_results, result_bytes),
                                   SaturatingMultiply(plan.queries, sizeof(uint32_t)));
  EMBAG_RETURN_IF_ERROR(CheckReplySize(plan.reply_bytes, call, limits));
  const int64_t rows =
      call.candidates ? static_cast<int64_t>(plan.candidates.all().size()) : plan.table_rows;
  const int64_t row_bytes =
      plan.table->layout.row_bytes() + (plan.bias == nullptr ? 0 : plan.bias->layout.row_bytes());
  return limits.CheckReadBytes(SaturatingAdd(query_bytes, SaturatingMultiply(rows, row_bytes)));
}

}  // namespace

QueryRows::QueryRows(const RowIds& all, std::span<const uint32_t> lengths) : all_(all) {
  if (lengths.empty()) return;
  offsets_.resize(lengths.size() + 1);
  std::inclusive_scan(lengths.begin(), lengths.end(), offsets_.begin() + 1, std::plus(),
                      int64_t{0});
}

int64_t ScorePlan::RowsFor(int64_t query) const {
  return call->candidates ? candidates.end(query) - candidates.begin(query) : table_rows;
}

int64_t ScorePlan::MostResultsFor(int64_t query) const {
  return call->top_k == 0 ? RowsFor(query) : std::min<int64_t>(call->top_k, RowsFor(query));
}

absl::StatusOr<ScorePlan> PlanScore(const ScoreCall& call, const ModelSchema& model,
                                    const TableSchema& table, int64_t table_rows,
                                    const Limits& limits) {
  if (table.tensor.shape.size() != 1 && table.tensor.shape.size() != 2) {
    return InTable(table, absl::InvalidArgumentError(fmt::format(
                              "its shape is {}, but Score needs [rows, width] or [rows]",
                              ShapeToString(table.tensor.shape))));
  }
  if (!call.candidates && call.top_k == 0) {
    return absl::InvalidArgumentError("top_k is 0 and there are no candidates; set either or both");
  }
  if (!call.candidates && !call.candidate_lengths.empty()) {
    return absl::InvalidArgumentError("candidate_lengths is set, but candidates is not");
  }
  if (call.top_k == 0 && (call.exclude || !call.exclude_lengths.empty())) {
    return absl::InvalidArgumentError(
        "exclude needs top_k, since without it every candidate gets a score");
  }
  ScorePlan plan{.call = &call, .table = &table, .table_rows = table_rows};
  plan.on_missing = call.on_missing.value_or(DeclaredOnMissing(table));
  EMBAG_ASSIGN_OR_RETURN(const int64_t query_bytes, PlanQueries(model, limits, plan));
  EMBAG_ASSIGN_OR_RETURN(
      plan.candidates,
      PlanRows(call.candidates, "candidates", call.candidate_lengths, "candidate_lengths", plan));
  EMBAG_ASSIGN_OR_RETURN(plan.exclude, PlanRows(call.exclude, "exclude", call.exclude_lengths,
                                                "exclude_lengths", plan));
  const RowIds& candidates = plan.candidates.all();
  const RowIds& exclude = plan.exclude.all();
  if (table.hashes_ids && candidates.size() != 0 && exclude.size() != 0 &&
      candidates.keys.empty() != exclude.keys.empty()) {
    return InTable(table, absl::InvalidArgumentError(
                              "give candidates and exclude both as ids, or both as text keys"));
  }
  if (!call.bias_table.empty()) {
    EMBAG_ASSIGN_OR_RETURN(plan.bias, Annotate("bias_table", model.FindTable(call.bias_table)));
    if (const absl::Status status = CheckBias(plan); !status.ok()) {
      return Annotate("bias_table " + Quote(call.bias_table), status);
    }
  }
  EMBAG_RETURN_IF_ERROR(PlanSizes(query_bytes, limits, plan));
  return plan;
}

bool NameRowsAlike(const TableSchema& a, const TableSchema& b) {
  return a.keyed == b.keyed && a.settings.id_mapping == b.settings.id_mapping &&
         a.settings.hash_mask == b.settings.hash_mask &&
         (!a.settings.id_mapping || a.rows() == b.rows());
}

int64_t WholeRowAt(const TableSchema& table, const RowIds& named, size_t position) {
  const std::optional<IdMapping> mapping = table.settings.id_mapping;
  if (mapping == IdMapping::kFarmHash) return HashedRow(table, named, position);
  const int64_t id = IdAt(named, position);
  return mapping && table.rows() != 0 ? MapId(*mapping, id, table.rows()) : id;
}

absl::Status RefuseMissingCandidate(const ScorePlan& plan, int64_t position) {
  const absl::Status missing = absl::OutOfRangeError(
      DescribeMissing(*plan.table, plan.table_rows, plan.candidates.all(), position) +
      "; set on_missing to skip such ids");
  return Annotate("candidates", InTable(*plan.table, missing));
}

void CountScores(const ScorePlan& plan, int64_t missing) {
  const auto candidates = static_cast<int64_t>(plan.candidates.all().size());
  TableUsage& usage = *plan.table->usage;
  usage.scores.Add(plan.candidates.is_shared() ? plan.queries * plan.RowsFor(0) : candidates);
  usage.ids.Add(candidates);
  if (missing != 0) usage.missing_ids.Add(missing);
}

absl::Status KeyTextBudget::Add(std::string_view key) {
  text_bytes_ += std::ssize(key);
  if (plan_.reply_bytes + text_bytes_ > limits_.max_reply_bytes) {
    return CheckReplySize(plan_.reply_bytes + text_bytes_, *plan_.call, limits_);
  }
  return reserve_bytes_(int64_t{sizeof(std::string)} + 2 * std::ssize(key));  // And its encoding.
}

absl::Status QueryVectors::Allocate(std::span<MutableTensorView> outputs) {
  pooled_.resize(outputs.size());
  for (size_t i = 0; i < outputs.size(); ++i) {
    const int64_t count = *ElementCount(outputs[i].shape);
    EMBAG_RETURN_IF_ERROR(reserve_bytes_(count * int64_t{sizeof(float)}));
    pooled_[i].resize(count + 1);  // Never a null address.
    outputs[i].data = pooled_[i].data();
  }
  return absl::OkStatus();
}

std::vector<float> QueryVectors::Sum() const {
  const int64_t width = plan_.width();
  std::vector<float> sums(plan_.queries * width);
  for (size_t i = 0; i < pooled_.size(); ++i) {
    const int64_t stride = plan_.call->query[i].shared ? 0 : width;
    for (int64_t q = 0; q < plan_.queries; ++q) {
      for (int64_t c = 0; c < width; ++c) sums[q * width + c] += pooled_[i][q * stride + c];
    }
  }
  if (const std::optional<TensorView>& vectors = plan_.call->vectors) {
    VisitDataType(vectors->dtype, [&]<class T>(T) {
      if constexpr (!std::is_integral_v<T>) {
        const auto* const bytes = static_cast<const uint8_t*>(vectors->data);
        for (size_t i = 0; i < sums.size(); ++i) {
          sums[i] += Convert<float>(LoadUnaligned<T>(bytes + i * sizeof(T)));
        }
      }
    });
  }
  return sums;
}

}  // namespace embag
