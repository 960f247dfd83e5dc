#include "client/cli/bench.h"

#include <malloc.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <deque>
#include <string>
#include <utility>
#include <vector>

#include "client/cli/print.h"
#include "client/cli/request_file.h"
#include "client/cli/traffic_file.h"
#include "common/base/annotate.h"
#include "common/base/quote.h"
#include "common/base/small_file.h"
#include "embag/kernels/status_macros.h"
#include "fmt/format.h"
#include "fmt/ranges.h"
#include "nlohmann/json.hpp"

namespace embag::cli {
namespace {

constexpr std::pair<const char*, int> kQuantiles[] = {
    {"p50", 500}, {"p99", 990}, {"p99.9", 999}, {"max", 1000}};

// By default malloc hands each large reply's pages back, and the next call faults them in again.
void KeepFreedMemory() {
  mallopt(M_MMAP_THRESHOLD, 32 << 20);  // The highest that glibc takes.
  mallopt(M_TRIM_THRESHOLD, 256 << 20);
}

int Concurrency(const BenchOptions& options) {
  if (options.concurrency) return *options.concurrency;
  if (!options.load.rate) return kClosedLoopConcurrency;
  return options.stream ? kFixedRateStreams : kFixedRateConcurrency;
}

// Whether each call in flight has its own thread, which waits for it. Without --stream, that is so
// in a closed loop, while a fixed rate uses asynchronous calls. With --stream, it is so at a fixed
// rate, while a closed loop sends its calls ahead.
bool AwaitsEachCall(const BenchOptions& options) {
  return options.load.rate.has_value() == options.stream;
}

int Threads(const BenchOptions& options) {
  const int in_flight = Concurrency(options);
  return AwaitsEachCall(options) ? in_flight : std::min(options.connections, in_flight);
}

absl::StatusOr<uint64_t> VersionOf(const absl::StatusOr<client::LookupResult>& result) {
  if (!result.ok()) return result.status();
  return result->version;
}

// Makes a benchmark's lookups in the way that its options ask for.
class Sender {
 public:
  Sender(const client::Client& client, const RequestPool& pool, const BenchOptions& options)
      : client_(client), pool_(pool), options_(options) {}

  // Opens every stream or connection with one trial call. If the server rejects that, the run ends
  // before it starts.
  absl::Status Connect() {
    const client::LookupRequest trial = pool_[pool_.size() - 1];
    for (int i = 0; i < (options_.stream ? Threads(options_) : options_.connections); ++i) {
      if (options_.stream) streams_.push_back({client_.OpenLookupStream()});
      EMBAG_RETURN_IF_ERROR(
          (options_.stream ? streams_.back().calls.Lookup(trial) : client_.Lookup(trial)).status());
    }
    return absl::OkStatus();
  }

  void Start(DueCall call) {
    const client::LookupRequest request = pool_[call.index];
    if (options_.stream && !AwaitsEachCall(options_)) return SendAhead(request, std::move(call));
    auto done = [done = std::move(call.done)](const auto& result) { done(VersionOf(result)); };
    if (!AwaitsEachCall(options_)) {
      client_.LookupAsync(request, std::move(done), {.timeout = call.timeout});
    } else if (options_.stream) {
      done(streams_[call.thread].calls.Lookup(request, call.timeout));
    } else {
      done(client_.Lookup(request, {.timeout = call.timeout}));
    }
  }

  void Finish(int thread) {
    if (options_.stream) ReceiveDownTo(0, streams_[thread]);
  }

 private:
  struct Stream {
    client::LookupStream calls;
    std::deque<DueCall> unanswered;
  };

  void SendAhead(const client::LookupRequest& request, DueCall call) {
    Stream& stream = streams_[call.thread];
    if (const absl::Status sent = stream.calls.Send(request); !sent.ok()) return call.done(sent);
    stream.unanswered.push_back(std::move(call));
    ReceiveDownTo(Concurrency(options_) / Threads(options_) - 1, stream);
  }

