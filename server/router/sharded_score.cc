// The router first pools the query, as it does a lookup. It then sends the vectors to the shards,
// each with its own candidates, and merges the best results that each has found.
#include <algorithm>
#include <cstdint>
#include <memory>
#include <numeric>
#include <utility>
#include <vector>

#include "common/base/annotate.h"
#include "common/base/quote.h"
#include "embag/kernels/score.h"
#include "embag/kernels/status_macros.h"
#include "server/engine/query/plan/score_plan.h"
#include "server/router/sharded_operation.h"

namespace embag {
namespace {

class ShardedScore final : public ShardedOperation {
 public:
  ShardedScore(ScorePlan plan, const PlanContext& context)
      : plan_(std::move(plan)), call_(*plan_.call), context_(context) {}

  absl::Status Begin() {
    // The results and their encoding, and the queries. RoutedCall counts the piece.
    EMBAG_RETURN_IF_ERROR(context_.reserve_bytes(SaturatingAdd(
        2 * plan_.reply_bytes, SaturatingMultiply(plan_.queries, plan_.width() * sizeof(float)))));
    if (call_.query.empty()) {
      queries_ = pooled_.Sum();
      return absl::OkStatus();
    }
    EMBAG_ASSIGN_OR_RETURN(lookup_, PlanOperation(plan_.lookup, context_));
    return absl::OkStatus();
  }

  absl::StatusOr<std::vector<ShardRequest>> Split() override {
    if (lookup_ != nullptr) return lookup_->Split();
    shares_.assign(context_.model.shards.size(), {});
    begin_ = end_;
    for (int64_t room = context_.piece_bytes; room > 0 && end_ < plan_.queries; ++end_) {
      room -= BytesFor(end_);
    }
    DealOutCandidates();
    ScoreCall call = call_;
    call.query.clear();
    call.min_revision = 0;
    call.vectors = ViewOf(queries_.data() + begin_ * plan_.width(), {end_ - begin_, plan_.width()});
    if (call.exclude && !plan_.exclude.is_shared()) {
      const int64_t first = plan_.exclude.begin(begin_);
      const int64_t count = plan_.exclude.end(end_ - 1) - first;
      if (!call.exclude->ids.empty()) call.exclude->ids = call.exclude->ids.subspan(first, count);
      if (!call.exclude->keys.empty())
        call.exclude->keys = call.exclude->keys.subspan(first, count);
    }
    if (!plan_.exclude.is_shared()) {
      call.exclude_lengths = call.exclude_lengths.subspan(begin_, end_ - begin_);
    }
    std::vector<ShardRequest> requests;
    for (int shard = 0; shard < std::ssize(shares_); ++shard) {
      const Share& share = shares_[shard];
      if (call.candidates && share.positions.empty()) continue;
      if (call.candidates)
        call.candidates = {share.ids, share.keys, call.candidates->ids_are_hashed_keys};
      call.candidate_lengths = share.lengths;
      int64_t results = 0;
      for (int64_t q = begin_; q < end_; ++q) {
        results += call.candidates ? std::min(CandidatesIn(share, q), plan_.MostResultsFor(q))
                                   : plan_.MostResultsFor(q);
      }
      requests.push_back({shard, call, results * kResultBytes});
    }
    return requests;
  }

  absl::StatusOr<bool> Combine(std::span<std::optional<ShardReply>> replies,
                               AllocateOutputs /*allocate*/) override {
    if (lookup_ != nullptr) {
      const auto allocate = [&](auto outputs) { return pooled_.Allocate(outputs); };
      EMBAG_ASSIGN_OR_RETURN(const bool is_pooled,
                             Annotate("query", lookup_->Combine(replies, allocate)));
      if (is_pooled) {
        lookup_.reset();
        queries_ = pooled_.Sum();
      }
      return false;
    }
    for (size_t shard = 0; shard < shares_.size(); ++shard) {
      if (replies[shard] && !Fits(replies[shard]->scores, shares_[shard])) {
        return absl::InternalError("a shard's scores do not fit what it was asked");
      }
    }
    if (begin_ == 0 || !plan_.candidates.is_shared()) EMBAG_RETURN_IF_ERROR(CountMissing(replies));
    for (int64_t q = begin_; q < end_; ++q) EMBAG_RETURN_IF_ERROR(Merge(q, replies));
    if (end_ < plan_.queries) return false;
    if (!result_.keys.empty()) result_.keys.resize(result_.ids.size());
    CountScores(plan_, missing_);
    answer.scores = std::move(result_);
    return true;
  }

