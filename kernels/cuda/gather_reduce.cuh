// GatherReduce on a GPU, with any reduction: the caller's own, or one of element/combine.h.
#pragma once

#include <cstdint>
#include <type_traits>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "embag/kernels/cuda/bad_position.cuh"
#include "embag/kernels/cuda/rows.cuh"
#include "embag/kernels/element/combine.h"
#include "embag/kernels/element/gather.h"
#include "embag/kernels/status_macros.h"
#include "embag/kernels/views.h"

namespace embag::cuda {

// Which rows each bag holds, in device memory. Id is int32_t or int64_t.
template <class Id>
struct DeviceBags {
  const Id* ids = nullptr;
  int64_t id_count = 0;
  int64_t bags = 0;
  // If the bags are ragged, bag b is ids[offsets[b], offsets[b + 1]). If null, all are of one size.
  const int64_t* offsets = nullptr;
};

template <class Reader, class Id, class Reduce, class Accumulator, class Output>
struct GatherReduceKernel {
  static constexpr int kThreads = 128;
  static constexpr int kColumns = Reader::kColumns;
  using Accumulators = Vector<Accumulator, kColumns>;

  template <class Thread>
  EMBAG_DEVICE void operator()(const Thread& thread) const {
    EMBAG_NO_UNROLL
    for (int64_t at = GridIndex(thread); at < bags.bags * threads_per_bag; at += GridSize(thread)) {
      const int64_t bag = at / threads_per_bag;
      const int64_t column = (at - bag * threads_per_bag) * kColumns;
      if (column >= table.layout.width) continue;

      Accumulators totals;
      EMBAG_UNROLL
      for (int c = 0; c < kColumns; ++c) totals[c] = init;
      const int64_t end = BagStart(thread, bag + 1);
      for (int64_t next = BagStart(thread, bag); next < end;) {
        next += AccumulateSome(thread, column, next, end, totals);
      }
      Vector<Output, kColumns> results;
      EMBAG_UNROLL
      for (int c = 0; c < kColumns; ++c) results[c] = Convert<Output>(totals[c]);
      thread.Store(VectorAt<kColumns>(out + bag * table.layout.width + column), results);
    }
  }

  template <class Thread>
  EMBAG_DEVICE int64_t BagStart(const Thread& thread, int64_t bag) const {
    if (bags.offsets == nullptr) return bag * bag_size;
    const int64_t offset = thread.Load(bags.offsets + bag);
    return IsInside(offset, bags.id_count) ? offset : bags.id_count;
  }

  // Accumulates the rows that come next, or else reports one bad id. Returns their number.
  template <class Thread>
  EMBAG_DEVICE int AccumulateSome(const Thread& thread, int64_t column, int64_t next, int64_t end,
                                  Accumulators& totals) const {
    Id ids[kRowsInFlight];
    EMBAG_UNROLL
    for (int i = 0; i < kRowsInFlight; ++i) {
      ids[i] = next + i < end ? thread.Load(bags.ids + next + i) : -1;
    }
    const int count = CountLeading([&](int i) { return IsInside(ids[i], table.rows); });
    if (count == 0) {
      ReportBadPosition(thread, first_bad, next);
      return 1;
    }
    LoadThenTake(
        count,
        [&](int i) {
          return Reader().Load(thread, table.data + ids[i] * row_bytes, column, table.layout.width);
        },
        [&](int /*i*/, const auto& loaded) {
          const auto values = Reader().Decode(loaded, column);
          EMBAG_UNROLL
          for (int c = 0; c < kColumns; ++c) {
            totals[c] = reduce(totals[c], Convert<Accumulator>(values[c]));
          }
        });
    return count;
  }

  TableView table;
  int64_t row_bytes;
  DeviceBags<Id> bags;
  int64_t bag_size;
  int64_t threads_per_bag;
  Reduce reduce;
  Accumulator init;
  Output* out;
  int64_t* first_bad;
};

// Queues out[b, c] = reduce(init, table[ids[b, j], c]) for a table of `Format`, PlainRow<T>
// or QuantisedRow<bits>. The table, `out` ([bags, width]) and `first_bad` are in device memory.
//
//   EMBAG_DEVICE Accumulator operator()(Accumulator accumulator, Accumulator value) const;
//
// `reduce` sees each value of a bag once, in order, so it need be neither associative nor
// commutative. An id that is not a row is left out and goes to `first_bad`, and no offset can make
// the kernel read outside the ids. INVALID_ARGUMENT for a table of another format, or ids that do
// not divide into the bags; otherwise the launcher's status.
template <class Format, class Launcher, class Id, class Reduce, class Accumulator, class Output>
absl::Status GatherReduceWith(Launcher& launcher, const TableView& table,
                              const DeviceBags<Id>& bags, Reduce reduce, Accumulator init,
                              Output* out, int64_t* first_bad) {
  static_assert(std::is_same_v<Id, int32_t> || std::is_same_v<Id, int64_t>);
  const RowLayout& layout = table.layout;
  EMBAG_RETURN_IF_ERROR(CheckRowFormat<Format>(layout));
  const int64_t bag_size = bags.bags > 0 ? bags.id_count / bags.bags : 0;
  if (bags.bags < 0 || bags.id_count < 0 ||
      (bags.offsets == nullptr && bag_size * bags.bags != bags.id_count)) {
    return absl::InvalidArgumentError(absl::StrCat(bags.id_count, " ids do not make ", bags.bags,
                                                   " bags of one size; give offsets"));
  }

  const auto run = [&]<int kColumns>(std::integral_constant<int, kColumns>) {
    using Kernel = GatherReduceKernel<ColumnsOf<Format, kColumns>, Id, Reduce, Accumulator, Output>;
    const int64_t threads_per_bag = ThreadsPerBag(layout.width / kColumns);
    launcher.Run(GridOver(bags.bags * threads_per_bag, Kernel::kThreads),
                 Kernel{table, layout.row_bytes(), bags, bag_size, threads_per_bag, reduce, init,
                        out, first_bad});
  };
  constexpr PoolVector kVector = VectorOf(std::type_identity<Format>());
  if (layout.width % kVector.columns == 0 && IsAligned(table.data, kVector.bytes) &&
      IsAligned(out, alignof(Vector<Output, kVector.columns>))) {
    run(std::integral_constant<int, kVector.columns>());
  } else {
    run(std::integral_constant<int, 1>());
  }
  return launcher.status();
}

}  // namespace embag::cuda
