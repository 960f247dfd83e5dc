#include "server/engine/query/bag_resolver.h"

#include "server/engine/query/plan/row_ids.h"

namespace embag {
namespace {

// Applies `padding_id` and `on_missing`, closing the gaps in `rows` and `offsets`. The weights of
// the ids that stay go to `weights`.
absl::StatusOr<ResolvedFeature> LeaveOut(const FeaturePlan& feature, const Table& table,
                                         std::span<const int64_t> ids, std::span<RowAddress> rows,
                                         std::span<int64_t> offsets, std::span<float> weights,
                                         MissingList list) {
  uint32_t missing = 0;
  int64_t kept = 0;
  int64_t i = 0;
  for (int64_t& bag_end : offsets.subspan(1)) {
    for (; i < bag_end; ++i) {
      const bool is_row = feature.table->hashes_ids && feature.padding_id;
      if ((is_row ? IdAt(RowsOf(*feature.call), i) : ids[i]) == feature.padding_id) continue;
      RowAddress row = rows[i];
      if (row == &kNoRow) {
        if (feature.on_missing == OnMissing::kError) {
          return RefuseMissingId(feature, table.ListedRows(), i);
        }
        ++missing;
        if (list.positions != nullptr)
          list.positions->push_back(list.first + feature.PositionAsSent(i));
        if (feature.on_missing == OnMissing::kSkip) continue;
        row = nullptr;
      }
      if (!weights.empty()) weights[kept] = feature.call->weights[i];
      rows[kept++] = row;
    }
    bag_end = kept;
  }
  const Bags bags{.rows = rows.first(kept),
                  .offsets = offsets,
                  .weights = weights.empty() ? nullptr : weights.data(),
                  .may_have_default_rows = missing != 0};
  return ResolvedFeature{bags, rows.first(kept), missing};
}

}  // namespace

BagResolver::BagResolver(std::span<const FeaturePlan> features) {
  int64_t keys = 0;
  int64_t ids = 0;
  int64_t offsets = 0;
  int64_t weights = 0;
  for (const FeaturePlan& feature : features) {
    keys += RoomFor(*feature.table, RowsOf(*feature.call));
    ids += feature.ids();
    offsets += feature.bags + 1;
    weights += std::ssize(feature.call->weights);
  }
  hashed_keys_.Reserve(keys);
  rows_.Reserve(ids);
  offsets_.Reserve(offsets);
  weights_.Reserve(weights);
}

absl::StatusOr<ResolvedFeature> BagResolver::Resolve(const FeaturePlan& feature, const Table& table,
                                                     MissingList list) {
  const FeatureCall& call = *feature.call;
  const RowIds named = RowsOf(call);
  const std::span<const int64_t> ids =
      AsNumbers(*feature.table, named, hashed_keys_.Take(RoomFor(*feature.table, named)));
  const std::span<RowAddress> rows = rows_.Take(feature.ids());
  const std::span<int64_t> offsets = offsets_.Take(feature.bags + 1);
  FillOffsets(feature, offsets);
  if (table.FindRows(ids, rows) && !feature.padding_id) {
    return ResolvedFeature{{.rows = rows,
                            .offsets = offsets,
                            .weights = call.weights.empty() ? nullptr : call.weights.data(),
                            .may_have_default_rows = false},
                           rows};
  }
  return LeaveOut(feature, table, ids, rows, offsets, weights_.Take(call.weights.size()), list);
}

}  // namespace embag
