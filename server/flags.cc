#include "server/flags.h"

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <optional>
#include <span>
#include <string_view>

#include "CLI/CLI.hpp"
#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "common/base/edit_distance.h"
#include "common/base/usable_cpus.h"
#include "fmt/format.h"
#include "server/engine/storage/available_memory.h"

namespace embag {
namespace {

constexpr int kMaxShards = 4096;
constexpr int64_t kLargestSize = int64_t{1} << 50;
constexpr size_t kMostTypos = 2;  // Two letters that have changed places.

// Makes a flag also read EMBAG_<FLAG>.
CLI::Option* FromEnvironment(CLI::Option* flag) {
  const std::string name = absl::StrReplaceAll(flag->get_single_name(), {{"-", "_"}});
  return flag->envname("EMBAG_" + absl::AsciiStrToUpper(name))
      ->multi_option_policy(CLI::MultiOptionPolicy::TakeLast);
}

template <class T>
CLI::Option* AddFlag(CLI::App& app, const std::string& name, T& value, const std::string& help) {
  return FromEnvironment(app.add_option("--" + name, value, help))->capture_default_str();
}

// Unlike CLI::Range, this refuses NaN, and a leading zero, after which CLI11 would read octal.
CLI::Validator Between(double least, double most) {
  const auto check = [=](const std::string& text) {
    double value = 0;
    if (text.size() > 1 && text[0] == '0' && text[1] != '.') return text + " has a leading zero";
    if (absl::SimpleAtod(text, &value) && value >= least && value <= most) return std::string();
    return fmt::format("{} is not a number from {} to {}", text, least, most);
  };
  return {check, ""};
}

CLI::Option* AddSizeFlag(CLI::App& app, const std::string& name, int64_t& value, int64_t least,
                         int64_t most, const std::string& help) {
  return AddFlag(app, name, value, help)
      ->transform(CLI::AsSizeValue(/*kb_is_1000=*/true).description(""))
      ->check(Between(static_cast<double>(least), static_cast<double>(most)))
      ->type_name("SIZE");
}

void AddLimits(CLI::App& app, Flags& flags) {
  app.option_defaults()->group("Limits (a SIZE may end in KB, MiB, GiB...)");
  Limits& limits = flags.limits;
  constexpr int64_t kMessage = Limits::kMaxMessageBytes;
  AddSizeFlag(app, "max-request-bytes", limits.max_request_bytes, 1, kMessage, "Largest request");
  AddSizeFlag(app, "max-reply-bytes", limits.max_reply_bytes, 1, kMessage,
              "Largest total size of a reply's tensors");
  AddSizeFlag(app, "max-read-bytes", limits.max_read_bytes, 1, kLargestSize,
              "Largest total size of the rows that one call reads");
  AddSizeFlag(app, "max-header-bytes", flags.keep.load.header.max_bytes, 1, kMessage,
              "Largest header of a model file");
  AddFlag(app, "max-features", limits.max_features,
          "Most features, reductions or updates in one call")
      ->check(Between(1, 65536));
  AddFlag(app, "max-keys", limits.max_keys, "Most text keys in one call")->check(Between(1, 1e9));
  AddFlag(app, "max-rank", limits.max_rank, "Most dimensions of a table or of indices")
      ->check(Between(1, 32));
}

void AddAccessFlags(CLI::App& app, RpcOptions& rpc) {
  app.option_defaults()->group("Access (the files are read again when they change)");
  const auto add = [&](const std::string& name, std::string& file, const std::string& help) {
    return AddFlag(app, name, file, help)->type_name("FILE");
  };
  auto* cert = add("tls-cert-file", rpc.tls.cert_file, "Serve TLS with this PEM certificate chain");
  auto* key = add("tls-key-file", rpc.tls.key_file, "The certificate's private key")->needs(cert);
  cert->needs(key);
  add("tls-client-ca-file", rpc.tls.client_ca_file,
      "Require a client certificate from these authorities")
      ->needs(cert);
  add("admin-token-file", rpc.admin_token_file,
      "Allow updates from callers with a token in this file");
  add("reader-token-file", rpc.reader_token_file,
      "Require a token in this file, or an admin token, to read");
}

void AddOverloadFlags(CLI::App& app, OverloadOptions& overload) {
  app.option_defaults()->group("Overload");
  AddSizeFlag(app, "max-bytes-in-flight", overload.max_bytes_in_flight, 1, kLargestSize,
              "Memory for the requests and replies of all calls; the default grows with --threads");
  AddFlag(app, "max-queued-calls", overload.max_queued_calls,
          "Most calls that may wait for a thread; the default grows with --threads")
      ->check(Between(1, 1e9));
  AddFlag(app, "unread-reply-seconds", overload.unread_reply_seconds,
          "How long an unread reply may keep memory that another call needs")
      ->check(Between(0, 86400));
}

void AddStoppingFlags(CLI::App& app, RpcOptions& rpc) {
  app.option_defaults()->group("Stopping");
  const auto add = [&](const std::string& name, double& seconds, const std::string& help) {
    AddFlag(app, name, seconds, help)->check(Between(0, 86400));
  };
  add("shutdown-delay-seconds", rpc.shutdown_delay_seconds,
      "How long to keep serving after SIGTERM, while health says NOT_SERVING");
  add("drain-seconds", rpc.drain_seconds, "How long calls in flight may take after that");
  add("max-connection-age-seconds", rpc.max_connection_age_seconds,
      "Ask callers to reconnect after this long; 0 means never");
}

void AddLogFlags(CLI::App& app, Flags& flags) {
  app.option_defaults()->group("Logs");
  AddFlag(app, "log-level", flags.log.level, "The lowest level that is logged")
      ->check(CLI::IsMember({"debug", "info", "warning", "error"}));
  AddFlag(app, "log-format", flags.log.format, "With json, each line is a JSON object")
      ->check(CLI::IsMember({"text", "json"}));
  AddFlag(app, "slow-call-seconds", flags.rpc.slow_call_seconds, "Log calls that take this long")
      ->check(Between(0, 86400));
}

CLI::Option* AddSecondsFlag(CLI::App& app, const std::string& name,
                            std::chrono::duration<double>& value, double least, double most,
                            const std::string& help) {
  const auto set = [&value](double seconds) { value = std::chrono::duration<double>(seconds); };
  return FromEnvironment(app.add_option_function<double>("--" + name, set, help))
      ->check(Between(least, most))
      ->type_name("SECONDS")
      ->default_str(fmt::format("{}", value.count()));
}

// The N of cuda:N, 0 for the other devices, and -1 for what is no device.
int GpuIndex(const std::string& device) {
  if (device == "auto" || device == "cpu" || device == "cuda" || device == "disk") return 0;
  int index = 0;
  return device.starts_with("cuda:") && absl::SimpleAtoi(device.substr(5), &index) ? index : -1;
}

void AddDeviceFlags(CLI::App& app, Flags& flags) {
  AddFlag(app, "device", flags.device, "Where tables live: auto, cpu, cuda, cuda:N or disk")
      ->check([](const std::string& device) {
        return GpuIndex(device) >= 0 ? "" : device + " is not auto, cpu, cuda, cuda:N or disk";
      });
  AddSizeFlag(app, "gpu-memory-limit", flags.gpu.memory_limit_bytes, 0, kLargestSize,
              "GPU memory that tables may take; default: all that is free")
      ->default_str("");
  AddSizeFlag(app, "gpu-slot-bytes", flags.gpu.slot_bytes, Gpu::kMinSlotBytes,
              cuda::Slot::kMaxBytes, "Size of each buffer in which the GPU returns results");
  AddSecondsFlag(app, "gpu-timeout-seconds", flags.gpu.timeout, 0.001, 86400,
                 "After this long on one piece of work, the GPU counts as failed");
}

void AddDiskFlags(CLI::App& app, DiskOptions& disk) {
  app.option_defaults()->group("Tables larger than memory");
  auto* limit =
      AddSizeFlag(app, "host-memory-limit", disk.memory_limit_bytes, 1, kLargestSize,
                  "Memory for rows, indexes and the row cache; tables that do not fit stay on disk")
          ->default_str("");
  AddSizeFlag(app, "row-cache-limit", disk.cache_limit_bytes, 0, kLargestSize,
              "Memory for the row cache; default: all that the tables leave")
      ->default_str("")
      ->needs(limit);
  AddFlag(app, "disk-queue-depth", disk.reader.aio_depth,
          "Most reads in flight on each thread that reads the disk")
      ->check(Between(1, 1024));
  FromEnvironment(
      app.add_flag("--trust-checksums", disk.trusts_checksums,
                   "Skip reading a disk table while loading, if its file has checksums"))
      ->needs(limit);
}

void AddModelFlags(CLI::App& app, Flags& flags, std::string& shard) {
  app.option_defaults()->group("Versions and updates");
  KeepOptions& keep = flags.keep;
  AddSecondsFlag(app, "poll-seconds", keep.poll_interval, 0.001, 86400,
                 "Time between checks for new versions and delta files");
  AddFlag(app, "keep-versions", keep.keep_versions,
          "Versions that stay loaded; a shard's default is 2")
      ->check(Between(1, 1000));
  FromEnvironment(app.add_flag("--allow-missing-tables", keep.allow_missing_tables,
                               "Accept a new version that lacks a table of the one before it"));
  auto* state =
      AddFlag(app, "state-dir", flags.state_dir, "Folder in which UpdateRows stores its rows");
  AddSecondsFlag(app, "keep-updates-seconds", keep.keep_updates, 0, 1e10,
                 "How long --state-dir keeps the updates of a removed version");
  auto* fold = app.add_option("--fold-into", flags.fold_into,
                              "Write the model with its updates to this new file, and exit");
  AddFlag(app, "model-repository", flags.model_repository,
          "Serve each file or folder in DIR as a model, and watch DIR for changes")
      ->type_name("DIR")
      ->excludes(fold);
  AddFlag(app, "shard", shard, "I/N: hold only the rows of shard I of N, counting from 0")
      ->check([](const std::string& text) {
        return ParseShard(text) ? "" : text + " is not I/N, with 0 <= I < N <= 4096";
      })
      ->excludes(state)
      ->excludes(fold);
}

void AddRouterFlags(CLI::App& app, RouterOptions& router) {
  app.option_defaults()->group("Routing");
  auto* route = app.add_option("--route", router.addresses,
                               "Run as a router, without PATH; give it once for each shard, with "
                               "the shard's gRPC target")
                    ->envname("EMBAG_ROUTE")
                    ->delimiter(' ')
                    ->allow_extra_args(false);
  for (const char* other : {"PATH", "--model-repository", "--shard", "--state-dir", "--fold-into"})
    route->excludes(other);
  AddSecondsFlag(app, "route-timeout-seconds", router.timeout, 0.001, 86400,
                 "How long a call without a deadline waits for the shards");
  AddFlag(app, "route-waiting-calls", router.waiting_calls,
          "Calls, beyond --threads, that may wait for shards at once")
      ->check(Between(1, 4096));
  api::TlsOptions& tls = router.tls;
  AddFlag(app, "route-ca-file", tls.ca_file, "Use TLS to the shards, and trust these authorities");
  auto* cert =
      AddFlag(app, "route-cert-file", tls.cert_file, "The client certificate for the shards");
  auto* key = AddFlag(app, "route-key-file", tls.key_file, "Its private key")->needs(cert);
  cert->needs(key);
  AddFlag(app, "route-server-name", tls.server_name,
          "The name in the shards' certificates; default: the host in each target");
  app.add_flag("--route-allow-plaintext-token", router.allow_plaintext_token,
               "Send tokens without TLS even to shards on other machines")
      ->envname("EMBAG_ROUTE_ALLOW_PLAINTEXT_TOKEN");
}

// Whether the flag names a file or folder. An empty value, as from an unset shell variable, must
// not silently turn off tokens, TLS or the state folder.
bool NamesPath(const CLI::Option& flag) {
  const std::string& name = flag.get_single_name();
  return name.ends_with("-file") || name == "state-dir" || name == "fold-into" ||
         name == "model-repository";
}

std::string Suggestion(const CLI::App& app, const std::string& typed) {
  const auto distance = [&](const CLI::Option* flag) {
    const std::string name = "--" + flag->get_single_name();
    const size_t typos = EditDistance(typed, name);
    return typed.size() > 4 && name.starts_with(typed) ? std::min(typos, kMostTypos) : typos;
  };
  const std::vector<const CLI::Option*> flags = app.get_options();
  const CLI::Option* closest = *std::ranges::min_element(flags, {}, distance);
  return distance(closest) > kMostTypos ? "" : "; did you mean " + closest->get_name() + "?";
}

// CLI11 would take the word after `--flag=`, or a flag after `--flag`, for the value.
void CheckWords(const CLI::App& app, std::span<char*> words) {
  for (size_t i = 0; i < words.size() && std::string_view(words[i]) != "--"; ++i) {
    const std::string word = words[i];
    if (!word.starts_with('-') ||
        !absl::ascii_isalpha(word.c_str()[word.starts_with("--") ? 2 : 1]))
      continue;
    const std::string name = word.substr(0, word.find('='));
    const CLI::Option* flag = app.get_option_no_throw(name);
    if (flag == nullptr)
      throw CLI::ValidationError("there is no flag " + name + Suggestion(app, name));
    const std::string_view next = i + 1 < words.size() ? words[i + 1] : "";
    const bool lacks_path =
        NamesPath(*flag) && word == name && (next.empty() || next.starts_with("--"));
    if (lacks_path || word == name + "=") {
      throw CLI::ValidationError(name, "the value is empty; give one, or leave the flag out");
    }
  }
}

// CLI11 ignores an empty or misspelt variable, so the server could start without its tokens or TLS.
void CheckVariables(const CLI::App& app) {
  const std::vector<const CLI::Option*> flags = app.get_options();
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string variable = *entry;
    const std::string name = variable.substr(0, variable.find('='));
    const auto distance = [&](const CLI::Option* flag) {
      return EditDistance(name, flag->get_envname());
    };
    if (!name.starts_with("EMBAG_")) continue;
    for (const CLI::Option* flag : flags) {
      if (flag->get_envname() == name + "_FILE" && flag->count() == 0) {
        throw CLI::ValidationError(fmt::format(
            "there is no variable {0}; did you mean {0}_FILE, with the name of a file?", name));
      }
    }
    const CLI::Option& flag = **std::ranges::min_element(flags, {}, distance);
    if (!NamesPath(flag) || distance(&flag) > kMostTypos) continue;
    if (name != flag.get_envname()) {
      throw CLI::ValidationError("there is no variable " + name + "; did you mean " +
                                 flag.get_envname() + "?");
    }
    if (variable == name + "=" && flag.count() == 0) {
      throw CLI::ValidationError(
          name, "the value is empty; give one for " + flag.get_name() + ", or unset the variable");
    }
  }
}

// Newer releases of CLI11 ignore a variable whose value fails the flag's check.
void RefuseSkippedVariables(CLI::App& app) {
  for (CLI::Option* flag : app.get_options()) {
    const char* value = std::getenv(flag->get_envname().c_str());
    if (flag->count() == 0 && value != nullptr && *value != '\0') {
      flag->add_result(value)->run_callback();
    }
  }
}

// The defaults in OverloadOptions suit a few threads.
void GrowWithThreads(const CLI::App& app, RpcOptions& rpc) {
  OverloadOptions& overload = rpc.overload;
  if (app.count("--max-queued-calls") == 0) {
    overload.max_queued_calls = std::max(overload.max_queued_calls, int64_t{256} * rpc.threads);
  }
  if (app.count("--max-bytes-in-flight") == 0) {
    const int64_t grown =
        std::min(rpc.threads * (int64_t{128} << 20), FindAvailableMemory().bytes / 16);
    overload.max_bytes_in_flight = std::max(overload.max_bytes_in_flight, grown);
  }
}

}  // namespace

