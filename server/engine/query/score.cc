#include <algorithm>
#include <functional>
#include <iterator>
#include <limits>
#include <mutex>
#include <numeric>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "common/base/annotate.h"
#include "embag/kernels/element/row_format.h"
#include "embag/kernels/score.h"
#include "embag/kernels/status_macros.h"
#include "server/engine/model/key_text.h"
#include "server/engine/query/call_run.h"
#include "server/engine/query/plan/row_ids.h"
#include "server/engine/query/plan/score_plan.h"
#include "server/engine/storage/disk/row_stream.h"
#include "server/engine/storage/table_scan.h"

namespace embag {
namespace {

// As WholeRowAt, for all of them.
std::vector<int64_t> WholeRowsOf(const TableSchema& table, const RowIds& named) {
  if (named.keys.empty() && !table.settings.id_mapping) return {named.ids.begin(), named.ids.end()};
  std::vector<int64_t> numbers(named.size());
  for (size_t i = 0; i < numbers.size(); ++i) numbers[i] = WholeRowAt(table, named, i);
  return numbers;
}

// `numbers` are as WholeRowAt gives them. On a shard, they are its own.
std::vector<RowAddress> FindWholeRows(const Table& table, std::vector<int64_t> numbers) {
  if (const Shard shard = table.schema->shard; shard.count > 1 && !table.schema->keyed) {
    for (int64_t& number : numbers) number = number < 0 ? -1 : shard.HeldRow(number);
  }
  std::vector<RowAddress> rows(numbers.size());
  table.FindRows(numbers, rows);
  return rows;
}

// Keeps the first error from work that runs on several threads.
class FirstFailure {
 public:
  void Update(const absl::Status& status) {
    if (status.ok()) return;
    const std::lock_guard lock(mutex_);
    status_.Update(status);
  }

  // Once all of them have finished.
  const absl::Status& status() const { return status_; }

 private:
  std::mutex mutex_;  // Guards `status_`.
  absl::Status status_;
};

// The table's rows and biases as a run that a GPU can scan in place. That needs a dense table, and
// float32 biases in the same order on the same device. Otherwise the result is absent.
std::optional<cuda::RowRun> RunOf(const Table& table, const Table* bias) {
  if (table.store->on_host() || table.schema->keyed) return std::nullopt;
  const Shard shard = table.schema->shard;
  cuda::RowRun run{static_cast<RowAddress>(table.store->tensor().data), table.rows, shard.index,
                   shard.count};
  if (bias == nullptr) return run;
  const TensorView& biases = bias->store->tensor();
  if (bias->store->on_host() || !NameRowsAlike(*table.schema, *bias->schema) ||
      bias->rows < table.rows || bias->schema->shard.count != shard.count ||
      biases.dtype != DataType::kFloat32 || biases.encoding != Encoding::kPlain) {
    return std::nullopt;
  }
  run.biases = static_cast<const float*>(biases.data);
  return run;
}

// Reads a bias table's values. A missing bias is 0.
class Biases {
 public:
  Biases(const Table& table, const Context& context)
      : table_(table), stream_(*table.store, FetchMode::kLargeLookup, context) {}

  std::vector<float> Read(std::span<RowAddress> rows) {
    std::vector<float> biases(rows.size());
    if (!table_.store->on_host()) {
      failure_.Update(ReadFromDevice(rows, biases));
      return biases;
    }
    const size_t step = stream_.window_rows();
    for (size_t first = 0; first < rows.size(); first += step) {
      const std::span some = rows.subspan(first, std::min(step, rows.size() - first));
      stream_.Fetch(some);
      VisitRowFormat(table_.schema->layout, [&]<class Format>(std::type_identity<Format>) {
        for (size_t i = 0; i < some.size(); ++i) {
          if (some[i] != &kNoRow) biases[first + i] = Convert<float>(Format(some[i], 1)[0]);
        }
      });
    }
    return biases;
  }

  absl::Status status() const {
    return table_.store->on_host() ? stream_.status() : failure_.status();
  }