  static void ReceiveDownTo(size_t calls, Stream& stream) {
    for (; stream.unanswered.size() > calls; stream.unanswered.pop_front()) {
      stream.unanswered.front().done(VersionOf(stream.calls.Receive()));
    }
  }

  const client::Client& client_;
  const RequestPool& pool_;
  const BenchOptions& options_;
  std::deque<Stream> streams_;  // One for each thread.
};

int64_t FailedCalls(const LoadReport& report) {
  int64_t failed = 0;
  for (const auto& [code, count] : report.failures) failed += count;
  return failed;
}

double CallsPerSecond(const LoadReport& report) {
  return static_cast<double>(report.latencies.count()) / absl::ToDoubleSeconds(report.elapsed);
}

double QuantileMilliseconds(const LoadReport& report, int per_mille) {
  return absl::ToDoubleMilliseconds(report.latencies.Quantile(per_mille));
}

void PrintPlan(const BenchOptions& options, const RequestPool& pool) {
  const std::optional<double>& zipf = options.traffic.zipf_exponent;
  const std::optional<double>& rate = options.load.rate;
  std::string kind = zipf ? fmt::format("Zipf({}) ", *zipf) : "uniform ";
  if (!options.traffic_path.empty()) kind.clear();  // Each feature may have its own.
  fmt::print("traffic     {}: {} features, batch {}, {:.0f} {}ids a call\n",
             Printable(pool.model()), pool.features(), options.traffic.batch,
             pool.ids_per_request(), kind);
  fmt::print("load        {}, concurrency {}, connections {}{}\n",
             rate ? fmt::format("{} calls/s", *rate) : "closed loop", Concurrency(options),
             options.connections, options.stream ? ", streamed" : "");
  std::fflush(stdout);
}

void PrintReport(const BenchOptions& options, const RequestPool& pool, const LoadReport& report) {
  fmt::print("calls       {} succeeded and {} failed in {:.2f} s\n", report.latencies.count(),
             FailedCalls(report), absl::ToDoubleSeconds(report.elapsed));
  for (const auto& [code, count] : report.failures) {
    fmt::print("failed      {} {}\n", count, absl::StatusCodeToString(code));
  }
  if (report.unsent > 0) {
    fmt::print("unsent      {} of them, held back past --timeout\n", report.unsent);
  }
  if (report.latencies.count() == 0) return;
  const double rate = CallsPerSecond(report);
  fmt::print("throughput  {:.1f} calls/s, {:.0f} samples/s, {:.0f} ids/s\n", rate,
             rate * options.traffic.batch, rate * pool.ids_per_request());
  std::vector<std::string> quantiles;
  for (const auto& [name, per_mille] : kQuantiles) {
    quantiles.push_back(fmt::format("{} {:.3f} ms", name, QuantileMilliseconds(report, per_mille)));
  }
  fmt::print("latency     {}\n", fmt::join(quantiles, ", "));
  std::vector<std::string> versions;
  for (const auto& [version, calls] : report.versions) {
    versions.push_back(fmt::format("{} in {} calls", version, calls));
  }
  fmt::print("versions    {}\n", fmt::join(versions, ", "));
  fmt::print("own CPU     {:.2f} s\n", absl::ToDoubleSeconds(report.cpu));
}

void PrintReportJson(const BenchOptions& options, const RequestPool& pool,
                     const LoadReport& report) {
  using Json = nlohmann::ordered_json;
  Json failures = Json::object();
  for (const auto& [code, count] : report.failures) {
    failures[absl::StatusCodeToString(code)] = count;
  }
  Json versions = Json::object();
  for (const auto& [version, calls] : report.versions) versions[std::to_string(version)] = calls;
  Json latencies;
  if (report.latencies.count() > 0) {
    for (const auto& [name, per_mille] : kQuantiles) {
      latencies[name] = QuantileMilliseconds(report, per_mille);
    }
  }
  const auto or_null = [](std::optional<double> value) { return value ? Json(*value) : Json(); };
  const double rate = CallsPerSecond(report);
  const Json json = {{"model", pool.model()},
                     {"features", pool.features()},
                     {"batch", options.traffic.batch},
                     {"ids_per_call", std::llround(pool.ids_per_request())},
                     {"zipf", or_null(options.traffic.zipf_exponent)},
                     {"rate", or_null(options.load.rate)},
                     {"stream", options.stream},
                     {"concurrency", Concurrency(options)},
                     {"connections", options.connections},
                     {"seconds", absl::ToDoubleSeconds(report.elapsed)},
                     {"succeeded", report.latencies.count()},
                     {"failed", std::move(failures)},
                     {"unsent", report.unsent},
                     {"versions", std::move(versions)},
                     {"cpu_seconds", absl::ToDoubleSeconds(report.cpu)},
                     {"calls_per_second", rate},
                     {"samples_per_second", rate * options.traffic.batch},
                     {"ids_per_second", rate * pool.ids_per_request()},
                     {"latency_ms", std::move(latencies)}};
  fmt::print("{}\n", json.dump(/*indent=*/-1, ' ', /*ensure_ascii=*/true));
}

absl::StatusOr<TrafficOptions> DescribeTraffic(const BenchOptions& options) {
  TrafficOptions traffic = options.traffic;
  traffic.batch = options.batch.value_or(options.traffic_path.empty() ? kDefaultBatch : 1);
  if (!options.requests_path.empty()) traffic.pool_requests = options.requests;
  for (const std::string& table : options.tables) traffic.features.push_back({.table = table});
  if (options.traffic_path.empty()) return traffic;
  const absl::StatusOr<std::string> text = ReadSmallFile(options.traffic_path);
  EMBAG_RETURN_IF_ERROR(Annotate("--traffic " + Quote(options.traffic_path),
                                 text.ok() ? ParseTrafficFile(*text, traffic) : text.status()));
  return traffic;
}

}  // namespace

absl::Status RunBench(const Connection& connection, const BenchOptions& given) {
  BenchOptions options = given;
  EMBAG_ASSIGN_OR_RETURN(options.traffic, DescribeTraffic(given));
  LoadOptions load = options.load;
  load.max_in_flight = Concurrency(options);
  load.threads = Threads(options);
  if (load.threads > kMostThreadsOrSockets) {
    return absl::InvalidArgumentError(
        fmt::format("--concurrency {} is over {}, the limit when each call needs its own thread; "
                    "give exactly one of --rate and --stream to go higher",
                    load.threads, kMostThreadsOrSockets));
  }
  KeepFreedMemory();
  const client::Client client = connection.Open(options.connections);
  EMBAG_ASSIGN_OR_RETURN(const auto models, client.ListModels());
  const TableProbes probes{
      .sample_keys = [&](const auto& request) { return client.SampleKeys(request); },
      .lookup = [&](const auto& request) { return client.Lookup(request); }};
  EMBAG_ASSIGN_OR_RETURN(const RequestPool pool,
                         RequestPool::Generate(models, options.traffic, probes));
  if (!options.requests_path.empty()) {
    // A traffic file can describe a call that the server rejects, and ghz would still exit with 0.
    if (!options.traffic_path.empty()) EMBAG_RETURN_IF_ERROR(client.Lookup(pool[0]).status());
    return WriteRequestFile(pool, options.requests_path);
  }

  Sender sender(client, pool, options);
  EMBAG_RETURN_IF_ERROR(sender.Connect());
  if (!options.json) PrintPlan(options, pool);
  const LoadReport report = RunLoad(
      load, connection.timeout, [&](DueCall call) { sender.Start(std::move(call)); },
      [&](int thread) { sender.Finish(thread); });
  (options.json ? PrintReportJson : PrintReport)(options, pool, report);

  const int64_t failed = FailedCalls(report);
  const int64_t calls = failed + report.latencies.count();
  if (calls == 0) return absl::AbortedError("no call was due after the warm-up; raise --duration");
  if (failed == 0) return absl::OkStatus();
  return absl::AbortedError(fmt::format("{} of {} calls failed, the first with {}", failed, calls,
                                        connection.Explain(report.first_failure).ToString()));
}

}  // namespace embag::cli
