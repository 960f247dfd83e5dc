#include "common/formats/tensor_file.h"

#include <algorithm>
#include <cstring>
#include <string>
#include <string_view>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "common/base/annotate.h"
#include "common/base/quote.h"
#include "common/formats/column_major.h"
#include "common/formats/npy.h"
#include "common/formats/safetensors.h"
#include "embag/kernels/status_macros.h"

namespace embag {
namespace {

// Fits the level 2 cache beside the pages that it was copied from. A multiple of every type's size.
constexpr size_t kChunkBytes = 256 << 10;

bool HasExtension(const std::filesystem::path& path, const char* extension) {
  return absl::EqualsIgnoreCase(path.extension().native(), extension);
}

// Describes an unreadable file by its first bytes. Null if they are not a known signature.
const char* Recognise(const InputFile& file) {
  constexpr const char* kWebPage = "a web page, not a model; download the file itself";
  constexpr std::pair<std::string_view, const char*> kSignatures[] = {
      {"version https://git-lfs", "a Git LFS pointer; fetch the data with `git lfs pull`"},
      {"PK\x03\x04",
       "a zip archive, as .npz and PyTorch's files are; convert it with embag-export"},
      {"\x80\x02", "a pickle, as old PyTorch files are; convert it with embag-export"},
      {"\x80\x03", "a pickle; save its tensors as safetensors"},
      {"\x80\x04", "a pickle; save its tensors as safetensors"},
      {"\x80\x05", "a pickle; save its tensors as safetensors"},
      {"GGUF", "a GGUF file; save its tensors as safetensors"},
      {"PAR1", "a Parquet file; convert it with embag-export"},
      {"\x89HDF", "an HDF5 file; save its arrays as safetensors"},
      {"\x1f\x8b", "compressed with gzip; unpack it"},
      {"<!DOCTYPE", kWebPage},
      {"<!doctype", kWebPage},
      {"<html", kWebPage}};
  if (file.size() == 0) return "empty; copy it again";
  const std::string start = file.ReadStart(32).value_or("");
  // The length at the start of a safetensors file can happen to match a short signature.
  if (start.size() > 8 && start[7] == '\0' && start[8] == '{') return nullptr;
  for (const auto& [signature, description] : kSignatures) {
    if (start.starts_with(signature)) return description;
  }
  return nullptr;
}

absl::StatusOr<FileHeader> ReadHeader(const std::filesystem::path& path, const InputFile& file,
                                      const HeaderLimits& limits) {
  if (HasExtension(path, ".npy")) return ReadNpyHeader(file, path.stem(), limits);
  if (!HasExtension(path, ".safetensors")) {
    return absl::InvalidArgumentError(
        "its name ends in neither .safetensors nor .npy; give such a file, or a folder of them; "
        "embag-export makes one from a PyTorch checkpoint, Parquet or text vectors");
  }
  if (file.ReadString(0, kNpyMagic.size()).value_or("") == kNpyMagic) {
    return absl::InvalidArgumentError("it is a .npy file; rename it to end in .npy");
  }
  return ReadSafetensorsHeader(file, limits);
}

template <class Word>
void SwapBytes(std::span<std::byte> chunk) {
  for (size_t i = 0; i < chunk.size(); i += sizeof(Word)) {
    Word word = 0;
    std::memcpy(&word, &chunk[i], sizeof word);
    word = static_cast<Word>(__builtin_bswap64(word) >> (64 - 8 * sizeof word));
    std::memcpy(&chunk[i], &word, sizeof word);
  }
}

void Normalise(const StoredTensor& tensor, std::span<std::byte> chunk) {
  if (tensor.dtype == DataType::kBool) {
    for (std::byte& value : chunk) value = static_cast<std::byte>(value != std::byte{0});
  }
  if (!tensor.big_endian) return;
  if (SizeOf(tensor.dtype) == 2) SwapBytes<uint16_t>(chunk);
  if (SizeOf(tensor.dtype) == 4) SwapBytes<uint32_t>(chunk);
  if (SizeOf(tensor.dtype) == 8) SwapBytes<uint64_t>(chunk);
}

absl::Status ReadRowsOf(const InputFile& file, const StoredTensor& tensor, int64_t first_row,
                        std::span<std::byte> out, TensorFile::ChunkVisitor visit,
                        const std::stop_token& stop) {
  if (out.empty()) return absl::OkStatus();
  const int64_t row_bytes = tensor.row_bytes();
  if (row_bytes == 0 || std::ssize(out) % row_bytes != 0 || first_row < 0 ||
      first_row > tensor.rows() - std::ssize(out) / row_bytes) {
    return absl::OutOfRangeError(absl::StrCat(out.size(), " bytes from row ", first_row,
                                              " are not whole rows of ", Quote(tensor.name), ", ",
                                              ShapeToString(tensor.shape)));
  }
  const bool reorder = tensor.column_major && tensor.shape.size() > 1;
  if (reorder) EMBAG_RETURN_IF_ERROR(ReadColumnMajorRows(file, tensor, first_row, out, stop));
  const int64_t offset = tensor.offset + first_row * row_bytes;
  for (size_t done = 0; done < out.size(); done += kChunkBytes) {
    if (stop.stop_requested()) return absl::CancelledError("reading was stopped");
    const std::span<std::byte> chunk = out.subspan(done, std::min(kChunkBytes, out.size() - done));
    if (!reorder) EMBAG_RETURN_IF_ERROR(file.Read(offset + done, chunk));
    Normalise(tensor, chunk);
    visit(chunk);
  }
  return absl::OkStatus();
}

}  // namespace

bool HasTensorFileExtension(const std::filesystem::path& path) {
  return HasExtension(path, ".safetensors") || HasExtension(path, ".npy");
}

absl::StatusOr<TensorFile> TensorFile::Open(const std::filesystem::path& path,
                                            const HeaderLimits& limits) {
  EMBAG_ASSIGN_OR_RETURN(const InputFile file, Annotate(Quote(path), InputFile::Open(path)));
  absl::StatusOr<FileHeader> header = ReadHeader(path, file, limits);
  if (header.ok()) return TensorFile(path, file.stamp(), *std::move(header));
  if (const char* description = Recognise(file)) {
    header = absl::InvalidArgumentError(absl::StrCat("it is ", description));
  }
  return Annotate(Quote(path), header.status());
}

absl::Status TensorFile::ReadRows(const StoredTensor& tensor, int64_t first_row,
                                  std::span<std::byte> out, ChunkVisitor visit,
                                  const std::stop_token& stop) const {
  const auto read = [&]() -> absl::Status {
    EMBAG_ASSIGN_OR_RETURN(const InputFile file, InputFile::Open(path_));
    EMBAG_RETURN_IF_ERROR(file.CheckUnchanged(stamp_));
    EMBAG_RETURN_IF_ERROR(ReadRowsOf(file, tensor, first_row, out, visit, stop));
    return file.CheckUnchanged(stamp_);
  };
  return Annotate(Quote(path_), read());
}

}  // namespace embag
