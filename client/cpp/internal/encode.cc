#include <climits>
#include <locale>
#include <string>
#include <variant>

#include "absl/strings/str_cat.h"
#include "embag/client/internal/wire.h"
#include "embag/kernels/status_macros.h"

namespace embag::client::internal {
namespace {

absl::Status CopyName(const char* what, std::string_view name, std::string* field) {
  static const auto& utf8 =
      std::use_facet<std::codecvt<char32_t, char8_t, std::mbstate_t>>(std::locale::classic());
  std::mbstate_t state{};
  const auto* begin = reinterpret_cast<const char8_t*>(name.data());
  const int valid_bytes = utf8.length(state, begin, begin + name.size(), name.size());
  if (valid_bytes != std::ssize(name)) {
    return absl::InvalidArgumentError(
        absl::StrCat("the ", what, " name is not UTF-8, from byte ", valid_bytes));
  }
  field->assign(name);
  return absl::OkStatus();
}

template <class Request, class Wire>
absl::Status CopyModel(const Request& request, Wire& wire) {
  wire.set_version(request.version);
  return CopyName("model", request.model, wire.mutable_model());
}

size_t KeyBytes(std::span<const std::string_view> keys) {
  constexpr size_t kTagAndLengthBytes = 6;  // At most.
  size_t bytes = 0;
  for (const std::string_view key : keys) bytes += kTagAndLengthBytes + key.size();
  return bytes;
}

// Protobuf counts in int, so this must come before the copy.
absl::Status CheckArrayBytes(size_t bytes) {
  if (bytes <= INT_MAX) return absl::OkStatus();
  return absl::ResourceExhaustedError(absl::StrCat("the request's arrays take ", bytes,
                                                   " bytes, but a message holds at most ", INT_MAX,
                                                   "; split the call"));
}

template <class Array, class Field>
void CopyArray(const Array& array, Field* field) {
  if (!array.empty()) field->Add(array.data(), array.data() + array.size());
}

template <class Source, class Wire>
void CopyIdsAndKeys(const Source& source, Wire& wire) {
  CopyArray(source.ids, wire.mutable_ids());
  for (const std::string_view key : source.keys) wire.add_keys()->assign(key);
}

absl::Status CopyFeature(const Feature& feature, v1::Feature& wire) {
  CopyIdsAndKeys(feature, wire);
  CopyArray(feature.lengths, wire.mutable_lengths());
  CopyArray(feature.weights, wire.mutable_weights());
  wire.set_bag_size(feature.bag_size);
  if (feature.pooling) wire.set_pooling(static_cast<v1::Pooling>(*feature.pooling));
  if (feature.padding_id) wire.set_padding_id(*feature.padding_id);
  if (feature.on_missing) wire.set_on_missing(static_cast<v1::OnMissing>(*feature.on_missing));
  wire.set_normalize(feature.normalize);
  wire.set_shared(feature.shared);
  wire.set_ids_are_hashed_keys(feature.ids_are_hashed_keys);
  return CopyName("table", feature.table, wire.mutable_table());
}

// What Gather and GatherND have in common.
template <class Request, class Wire>
absl::Status CopyGather(const Request& request, Wire& wire) {
  EMBAG_RETURN_IF_ERROR(CheckArrayBytes(request.indices.size_bytes()));
  EMBAG_RETURN_IF_ERROR(CopyModel(request, wire));
  CopyArray(request.indices, wire.mutable_indices());
  if (request.indices_shape) {
    CopyArray(*request.indices_shape, wire.mutable_indices_shape()->mutable_dims());
  }
  return CopyName("table", request.table, wire.mutable_table());
}

absl::StatusOr<int64_t> BytesOfRows(const RowUpdate& update) {
  if (!update.rows) return 0;
  if (update.rows->encoding != Encoding::kPlain) {
    return absl::InvalidArgumentError("give packed rows as a plain uint8 matrix, [ids, row bytes]");
  }
  return StoredBytes(*update.rows);
}

absl::Status CopyUpdate(const RowUpdate& update, v1::RowUpdate& wire) {
  CopyIdsAndKeys(update, wire);
  if (const std::optional<TensorView>& rows = update.rows) {
    EMBAG_ASSIGN_OR_RETURN(const int64_t bytes, BytesOfRows(update));
    v1::Tensor& tensor = *wire.mutable_rows();
    tensor.set_dtype(static_cast<v1::DataType>(rows->dtype));
    CopyArray(rows->shape, tensor.mutable_shape());
    if (bytes > 0) tensor.mutable_data()->assign(static_cast<const char*>(rows->data), bytes);
  }
  wire.set_erase(update.erase);
  wire.set_ids_are_hashed_keys(update.ids_are_hashed_keys);
  return CopyName("table", update.table, wire.mutable_table());
}

}  // namespace

absl::Status Encode(const LookupRequest& request, v1::LookupRequest& wire) {
  size_t bytes = 0;
  for (const Feature& feature : request.features) {
    bytes += feature.ids.size_bytes() + KeyBytes(feature.keys) + feature.lengths.size_bytes() +
             feature.weights.size_bytes();
  }
  EMBAG_RETURN_IF_ERROR(CheckArrayBytes(bytes));
  for (const Feature& feature : request.features) {
    EMBAG_RETURN_IF_ERROR(CopyFeature(feature, *wire.add_features()));
  }
  wire.set_output_dtype(static_cast<v1::DataType>(request.output_dtype));
  wire.set_concat(request.concat);
  return CopyModel(request, wire);
}

absl::Status Encode(const GatherRequest& request, v1::GatherRequest& wire) {
  wire.set_axis(request.axis);
  return CopyGather(request, wire);
}

absl::Status Encode(const GatherNDRequest& request, v1::GatherNDRequest& wire) {
  wire.set_batch_dims(request.batch_dims);
  return CopyGather(request, wire);
}

absl::Status Encode(const ReduceRowsRequest& request, v1::ReduceRowsRequest& wire) {
  EMBAG_RETURN_IF_ERROR(CopyModel(request, wire));
  for (const Reduction reduction : request.reductions) {
    wire.add_reductions(static_cast<v1::Reduction>(reduction));
  }
  if (request.axis) wire.set_axis(*request.axis);
  if (const std::optional<Rows>& rows = request.rows) {
    EMBAG_RETURN_IF_ERROR(CheckArrayBytes(rows->ids.size_bytes() + KeyBytes(rows->keys)));
    CopyIdsAndKeys(*rows, *wire.mutable_rows());
  }
  return CopyName("table", request.table, wire.mutable_table());
}

absl::Status Encode(const SampleKeysRequest& request, v1::SampleKeysRequest& wire) {
  EMBAG_RETURN_IF_ERROR(CopyModel(request, wire));
  wire.set_count(request.count);
  return CopyName("table", request.table, wire.mutable_table());
}

absl::Status Encode(const UpdateRowsRequest& request, v1::UpdateRowsRequest& wire) {
  int64_t bytes = 0;
  for (const RowUpdate& update : request.updates) {
    EMBAG_ASSIGN_OR_RETURN(const int64_t row_bytes, BytesOfRows(update));
    bytes = SaturatingAdd(bytes, row_bytes);
    bytes = SaturatingAdd(bytes, update.ids.size_bytes() + KeyBytes(update.keys));
  }
  EMBAG_RETURN_IF_ERROR(CheckArrayBytes(bytes));
  for (const RowUpdate& update : request.updates) {
    EMBAG_RETURN_IF_ERROR(CopyUpdate(update, *wire.add_updates()));
  }
  if (request.if_revision) wire.set_if_revision(*request.if_revision);
  return CopyModel(request, wire);
}

absl::Status Encode(const ShareRequest& request, v1::ShareRequest& wire) {
  wire.mutable_shard()->set_index(request.shard.index);
  wire.mutable_shard()->set_count(request.shard.count);
  wire.mutable_fingerprint()->assign(request.fingerprint);
  if (const auto* lookup = std::get_if<LookupRequest>(&request.call)) {
    return Encode(*lookup, *wire.mutable_lookup());
  }
  if (const auto* gather = std::get_if<GatherRequest>(&request.call)) {
    return Encode(*gather, *wire.mutable_gather());
  }
  if (const auto* reduce = std::get_if<ReduceRowsRequest>(&request.call)) {
    return Encode(*reduce, *wire.mutable_reduce_rows());
  }
  return Encode(std::get<SampleKeysRequest>(request.call), *wire.mutable_sample_keys());
}

absl::Status Encode(std::monostate /*request*/, v1::ListModelsRequest& /*wire*/) {
  return absl::OkStatus();
}

absl::Status Encode(std::string_view service, HealthRequest& wire) {
  return CopyName("service", service, wire.mutable_service());
}

}  // namespace embag::client::internal
