// Times kernels with their input already on the device. scripts/gpu-check runs it.
//
//   gpu_bench card                         prints the device's name
//   gpu_bench self-test                    runs every kernel once, as a server does at its start
//   gpu_bench rate TABLE_BYTES             pooling and Score against the device's own copy
//   gpu_bench workload MODEL BATCH FOLDER  DLRM-DCNv2; leaves in FOLDER what gpu_bench.py reads
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <random>
#include <string>
#include <vector>

#include "client/cli/workload.h"
#include "embag/kernels/cuda/cuda_status.h"
#include "embag/kernels/cuda/pool_pieces.h"
#include "embag/kernels/cuda/score_pieces.h"
#include "fmt/format.h"
#include "server/engine/load/model_loader.h"
#include "server/engine/storage/gpu/self_test.h"

namespace embag {
namespace {

void Check(const absl::Status& status) {
  if (status.ok()) return;
  fmt::print(stderr, "gpu_bench: {}\n", status.ToString());
  std::exit(EXIT_FAILURE);
}

template <class T>
T Must(absl::StatusOr<T> result) {
  Check(result.status());
  return *std::move(result);
}

// Rows on the device that repeat those of `host`.
struct DeviceTable {
  TableView host;
  int64_t rows = 0;
  cuda::Buffer data;
};

struct Feature {
  const DeviceTable* table = nullptr;
  int64_t bag_size = 0;
};

// A call whose ids lie in its slot, so that its launches can be run again and again.
struct StagedCall {
  std::vector<int64_t> ids;  // Feature after feature, as are the results.
  std::vector<float> results;
  int64_t bytes_moved = 0;  // Row addresses, rows and results.
  cuda::Slot slot;
  cuda::Piece piece;
};

class Bench {
 public:
  std::string card() const { return device_->name(); }

  // The first time, so it includes loading the kernels.
  double SecondsOfSelfTest() {
    const auto start = std::chrono::steady_clock::now();
    Check(SelfTest(*device_));
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }

  DeviceTable Upload(const TableView& host, int64_t rows) {
    const int64_t row_bytes = host.layout.row_bytes();
    DeviceTable table{host, rows, Must(device_->Allocate(rows * row_bytes))};
    const cuda::Buffer pinned = Must(device_->AllocatePinned(host.rows * row_bytes));
    std::copy_n(host.data, host.rows * row_bytes, pinned.get());
    for (int64_t row = 0; row < rows; row += host.rows) {
      Check(stream_->Upload(table.data.get() + row * row_bytes, pinned.get(),
                            std::min(host.rows, rows - row) * row_bytes));
    }
    Check(stream_->Wait());
    return table;
  }

  // Draws uniform ids, and ends the process unless the device's sums have the CPU's bits.
  StagedCall Stage(std::span<const Feature> features, int64_t bags) {
    StagedCall call;
    const int64_t width = features.front().table->host.layout.width;
    call.results.resize(features.size() * bags * width);
    std::vector<float> expected(call.results.size());
    std::vector<std::vector<RowAddress>> addresses;
    std::vector<std::vector<int64_t>> offsets;
    std::vector<PoolTask> on_host;
    std::vector<PoolTask> on_device;
    for (const auto& [table, bag_size] : features) {
      const RowLayout& layout = table->host.layout;
      std::vector<RowAddress> host_rows;
      std::vector<RowAddress> device_rows;
      for (int64_t i = 0; i < bags * bag_size; ++i) {
        const int64_t id = call.ids.emplace_back(random_() % table->rows);
        host_rows.push_back(table->host.data + id % table->host.rows * layout.row_bytes());
        device_rows.push_back(table->data.get() + id * layout.row_bytes());
      }
      call.bytes_moved += bags * (bag_size * (8 + layout.row_bytes()) + width * 4);
      offsets.emplace_back();
      for (int64_t bag = 0; bag <= bags; ++bag) offsets.back().push_back(bag * bag_size);
      const size_t first = on_host.size() * bags * width;
      const auto task = [&](std::vector<RowAddress>& rows, std::vector<float>& out) {
        return PoolTask{
            .layout = layout,
            .bags = {addresses.emplace_back(std::move(rows)), offsets.back()},
            .out = {reinterpret_cast<std::byte*>(&out[first]), DataType::kFloat32, width * 4}};
      };
      on_host.push_back(task(host_rows, expected));
      on_device.push_back(task(device_rows, call.results));
    }
    Pool(on_host);
    RunInOnePiece(on_device, call);
    if (call.results != expected) Check(absl::DataLossError("the sums differ from the CPU's"));
    return call;
  }

