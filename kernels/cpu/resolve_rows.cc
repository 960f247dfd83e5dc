#include "embag/kernels/pool.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "embag/kernels/cpu/resolve_rows.cc"
#include "hwy/foreach_target.h"
// Only after foreach_target.h:
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace embag::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// No row is being loaded while this runs, so its time is not hidden: a plain loop takes 5% of a
// lookup at width 64.
bool ResolveRowsOf(const TableView& table, std::span<const int64_t> ids, RowAddress* rows) {
  const auto first = reinterpret_cast<uint64_t>(table.data);
  const uint64_t last = table.rows - 1;
  const uint64_t row_bytes = table.layout.row_bytes();
  uint64_t signs = 0;  // An id is valid unless `id` or `last - id` is negative.
  size_t i = 0;
#if HWY_TARGET != HWY_SCALAR
  const hn::ScalableTag<uint64_t> d;
  const hn::RepartitionToNarrow<decltype(d)> halves;
  // Below AVX-512, vectors multiply only 32-bit numbers.
  if (ids.size() >= hn::Lanes(d) && (last | row_bytes) <= UINT32_MAX) {
    auto all_signs = hn::Zero(d);
    for (; i + hn::Lanes(d) <= ids.size(); i += hn::Lanes(d)) {
      const auto id = hn::LoadU(d, reinterpret_cast<const uint64_t*>(&ids[i]));
      all_signs = hn::Or3(all_signs, id, hn::Sub(hn::Set(d, last), id));
      const auto offset = hn::MulEven(hn::BitCast(halves, id), hn::Set(halves, row_bytes));
      hn::StoreU(hn::Add(hn::Set(d, first), offset), d, reinterpret_cast<uint64_t*>(rows + i));
    }
    if (!hn::AllTrue(d, hn::Eq(hn::ShiftRight<63>(all_signs), hn::Zero(d)))) return false;
  }
#endif
  for (; i < ids.size(); ++i) {
    const uint64_t id = ids[i];
    signs |= id | (last - id);
    rows[i] = reinterpret_cast<RowAddress>(first + id * row_bytes);
  }
  return signs >> 63 == 0;
}

}  // namespace
}  // namespace embag::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace embag {

HWY_EXPORT(ResolveRowsOf);

bool ResolveRows(const TableView& table, std::span<const int64_t> ids, std::span<RowAddress> rows) {
  return HWY_DYNAMIC_DISPATCH(ResolveRowsOf)(table, ids, rows.data());
}

}  // namespace embag
#endif  // HWY_ONCE
