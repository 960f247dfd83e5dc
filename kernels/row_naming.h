// How an id or a key selects a row, in tables where the id is not simply the row's number.
#pragma once

#include <cstdint>

namespace embag {

// Which kind of key a keyed table takes. Numbered as in the gRPC API.
enum class KeyType : uint8_t { kInt = 1, kText };

constexpr const char* Name(KeyType type) { return type == KeyType::kInt ? "int" : "text"; }

// How a dense table that was trained on hashed ids finds an id's row. Numbered as in the gRPC API.
enum class IdMapping : uint8_t {
  kMod = 1,      // The floored remainder by the row count, as in Python.
  kModUnsigned,  // The remainder of the id's bits read as unsigned.
  kFarmHash,     // TensorFlow's hash of a text key or a decimal id. The API's enum lacks it.
};

constexpr const char* Name(IdMapping mapping) {
  constexpr const char* kNames[] = {"mod", "mod_unsigned", "farmhash"};
  return kNames[static_cast<int>(mapping) - 1];
}

// `rows` is positive, and `mapping` is one of the two remainders.
constexpr int64_t MapId(IdMapping mapping, int64_t id, int64_t rows) {
  if (mapping == IdMapping::kModUnsigned) return static_cast<uint64_t>(id) % rows;
  const int64_t remainder = id % rows;
  return remainder < 0 ? remainder + rows : remainder;
}

}  // namespace embag
