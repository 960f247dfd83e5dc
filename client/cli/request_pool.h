// The lookups that a benchmark sends, made before the clock starts.
#pragma once

#include <cstdint>
#include <functional>
#include <random>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cli/traffic.h"
#include "embag/client/requests.h"
#include "embag/client/results.h"

namespace embag::cli {

// The calls that find out which ids a table holds, where the list of models does not say.
struct TableProbes {
  std::function<absl::StatusOr<std::vector<int64_t>>(const client::SampleKeysRequest&)> sample_keys;
  std::function<absl::StatusOr<client::LookupResult>(const client::LookupRequest&)> lookup;
};

class RequestPool {
 public:
  // Fails, naming the choices, if the model, the version or a table is not among `models`, and if a
  // request could hold more than kMaxIdsPerRequest.
  static absl::StatusOr<RequestPool> Generate(std::span<const client::ModelInfo> models,
                                              const TrafficOptions& options,
                                              const TableProbes& probes);

  const std::string& model() const { return model_; }
  int64_t features() const { return std::ssize(features_); }
  int64_t size() const { return size_; }
  double ids_per_request() const;  // On average.

  // Request `index` modulo size(), which points into this pool. Thread-safe.
  client::LookupRequest operator[](int64_t index) const;

 private:
  struct Feature {
    client::TableInfo table;
    FeatureTraffic traffic;  // With `bag_size` and `miss_rate` set, and `bags` for a whole call.
    // Each holds request after request. The last two are empty unless bags differ in size.
    std::vector<int64_t> ids;
    std::vector<uint32_t> lengths;
    std::vector<uint32_t> starts;  // Of each request in `ids`, and the end of the last.
  };

  RequestPool() = default;

  absl::Status AddFeature(const client::ModelInfo& model, const client::TableInfo& table,
                          FeatureTraffic traffic);
  absl::Status ChooseSize();
  absl::StatusOr<int64_t> CountRows(const std::string& table, const TableProbes& probes) const;
  void DrawLengths(Feature& feature, std::mt19937_64& random) const;
  absl::Status DrawIds(Feature& feature, bool is_current_version, const TableProbes& probes,
                       std::mt19937_64& random) const;

  TrafficOptions options_;
  std::string model_;
  std::vector<Feature> features_;
  std::vector<float> weights_;  // Each weighted feature takes as many as it has ids.
  int64_t size_ = 0;
};

}  // namespace embag::cli
