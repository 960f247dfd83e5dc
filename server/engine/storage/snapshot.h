#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "server/engine/storage/table.h"

namespace embag {

// One version of a model at one revision: all that a call reads. Immutable once published.
class Snapshot {
 public:
  Revision revision;
  uint64_t step = 0;  // As OverlayLayer counts them.

  // `schema` is one of this model's.
  const Table& table(const TableSchema& schema) const {
    return *(*pages_[schema.index / kPage])[schema.index % kPage];
  }

  // Adds `tables`, or replaces those of their schemas. They are in the model's order.
  void Put(std::vector<Table> tables) {
    std::shared_ptr<Page> page;
    for (Table& table : tables) {
      const size_t index = table.schema->index;
      pages_.resize(std::max(pages_.size(), index / kPage + 1));
      if (auto& held = pages_[index / kPage]; held == nullptr || held != page) {
        held = page = held == nullptr ? std::make_shared<Page>() : std::make_shared<Page>(*held);
      }
      (*page)[index % kPage] = std::make_shared<const Table>(std::move(table));
    }
  }

 private:
  // Copies share their unchanged pages, so an update stays cheap in a model with many tables.
  static constexpr size_t kPage = 128;
  using Page = std::array<std::shared_ptr<const Table>, kPage>;

  std::vector<std::shared_ptr<const Page>> pages_;
};

}  // namespace embag
