#include "server/engine/storage/host_store.h"

#include <algorithm>
#include <utility>

#include "embag/kernels/gather.h"
#include "embag/kernels/gather_nd.h"

namespace embag {
namespace {

class HostStore final : public RowStore {
 public:
  explicit HostStore(LoadedRows loaded)
      : RowStore(std::move(loaded), {.page_bytes = kHostPageBytes}) {}

  std::string device() const override { return "cpu"; }

  absl::Status Write(std::span<const RowWrite> writes) override {
    for (const RowWrite& write : writes) std::ranges::copy(write.from, write.to);
    return absl::OkStatus();
  }

  absl::StatusOr<std::shared_ptr<const void>> Stage(std::span<const std::byte> rows) override {
    return std::shared_ptr<const void>(TableMemory(), rows.data());
  }

  absl::Status Pool(std::span<const PoolTask> tasks, std::span<const PoolTask> on_host,
                    const Context& context) const override {
    embag::Pool(tasks, context);
    if (!on_host.empty()) embag::Pool(on_host, context);
    return absl::OkStatus();
  }

  absl::Status Gather(const TensorView& indices, int64_t axis, const MutableTensorView& out,
                      const Context& context) const override {
    return embag::Gather(tensor(), indices, axis, out, context);
  }

  absl::Status GatherND(const TensorView& indices, int64_t batch_dims, const MutableTensorView& out,
                        const Context& context) const override {
    return embag::GatherND(tensor(), indices, batch_dims, out, context);
  }

  absl::Status Reduce(std::optional<std::span<const RowAddress>> rows, int64_t axis,
                      std::span<const ReduceOutput> outputs,
                      const Context& context) const override {
    return rows ? RowReduce(tensor(), *rows, axis, outputs, context)
                : RowReduce(tensor(), axis, outputs, context);
  }

 private:
  absl::StatusOr<TableMemory> Allocate(int64_t bytes) override {
    return memory().AllocateForUpdates(bytes);
  }
};

}  // namespace

std::shared_ptr<RowStore> NewHostStore(LoadedRows loaded) {
  return std::make_shared<HostStore>(std::move(loaded));
}

}  // namespace embag
