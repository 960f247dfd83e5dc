// The server's Prometheus metrics; docs/reference/metrics.md lists them. Labels come only from the
// server's own methods and from loaded models, so nothing that a caller sends can create a series.
// A call counts in its thread's own memory, and a scrape takes no lock that a call holds.
#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <ostream>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "common/base/counter.h"
#include "prometheus/gauge.h"
#include "prometheus/registry.h"
#include "server/engine/model/call_record.h"
#include "server/engine/model/model_status.h"

namespace embag {

class Gpu;
struct Disk;

// The series of one gRPC method. Thread-safe.
class MethodMetrics {
 public:
  explicit MethodMetrics(std::string method) : method_(std::move(method)) {}

  void Arrived() { in_flight_.Begin(); }
  // Counts the call for its model too. Its last stage has ended.
  void Answered(absl::StatusCode code, const CallRecord& call);
  // The reply has been sent, or the caller has gone.
  void Left() { in_flight_.End(); }

  int64_t in_flight() const { return in_flight_.Count(); }

 private:
  friend class Metrics;

  const std::string method_;
  InFlightCounter in_flight_;
  DurationHistogram times_;
  CallsByStatus calls_;
  Counter unknown_model_calls_;
};

// The series that tell of overload. Thread-safe.
struct LoadMetrics {
  Counter bytes_in_flight;
  Counter shed_for_memory;
  Counter shed_for_queue;
  Counter shed_for_deadline;
  Counter shed_unread;
};

// Only a server with TLS has this gauge.
prometheus::Gauge& CertificateExpiryGauge(prometheus::Registry& registry);

// Thread-safe, apart from AddMethod.
class Metrics {
 public:
  // `gpu` and `disk` may be null, and must outlive the metrics. The metrics must outlive the GPU's
  // last call.
  Metrics(std::function<ModelList()> list_models, Gpu* gpu, const Disk* disk = nullptr);

  // Call it before the first scrape.
  MethodMetrics& AddMethod(const std::string& name) { return methods_.emplace_back(name); }
  LoadMetrics& load() { return load_; }
  // For series that an ordinary call does not change.
  prometheus::Registry& registry() { return registry_; }

  // Every series, in Prometheus's text format.
  std::string Page() const;

 private:
  void WriteMethods(std::ostream& page) const;
  void WriteGpu(std::ostream& page) const;

  const std::function<ModelList()> list_models_;
  Gpu* const gpu_;
  const Disk* const disk_;
  std::deque<MethodMetrics> methods_;
  LoadMetrics load_;
  DurationHistogram gpu_waits_;
  Histogram gpu_batch_calls_;
  prometheus::Registry registry_;
};

}  // namespace embag
