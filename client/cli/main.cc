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

void DeclareJson(Arguments& add, bool& json) {
  add.Flag("--json", json, "Print JSON, with every value in full");
}

void DeclareModel(Arguments& add, std::string& model, uint64_t& version) {
  add.Text("--model", model, "The model's name; needed if the server has more than one model");
  add.Integer("--version", version, 0, INT64_MAX, "The model's version; default: the current one");
}

void DeclareQuery(Arguments& add, QueryOptions& options) {
  add.Text("table", options.table, "The table's name, as `embag models` lists it");
  DeclareModel(add, options.model, options.version);
  DeclareJson(add, options.json);
}

void Declare(Arguments& add, ModelsOptions& options) { DeclareJson(add, options.json); }

void Declare(Arguments& add, LookupOptions& options) {
  DeclareQuery(add, options);
  add.Flag("--feature", options.is_feature, "The first argument names a feature, not a table");
  add.Flag("--text", options.text_keys, "The bags hold text keys, as in cat,dog fish");
  add.Bags("bags", options.bags, options.text_keys,
           "One argument per bag of ids, as in 1,2,3 4,5; write - for an empty bag");
  add.Choice("--pooling", options.pooling, kAllPoolings,
             "How to combine a bag's rows; default: the table's pooling, else sum");
  add.List("--weights", "X,X...", options.weights, ParseFloat,
           "One weight per id, in order across all bags");
  add.Parsed("--padding-id", "N", options.padding_id, ParseId, "Leave this id out of every bag");
  add.Choice("--on-missing", options.on_missing, kAllOnMissing,
             "What to do with an id that is not in the table");
  add.Flag("--normalize", options.normalize, "Scale each result to unit length");
  CLI::Option* sequence =
      add.Integer("--sequence", options.sequence.length, 1, UINT32_MAX,
                  "Cut each bag to N ids; with pooling none, also pad it to N rows");
  add.Flag("--keep-last", options.sequence.keep_last,
           "Keep the last N ids of a long bag, not the first N")
      ->needs(sequence);
  add.Flag("--pad-front", options.sequence.pad_front,
           "Put the padding before a short bag's rows, not after them")
      ->needs(sequence);
  add.Choice("--output-dtype", options.output_dtype, kFloatTypes, "The type of the result");
  add.Flag("--list-missing", options.list_missing, "Also print the ids that are not in the table");
  add.Integer("--min-revision", options.min_revision, 0, INT64_MAX,
              "Fail if --version has not yet reached this revision");
}

void DeclareRanking(Arguments& add, RankOptions& options) {
  DeclareQuery(add, options);
  add.Flag("--text", options.text_keys, "Rows are given by text key, not by id");
  add.Integer("--top-k", options.top_k, 1, UINT32_MAX,
              "Print the best N; default: " + std::to_string(kDefaultTopK) + ", or all candidates");
  add.NonEmpty("--bias-table", "NAME", options.bias_table,
               "A table of width 1, whose value is added to each row's score");
  add.Integer("--min-revision", options.min_revision, 0, INT64_MAX,
              "Fail if --version has not yet reached this revision");
}

void Declare(Arguments& add, ScoreOptions& options) {
  DeclareRanking(add, options);
  add.Flag("--text-query", options.text_query, "--query and --feature hold text keys");
  const auto parse_bags = [&](const auto& bags) {
    return ParseQueryBags(bags, options.text_query);
  };
  add.Rest("--query", "TABLE=N,N...", options.tables, parse_bags,
           "Pool this bag and add it to the query; may be repeated")
      ->allow_extra_args(false);
  add.Rest("--feature", "NAME=N,N...", options.features, parse_bags,
           "Like --query, for a named feature")
      ->allow_extra_args(false);
  add.List("--vector", "X,X...", options.vector, ParseFloat, "Add this vector to the query");
  add.Bag("--candidates", "N,N...", options.candidates, options.text_keys,
          "Score only these rows; default: every row");
  add.Bag("--exclude", "N,N...", options.exclude, options.text_keys,
          "Leave these rows out of the results");
  add.Choice("--metric", options.metric, kAllMetrics, "How to score a row; default: dot");
  add.Choice("--on-missing", options.on_missing, kAllOnMissing,
             "What to do with a candidate that is not in the table");
}

void Declare(Arguments& add, SimilarOptions& options) {
  DeclareRanking(add, options);
  add.Bags("rows", options.bags, options.text_keys,
           "One argument per search; a list such as 1,2,3 searches near the mean of those rows");
  add.Choice("--metric", options.metric, kAllMetrics, "How to score a row; default: cosine");
}

