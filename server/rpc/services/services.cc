#include "server/rpc/services/services.h"

#include <functional>
#include <new>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include "embag/kernels/status_macros.h"
#include "server/rpc/services/decode_request.h"
#include "server/rpc/services/model_list.h"
#include "server/rpc/services/tensor_reply.h"

namespace embag {
namespace {

// The fields of the reply to `Request` besides its tensors.
template <class Request>
auto OtherFields(Answer&& answer) {
  if constexpr (std::is_same_v<Request, api::LookupRequest>) {
    return api::LookupResult{answer.version,
                             answer.revision,
                             {},
                             std::move(answer.missing),
                             std::move(answer.missing_positions),
                             std::move(answer.lengths)};
  } else if constexpr (std::is_same_v<Request, api::ShareRequest>) {
    return api::ShareResult{answer.version,
                            answer.revision,
                            {},
                            std::move(answer.missing_positions),
                            answer.newest_revision,
                            answer.deltas_hash,
                            std::move(answer.scores)};
  } else if constexpr (std::is_same_v<Request, api::ScoreRequest>) {
    answer.scores->version = answer.version;
    answer.scores->revision = answer.revision;
    return *std::move(answer.scores);
  } else if constexpr (std::is_same_v<Request, api::UpdateRowsRequest>) {
    return api::UpdateRowsResult{answer.version, answer.revision};
  } else if constexpr (std::is_same_v<Request, api::ReduceRowsRequest>) {
    return api::ReduceRowsResult{answer.version};
  } else if constexpr (std::is_same_v<Request, api::SampleKeysRequest>) {
    return api::SampleKeysResult{answer.version};
  } else {
    return api::GatherResult{answer.version};
  }
}

// A call from its decoding to its reply. It lives in the scratch memory of its RawCall.
template <class Request, class Answerer = Backend>
class ServedCall final : Responder, Runnable {
 public:
  static void Start(const Answerer& backend, RawCall& raw) {
    static_assert(sizeof(ServedCall) <= RawCall::kScratchBytes);
    ServedCall& call = *new (raw.scratch()) ServedCall(raw);
    call.FinishIfOutOfMemory([&] { call.DecodeAndRun(backend); });
  }

 private:
  explicit ServedCall(RawCall& raw) : raw_(raw), reply_(raw.memory()) {}

  void FinishIfOutOfMemory(const auto& work) {
    try {
      work();
    } catch (const std::bad_alloc&) {
      Finish(OutOfMemoryError());
    }
  }

  void DecodeAndRun(const Answerer& backend) {
    absl::Status decoded = DecodeWithin(backend.limits(), raw_.request(), memory_, request_);
    if (!decoded.ok()) {
      if (std::is_same_v<Request, LookupCall>)
        raw_.caller().record.kind = CallRecord::Kind::kLookup;
      // A model's name is read before its lists, which may be what is over a limit.
      if constexpr (std::is_same_v<Answerer, Backend> && requires { request_.model; }) {
        if (!request_.model.empty()) {
          backend.NoteVersion(request_.model, request_.version, raw_.caller().record);
        }
      }
      return Finish(std::move(decoded));
    }
    const auto run = [&](const auto& call) {
      if (absl::Status begun = Begin(call); !begun.ok()) return Finish(std::move(begun));
      backend.Run(call, raw_.caller(), *this);
    };
    if constexpr (std::is_same_v<Request, api::ShareRequest>) {
      if (request_.protocol != api::kShardProtocol)
        return Finish(absl::AbortedError(api::kOtherShardProtocol));
      raw_.caller().share = request_.share;
      std::visit(run, request_.call);
    } else {
      run(request_);
    }
  }

  template <class Call>
  absl::Status Begin(const Call& call) {
    CallRecord& record = raw_.caller().record;
    record.Begin(CallRecord::kCompute);
    record.ids = static_cast<int64_t>(CountIds(call));
    if constexpr (std::is_same_v<Call, UpdateCall>) record.kind = CallRecord::Kind::kUpdate;
    if constexpr (std::is_same_v<Call, LookupCall>) {
      record.kind = CallRecord::Kind::kLookup;
      // A list that doubles as it grows, and its encoding.
      if (call.list_missing) return raw_.memory().Grow(3 * sizeof(uint32_t) * record.ids);
    }
    return absl::OkStatus();
  }