 private:
  absl::Status ReadFromDevice(std::span<RowAddress> rows, std::span<float> biases) const {
    std::ranges::replace(rows, &kNoRow, nullptr);
    std::vector<int64_t> offsets(rows.size() + 1);
    std::iota(offsets.begin(), offsets.end(), 0);
    const PoolTask task{
        .layout = table_.schema->layout,
        .bags = {rows, offsets},
        .pooling = Pooling::kNone,
        .out = {std::as_writable_bytes(biases).data(), DataType::kFloat32, sizeof(float)}};
    return table_.store->Pool({&task, 1}, {}, {});
  }

  const Table& table_;
  FirstFailure failure_;
  RowStream stream_;
};

// Two copies of the queries, the lists of a ScoreRun, and each result twice as a match and in the
// reply.
int64_t BytesNeeded(const ScorePlan& plan) {
  constexpr int64_t kPerQuery = 160;
  const auto ids = static_cast<int64_t>(plan.candidates.all().size() + plan.exclude.all().size());
  const int64_t matches = plan.call->top_k == 0 ? 0 : plan.most_results;
  return SaturatingAdd(
      SaturatingMultiply(plan.queries, 2 * plan.width() * int64_t{sizeof(float)} + kPerQuery),
      (plan.bias == nullptr ? 3 : 4) * ids * int64_t{sizeof(int64_t)} +
          2 * (matches * int64_t{sizeof(Match)} + plan.reply_bytes));
}

// A hashed padding id shares its row with real ids, unless it is the mask.
std::optional<int64_t> PaddingRow(const TableSettings& settings) {
  if (!settings.padding_id || settings.id_mapping != IdMapping::kFarmHash)
    return settings.padding_id;
  if (settings.hash_mask == std::to_string(*settings.padding_id)) return 0;
  return std::nullopt;
}

class ScoreRun final : public CallRun {
 public:
  ScoreRun(const ScoreCall& call, const ModelSchema& model, const Snapshot& snapshot)
      : call_(call), model_(model), snapshot_(snapshot) {}

  absl::Status FindRows(const CallContext& context) override {
    EMBAG_ASSIGN_OR_RETURN(const TableSchema* schema, model_.FindTable(call_.table));
    table_ = &snapshot_.table(*schema);
    EMBAG_ASSIGN_OR_RETURN(plan_, PlanScore(call_, model_, *schema, table_->rows, context.limits));
    if (plan_.bias != nullptr) bias_ = &snapshot_.table(*plan_.bias);
    for (const Table* read : {table_, bias_}) {
      if (read != nullptr && !call_.candidates) context.fetch.AddScan(*read->store);
    }
    const int64_t scan_bytes = call_.candidates ? 0 : TableScan::ScratchBytes(*table_);
    EMBAG_RETURN_IF_ERROR(
        context.caller.reserve_bytes(SaturatingAdd(BytesNeeded(plan_), scan_bytes)));
    if (!call_.query.empty()) lookup_ = NewRun(plan_.lookup, model_, snapshot_);
    EMBAG_RETURN_IF_ERROR(RunLookupStep(&CallRun::FindRows, context.responder, context));
    return call_.candidates ? FindCandidates(context) : absl::OkStatus();
  }

  absl::Status Compute(const CallContext& context) override {
    QueryVectors queries(plan_, context.caller.reserve_bytes);
    EMBAG_RETURN_IF_ERROR(RunLookupStep(&CallRun::Compute, queries, context));
    queries_ = queries.Sum();
    // Candidates that share a row are still different ids.
    const RowIds& exclude = plan_.exclude.all();
    excluded_ = call_.candidates ? IdsOf(exclude) : WholeRowsOf(*plan_.table, exclude);
    for (int64_t q = 0; q < (plan_.exclude.is_shared() ? 1 : plan_.queries); ++q) {
      std::ranges::sort(ExcludedFor(q));
    }

    EMBAG_RETURN_IF_ERROR(ScoreRows(context));
    EMBAG_RETURN_IF_ERROR(context.caller.Check());  // Else the results may be unfinished.
    KeyTextBudget text_budget(plan_, context.limits, context.caller.reserve_bytes);
    for (int64_t q = 0; q < std::ssize(matches_); ++q) {
      EMBAG_RETURN_IF_ERROR(AddResults(q, std::exchange(matches_[q], {}), text_budget));
    }
    if (!context.is_for_router) CountScores(plan_, missing_);
    context.answer.scores = std::move(result_);
    return absl::OkStatus();
  }

