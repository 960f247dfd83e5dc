#include "server/engine/storage/gpu_store.h"

#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "embag/kernels/cuda/gather_pieces.h"
#include "embag/kernels/cuda/row_reduce_pieces.h"
#include "embag/kernels/status_macros.h"
#include "server/engine/storage/gpu/gpu.h"

namespace embag {
namespace {

// While the CPU pools its share of a call, the call may hold a slot, with other calls in it. This
// much takes under a millisecond.
constexpr int64_t kMostBytesMeanwhile = int64_t{4} << 20;

int64_t BytesMoved(std::span<const PoolTask> tasks) {
  int64_t bytes = 0;
  for (const PoolTask& task : tasks) {
    bytes += (std::ssize(task.bags.rows) + task.bags.count()) * task.layout.row_bytes();
  }
  return bytes;
}

class GpuStore final : public RowStore {
 public:
  GpuStore(LoadedRows loaded, Gpu& gpu)
      : RowStore(std::move(loaded), {.on_host = false, .page_bytes = 256 << 10}), gpu_(gpu) {}

  std::string device() const override { return gpu_.name(); }

  absl::Status Write(std::span<const RowWrite> writes) override {
    std::vector<cuda::DeviceWrite> copies;
    copies.reserve(writes.size());
    for (const auto& [to, from] : writes) copies.push_back({to, from});
    return gpu_.pipeline().Scatter(copies);
  }

  absl::StatusOr<std::shared_ptr<const void>> Stage(std::span<const std::byte> rows) override {
    TableMemory staged = gpu_.overlay_memory().Take(std::ssize(rows));
    if (staged == nullptr) {
      EMBAG_ASSIGN_OR_RETURN(staged, Allocate(std::ssize(rows)));
    }
    const RowWrite write{static_cast<std::byte*>(staged.get()), rows};
    EMBAG_RETURN_IF_ERROR(Write({&write, 1}));
    return staged;
  }

  absl::Status Pool(std::span<const PoolTask> tasks, std::span<const PoolTask> on_host,
                    const Context& context) const override {
    if (BytesMoved(on_host) > kMostBytesMeanwhile) embag::Pool(std::exchange(on_host, {}), context);
    const auto meanwhile = [&] { embag::Pool(on_host, context); };
    return gpu_.pipeline().Pool(tasks, meanwhile, context);
  }

  absl::Status Gather(const TensorView& indices, int64_t axis, const MutableTensorView& out,
                      const Context& context) const override {
    return Run(cuda::GatherPieces::ForGather(tensor(), indices, axis, out), indices, out, context);
  }

  absl::Status GatherND(const TensorView& indices, int64_t batch_dims, const MutableTensorView& out,
                        const Context& context) const override {
    return Run(cuda::GatherPieces::ForGatherND(tensor(), indices, batch_dims, out), indices, out,
               context);
  }

  absl::Status Reduce(std::optional<std::span<const RowAddress>> rows, int64_t axis,
                      std::span<const ReduceOutput> outputs,
                      const Context& context) const override {
    EMBAG_ASSIGN_OR_RETURN(auto pieces, cuda::RowReducePieces::For(tensor(), rows, axis, outputs));
    Traffic traffic{.read_bytes = bytes()};
    if (rows) {
      traffic.upload_bytes = static_cast<int64_t>(rows->size_bytes());
      traffic.read_bytes = std::ssize(*rows) * row_bytes();
    }
    for (const auto& [reduction, out] : outputs) {
      traffic.download_bytes += *ByteCount(out.dtype, out.shape);
    }
    return gpu_.pipeline().Run(pieces, traffic, context);
  }

  absl::Status Score(std::span<const cuda::ScoreJob> jobs, const Context& context) const override {
    const RowLayout layout = AsTable(tensor())->layout;
    if (gpu_.pipeline().CanScore(layout)) return gpu_.pipeline().Score(jobs, context);
    return absl::FailedPreconditionError(
        absl::StrCat("a query of ", layout.width,
                     " columns is too wide for --gpu-slot-bytes; raise that, or use --device=cpu"));
  }

  std::shared_ptr<void> TakeOutputMemory(int64_t bytes) const override {
    return gpu_.pipeline().TakeOutputMemory(bytes);
  }

 private:
  absl::StatusOr<TableMemory> Allocate(int64_t bytes) override {
    return gpu_.memory().Allocate(bytes);
  }

  absl::Status Run(absl::StatusOr<cuda::GatherPieces> pieces, const TensorView& indices,
                   const MutableTensorView& out, const Context& context) const {
    EMBAG_RETURN_IF_ERROR(pieces.status());
    pieces->UsePinned(gpu_.pipeline().output_memory());
    const Traffic traffic{.upload_bytes = *StoredBytes(indices),
                          .download_bytes = *ByteCount(out.dtype, out.shape)};
    return gpu_.pipeline().Run(*pieces, traffic, context);
  }

  Gpu& gpu_;
};

}  // namespace

std::shared_ptr<RowStore> NewGpuStore(LoadedRows loaded, Gpu& gpu) {
  return std::make_shared<GpuStore>(std::move(loaded), gpu);
}

}  // namespace embag
