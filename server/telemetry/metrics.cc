#include "server/telemetry/metrics.h"

#include <algorithm>
#include <ctime>
#include <sstream>
#include <utility>

#include "common/base/resident_bytes.h"
#include "server/engine/storage/disk/disk.h"
#include "server/engine/storage/gpu/gpu.h"
#include "server/telemetry/families.h"
#include "server/telemetry/model_metrics.h"

namespace embag {
namespace {

using Type = FamilyWriter::Type;

constexpr int64_t kBatchCalls[] = {1, 2, 4, 8, 16, 32, 64};

void WriteLoad(const LoadMetrics& load, const Disk* disk, std::ostream& page) {
  // A sum that is taken while calls move between threads can be a little off.
  FamilyWriter(page, "embag_bytes_in_flight", Type::Gauge,
               "Memory of the requests that wait or run, and of the replies that are not yet sent.")
      .Add({}, std::max<int64_t>(load.bytes_in_flight.Sum(), 0));
  FamilyWriter shed(page, "embag_shed_total", Type::Counter,
                    "Calls that were dropped because the server was overloaded.");
  shed.Add({{"reason", "memory"}}, load.shed_for_memory.Sum());
  shed.Add({{"reason", "queue"}}, load.shed_for_queue.Sum());
  shed.Add({{"reason", "deadline"}}, load.shed_for_deadline.Sum());
  shed.Add({{"reason", "unread"}}, load.shed_unread.Sum());
  if (disk != nullptr) shed.Add({{"reason", "disk"}}, disk->shed_calls.Sum());
}

void WriteDisk(const Disk& disk, std::ostream& page) {
  const auto write = [&](const char* name, Type type, const char* help, const auto& value) {
    FamilyWriter(page, name, type, help).Add({}, value);
  };
  write("embag_host_memory_limit_bytes", Type::Gauge,
        "Memory that tables and the row cache may take.", disk.memory.limit_bytes());
  write("embag_host_memory_used_bytes", Type::Gauge,
        "Memory that tables take of the limit, without the row cache.", disk.memory.used_bytes());
  write("embag_row_cache_bytes", Type::Gauge, "Memory that the row cache takes.",
        disk.cache.used_bytes());
  write("embag_row_cache_rows", Type::Gauge, "Rows in the row cache.", disk.cache.rows());
  write("embag_disk_waiting_calls", Type::Gauge, "Calls that wait for the disk.",
        disk.waiting.calls());
  const DiskReader::Totals& totals = disk.reader.totals();
  int64_t reads = 0;
  for (size_t i = 0; i < totals.read_times.buckets(); ++i) reads += totals.read_times.Count(i);
  write("embag_disk_reads_total", Type::Counter, "Reads of rows from disk.", reads);
  write("embag_disk_read_bytes_total", Type::Counter, "Bytes that were read from disk for rows.",
        totals.bytes.Sum());
  write("embag_disk_read_failures_total", Type::Counter,
        "Reads that failed, hung or found the file changed.", totals.failures.Sum());
  write("embag_disk_read_duration_seconds", Type::Histogram,
        "Time from starting a disk read to taking its result.", totals.read_times);
}

void WriteProcess(std::ostream& page) {
  FamilyWriter(page, "process_cpu_seconds_total", Type::Counter, "User and system CPU time.")
      .Add({}, static_cast<double>(std::clock()) / CLOCKS_PER_SEC);
  FamilyWriter(page, "process_resident_memory_bytes", Type::Gauge, "Resident memory.")
      .Add({}, ResidentBytes());
}

}  // namespace

void MethodMetrics::Answered(absl::StatusCode code, const CallRecord& call) {
  calls_[static_cast<size_t>(code)].Add(1);
  times_.Observe(call.time);
  if (call.model == nullptr) {
    if (code == absl::StatusCode::kNotFound) unknown_model_calls_.Add(1);
  } else if (call.unloaded_version != 0) {
    call.model->unloaded_version_calls().Add(1);
  } else {
    VersionUsage& usage = call.model->usage();
    usage.calls[static_cast<size_t>(code)].Add(1);
    const bool is_lookup = call.kind == CallRecord::Kind::kLookup;
    (is_lookup ? usage.lookup_times : usage.other_times).Observe(call.time);
  }
}

prometheus::Gauge& CertificateExpiryGauge(prometheus::Registry& registry) {
  return prometheus::BuildGauge()
      .Name("embag_tls_certificate_expiry_timestamp_seconds")
      .Help("When the certificate in use expires.")
      .Register(registry)
      .Add({});
}

Metrics::Metrics(std::function<ModelList()> list_models, Gpu* gpu, const Disk* disk)
    : list_models_(std::move(list_models)), gpu_(gpu), disk_(disk), gpu_batch_calls_(kBatchCalls) {
  if (gpu == nullptr) return;
  gpu->pipeline().SetObserver(
      {.call_waited = [this](auto time) { gpu_waits_.Observe(time); },
       .batch_started = [this](int64_t calls) { gpu_batch_calls_.Observe(calls); }});
}

std::string Metrics::Page() const {
  std::ostringstream page;
  WriteMethods(page);
  WriteLoad(load_, disk_, page);
  prometheus::TextSerializer().Serialize(page, registry_.Collect());
  WriteModels(list_models_(), page);
  if (gpu_ != nullptr) WriteGpu(page);
  if (disk_ != nullptr) WriteDisk(*disk_, page);
  WriteProcess(page);
  return std::move(page).str();
}

void Metrics::WriteMethods(std::ostream& page) const {
  FamilyWriter in_flight(page, "embag_requests_in_flight", Type::Gauge,
                         "Calls that have arrived and whose reply has not yet been sent.");
  FamilyWriter durations(page, "embag_request_duration_seconds", Type::Histogram,
                         "Time from reading a call to handing its reply to gRPC.");
  FamilyWriter calls(page, "embag_requests_total", Type::Counter,
                     "Answered calls, by gRPC status.");
  int64_t unknown_model_calls = 0;
  for (const MethodMetrics& method : methods_) {
    const MetricLabels labels = {{"method", method.method_}};
    in_flight.Add(labels, method.in_flight());
    durations.Add(labels, method.times_);
    calls.Add(labels, method.calls_);
    unknown_model_calls += method.unknown_model_calls_.Sum();
  }
  FamilyWriter(page, "embag_unknown_model_requests_total", Type::Counter,
               "Calls for a model that the server does not have.")
      .Add({}, unknown_model_calls);
}

void Metrics::WriteGpu(std::ostream& page) const {
  FamilyWriter(page, "embag_gpu_memory_used_bytes", Type::Gauge, "GPU memory that tables take.")
      .Add({}, gpu_->memory().used_bytes());
  FamilyWriter(page, "embag_gpu_memory_limit_bytes", Type::Gauge,
               "GPU memory that tables may take.")
      .Add({}, gpu_->memory().limit_bytes());
  FamilyWriter(page, "embag_gpu_queue_seconds", Type::Histogram,
               "How long a call waited for a slot on the GPU.")
      .Add({}, gpu_waits_);
  FamilyWriter(page, "embag_gpu_batch_calls", Type::Histogram,
               "Calls that ran on the GPU as one batch.")
      .Add({}, gpu_batch_calls_);
}

}  // namespace embag