 private:
  // Where the rows to score come from, and where they are scored.
  struct Source {
    const Context& kernels;
    RowStream* stream = nullptr;  // Set if they are still on disk.
  };

  absl::Status RunLookupStep(absl::Status (CallRun::*step)(const CallContext&),
                             OutputAllocator& outputs, const CallContext& context) {
    if (lookup_ == nullptr) return absl::OkStatus();
    return Annotate(
        "query", std::invoke(step, *lookup_,
                             CallContext{context.limits, context.caller, context.kernels, outputs,
                                         lookup_answer_, context.fetch}));
  }

  absl::Status ScoreRows(const CallContext& context) {
    const auto streams = [&](const Table* table) {
      return table != nullptr && context.fetch.must_stream() && table->store->on_disk() != nullptr;
    };
    std::optional<Biases> biases;
    std::optional<RowStream> stream;
    if (bias_ != nullptr) biases.emplace(*bias_, context.kernels);
    if (streams(table_)) {
      const FetchMode mode = call_.candidates ? FetchMode::kLargeLookup : FetchMode::kScan;
      stream.emplace(*table_->store, mode, context.kernels);
    }
    const Context one_thread{.is_abandoned = context.kernels.is_abandoned};
    const Source source = stream ? Source{stream->context(), &*stream}
                                 : Source{streams(bias_) ? one_thread : context.kernels};
    if (call_.candidates && biases) biases_ = biases->Read(bias_rows_);
    EMBAG_RETURN_IF_ERROR(call_.candidates ? ScoreCandidates(source) : SearchTable(source, biases));
    if (biases) EMBAG_RETURN_IF_ERROR(biases->status());
    return stream ? stream->status() : absl::OkStatus();
  }

  static std::vector<int64_t> IdsOf(const RowIds& named) {
    std::vector<int64_t> ids(named.ids.begin(), named.ids.end());
    for (const std::string_view key : named.keys) ids.push_back(KeyOfText(key));
    return ids;
  }

  std::span<int64_t> ExcludedFor(int64_t query) {
    return {excluded_.data() + plan_.exclude.begin(query),
            excluded_.data() + plan_.exclude.end(query)};
  }

  // `list` must fetch its rows from the source's stream, if there is one.
  ScoreTask TaskFor(int64_t first_query, int64_t queries, int64_t places,
                    decltype(ScoreTask::list) list, const Source& source) const {
    return {plan_.table->layout,
            queries_.data() + first_query * plan_.width(),
            queries,
            call_.metric,
            places,
            list,
            table_->store->default_row(),
            source.stream != nullptr ? source.stream->window_rows() : INT64_MAX};
  }

