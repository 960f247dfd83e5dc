// Series whose values are read when they are scraped.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "prometheus/metric_family.h"

namespace embag {

using MetricLabels = std::vector<prometheus::ClientMetric::Label>;

inline void AddSample(prometheus::MetricFamily& family, const MetricLabels& labels, double value) {
  family.metric.push_back({.label = labels, .counter = {value}, .gauge = {value}});
}

inline prometheus::MetricFamily OneSample(std::string name, std::string help,
                                          prometheus::MetricType type, double value) {
  prometheus::MetricFamily family{std::move(name), std::move(help), type};
  AddSample(family, {}, value);
  return family;
}

}  // namespace embag