 private:
  static constexpr int64_t kResultBytes = 32;  // As it arrives, and decoded.

  // One shard's part in the current piece.
  struct Share {
    std::vector<int64_t> ids;
    std::vector<std::string_view> keys;
    std::vector<uint32_t> positions;  // Of those, among all candidates of the call.
    std::vector<uint32_t> lengths;    // For each query, unless they share the candidates.
    size_t next_candidate = 0;        // Where the query that is being merged starts.
    size_t next_result = 0;
  };

  // What one query adds to a piece.
  int64_t BytesFor(int64_t query) const {
    const auto own_ids = [&](const QueryRows& rows) {
      return rows.is_shared() ? 0 : rows.end(query) - rows.begin(query);
    };
    const int64_t shards = std::ssize(shares_);
    const int64_t results = std::min(plan_.RowsFor(query), plan_.MostResultsFor(query) * shards);
    return shards * (plan_.width() * 4 + own_ids(plan_.exclude) * 8 + 8) +
           own_ids(plan_.candidates) * 8 + results * kResultBytes;
  }

  int64_t CandidatesIn(const Share& share, int64_t query) const {
    return share.lengths.empty() ? std::ssize(share.positions) : share.lengths[query - begin_];
  }

  // A row that a dense table lacks goes where it would be, since its bias may be there.
  void DealOutCandidates() {
    const RowIds& named = plan_.candidates.all();
    const bool is_shared = plan_.candidates.is_shared();
    const Shard shards{.count = static_cast<int>(shares_.size())};
    for (int64_t q = begin_; q < (is_shared ? begin_ + 1 : end_); ++q) {
      for (Share& share : shares_) share.lengths.resize(is_shared ? 0 : end_ - begin_);
      for (int64_t i = plan_.candidates.begin(q); i < plan_.candidates.end(q); ++i) {
        const int64_t row = WholeRowAt(*plan_.table, named, i);
        Share& share = shares_[plan_.table->keyed ? shards.OwnerOfKey(row)
                                                  : shards.OwnerOfRow(std::max<int64_t>(row, 0))];
        named.keys.empty() ? share.ids.push_back(named.ids[i])
                           : share.keys.push_back(named.keys[i]);
        share.positions.push_back(i);
        if (!is_shared) ++share.lengths[q - begin_];
      }
    }
  }

  // Whether Merge can read `reply` without leaving any list.
  bool Fits(const api::ScoreResult& reply, const Share& share) const {
    const size_t count = std::accumulate(reply.lengths.begin(), reply.lengths.end(), size_t{0});
    const size_t ranked = call_.top_k == 0 ? 0 : count;
    if (std::ssize(reply.lengths) != end_ - begin_ || reply.scores.size() != count ||
        reply.ids.size() != ranked || reply.positions.size() != (call_.candidates ? ranked : 0) ||
        (!reply.keys.empty() && reply.keys.size() != ranked)) {
      return false;
    }
    auto position = reply.positions.begin();
    for (int64_t q = begin_; call_.candidates && q < end_; ++q) {
      const uint32_t length = reply.lengths[q - begin_];
      if (call_.top_k == 0 && length != CandidatesIn(share, q)) return false;
      for (uint32_t i = 0; call_.top_k != 0 && i < length; ++i) {
        if (*position++ >= CandidatesIn(share, q)) return false;
      }
    }
    return true;
  }

