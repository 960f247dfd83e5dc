#include "embag/kernels/reference/gather_reduce.h"

#include <type_traits>

#include "embag/kernels/element/combine.h"
#include "embag/kernels/element/row_format.h"
#include "embag/kernels/gather_reduce_checks.h"
#include "embag/kernels/status_macros.h"

namespace embag::reference {
namespace {

template <class Format>
void ReduceBags(const TableView& table, const IdBags& bags, const CheckedReduction& how,
                const MutableTensorView& out) {
  using Value = typename Format::Value;
  using Accumulator = Widened<Value>;
  const int64_t width = table.layout.width;
  for (int64_t i = 0; i < out.shape[0] * width; ++i) {
    auto result = how.InitAs<Accumulator>();
    for (int64_t j = BagStart(bags, i / width); j < BagStart(bags, i / width + 1); ++j) {
      const int64_t id = IndexAt(bags.ids, j);
      const Format row(table.data + id * table.layout.row_bytes(), width);
      result = combine::Visit(how.pooling, [&](auto step) {
        return step(result, Convert<Accumulator>(row[i % width]));
      });
    }
    if (out.dtype == DataTypeOf<Accumulator>()) {
      static_cast<Accumulator*>(out.data)[i] = result;
    } else if (out.dtype == DataType::kBool) {
      static_cast<bool*>(out.data)[i] = result != 0;
    } else {
      static_cast<Value*>(out.data)[i] = Convert<Value>(result);
    }
  }
}

}  // namespace

absl::Status GatherReduce(const TableView& table, const IdBags& bags, const BagReduction& how,
                          const MutableTensorView& out) {
  EMBAG_RETURN_IF_ERROR(CheckGatherReduce(table, bags, out));
  EMBAG_ASSIGN_OR_RETURN(const CheckedReduction checked, CheckReduction(how, out.dtype));
  EMBAG_RETURN_IF_ERROR(CheckIds(bags.ids, table.rows));
  VisitRowFormat(table.layout, [&]<class Format>(std::type_identity<Format>) {
    ReduceBags<Format>(table, bags, checked, out);
  });
  return absl::OkStatus();
}

}  // namespace embag::reference
