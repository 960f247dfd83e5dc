// Values to text, for people and for programs.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "embag/client/results.h"

namespace embag::cli {

// `text` with control characters and invalid UTF-8 escaped, so that it stays on one line and cannot
// send commands to a terminal.
std::string Printable(std::string_view text);

// "512 B", "1.5 KiB", "3.4 GiB"
std::string ReadableBytes(uint64_t bytes);

// Lines of cells, with the columns lined up.
std::string AlignColumns(const std::vector<std::vector<std::string>>& lines);

// "float32 [2, 128]"
std::string TypeAndShape(const client::Tensor& tensor);

// A line for each vector along the last axis, to six digits, with "..." for the middle of long
// vectors and of many.
std::string ReadableValues(const client::Tensor& tensor);

// A JSON number with exactly this value, or the string "NaN", "Infinity" or "-Infinity".
std::string JsonFloat(double value);

// As in {"dtype": "float32", "shape": [1, 2], "values": [[0.5, "NaN"]]}. For a tensor without
// elements, "values" is [].
std::string TensorJson(const client::Tensor& tensor);

}  // namespace embag::cli
