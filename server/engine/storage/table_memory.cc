#include "server/engine/storage/table_memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <new>

#include "absl/strings/str_cat.h"
#include "embag/kernels/shape.h"
#include "embag/kernels/status_macros.h"
#include "server/engine/storage/available_memory.h"

namespace embag {
namespace {

constexpr int64_t kCacheLineBytes = 64;

}  // namespace

// The mapping starts at a huge page's boundary and ends at a small page's. So its tail cannot be
// given a huge page, which would double the cost of a table just over 2 MiB.
absl::StatusOr<TableMemory> MapMemory(int64_t bytes, int flags) {
  const int64_t length = RoundUp(std::max<int64_t>(bytes, 1), sysconf(_SC_PAGESIZE));
  void* reserved = mmap(nullptr, SaturatingAdd(length, kHugePageBytes), PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);
  if (reserved == MAP_FAILED) {
    const int error = errno;
    return absl::ErrnoToStatus(error, absl::StrCat("cannot allocate ", bytes, " bytes"));
  }
  const auto address = reinterpret_cast<intptr_t>(reserved);
  const int64_t lead = RoundUp(address, kHugePageBytes) - address;
  std::byte* start = static_cast<std::byte*>(reserved) + lead;
  if (lead > 0) munmap(reserved, lead);
  munmap(start + length, kHugePageBytes - lead);
  madvise(start, length, MADV_HUGEPAGE);  // Where it fails, small pages serve.
  return TableMemory(start, [length](void* memory) { munmap(memory, length); });
}

absl::StatusOr<std::vector<TableMemory>> AllocateTableMemory(std::span<const int64_t> sizes) {
  int64_t total_bytes = 0;
  int64_t shared_bytes = 0;
  for (const int64_t size : sizes) {
    total_bytes = SaturatingAdd(total_bytes, RoundUp(size, kCacheLineBytes));
    if (size < kHugePageBytes) shared_bytes += RoundUp(size, kCacheLineBytes);
  }
  if (const AvailableMemory available = FindAvailableMemory(); total_bytes > available.bytes) {
    return absl::ResourceExhaustedError(
        absl::StrCat("the tables need ", total_bytes, " bytes of memory, but ", available.bytes,
                     " are left ", available.bound,
                     "; give the server more, store them as float16 or quantised, or set "
                     "--host-memory-limit to serve the largest from disk"));
  }

  EMBAG_ASSIGN_OR_RETURN(const TableMemory shared, MapMemory(shared_bytes));
  auto* next_shared = static_cast<std::byte*>(shared.get());
  std::vector<TableMemory> blocks;
  blocks.reserve(sizes.size());
  for (const int64_t size : sizes) {
    if (size < kHugePageBytes) {
      blocks.emplace_back(shared, next_shared);
      next_shared += RoundUp(size, kCacheLineBytes);
    } else {
      EMBAG_ASSIGN_OR_RETURN(blocks.emplace_back(), MapMemory(size));
    }
  }
  return blocks;
}

absl::StatusOr<TableMemory> AllocateBlock(int64_t bytes) {
  if (bytes < kHugePageBytes) {
    constexpr std::align_val_t kAlignment{kCacheLineBytes};
    return TableMemory(operator new(bytes, kAlignment),
                       [](void* block) { operator delete(block, kAlignment); });
  }
  EMBAG_ASSIGN_OR_RETURN(const std::vector<TableMemory> blocks, AllocateTableMemory({&bytes, 1}));
  return blocks.front();
}

}  // namespace embag
