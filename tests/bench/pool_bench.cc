// The C entry points of pool_native.py.
#include <cstddef>
#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include "embag/kernels/cpu/thread_pool.h"
#include "embag/kernels/pool.h"
#include "hwy/targets.h"
#include "tests/bench/touch_rows.h"

namespace embag {
namespace {

// One table's part of a call. pool_native.py fills these in.
struct Feature {
  RowLayout layout() const {
    return {static_cast<DataType>(dtype), static_cast<Encoding>(encoding), width};
  }

  RowAddress table;
  int64_t rows;
  int64_t dtype;
  int64_t encoding;
  int64_t width;
  const int64_t* ids;
  int64_t bag_size;
  int64_t batch;
  std::byte* out;  // Of type `dtype`.
};

// Kept from call to call, as a server keeps its buffers.
std::vector<RowAddress> addresses;
std::vector<int64_t> offsets;
std::map<int, ThreadPool> pools;  // By their number of threads.

bool CheckAndResolve(std::span<const Feature> features) {
  int64_t ids = 0;
  for (const Feature& feature : features) ids += feature.batch * feature.bag_size;
  addresses.resize(ids);
  RowAddress* address = addresses.data();
  for (const Feature& feature : features) {
    const size_t count = feature.batch * feature.bag_size;
    const TableView table{feature.table, feature.rows, feature.layout()};
    if (!ResolveRows(table, {feature.ids, count}, {address, count})) return false;
    address += count;
  }
  return true;
}

}  // namespace

extern "C" bool PoolFeatures(const Feature* first, int count, int threads) {
  const std::span features(first, count);
  if (!CheckAndResolve(features)) return false;
  offsets.resize(count * (first->batch + 1));
  std::vector<PoolTask> tasks;
  tasks.reserve(count);
  const RowAddress* rows = addresses.data();
  for (const Feature& feature : features) {
    const std::span starts(&offsets[tasks.size() * (feature.batch + 1)], feature.batch + 1);
    for (int64_t bag = 0; bag <= feature.batch; ++bag) starts[bag] = bag * feature.bag_size;
    const RowLayout layout = feature.layout();
    tasks.push_back(
        {.layout = layout,
         .bags = {std::span(rows, starts.back()), starts, nullptr, /*may_have_default_rows=*/false},
         .out = {feature.out, layout.dtype, layout.width * SizeOf(layout.dtype)}});
    rows += starts.back();
  }
  Pool(tasks, {.threads = &pools.try_emplace(threads, threads).first->second});
  return true;
}

// What memory allows: brings the same rows into cache, and neither computes nor writes a result.
extern "C" bool TouchRows(const Feature* first, int count, int form) {
  if (!CheckAndResolve(std::span(first, count))) return false;
  Touch(addresses, first->layout().row_bytes(), static_cast<TouchForm>(form));
  return true;
}

// Reads a byte of each cache line, from start to end.
extern "C" void StreamBytes(const volatile std::byte* bytes, int64_t count) {
#pragma GCC unroll 8
  for (int64_t at = 0; at < count; at += cpu::kCacheLineBytes) {
    [[maybe_unused]] const std::byte touched = bytes[at];
  }
}

extern "C" void DisableAvx512() { hwy::DisableTargets(HWY_AVX3 | HWY_AVX3_DL); }

}  // namespace embag
