#include "embag/kernels/reference/pool.h"

#include <type_traits>
#include <vector>

#include "embag/kernels/element/combine.h"
#include "embag/kernels/element/pool_result.h"
#include "embag/kernels/element/row_format.h"

namespace embag::reference {
namespace {

template <class Accumulator>
Accumulator ValueAt(const PoolTask& task, RowAddress row, int64_t column) {
  if (row == nullptr) {
    const auto* const default_row = static_cast<const Accumulator*>(task.default_row);
    return default_row == nullptr ? 0 : default_row[column];
  }
  return VisitRowFormat(task.layout, [&]<class Format>(std::type_identity<Format>) {
    return Convert<Accumulator>(Format(row, task.layout.width)[column]);
  });
}

template <class Accumulator>
Accumulator PoolColumn(const PoolTask& task, int64_t bag, int64_t column) {
  const int64_t begin = task.bags.offsets[bag];
  const int64_t count = task.bags.offsets[bag + 1] - begin;
  const float* const weights = task.bags.WeightsFrom(begin);
  Accumulator result = combine::InitOf(task.pooling);
  for (int64_t i = 0; i < count; ++i) {
    const auto value = ValueAt<Accumulator>(task, task.bags.rows[begin + i], column);
    const auto unweighted = [&](auto step) { return step(result, value); };
    result = weights != nullptr ? combine::WeightedSum()(result, value, weights[i])
                                : combine::Visit(task.pooling, unweighted);
  }
  return DivideOrZero(result, Divisor<Accumulator>(task.pooling, weights, count));
}

template <class Accumulator>
void Normalize(std::vector<Accumulator>& row) {
  RowLength length{.scale = RowLength::ScaleFor(row.data(), std::ssize(row))};
  for (int64_t c = 0; c < std::ssize(row); ++c) length.Add(c, row[c]);
  if (length.Scaled() == 0) return;
  for (Accumulator& value : row) value = length.Normalize(value, length.Scaled());
}

template <class Accumulator>
void PoolBag(const PoolTask& task, int64_t bag) {
  std::vector<Accumulator> row(task.layout.width);
  for (int64_t c = 0; c < std::ssize(row); ++c) row[c] = PoolColumn<Accumulator>(task, bag, c);
  if (task.normalize) Normalize(row);
  VisitDataType(task.out.dtype, [&]<class Output>(Output) {
    if constexpr (!std::is_integral_v<Output>) {
      auto* out = reinterpret_cast<Output*>(task.out.data + bag * task.out.stride_bytes);
      for (const Accumulator value : row) *out++ = Convert<Output>(value);
    }
  });
}

}  // namespace

void Pool(std::span<const PoolTask> tasks) {
  for (const PoolTask& task : tasks) {
    const bool in_double = PoolAccumulator(task.layout) == DataType::kFloat64;
    for (int64_t bag = 0; bag < task.bags.count(); ++bag) {
      in_double ? PoolBag<double>(task, bag) : PoolBag<float>(task, bag);
    }
  }
}

}  // namespace embag::reference
