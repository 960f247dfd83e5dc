#include "client/cli/score.h"

#include <deque>

#include "client/cli/print.h"
#include "fmt/format.h"
#include "fmt/ranges.h"
#include "nlohmann/json.hpp"

namespace embag::cli {
namespace {

client::ScoreRequest RankRequest(const RankOptions& options, Metric usual) {
  return {.model = options.model,
          .version = options.version,
          .table = options.table,
          .metric = options.metric.value_or(usual),
          .bias_table = options.bias_table,
          .top_k = options.top_k,
          .min_revision = options.min_revision};
}

// What names a result. A text key that the server knows only as a hash has only the id.
struct ResultName {
  std::optional<int64_t> id;
  std::optional<std::string_view> key;
};

ResultName NameOf(const client::ScoreRequest& request, const client::ScoreResult& result,
                  size_t i) {
  ResultName name;
  if (request.top_k != 0) name.id = result.ids[i];
  if (!result.keys.empty() && !result.keys[i].empty()) name.key = result.keys[i];
  if (!request.candidates) return name;
  const size_t position = request.top_k == 0 ? i : result.positions[i];
  if (position < request.candidates->keys.size()) name.key = request.candidates->keys[position];
  if (position < request.candidates->ids.size()) name.id = request.candidates->ids[position];
  return name;
}

std::string ResultJson(const ResultName& name, float score) {
  std::string json = "{";
  if (name.id) json += fmt::format(R"("id": {}, )", *name.id);
  if (name.key) {
    const auto replace = nlohmann::json::error_handler_t::replace;
    json += fmt::format(R"("key": {}, )", nlohmann::json(*name.key).dump(-1, ' ', false, replace));
  }
  return fmt::format(R"({}"score": {}}})", json, JsonFloat(score));
}

absl::Status Rank(const Connection& connection, client::ScoreRequest request, bool json) {
  if (!request.candidates && request.top_k == 0) request.top_k = kDefaultTopK;
  EMBAG_ASSIGN_OR_RETURN(const client::ScoreResult result, connection.Open().Score(request));
  std::vector<std::string> lists;
  for (size_t i = 0; const uint32_t length : result.lengths) {
    std::vector<std::string> objects;
    std::vector<std::vector<std::string>> lines;
    for (const size_t end = i + length; i < end; ++i) {
      const ResultName name = NameOf(request, result, i);
      if (json) {
        objects.push_back(ResultJson(name, result.scores[i]));
      } else {
        lines.push_back({name.key ? Printable(*name.key) : std::to_string(name.id.value_or(0)),
                         fmt::format("{:.6g}", result.scores[i])});
      }
    }
    lists.push_back(json ? fmt::format("[{}]", fmt::join(objects, ", ")) : AlignColumns(lines));
  }
  if (json) {
    fmt::print("{{\"version\": {}, \"revision\": {}, \"results\": [{}]}}\n", result.version,
               result.revision, fmt::join(lists, ", "));
  } else {
    fmt::print("{}: {}, version {}\n{}", Printable(request.table), Name(request.metric),
               result.version, fmt::join(lists, "\n"));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::vector<QueryBag>> ParseQueryBags(const std::vector<std::string>& arguments,
                                                     bool text_keys) {
  std::vector<QueryBag> bags;
  for (const std::string& argument : arguments) {
    const size_t equals = argument.find('=');
    if (equals == std::string::npos) return IsNot(argument, "NAME=IDS, as in item=1,2,3");
    const std::vector<std::string> list = {argument.substr(equals + 1)};
    absl::StatusOr<Ragged> ids = ParseBags(list, text_keys);
    if (!ids.ok() && !text_keys && ParseBags(list, /*text_keys=*/true).ok()) {
      return IsNot(list[0], "a list of 64-bit ids; for text keys, add --text-query");
    }
    EMBAG_RETURN_IF_ERROR(ids.status());
    bags.push_back({argument.substr(0, equals), *std::move(ids)});
  }
  return bags;
}

absl::Status RunScore(const Connection& connection, const ScoreOptions& options) {
  if (options.tables.empty() && options.features.empty() && options.vector.empty()) {
    return absl::InvalidArgumentError("there is no query; give --query, --feature or --vector");
  }
  std::deque<std::vector<std::string_view>> keys;
  const auto rows_of = [&](const Ragged& list) {
    return client::Rows{list.values, keys.emplace_back(list.word_views())};
  };
  client::ScoreRequest request = RankRequest(options, Metric::kDot);
  const auto add = [&](const QueryBag& bag) -> client::Feature& {
    const client::Rows rows = rows_of(bag.ids);
    return request.query.emplace_back(
        client::Feature{.ids = rows.ids, .keys = rows.keys, .lengths = bag.ids.lengths});
  };
  for (const QueryBag& bag : options.tables) add(bag).table = bag.name;
  for (const QueryBag& bag : options.features) add(bag).name = bag.name;
  if (!options.vector.empty()) {
    request.vectors = ViewOf(options.vector.data(), {1, std::ssize(options.vector)});
  }
  if (options.candidates) request.candidates = rows_of(*options.candidates);
  if (options.exclude) request.exclude = rows_of(*options.exclude);
  request.on_missing = options.on_missing;
  return Rank(connection, std::move(request), options.json);
}

absl::Status RunSimilar(const Connection& connection, const SimilarOptions& options) {
  const Ragged& bags = options.bags;
  const std::vector<std::string_view> keys = bags.word_views();
  client::ScoreRequest request = RankRequest(options, Metric::kCosine);
  // A skipped key would leave a query of zeros, to which all rows are equally near.
  request.query = {{.table = options.table,
                    .ids = bags.values,
                    .keys = keys,
                    .lengths = bags.lengths,
                    .pooling = Pooling::kMean,
                    .on_missing = OnMissing::kError}};
  request.exclude = {bags.values, keys};
  request.exclude_lengths = bags.lengths;
  return Rank(connection, std::move(request), options.json);
}

}  // namespace embag::cli
