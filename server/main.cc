#include <unistd.h>

#include <memory>
#include <optional>
#include <span>
#include <string_view>

#include "common/base/annotate.h"
#include "common/base/quote.h"
#include "embag/kernels/status_macros.h"
#include "server/engine/query/engine.h"
#include "server/engine/storage/available_memory.h"
#include "server/engine/storage/gpu/gpu.h"
#include "server/engine/update/state_folder.h"
#include "server/engine/versions/fold.h"
#include "server/engine/versions/watcher.h"
#include "server/file_commands.h"
#include "server/flags.h"
#include "server/freed_memory.h"
#include "server/process.h"
#include "server/router/router.h"
#include "server/rpc/rpc_server.h"
#include "server/telemetry/call_log.h"
#include "server/telemetry/load_progress.h"
#include "server/telemetry/metrics.h"
#include "server/telemetry/metrics_server.h"
#include "spdlog/spdlog.h"

namespace embag {
namespace {

// A thread sleeps while its call waits for a slot, and batches form only from calls that wait.
constexpr int kWaitingCallsPerSlot = 8;

// Null if the tables are to stay on the CPU. A failure of the GPU, later, stops the server.
absl::StatusOr<std::unique_ptr<Gpu>> OpenGpu(const Flags& flags, const std::stop_source& stop) {
  if (flags.device == "cpu" || flags.device == "disk") return nullptr;
  GpuOptions options = flags.gpu;
  options.on_failure = [stop] { stop.request_stop(); };
  auto gpu = Gpu::Open(options);
  if (gpu.ok()) {
    spdlog::info("using {}, {}, with {:.1f} MB for tables", (*gpu)->name(), (*gpu)->card(),
                 (*gpu)->memory().limit_bytes() / 1e6);
    return gpu;
  }
  if (flags.device != "auto") return Annotate("--device=" + flags.device, gpu.status());
  // Having none is usual, but one that does not work needs a look.
  const bool has_none = absl::IsFailedPrecondition(gpu.status());
  spdlog::log(has_none ? spdlog::level::info : spdlog::level::warn, "using no GPU: {}",
              std::string(gpu.status().message()));
  return nullptr;
}

// Null without --host-memory-limit.
std::unique_ptr<Disk> OpenDisk(const Flags& flags) {
  if (!flags.disk) return nullptr;
  DiskOptions options = *flags.disk;
  // The cache grows until it reaches the limit, so that must leave memory for calls.
  const AvailableMemory available = FindAvailableMemory();
  const int64_t for_calls = std::min(flags.rpc.overload.max_bytes_in_flight, available.bytes / 8);
  if (options.memory_limit_bytes > available.bytes - for_calls) {
    options.memory_limit_bytes = available.bytes - for_calls;
    spdlog::warn("lowering --host-memory-limit to {} bytes, since only {} are left {}",
                 options.memory_limit_bytes, available.bytes, available.bound);
  }
  return std::make_unique<Disk>(options);
}

// Opens the state folder, if there is one, into `state`.
absl::StatusOr<KeepOptions> PrepareKeeping(const Flags& flags, std::span<const ModelSource> sources,
                                           const std::stop_token& stop,
                                           std::unique_ptr<StateFolder>& state) {
  const auto warn = [](const std::string& line) { spdlog::warn("{}", line); };
  if (!flags.state_dir.empty()) {
    StateFolder::Options options{.warn = warn};
    if (!flags.fold_into.empty()) options.access = StateFolder::Access::kRead;
    for (const ModelSource& source : sources) options.model_names.insert(source.name);
    if (const auto listed = ListRepository(flags.model_repository); listed.ok()) {
      for (const auto& [name, paths] : *listed) options.model_names.insert(name);
    }
    EMBAG_ASSIGN_OR_RETURN(state,
                           Annotate("--state-dir", StateFolder::Open(flags.state_dir, options)));
  }
  KeepOptions keep = flags.keep;
  keep.state = state.get();
  keep.load.stop = stop;
  using enum LoadProgress::Output;
  const auto progress = std::make_shared<LoadProgress>(isatty(STDERR_FILENO) ? kTerminal : kLog);
  keep.load.progress = [progress](int64_t done, int64_t all) { progress->Report(done, all); };
  keep.load.warn = warn;
  keep.inform = [](const std::string& line) { spdlog::info("{}", line); };
  return keep;
}

absl::Status FoldModel(const Flags& flags, const std::stop_token& stop) {
  EMBAG_ASSIGN_OR_RETURN(const auto sources, ParseModelSources(flags.models));
  if (sources.size() != 1) return absl::InvalidArgumentError("--fold-into takes one PATH");
  const std::unique_ptr<Disk> disk = OpenDisk(flags);
  std::unique_ptr<StateFolder> state;
  EMBAG_ASSIGN_OR_RETURN(KeepOptions keep, PrepareKeeping(flags, sources, stop, state));
  keep.load.disk = disk.get();
  return Fold(sources.front(), keep, flags.fold_into);
}

struct Parts {
  explicit Parts(const Flags& flags)
      : threads(flags.rpc.threads), engine(catalog, flags.limits, {.threads = &threads}) {}

