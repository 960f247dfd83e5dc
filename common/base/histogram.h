#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "common/base/counter.h"

namespace embag {

// A histogram of whole numbers, to which each thread adds in memory of its own. Thread-safe.
class Histogram {
 public:
  // `bounds` are the buckets' inclusive upper bounds, in ascending order, and must outlive the
  // histogram. One more bucket takes larger values. Values are shown divided by `per_unit`.
  explicit Histogram(std::span<const int64_t> bounds, double per_unit = 1)
      : bounds_(bounds), per_unit_(per_unit), counts_(bounds.size() + 1) {}

  void Observe(int64_t value) {
    counts_[std::ranges::lower_bound(bounds_, value) - bounds_.begin()].Add(1);
    sum_.Add(value);
  }

  size_t buckets() const { return counts_.size(); }
  // The last bucket has no bound.
  double bound(size_t bucket) const { return bounds_[bucket] / per_unit_; }
  int64_t Count(size_t bucket) const { return counts_[bucket].Sum(); }
  double Sum() const { return sum_.Sum() / per_unit_; }

 private:
  const std::span<const int64_t> bounds_;
  const double per_unit_;
  std::vector<Counter> counts_;
  Counter sum_;
};

// Shown in seconds.
class DurationHistogram : public Histogram {
 public:
  DurationHistogram() : Histogram(kMicroseconds, /*per_unit=*/1e6) {}

  void Observe(auto time) {
    Histogram::Observe(std::chrono::round<std::chrono::microseconds>(time).count());
  }

 private:
  // A small lookup takes some microseconds, and the largest call several seconds.
  static constexpr int64_t kMicroseconds[] = {
      25,     50,     100,    250,     500,     1'000,   2'500,     5'000,
      10'000, 25'000, 50'000, 100'000, 250'000, 500'000, 1'000'000, 5'000'000};
};

}  // namespace embag
