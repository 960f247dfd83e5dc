// Reads the cases that other implementations have answered. Link nlohmann_json::nlohmann_json.
#pragma once

#include <cmath>
#include <cstdint>
#include <fstream>
#include <optional>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <vector>

#include "nlohmann/json.hpp"
#include "tests/support/test_tensor.h"

namespace embag {

struct OnnxCase {
  std::string name;
  std::string op;  // "Gather", "GatherND", "ReduceSum"...
  nlohmann::json attributes;
  TestTensor data;
  std::optional<TestTensor> indices;
  std::optional<TestTensor> expected;  // Absent if the case must be refused.
};

inline DataType DataTypeNamed(const std::string& name) {
  for (const DataType type : kAllDataTypes) {
    if (name == Name(type)) return type;
  }
  throw std::invalid_argument("no element type is named " + name);
}

template <class T>
T ElementFromJson(const nlohmann::json& value) {
  if constexpr (std::is_integral_v<T>) {
    return static_cast<T>(value.is_boolean() ? value.get<bool>() : value.get<int64_t>());
  } else {
    // JSON has no NaN or infinity, so they come as text.
    return Convert<T>(value.is_string() ? std::stod(value.get<std::string>())
                                        : value.get<double>());
  }
}

// From {"dtype": ..., "shape": [...], "values": [...]}.
inline TestTensor TensorFromJson(const nlohmann::json& json) {
  Shape shape;
  for (const nlohmann::json& size : json.at("shape")) shape.push_back(size.get<int64_t>());
  TestTensor tensor(DataTypeNamed(json.at("dtype").get<std::string>()), shape);
  VisitDataType(tensor.dtype, [&]<class T>(T) {
    size_t i = 0;
    for (T& value : tensor.values<T>()) value = ElementFromJson<T>(json.at("values").at(i++));
  });
  return tensor;
}

// The list in a file of the conformance folder. It is empty if the file is absent, and the test
// then skips.
inline nlohmann::json ReadConformanceFile(const std::string& name) {
  std::ifstream file(EMBAG_SHARED_DIR "/conformance/" + name);
  return file ? nlohmann::json::parse(file) : nlohmann::json::array();
}

// Another implementation may add up floats in another order.
inline testing::AssertionResult Conforms(const TestTensor& actual, const TestTensor& expected) {
  return AreClose(actual, expected, [](double wanted) { return 1e-6 + 1e-5 * std::abs(wanted); });
}

inline std::vector<OnnxCase> ReadOnnxCases() {
  std::vector<OnnxCase> cases;
  for (const nlohmann::json& json : ReadConformanceFile("onnx.json")) {
    const auto tensor_if_present = [&](const char* key) -> std::optional<TestTensor> {
      if (!json.contains(key) || json.at(key).is_null()) return std::nullopt;
      return TensorFromJson(json.at(key));
    };
    cases.push_back({.name = json.at("name").get<std::string>(),
                     .op = json.at("op").get<std::string>(),
                     .attributes = json.at("attributes"),
                     .data = TensorFromJson(json.at("data")),
                     .indices = tensor_if_present("indices"),
                     .expected = tensor_if_present("expected")});
  }
  return cases;
}

}  // namespace embag
