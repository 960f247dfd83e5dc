#include "server/rpc/admin_service.h"

#include <functional>

#include "embag/kernels/status_macros.h"
#include "embag/v1/admin_service.pb.h"
#include "server/rpc/parse_request.h"

namespace embag {
namespace {

absl::StatusOr<grpc::ByteBuffer> UpdateRows(const Limits& limits, RawCall& raw) {
  v1::UpdateRowsRequest request;
  EMBAG_RETURN_IF_ERROR(ParseRequest(raw.request, limits, request));
  return absl::FailedPreconditionError(
      "this server has nowhere to keep updates; start it with --state-dir");
}

}  // namespace

Service AdminService(const Limits& limits) {
  return {"embag.v1.AdminService", {{"UpdateRows", std::bind_front(UpdateRows, limits)}}};
}

}  // namespace embag