  absl::Status CountMissing(std::span<std::optional<ShardReply>> replies) {
    int64_t first = INT64_MAX;
    for (size_t shard = 0; shard < shares_.size(); ++shard) {
      for (const uint32_t position : shares_[shard].positions) {
        if (!replies[shard]->NextIdIsMissing()) continue;
        first = std::min<int64_t>(first, position);
        ++missing_;
      }
    }
    if (first == INT64_MAX || plan_.on_missing != OnMissing::kError) return absl::OkStatus();
    return RefuseMissingCandidate(plan_, first);
  }

  absl::Status Merge(int64_t query, std::span<std::optional<ShardReply>> replies) {
    struct Found {
      Match match;
      api::ScoreResult* reply;
      size_t index;
    };
    std::vector<Found> found;
    for (size_t shard = 0; shard < shares_.size(); ++shard) {
      if (!replies[shard]) continue;
      api::ScoreResult& reply = replies[shard]->scores;
      Share& share = shares_[shard];
      for (uint32_t i = 0; i < reply.lengths[query - begin_]; ++i) {
        const size_t index = share.next_result++;
        const auto position = [&] {
          const size_t own = call_.top_k == 0 ? i : reply.positions[index];
          return share.positions[share.next_candidate + own] - plan_.candidates.begin(query);
        };
        const int64_t label = call_.candidates ? position() : reply.ids[index];
        found.push_back({{reply.scores[index], label}, &reply, index});
      }
      if (!share.lengths.empty()) share.next_candidate += CandidatesIn(share, query);
    }
    if (call_.top_k == 0) {
      const size_t first = result_.scores.size();
      result_.scores.resize(first + found.size());
      for (const Found& each : found) result_.scores[first + each.match.label] = each.match.score;
      result_.lengths.push_back(found.size());
      return absl::OkStatus();
    }
    const size_t kept = std::min<size_t>(found.size(), call_.top_k);
    std::ranges::partial_sort(found, found.begin() + static_cast<ptrdiff_t>(kept), Match::IsBetter,
                              &Found::match);
    result_.lengths.push_back(kept);
    for (const auto& [match, reply, index] : std::span(found).first(kept)) {
      if (!reply->keys.empty()) {
        EMBAG_RETURN_IF_ERROR(text_budget_.Add(reply->keys[index]));
        result_.keys.resize(result_.ids.size());  // Another shard's file may lack the text.
        result_.keys.push_back(std::move(reply->keys[index]));
      }
      result_.scores.push_back(match.score);
      result_.ids.push_back(reply->ids[index]);
      if (call_.candidates) result_.positions.push_back(match.label);
    }
    return absl::OkStatus();
  }

  const ScorePlan plan_;
  const ScoreCall& call_;
  const PlanContext context_;
  std::unique_ptr<ShardedOperation> lookup_;  // Until the query is pooled.
  QueryVectors pooled_{plan_, context_.reserve_bytes};
  std::vector<float> queries_;
  api::ScoreResult result_;
  KeyTextBudget text_budget_{plan_, context_.limits, context_.reserve_bytes};
  int64_t missing_ = 0;

  // The current piece is these queries.
  int64_t begin_ = 0;
  int64_t end_ = 0;
  std::vector<Share> shares_;
};

}  // namespace

PlannedOperation PlanOperation(const ScoreCall& call, const PlanContext& context) {
  const RoutedVersion& model = context.model;
  EMBAG_ASSIGN_OR_RETURN(const TableSchema* table, model.FindTable(call.table));
  EMBAG_ASSIGN_OR_RETURN(ScorePlan plan,
                         PlanScore(call, model, *table, model.RowsOf(*table), context.limits));
  if (plan.bias != nullptr && !NameRowsAlike(*table, *plan.bias)) {
    return absl::UnimplementedError(
        "bias_table " + Quote(call.bias_table) +
        ": a router needs each bias on the shard of its row; give both tables keys, or neither, "
        "and under an id_mapping the same one and as many rows");
  }
  auto operation = std::make_unique<ShardedScore>(std::move(plan), context);
  EMBAG_RETURN_IF_ERROR(operation->Begin());
  return operation;
}

}  // namespace embag
