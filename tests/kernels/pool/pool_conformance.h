// PyTorch's answers, from conformance/embedding_bag.json. Link nlohmann_json::nlohmann_json.
#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "gtest/gtest.h"
#include "tests/kernels/pool/pool_case.h"
#include "tests/support/conformance.h"

namespace embag {

struct EmbeddingBagCase {
  std::string name;
  PoolCase call;                       // Without its padding.
  std::optional<TestTensor> expected;  // Absent if the case must be refused.
};

inline TestTensor TableFromJson(const nlohmann::json& json) {
  if (!json.contains("packed")) return TensorFromJson(json);
  const auto format = std::ranges::find_if(kRowwiseEncodings, [&](Encoding encoding) {
    return json.at("dtype").get<std::string>() == Name(encoding);
  });
  const auto shape = json.at("shape").get<std::vector<int64_t>>();
  TestTensor table(DataType::kFloat32, Shape(shape.begin(), shape.end()), *format);
  size_t i = 0;
  for (uint8_t& byte : table.values<uint8_t>()) byte = json.at("packed").at(i++).get<int64_t>();
  return table;
}

inline PoolCase PoolCaseFromJson(const nlohmann::json& json) {
  PoolCase c{TableFromJson(json.at("table")), json.at("ids").get<std::vector<int64_t>>(), {0}};
  for (const auto& length : json.at("lengths")) {
    c.offsets.push_back(c.offsets.back() + length.get<int64_t>());
  }
  if (json.contains("weights")) c.weights = json.at("weights").get<std::vector<float>>();
  for (const Pooling pooling : kAllPoolings) {
    if (json.at("mode").get<std::string>() == Name(pooling)) c.pooling = pooling;
  }
  if (json.contains("padding_idx")) {
    const auto padding = json.at("padding_idx").get<int64_t>();
    for (int64_t& at : c.offsets) at -= std::count(c.ids.begin(), c.ids.begin() + at, padding);
    std::erase(c.ids, padding);
  }
  return c;
}

inline std::vector<EmbeddingBagCase> ReadEmbeddingBagCases() {
  std::vector<EmbeddingBagCase> cases;
  for (const nlohmann::json& json : ReadConformanceFile("embedding_bag.json")) {
    EmbeddingBagCase c{json.at("name").get<std::string>(), PoolCaseFromJson(json)};
    if (!json.contains("error")) c.expected = TensorFromJson(json.at("expected"));
    if (c.expected) c.call.output = c.expected->dtype;
    cases.push_back(std::move(c));
  }
  return cases;
}

// Skips the test if the cases are absent.
inline void ExpectPyTorchsAnswers(const PoolBackEnd& pool) {
  static const std::vector<EmbeddingBagCase> kCases = ReadEmbeddingBagCases();
  if (kCases.empty()) GTEST_SKIP() << "the conformance cases are absent";
  for (const auto& [name, call, expected] : kCases) {
    if (!expected) continue;
    EXPECT_TRUE(Conforms(pool({&call, 1}).front(), *expected)) << name;
  }
}

}  // namespace embag
