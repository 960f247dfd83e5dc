#pragma once

#include <map>
#include <span>
#include <string>

#include "common/formats/file_header.h"

namespace embag {

// The length and the header of a safetensors file whose tensors are stored in this order. Uses only
// their names, types and shapes.
std::string SafetensorsPreamble(std::span<const StoredTensor> tensors,
                                const std::map<std::string, std::string>& metadata);

}  // namespace embag
