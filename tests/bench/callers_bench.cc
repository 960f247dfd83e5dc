// Many callers of one C++ client, who each ask for one sample after another, for merge_bench.py.
//
// Usage: callers_bench ADDRESS threads|callbacks merged|alone CALLERS SECONDS IDS_FILE
// TABLE=SIZE... The file holds int64 ids, sample after sample. Prints the samples answered and the
// CPU seconds.
#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <filesystem>
#include <fstream>
#include <latch>
#include <span>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "embag/client/client.h"

namespace {

using embag::client::Client;
using embag::client::LookupRequest;
using Result = absl::StatusOr<embag::client::LookupResult>;

class Traffic {
 public:
  Traffic(const char* file, std::span<char*> features)
      : ids_(std::filesystem::file_size(file) / sizeof(int64_t)) {
    std::ifstream(file, std::ios::binary)
        .read(reinterpret_cast<char*>(ids_.data()),
              static_cast<std::streamsize>(std::span(ids_).size_bytes()));
    for (const std::string_view feature : features) {
      const size_t sign = feature.find('=');
      const auto size = static_cast<uint32_t>(std::stoul(std::string(feature.substr(sign + 1))));
      like_.features.push_back({.table = feature.substr(0, sign), .bag_size = size});
      sample_ids_ += size;
    }
  }

  LookupRequest Next() {
    const int64_t* ids = &ids_[samples_++ * sample_ids_ % ids_.size()];
    LookupRequest request = like_;
    for (embag::client::Feature& feature : request.features) {
      feature.ids = {ids, feature.bag_size};
      ids += feature.bag_size;
    }
    return request;
  }

  size_t samples() const { return samples_; }

 private:
  std::vector<int64_t> ids_;
  LookupRequest like_;
  size_t sample_ids_ = 0;
  std::atomic<size_t> samples_ = 0;
};

void Check(const Result& result) {
  if (result.ok()) return;
  std::fprintf(stderr, "%s\n", result.status().ToString().c_str());
  std::_Exit(1);
}

struct Load {
  void CallInTurn() {
    while (!ending) Check(client.Lookup(traffic.Next()));
    ended.count_down();
  }

  void CallFromCallbacks() {
    if (ending) return ended.count_down();
    client.LookupAsync(traffic.Next(), [this](const Result& result) {
      Check(result);
      CallFromCallbacks();
    });
  }

  Traffic traffic;
  std::latch ended;
  std::atomic<bool> ending = false;
  Client client;  // Last, so that it waits for its callbacks before the rest goes.
};

}  // namespace

int main(int argc, char** argv) {
  if (argc < 8) return 2;
  const bool has_threads = std::string_view(argv[2]) == "threads";
  const int callers = std::stoi(argv[4]);
  Load load{.traffic = Traffic(argv[6], {argv + 7, argv + argc}),
            .ended = std::latch(callers),
            .client = Client(argv[1], {.merge_lookups = std::string_view(argv[3]) == "merged"})};
  Check(load.client.Lookup(load.traffic.Next()));  // Connects.

  const std::clock_t start = std::clock();
  std::vector<std::jthread> threads;
  for (int i = 0; i < callers; ++i) {
    if (has_threads) {
      threads.emplace_back([&load] { load.CallInTurn(); });
    } else {
      load.CallFromCallbacks();
    }
  }
  std::this_thread::sleep_for(std::chrono::duration<double>(std::stod(argv[5])));
  load.ending = true;
  load.ended.wait();
  std::printf("%zu %f\n", load.traffic.samples(),
              static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC);
}
