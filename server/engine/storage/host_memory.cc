#include "server/engine/storage/host_memory.h"

#include "absl/strings/str_cat.h"
#include "embag/kernels/status_macros.h"

namespace embag {
namespace {

TableMemory Leased(TableMemory memory, HostMemory::Lease lease) {
  if (lease == nullptr) return memory;
  void* const address = memory.get();
  // In this order, the memory is freed before the lease lets another take its place.
  using Both = std::pair<HostMemory::Lease, TableMemory>;
  return {std::make_shared<Both>(std::move(lease), std::move(memory)), address};
}

}  // namespace

HostMemory& HostMemory::Unlimited() {
  static HostMemory unlimited(INT64_MAX);
  return unlimited;
}

absl::StatusOr<HostMemory::Lease> HostMemory::Take(int64_t bytes) {
  if (limit_bytes_ == INT64_MAX || bytes == 0) return nullptr;
  int64_t used = used_bytes_;
  do {
    if (bytes <= limit_bytes_ - used) continue;
    return absl::ResourceExhaustedError(absl::StrCat(
        "it needs ", bytes, " more bytes of memory, but ", limit_bytes_ - used,
        " of --host-memory-limit are free; raise that, or if updated rows fill it, write them "
        "into a new version with --fold-into"));
  } while (!used_bytes_.compare_exchange_weak(used, used + bytes));
  const Lease lease(this, [this, bytes](void*) { used_bytes_ -= bytes; });
  shrink_cache_();
  return lease;
}

absl::StatusOr<TableMemory> HostMemory::Allocate(int64_t bytes) {
  EMBAG_ASSIGN_OR_RETURN(Lease lease, Take(bytes));
  EMBAG_ASSIGN_OR_RETURN(TableMemory memory, AllocateBlock(bytes));
  return Leased(std::move(memory), std::move(lease));
}

absl::StatusOr<std::vector<TableMemory>> HostMemory::Allocate(std::span<const int64_t> sizes) {
  std::vector<Lease> leases;
  for (const int64_t bytes : sizes) {
    EMBAG_ASSIGN_OR_RETURN(leases.emplace_back(), Take(bytes));
  }
  EMBAG_ASSIGN_OR_RETURN(std::vector<TableMemory> blocks, AllocateTableMemory(sizes));
  for (size_t i = 0; i < blocks.size(); ++i) blocks[i] = Leased(blocks[i], leases[i]);
  return blocks;
}

}  // namespace embag
