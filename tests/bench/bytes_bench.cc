// bytes_bench MODEL BATCH SECONDS THREADS... is for scaling_bench.py. For each number of threads it
// prints two rates: of lookups from a request's bytes to a reply's, with all that the server does
// between but its socket and its queue; and of only touching the same rows.
#include <malloc.h>

#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <optional>
#include <random>
#include <span>
#include <string>
#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"
#include "client/cli/workload.h"
#include "common/api/codec.h"
#include "fmt/format.h"
#include "server/engine/load/model_loader.h"
#include "server/engine/query/engine.h"
#include "server/rpc/services/services.h"
#include "tests/bench/touch_rows.h"

namespace embag {
namespace {

// Ids come round again only after this many samples: 3.5 million rows, far more than a cache holds.
constexpr int kDrawnSamples = 1 << 14;

struct DrawnCall {
  std::string bytes;
  std::vector<RowAddress> rows;
};

DrawnCall Draw(const Model& model, int batch, std::mt19937_64& random) {
  DrawnCall call;
  std::vector<std::vector<int64_t>> ids(cli::kWorkloadTables);
  api::LookupRequest request;
  for (int i = 0; i < cli::kWorkloadTables; ++i) {
    const TableSchema& schema = *model.FindTable(cli::WorkloadTableName(i)).value();
    const auto* data = static_cast<RowAddress>(model.Read()->table(schema).store->tensor().data);
    ids[i].resize(batch * cli::kWorkloadBagSizes[i]);
    for (int64_t& id : ids[i]) {
      id = random() % schema.rows();
      call.rows.push_back(data + id * schema.layout.row_bytes());
    }
    request.features.push_back(
        {.table = schema.name, .ids = ids[i], .bag_size = cli::kWorkloadBagSizes[i]});
  }
  const grpc::Slice slice = api::EncodeToSlice(request).value();
  call.bytes.assign(slice.begin(), slice.end());
  return call;
}

class CallWithoutSocket final : RawCall, Reservation::Holder {
 public:
  CallWithoutSocket(const std::string& bytes, ByteBudget& budget, MethodMetrics& metrics)
      : memory_(budget, *this), metrics_(metrics) {
    const grpc::Slice slice(bytes);
    request_ = grpc::ByteBuffer(&slice, 1);
    caller_.reserve_bytes = [this](int64_t more) { return memory_.Grow(more); };
  }

  void Answer(const Method& method) {
    caller_.record.arrival = Caller::Clock::now();
    metrics_.Arrived();
    if (!memory_.Grow(request_.Length()).ok()) std::abort();
    method.answer(*this);
    metrics_.Left();
  }

 private:
  grpc::ByteBuffer& request() override { return request_; }
  Caller& caller() override { return caller_; }
  Reservation& memory() override { return memory_; }
  void Resume(Runnable& work) override { work.Run(); }
  std::string Connection() const override { return ""; }
  void Cancel() override {}

  void Reply(const absl::StatusOr<grpc::ByteBuffer>& reply) noexcept override {
    memory_.KeepForReply(reply.value().Length());
    caller_.record.EndStage();
    metrics_.Answered(absl::StatusCode::kOk, caller_.record);
  }

  grpc::ByteBuffer request_;
  Caller caller_;
  Reservation memory_;
  MethodMetrics& metrics_;
};

double CallsPerSecond(std::span<const DrawnCall> calls, int threads, double seconds,
                      absl::FunctionRef<void(const DrawnCall&)> answer) {
  std::atomic<double> rate = 0;
  std::vector<std::thread> workers;
  workers.reserve(threads);
  for (int i = 0; i < threads; ++i) {
    workers.emplace_back([&, next = calls.size() * i / threads]() mutable {
      const auto run_for = [&](double duration) {
        const auto start = std::chrono::steady_clock::now();
        for (int64_t done = 1;; ++done) {
          answer(calls[next++ % calls.size()]);
          const std::chrono::duration<double> spent = std::chrono::steady_clock::now() - start;
          if (spent.count() >= duration) return done / spent.count();
        }
      };
      run_for(seconds / 10);  // Until all threads run.
      rate += run_for(seconds);
    });
  }
  for (std::thread& worker : workers) worker.join();
  return rate;
}

void Measure(const char* path, int batch, double seconds, std::span<char*> thread_counts) {
  const std::shared_ptr<Model> model = LoadModel({"bench", path}, {}).value();
  Catalog catalog;
  catalog.Put({{model}});
  catalog.Open();
  const Engine engine(catalog, {}, {});
  const Method lookup = EmbeddingService(engine).methods.front();
  LoadMetrics load;
  MethodMetrics metrics(lookup.name);
  ByteBudget budget(int64_t{1} << 30, std::chrono::seconds(10), load);

  std::mt19937_64 random;
  std::vector<DrawnCall> calls(kDrawnSamples / batch);
  for (DrawnCall& call : calls) call = Draw(*model, batch, random);
  const int64_t row_bytes = model->tables().front().layout.row_bytes();
  const auto answer = [&](const DrawnCall& call) {
    CallWithoutSocket(call.bytes, budget, metrics).Answer(lookup);
  };
  const auto touch = [&](const DrawnCall& call) {
    Touch(call.rows, row_bytes, TouchForm::kInHalves);
  };
  for (const char* count : thread_counts) {
    const double whole = CallsPerSecond(calls, std::stoi(count), seconds, answer);
    fmt::print("{} {}\n", whole, CallsPerSecond(calls, std::stoi(count), seconds, touch));
  }
}

}  // namespace
}  // namespace embag

int main(int argc, char** argv) {
  if (argc < 5) {
    std::fputs("Usage: bytes_bench MODEL BATCH SECONDS THREADS...\n", stderr);
    return 2;
  }
  mallopt(M_MMAP_THRESHOLD, 32 << 20);  // As the server does.
  mallopt(M_TRIM_THRESHOLD, 64 << 20);
  embag::Measure(argv[1], std::stoi(argv[2]), std::stod(argv[3]), std::span(argv, argc).subspan(4));
}
