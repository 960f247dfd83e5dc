#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/statusor.h"

namespace embag {

// The memory behind a table, which goes when its last owner does.
using TableMemory = std::shared_ptr<void>;

inline constexpr int64_t kHugePageBytes = 2 << 20;

// Maps pages without checking that memory is left for them. `flags` are added to mmap's.
absl::StatusOr<TableMemory> MapMemory(int64_t bytes, int flags = 0);

// Memory for blocks of these sizes in bytes, each 64-byte aligned and never null, on huge pages
// where the system has them. A block of 2 MiB or more is freed on its own; the smaller ones share
// their pages, and go together. Touching all of it makes resident little more than the sizes' sum.
//
// RESOURCE_EXHAUSTED, before anything is allocated, if that is more than FindAvailableMemory gives.
absl::StatusOr<std::vector<TableMemory>> AllocateTableMemory(std::span<const int64_t> sizes);

// Allocates one block. A small one comes from the heap without that check, so it is cheap enough
// for every update.
absl::StatusOr<TableMemory> AllocateBlock(int64_t bytes);

}  // namespace embag
