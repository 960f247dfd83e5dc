#include "client/cli/synth.h"

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <fstream>
#include <map>
#include <random>
#include <span>
#include <type_traits>
#include <vector>

#include "absl/functional/function_ref.h"
#include "client/cli/output_file.h"
#include "client/cli/parse.h"
#include "client/cli/print.h"
#include "client/cli/progress.h"
#include "common/base/quote.h"
#include "common/formats/safetensors_writer.h"
#include "common/formats/tensor_file.h"
#include "embag/kernels/element/row_format.h"
#include "embag/kernels/status_macros.h"
#include "fmt/format.h"

namespace embag::cli {
namespace {

constexpr char kSeedKey[] = "synth_seed";  // In the metadata, unless the seed is 0.

using Sink = absl::FunctionRef<absl::Status(std::span<const std::byte>)>;

// The C++ standard fixes this generator's output, but not that of its distributions, so none is
// used.
using Bits = std::mt19937_64;

// In [0, 1).
double UnitInterval(Bits& bits) { return static_cast<double>(bits() >> 11) * 0x1p-53; }

// Makes random rows, one row of whole draws at a time, so that they do not depend on chunking.
template <class Format>
class RowMaker;

// Floats lie in [-1, 1], and integers in [-100, 100] or [0, 100].
template <class T>
class RowMaker<PlainRow<T>> {
 public:
  RowMaker(int64_t width, Bits& bits) : width_(width), palette_(1 << 16) {
    for (T& value : palette_) {
      const double unit = std::is_unsigned_v<T> ? UnitInterval(bits) : 2 * UnitInterval(bits) - 1;
      value = Convert<T>(std::is_integral_v<T> ? unit * 101 : unit);
    }
  }

  void Make(Bits& bits, std::byte* row) const {
    uint64_t draw = 0;
    for (int64_t column = 0; column < width_; ++column, draw >>= 16) {
      if (column % 4 == 0) draw = bits();
      std::memcpy(row + column * sizeof(T), &palette_[draw & 0xFFFF], sizeof(T));
    }
  }

 private:
  int64_t width_;
  std::vector<T> palette_;  // Picking from it makes four values of one draw, and converts none.
};

// Each row spans [-a, a], for its own a in [0.5, 1).
template <int kBits>
class RowMaker<QuantisedRow<kBits>> {
  using Row = QuantisedRow<kBits>;
  using Parameter = typename Row::Parameter;

 public:
  RowMaker(int64_t width, Bits& /*bits*/) : code_bytes_(Row::CodeBytes(width)) {}

  void Make(Bits& bits, std::byte* row) const {
    for (size_t done = 0; done < code_bytes_; done += sizeof(uint64_t)) {
      const uint64_t draw = bits();
      std::memcpy(row + done, &draw, std::min(sizeof draw, code_bytes_ - done));
    }
    const double amplitude = (1 + UnitInterval(bits)) / 2;
    const Parameter scale_and_bias[] = {Convert<Parameter>(2 * amplitude / Row::kCodeMask),
                                        Convert<Parameter>(-amplitude)};
    std::memcpy(row + code_bytes_, scale_and_bias, sizeof scale_and_bias);
  }

