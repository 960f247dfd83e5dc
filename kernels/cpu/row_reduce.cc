// The built-in reductions and row formats, as reducers and sources for each instruction set.
#include "embag/kernels/cpu/row_reduce.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <memory>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "embag/kernels/cpu/row_reduce.cc"
#include "hwy/foreach_target.h"
// After foreach_target.h.
#include "embag/kernels/cpu/combine-inl.h"
#include "embag/kernels/cpu/row_reduce-inl.h"

HWY_BEFORE_NAMESPACE();
namespace embag::HWY_NAMESPACE {
namespace {

// The vector form of the transform and combine steps in element/reduce_policy.h.
template <class T, class TransformStep, class CombineStep>
struct BuiltInOp {
  using Accumulator = T;

  HWY_INLINE T Identity() const { return reduce::IdentityOf<T, CombineStep>(); }

  template <class D>
  HWY_INLINE hn::Vec<D> Transform(D /*d*/, hn::Vec<D> values) const {
    if constexpr (std::is_same_v<TransformStep, reduce::Square>) {
      return hn::Mul(values, values);
    } else if constexpr (std::is_same_v<TransformStep, reduce::Magnitude> && std::is_signed_v<T>) {
      return hn::Abs(values);
    } else {
      return values;
    }
  }

  template <class D>
  HWY_INLINE hn::Vec<D> Combine(D d, hn::Vec<D> a, hn::Vec<D> b) const {
    constexpr bool kMax = std::is_same_v<CombineStep, combine::Max>;
    constexpr bool kMin = std::is_same_v<CombineStep, combine::Min>;
    constexpr bool kX86 = HWY_ARCH_X86 && HWY_TARGET < HWY_EMU128;
    if constexpr ((kMax || kMin) && kX86 && std::is_floating_point_v<T>) {
      // Half the general form's instructions, because these give `b` if either is NaN.
      return hn::IfThenElse(hn::Eq(a, a), kMax ? hn::Max(a, b) : hn::Min(a, b), a);
    } else {
      return Vectorised<CombineStep>()(d, a, b);
    }
  }
};

template <class FinishStep>
struct BuiltInFinish {
  template <class D>
  HWY_INLINE hn::Vec<D> operator()(D d, hn::Vec<D> total, int64_t count) const {
    if constexpr (std::is_same_v<FinishStep, reduce::Average>) {
      return hn::Div(total, hn::Set(d, static_cast<hn::TFromD<D>>(count)));
    } else if constexpr (std::is_same_v<FinishStep, reduce::Root>) {
      return hn::Sqrt(total);
    } else {
      return total;
    }
  }
};

// One stored row, as an input. Vectors start at multiples of their size.
template <class Format, class T>
class RowInput {
 public:
  HWY_INLINE RowInput(RowAddress address, int64_t width)
      : vectors_(ReduceTag<T>(), address, width), address_(address), width_(width) {}

  HWY_INLINE auto Load(ReduceTag<T> /*d*/, int64_t column) const { return vectors_.Load(column); }
  HWY_INLINE auto operator[](int64_t column) const { return Format(address_, width_)[column]; }

 private:
  RowReader<Format, ReduceTag<T>> vectors_;
  RowAddress address_;
  int64_t width_;
};

template <class Format, class T>
class RowSource final : public reduce::Source {
 public:
  explicit RowSource(const reduce::Rows& rows)
      : rows_(rows),
        row_bytes_(rows.table.layout.row_bytes()),
        rows_ahead_(std::clamp<int64_t>(kPrefetchBytes / (row_bytes_ + 1), 1, kMaxRowsAhead)),
        bytes_per_value_(static_cast<double>(row_bytes_) /
                         std::max<int64_t>(rows.table.layout.width, 1)) {}

  void Stage(int64_t first, int64_t count, void* buffer,
             reduce::Prefetcher& shared) const override {
    const int64_t width = rows_.table.layout.width;
    const int64_t picked = std::ssize(rows_.picked);
    T* out = static_cast<T*>(buffer);
    for (int64_t row = first / width, column = first % width; count > 0; ++row, column = 0) {
      reduce::Prefetcher prefetcher = shared;
      if (picked > 0) {
        const RowAddress ahead = rows_.picked[std::min(row + rows_ahead_, picked - 1)];
        prefetcher = {
            reinterpret_cast<uintptr_t>(ahead + static_cast<int64_t>(column * bytes_per_value_)),
            bytes_per_value_};
      }
      const RowInput<Format, T> input(AddressOf(row), width);
      const int64_t end = std::min(width, column + count);
      count -= end - column;
      if constexpr (kPacked) {
        for (; column < end && column % reduce::kMaxLanes != 0; ++column) *out++ = input[column];
      }
      StageValues(input, column, end - column, out, prefetcher);
      out += end - column;
      if (picked == 0) shared = prefetcher;
    }
  }

  const void* InPlace() const override {
    return std::is_same_v<Format, PlainRow<T>> && rows_.is_one_block() ? rows_.table.data : nullptr;
  }

