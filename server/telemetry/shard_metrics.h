#pragma once

#include <string>

#include "prometheus/counter.h"
#include "prometheus/gauge.h"
#include "prometheus/registry.h"

namespace embag {

// A router's series for one of its shards.
struct ShardMetrics {
  ShardMetrics(prometheus::Registry& registry, int shard)
      : up(prometheus::BuildGauge()
               .Name("embag_shard_up")
               .Help("The share of the shard's replicas that answer the router, from 0 to 1.")
               .Register(registry)
               .Add({{"shard", std::to_string(shard)}})),
        errors(prometheus::BuildCounter()
                   .Name("embag_shard_errors_total")
                   .Help("Failed calls to the shard, including those that another replica then "
                         "answered.")
                   .Register(registry)
                   .Add({{"shard", std::to_string(shard)}})) {}

  prometheus::Gauge& up;
  prometheus::Counter& errors;
};

}  // namespace embag