 private:
  size_t code_bytes_;
};

int64_t RowsOf(const SynthOptions& options, int table) {
  return std::min(kWorkloadRows[table], options.max_rows);
}

// All that comes before the first table's rows.
std::string SafetensorsHeader(const SynthOptions& options) {
  const RowLayout& layout = options.layout;
  const bool plain = layout.encoding == Encoding::kPlain;
  std::vector<StoredTensor> tensors;
  std::map<std::string, std::string> metadata = {{"embag.format", "1"}};
  if (options.seed != 0) metadata[kSeedKey] = std::to_string(options.seed);
  for (int table = 0; table < kWorkloadTables; ++table) {
    const std::string name = WorkloadTableName(table);
    tensors.push_back(
        {.name = name,
         .dtype = plain ? layout.dtype : DataType::kUint8,
         .shape = {RowsOf(options, table), plain ? layout.width : layout.row_bytes()}});
    if (plain) continue;
    metadata[name + ".encoding"] = Name(layout.encoding);
    metadata[name + ".width"] = std::to_string(layout.width);
  }
  return SafetensorsPreamble(tensors, metadata);
}

absl::Status MakeTable(const SynthOptions& options, int table, Sink sink) {
  constexpr int64_t kChunkBytes = 256 << 10;  // Stays in the cache until it is written.
  // A seed of its own, so that a higher row cap only adds rows.
  std::seed_seq seed{options.seed, options.seed >> 32, static_cast<uint64_t>(table)};
  Bits bits(seed);
  const int64_t row_bytes = options.layout.row_bytes();
  const int64_t chunk_rows = std::max<int64_t>(kChunkBytes / row_bytes, 1);
  std::vector<std::byte> chunk(chunk_rows * row_bytes);
  return VisitRowFormat(options.layout, [&]<class Format>(std::type_identity<Format>) {
    const RowMaker<Format> maker(options.layout.width, bits);
    for (int64_t left = RowsOf(options, table); left > 0; left -= chunk_rows) {
      const int64_t rows = std::min(left, chunk_rows);
      for (int64_t row = 0; row < rows; ++row) maker.Make(bits, &chunk[row * row_bytes]);
      EMBAG_RETURN_IF_ERROR(sink(std::span(chunk).first(rows * row_bytes)));
    }
    return absl::OkStatus();
  });
}

int64_t TotalRows(const SynthOptions& options) {
  int64_t rows = 0;
  for (int table = 0; table < kWorkloadTables; ++table) rows += RowsOf(options, table);
  return rows;
}

int64_t FileBytes(const SynthOptions& options) {
  return std::ssize(SafetensorsHeader(options)) + TotalRows(options) * options.layout.row_bytes();
}

// Gives `sink` the whole file, piece by piece.
absl::Status MakeFile(const SynthOptions& options, const char* activity, Sink sink) {
  Progress progress(activity, FileBytes(options));
  const auto counted = [&](std::span<const std::byte> bytes) {
    progress.Add(std::ssize(bytes));
    return sink(bytes);
  };
  const std::string header = SafetensorsHeader(options);
  EMBAG_RETURN_IF_ERROR(counted(std::as_bytes(std::span(header))));
  for (int table = 0; table < kWorkloadTables; ++table) {
    EMBAG_RETURN_IF_ERROR(MakeTable(options, table, counted));
  }
  return absl::OkStatus();
}

// The options that made this header, if synth did.
absl::StatusOr<SynthOptions> OptionsOf(const FileHeader& header) {
  const std::string name = WorkloadTableName(0);  // No table has more rows.
  const auto table = std::ranges::find(header.tensors, name, &StoredTensor::name);
  if (table == header.tensors.end() || table->shape.size() != 2) return absl::NotFoundError(name);
  const auto declared = [&](const std::string& key, const std::string& otherwise) {
    const auto found = header.metadata.find(key);
    return found == header.metadata.end() ? otherwise : found->second;
  };
  SynthOptions options{.max_rows = table->shape[0]};
  RowLayout& layout = options.layout;
  const std::string width = declared(name + ".width", std::to_string(table->shape[1]));
  EMBAG_ASSIGN_OR_RETURN(layout.width, ParseInteger(width, 1, kMaxSynthWidth));
  EMBAG_ASSIGN_OR_RETURN(layout.encoding,
                         ParseChoice(declared(name + ".encoding", "plain"), kAllEncodings));
  if (layout.encoding == Encoding::kPlain) layout.dtype = table->dtype;
  if (layout.dtype == DataType::kBool) return absl::NotFoundError(name);
  EMBAG_ASSIGN_OR_RETURN(options.seed, ParseInteger(declared(kSeedKey, "0"), 0));
  return options;
}

// Whether synth can reproduce this file byte for byte. A model that was trained from a file of
// synth has the same header, so the rows must be compared too.
bool CanBeMadeAgain(const std::string& path) {
  const absl::StatusOr<TensorFile> file = TensorFile::Open(path, {});
  if (!file.ok()) return false;
  const absl::StatusOr<SynthOptions> options = OptionsOf(file->header());
  if (!options.ok()) return false;
  std::ifstream input(path, std::ios::binary);
  std::vector<char> held;
  const auto compare = [&](std::span<const std::byte> made) {
    held.resize(made.size());
    const bool same = input.read(held.data(), std::ssize(held)) &&
                      std::memcmp(held.data(), made.data(), made.size()) == 0;
    return same ? absl::OkStatus() : absl::AbortedError("it differs");
  };
  return MakeFile(*options, "checking the old file", compare).ok() && input.peek() == EOF;
}

}  // namespace

absl::Status RunSynth(const SynthOptions& options) {
  const RowLayout& layout = options.layout;
  if (!options.path.ends_with(".safetensors")) {
    return absl::InvalidArgumentError(fmt::format(
        "{} must end in .safetensors, because the server picks the format by that ending",
        Quote(options.path)));
  }
  if (layout.encoding != Encoding::kPlain && layout.dtype != DataType::kFloat32) {
    return absl::InvalidArgumentError(fmt::format("{} rows hold float32, not {}; leave out --dtype",
                                                  Name(layout.encoding), Name(layout.dtype)));
  }
  const int64_t bytes = FileBytes(options);
  OutputFile file(options.path);
  EMBAG_RETURN_IF_ERROR(file.Open(bytes, [&] { return CanBeMadeAgain(options.path); }));
  EMBAG_RETURN_IF_ERROR(
      MakeFile(options, "writing", [&](auto piece) { return file.Write(piece); }));
  EMBAG_RETURN_IF_ERROR(file.Commit());
  fmt::print("{}: {} tables, {} rows, {}\n", Printable(options.path), kWorkloadTables,
             TotalRows(options), ReadableBytes(bytes));
  return absl::OkStatus();
}

}  // namespace embag::cli