 private:
  HWY_INLINE RowAddress AddressOf(int64_t row) const {
    if (rows_.streamed != nullptr) return *(*rows_.streamed)(row, 1);
    return rows_.picked.empty() ? rows_.table.data + row * row_bytes_ : rows_.picked[row];
  }

  static constexpr bool kPacked = !std::is_same_v<Format, PlainRow<typename Format::Value>>;
  // Picked rows are scattered, so each fetches one that is about this far ahead.
  static constexpr int64_t kPrefetchBytes = 4096;
  static constexpr int64_t kMaxRowsAhead = 32;

  const reduce::Rows& rows_;
  int64_t row_bytes_;
  int64_t rows_ahead_;
  double bytes_per_value_;
};

struct ReducerMaker {
  template <class T, class Transform, class Combine, class Finish>
  std::unique_ptr<reduce::Reducer> operator()(
      reduce::Policy<T, Transform, Combine, Finish> policy) const {
    // Wrapping arithmetic gives the same bits whatever the sign, so it is compiled only once.
    constexpr bool kIgnoresSign =
        !std::is_same_v<Transform, reduce::Magnitude> &&
        (std::is_same_v<Combine, combine::Sum> || std::is_same_v<Combine, combine::Prod>);
    using Lane = std::conditional_t<kIgnoresSign, combine::Wrapping<T>, T>;
    using Op = BuiltInOp<Lane, Transform, Combine>;
    return std::unique_ptr<reduce::Reducer>(
        new ReduceInto(out, Op(), policy.kIdentity, BuiltInFinish<Finish>()));
  }

  const MutableTensorView& out;
};

struct SourceMaker {
  template <class Format>
  std::unique_ptr<reduce::Source> operator()(std::type_identity<Format> /*format*/) const {
    using Value = typename Format::Value;
    if constexpr (std::is_integral_v<Value>) {
      if (accumulator == DataType::kFloat64) return Make<Format, double>();
    }
    return Make<Format, Widened<Value>>();
  }

  template <class Format, class T>
  std::unique_ptr<reduce::Source> Make() const {
    return std::unique_ptr<reduce::Source>(new RowSource<Format, T>(rows));
  }

  const reduce::Rows& rows;
  DataType accumulator;
};

}  // namespace

std::unique_ptr<reduce::Reducer> MakeReducer(const ReduceOutput& output) {
  const ReducerMaker make{output.out};
  const DataType type = output.out.dtype;
  if (type == DataType::kFloat32) return reduce::VisitPolicy<float>(output.reduction, make);
  if (type == DataType::kInt64) return reduce::VisitPolicy<int64_t>(output.reduction, make);
  if (type == DataType::kUint64) return reduce::VisitPolicy<uint64_t>(output.reduction, make);
  return reduce::VisitPolicy<double>(output.reduction, make);
}

std::unique_ptr<reduce::Source> MakeSource(const reduce::Rows& rows, DataType accumulator) {
  return VisitRowFormat(rows.table.layout, SourceMaker{rows, accumulator});
}

}  // namespace embag::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace embag {

HWY_EXPORT(MakeReducer);
HWY_EXPORT(MakeSource);

void reduce::RunOnCpu(const Call& call, const Context& context) {
  if (call.geometry.results() == 0) return;
  const TableView& table = call.rows.table;
  const DataType widened = WidenedType(table.layout.dtype);

  // Each reduction runs once, into the first output that asks for it.
  constexpr size_t kSlots = std::size(kAllReductions) + 1;
  std::array<const ReduceOutput*, kSlots> firsts = {};
  for (const ReduceOutput& output : call.outputs) {
    const ReduceOutput*& first = firsts[static_cast<size_t>(output.reduction)];
    if (first == nullptr) first = &output;
  }

  std::array<std::unique_ptr<Reducer>, kSlots> reducers;
  std::array<Stream, kSlots> streams;
  size_t count = 0;
  const auto add_streams_of = [&](DataType accumulator) {
    std::unique_ptr<Source> source = HWY_DYNAMIC_DISPATCH(MakeSource)(call.rows, accumulator);
    for (const ReduceOutput* output : firsts) {
      if (output == nullptr || output->out.dtype != accumulator) continue;
      reducers[count] = HWY_DYNAMIC_DISPATCH(MakeReducer)(*output);
      streams[count] = {source.get(), reducers[count].get()};
      ++count;
    }
    return source;
  };
  const auto widened_source = add_streams_of(widened);
  const auto real_source = IsFloat(widened) ? nullptr : add_streams_of(DataType::kFloat64);

  Job job{call.geometry, SizeOf(widened), std::span(streams).first(count)};
  if (call.rows.is_one_block() && call.geometry.length > 0) {
    job.memory = {table.data, static_cast<size_t>(table.rows * table.layout.row_bytes())};
  }
  ReduceBlocks(job, context);

  for (const ReduceOutput& output : call.outputs) {
    const ReduceOutput* first = firsts[static_cast<size_t>(output.reduction)];
    if (first == &output) continue;
    std::memcpy(output.out.data, first->out.data, call.geometry.results() * SizeOf(widened));
  }
}

}  // namespace embag
#endif
