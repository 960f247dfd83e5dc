// Lays the bags of several lookups end to end in one request, and cuts the reply apart again. A
// bag's result does not depend on what else is in the call, so each part has the bits that the
// lookup would have got alone.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "embag/client/requests.h"
#include "embag/client/results.h"

namespace embag::client::internal {

// Lookups with the same key differ only in their bags, and can be merged. A lookup has no key if it
// is large or has a shared feature. It also has no key if its arrays have inconsistent sizes,
// because another lookup's arrays could then hide the error from the server.
std::optional<std::string> MergeKey(const LookupRequest& request);

// Copies all that it is given. Its const methods are thread-safe.
class MergedLookup {
 public:
  // Takes the names and settings of `like`, and none of its bags.
  explicit MergedLookup(const LookupRequest& like);

  MergedLookup(const MergedLookup&) = delete;
  MergedLookup& operator=(const MergedLookup&) = delete;

  // `request` has the MergeKey of `like`. Returns its index.
  size_t Add(const LookupRequest& request);

  // Whether the call is so large that more lookups would slow it down without lowering the cost of
  // each.
  bool is_full() const;

  // The request of all the lookups. Call it once, after the last Add. It points into this object.
  LookupRequest Seal();

  // After Seal: one lookup, as it was added.
  LookupRequest RequestOf(size_t index) const;

  // Whether `merged`, which its ReplyReader has passed, has the rows that ResultOf reads.
  bool Fits(const LookupResult& merged) const;

  // One lookup's part of a result that fits. It is a copy, so it keeps no other part in memory.
  LookupResult ResultOf(size_t index, const LookupResult& merged) const;

 private:
  // One feature of all the lookups.
  struct Column {
    std::vector<int64_t> ids;
    std::vector<std::string_view> keys;
    std::vector<uint32_t> lengths;
    std::vector<float> weights;
    bool one_bag_size = true;    // All have the `bag_size` of the first.
    bool one_id_per_bag = true;  // Each has as many ids as bags.

    size_t id_count() const { return ids.size() + keys.size(); }
  };

  // Where one lookup lies in a column.
  struct Part {
    uint32_t first_id, ids, first_bag, bags;
    uint32_t bag_size;  // As it was given.
  };

  std::string_view Keep(std::string_view text) { return texts_.emplace_back(text); }
  const Part& PartOf(size_t index, size_t feature) const;
  bool HasRowForEachId(size_t feature, const Tensor& output) const;

  std::deque<std::string> texts_;  // What the names and keys point into.
  LookupRequest settings_;
  std::vector<Column> columns_;
  std::vector<Part> parts_;  // [lookup, feature]
  size_t bytes_ = 0;
};

}  // namespace embag::client::internal
