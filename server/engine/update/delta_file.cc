#include "server/engine/update/delta_file.h"

#include <algorithm>
#include <map>
#include <string>
#include <string_view>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "common/base/annotate.h"
#include "common/base/quote.h"
#include "embag/kernels/status_macros.h"
#include "server/engine/load/fingerprint.h"
#include "server/engine/load/table_plan.h"
#include "server/engine/model/key_text.h"
#include "server/engine/storage/available_memory.h"

namespace embag {
namespace {

// Finding out how much memory is left takes longer than applying a smaller file.
constexpr int64_t kLeastCheckedBytes = 1 << 20;

class DeltaReader {
 public:
  DeltaReader(const TensorFile& file, const Model& model, const std::stop_token& stop,
              uint64_t* hash)
      : file_(file), model_(model), stop_(stop), hash_(hash) {}

  absl::StatusOr<std::vector<TableChange>> Read() && {
    EMBAG_RETURN_IF_ERROR(CheckFormat(file_));
    EMBAG_RETURN_IF_ERROR(Annotate(Quote(file_.path()), CheckHeader()));
    std::map<std::string, const StoredTensor*> tensors;
    for (const StoredTensor& tensor : file_.header().tensors) tensors[tensor.name] = &tensor;
    // A table's name sorts before that of its keys, which are taken out when it is reached.
    for (const auto& [name, tensor] : tensors) {
      EMBAG_ASSIGN_OR_RETURN(const TensorSource source, SourceOf(file_, *tensor));
      if (const auto keys = tensors.extract(name + ".keys")) {
        EMBAG_ASSIGN_OR_RETURN(const TensorSource ids, SourceOf(file_, *keys.mapped()));
        const auto text = tensors.extract(name + kKeyTextSuffix);
        EMBAG_RETURN_IF_ERROR(ReadRows(source, ids, text ? text.mapped() : nullptr));
      } else if (name.ends_with(kEraseSuffix)) {
        EMBAG_RETURN_IF_ERROR(ReadErased(source));
      } else {
        return absl::InvalidArgumentError(absl::StrCat(
            source.Where(), " is neither rows NAME with their NAME.keys, nor a NAME.erase"));
      }
    }
    for (TableChange& change : set_) erased_.push_back(std::move(change));
    return std::move(erased_);
  }

 private:
  absl::Status AddToHash(const TensorSource& source, const absl::StatusOr<uint64_t>& read) const {
    if (!read.ok() || hash_ == nullptr) return read.status();
    *hash_ = KeyOfText(absl::StrCat(*hash_, " ", *read, " ", source.stored->name));
    return absl::OkStatus();
  }

  absl::Status CheckHeader() const {
    const FileHeader& header = file_.header();
    if (!header.skipped.empty()) {
      return absl::InvalidArgumentError(
          absl::StrCat("tensor ", Quote(header.skipped[0].name), " has the type ",
                       Quote(header.skipped[0].dtype), ", which embag lacks"));
    }
    const std::string* fingerprint = header.FindMetadata("embag.fingerprint");
    if (fingerprint != nullptr && !absl::EqualsIgnoreCase(*fingerprint, model_.fingerprint())) {
      return absl::FailedPreconditionError(
          absl::StrCat("it was made for the fingerprint ", Quote(*fingerprint), ", but version ",
                       model_.version(), " has ", model_.fingerprint()));
    }
    // A shard keeps only its share of the rows. They take at most twice their bytes in the file,
    // unless they are widened to float64.
    const int64_t needed = file_.stamp().size / model_.origin().shard.value_or(Shard{}).count * 2;
    if (needed < kLeastCheckedBytes) return absl::OkStatus();
    if (const AvailableMemory available = FindAvailableMemory(); needed > available.bytes) {
      return absl::ResourceExhaustedError(
          absl::StrCat("applying it needs up to ", needed, " bytes of memory, but ",
                       available.bytes, " are left ", available.bound, "; split it"));
    }
    return absl::OkStatus();
  }

  absl::StatusOr<const TableSchema*> FindTable(std::string_view name) const {
    const std::string file = Quote(file_.path());
    EMBAG_ASSIGN_OR_RETURN(const TableSchema* table, Annotate(file, model_.FindTable(name)));
    const std::string* base = file_.header().FindMetadata(table->name + ".base_xxh3");
    const std::string held = HashToString(table->file_hash);
    if (base == nullptr || absl::EqualsIgnoreCase(*base, held)) return table;
    return absl::FailedPreconditionError(
        absl::StrCat(file, ": it was made for other contents of table ", Quote(name),
                     ", with the checksum ", Quote(*base), ", not ", held));
  }

