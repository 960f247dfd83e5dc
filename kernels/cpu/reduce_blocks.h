// The loop behind every reduction on the CPU. It cuts a tensor into blocks that fit the first-level
// cache. A Source converts each block to accumulators, and then each Reducer runs over the block.
// So memory is read once, and sources and reducers are compiled separately, not once for each pair.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "embag/kernels/context.h"
#include "embag/kernels/element/reduce_policy.h"

namespace embag::reduce {

// No vector has more lanes. Blocks and totals are followed by as many spare values, so that a last
// partial vector can be loaded whole.
inline constexpr int64_t kMaxLanes = 16;

// Prefetches a little of the next block each time that a vector of this block is loaded.
// Prefetching it all at once would stall until most of it had arrived, and leave memory idle during
// the arithmetic.
class Prefetcher {
 public:
  Prefetcher(uintptr_t address, double bytes_per_value)
      : address_(address),
        bytes_per_widest_vector_(static_cast<int64_t>(bytes_per_value * kMaxLanes + 0.99)) {}

  // Call when `values` more have been loaded, which are at most 256 bytes as accumulators.
  void Advance(int64_t values) {
    const uint64_t bytes = (bytes_per_widest_vector_ * values + kMaxLanes - 1) / kMaxLanes;
    Fetch(0);
    if (bytes > 64) {
      Fetch(64);
      if (bytes > 128) {
        Fetch(128);
        Fetch(192);
      }
    }
    address_ += bytes;
  }

 private:
  // Only as far as the second-level cache: the first is full with the current block.
  void Fetch(uintptr_t offset) const {
    __builtin_prefetch(reinterpret_cast<const void*>(address_ + offset), /*rw=*/0, /*locality=*/2);
  }

  uintptr_t address_;  // Not a pointer, because it may run past the data.
  uint64_t bytes_per_widest_vector_;
};

// Accumulators [groups, rows, columns], to be reduced to [groups, columns].
struct Block {
  const void* values;
  int64_t groups;
  int64_t rows;
  int64_t columns;
};

// Supplies a tensor's values, numbered in row-major order, as accumulators. Thread-safe.
class Source {
 public:
  virtual ~Source() = default;

  // Writes values [first, first + count) to `out`.
  virtual void Stage(int64_t first, int64_t count, void* out, Prefetcher& prefetcher) const = 0;

  // All the values, if they already lie in memory as accumulators. Otherwise null.
  virtual const void* InPlace() const = 0;
};

// One reduction and its output. `totals` are accumulators. Thread-safe.
class Reducer {
 public:
  virtual ~Reducer() = default;

  // Sets `count` totals to the identity.
  virtual void Clear(void* totals, int64_t count) const = 0;

  // Transforms the values of `block` and combines them into its groups * columns totals.
  virtual void Accumulate(const Block& block, void* totals, Prefetcher& prefetcher) const = 0;

  // Combines each of `others` into the matching one of `totals`.
  virtual void Merge(const void* others, void* totals, int64_t count) const = 0;

  // Writes results [first, first + count) from the totals of `length` values each.
  virtual void Finish(const void* totals, int64_t length, int64_t first, int64_t count) const = 0;
};

struct Stream {
  const Source* source;
  const Reducer* reducer;
};

struct Job {
  Geometry geometry;
  int64_t accumulator_bytes;  // 4 or 8.
  // Neighbours with the same source share what it stages.
  std::span<const Stream> streams;
  // What the sources read, evenly from start to end, for prefetching. May be empty.
  std::span<const std::byte> memory;
};

// The order in which values are combined depends on the geometry and the accumulator's size alone.
// For each stream, scratch memory is under 1 MiB, and under 256 KiB more for each thread.
void ReduceBlocks(const Job& job, const Context& context);

}  // namespace embag::reduce
