#include "server/engine/load/disk_tables.h"

#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "common/base/annotate.h"
#include "common/base/quote.h"
#include "embag/kernels/status_macros.h"
#include "server/engine/load/table_storage.h"
#include "server/engine/storage/disk/placement.h"

namespace embag {
namespace {

bool HasRows(const TablePlan& plan) { return ValueBytes(plan) != 0 && !plan.tensor.shape.empty(); }

// Why a table that has rows cannot be served from its file, or null if it can.
const char* WhyNotInPlace(const TablePlan& plan) {
  const StoredTensor& stored = *plan.values.stored;
  if (stored.column_major && stored.shape.size() > 1) {
    return "it is stored in Fortran order; convert it with embag-export";
  }
  if (stored.big_endian) return "it is stored big-endian; convert it with embag-export";
  return stored.row_bytes() > DiskStore::kMostRowBytes ? "its rows are over 1 MiB each" : nullptr;
}

int64_t FileRowsBytes(const TablePlan& plan) {
  return plan.held_rows.empty() ? 0 : plan.tensor.shape[0] * int64_t{sizeof(int64_t)};
}

absl::StatusOr<std::shared_ptr<const OpenFile>> OpenForServing(const TensorFile& file) {
  EMBAG_ASSIGN_OR_RETURN(InputFile input, InputFile::Open(file.path()));
  EMBAG_RETURN_IF_ERROR(input.CheckUnchanged(file.stamp()));
  const bool is_direct = input.BypassPageCache();
  return std::make_shared<OpenFile>(OpenFile{std::move(input), file.path(), is_direct});
}

}  // namespace

int64_t DiskTables::ChecksumBytes(const TablePlan& plan) const {
  const bool is_trusted = disk_.options.trusts_checksums && plan.values.xxh3;
  return is_trusted ? 0 : TableFile::ChecksumBytes(*plan.values.stored);
}

int64_t DiskTables::BytesOnDisk(const TablePlan& plan) const {
  return ChecksumBytes(plan) + FileRowsBytes(plan);
}

int64_t DiskTables::LeastBytes(const TablePlan& plan) const {
  const bool can_stay = HasRows(plan) && WhyNotInPlace(plan) == nullptr;
  return can_stay ? std::min(ValueBytes(plan), BytesOnDisk(plan)) : ValueBytes(plan);
}

absl::Status DiskTables::Choose(std::span<const TablePlan* const> plans, int64_t fixed_bytes) {
  std::vector<const TablePlan*> candidates;
  std::vector<TableCosts> costs;
  int64_t least = fixed_bytes;
  int64_t largest_resident = 0;
  std::string why_resident;
  for (const TablePlan* plan : plans) {
    const int64_t bytes = ValueBytes(*plan);
    least = SaturatingAdd(least, LeastBytes(*plan));
    const char* const why = HasRows(*plan) ? WhyNotInPlace(*plan) : nullptr;
    if (HasRows(*plan) && why == nullptr) {
      candidates.push_back(plan);
      costs.push_back({bytes, BytesOnDisk(*plan)});
      continue;
    }
    fixed_bytes = SaturatingAdd(fixed_bytes, bytes);
    if (why == nullptr || bytes <= largest_resident) continue;
    largest_resident = bytes;
    why_resident = absl::StrCat(". Table ", Quote(plan->name()), ", of ", bytes,
                                " bytes, cannot be served from disk: ", why);
  }
  const int64_t free_bytes = disk_.memory.free_bytes();
  if (least > free_bytes) {
    return absl::ResourceExhaustedError(
        absl::StrCat("even with its rows on disk it needs ", least, " bytes of memory, but ",
                     free_bytes, " of --host-memory-limit are free; raise that", why_resident));
  }
  const std::vector<bool> on_disk =
      PlaceOnDisk(costs, {disk_.memory.limit_bytes(), free_bytes - fixed_bytes, fixed_bytes,
                          disk_.cache.tables() != 0, options_.has_versions});
  for (size_t i = 0; i < candidates.size(); ++i) {
    if (on_disk[i] || disk_.options.takes_all_tables) chosen_.insert(candidates[i]);
  }
  return absl::OkStatus();
}

absl::StatusOr<DiskStore::Source> DiskTables::Open(const TablePlan& plan) {
  std::shared_ptr<const OpenFile>& file = files_[plan.values.file];
  if (file == nullptr) {
    EMBAG_ASSIGN_OR_RETURN(file, Annotate(plan.values.Where(), OpenForServing(*plan.values.file)));
  }
  DiskStore::Source source{.shard = options_.shard.value_or(Shard{}), .bytes = BytesOnDisk(plan)};
  EMBAG_ASSIGN_OR_RETURN(source.read_method, disk_.reader.PrepareFor(*file));
  TableMemory checksums;
  if (ChecksumBytes(plan) != 0) {
    EMBAG_ASSIGN_OR_RETURN(checksums, disk_.memory.Allocate(ChecksumBytes(plan)));
  }
  source.file = std::make_shared<TableFile>(file, *plan.values.stored, std::move(checksums));
  if (FileRowsBytes(plan) == 0) return source;
  EMBAG_ASSIGN_OR_RETURN(source.file_rows, disk_.memory.Allocate(FileRowsBytes(plan)));
  auto* next = static_cast<int64_t*>(source.file_rows.get());
  for (int64_t row = 0; row < std::ssize(plan.held_rows); ++row) {
    if (plan.held_rows[row]) *next++ = row;
  }
  return source;
}

}  // namespace embag
