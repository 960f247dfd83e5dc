#pragma once

#include <cstring>
#include <random>
#include <vector>

#include "embag/kernels/element/row_format.h"
#include "embag/kernels/score.h"
#include "tests/support/test_tensor.h"

namespace embag {

inline std::vector<RowLayout> EveryLayout(int64_t width) {
  std::vector<RowLayout> layouts;
  for (int dtype = 1; dtype <= static_cast<int>(DataType::kBool); ++dtype) {
    layouts.push_back({.dtype = static_cast<DataType>(dtype), .width = width});
  }
  for (const Encoding encoding :
       {Encoding::kRowwiseUint8, Encoding::kRowwiseUint4, Encoding::kRowwiseUint2}) {
    layouts.push_back({.encoding = encoding, .width = width});
  }
  return layouts;
}

// Small whole numbers and halves, whose dot products are exact in any order, and often tie.
struct ScoreCase {
  ScoreCase(const RowLayout& layout, int64_t rows, int64_t query_count)
      : layout(layout),
        table(layout.dtype, {rows, layout.width}, layout.encoding),
        queries(DataType::kFloat32, {query_count, layout.width}) {
    for (float& value : queries.values<float>()) value = Draw(7) - 3;
    VisitRowFormat(layout, [&]<class Format>(std::type_identity<Format>) {
      if constexpr (requires { Format::kCodeMask; }) {
        for (std::byte& byte : table.bytes) byte = static_cast<std::byte>(random());
        for (int64_t i = 1; i <= rows; ++i) {
          using Parameter = typename Format::Parameter;
          const Parameter both[] = {Convert<Parameter>(Draw(3) / 2), Convert<Parameter>(-Draw(4))};
          std::memcpy(table.bytes.data() + i * layout.row_bytes() - sizeof both, both, sizeof both);
        }
      } else {
        using Value = typename Format::Value;
        const float kinds = layout.dtype == DataType::kBool ? 2 : 5;
        for (Value& value : table.values<Value>()) value = Convert<Value>(Draw(kinds));
      }
    });
  }

  float Draw(float kinds) { return static_cast<float>(random() % static_cast<int>(kinds)); }
  RowAddress Row(int64_t i) const { return table.bytes.data() + i * layout.row_bytes(); }

  ScoreTask Task(Metric metric, const auto& list) const {
    return {layout, queries.values<float>().data(), queries.shape[0], metric, table.shape[0], list};
  }

  std::mt19937 random{1};
  RowLayout layout;
  TestTensor table;
  TestTensor queries;
};

}  // namespace embag
