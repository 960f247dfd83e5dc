#pragma once

#include <cstdint>
#include <string_view>

namespace embag {

// FarmHash's Fingerprint64, with which TensorFlow hashes features. Its values never change. It is
// written out here because conda-forge has no package of the library.
uint64_t FarmFingerprint64(std::string_view text);

}  // namespace embag
