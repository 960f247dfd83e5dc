#include "server/engine/update/save_model.h"

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"
#include "common/base/staged_file.h"
#include "common/formats/safetensors_writer.h"
#include "embag/kernels/pool.h"
#include "embag/kernels/status_macros.h"
#include "server/engine/load/fingerprint.h"
#include "server/engine/load/named_features.h"
#include "server/engine/model/key_text.h"
#include "server/engine/storage/disk/row_stream.h"

namespace embag {
namespace {

using ByteSink = absl::FunctionRef<void(std::span<const std::byte>)>;

struct FileContents {
  // `emit` gives the tensor's bytes, in pieces, as often as it is called. Returns their hash.
  uint64_t Add(const std::string& name, DataType dtype, const Shape& shape,
               std::function<void(ByteSink)> emit) {
    Hasher hasher;
    emit([&](std::span<const std::byte> piece) { hasher.Add(piece); });
    metadata[name + ".xxh3"] = HashToString(hasher.hash());
    tensors.push_back({name, dtype, shape});
    emitters.push_back(std::move(emit));
    data_bytes += *ByteCount(dtype, shape);
    return hasher.hash();
  }

  uint64_t AddArray(const std::string& name, DataType dtype, const Shape& shape, const void* data) {
    const std::span bytes(static_cast<const std::byte*>(data), *ByteCount(dtype, shape));
    return Add(name, dtype, shape, [bytes](ByteSink sink) { sink(bytes); });
  }

  std::map<std::string, std::string> metadata = {{"embag.format", "1"}};
  std::vector<StoredTensor> tensors;
  std::vector<std::function<void(ByteSink)>> emitters;
  int64_t data_bytes = 0;
  Context context;
  absl::Status read;  // The first error from reading a table on disk.
};

// All of a dense table's rows, or those that are `picked`.
void EmitRows(const Table& table, RowStream::Picked picked, FileContents& contents, ByteSink sink) {
  const auto emit = [&](int64_t /*first*/, const TensorView& block) {
    sink({static_cast<RowAddress>(block.data), static_cast<size_t>(*StoredBytes(block))});
    return absl::OkStatus();
  };
  RowStream rows(*table.store, FetchMode::kScan, contents.context, picked);
  contents.read.Update(rows.ForEachBlock(emit));
}

void AddSettings(const TableSchema& table, std::map<std::string, std::string>& metadata) {
  for (const auto& [name, value] : table.settings.AsText()) {
    metadata[absl::StrCat(table.name, ".", name)] = value;
  }
  if (table.settings.id_mapping == IdMapping::kFarmHash) metadata["embag.format"] = "2";
  if (table.tensor.encoding == Encoding::kPlain) return;
  metadata[table.name + ".encoding"] = Name(table.tensor.encoding);
  metadata[table.name + ".width"] = absl::StrCat(table.layout.width);
}

absl::Status AddTable(const Table& table, FileContents& contents, TableHashes& hashes) {
  const TableSchema& schema = *table.schema;
  AddSettings(schema, contents.metadata);
  if (schema.has_default_row) {
    hashes.default_row = contents.AddArray(schema.name + ".default", PoolAccumulator(schema.layout),
                                           {schema.layout.width}, table.store->default_row());
  }
  const bool plain = schema.tensor.encoding == Encoding::kPlain;
  const DataType dtype = plain ? schema.tensor.dtype : DataType::kUint8;
  Shape shape = schema.WithRows(table.rows).shape;
  if (!plain) shape[1] = schema.layout.row_bytes();
  if (!schema.keyed) {
    hashes.values = contents.Add(schema.name, dtype, shape, [&](ByteSink sink) {
      EmitRows(table, std::nullopt, contents, sink);
    });
    return contents.read;
  }

  std::vector<int64_t> keys;
  EMBAG_RETURN_IF_ERROR(table.ListKeys(table.rows, [&](std::span<const int64_t> all) {
    keys.assign(all.begin(), all.end());
    return absl::OkStatus();
  }));
  std::vector<RowAddress> rows(keys.size());
  table.FindRows(keys, rows);
  if (table.key_texts) {
    std::string list;
    for (const int64_t key : keys) {
      if (const std::optional<std::string> text = table.TextOf(key)) AppendKeyText(list, *text);
    }
    const Shape bytes = {std::ssize(list)};
    contents.metadata["embag.format"] = "2";
    contents.Add(schema.name + kKeyTextSuffix, DataType::kUint8, bytes,
                 [list = std::move(list)](ByteSink sink) { sink(std::as_bytes(std::span(list))); });
  }
  hashes.keys = contents.Add(
      schema.name + ".keys", DataType::kInt64, {table.rows},
      [keys = std::move(keys)](ByteSink sink) { sink(std::as_bytes(std::span(keys))); });
  hashes.values = contents.Add(
      schema.name, dtype, shape,
      [&, rows = std::move(rows)](ByteSink sink) { EmitRows(table, rows, contents, sink); });
  return contents.read;
}

}  // namespace

absl::Status SaveModel(const Model& model, Continuation continues,
                       std::span<const std::filesystem::path> sources,
                       const std::filesystem::path& path, const std::stop_token& stop) {
  const auto is_stopped = [&] { return stop.stop_requested(); };
  FileContents contents{.context = {.is_abandoned = is_stopped}};
  const std::shared_ptr<const Snapshot> snapshot = model.Read();
  std::vector<TableSchema> saved(model.tables().begin(), model.tables().end());
  std::vector<TableHashes> hashes(saved.size());
  for (TableSchema& schema : saved) {
    const Table& table = snapshot->table(schema);
    EMBAG_RETURN_IF_ERROR(AddTable(table, contents, hashes[schema.index]));
    schema.tensor = schema.WithRows(table.rows);
  }
  const std::vector<NamedFeature>& features = model.origin().features;
  if (!features.empty()) {
    contents.metadata[kFeaturesKey] = NamedFeaturesJson(features);
    contents.metadata["embag.format"] = "2";
  }
  continues.own_fingerprint = Fingerprint(saved, hashes, features);
  continues.WriteTo(contents.metadata);
  const WallTime trained = model.origin().written.value_or(WallTime());
  contents.metadata[kTrainedKey] = absl::StrCat(std::chrono::system_clock::to_time_t(trained));
  const std::string preamble = SafetensorsPreamble(contents.tensors, contents.metadata);

  StagedFile file(path);
  absl::Status status = file.Open(preamble.size() + contents.data_bytes, sources);
  const auto write = [&](std::span<const std::byte> bytes) {
    if (stop.stop_requested()) status.Update(absl::CancelledError("stopped; nothing was written"));
    if (status.ok()) status = file.Write(bytes);
  };
  write(std::as_bytes(std::span(preamble)));
  for (const auto& emit : contents.emitters) emit(write);
  write({});  // A stop may have cut the last tensor short.
  status.Update(contents.read);
  return status.ok() ? file.Commit() : status;
}

}  // namespace embag
