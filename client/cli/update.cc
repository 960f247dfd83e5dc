#include "client/cli/update.h"

#include <climits>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "client/cli/print.h"
#include "common/base/quote.h"
#include "common/formats/tensor_file.h"
#include "embag/kernels/status_macros.h"
#include "fmt/format.h"

namespace embag::cli {
namespace {

absl::StatusOr<client::Tensor> ReadArray(const std::string& path) {
  EMBAG_ASSIGN_OR_RETURN(const TensorFile file, TensorFile::Open(path, {}));
  const std::vector<StoredTensor>& tensors = file.header().tensors;
  if (tensors.size() != 1) {
    return absl::InvalidArgumentError(
        fmt::format("{} holds {} arrays, not one", Quote(path), tensors.size()));
  }
  const StoredTensor& array = tensors[0];
  if (array.bytes > INT_MAX) {
    return absl::ResourceExhaustedError(
        fmt::format("{} holds {} bytes, but one call can carry at most {}; split it", Quote(path),
                    array.bytes, INT_MAX));
  }
  std::string bytes(array.bytes, '\0');
  EMBAG_RETURN_IF_ERROR(file.ReadRows(array, 0, std::as_writable_bytes(std::span(bytes)),
                                      [](std::span<const std::byte>) {}, {}));
  return client::Tensor::FromBytes(array.dtype, array.shape, std::move(bytes));
}

absl::StatusOr<std::vector<int64_t>> ReadIds(const std::string& path) {
  EMBAG_ASSIGN_OR_RETURN(const client::Tensor ids, ReadArray(path));
  TensorView view = ids.view();
  if (view.dtype == DataType::kUint64) view.dtype = DataType::kInt64;  // As ParseId reads them.
  if (ids.shape().size() != 1 || !CountIndices(view).ok()) {
    return absl::InvalidArgumentError(fmt::format(
        "{} holds {}, not a vector of int32, int64 or uint64", Quote(path), TypeAndShape(ids)));
  }
  return VisitIndices(
      view, [&](const auto* first) { return std::vector<int64_t>(first, first + ids.shape()[0]); });
}

absl::StatusOr<client::Tensor> TypedRows(const client::Client& client,
                                         const UpdateOptions& options) {
  const Assignments& rows = options.rows;
  const auto count = std::ssize(rows.names.lengths);
  const auto width = std::ssize(rows.values) / count;
  // These defaults are used if the table is not listed or the rows do not fit it. The server then
  // reports the error.
  DataType dtype = DataType::kFloat32;
  Shape shape = {count, width};
  EMBAG_ASSIGN_OR_RETURN(const auto models, client.ListModels());
  for (const client::ModelInfo& model : models) {
    if (!options.model.empty() && model.name != options.model) continue;
    for (const client::TableInfo& table : model.tables) {
      if (table.name != options.table || table.shape.empty()) continue;
      if (SizeOf(table.dtype) != 2 || !IsFloat(table.dtype)) dtype = table.dtype;
      // The list describes the current version, and in another the table may be of float64.
      const bool is_current = options.version == 0 || options.version == model.version;
      if (!is_current && IsFloat(dtype)) dtype = DataType::kFloat64;
      Shape one_row = table.shape;
      one_row[0] = 1;
      if (ElementCount(one_row).value_or(0) != width) continue;
      shape = one_row;
      shape[0] = count;
    }
  }
  EMBAG_ASSIGN_OR_RETURN(std::string bytes, ParseElements(rows.values, dtype));
  return client::Tensor::FromBytes(dtype, shape, std::move(bytes));
}

}  // namespace

absl::Status RunUpdate(const Connection& connection, const UpdateOptions& options) {
  const client::Client client = connection.Open();
  client::UpdateRowsRequest request{
      .model = options.model, .version = options.version, .if_revision = options.if_revision};

  const std::vector<std::string_view> erased_keys = options.erase.word_views();
  if (!options.erase.lengths.empty()) {
    request.updates.push_back(
        {.table = options.table, .ids = options.erase.values, .keys = erased_keys, .erase = true});
  }
  std::vector<int64_t> file_ids;
  std::optional<client::Tensor> file_rows;
  if (!options.rows_file.empty()) {
    EMBAG_ASSIGN_OR_RETURN(file_ids, ReadIds(options.ids_file));
    EMBAG_ASSIGN_OR_RETURN(file_rows, ReadArray(options.rows_file));
    request.updates.push_back({.table = options.table,
                               .ids = file_ids,
                               .rows = file_rows->view(),
                               .ids_are_hashed_keys = options.text_keys});
  }
  const std::vector<std::string_view> typed_keys = options.rows.names.word_views();
  std::optional<client::Tensor> typed_rows;
  if (!options.rows.values.empty()) {
    EMBAG_ASSIGN_OR_RETURN(typed_rows, TypedRows(client, options));
    request.updates.push_back({.table = options.table,
                               .ids = options.rows.names.values,
                               .keys = typed_keys,
                               .rows = typed_rows->view()});
  }
  if (request.updates.empty()) {
    return absl::InvalidArgumentError("give rows, as in 7=0.5,1.5, or --rows-file or --erase");
  }

  const absl::StatusOr<client::UpdateRowsResult> sent = client.UpdateRows(request);
  if (absl::IsDeadlineExceeded(sent.status())) {
    return absl::DeadlineExceededError(
        "the update may have been applied anyway; check the revision with `embag models`");
  }
  EMBAG_ASSIGN_OR_RETURN(const client::UpdateRowsResult result, sent);
  if (options.json) {
    fmt::print("{{\"version\": {}, \"revision\": {}}}\n", result.version, result.revision);
  } else {
    fmt::print("version {}, revision {}\n", result.version, result.revision);
  }
  return absl::OkStatus();
}

}  // namespace embag::cli
