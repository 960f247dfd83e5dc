#include "server/telemetry/metrics_server.h"

#include <microhttpd.h>
#include <sys/socket.h>

#include <cstddef>
#include <string_view>
#include <utility>

#include "embag/kernels/status_macros.h"

namespace embag {
namespace {

constexpr unsigned kIdleSeconds = 10;
// Bounds the memory of scrapers that do not read. Any one page is sent, however large.
constexpr size_t kMaxUnsentBytes = 64 << 20;

}  // namespace

// For the daemon's thread alone.
class MetricsServer::Handler {
 public:
  explicit Handler(const Metrics& metrics) : metrics_(metrics) {}

  static MHD_Result OnRequest(void* handler, MHD_Connection* connection, const char* path,
                              const char* /*method*/, const char* /*version*/, const char* /*body*/,
                              size_t* /*body_bytes*/, void** /*state*/) {
    Handler& self = *static_cast<Handler*>(handler);
    if (std::string_view(path) != "/metrics") {
      return self.Send(connection, MHD_HTTP_NOT_FOUND, "the only page is /metrics\n");
    }
    if (self.unsent_bytes_ > kMaxUnsentBytes) {
      return self.Send(connection, MHD_HTTP_SERVICE_UNAVAILABLE,
                       "too many earlier scrapes have not read their replies\n");
    }
    return self.Send(connection, MHD_HTTP_OK, self.metrics_.Page());
  }

 private:
  struct Body {
    std::string text;
    size_t& unsent_bytes;
  };

  static void FreeBody(void* sent) {
    const std::unique_ptr<Body> body(static_cast<Body*>(sent));
    body->unsent_bytes -= body->text.size();
  }

  MHD_Result Send(MHD_Connection* connection, unsigned status, std::string text) {
    unsent_bytes_ += text.size();
    auto* body = new Body{std::move(text), unsent_bytes_};
    MHD_Response* response = MHD_create_response_from_buffer_with_free_callback_cls(
        body->text.size(), body->text.data(), FreeBody, body);
    if (response == nullptr) {
      FreeBody(body);
      return MHD_NO;
    }
    MHD_add_response_header(response, "Content-Type", "text/plain; version=0.0.4; charset=utf-8");
    const MHD_Result queued = MHD_queue_response(connection, status, response);
    MHD_destroy_response(response);
    return queued;
  }

  const Metrics& metrics_;
  size_t unsent_bytes_ = 0;
};

MetricsServer::MetricsServer(const Metrics& metrics)
    : handler_(std::make_unique<Handler>(metrics)) {}

MetricsServer::~MetricsServer() {
  acceptor_.Close();
  if (daemon_ != nullptr) MHD_stop_daemon(daemon_);
}

absl::Status MetricsServer::Start(const std::string& address) {
  EMBAG_RETURN_IF_ERROR(acceptor_.Listen(address));
  daemon_ = MHD_start_daemon(MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC | MHD_USE_NO_LISTEN_SOCKET,
                             0, nullptr, nullptr, Handler::OnRequest, handler_.get(),
                             MHD_OPTION_CONNECTION_TIMEOUT, kIdleSeconds, MHD_OPTION_END);
  if (daemon_ == nullptr) {
    return absl::ResourceExhaustedError("cannot start its thread; check `ulimit -a`");
  }
  acceptor_.Start(Acceptor::Priority::kMonitoring, [this](int socket, int /*listening*/) {
    const sockaddr unnamed{};
    MHD_add_connection(daemon_, socket, &unnamed, sizeof unnamed);  // Closes it on failure.
  });
  return absl::OkStatus();
}

}  // namespace embag