void Declare(Arguments& add, GatherOptions& options) {
  DeclareQuery(add, options);
  add.Integers("indices", options.indices,
               "The indices, as in 0,5,-1; a negative index counts from the end");
  add.Integer("--axis", options.axis, INT32_MIN, INT32_MAX, "The axis to index; default: 0");
  CLI::Option* shape =
      add.Integers("--shape", options.shape, "The shape of the indices; default: a flat list");
  add.Flag("--scalar", options.scalar, "Take one index, and drop the axis")->excludes(shape);
}

void Declare(Arguments& add, GatherNDOptions& options) {
  DeclareQuery(add, options);
  add.Rest("coordinates", "N,N...", options.coordinates, ParseRagged,
           "One argument per tuple of indices, as in 0,1 2,3");
  add.Integers("--shape", options.shape,
               "The shape of the indices; default: [number of tuples, tuple length]");
  add.Integer("--batch-dims", options.batch_dims, 0, INT32_MAX,
              "How many leading dimensions the table and the indices share; default: 0");
}

void Declare(Arguments& add, ReduceOptions& options) {
  DeclareQuery(add, options);
  const auto parse_one = [](std::string_view text) { return ParseChoice(text, kAllReductions); };
  add.List("reductions", "NAME,NAME...", options.reductions, parse_one,
           "Any of: " + JoinNames(kAllReductions));
  add.Integer("--axis", options.axis, INT32_MIN, INT32_MAX,
              "The axis to reduce; default: the last");
  CLI::Option* rows =
      add.List("--rows", "N,N...", options.rows, ParseId, "Reduce only the rows with these ids");
  const auto parse_keys = [](const std::string& text) {
    return ParseBags({text}, /*text_keys=*/true);
  };
  add.Parsed("--keys", "TEXT,TEXT...", options.keys, parse_keys,
             "Reduce only the rows with these text keys")
      ->excludes(rows);
}

void Declare(Arguments& add, UpdateOptions& options) {
  DeclareQuery(add, options);
  add.Flag("--text", options.text_keys, "Rows are given by text key, as in cat=0.5,1.5");
  const auto parse_rows = [&](const auto& rows) {
    return ParseAssignments(rows, options.text_keys);
  };
  add.Rest("rows", "ID=X,X...", options.rows, parse_rows,
           "One argument per row to set, as in 7=0.5,1.5")
      ->required(false);
  add.Bag("--erase", "ID,ID...", options.erase, options.text_keys,
          "Erase these rows, before any row is set");
  CLI::Option* ids = add.NonEmpty("--ids-file", "FILE", options.ids_file,
                                  "A .npy file with the ids of rows to set");
  ids->needs(add.NonEmpty("--rows-file", "FILE", options.rows_file,
                          "A .npy file with the values of those rows")
                 ->needs(ids));
  add.Integer("--if-revision", options.if_revision, 0, INT64_MAX,
              "Fail unless the version is at exactly this revision");
}

void Declare(Arguments& add, HealthOptions& options) {
  add.Text("--service", options.service,
           "The service to check, such as liveness; default: the whole server");
  add.Seconds("--wait", options.wait, 0, "Keep trying for this long");
  DeclareJson(add, options.json);
}

void Declare(Arguments& add, WaitOptions& options) {
  add.Text("model", options.model, "The model's name; the model need not be loaded yet");
  CLI::Option* version =
      add.Integer("--version", options.version, 1, INT64_MAX, "Wait until this version is loaded");
  add.Integer("--revision", options.revision, 0, INT64_MAX,
              "Also wait until the version has reached this revision")
      ->needs(version);
  add.Flag("--current", options.current, "Also wait until the version is the current one")
      ->needs(version);
}

void Declare(Arguments& add, SynthOptions& options) {
  add.Text("out", options.path, "The .safetensors file to write");
  add.Integer("--max-rows", options.max_rows, 1, INT64_MAX,
              "The most rows in each table; 100000 makes a 0.47 GB file")
      ->required();
  add.Choice("--dtype", options.layout.dtype, kNumericTypes,
             "The type of the values; default: float32");
  add.Choice("--encoding", options.layout.encoding, kAllEncodings,
             "How rows are stored; default: plain");
  add.Integer("--width", options.layout.width, 1, kMaxSynthWidth, "The number of columns")
      ->default_val(options.layout.width);
  add.Integer("--seed", options.seed, 0, INT64_MAX, "The seed for the random values; default: 0");
}

