// out[b, :] = reduce(init, table[ids[b, j], :]), with no gathered intermediate. For a
// reduction of your own see cpu/gather_reduce-inl.h; for weights, means and many tables, pool.h.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <variant>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "embag/kernels/context.h"
#include "embag/kernels/reduction.h"
#include "embag/kernels/views.h"

namespace embag {

// Which rows each bag holds. Ids are int32 or int64, and lie in [0, rows). A negative id is an
// error: it does not count from the end.
struct IdBags {
  // [batch, multi_hot], or [ids] if the bags are ragged.
  TensorView ids;
  // Only for ragged bags: bag b is ids[offsets[b], offsets[b + 1]). The offsets start at 0, never
  // decrease, and end at the number of ids.
  std::span<const int64_t> offsets;
};

using Scalar = std::variant<double, int64_t, uint64_t>;

struct BagReduction {
  Reduction reduction = Reduction::kSum;  // kSum, kProd, kMax or kMin.
  // The value that each bag starts from, and so the result of an empty bag. For an integer table it
  // must be an integer that the output's type can hold. The default is the reduction's identity in
  // that type.
  std::optional<Scalar> init;
};

// Returns the output's shape, [bags, width]. INVALID_ARGUMENT for a bad table, bad offsets, or ids
// of the wrong type or rank.
absl::StatusOr<Shape> GatherReduceShape(const TableView& table, const IdBags& bags);

// Accumulates each bag's rows, in order, in WidenedType(table.layout.dtype). Integers are exact up
// to 64 bits and then wrap, and NaN propagates. `out` has either that widened type or the table's
// type. When it has the table's type, a float result is rounded once, an integer result wraps, and
// a bool result is true unless the total is zero.
//
// An id that is not a row is OUT_OF_RANGE, and the message names the first such id. Other errors
// are INVALID_ARGUMENT. After an error nothing has been written. No result depends on `context`.
// Thread-safe; keeps no reference to its arguments.
absl::Status GatherReduce(const TableView& table, const IdBags& bags, const BagReduction& how,
                          const MutableTensorView& out, const Context& context = {});

}  // namespace embag
