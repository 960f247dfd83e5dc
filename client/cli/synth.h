#pragma once

#include <cstdint>
#include <string>

#include "absl/status/status.h"
#include "client/cli/workload.h"
#include "embag/kernels/row_layout.h"

namespace embag::cli {

inline constexpr int64_t kMaxSynthWidth = 1 << 20;

struct SynthOptions {
  std::string path;
  int64_t max_rows = 1;
  RowLayout layout{.width = kWorkloadWidth};  // From 1 to kMaxSynthWidth columns.
  uint64_t seed = 0;
};

// Writes the reference workload's tables, with random values, as a safetensors file. The same
// options give the same bytes. The file appears whole or not at all, also on SIGINT and SIGTERM.
// It replaces only a file that is, byte for byte, what some options would give.
absl::Status RunSynth(const SynthOptions& options);

}  // namespace embag::cli
