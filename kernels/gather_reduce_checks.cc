#include "embag/kernels/gather_reduce_checks.h"

#include <algorithm>
#include <limits>
#include <type_traits>
#include <utility>

#include "absl/strings/str_cat.h"
#include "embag/kernels/element/combine.h"
#include "embag/kernels/status_macros.h"

namespace embag {
namespace {

absl::Status CheckOffsets(std::span<const int64_t> offsets, int64_t ids) {
  if (offsets.front() != 0) {
    return absl::InvalidArgumentError(
        absl::StrCat("offsets[0] is ", offsets.front(), ", but must be 0"));
  }
  if (const auto fall = std::is_sorted_until(offsets.begin(), offsets.end());
      fall != offsets.end()) {
    return absl::InvalidArgumentError(absl::StrCat("offsets[", fall - offsets.begin(), "] is ",
                                                   *fall, ", but must be at least the ", fall[-1],
                                                   " before it"));
  }
  if (offsets.back() != ids) {
    return absl::InvalidArgumentError(absl::StrCat("the last offset is ", offsets.back(),
                                                   ", but must be the number of ids, ", ids));
  }
  return absl::OkStatus();
}

absl::StatusOr<int64_t> CountBags(const IdBags& bags) {
  EMBAG_ASSIGN_OR_RETURN(const int64_t ids, CountIndices(bags.ids));
  const bool ragged = !bags.offsets.empty();
  if (bags.ids.shape.size() != (ragged ? 1 : 2)) {
    return absl::InvalidArgumentError(absl::StrCat(
        "ids are ", ShapeToString(bags.ids.shape), ragged ? " with" : " without",
        " offsets; give [batch, multi_hot] ids alone, or a flat list of ids with offsets"));
  }
  if (!ragged) return bags.ids.shape[0];
  EMBAG_RETURN_IF_ERROR(CheckOffsets(bags.offsets, ids));
  return std::ssize(bags.offsets) - 1;
}

absl::StatusOr<Pooling> PoolingFor(Reduction reduction) {
  if (reduction == Reduction::kSum) return Pooling::kSum;
  if (reduction == Reduction::kProd) return Pooling::kProd;
  if (reduction == Reduction::kMax) return Pooling::kMax;
  if (reduction == Reduction::kMin) return Pooling::kMin;
  const bool has_name = std::ranges::count(kAllReductions, reduction) > 0;
  return absl::InvalidArgumentError(absl::StrCat(
      "the reduction is ", has_name ? Name(reduction) : absl::StrCat(static_cast<int>(reduction)),
      ", but must be sum, prod, max or min; use Pool for a mean, or GatherReduceWith"));
}

struct IntegerRange {
  bool Holds(const Scalar& value) const {
    if (const auto* const wide = std::get_if<uint64_t>(&value)) return *wide <= highest;
    const auto* const integer = std::get_if<int64_t>(&value);
    return integer != nullptr && *integer >= lowest && std::cmp_less_equal(*integer, highest);
  }

  int64_t lowest = 0;
  uint64_t highest = 1;
};

IntegerRange RangeOf(DataType type) {
  return VisitDataType(type, [&]<class T>(T) -> IntegerRange {
    if constexpr (std::is_integral_v<T>) {
      using Limits = std::numeric_limits<T>;
      if (type != DataType::kBool) return {Limits::min(), Limits::max()};
    }
    return {};
  });
}

absl::StatusOr<Scalar> IntegerInit(Pooling pooling, std::optional<Scalar> init, DataType output) {
  const IntegerRange range = RangeOf(output);
  if (!init) {
    if (pooling == Pooling::kMax) return Scalar(range.lowest);
    if (pooling == Pooling::kMin) return Scalar(range.highest);
    return Scalar(static_cast<int64_t>(combine::InitOf(pooling)));
  }
  if (range.Holds(*init)) return *init;
  return absl::InvalidArgumentError(absl::StrCat(
      "init is ", std::holds_alternative<double>(*init) ? "the float " : "",
      std::visit([](auto value) { return absl::StrCat(value); }, *init), ", but ", Name(output),
      " output needs an integer from ", range.lowest, " to ", range.highest));
}

}  // namespace

absl::StatusOr<Shape> GatherReduceShape(const TableView& table, const IdBags& bags) {
  const RowLayout& layout = table.layout;
  EMBAG_RETURN_IF_ERROR(
      StoredBytes({table.data, layout.dtype, {table.rows, layout.width}, layout.encoding})
          .status());
  EMBAG_ASSIGN_OR_RETURN(const int64_t count, CountBags(bags));
  Shape shape = {count, layout.width};
  EMBAG_RETURN_IF_ERROR(ElementCount(shape).status());
  return shape;
}

absl::Status CheckGatherReduce(const TableView& table, const IdBags& bags,
                               const MutableTensorView& out) {
  EMBAG_ASSIGN_OR_RETURN(const Shape shape, GatherReduceShape(table, bags));
  const DataType stored = table.layout.dtype;
  const DataType widened = WidenedType(stored);
  if (out.dtype != stored && stored != widened && out.dtype != widened) {
    return absl::InvalidArgumentError(absl::StrCat(
        "the output is ", Name(out.dtype), ", but must be ", Name(stored), " or ", Name(widened)));
  }
  return CheckOutput(out, out.dtype == stored ? stored : widened, shape);
}

absl::Status CheckIds(const TensorView& ids, int64_t rows) {
  const int64_t count = *CountIndices(ids);
  return VisitIndices(ids, [&](const auto* values) {
    const auto is_bad = [&](int64_t id) { return id < 0 || id >= rows; };
    const int64_t position = std::find_if(values, values + count, is_bad) - values;
    if (position == count) return absl::OkStatus();
    const Shape at = ids.shape.size() == 1
                         ? Shape{position}
                         : Shape{position / ids.shape[1], position % ids.shape[1]};
    return absl::OutOfRangeError(absl::StrCat("ids", ShapeToString(at), " is ", values[position],
                                              ", but the table has ", rows, " rows"));
  });
}

absl::StatusOr<CheckedReduction> CheckReduction(const BagReduction& how, DataType output) {
  EMBAG_ASSIGN_OR_RETURN(const Pooling pooling, PoolingFor(how.reduction));
  if (IsFloat(output)) {
    return CheckedReduction{pooling, how.init.value_or(combine::InitOf(pooling))};
  }
  EMBAG_ASSIGN_OR_RETURN(const Scalar init, IntegerInit(pooling, how.init, output));
  return CheckedReduction{pooling, init};
}

}  // namespace embag