  double SecondsPerCall(std::span<const StagedCall> calls) {
    const auto enqueue = [&] {
      for (const StagedCall& call : calls) {
        for (const cuda::Launch& launch : call.piece.launches) Check(stream_->Run(launch));
      }
    };
    return MedianSeconds(enqueue, [&] { Check(stream_->Wait()); }) / calls.size();
  }

  // For one query's ten best, with the host's share of the selection. The table repeats its rows,
  // so it ends the process unless a search finds every copy of the CPU's best one.
  double SecondsPerSearch(const DeviceTable& table) {
    const RowLayout& layout = table.host.layout;
    std::vector<float> query(layout.width);
    std::ranges::generate(query, [&] { return static_cast<float>(random_() % 1000) - 500; });
    cuda::Slot slot = Must(cuda::Slot::Create(*device_, 2 << 20, 8 << 20));
    Matches best(1);
    const auto list_nothing = [](int64_t, int64_t, RowBatch&) {};
    cuda::ScoreJob job = {.task = {layout, query.data(), 1, Metric::kDot, 0, list_nothing},
                          .run = {table.data.get(), table.rows},
                          .k = 10,
                          .matches = best};
    const auto search = [&] {
      cuda::ScorePieces pieces({&job, 1});
      Check(cuda::RunPieces(pieces, slot));
    };
    const double seconds = MedianSeconds(search, [] {});
    const TensorView host = {
        table.host.data, layout.dtype, {table.host.rows, layout.width}, layout.encoding};
    const Matches expected =
        Must(TopK(host, ViewOf(query.data(), {1, layout.width}), Metric::kDot, 1));
    std::vector<int64_t> copies;
    for (int64_t row = expected[0][0].label; row < table.rows; row += table.host.rows) {
      copies.push_back(row);
    }
    job.k = std::ssize(copies);
    best[0].clear();
    search();
    if (!std::ranges::equal(best[0], copies, {}, &Match::label)) {
      Check(absl::DataLossError("the best rows differ from the CPU's"));
    }
    return seconds;
  }

  // Bytes read and written in a second, by a copy of one half of `table` to a new buffer.
  double CopyRate(const DeviceTable& table) {
    const int64_t bytes = table.rows * table.host.layout.row_bytes() / 2;
    const cuda::Buffer to = Must(device_->Allocate(bytes));
    const auto copy = [&] {
      Check(cuda::CudaStatus(
          cudaMemcpyAsync(to.get(), table.data.get(), bytes, cudaMemcpyDeviceToDevice), "copy"));
    };
    const auto wait = [] { Check(cuda::CudaStatus(cudaDeviceSynchronize(), "finish a copy")); };
    return 2.0 * bytes / MedianSeconds(copy, wait);
  }

 private:
  void RunInOnePiece(std::span<const PoolTask> tasks, StagedCall& call) {
    int64_t input_bytes = cuda::Slot::kMinBytes;
    int64_t output_bytes = cuda::Slot::kMinBytes;
    for (const PoolTask& task : tasks) {
      const cuda::PoolPart whole{
          .task = &task, .bags = task.bags.count(), .rows = std::ssize(task.bags.rows)};
      input_bytes += whole.input_bytes();
      output_bytes += whole.output_bytes();
    }
    call.slot = Must(cuda::Slot::Create(*device_, input_bytes, output_bytes));
    call.piece = Must(cuda::PoolPieces(tasks).Pack(call.slot));
    cuda::PoolPieces pieces(tasks);
    Check(cuda::RunPieces(pieces, call.slot));
  }

  // Work is queued many times over, so that the wait's own latency hardly counts.
  double MedianSeconds(absl::FunctionRef<void()> enqueue, absl::FunctionRef<void()> wait) const {
    const int repeats = simulated_ ? 1 : 20;
    std::vector<double> rounds(simulated_ ? 1 : 9);
    for (double& seconds : rounds) {
      const auto start = std::chrono::steady_clock::now();
      for (int i = 0; i < repeats; ++i) enqueue();
      wait();
      seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    }
    std::ranges::sort(rounds);
    return rounds[rounds.size() / 2] / repeats;
  }