  absl::Status Allocate(std::span<MutableTensorView> outputs) override {
    return reply_.Allocate(outputs);
  }

  absl::Status AllocateIn(TakeMemory take, std::span<MutableTensorView> outputs) override {
    return reply_.Allocate(outputs, take);
  }

  void ReleaseRequest() override { memory_.Release(); }

  void Resume(std::function<void()> work) override {
    resumed_ = std::move(work);
    raw_.Resume(*this);
  }

  void Run() override { FinishIfOutOfMemory(std::exchange(resumed_, nullptr)); }

  void Finish(absl::StatusOr<Answer> answer) override {
    if (answer.ok()) raw_.caller().record.revision = answer->revision;
    const absl::StatusOr<grpc::ByteBuffer> reply =
        answer.ok() ? Serialize(*std::move(answer)) : std::move(answer).status();
    RawCall& raw = raw_;
    this->~ServedCall();
    raw.Reply(reply);
  }

  absl::StatusOr<grpc::ByteBuffer> Serialize(Answer&& answer) try {
    EMBAG_ASSIGN_OR_RETURN(grpc::Slice other_fields,
                           api::EncodeToSlice(OtherFields<Request>(std::move(answer))));
    return std::move(reply_).Finish(std::move(other_fields));
  } catch (const std::bad_alloc&) {
    return OutOfMemoryError();
  }

  RawCall& raw_;
  TensorReply reply_;
  std::function<void()> resumed_;
  Request request_;
  api::RequestMemory memory_{arrays_, raw_.caller().reserve_bytes};
  alignas(std::max_align_t) std::byte arrays_[RawCall::kScratchBytes - 1280];
};

template <class Request>
absl::StatusOr<grpc::ByteBuffer> ListModels(const Backend& backend, RawCall& raw) {
  api::RequestMemory memory({}, raw.caller().reserve_bytes);
  Request request;
  EMBAG_RETURN_IF_ERROR(DecodeWithin(backend.limits(), raw.request(), memory, request));
  EMBAG_ASSIGN_OR_RETURN(const std::vector<ModelStatus> models, backend.ListModels());
  if constexpr (std::is_same_v<Request, api::ListSharesRequest>) {
    if (request.protocol == api::kShardProtocol) return api::Encode(ToShareList(models));
    return absl::FailedPreconditionError(api::kOtherShardProtocol);
  } else {
    return api::Encode(ToModelList(models));
  }
}

template <class Request>
void AnswerList(const Backend& backend, RawCall& raw) {
  raw.Reply(ListModels<Request>(backend, raw));
}

}  // namespace

Service EmbeddingService(const Backend& backend) {
  const auto bind = [&](auto* answer) { return std::bind_front(answer, std::cref(backend)); };
  const auto lookup = bind(ServedCall<api::LookupRequest>::Start);
  return {"embag.v1.EmbeddingService",
          {{"Lookup", lookup, Cost::kAsRequest},
           {"LookupStream", lookup, Cost::kAsRequest},
           {"Score", bind(ServedCall<api::ScoreRequest>::Start)},
           {"Gather", bind(ServedCall<api::GatherRequest>::Start)},
           {"GatherND", bind(ServedCall<api::GatherNDRequest>::Start)},
           {"ReduceRows", bind(ServedCall<api::ReduceRowsRequest>::Start)},
           {"SampleKeys", bind(ServedCall<api::SampleKeysRequest>::Start)},
           {"ListModels", bind(AnswerList<api::ListModelsRequest>)}}};
}

Service ShardService(const Backend& backend) {
  const auto answer = ServedCall<api::ShareRequest>::Start;
  return {
      "embag.v1.ShardService",
      {{"AnswerShare", std::bind_front(answer, std::cref(backend)), Cost::kAsRequest},
       {"ListShares", std::bind_front(AnswerList<api::ListSharesRequest>, std::cref(backend))}}};
}

Service AdminService(const Updater& updater) {
  const auto answer = ServedCall<api::UpdateRowsRequest, Updater>::Start;
  return {"embag.v1.AdminService", {{"UpdateRows", std::bind_front(answer, std::cref(updater))}}};
}

}  // namespace embag
