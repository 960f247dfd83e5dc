#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "embag/client/internal/wire.h"
#include "embag/kernels/status_macros.h"

namespace embag::client::internal {
namespace {

template <class... Pieces>
absl::Status BadReply(const Pieces&... pieces) {
  return absl::InternalError(absl::StrCat("cannot read the server's reply: ", pieces...));
}

// Our enums are numbered as on the wire, where 0 is "unspecified".
template <class Enum>
absl::StatusOr<Enum> DecodeEnum(const char* what, int number, bool (*is_known)(int)) {
  if (number != 0 && is_known(number)) return static_cast<Enum>(number);
  return BadReply("unknown ", what, " ", number, "; is the server newer than this client?");
}

absl::StatusOr<Tensor> DecodeTensor(v1::Tensor& wire) {
  EMBAG_ASSIGN_OR_RETURN(const DataType dtype,
                         DecodeEnum<DataType>("data type", wire.dtype(), v1::DataType_IsValid));
  absl::StatusOr<Tensor> tensor = Tensor::FromBytes(
      dtype, Shape(wire.shape().begin(), wire.shape().end()), std::move(*wire.mutable_data()));
  if (!tensor.ok()) return BadReply(tensor.status().message());
  return tensor;
}

absl::StatusOr<std::vector<Tensor>> DecodeTensors(
    google::protobuf::RepeatedPtrField<v1::Tensor>& wire, int expected) {
  if (wire.size() != expected) return BadReply("it has ", wire.size(), " tensors, not ", expected);
  std::vector<Tensor> tensors;
  tensors.reserve(expected);
  for (v1::Tensor& each : wire) {
    EMBAG_ASSIGN_OR_RETURN(Tensor tensor, DecodeTensor(each));
    tensors.push_back(std::move(tensor));
  }
  return tensors;
}

absl::StatusOr<GatherResult> DecodeGather(uint64_t version, v1::Tensor& wire) {
  EMBAG_ASSIGN_OR_RETURN(Tensor output, DecodeTensor(wire));
  return GatherResult{.version = version, .output = std::move(output)};
}

absl::StatusOr<TableInfo> DecodeTable(const v1::TableInfo& wire) {
  TableInfo table{.name = wire.name(),
                  .shape = Shape(wire.shape().begin(), wire.shape().end()),
                  .resident_bytes = wire.resident_bytes(),
                  .device = wire.device(),
                  .has_default_row = wire.has_default_row(),
                  .keyed = wire.keyed()};
  EMBAG_ASSIGN_OR_RETURN(table.dtype,
                         DecodeEnum<DataType>("data type", wire.dtype(), v1::DataType_IsValid));
  EMBAG_ASSIGN_OR_RETURN(table.encoding,
                         DecodeEnum<Encoding>("encoding", wire.encoding(), v1::Encoding_IsValid));
  if (wire.pooling() != v1::POOLING_UNSPECIFIED) {
    EMBAG_ASSIGN_OR_RETURN(table.pooling,
                           DecodeEnum<Pooling>("pooling", wire.pooling(), v1::Pooling_IsValid));
  }
  if (wire.has_padding_id()) table.padding_id = wire.padding_id();
  if (wire.on_missing() != v1::ON_MISSING_UNSPECIFIED) {
    EMBAG_ASSIGN_OR_RETURN(table.on_missing, DecodeEnum<OnMissing>("on_missing", wire.on_missing(),
                                                                   v1::OnMissing_IsValid));
  }
  if (wire.key_type() != v1::KEY_TYPE_UNSPECIFIED) {
    EMBAG_ASSIGN_OR_RETURN(table.key_type,
                           DecodeEnum<KeyType>("key type", wire.key_type(), v1::KeyType_IsValid));
  }
  if (wire.id_mapping() != v1::ID_MAPPING_UNSPECIFIED) {
    EMBAG_ASSIGN_OR_RETURN(table.id_mapping, DecodeEnum<IdMapping>("id mapping", wire.id_mapping(),
                                                                   v1::IdMapping_IsValid));
  }
  return table;
}

absl::StatusOr<ModelInfo> DecodeModel(const v1::ModelInfo& wire) {
  ModelInfo model{.name = wire.name(),
                  .version = wire.version(),
                  .loaded_versions = {wire.loaded_versions().begin(), wire.loaded_versions().end()},
                  .revision = wire.revision(),
                  .fingerprint = wire.fingerprint()};
  for (const v1::TableInfo& table : wire.tables()) {
    EMBAG_ASSIGN_OR_RETURN(model.tables.emplace_back(), DecodeTable(table));
  }
  for (const v1::VersionInfo& each : wire.versions()) {
    model.versions.push_back({each.version(), each.revision(), each.fingerprint()});
  }
  for (const v1::LoadFailure& each : wire.failures()) {
    model.failures.push_back({each.version(), each.delta(), each.message()});
  }
  if (wire.has_shard()) model.shard = {wire.shard().index(), wire.shard().count()};
  return model;
}

}  // namespace

absl::StatusOr<LookupResult> Decode(const v1::LookupRequest& request, v1::LookupResponse& reply) {
  const int features = request.features_size();
  LookupResult result{.version = reply.version(),
                      .revision = reply.revision(),
                      .missing = {reply.missing().begin(), reply.missing().end()}};
  EMBAG_ASSIGN_OR_RETURN(result.embeddings, DecodeTensors(*reply.mutable_embeddings(),
                                                          request.concat() ? 1 : features));
  if (reply.missing_size() != features) {
    return BadReply("it counts missing ids for ", reply.missing_size(), " features, not ",
                    features);
  }
  const auto dtype = static_cast<DataType>(request.output_dtype());
  for (const Tensor& tensor : result.embeddings) {
    if (tensor.dtype() != dtype || tensor.shape().size() != 2) {
      return BadReply("it has ", Name(tensor.dtype()), " ", ShapeToString(tensor.shape()),
                      ", not a matrix of the output type");
    }
  }
  return result;
}

absl::StatusOr<GatherResult> Decode(const v1::GatherRequest& /*request*/,
                                    v1::GatherResponse& reply) {
  return DecodeGather(reply.version(), *reply.mutable_output());
}

absl::StatusOr<GatherResult> Decode(const v1::GatherNDRequest& /*request*/,
                                    v1::GatherNDResponse& reply) {
  return DecodeGather(reply.version(), *reply.mutable_output());
}

absl::StatusOr<ReduceRowsResult> Decode(const v1::ReduceRowsRequest& request,
                                        v1::ReduceRowsResponse& reply) {
  ReduceRowsResult result{.version = reply.version()};
  EMBAG_ASSIGN_OR_RETURN(result.outputs,
                         DecodeTensors(*reply.mutable_outputs(), request.reductions_size()));
  return result;
}

absl::StatusOr<std::vector<int64_t>> Decode(const v1::SampleKeysRequest& /*request*/,
                                            v1::SampleKeysResponse& reply) {
  EMBAG_ASSIGN_OR_RETURN(const Tensor tensor, DecodeTensor(*reply.mutable_keys()));
  const absl::StatusOr<std::span<const int64_t>> keys = tensor.values<int64_t>();
  if (!keys.ok()) return BadReply(keys.status().message());
  return std::vector(keys->begin(), keys->end());
}

absl::StatusOr<std::vector<ModelInfo>> Decode(const v1::ListModelsRequest& /*request*/,
                                              v1::ListModelsResponse& reply) {
  std::vector<ModelInfo> models;
  for (const v1::ModelInfo& wire : reply.models()) {
    EMBAG_ASSIGN_OR_RETURN(models.emplace_back(), DecodeModel(wire));
  }
  return models;
}

absl::StatusOr<UpdateRowsResult> Decode(const v1::UpdateRowsRequest& /*request*/,
                                        v1::UpdateRowsResponse& reply) {
  return UpdateRowsResult{.version = reply.version(), .revision = reply.revision()};
}

absl::StatusOr<ShareResult> Decode(const v1::ShareRequest& /*request*/, v1::ShareResponse& reply) {
  const auto& positions = reply.missing_positions();
  ShareResult result{.revision = reply.revision(),
                     .missing_positions = {positions.begin(), positions.end()}};
  EMBAG_ASSIGN_OR_RETURN(result.outputs,
                         DecodeTensors(*reply.mutable_outputs(), reply.outputs_size()));
  return result;
}

absl::StatusOr<Health> Decode(const HealthRequest& /*request*/, HealthResponse& reply) {
  return reply.status() == HealthResponse::SERVING ? Health::kServing : Health::kNotServing;
}

}  // namespace embag::client::internal
