#include "server/engine/load/fingerprint.h"

#include <xxhash.h>
#ifdef EMBAG_XXHASH_DISPATCHES
#include <xxh_x86dispatch.h>  // Redirects the calls below.
#endif

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/api/feature_text.h"

namespace embag {
namespace {

// Describes a table in one unambiguous line. A setting that is absent adds nothing, so a new kind
// of setting does not change the fingerprints of models that lack it.
std::string Describe(const TableSchema& table, const TableHashes& hashes) {
  const TensorView& tensor = table.tensor;
  std::string line = absl::StrCat(table.name.size(), ":", table.name, " ", Name(tensor.dtype), " [",
                                  absl::StrJoin(tensor.shape, ", "), "] ", Name(tensor.encoding),
                                  " ", HashToString(hashes.values));
  for (const auto& [name, value] : table.settings.AsText()) {
    // A mask is free text, so its length marks its end.
    const std::string length = name == "hash_mask" ? absl::StrCat(value.size(), ":") : "";
    absl::StrAppend(&line, " ", name, "=", length, value);
  }
  if (table.keyed) absl::StrAppend(&line, " keys=", HashToString(hashes.keys));
  if (table.has_default_row) absl::StrAppend(&line, " default=", HashToString(hashes.default_row));
  return line + "\n";
}

}  // namespace

void Hasher::FreeState::operator()(XXH3_state_s* state) const { XXH3_freeState(state); }

Hasher::Hasher() : state_(XXH3_createState()) { XXH3_64bits_reset(state_.get()); }

void Hasher::Add(std::span<const std::byte> bytes) {
  XXH3_64bits_update(state_.get(), bytes.data(), bytes.size());
}

uint64_t Hasher::hash() const { return XXH3_64bits_digest(state_.get()); }

std::string HashToString(uint64_t hash) { return absl::StrCat(absl::Hex(hash, absl::kZeroPad16)); }

std::string Fingerprint(std::span<const TableSchema> tables, std::span<const TableHashes> hashes,
                        std::span<const NamedFeature> features) {
  Hasher hasher;
  for (size_t i = 0; i < tables.size(); ++i) {
    const std::string line = Describe(tables[i], hashes[i]);
    hasher.Add(std::as_bytes(std::span(line)));
  }
  for (const NamedFeature& feature : features) {
    const std::string line =
        absl::StrCat("feature ", feature.name.size(), ":", feature.name, " ", feature.table.size(),
                     ":", feature.table, api::SettingsText(feature), "\n");
    hasher.Add(std::as_bytes(std::span(line)));
  }
  return HashToString(hasher.hash());
}

}  // namespace embag
