// The embag command: its arguments, and nothing else.
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "CLI/CLI.hpp"
#include "absl/synchronization/mutex.h"
#include "client/cli/arguments.h"
#include "client/cli/bench.h"
#include "client/cli/command_line.h"
#include "client/cli/connection.h"
#include "client/cli/file_commands.h"
#include "client/cli/id_sampler.h"
#include "client/cli/models.h"
#include "client/cli/print.h"
#include "client/cli/queries.h"
#include "client/cli/score.h"
#include "client/cli/synth.h"
#include "client/cli/update.h"
#include "client/cli/wait.h"
#include "embag/kernels/status_macros.h"

namespace embag::cli {
namespace {

constexpr int kExitFailure = 1;
constexpr int kExitUsage = 2;
constexpr double kShortestSeconds = 0.001;

constexpr DataType kFloatTypes[] = {DataType::kFloat32, DataType::kFloat16, DataType::kBFloat16,
                                    DataType::kFloat64};
constexpr DataType kNumericTypes[] = {DataType::kFloat32, DataType::kFloat16, DataType::kBFloat16,
                                      DataType::kFloat64, DataType::kInt8,    DataType::kInt16,
                                      DataType::kInt32,   DataType::kInt64,   DataType::kUint8,
                                      DataType::kUint16,  DataType::kUint32,  DataType::kUint64};

void DeclareJson(Arguments& add, bool& json) { add.Flag("--json", json, "Print JSON, in full"); }

void DeclareModel(Arguments& add, std::string& model, uint64_t& version) {
  add.Text("--model", model, "Needed if the server has more than one");
  add.Integer("--version", version, 0, INT64_MAX, "Of the model; 0 is the current one");
}

void DeclareQuery(Arguments& add, QueryOptions& options) {
  add.Text("table", options.table, "A name that `embag models` shows");
  DeclareModel(add, options.model, options.version);
  DeclareJson(add, options.json);
}

void Declare(Arguments& add, ModelsOptions& options) { DeclareJson(add, options.json); }

void Declare(Arguments& add, LookupOptions& options) {
  DeclareQuery(add, options);
  add.Flag("--feature", options.is_feature, "The name is a feature's, and not a table's");
  add.Flag("--text", options.text_keys, "The bags hold text keys, as in cat,dog fish");
  add.Bags("bags", options.bags, options.text_keys,
           "An argument for each bag, as in 1,2,3 4,5; - is an empty bag");
  add.Choice("--pooling", options.pooling, kAllPoolings, "Default: the table's, else sum");
  add.List("--weights", "X,X...", options.weights, ParseFloat, "One for each id, across all bags");
  add.Parsed("--padding-id", "N", options.padding_id, ParseId, "An id to leave out");
  add.Choice("--on-missing", options.on_missing, kAllOnMissing, "For ids that the table lacks");
  add.Flag("--normalize", options.normalize, "Scale each result to unit length");
  CLI::Option* sequence = add.Integer("--sequence", options.sequence.length, 1, UINT32_MAX,
                                      "Cut each bag to N ids, and under none pad it to N rows");
  add.Flag("--keep-last", options.sequence.keep_last, "Cut a bag's start, and not its end")
      ->needs(sequence);
  add.Flag("--pad-front", options.sequence.pad_front, "Put the zeros before a bag's rows")
      ->needs(sequence);
  add.Choice("--output-dtype", options.output_dtype, kFloatTypes, "Type of the result");
  add.Flag("--list-missing", options.list_missing, "Also print the ids that the table lacks");
  add.Integer("--min-revision", options.min_revision, 0, INT64_MAX,
              "Fail while --version has taken fewer updates");
}

void DeclareRanking(Arguments& add, RankOptions& options) {
  DeclareQuery(add, options);
  add.Flag("--text", options.text_keys, "The table's rows are named by text keys");
  add.Integer("--top-k", options.top_k, 1, UINT32_MAX,
              "Print the best N; default: " + std::to_string(kDefaultTopK) + ", or all candidates");
  add.NonEmpty("--bias-table", "NAME", options.bias_table, "Of width 1; it is added to the scores");
  add.Integer("--min-revision", options.min_revision, 0, INT64_MAX,
              "Fail while --version stands below this revision");
}

void Declare(Arguments& add, ScoreOptions& options) {
  DeclareRanking(add, options);
  add.Flag("--text-query", options.text_query, "--query and --feature hold text keys");
  const auto parse_bags = [&](const auto& bags) {
    return ParseQueryBags(bags, options.text_query);
  };
  add.Rest("--query", "TABLE=N,N...", options.tables, parse_bags,
           "A bag to pool. It may be repeated, and all parts are added up")
      ->allow_extra_args(false);
  add.Rest("--feature", "NAME=N,N...", options.features, parse_bags, "Likewise, of a named feature")
      ->allow_extra_args(false);
  add.List("--vector", "X,X...", options.vector, ParseFloat, "The query, or one more part of it");
  add.Bag("--candidates", "N,N...", options.candidates, options.text_keys, "Default: every row");
  add.Bag("--exclude", "N,N...", options.exclude, options.text_keys, "Leave these out of the best");
  add.Choice("--metric", options.metric, kAllMetrics, "Default: dot");
  add.Choice("--on-missing", options.on_missing, kAllOnMissing,
             "For candidates that the table lacks");
}

void Declare(Arguments& add, SimilarOptions& options) {
  DeclareRanking(add, options);
  add.Bags("rows", options.bags, options.text_keys,
           "An argument for each search; several rows, as in 1,2,3, stand for their mean");
  add.Choice("--metric", options.metric, kAllMetrics, "Default: cosine");
}

void Declare(Arguments& add, GatherOptions& options) {
  DeclareQuery(add, options);
  add.Integers("indices", options.indices, "As in 0,5,-1; negative ones count from the end");
  add.Integer("--axis", options.axis, INT32_MIN, INT32_MAX, "Default: 0");
  CLI::Option* shape = add.Integers("--shape", options.shape, "Of the indices; default: flat");
  add.Flag("--scalar", options.scalar, "Take one index, and drop the axis")->excludes(shape);
}

void Declare(Arguments& add, GatherNDOptions& options) {
  DeclareQuery(add, options);
  add.Rest("coordinates", "N,N...", options.coordinates, ParseRagged,
           "An argument for each, as in 0,1 2,3");
  add.Integers("--shape", options.shape, "Of all the indices; default: [coordinates, length]");
  add.Integer("--batch-dims", options.batch_dims, 0, INT32_MAX,
              "Leading dimensions that table and indices share");
}

void Declare(Arguments& add, ReduceOptions& options) {
  DeclareQuery(add, options);
  const auto parse_one = [](std::string_view text) { return ParseChoice(text, kAllReductions); };
  add.List("reductions", "NAME,NAME...", options.reductions, parse_one,
           "Any of: " + JoinNames(kAllReductions));
  add.Integer("--axis", options.axis, INT32_MIN, INT32_MAX, "Default: the last");
  CLI::Option* rows = add.List("--rows", "N,N...", options.rows, ParseId, "Reduce only these rows");
  const auto parse_keys = [](const std::string& text) {
    return ParseBags({text}, /*text_keys=*/true);
  };
  add.Parsed("--keys", "TEXT,TEXT...", options.keys, parse_keys, "Or those with these text keys")
      ->excludes(rows);
}

void Declare(Arguments& add, UpdateOptions& options) {
  DeclareQuery(add, options);
  add.Flag("--text", options.text_keys, "Rows are named by text keys, as in cat=0.5,1.5");
  const auto parse_rows = [&](const auto& rows) {
    return ParseAssignments(rows, options.text_keys);
  };
  add.Rest("rows", "ID=X,X...", options.rows, parse_rows, "An argument for each, as in 7=0.5,1.5")
      ->required(false);
  add.Bag("--erase", "ID,ID...", options.erase, options.text_keys,
          "Erase these before setting any");
  CLI::Option* ids = add.NonEmpty("--ids-file", "FILE", options.ids_file, "A .npy vector of ids");
  ids->needs(add.NonEmpty("--rows-file", "FILE", options.rows_file, "A .npy array of their rows")
                 ->needs(ids));
  add.Integer("--if-revision", options.if_revision, 0, INT64_MAX,
              "Fail unless the version stands at this revision");
}

void Declare(Arguments& add, HealthOptions& options) {
  add.Text("--service", options.service, "As in liveness; default: the whole server");
  add.Seconds("--wait", options.wait, 0, "Keep asking for this long");
  DeclareJson(add, options.json);
}

void Declare(Arguments& add, WaitOptions& options) {
  add.Text("model", options.model, "A name that `embag models` shows, or will");
  CLI::Option* version =
      add.Integer("--version", options.version, 1, INT64_MAX, "Wait until this one is loaded");
  add.Integer("--revision", options.revision, 0, INT64_MAX, "And has taken this many updates")
      ->needs(version);
  add.Flag("--current", options.current, "And answers calls that name no version")->needs(version);
}

void Declare(Arguments& add, SynthOptions& options) {
  add.Text("out", options.path, "The .safetensors file to write");
  add.Integer("--max-rows", options.max_rows, 1, INT64_MAX, "Cap each table; 100000 makes 0.47 GB")
      ->required();
  add.Choice("--dtype", options.layout.dtype, kNumericTypes, "Default: float32");
  add.Choice("--encoding", options.layout.encoding, kAllEncodings, "Default: plain");
  add.Integer("--width", options.layout.width, 1, kMaxSynthWidth, "Columns")
      ->default_val(options.layout.width);
  add.Integer("--seed", options.seed, 0, INT64_MAX, "Of the values");
}

void Declare(Arguments& add, BenchOptions& options) {
  TrafficOptions& traffic = options.traffic;
  DeclareModel(add, traffic.model, traffic.version);
  CLI::Option* tables = add.Text("--table", options.tables, "May be repeated; default: all");
  add.NonEmpty("--traffic", "FILE", options.traffic_path,
               "Describes each feature, as in\n"
               R"({"features": [{"table": "item", "bags": 100, "bag_size": 1}]})")
      ->excludes(tables);
  add.Integer(
      "--batch", options.batch, 1, kMaxIdsPerRequest,
      "Samples in a call; default: " + std::to_string(kDefaultBatch) + ", with --traffic 1");
  add.Integer(
      "--bag-size", traffic.bag_size, 1, kMaxIdsPerRequest,
      "Default: the workload's for synth's tables, else " + std::to_string(kDefaultBagSize));
  add.Number("--zipf", traffic.zipf_exponent, kMinZipfExponent, kMaxZipfExponent,
             "Draw ids by Zipf's law with this exponent, not uniformly");
  add.Number("--miss-rate", traffic.miss_rate, 0, 1, "The share of ids that the tables lack");
  add.Choice("--pooling", traffic.pooling, kAllPoolings, "Default: each table's, else sum");
  add.Choice("--output-dtype", traffic.output_dtype, kFloatTypes, "Type of the results");
  add.Integer("--seed", traffic.seed, 0, INT64_MAX, "Of the ids");

  LoadOptions& load = options.load;
  add.Seconds("--duration", load.duration, kShortestSeconds, "How long to measure");
  add.Seconds("--warm-up", load.warm_up, 0, "How long to send before that");
  add.Number("--rate", load.rate, 0.001, 1e6, "Calls per second; default: a closed loop");
  add.Flag("--stream", options.stream, "Send over LookupStream");
  add.Integer("--concurrency", options.concurrency, 1, 100'000,
              "The most calls in flight; default: " + std::to_string(kClosedLoopConcurrency) +
                  ", with --rate " + std::to_string(kFixedRateConcurrency) +
                  ", with --rate and --stream " + std::to_string(kFixedRateStreams));
  add.Integer("--connections", options.connections, 1, kMostThreadsOrSockets, "To each server")
      ->default_val(options.connections);
  CLI::Option* write = add.NonEmpty("--write-requests", "FILE", options.requests_path,
                                    "Measure nothing, but write ghz's data file");
  add.Integer("--requests", options.requests, 1, 1'000'000, "How many to write")
      ->default_str(std::to_string(options.requests))
      ->needs(write);
  DeclareJson(add, options.json);
}

// What the command line asked for.
using Action = std::function<absl::Status(Connection&)>;

template <class Options>
void AddCommand(CLI::App& app, Action& action, const char* name, const char* summary,
                absl::Status (*run)(const Connection&, const Options&)) {
  const auto options = std::make_shared<Options>();
  CLI::App* command = app.add_subcommand(name, summary);
  Arguments add(command);
  Declare(add, *options);
  constexpr bool kConnects = !std::is_same_v<Options, SynthOptions>;
  command->callback([&app, &action, options, run] {
    if (kConnects) RefuseEmptyVariables(app);
    action = [options, run](Connection& connection) {
      if (kConnects) EMBAG_RETURN_IF_ERROR(connection.LoadCredentials());
      return run(connection, *options);
    };
  });
}

void Declare(Arguments& add, Connection& connection) {
  add.Text("--address", connection.address, "HOST:PORT or unix:PATH")
      ->envname("EMBAG_ADDRESS")
      ->capture_default_str();
  add.Seconds("--timeout", connection.timeout, kShortestSeconds,
              "For each call; for `wait`, in all, and 600");
  add.Flag("--tls", connection.use_tls, "Use TLS; each of the next four implies it")
      ->envname("EMBAG_TLS");
  client::TlsOptions& tls = connection.tls;
  add.NonEmpty("--ca-file", "FILE", tls.ca_file, "The authorities to trust; default: the system's")
      ->envname("EMBAG_CA_FILE");
  add.NonEmpty("--cert-file", "FILE", tls.cert_file, "The client's certificate, for mutual TLS")
      ->envname("EMBAG_CERT_FILE");
  add.NonEmpty("--key-file", "FILE", tls.key_file, "Its key")->envname("EMBAG_KEY_FILE");
  add.NonEmpty("--server-name", "NAME", tls.server_name, "In the server's certificate, if not HOST")
      ->envname("EMBAG_SERVER_NAME");
  add.NonEmpty("--token-file", "FILE", connection.token_file, "Holds the reader or the admin token")
      ->envname("EMBAG_TOKEN_FILE");
  add.Flag("--allow-plaintext-token", connection.allow_plaintext_token,
           "Send the token without TLS also beyond this machine")
      ->envname("EMBAG_ALLOW_PLAINTEXT_TOKEN");
}

void DeclareCommands(CLI::App& app, Connection& connection, Action& action) {
  app.set_version_flag("--version", "embag " EMBAG_VERSION, "Alone, prints the version of embag");
  app.require_subcommand(0, 1)->fallthrough();
  app.footer("The options that `embag help` lists may stand before or after the command.");
  Arguments add(&app);
  Declare(add, connection);

  AddCommand(app, action, "models", "List the loaded models and their tables", RunModels);
  AddCommand(app, action, "lookup", "Pool bags of ids into one vector each", RunLookup);
  AddCommand(app, action, "score", "Score candidates, or a whole table, against a query", RunScore);
  AddCommand(app, action, "similar", "Find the rows that are nearest to a row", RunSimilar);
  AddCommand(app, action, "gather", "Take slices of a table along one axis", RunGather);
  AddCommand(app, action, "gather-nd", "Take slices or elements by coordinates", RunGatherND);
  AddCommand(app, action, "reduce", "Reduce a table along one axis", RunReduce);
  AddCommand(app, action, "update", "Set, insert or erase rows of a table", RunUpdate);
  AddCommand(app, action, "health", "Exit with 0 if the server is serving", RunHealth);
  AddCommand(app, action, "wait", "Wait until every replica has a version or a revision", RunWait);
  app.get_subcommand("wait")->preparse_callback(
      [&connection](size_t /*arguments*/) { connection.timeout = kDefaultWait; });
  AddCommand(
      app, action, "synth", "Write a model with the tables of DLRM-DCNv2",
      +[](const Connection&, const SynthOptions& options) { return RunSynth(options); });
  AddCommand(app, action, "bench", "Measure a server's throughput and latency", RunBench);
  for (const FileCommand& command : kFileCommands) {
    app.add_subcommand(command.name, command.summary)->preparse_callback([&command](size_t) {
      throw CLI::ValidationError(command.name, "it works on files, so no option may precede it");
    });
  }
  app.add_subcommand("help", "Show this, or with a command, its options");
}

int Fail(int exit_code, const std::string& message) {
  std::fflush(stdout);
  std::fprintf(stderr, "embag: %s\n", Printable(message).c_str());
  return exit_code;
}

int Main(int argc, char** argv) {
  if (const absl::Status status = HandOverFileCommand({argv + 1, argv + argc}); !status.ok()) {
    return Fail(kExitFailure, std::string(status.message()));
  }
  CLI::App app("The client of embag-server, which serves embedding tables.", "embag");
  Connection connection;
  Action action;
  DeclareCommands(app, connection, action);
  try {
    app.parse(PrepareArguments(app, {argv + 1, argv + argc}));
  } catch (const CLI::Success& help_or_version) {
    return app.exit(help_or_version);
  } catch (const CLI::ParseError& error) {
    return Fail(kExitUsage, error.what());
  }
  if (!action) return Fail(kExitUsage, "name a command; `embag help` lists them");
  if (connection.address.empty()) return Fail(kExitUsage, "--address is empty");

  absl::Status status = connection.Explain(action(connection));
  if (std::fflush(stdout) != 0) status.Update(absl::ErrnoToStatus(errno, "cannot print"));
  return status.ok() ? 0 : Fail(kExitFailure, status.ToString());
}

}  // namespace
}  // namespace embag::cli

int main(int argc, char** argv) {
  setenv("GRPC_VERBOSITY", "NONE", /*replace=*/0);  // Its log would repeat our one line of error.
  // Debian's abseil tracks the order of gRPC's locks even in a release build.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  try {
    return embag::cli::Main(argc, argv);
  } catch (const std::exception& error) {  // Out of memory or threads, or stdout is full.
    return embag::cli::Fail(embag::cli::kExitFailure, error.what());
  }
}
