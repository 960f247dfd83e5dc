#include "server/engine/query/plan/lookup_plan.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "common/base/annotate.h"
#include "common/base/quote.h"
#include "embag/kernels/pool.h"
#include "embag/kernels/status_macros.h"
#include "fmt/format.h"
#include "server/engine/query/plan/row_ids.h"

namespace embag {
namespace {

absl::StatusOr<int64_t> CountBags(const FeatureCall& feature, Pooling pooling) {
  const size_t ids = RowsOf(feature).size();
  size_t bags = 0;
  if (!feature.lengths.empty() && feature.bag_size != 0) {
    return absl::InvalidArgumentError("both lengths and bag_size are set; give only one");
  }
  if (!feature.lengths.empty()) {
    const uint64_t sum = std::accumulate(feature.lengths.begin(), feature.lengths.end(), 0ULL);
    if (sum != ids) {
      return absl::InvalidArgumentError(
          fmt::format("lengths add up to {}, but there are {} ids", sum, ids));
    }
    bags = feature.lengths.size();
  } else if (feature.bag_size != 0) {
    if (ids % feature.bag_size != 0) {
      return absl::InvalidArgumentError(
          fmt::format("bag_size {} does not divide the {} ids", feature.bag_size, ids));
    }
    bags = ids / feature.bag_size;
  } else if (feature.sequence) {
    return absl::InvalidArgumentError("a sequence needs bags; set lengths or bag_size");
  } else if (ids != 0 && pooling != Pooling::kNone) {
    return absl::InvalidArgumentError(fmt::format(
        "there are {} ids but no bags; set lengths or bag_size, or POOLING_NONE for a row per id",
        ids));
  }
  return pooling == Pooling::kNone ? ids : bags;
}

absl::Status CheckWeights(const FeatureCall& feature, Pooling pooling) {
  if (feature.weights.empty()) return absl::OkStatus();
  if (!TakesWeights(pooling)) {
    return absl::InvalidArgumentError(fmt::format("{} pooling takes no weights", Name(pooling)));
  }
  if (feature.weights.size() != RowsOf(feature).size()) {
    return absl::InvalidArgumentError(fmt::format("there are {} weights for {} ids",
                                                  feature.weights.size(), RowsOf(feature).size()));
  }
  return absl::OkStatus();
}

// Every pooling gives the same for a bag of one id.
absl::Status CheckPoolingIsKnown(const FeatureCall& feature, const TableSettings& declared) {
  if (feature.pooling || !declared.pooling_unknown) return absl::OkStatus();
  const uint32_t longest =
      feature.lengths.empty() ? feature.bag_size : std::ranges::max(feature.lengths);
  if (longest <= 1) return absl::OkStatus();
  return absl::InvalidArgumentError(fmt::format(
      "a bag has {} ids, but the table was exported without knowing how it was pooled in "
      "training; set pooling in the call, or export it again with --pooling",
      longest));
}

absl::Status CheckPlacement(const FeaturePlan& feature, bool concat) {
  if (concat && feature.pooling == Pooling::kNone) {
    return absl::InvalidArgumentError(
        "POOLING_NONE gives a row per id, so it cannot be part of a concat");
  }
  if (feature.call->shared && !concat) return absl::InvalidArgumentError("shared needs concat");
  if (feature.call->shared && feature.bags != 1) {
    return absl::InvalidArgumentError(
        fmt::format("a shared feature has one bag, but this has {}", feature.bags));
  }
  return absl::OkStatus();
}

// Finds the table of a feature that has a name, and fills in what the call leaves open.
absl::StatusOr<const TableSchema*> SpellOut(FeatureCall& call, size_t index,
                                            const ModelSchema& model) {
  if (!call.table.empty()) {
    return InFeature(index, call,
                     absl::InvalidArgumentError("both name and table are set; give only one"));
  }
  EMBAG_ASSIGN_OR_RETURN(const ModelSchema::FoundFeature found, model.FindFeature(call.name));
  const NamedFeature& named = *found.named;
  call.table = named.table;
  if (!call.pooling) call.pooling = named.pooling;
  if (!call.padding_id) call.padding_id = named.padding_id;
  if (!call.on_missing) call.on_missing = named.on_missing;
  if (!call.sequence) call.sequence = named.sequence;
  call.normalize |= named.normalize;
  return found.table;
}

// `rewritten` is `call` itself if that has a sequence.
absl::StatusOr<FeaturePlan> PlanFeature(const FeatureCall& call, FeatureCall* rewritten,
                                        const TableSchema& table, bool concat) {
  if (table.tensor.shape.size() != 1 && table.tensor.shape.size() != 2) {
    return absl::InvalidArgumentError(
        fmt::format("its shape is {}, but Lookup needs [rows, width] or [rows]; use Gather",
                    ShapeToString(table.tensor.shape)));
  }
  EMBAG_RETURN_IF_ERROR(CheckKindOfIds(RowsOf(call), table));
  const TableSettings& declared = table.settings;
  FeaturePlan plan{.call = &call,
                   .table = &table,
                   .pooling = call.pooling.value_or(declared.pooling.value_or(Pooling::kSum)),
                   .padding_id = call.padding_id ? call.padding_id : declared.padding_id,
                   .on_missing = call.on_missing.value_or(DeclaredOnMissing(table))};
  EMBAG_ASSIGN_OR_RETURN(plan.bags, CountBags(call, plan.pooling));
  EMBAG_RETURN_IF_ERROR(CheckWeights(call, plan.pooling));
  EMBAG_RETURN_IF_ERROR(CheckPlacement(plan, concat));
  if (rewritten != nullptr && call.sequence) {
    if (call.sequence->length == 0) {
      return absl::InvalidArgumentError("sequence.length is 0, but must be at least 1");
    }
    plan.cut = std::make_shared<CutBags>(*rewritten, std::exchange(plan.padding_id, std::nullopt));
    if (plan.pooling == Pooling::kNone) plan.bags = plan.ids();
  }
  EMBAG_RETURN_IF_ERROR(CheckPoolingIsKnown(call, declared));
  return plan;
}

absl::Status AddFeature(const LookupCall& call, const ModelSchema& model, LookupPlan& plan) {
  const size_t index = plan.features.size();
  const FeatureCall* feature = &call.features[index];
  FeatureCall* rewritten = nullptr;
  if (!feature->name.empty() || feature->sequence) {
    if (!plan.rewritten) plan.rewritten = std::make_unique<FeatureCall[]>(call.features.size());
    feature = rewritten = &(plan.rewritten[index] = *feature);
  }
  const bool is_named = rewritten != nullptr && !feature->name.empty();
  EMBAG_ASSIGN_OR_RETURN(const TableSchema* table, is_named ? SpellOut(*rewritten, index, model)
                                                            : model.FindTable(feature->table));
  absl::StatusOr<FeaturePlan> planned = PlanFeature(*feature, rewritten, *table, call.concat);
  if (!planned.ok()) return InFeature(index, *feature, planned.status());
  plan.features.push_back(*std::move(planned));
  return absl::OkStatus();
}

Shape OutputShape(const FeaturePlan& feature) {
  if (!feature.is_padded()) return {feature.bags, feature.width()};
  return {std::ssize(feature.cut->lengths()), feature.call->sequence->length, feature.width()};
}

absl::StatusOr<Shape> ConcatShape(std::span<const FeaturePlan> features) {
  const FeaturePlan* first_unshared = nullptr;
  int64_t width = 0;
  for (const FeaturePlan& feature : features) {
    width = SaturatingAdd(width, feature.width());
    if (feature.call->shared) continue;
    if (first_unshared == nullptr) first_unshared = &feature;
    if (feature.bags != first_unshared->bags) {
      return absl::InvalidArgumentError(fmt::format(
          "concat needs equal batch sizes, but features[{}] has {} bags and features[{}] has {}; "
          "set shared on a feature whose one bag belongs in every row",
          first_unshared - features.data(), first_unshared->bags, &feature - features.data(),
          feature.bags));
    }
  }
  if (first_unshared == nullptr) return Shape{features.empty() ? 0 : 1, width};
  return Shape{first_unshared->bags, width};
}

// For a shard: the router has already removed the padding, and does the rounding itself.
void AdaptToShare(LookupPlan& plan) {
  for (size_t i = 0; i < plan.features.size(); ++i) {
    plan.features[i].padding_id.reset();
    plan.outputs[i].dtype = PoolAccumulator(plan.features[i].table->layout);
  }
}

absl::Status CheckSizes(const LookupPlan& plan, const Limits& limits) {
  EMBAG_RETURN_IF_ERROR(limits.CheckReplyBytes(plan.outputs));
  int64_t read_bytes = 0;
  for (const FeaturePlan& feature : plan.features) {
    read_bytes = SaturatingAdd(
        read_bytes, SaturatingMultiply(feature.ids(), feature.table->layout.row_bytes()));
  }
  return limits.CheckReadBytes(read_bytes);
}

}  // namespace

absl::Status InFeature(size_t index, const FeatureCall& feature, const absl::Status& status) {
  const std::string name = feature.name.empty() ? "" : ", feature " + Quote(feature.name);
  return Annotate(fmt::format("features[{}]{}, table {}", index, name, Quote(feature.table)),
                  status);
}

void FillOffsets(const FeaturePlan& feature, std::span<int64_t> offsets) {
  const FeatureCall& call = *feature.call;
  offsets[0] = 0;
  if (feature.pooling != Pooling::kNone && !call.lengths.empty()) {
    for (int64_t bag = 0; bag < feature.bags; ++bag) {
      offsets[bag + 1] = offsets[bag] + call.lengths[bag];
    }
  } else {
    const int64_t bag_size = feature.pooling == Pooling::kNone ? 1 : call.bag_size;
    for (int64_t bag = 1; bag <= feature.bags; ++bag) offsets[bag] = bag * bag_size;
  }
}

absl::Status RefuseMissingId(const FeaturePlan& feature, int64_t rows, int64_t position) {
  const RowIds sent = feature.cut ? feature.cut->sent() : RowsOf(*feature.call);
  return absl::OutOfRangeError(
      DescribeMissing(*feature.table, rows, sent, feature.PositionAsSent(position)) +
      "; set on_missing to skip such ids, or padding_id if this is padding");
}

absl::StatusOr<LookupPlan> PlanLookup(const LookupCall& call, const ModelSchema& model,
                                      const Limits& limits, bool is_for_router) {
  EMBAG_RETURN_IF_ERROR(limits.CheckFeatures(std::ssize(call.features)));
  if (!IsFloat(call.output_dtype)) {
    return absl::InvalidArgumentError(
        fmt::format("output_dtype is {}, but must be float32, float16, bfloat16 or float64",
                    Name(call.output_dtype)));
  }
  LookupPlan plan;
  plan.features.reserve(call.features.size());
  while (plan.features.size() < call.features.size()) {
    EMBAG_RETURN_IF_ERROR(AddFeature(call, model, plan));
  }
  if (call.concat) {
    EMBAG_ASSIGN_OR_RETURN(Shape shape, ConcatShape(plan.features));
    plan.outputs.push_back({nullptr, call.output_dtype, std::move(shape)});
  } else {
    plan.outputs.reserve(plan.features.size());
    for (const FeaturePlan& feature : plan.features) {
      plan.outputs.push_back({nullptr, call.output_dtype, OutputShape(feature)});
    }
    if (is_for_router) AdaptToShare(plan);
  }
  EMBAG_RETURN_IF_ERROR(CheckSizes(plan, limits));
  return plan;
}

}  // namespace embag