void Declare(Arguments& add, BenchOptions& options) {
  TrafficOptions& traffic = options.traffic;
  DeclareModel(add, traffic.model, traffic.version);
  CLI::Option* tables = add.Text("--table", options.tables,
                                 "A table to look up; may be repeated; default: all tables");
  add.NonEmpty("--traffic", "FILE", options.traffic_path,
               "A JSON file that describes each feature, as in\n"
               R"({"features": [{"table": "item", "bags": 100, "bag_size": 1}]})")
      ->excludes(tables);
  add.Integer(
      "--batch", options.batch, 1, kMaxIdsPerRequest,
      "Samples per call; default: " + std::to_string(kDefaultBatch) + ", or 1 with --traffic");
  add.Integer("--bag-size", traffic.bag_size, 1, kMaxIdsPerRequest,
              "Ids per bag; default: " + std::to_string(kDefaultBagSize) +
                  ", or the DLRM-DCNv2 sizes for a model from `embag synth`");
  add.Number("--zipf", traffic.zipf_exponent, kMinZipfExponent, kMaxZipfExponent,
             "Draw ids by Zipf's law with this exponent, not uniformly");
  add.Number("--miss-rate", traffic.miss_rate, 0, 1,
             "The fraction of ids that are not in the tables; default: 0");
  add.Choice("--pooling", traffic.pooling, kAllPoolings,
             "How to combine a bag's rows; default: each table's pooling, else sum");
  add.Choice("--output-dtype", traffic.output_dtype, kFloatTypes, "The type of the results");
  add.Integer("--seed", traffic.seed, 0, INT64_MAX, "The seed for the random ids; default: 0");

  LoadOptions& load = options.load;
  add.Seconds("--duration", load.duration, kShortestSeconds, "How long to measure");
  add.Seconds("--warm-up", load.warm_up, 0, "How long to send calls before measuring");
  add.Number("--rate", load.rate, 0.001, 1e6,
             "Calls per second; default: send each call when an earlier one ends");
  add.Flag("--stream", options.stream,
           "Send lookups over LookupStream instead of as separate calls");
  add.Integer("--concurrency", options.concurrency, 1, 100'000,
              "The most calls in flight; default: " + std::to_string(kClosedLoopConcurrency) +
                  ", or " + std::to_string(kFixedRateConcurrency) + " with --rate, or " +
                  std::to_string(kFixedRateStreams) + " with both --rate and --stream");
  add.Integer("--connections", options.connections, 1, kMostThreadsOrSockets,
              "Connections to each server")
      ->default_val(options.connections);
  CLI::Option* write =
      add.NonEmpty("--write-requests", "FILE", options.requests_path,
                   "Write the requests as a data file for ghz, instead of measuring");
  add.Integer("--requests", options.requests, 1, 1'000'000, "How many requests to write")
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
  add.Text("--address", connection.address, "The server's address: HOST:PORT or unix:PATH")
      ->envname("EMBAG_ADDRESS")
      ->capture_default_str();
  add.Seconds("--timeout", connection.timeout, kShortestSeconds,
              "The time limit for each call\nFor `wait` it limits the whole command, and is 600 "
              "unless given");
  add.Flag("--tls", connection.use_tls, "Use TLS; each of the next four options implies this")
      ->envname("EMBAG_TLS");
  client::TlsOptions& tls = connection.tls;
  add.NonEmpty("--ca-file", "FILE", tls.ca_file,
               "The CA certificates to trust; default: the system's")
      ->envname("EMBAG_CA_FILE");
  add.NonEmpty("--cert-file", "FILE", tls.cert_file, "The client's certificate, for mutual TLS")
      ->envname("EMBAG_CERT_FILE");
  add.NonEmpty("--key-file", "FILE", tls.key_file, "The private key for --cert-file")
      ->envname("EMBAG_KEY_FILE");
  add.NonEmpty("--server-name", "NAME", tls.server_name,
               "The name in the server's certificate, if it is not HOST")
      ->envname("EMBAG_SERVER_NAME");
  add.NonEmpty("--token-file", "FILE", connection.token_file,
               "A file with the reader token or the admin token")
      ->envname("EMBAG_TOKEN_FILE");
  add.Flag("--allow-plaintext-token", connection.allow_plaintext_token,
           "Allow sending the token to another machine without TLS")
      ->envname("EMBAG_ALLOW_PLAINTEXT_TOKEN");
}

void DeclareCommands(CLI::App& app, Connection& connection, Action& action) {
  app.set_version_flag("--version", "embag " EMBAG_VERSION,
                       "With no command, print the version of embag");
  app.require_subcommand(0, 1)->fallthrough();
  app.footer("The options that `embag help` lists may come before or after the command.");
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
      throw CLI::ValidationError(
          command.name,
          "this command works on files and not on a server, so no option may precede it");
    });
  }
  app.add_subcommand("help", "Show this help, or the options of one command");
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
