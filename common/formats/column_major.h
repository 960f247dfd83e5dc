#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <stop_token>

#include "absl/status/status.h"
#include "common/formats/file_header.h"
#include "common/formats/input_file.h"

namespace embag {

// Fills `out` with whole rows of a column-major tensor, from `first_row` on, in row-major order.
// `out` must not be empty, and the tensor must not be a scalar. Uses a buffer of 1 MB.
absl::Status ReadColumnMajorRows(const InputFile& file, const StoredTensor& tensor,
                                 int64_t first_row, std::span<std::byte> out,
                                 const std::stop_token& stop);

}  // namespace embag
