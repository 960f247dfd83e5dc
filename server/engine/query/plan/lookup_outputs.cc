#include "server/engine/query/plan/lookup_outputs.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "embag/kernels/status_macros.h"
#include "fmt/format.h"

namespace embag {
namespace {

PoolOutput AsPoolOutput(const MutableTensorView& matrix) {
  return {static_cast<std::byte*>(matrix.data), matrix.dtype,
          matrix.shape.back() * SizeOf(matrix.dtype)};
}

bool GivesIntegers(const FeaturePlan& feature) {
  const bool divides = feature.pooling == Pooling::kMean || feature.pooling == Pooling::kSqrtN ||
                       feature.pooling == Pooling::kMeanByCount;
  return !IsFloat(feature.table->layout.dtype) && !divides && feature.call->weights.empty() &&
         !feature.call->normalize;
}

// Integer tables hold ids and counts, so a rounded value is a wrong value.
template <class Output>
absl::Status CheckIntegersAreExact(const FeaturePlan& feature, const PoolOutput& out) {
  const bool pooled_in_double = PoolAccumulator(feature.table->layout) == DataType::kFloat64;
  const bool in_double = pooled_in_double && out.dtype == DataType::kFloat64;
  const int bits =
      in_double ? std::numeric_limits<double>::digits : std::numeric_limits<float>::digits;
  const auto bound = static_cast<Output>(int64_t{1} << bits);
  for (int64_t bag = 0; bag < feature.bags; ++bag) {
    const std::span row(reinterpret_cast<const Output*>(out.data + bag * out.stride_bytes),
                        feature.width());
    if (std::ranges::none_of(row, [&](Output value) { return std::abs(value) >= bound; })) continue;
    return absl::OutOfRangeError(fmt::format(
        "the table holds integers, and bag {} reaches 2^{}, from where {} would round them; {}use "
        "Gather or ReduceRows, which answer in integers",
        bag, bits, in_double ? "float64" : "float32",
        pooled_in_double && !in_double ? "set output_dtype to float64, or " : ""));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status PoolIntoOutputs(const LookupCall& call, const LookupPlan& plan,
                             std::span<PoolTask> tasks, absl::FunctionRef<absl::Status()> pool) {
  if (!call.concat) {
    for (size_t i = 0; i < tasks.size(); ++i) tasks[i].out = AsPoolOutput(plan.outputs[i]);
    return pool();
  }
  const MutableTensorView& output = plan.outputs.front();
  const int64_t batch = output.shape[0];
  if (batch == 0) return absl::OkStatus();  // There is no row for a shared feature's bag.
  const auto bytes_of = [&](const PoolTask& task) {
    return task.layout.width * SizeOf(output.dtype);
  };
  PoolOutput next = AsPoolOutput(output);
  for (PoolTask& task : tasks) {
    task.out = next;
    next.data += bytes_of(task);
  }
  EMBAG_RETURN_IF_ERROR(pool());
  for (size_t i = 0; i < tasks.size(); ++i) {
    const int64_t bytes = bytes_of(tasks[i]);
    if (!plan.features[i].call->shared || bytes == 0) continue;
    const PoolOutput& out = tasks[i].out;
    for (int64_t row = 1; row < batch; ++row) {
      std::copy_n(out.data, bytes, out.data + row * out.stride_bytes);
    }
  }
  return absl::OkStatus();
}

absl::Status FinishLookup(const LookupPlan& plan, std::span<const PoolTask> tasks,
                          std::span<const uint32_t> missing) {
  for (size_t i = 0; i < plan.features.size(); ++i) {
    const FeaturePlan& feature = plan.features[i];
    const PoolOutput& out = tasks[i].out;
    // A caller who asks for 16 bits has asked for rounding.
    if (!GivesIntegers(feature) || out.data == nullptr || SizeOf(out.dtype) == 2) continue;
    const absl::Status status = out.dtype == DataType::kFloat64
                                    ? CheckIntegersAreExact<double>(feature, out)
                                    : CheckIntegersAreExact<float>(feature, out);
    if (!status.ok()) return InFeature(i, *feature.call, status);
  }
  for (size_t i = 0; i < plan.features.size(); ++i) {
    const FeaturePlan& feature = plan.features[i];
    const PoolOutput& out = tasks[i].out;
    if (feature.is_padded()) feature.cut->Pad(out.data, out.stride_bytes);
    TableUsage& usage = *feature.table->usage;
    usage.ids.Add(feature.ids());
    usage.bags.Add(feature.bags);
    if (missing[i] != 0) usage.missing_ids.Add(missing[i]);
  }
  return absl::OkStatus();
}

std::vector<std::optional<api::Tensor>> SequenceLengths(const LookupPlan& plan) {
  std::vector<std::optional<api::Tensor>> all;
  for (size_t i = 0; i < plan.features.size(); ++i) {
    const std::shared_ptr<const CutBags>& cut = plan.features[i].cut;
    if (cut == nullptr) continue;
    all.resize(plan.features.size());
    const std::span<const uint32_t> lengths = cut->lengths();
    all[i].emplace(cut, TensorView{lengths.data(), DataType::kInt32, {std::ssize(lengths)}});
  }
  return all;
}

}  // namespace embag
