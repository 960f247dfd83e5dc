#include "embag/kernels/cuda/row_reduce_pieces.h"

#include <algorithm>

#include "embag/kernels/status_macros.h"

namespace embag::cuda {
namespace {

int64_t TotalBytes(const RowLayout& layout) { return SizeOf(WidenedType(layout.dtype)); }

// Whether each of the rows can be read in vectors from every multiple of their size.
bool AreAlignedForVectors(const reduce::Rows& rows) {
  const RowLayout& layout = rows.table.layout;
  const bool plain = layout.encoding == Encoding::kPlain;
  // The size of a quantised row places its scale and bias, too.
  uintptr_t bits = plain ? 0 : layout.row_bytes();
  if (rows.picked.empty()) bits |= reinterpret_cast<uintptr_t>(rows.table.data);
  for (const RowAddress row : rows.picked) bits |= reinterpret_cast<uintptr_t>(row);
  const int64_t alignment = plain
                                ? ReduceVectorSize(WidenedType(layout.dtype)) * SizeOf(layout.dtype)
                                : PoolVectorOf(layout.dtype, layout.encoding).bytes;
  return bits % alignment == 0;
}

RowReduceLaunch LaunchFor(const ReducedRows& rows, const reduce::Geometry& part,
                          int64_t most_splits) {
  const DataType widened = WidenedType(rows.layout.dtype);
  const int vector = rows.aligned ? ReduceVectorSize(widened) : 1;
  // With 64-bit totals, more than one column for each thread is not worth another kernel.
  const bool in_vectors =
      widened == DataType::kFloat32 && (rows.inner | rows.first_inner | part.inner) % vector == 0;
  return {.rows = rows,
          .plan = PlanReduce(part, {.vector_size = rows.across_rows || rows.inner > 1 ? 1 : vector,
                                    .columns = in_vectors ? vector : 1,
                                    .splits = most_splits})};
}

void*& TotalsOf(RowReduceLaunch& launch, Reduction reduction) {
  return launch.totals[static_cast<int>(reduction) - 1];
}

// Combines the partial totals of one reduction. They are a plain tensor like any other.
RowReduceLaunch SecondStage(RowReduceLaunch& first, Reduction reduction, std::byte* totals) {
  const reduce::Geometry partial = first.plan.partial_totals();
  RowReduceLaunch launch =
      LaunchFor({.layout = {.dtype = ReductionType(first.rows.layout.dtype, reduction)},
                 .table = static_cast<RowAddress>(TotalsOf(first, reduction)),
                 .aligned = true,
                 .outers_per_row = partial.outer,
                 .inner = partial.inner},
                partial, /*most_splits=*/1);
  const bool adds =
      reduction != Reduction::kMax && reduction != Reduction::kMin && reduction != Reduction::kProd;
  TotalsOf(launch, adds ? Reduction::kSum : reduction) = totals;
  return launch;
}

}  // namespace

absl::StatusOr<RowReducePieces> RowReducePieces::For(
    const TensorView& data, std::optional<std::span<const RowAddress>> rows, int64_t axis,
    std::span<const ReduceOutput> outputs) {
  EMBAG_ASSIGN_OR_RETURN(const reduce::Call call, reduce::CheckCall(data, rows, axis, outputs));
  const bool has_rows = rows || data.encoding != Encoding::kPlain;
  return RowReducePieces(call, rows ? std::ssize(*rows) : call.rows.table.rows,
                         has_rows && axis % std::ssize(data.shape) == 0);
}

RowReducePieces::RowReducePieces(const reduce::Call& call, int64_t row_count, bool across_rows)
    : rows_{.layout = call.rows.table.layout,
            .table = call.rows.table.data,
            .row_bytes = call.rows.table.layout.row_bytes(),
            .aligned = AreAlignedForVectors(call.rows),
            .across_rows = across_rows,
            .outers_per_row = across_rows || row_count == 0 ? 1 : call.geometry.outer / row_count,
            .inner = call.geometry.inner},
      picked_(call.rows.picked),
      whole_(call.geometry) {
  for (const auto& [reduction, out] : call.outputs) {
    outputs_.push_back({reduction, out.data});
    if (std::ranges::count(reductions_, reduction) == 0) reductions_.push_back(reduction);
  }
}

// A part's results are contiguous: they are whole steps of the outer axis, or part of one step.
reduce::Geometry RowReducePieces::NextPart(const Slot& slot) const {
  const int64_t most_results = slot.output.bytes / std::ssize(reductions_) / kWidestLoadBytes *
                               kWidestLoadBytes / TotalBytes(rows_.layout);
  const int64_t outer = next_result_ / whole_.inner;
  reduce::Geometry part = {
      .outer = std::clamp<int64_t>(most_results / whole_.inner, 1, whole_.outer - outer),
      .length = whole_.length - next_position_,
      .inner = std::min(most_results, whole_.inner - next_result_ % whole_.inner)};
  if (picked_.empty()) return part;

  const int64_t most_rows = slot.input.bytes / int64_t{sizeof(RowAddress)};
  if (rows_.across_rows) {
    part.length = std::min(part.length, most_rows);
  } else if (const int64_t skipped = outer % rows_.outers_per_row;
             DivideUp(skipped + part.outer, rows_.outers_per_row) > most_rows) {
    part.outer = most_rows * rows_.outers_per_row - skipped;
  }
  return part;
}

ReducedRows RowReducePieces::StageRows(Staging& staging) const {
  ReducedRows rows = rows_;
  rows.first_outer = next_result_ / whole_.inner;
  rows.first_inner = next_result_ % whole_.inner;
  if (picked_.empty()) return rows;

  if (rows.across_rows) {
    rows.picked = staging.Copy(picked_.subspan(next_position_, part_.length));
  } else {
    const int64_t first_row = rows.first_outer / rows.outers_per_row;
    rows.first_outer %= rows.outers_per_row;
    rows.picked = staging.Copy(
        picked_.subspan(first_row, DivideUp(rows.first_outer + part_.outer, rows.outers_per_row)));
  }
  return rows;
}

int64_t RowReducePieces::TotalsBytes(int64_t splits) const {
  return splits * RoundUp(part_.results() * TotalBytes(rows_.layout), kWidestLoadBytes);
}

// The slot's output holds the totals of each reduction, and then any partial totals of each.
absl::StatusOr<Piece> RowReducePieces::Pack(const Slot& slot) {
  part_ = NextPart(slot);
  Staging staging(slot);
  const int64_t download_bytes = std::ssize(reductions_) * TotalsBytes();
  RowReduceLaunch first =
      LaunchFor(StageRows(staging), part_, slot.output.bytes / download_bytes - 1);

  Piece piece = {staging.bytes(), {first}, download_bytes};
  for (int64_t i = 0; i < std::ssize(reductions_); ++i) {
    std::byte* const output = slot.output.device.get();
    std::byte* const totals = output + i * TotalsBytes();
    if (first.plan.splits == 1) {
      TotalsOf(first, reductions_[i]) = totals;
    } else {
      TotalsOf(first, reductions_[i]) =
          output + download_bytes + i * TotalsBytes(first.plan.splits);
      piece.launches.emplace_back(SecondStage(first, reductions_[i], totals));
    }
  }
  piece.launches.front() = first;
  return piece;
}

// A list of rows that took several pieces is combined here, in the caller's output.
void RowReducePieces::Unpack(const Slot& slot) {
  const bool resumes = next_position_ > 0;
  const bool finishes = next_position_ + part_.length == whole_.length;
  for (const Output& output : outputs_) {
    const int64_t place = std::ranges::find(reductions_, output.reduction) - reductions_.begin();
    const auto unpack = [&]<class Policy>(Policy /*policy*/) {
      using T = typename Policy::Accumulator;
      const auto* totals =
          reinterpret_cast<const T*>(slot.output.host.get() + place * TotalsBytes());
      for (T& result : std::span(static_cast<T*>(output.results) + next_result_, part_.results())) {
        const T total = resumes ? Policy::Combine(result, *totals++) : *totals++;
        result = finishes ? Policy::Finish(total, whole_.length) : total;
      }
    };
    VisitDataType(rows_.layout.dtype, [&]<class T>(T /*type*/) {
      reduce::VisitPolicy<Widened<T>>(output.reduction, unpack);
    });
  }
  next_position_ = finishes ? 0 : next_position_ + part_.length;
  if (finishes) next_result_ += part_.results();
}

}  // namespace embag::cuda