  const std::unique_ptr<cuda::Device> device_ = Must(cuda::OpenCudaDevice(0));
  const bool simulated_ = card() == "simulated GPU";
  const std::unique_ptr<cuda::Stream> stream_ = Must(device_->CreateStream());
  std::mt19937_64 random_;
};

void PrintRates(Bench& bench, int64_t table_bytes) {
  constexpr int64_t kBagSize = 32;
  constexpr double kGoal = 0.7;
  std::vector<uint8_t> pattern(std::min<int64_t>(table_bytes, 4 << 20));
  std::ranges::generate(pattern, [random = std::mt19937()]() mutable {
    return random() % 60;  // Finite in every type.
  });
  fmt::print("The goal is {:.0f}% of the copy's rate.\n\n{}\n{}\n", 100 * kGoal,
             "| rows | row bytes | copy, GB/s | pooling, GB/s | Score, GB/s |",
             "|---|---|---|---|---|");
  constexpr RowLayout kCases[] = {{DataType::kFloat32, Encoding::kPlain, 50},
                                  {DataType::kFloat32, Encoding::kPlain, 64},
                                  {DataType::kFloat32, Encoding::kPlain, 128},
                                  {DataType::kFloat32, Encoding::kPlain, 1024},
                                  {DataType::kFloat16, Encoding::kPlain, 100},
                                  {DataType::kFloat16, Encoding::kPlain, 128},
                                  {DataType::kBFloat16, Encoding::kPlain, 256},
                                  {DataType::kFloat32, Encoding::kRowwiseUint8, 128},
                                  {DataType::kFloat32, Encoding::kRowwiseUint4, 128},
                                  {DataType::kFloat32, Encoding::kRowwiseUint2, 128}};
  for (const RowLayout& layout : kCases) {
    const int64_t row_bytes = layout.row_bytes();
    const DeviceTable table = bench.Upload(
        {reinterpret_cast<RowAddress>(pattern.data()), std::ssize(pattern) / row_bytes, layout},
        table_bytes / row_bytes);
    const Feature feature{&table, kBagSize};
    // A quarter of the table, which is still many times the cache.
    const StagedCall call = bench.Stage({&feature, 1}, table.rows / 4 / kBagSize + 1);
    const double pooling = call.bytes_moved / bench.SecondsPerCall({&call, 1});
    const double copy = bench.CopyRate(table);
    const auto against_copy = [&](double rate) {
      return fmt::format("{:.1f}, {:.0f}%{}", rate / 1e9, 100 * rate / copy,
                         rate >= kGoal * copy ? "" : ", MISSED");
    };
    fmt::print("| {} | {} | {:.1f} | {} | {} |\n",
               layout.encoding == Encoding::kPlain ? Name(layout.dtype) : Name(layout.encoding),
               row_bytes, copy / 1e9, against_copy(pooling),
               against_copy(table.rows * row_bytes / bench.SecondsPerSearch(table)));
    std::fflush(stdout);  // In case the step runs out of time.
  }
}

template <class T>
void Append(std::ofstream& file, const std::vector<T>& values) {
  file.write(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T));
}

void TimeWorkload(Bench& bench, const std::string& path, int64_t batch,
                  const std::filesystem::path& folder) {
  constexpr int kCalls = 8;  // Each has its own ids, so that together they outgrow the cache.
  const auto model = Must(LoadModel({"workload", path}, {}));
  std::vector<DeviceTable> tables(cli::kWorkloadTables);
  std::vector<Feature> features;
  for (int i = 0; i < cli::kWorkloadTables; ++i) {
    const TableSchema& schema = *Must(model->FindTable(cli::WorkloadTableName(i)));
    const TableView rows = Must(AsTable(model->Read()->table(schema).store->tensor()));
    tables[i] = bench.Upload(rows, rows.rows);
    features.push_back({&tables[i], cli::kWorkloadBagSizes[i]});
  }
  std::vector<StagedCall> calls(kCalls);
  std::ofstream ids(folder / "ids");
  std::ofstream sums(folder / "sums");
  for (StagedCall& call : calls) {
    call = bench.Stage(features, batch);
    Append(ids, call.ids);
    Append(sums, call.results);
  }
  const double seconds = bench.SecondsPerCall(calls);
  std::ofstream(folder / "timing") << batch << " " << seconds << "\n";
  fmt::print("batch {}: {:.1f} us a call, {:.1f} GB/s\n", batch, seconds * 1e6,
             calls.front().bytes_moved / seconds / 1e9);
}

}  // namespace
}  // namespace embag

int main(int argc, char** argv) {
  const std::vector<std::string> words(argv + 1, argv + argc);
  embag::Bench bench;
  if (words.size() == 1 && words[0] == "card") {
    fmt::print("{}\n", bench.card());
  } else if (words.size() == 1 && words[0] == "self-test") {
    const double seconds = bench.SecondsOfSelfTest();
    fmt::print("Every kernel gave the CPU's answers, in {:.3f} s. The goal is one second{}\n",
               seconds, seconds < 1 ? "" : ": MISSED");
  } else if (words.size() == 2 && words[0] == "rate") {
    embag::PrintRates(bench, std::stoll(words[1]));
  } else if (words.size() == 4 && words[0] == "workload") {
    embag::TimeWorkload(bench, words[1], std::stoll(words[2]), words[3]);
  } else {
    embag::Check(absl::InvalidArgumentError(
        "give `card`, `self-test`, `rate TABLE_BYTES` or `workload MODEL BATCH FOLDER`"));
  }
}
