#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "server/engine/model/schema.h"

struct XXH3_state_s;

namespace embag {

// XXH3-64, with seed 0, of bytes that come in pieces.
class Hasher {
 public:
  Hasher();

  void Add(std::span<const std::byte> bytes);
  uint64_t hash() const;

 private:
  struct FreeState {
    void operator()(XXH3_state_s* state) const;
  };

  std::unique_ptr<XXH3_state_s, FreeState> state_;
};

// 16 lowercase hexadecimal digits.
std::string HashToString(uint64_t hash);

// The Hasher's hashes of a table's tensors, as its files hold them.
struct TableHashes {
  uint64_t values = 0;
  uint64_t keys = 0;
  uint64_t default_row = 0;  // Of its values as float32, or as float64 for a float64 table.
};

// A hash of all that can change an answer: each table's name, type, shape, encoding, settings,
// default row, keys and values, and the named features. Both are in name order, and `hashes[i]`
// belongs to `tables[i]`. It is the same from one release to the next.
std::string Fingerprint(std::span<const TableSchema> tables, std::span<const TableHashes> hashes,
                        std::span<const NamedFeature> features);

}  // namespace embag
