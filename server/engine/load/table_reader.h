#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <mutex>
#include <optional>
#include <span>
#include <stop_token>
#include <vector>

#include "absl/status/statusor.h"
#include "server/engine/load/fingerprint.h"
#include "server/engine/load/parallel_jobs.h"
#include "server/engine/load/table_plan.h"
#include "server/engine/load/table_storage.h"
#include "server/engine/storage/table.h"

namespace embag {

// Cuts the plan's tensor down to the shard's rows. For a keyed table that takes a pass over its
// keys.
absl::Status TakeShare(const Shard& shard, const std::stop_token& stop, TablePlan& plan);

// Reads one table from its files into its storage, in jobs that may run at once.
class TableReader {
 public:
  // `plan`, `options` and `count_bytes` must outlive it. `count_bytes` is called for all bytes
  // read.
  TableReader(const TablePlan& plan, const TableStorage& storage, const LoadOptions& options,
              const std::function<void(int64_t)>& count_bytes);

  // `serial` gets the jobs that one thread must do from end to end, and `pieces` the short ones.
  void AddJobs(std::vector<LoadJob>& serial, std::vector<LoadJob>& pieces);

  int64_t bytes_to_read() const;

  // These are valid once the jobs have run.
  TableSchema Schema() const;
  const Table& table() const { return table_; }
  const TableHashes& hashes() const { return hashes_; }

 private:
  absl::Status ReadDefaultRow();
  absl::Status ReadKeys();
  absl::Status CopyValues();
  bool SkipsValues() const { return storage_.file && !storage_.file->file->has_checksums(); }
  absl::Status ReadPiece(size_t piece);
  void AddToSummary(const ValueSummary& more);
  std::span<std::byte> Piece(size_t piece) const;

  const TablePlan& plan_;
  const TableStorage storage_;
  const Shard shard_;
  const std::stop_token& stop_;
  const std::function<void(int64_t)>& count_bytes_;
  Table table_;
  TableHashes hashes_;

  // Pieces are read in any order, but the fingerprint needs them hashed in file order.
  int64_t piece_rows_ = 0;
  std::optional<Hasher> hasher_;  // For the thread that has the piece `next_to_hash_`.
  std::mutex mutex_;              // Guards the rest.
  std::vector<bool> is_read_;
  size_t next_to_hash_ = 0;
  ValueSummary summary_;
};

}  // namespace embag
