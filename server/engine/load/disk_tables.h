#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <set>
#include <span>

#include "absl/status/statusor.h"
#include "server/engine/load/table_plan.h"
#include "server/engine/storage/disk/disk_store.h"

namespace embag {

// Chooses the tables of one model that stay in their files, and opens those.
class DiskTables {
 public:
  // `options` has a Disk, and must outlive it.
  explicit DiskTables(const LoadOptions& options) : options_(options), disk_(*options.disk) {}

  // `fixed_bytes` is the memory that the model takes besides the rows of `plans`.
  // RESOURCE_EXHAUSTED if the limit is too low even with every possible table on disk.
  absl::Status Choose(std::span<const TablePlan* const> plans, int64_t fixed_bytes);
  bool Has(const TablePlan& plan) const { return chosen_.contains(&plan); }
  // The memory that the rows of `plan` take if they stay on disk where they can.
  int64_t LeastBytes(const TablePlan& plan) const;

  // The caller still has to add the checksums, if the table has any.
  absl::StatusOr<DiskStore::Source> Open(const TablePlan& plan);

 private:
  int64_t ChecksumBytes(const TablePlan& plan) const;
  int64_t BytesOnDisk(const TablePlan& plan) const;

  const LoadOptions& options_;
  Disk& disk_;
  std::set<const TablePlan*> chosen_;
  std::map<const TensorFile*, std::shared_ptr<const OpenFile>> files_;
};

}  // namespace embag