std::optional<Shard> ParseShard(const std::string& text) {
  const size_t slash = text.find('/');
  Shard shard;
  if (slash == std::string::npos || !absl::SimpleAtoi(text.substr(0, slash), &shard.index) ||
      !absl::SimpleAtoi(text.substr(slash + 1), &shard.count) || shard.index < 0 ||
      shard.index >= shard.count || shard.count > kMaxShards) {
    return std::nullopt;
  }
  return shard;
}

std::variant<Flags, int> ParseFlags(int argc, char** argv) {
  Flags flags;
  flags.rpc.threads = UsableCpus();

  CLI::App app("Serves pooled lookups in embedding tables over gRPC.", "embag-server");
  app.set_version_flag("--version", "embag-server " EMBAG_VERSION);
  app.add_option("PATH", flags.models,
                 "[NAME=]PATH of each model: a .safetensors or .npy file, or a folder of them");
  AddFlag(app, "listen", flags.rpc.listen, "Address for gRPC: HOST:PORT or unix:PATH");
  AddFlag(app, "metrics-listen", flags.metrics_listen,
          "Address for Prometheus metrics: HOST:PORT or none");
  AddFlag(app, "health-listen", flags.rpc.health_listen,
          "HOST:PORT of a plaintext port that serves only gRPC health checks");
  AddFlag(app, "threads", flags.rpc.threads, "Threads that answer calls")->check(Between(1, 4096));
  AddFlag(app, "threads-per-group", flags.rpc.threads_per_group,
          "Threads that share one queue of connections")
      ->check(Between(1, 4096));
  AddDeviceFlags(app, flags);
  DiskOptions disk;
  AddDiskFlags(app, disk);
  std::string shard;
  AddModelFlags(app, flags, shard);
  AddRouterFlags(app, flags.router);
  AddAccessFlags(app, flags.rpc);
  AddOverloadFlags(app, flags.rpc.overload);
  AddStoppingFlags(app, flags.rpc);
  AddLogFlags(app, flags);
  AddLimits(app, flags);
  try {
    CheckWords(app, std::span(argv, argc).subspan(1));
    app.parse(argc, argv);
    CheckVariables(app);
    RefuseSkippedVariables(app);
    const auto routes = std::ssize(flags.router.addresses);
    if (flags.models.empty() && flags.model_repository.empty() && routes == 0)
      throw CLI::RequiredError("PATH");
    if (flags.device == "disk" && disk.memory_limit_bytes == 0)
      throw CLI::RequiresError("--device=disk", "--host-memory-limit");
    if (routes > kMaxShards) throw CLI::ValidationError("--route", "there are over 4096 shards");
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::Error& error) {
    const std::string mistake = absl::Utf8SafeCHexEscape(error.what());
    fmt::print(stderr, "embag-server: {}{}\n", mistake,
               mistake.ends_with('?') ? "" : "; see --help");
    return 2;
  }
  GrowWithThreads(app, flags.rpc);
  flags.keep.load.header.max_rank = flags.limits.max_rank;
  flags.keep.load.shard = ParseShard(shard);
  // A router needs a version that all shards hold, also while they swap at different moments.
  if (flags.keep.load.shard && app.count("--keep-versions") == 0) flags.keep.keep_versions = 2;
  flags.rpc.is_shard = flags.keep.load.shard.has_value();
  if (flags.rpc.is_shard) flags.limits = flags.limits.ForShard();
  flags.router.poll_interval = flags.keep.poll_interval;
  flags.router.token_file = flags.rpc.reader_token_file;
  flags.router.threads = flags.rpc.threads;
  flags.router.max_queued_calls = flags.rpc.overload.max_queued_calls;
  disk.takes_all_tables = flags.device == "disk";
  disk.streaming_threads = std::max(flags.rpc.threads / 2, 2);
  disk.reader.aio_threads = std::clamp(flags.rpc.threads / 4, 1, 8);
  disk.waiting = {flags.rpc.overload.max_queued_calls, flags.rpc.overload.max_bytes_in_flight / 4};
  if (disk.memory_limit_bytes != 0) flags.disk = disk;
  flags.gpu.index = GpuIndex(flags.device);
  flags.gpu.placement = flags.device == "auto" ? PlacementPolicy::kFill : PlacementPolicy::kAll;
  return flags;
}

}  // namespace embag
