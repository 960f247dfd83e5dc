#include "server/engine/storage/host_memory.h"

#include "absl/strings/str_cat.h"
#include "embag/kernels/status_macros.h"

namespace embag {
namespace {

constexpr const char* kWayOut =
    " of --host-memory-limit are free; raise that, or write the updates into a new version with "
    "--fold-into";

TableMemory Leased(TableMemory memory, HostMemory::Lease lease) {
  if (lease == nullptr) return memory;
  void* const address = memory.get();
  // In this order, the memory is freed before its lease is returned.
  using Both = std::pair<HostMemory::Lease, TableMemory>;
  return {std::make_shared<Both>(std::move(lease), std::move(memory)), address};
}

}  // namespace

HostMemory& HostMemory::Unlimited() {
  static HostMemory unlimited(INT64_MAX);
  return unlimited;
}

absl::StatusOr<HostMemory::Lease> HostMemory::Take(int64_t bytes) {
  if (!has_limit() || bytes == 0) return nullptr;
  int64_t used = used_bytes_;
  do {
    if (bytes <= limit_bytes_ - used) continue;
    return absl::ResourceExhaustedError(absl::StrCat(
        "it needs ", bytes, " more bytes of memory, but ", limit_bytes_ - used, kWayOut));
  } while (!used_bytes_.compare_exchange_weak(used, used + bytes));
  const Lease lease(this, [this, bytes](void*) { used_bytes_ -= bytes; });
  shrink_cache_();
  return lease;
}

absl::StatusOr<HostMemory::Lease> HostMemory::TakeForUpdates(int64_t bytes) {
  EMBAG_ASSIGN_OR_RETURN(const Lease lease, Take(bytes));
  if (lease == nullptr) return lease;
  update_bytes_ += bytes;
  return Lease(this, [this, bytes, lease](void*) { update_bytes_ -= bytes; });
}

absl::StatusOr<TableMemory> HostMemory::AllocateForUpdates(int64_t bytes) {
  EMBAG_ASSIGN_OR_RETURN(Lease lease, TakeForUpdates(bytes));
  EMBAG_ASSIGN_OR_RETURN(TableMemory memory, AllocateBlock(bytes));
  return Leased(std::move(memory), std::move(lease));
}

absl::Status HostMemory::CheckRoomForUpdates(int64_t more_bytes, int64_t reserved_bytes) const {
  if (free_bytes() - reserved_bytes - more_bytes >= (update_bytes_ + more_bytes) / 2) {
    return absl::OkStatus();
  }
  return absl::ResourceExhaustedError(absl::StrCat(
      "updates take ", update_bytes_.load(), " bytes of memory, this update may need ", more_bytes,
      ", and the next version needs ", reserved_bytes, ", but only ", free_bytes(), kWayOut));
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
