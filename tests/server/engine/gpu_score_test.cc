#include "server/engine/storage/gpu/gpu.h"
#include "tests/server/engine/engine_test.h"

namespace embag {
namespace {

// A base class, so that the GPU outlives the model.
struct OwnsGpu {
  std::unique_ptr<Gpu> gpu =
      Gpu::Create(cuda::OpenCudaDevice(0).value(), {.slot_bytes = 4096}).value();
};

class GpuScore : protected OwnsGpu, public EngineTest {};

TEST_F(GpuScore, ASearchReadsChangedRowsAndBiasesFromTheirOverlays) {
  const std::string file =
      Safetensors({{"item", "F32", {4, 2}, BytesOf(Floats{1, 0, 2, 0, 3, 0, 4, 0})},
                   {"bias", "F32", {5, 1}, BytesOf(Floats{0.5, 0.5, 0.5, 0.5, 0.5})}});
  model_ = LoadModel({"m", Write("m.safetensors", file)}, {.gpu = gpu.get()}).value();
  catalog_.Put({{model_}});
  catalog_.Open();

  const std::shared_ptr<const Snapshot> old = model_->Read();  // Keeps the rows out of place.
  const float biases[] = {10, 99};
  const TableSchema& bias = *model_->FindTable("bias").value();
  ASSERT_THAT(
      Apply({Set("item", {3}, -7), CheckChange(bias, Ids{1, 4}, ViewOf(biases, {2, 1})).value()}),
      IsOk());

  const float query[] = {1, 0};
  ScoreCall call{.vectors = ViewOf(query, {1, 2})};
  call.table = "item";
  call.bias_table = "bias";
  call.top_k = 9;
  TestResponder responder;
  const api::ScoreResult result = RunCall(engine_, call, responder).value().scores.value();
  EXPECT_EQ(result.ids, (Ids{1, 2, 0, 3}));
  EXPECT_EQ(result.scores, (Floats{12, 3.5, 1.5, -6.5}));
}

}  // namespace
}  // namespace embag
