#include "embag/client/internal/reply_readers.h"

#include <numeric>
#include <span>
#include <utility>

#include "absl/strings/str_cat.h"
#include "embag/kernels/status_macros.h"

namespace embag::client::internal {
namespace {

using api::DecodeReply;

template <class... Pieces>
absl::Status BadReply(const Pieces&... pieces) {
  return absl::InternalError(absl::StrCat("cannot read the server's reply: ", pieces...));
}

absl::Status CheckCount(const std::vector<Tensor>& tensors, size_t expected) {
  if (tensors.size() == expected) return absl::OkStatus();
  return BadReply("it has ", tensors.size(), " tensors, not ", expected);
}

}  // namespace

ReplyReader<LookupResult> ReaderFor(const LookupRequest& request) {
  return [features = request.features.size(), concat = request.concat, lists = request.list_missing,
          dtype = request.output_dtype](grpc::ByteBuffer& reply) -> absl::StatusOr<LookupResult> {
    EMBAG_ASSIGN_OR_RETURN(LookupResult result, DecodeReply<LookupResult>(reply));
    EMBAG_RETURN_IF_ERROR(CheckCount(result.embeddings, concat ? 1 : features));
    if (result.missing.size() != features) {
      return BadReply("it counts missing ids for ", result.missing.size(), " features, not ",
                      features);
    }
    const size_t missing = std::accumulate(result.missing.begin(), result.missing.end(), size_t{0});
    if (lists && result.missing_positions.size() != missing) {
      return BadReply("it lists ", result.missing_positions.size(), " missing ids, not ", missing);
    }
    if (!result.lengths.empty() && result.lengths.size() != features) {
      return BadReply("it has lengths for ", result.lengths.size(), " features, not ", features);
    }
    for (const Tensor& tensor : result.embeddings) {
      const size_t rank = tensor.shape().size();
      if (tensor.dtype() != dtype || (rank != 2 && (rank != 3 || result.lengths.empty()))) {
        return BadReply("it has ", Name(tensor.dtype()), " ", ShapeToString(tensor.shape()),
                        ", not a matrix of the output type");
      }
    }
    return result;
  };
}

ReplyReader<ScoreResult> ReaderFor(const ScoreRequest& request) {
  return [ranks = request.top_k != 0, has_candidates = request.candidates.has_value()](
             grpc::ByteBuffer& reply) -> absl::StatusOr<ScoreResult> {
    EMBAG_ASSIGN_OR_RETURN(ScoreResult result, DecodeReply<ScoreResult>(reply));
    const size_t count = std::accumulate(result.lengths.begin(), result.lengths.end(), size_t{0});
    if (result.scores.size() != count || result.ids.size() != (ranks ? count : 0) ||
        result.positions.size() != (ranks && has_candidates ? count : 0) ||
        (!result.keys.empty() && result.keys.size() != result.ids.size())) {
      return BadReply("its lengths add up to ", count,
                      " results, but one of its lists has another size");
    }
    return result;
  };
}

ReplyReader<GatherResult> ReaderFor(const GatherRequest& /*request*/) {
  return DecodeReply<GatherResult>;
}

ReplyReader<GatherResult> ReaderFor(const GatherNDRequest& /*request*/) {
  return DecodeReply<GatherResult>;
}

ReplyReader<ReduceRowsResult> ReaderFor(const ReduceRowsRequest& request) {
  return [count = request.reductions.size()](auto& reply) -> absl::StatusOr<ReduceRowsResult> {
    EMBAG_ASSIGN_OR_RETURN(ReduceRowsResult result, DecodeReply<ReduceRowsResult>(reply));
    EMBAG_RETURN_IF_ERROR(CheckCount(result.outputs, count));
    return result;
  };
}

ReplyReader<std::vector<int64_t>> ReaderFor(const SampleKeysRequest& /*request*/) {
  return [](grpc::ByteBuffer& reply) -> absl::StatusOr<std::vector<int64_t>> {
    EMBAG_ASSIGN_OR_RETURN(const auto result, DecodeReply<api::SampleKeysResult>(reply));
    const absl::StatusOr<std::span<const int64_t>> keys = result.keys.values<int64_t>();
    if (!keys.ok()) return BadReply(keys.status().message());
    return std::vector(keys->begin(), keys->end());
  };
}

ReplyReader<std::vector<ModelInfo>> ReaderFor(const api::ListModelsRequest& /*request*/) {
  return [](grpc::ByteBuffer& reply) -> absl::StatusOr<std::vector<ModelInfo>> {
    EMBAG_ASSIGN_OR_RETURN(api::ModelList list, DecodeReply<api::ModelList>(reply));
    return std::move(list.models);
  };
}

ReplyReader<UpdateRowsResult> ReaderFor(const UpdateRowsRequest& /*request*/) {
  return DecodeReply<UpdateRowsResult>;
}

ReplyReader<Health> ReaderFor(const api::HealthRequest& /*request*/) {
  return [](grpc::ByteBuffer& reply) -> absl::StatusOr<Health> {
    EMBAG_ASSIGN_OR_RETURN(const auto result, DecodeReply<api::HealthResult>(reply));
    return result.status == api::HealthResult::kServing ? Health::kServing : Health::kNotServing;
  };
}

}  // namespace embag::client::internal
