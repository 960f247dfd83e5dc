#include "client/cli/request_pool.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "client/cli/id_sampler.h"
#include "client/cli/workload.h"
#include "common/base/quote.h"
#include "embag/kernels/status_macros.h"
#include "fmt/format.h"
#include "fmt/ranges.h"

namespace embag::cli {
namespace {

using client::ModelInfo;
using client::TableInfo;

// Their rows and their part of the index are far larger than any cache, and they fit a reply.
constexpr uint32_t kSampledKeys = 1 << 22;
constexpr int64_t kMaxIdsPerPool = 1 << 27;
constexpr int64_t kMaxRows = int64_t{1} << 48;  // More than any machine can address.
constexpr char kFitTable[] = "a numeric vector or matrix with at least one row";

template <class Info>
std::string FirstNames(std::span<const Info> infos) {
  return QuoteNames(infos, [](const Info& info) { return info.name; });
}

template <class Info>
absl::StatusOr<const Info*> FindNamed(const char* kind, std::span<const Info> infos,
                                      const std::string& name) {
  const auto found = std::ranges::find(infos, name, &Info::name);
  if (found != infos.end()) return &*found;
  return absl::NotFoundError(
      fmt::format("no {} {}; the server has {}", kind, Quote(name), FirstNames(infos)));
}

absl::StatusOr<const ModelInfo*> ChooseModel(std::span<const ModelInfo> models,
                                             const std::string& name) {
  if (!name.empty()) return FindNamed("model", models, name);
  if (models.size() == 1) return models.data();
  return absl::InvalidArgumentError(
      fmt::format("choose a model with --model; the server has {}", FirstNames(models)));
}

bool CanBeLookedUp(const TableInfo& table) {
  return (table.shape.size() == 1 || table.shape.size() == 2) && table.shape[0] > 0 &&
         table.dtype != DataType::kBool;
}

bool IsReferenceWorkload(const ModelInfo& model) {
  if (model.tables.size() != kWorkloadTables) return false;
  for (int i = 0; i < kWorkloadTables; ++i) {
    if (model.tables[i].name != WorkloadTableName(i)) return false;
  }
  return true;
}

absl::Status CheckVersion(const ModelInfo& model, uint64_t version) {
  if (version == 0 || std::ranges::count(model.loaded_versions, version) != 0) {
    return absl::OkStatus();
  }
  return absl::NotFoundError(fmt::format("model {} has no version {}; the server has loaded {}",
                                         Quote(model.name), version,
                                         fmt::join(model.loaded_versions, ", ")));
}

}  // namespace

absl::StatusOr<RequestPool> RequestPool::Generate(std::span<const ModelInfo> models,
                                                  const TrafficOptions& options,
                                                  const TableProbes& probes) {
  EMBAG_ASSIGN_OR_RETURN(const ModelInfo* model, ChooseModel(models, options.model));
  EMBAG_RETURN_IF_ERROR(CheckVersion(*model, options.version));
  RequestPool pool;
  pool.options_ = options;
  pool.model_ = model->name;
  for (const FeatureTraffic& traffic : options.features) {
    EMBAG_ASSIGN_OR_RETURN(const TableInfo* table,
                           FindNamed("table", std::span(model->tables), traffic.table));
    EMBAG_RETURN_IF_ERROR(pool.AddFeature(*model, *table, traffic));
  }
  for (const TableInfo& table : model->tables) {
    if (!options.features.empty() || !CanBeLookedUp(table)) continue;
    EMBAG_RETURN_IF_ERROR(pool.AddFeature(*model, table, {}));
  }
  if (pool.features_.empty()) {
    return absl::InvalidArgumentError(
        fmt::format("no table of model {} is {}", Quote(model->name), kFitTable));
  }
  EMBAG_RETURN_IF_ERROR(pool.ChooseSize());

  const bool is_current_version = options.version == 0 || options.version == model->version;
  std::mt19937_64 random(options.seed);
  for (Feature& feature : pool.features_) {
    pool.DrawLengths(feature, random);
    EMBAG_RETURN_IF_ERROR(pool.DrawIds(feature, is_current_version, probes, random));
    if (!feature.traffic.weighted) continue;
    while (std::ssize(pool.weights_) < feature.traffic.bags * feature.traffic.bag_size->most) {
      pool.weights_.push_back(std::uniform_real_distribution<float>()(random));
    }
  }
  return pool;
}

absl::Status RequestPool::AddFeature(const ModelInfo& model, const TableInfo& table,
                                     FeatureTraffic traffic) {
  if (!CanBeLookedUp(table)) {
    return absl::InvalidArgumentError(
        fmt::format("table {} is not {}", Quote(table.name), kFitTable));
  }
  if (table.AnyIdMapping() && traffic.miss_rate > 0) {
    return absl::InvalidArgumentError(fmt::format(
        "table {} maps every id to a row, so it cannot have a miss_rate", Quote(table.name)));
  }
  const uint32_t bag_size = options_.bag_size.value_or(
      IsReferenceWorkload(model) ? kWorkloadBagSizes[&table - model.tables.data()]
                                 : kDefaultBagSize);
  if (!traffic.bag_size) traffic.bag_size = {bag_size, bag_size};
  if (!traffic.zipf_exponent) traffic.zipf_exponent = options_.zipf_exponent;
  if (!traffic.miss_rate) traffic.miss_rate = options_.miss_rate;
  if (!traffic.pooling) traffic.pooling = options_.pooling;
  // No one reads the results, and sum and mean cost alike.
  if (!traffic.pooling && table.pooling_unknown) traffic.pooling = Pooling::kSum;
  if (!traffic.shared) traffic.bags = SaturatingMultiply(traffic.bags, options_.batch);
  features_.push_back({.table = table, .traffic = std::move(traffic)});
  return absl::OkStatus();
}

absl::Status RequestPool::ChooseSize() {
  int64_t most = 0;
  int64_t least = 0;
  for (const Feature& feature : features_) {
    const FeatureTraffic& traffic = feature.traffic;
    most = SaturatingAdd(most, SaturatingMultiply(traffic.bags, traffic.bag_size->most));
    least = SaturatingAdd(least, SaturatingMultiply(traffic.bags, traffic.bag_size->least));
  }
  if (most > kMaxIdsPerRequest) {
    return absl::InvalidArgumentError(
        fmt::format("{} ids are over the limit of {} in a request; lower --batch or the bag sizes",
                    most, kMaxIdsPerRequest));
  }
  const int64_t usual = (least + most + 1) / 2;
  size_ = options_.pool_requests.value_or(DivideUp(options_.pool_ids, usual));
  if (size_ * usual <= kMaxIdsPerPool) return absl::OkStatus();
  return absl::InvalidArgumentError(
      fmt::format("{} requests of {} ids are over the limit of {} ids in all; lower --requests",
                  size_, usual, kMaxIdsPerPool));
}

// The list of models has shapes for the current version only, so this finds the first missing id.
absl::StatusOr<int64_t> RequestPool::CountRows(const std::string& table,
                                               const TableProbes& probes) const {
  int64_t least = 1;
  for (int64_t most = kMaxRows; least < most;) {
    const int64_t id = std::midpoint(least, most);
    const client::Feature probe{.table = table,
                                .ids = {&id, 1},
                                .bag_size = 1,
                                .padding_id = -1,
                                .on_missing = OnMissing::kSkip};
    EMBAG_ASSIGN_OR_RETURN(
        const client::LookupResult result,
        probes.lookup({.model = model_, .version = options_.version, .features = {probe}}));
    if (result.missing[0] == 0) {
      least = id + 1;
    } else {
      most = id;
    }
  }
  return least;
}

void RequestPool::DrawLengths(Feature& feature, std::mt19937_64& random) const {
  const auto [least, most] = *feature.traffic.bag_size;
  if (least == most) return feature.ids.resize(size_ * feature.traffic.bags * most);
  uint32_t ids = 0;
  for (int64_t bag = 0; bag < size_ * feature.traffic.bags; ++bag) {
    if (bag % feature.traffic.bags == 0) feature.starts.push_back(ids);
    ids += feature.lengths.emplace_back(std::uniform_int_distribution(least, most)(random));
  }
  feature.starts.push_back(ids);
  feature.ids.resize(ids);
}

absl::Status RequestPool::DrawIds(Feature& feature, bool is_current_version,
                                  const TableProbes& probes, std::mt19937_64& random) const {
  const TableInfo& table = feature.table;
  int64_t rows = table.shape[0];
  std::vector<int64_t> keys;
  if (table.keyed) {
    EMBAG_ASSIGN_OR_RETURN(keys, probes.sample_keys({.model = model_,
                                                     .version = options_.version,
                                                     .table = table.name,
                                                     .count = kSampledKeys}));
  } else if (!is_current_version && !table.AnyIdMapping()) {
    EMBAG_ASSIGN_OR_RETURN(rows, CountRows(table.name, probes));
  }
  IdSampler sampler(keys.empty() ? rows : std::ssize(keys), feature.traffic.zipf_exponent);
  std::bernoulli_distribution misses(*feature.traffic.miss_rate);
  std::ranges::generate(feature.ids, [&] {
    // A random 64-bit number is all but certain to be neither a row nor a key.
    if (misses.p() > 0 && misses(random)) return static_cast<int64_t>(random());
    const int64_t drawn = sampler.Draw(random);
    return keys.empty() ? drawn : keys[drawn];
  });
  return absl::OkStatus();
}

double RequestPool::ids_per_request() const {
  size_t ids = 0;
  for (const Feature& feature : features_) ids += feature.ids.size();
  return static_cast<double>(ids) / static_cast<double>(size_);
}

client::LookupRequest RequestPool::operator[](int64_t index) const {
  client::LookupRequest request{.model = model_,
                                .version = options_.version,
                                .output_dtype = options_.output_dtype,
                                .concat = options_.concat};
  request.features.reserve(features_.size());
  index %= size_;
  for (const auto& [table, traffic, ids, lengths, starts] : features_) {
    client::Feature& feature = request.features.emplace_back(
        client::Feature{.table = table.name,
                        .pooling = traffic.pooling,
                        .normalize = traffic.normalize,
                        .shared = traffic.shared,
                        .ids_are_hashed_keys = table.key_type == KeyType::kText});
    if (lengths.empty()) {
      feature.bag_size = traffic.bag_size->most;
      const int64_t count = traffic.bags * feature.bag_size;
      feature.ids = std::span(ids).subspan(index * count, count);
    } else {
      feature.lengths = std::span(lengths).subspan(index * traffic.bags, traffic.bags);
      feature.ids = std::span(ids).subspan(starts[index], starts[index + 1] - starts[index]);
    }
    if (traffic.weighted) feature.weights = std::span(weights_).first(feature.ids.size());
    if (traffic.miss_rate > 0 && table.on_missing != OnMissing::kDefaultRow) {
      feature.on_missing = OnMissing::kSkip;
    }
  }
  return request;
}

}  // namespace embag::cli