  std::unique_ptr<Disk> disk;
  std::unique_ptr<Gpu> gpu;
  std::unique_ptr<StateFolder> state;
  Catalog catalog;
  std::optional<Watcher> watcher;
  ThreadPool threads;
  Engine engine;
  std::optional<Updater> updater;
  std::optional<Metrics> metrics;
  std::optional<Router> router;  // If set, it answers in place of `engine`.
  std::optional<MetricsServer> metrics_server;
  std::unique_ptr<RpcServer> rpc;
};

// Comes before loading, so that a port in use shows at once and probes get an answer.
absl::Status Listen(const Flags& flags, const Backend& backend, Parts& parts) {
  RpcOptions options = flags.rpc;
  if (parts.gpu != nullptr) options.waiting_calls = kWaitingCallsPerSlot * flags.gpu.slots;
  const bool is_sharded = parts.router || flags.keep.load.shard;
  Updater& updater =
      parts.updater.emplace(parts.catalog, parts.state.get(), flags.limits, is_sharded);
  EMBAG_ASSIGN_OR_RETURN(parts.rpc, RpcServer::Start(options, backend, updater, *parts.metrics));
  if (flags.metrics_listen == "none") return absl::OkStatus();
  return Annotate("--metrics-listen " + Quote(flags.metrics_listen),
                  parts.metrics_server.emplace(*parts.metrics).Start(flags.metrics_listen));
}

absl::Status StartEngine(const Flags& flags, const std::stop_source& stop, Parts& parts) {
  EMBAG_ASSIGN_OR_RETURN(const auto sources, ParseModelSources(flags.models));
  EMBAG_ASSIGN_OR_RETURN(parts.gpu, OpenGpu(flags, stop));
  EMBAG_ASSIGN_OR_RETURN(KeepOptions keep,
                         PrepareKeeping(flags, sources, stop.get_token(), parts.state));
  keep.load.gpu = parts.gpu.get();
  parts.disk = OpenDisk(flags);
  keep.load.disk = parts.disk.get();
  keep.on_delta = LogDelta;
  parts.metrics.emplace([&parts] { return parts.engine.ListModels(); }, parts.gpu.get(),
                        parts.disk.get());
  EMBAG_RETURN_IF_ERROR(Listen(flags, parts.engine, parts));

  EMBAG_RETURN_IF_ERROR(
      parts.watcher.emplace(keep, parts.catalog, flags.model_repository).Load(sources));
  parts.watcher->Watch();
  return absl::OkStatus();
}

absl::Status StartRouter(const Flags& flags, const std::stop_token& stop, Parts& parts) {
  parts.metrics.emplace([&parts] { return parts.router->ListModels(); }, nullptr);
  parts.router.emplace(flags.router, flags.limits, *parts.metrics);
  EMBAG_RETURN_IF_ERROR(Listen(flags, *parts.router, parts));
  return parts.router->Start(stop);
}

absl::Status Serve(const Flags& flags, const std::stop_source& stop, Parts& parts) {
  const absl::Status started = flags.router.addresses.empty()
                                   ? StartEngine(flags, stop, parts)
                                   : StartRouter(flags, stop.get_token(), parts);
  if (stop.stop_requested()) return absl::OkStatus();
  EMBAG_RETURN_IF_ERROR(started);
  parts.rpc->SetServing();
  if (parts.metrics_server) {
    spdlog::info("metrics at http://{}/metrics", parts.metrics_server->address());
  }
  if (!flags.rpc.health_listen.empty()) spdlog::info("health at {}", parts.rpc->health_address());
  spdlog::info("thread groups: {}; queue limit: {} calls; memory budget for calls: {:.0f} MB",
               flags.rpc.groups(), flags.rpc.overload.max_queued_calls,
               flags.rpc.overload.max_bytes_in_flight / 1e6);
  spdlog::info("serving at {} with {} threads", parts.rpc->address(), flags.rpc.threads);

  WaitUntilStopped(stop.get_token());
  spdlog::info("stopping");
  return absl::OkStatus();
}

}  // namespace
}  // namespace embag

int main(int argc, char** argv) {
  embag::ConfigureProcess();
  if (argc > 1 && std::string_view(argv[1]) == embag::kFileCommandFlag) {
    return embag::RunFileCommand(std::span(argv, argc).subspan(1));
  }
  const auto parsed = embag::ParseFlags(argc, argv);
  if (const int* exit_status = std::get_if<int>(&parsed)) return *exit_status;
  const auto& flags = std::get<embag::Flags>(parsed);

  const std::stop_source stop = embag::StopOnSignal();
  embag::StartLog(flags.log);
  embag::ManageFreedMemory(flags.rpc.threads);
  embag::Parts parts(flags);
  absl::Status status = flags.fold_into.empty() ? embag::Serve(flags, stop, parts)
                                                : embag::FoldModel(flags, stop.get_token());
  if (parts.rpc == nullptr || parts.rpc->Drain()) {
    if (!embag::Replica::HasAbandonedCalls()) parts.rpc.reset();
  } else {
    spdlog::warn("dropping the calls that are still in flight after --drain-seconds");
  }
  if (parts.gpu != nullptr) {
    status.Update(
        embag::Annotate(parts.gpu->name() + " has failed", parts.gpu->pipeline().failure()));
  }
  if (!status.ok()) fmt::print(stderr, "embag-server: {}\n", std::string(status.message()));
  embag::ExitNow(status.ok() ? 0 : 1);
}
