// The engine's lookup in a dense table and in keyed tables over the same rows, for keys_bench.py.
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "server/engine/query/engine.h"

namespace embag {

// A model with the one table "t". Without `keys`, it is dense.
extern "C" Catalog* NewCatalog(const float* values, int64_t rows, int64_t width,
                               const int64_t* keys) {
  const TableSchema schema{
      .name = {'t'}, .tensor = {.shape = {rows, width}}, .keyed = keys != nullptr};
  Table table{.index = std::make_shared<IdentityIndex>(),
              .store = std::make_shared<RowStore>(LoadedRows{ViewOf(values, {rows, width})}),
              .rows = rows};
  if (keys != nullptr) {
    table.index = KeyIndex::Create(rows).value();
    if (!table.keys().Append(std::span(keys, rows)).ok()) return nullptr;
  }
  auto* catalog = new Catalog;
  catalog->Put(
      {{std::make_shared<Model>(ModelOrigin{"m"}, std::vector{schema}, std::vector{table})}});
  catalog->Open();
  return catalog;
}

// Returns whether the call succeeded.
extern "C" bool SumBags(const Catalog* catalog, const int64_t* ids, int64_t count,
                        uint32_t bag_size, float* out) {
  const LookupCall call{
      .features = {{.table = "t", .ids = std::span(ids, count), .bag_size = bag_size}}};
  struct IntoBuffer final : Responder {
    absl::Status Allocate(std::span<MutableTensorView> outputs) override {
      outputs.front().data = buffer;
      return absl::OkStatus();
    }
    void Finish(absl::StatusOr<Answer> answer) override { ok = answer.ok(); }
    void Resume(std::function<void()> work) override { work(); }

    float* buffer = nullptr;
    bool ok = false;
  } responder;
  responder.buffer = out;
  Engine(*catalog, {}, {}).Run(call, {}, responder);
  return responder.ok;
}

}  // namespace embag