  absl::Status SearchTable(const Source& source, std::optional<Biases>& biases) {
    const TableScan scan(*table_);
    // With a run, only the rows that an overlay has changed are listed.
    std::optional<cuda::RowRun> run = RunOf(*table_, bias_);
    std::vector<int64_t> changed;
    if (run) {
      const TableScan bias_scan(bias_ != nullptr ? *bias_ : *table_);
      std::ranges::set_union(scan.changed(), bias_scan.changed(), std::back_inserter(changed));
      changed.erase(std::ranges::lower_bound(changed, run->rows), changed.end());
      run->skipped = changed;
    }
    const auto list = [&](int64_t begin, int64_t end, RowBatch& batch) {
      if (run) {
        for (int64_t i = begin; i < end; ++i) batch.labels.push_back(run->LabelOf(changed[i]));
        batch.rows = FindWholeRows(*table_, batch.labels);
      } else {
        scan.List(begin, end, batch.labels, batch.rows);
      }
      if (source.stream != nullptr) source.stream->Fetch(batch.rows);
      if (!biases) return;
      const bool are_rows = plan_.table->settings.id_mapping.has_value();
      std::vector<RowAddress> rows =
          FindWholeRows(*bias_, are_rows ? batch.labels : WholeRowsOf(*plan_.bias, {batch.labels}));
      batch.biases = biases->Read(rows);
    };
    const std::optional<int64_t> padding_row = PaddingRow(plan_.table->settings);
    const auto is_excluded = [&](int64_t query, int64_t id) {
      return id == padding_row || std::ranges::binary_search(ExcludedFor(query), id);
    };
    matches_.resize(plan_.queries);
    const int64_t places = run ? std::ssize(changed) : scan.places();
    const cuda::ScoreJob job{.task = TaskFor(0, plan_.queries, places, list, source),
                             .run = run.value_or(cuda::RowRun()),
                             .k = call_.top_k,
                             .is_excluded = is_excluded,
                             .matches = matches_};
    return table_->store->Score({&job, 1}, source.kernels);
  }

  // Leaves &kNoRow for a candidate that is left out, and null where the default row stands in.
  absl::Status FindCandidates(const CallContext& context) {
    const RowIds& named = plan_.candidates.all();
    ids_ = IdsOf(named);
    const auto numbers_in = [&](const TableSchema& table) {
      return table.settings.id_mapping ? WholeRowsOf(table, named) : ids_;
    };
    rows_ = FindWholeRows(*table_, numbers_in(*plan_.table));
    if (bias_ != nullptr) bias_rows_ = FindWholeRows(*bias_, numbers_in(*plan_.bias));
    const std::optional<int64_t> padding_id = plan_.table->settings.padding_id;
    for (int64_t i = 0; i < std::ssize(rows_); ++i) {
      if (ids_[i] == padding_id) {
        rows_[i] = &kNoRow;
      } else if (rows_[i] == &kNoRow) {
        ++missing_;
        if (plan_.on_missing == OnMissing::kDefaultRow) rows_[i] = nullptr;
        // A shard cannot tell which missing candidate of the call is the first.
        if (context.is_for_router) {
          context.answer.missing_positions.push_back(i);
        } else if (plan_.on_missing == OnMissing::kError) {
          return RefuseMissingCandidate(plan_, i);
        }
      }
    }
    context.fetch.Add(*table_->store, rows_);
    if (bias_ != nullptr) context.fetch.Add(*bias_->store, bias_rows_);
    return absl::OkStatus();
  }

  absl::Status ScoreCandidates(const Source& source) {
    if (call_.top_k == 0) {
      result_.scores.assign(plan_.most_results, -std::numeric_limits<float>::infinity());
      for (int64_t q = 0; q < plan_.queries; ++q) result_.lengths.push_back(plan_.RowsFor(q));
    } else {
      matches_.resize(plan_.queries);
    }
    if (plan_.candidates.is_shared()) return ScoreLists(0, 1, plan_.queries, source);
    constexpr int64_t kBytesOfSetUp = 16 << 10;  // Reading these takes as long as starting a query.
    const int64_t bytes =
        std::ssize(rows_) * plan_.table->layout.row_bytes() + plan_.queries * kBytesOfSetUp;
    FirstFailure failure;
    ForEachRange(source.kernels, plan_.queries, bytes, [&](int64_t begin, int64_t end) {
      constexpr int64_t kListsAtOnce = 256;  // They share a trip to a GPU.
      for (int64_t q = begin; q < end; q += kListsAtOnce) {
        failure.Update(ScoreLists(q, std::min(kListsAtOnce, end - q), 1, source));
      }
    });
    return failure.status();
  }

