#pragma once

#include <cstdint>
#include <span>

#include "embag/kernels/row_naming.h"

namespace embag {

// Turns the ids or keys that callers send into row numbers.
class RowIndex {
 public:
  virtual ~RowIndex() = default;

  // Returns a row number for each of `ids`. The result is either `ids` itself or `room`, which is
  // as long. A missing id gets a number that the table's store does not have. Thread-safe.
  virtual std::span<const int64_t> FindRows(std::span<const int64_t> ids,
                                            std::span<int64_t> room) const = 0;

  virtual int64_t bytes() const { return 0; }
};

// An id is its row's number. On a shard, the router has made it a number within the share.
class IdentityIndex final : public RowIndex {
 public:
  std::span<const int64_t> FindRows(std::span<const int64_t> ids,
                                    std::span<int64_t> /*room*/) const override {
    return ids;
  }
};

// Any id has a row: its remainder by the number of rows, which is not 0.
class ModuloIndex final : public RowIndex {
 public:
  ModuloIndex(IdMapping mapping, int64_t rows) : mapping_(mapping), rows_(rows) {}

  std::span<const int64_t> FindRows(std::span<const int64_t> ids,
                                    std::span<int64_t> room) const override {
    for (size_t i = 0; i < ids.size(); ++i) room[i] = MapId(mapping_, ids[i], rows_);
    return room;
  }

 private:
  const IdMapping mapping_;
  const int64_t rows_;
};

}  // namespace embag
