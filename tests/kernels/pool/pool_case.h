// A PoolTask that owns its data, and a source of random ones.
#pragma once

#include <cmath>
#include <cstdint>
#include <functional>
#include <optional>
#include <random>
#include <span>
#include <vector>

#include "embag/kernels/pool.h"
#include "tests/support/test_tensor.h"

namespace embag {

inline constexpr int64_t kDefaultRowId = -1;

struct PoolCase {
  TestTensor table;  // A matrix.
  std::vector<int64_t> ids;
  std::vector<int64_t> offsets;
  Pooling pooling = Pooling::kSum;
  std::vector<float> weights;  // Empty for none.
  std::optional<TestTensor> default_row;
  bool normalize = false;
  DataType output = DataType::kFloat32;
  int64_t gap = 0;  // Columns after each result row, which must stay unwritten.
};

// The function under test: pools all cases in one call, and returns [bags, width + gap] for each.
using PoolBackEnd = std::function<std::vector<TestTensor>(std::span<const PoolCase>)>;

// The back end for a `pool` that reads host memory.
inline PoolBackEnd OnHost(std::function<void(std::span<const PoolTask>)> pool) {
  return [pool = std::move(pool)](std::span<const PoolCase> cases) {
    std::vector<TestTensor> results;
    std::vector<std::vector<RowAddress>> addresses;
    std::vector<PoolTask> tasks;
    for (const PoolCase& c : cases) {
      const TableView table = *AsTable(c.table.view());
      std::vector<RowAddress>& rows = addresses.emplace_back();
      const int64_t row_bytes = table.layout.row_bytes();
      for (const int64_t id : c.ids) {
        rows.push_back(id == kDefaultRowId ? nullptr : table.data + id * row_bytes);
      }
      const int64_t columns = table.layout.width + c.gap;
      results.emplace_back(c.output, Shape{std::ssize(c.offsets) - 1, columns});
      tasks.push_back({table.layout,
                       {rows, c.offsets, c.weights.empty() ? nullptr : c.weights.data()},
                       c.default_row ? c.default_row->bytes.data() : nullptr,
                       c.pooling,
                       c.normalize,
                       {results.back().bytes.data(), c.output, columns * SizeOf(c.output)}});
    }
    pool(tasks);
    return results;
  };
}

// Seeded tables, bags and cases.
class RandomPoolCases {
 public:
  // Without fused multiply-add, weights and scales are such that every product is exact.
  RandomPoolCases(uint64_t seed, bool fused_multiply_add)
      : engine_(seed), fused_multiply_add_(fused_multiply_add) {}

  int64_t Below(int64_t bound) { return static_cast<int64_t>(engine_() % bound); }

  TestTensor Table(const RowLayout& layout, int64_t rows) {
    TestTensor table(layout.dtype, {rows, layout.width}, layout.encoding);
    for (std::byte& byte : table.bytes) {
      byte = static_cast<std::byte>(Below(layout.dtype == DataType::kBool ? 2 : 256));
    }
    SetScalesAndBiases(table, [&] { return ScaleAndBias{Factor() / 64, Real()}; });
    VisitDataType(layout.dtype, [&]<class T>(T) {
      if (!IsFloat(layout.dtype) || layout.encoding != Encoding::kPlain) return;
      for (T& value : table.values<T>()) value = Convert<T>(RealOrSpecial());
    });
    return table;
  }

  // Mostly short bags, some empty, and some of up to `longest` rows.
  std::vector<int64_t> Offsets(int64_t bags, int64_t longest) {
    std::vector<int64_t> offsets = {0};
    for (int64_t bag = 0; bag < bags; ++bag) {
      const int64_t most = Below(4) == 0 ? longest : std::min<int64_t>(longest, 3);
      offsets.push_back(offsets.back() + Below(most + 1));
    }
    return offsets;
  }

  PoolCase Case(const RowLayout& layout, Pooling pooling, int64_t bags) {
    constexpr int64_t kRows = 7;
    PoolCase c{.table = Table(layout, kRows),
               .offsets = Offsets(bags, pooling == Pooling::kNone ? 1 : 70),
               .pooling = pooling,
               .normalize = Below(4) == 0,
               .output = Below(2) == 0 ? PoolAccumulator(layout) : kAllDataTypes[Below(4)],
               .gap = Below(3)};
    const int64_t lowest_id = Below(3) == 0 ? kDefaultRowId : 0;
    const bool weighted = TakesWeights(pooling) && Below(2) == 0;
    for (int64_t i = 0; i < c.offsets.back(); ++i) {
      c.ids.push_back(lowest_id + Below(kRows - lowest_id));
      if (weighted) c.weights.push_back(Factor());
    }
    if (Below(2) == 0)
      c.default_row = Table({PoolAccumulator(layout), Encoding::kPlain, layout.width}, 1);
    return c;
  }

 private:
  double Real() { return static_cast<double>(engine_() >> 11) * 0x1p-51 - 2; }
  double PowerOfTwo() { return std::ldexp(Below(2) == 0 ? 1 : -1, static_cast<int>(Below(5)) - 2); }
  double Factor() { return fused_multiply_add_ ? Real() : PowerOfTwo(); }

  double RealOrSpecial() {
    constexpr double kSpecial[] = {0.0, -0.0, 0.0, -0.0, INFINITY, -INFINITY, NAN, 0x1p-20};
    return Below(200) == 0 ? kSpecial[Below(std::ssize(kSpecial))] : Real();
  }

  std::mt19937_64 engine_;
  bool fused_multiply_add_;
};

}  // namespace embag