  // Scores `lists` lists of candidates, each against its own `queries` queries. A candidate's label
  // is its position in its list.
  absl::Status ScoreLists(int64_t first_query, int64_t lists, int64_t queries,
                          const Source& source) {
    const auto lister_for = [&](int64_t query) {
      return [&, first = plan_.candidates.begin(query)](int64_t begin, int64_t end,
                                                        RowBatch& batch) {
        batch.may_have_default_rows = missing_ != 0 && plan_.on_missing == OnMissing::kDefaultRow;
        batch.labels.reserve(end - begin);
        for (int64_t i = first + begin; i < first + end; ++i) {
          if (rows_[i] == &kNoRow) continue;
          batch.rows.push_back(rows_[i]);
          batch.labels.push_back(i - first);
          if (bias_ != nullptr) batch.biases.push_back(biases_[i]);
        }
        if (source.stream != nullptr) source.stream->Fetch(batch.rows);
      };
    };
    const auto excluder_for = [&](int64_t query) {
      return [this, query, first = plan_.candidates.begin(query)](int64_t nth, int64_t position) {
        return std::ranges::binary_search(ExcludedFor(query + nth), ids_[first + position]);
      };
    };
    std::vector<std::pair<decltype(lister_for(0)), decltype(excluder_for(0))>> functions;
    std::vector<cuda::ScoreJob> jobs;
    functions.reserve(lists);  // The jobs refer to them.
    jobs.reserve(lists);
    for (int64_t q = first_query; q < first_query + lists; ++q) {
      const auto& [list, is_excluded] = functions.emplace_back(lister_for(q), excluder_for(q));
      cuda::ScoreJob job{.task = TaskFor(q, queries, plan_.RowsFor(q), list, source),
                         .k = call_.top_k};
      if (call_.top_k == 0) {
        job.out = result_.scores.data() + plan_.candidates.begin(q);
        job.stride = job.task.places;
      } else {
        job.is_excluded.emplace(is_excluded);
        job.matches = std::span(matches_).subspan(q, queries);
      }
      jobs.push_back(job);
    }
    return table_->store->Score(jobs, source.kernels);
  }

  absl::Status AddResults(int64_t query, const std::vector<Match>& matches,
                          KeyTextBudget& text_budget) {
    result_.lengths.push_back(matches.size());
    for (const Match& match : matches) {
      const int64_t candidate =
          plan_.candidates.begin(query) + (call_.candidates ? match.label : 0);
      result_.scores.push_back(match.score);
      result_.ids.push_back(call_.candidates ? ids_[candidate] : match.label);
      if (call_.candidates) result_.positions.push_back(match.label);
      if (table_->key_texts == nullptr) continue;
      const std::span<const std::string_view> sent = plan_.candidates.all().keys;
      result_.keys.push_back(sent.empty() ? table_->TextOf(result_.ids.back()).value_or("")
                                          : std::string(sent[candidate]));
      EMBAG_RETURN_IF_ERROR(text_budget.Add(result_.keys.back()));
    }
    return absl::OkStatus();
  }

  const ScoreCall& call_;
  const ModelSchema& model_;
  const Snapshot& snapshot_;
  ScorePlan plan_;
  const Table* table_ = nullptr;
  const Table* bias_ = nullptr;
  std::unique_ptr<CallRun> lookup_;  // Of the query's features, if it has any.
  Answer lookup_answer_;
  std::vector<float> queries_;
  std::vector<int64_t> excluded_;  // Each query's part is sorted.

  // For each candidate.
  std::vector<int64_t> ids_;
  std::vector<RowAddress> rows_;
  std::vector<RowAddress> bias_rows_;
  std::vector<float> biases_;
  int64_t missing_ = 0;

  Matches matches_;
  api::ScoreResult result_;
};

}  // namespace

std::unique_ptr<CallRun> NewRun(const ScoreCall& call, const ModelSchema& model,
                                const Snapshot& snapshot) {
  return std::make_unique<ScoreRun>(call, model, snapshot);
}

}  // namespace embag