  absl::StatusOr<std::vector<int64_t>> ReadIds(const TensorSource& source) const {
    std::vector<int64_t> ids;
    EMBAG_RETURN_IF_ERROR(AddToHash(source, source.ReadIds(ids, stop_)));
    return ids;
  }

  absl::Status ReadErased(const TensorSource& source) {
    std::string_view name = source.stored->name;
    name.remove_suffix(kEraseSuffix.size());
    EMBAG_ASSIGN_OR_RETURN(const TableSchema* table, FindTable(name));
    EMBAG_ASSIGN_OR_RETURN(const std::vector<int64_t> ids, ReadIds(source));
    EMBAG_ASSIGN_OR_RETURN(erased_.emplace_back(),
                           Annotate(source.Where(), CheckChange(*table, ids, std::nullopt)));
    return absl::OkStatus();
  }

  // Attaches the text of all `ids` to `change`, which is one of the changes that set them.
  absl::Status ReadKeyText(const StoredTensor& stored, std::vector<int64_t> ids,
                           TableChange& change) const {
    EMBAG_ASSIGN_OR_RETURN(const TensorSource source, SourceOf(file_, stored));
    const TableSchema& table = *change.table;
    std::ranges::sort(ids);
    const auto keep = [&](int64_t key, std::string_view text) {
      if (table.keeps_key_text && table.shard.OwnerOfKey(key) == table.shard.index) {
        AppendKeyText(change.key_text, text);
      }
      return std::ranges::binary_search(ids, key);
    };
    return AddToHash(source, source.ForEachKeyText(keep, stop_));
  }

  absl::Status ReadRows(const TensorSource& rows, const TensorSource& keys,
                        const StoredTensor* key_text) {
    const StoredTensor& stored = *rows.stored;
    EMBAG_ASSIGN_OR_RETURN(const TableSchema* table, FindTable(stored.name));
    EMBAG_ASSIGN_OR_RETURN(const std::vector<int64_t> ids, ReadIds(keys));
    if (stored.shape.empty() || stored.shape[0] != std::ssize(ids)) {
      return absl::InvalidArgumentError(
          absl::StrCat(rows.Where(), " has the shape ", ShapeToString(stored.shape),
                       ", but there are ", ids.size(), " keys for it"));
    }
    // Rows of different encodings can have the same length.
    const std::string* encoding = file_.header().FindMetadata(stored.name + ".encoding");
    if (encoding != nullptr && *encoding != Name(table->tensor.encoding)) {
      return absl::InvalidArgumentError(absl::StrCat(rows.Where(), " is encoded as ",
                                                     Quote(*encoding), ", but the table as ",
                                                     Name(table->tensor.encoding)));
    }
    const auto add = [&](int64_t first, std::span<std::byte> block) -> absl::Status {
      TensorView view{block.data(), stored.dtype, stored.shape};
      if (stored.bytes != 0) view.shape[0] = std::ssize(block) / stored.row_bytes();
      const std::span own_ids = std::span(ids).subspan(first, view.shape[0]);
      EMBAG_ASSIGN_OR_RETURN(set_.emplace_back(), CheckChange(*table, own_ids, view, first));
      return absl::OkStatus();
    };
    EMBAG_RETURN_IF_ERROR(stored.bytes == 0 ? Annotate(rows.Where(), add(0, {}))
                                            : AddToHash(rows, rows.ForEachBlock(add, stop_)));
    return key_text == nullptr ? absl::OkStatus() : ReadKeyText(*key_text, ids, set_.back());
  }

  const TensorFile& file_;
  const Model& model_;
  const std::stop_token& stop_;
  uint64_t* const hash_;
  std::vector<TableChange> erased_;
  std::vector<TableChange> set_;
};

}  // namespace

absl::StatusOr<std::vector<TableChange>> ReadDeltaFile(const TensorFile& file, const Model& model,
                                                       const std::stop_token& stop,
                                                       uint64_t* hash) {
  return DeltaReader(file, model, stop, hash).Read();
}

}  // namespace embag
