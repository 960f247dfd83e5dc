#pragma once

#include <cstdint>
#include <optional>
#include <shared_mutex>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "server/engine/storage/host_memory.h"

namespace embag {

// The text of a table's keys, which Score returns with its results. A key's text never changes, so
// all revisions share it. Thread-safe, apart from AddLoaded.
class KeyTexts {
 public:
  // For a table of `rows` loaded rows, whose list of text takes `list_bytes`.
  static int64_t BytesFor(int64_t rows, int64_t list_bytes) { return 8 * rows + list_bytes; }

  // `memory` has BytesFor(rows, list_bytes), and is aligned.
  KeyTexts(int64_t rows, int64_t list_bytes, TableMemory memory);

  // False if that row has its text already, or the list is full.
  bool AddLoaded(int64_t row, std::string_view text);

  // `row` is the key's row according to the index. It may be wrong or -1 for a key that is being
  // changed.
  std::optional<std::string> Find(int64_t key, int64_t row) const;

  // Charges `memory` for the keys of `list`, before they are added. Only for the thread that adds.
  absl::Status Reserve(std::string_view list, HostMemory& memory);
  // For a key that the update of this step sets.
  void Add(int64_t key, std::string_view text, uint64_t step);
  // For a key that the update of this step has erased. A later one may have set it again.
  void Erase(int64_t key, uint64_t step);

  int64_t bytes() const;

 private:
  struct Added {
    std::string text;
    uint64_t step = 0;
  };

  const TableMemory memory_;
  const std::span<int64_t> starts_;  // For each loaded row: where its entry is in `list_`, or -1.
  const std::span<char> list_;
  size_t list_used_ = 0;
  std::vector<HostMemory::Lease> leases_;
  int64_t leased_bytes_ = 0;

  mutable std::shared_mutex mutex_;  // Guards the rest.
  absl::flat_hash_map<int64_t, Added> added_;
  int64_t added_bytes_ = 0;
};

}  // namespace embag
