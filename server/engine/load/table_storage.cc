#include "server/engine/load/table_storage.h"

#include <mutex>
#include <numeric>

#include "absl/strings/str_cat.h"
#include "common/base/quote.h"
#include "embag/kernels/pool.h"
#include "embag/kernels/status_macros.h"
#include "server/engine/load/disk_tables.h"
#include "server/engine/storage/gpu/gpu.h"
#include "server/engine/storage/key_index.h"
#include "server/engine/storage/key_texts.h"

namespace embag {
namespace {

std::string NameOf(const TablePlan& plan) { return "table " + Quote(plan.name()); }

// On a GPU the default row follows the values, aligned for any type.
int64_t DefaultRowOffset(const TablePlan& plan) {
  return RoundUp(ValueBytes(plan), sizeof(double));
}

// Returns INT64_MAX, which never fits, if the GPU could not run a lookup on the table.
absl::StatusOr<int64_t> BytesOnGpu(const TablePlan& plan, Gpu& gpu) {
  if (plan.tensor.shape.size() == 2 && !gpu.pipeline().CanPool(AsTable(plan.tensor)->layout)) {
    if (gpu.placement() == PlacementPolicy::kFill) return INT64_MAX;
    return absl::ResourceExhaustedError(
        absl::StrCat(NameOf(plan), " has quantised rows of ", plan.tensor.shape[1],
                     " columns, too wide for --gpu-slot-bytes; raise that, or use --device=auto"));
  }
  return SaturatingAdd(DefaultRowOffset(plan), DefaultRowBytes(plan));
}

// Fills in the storage of those tables that the GPU takes.
absl::Status AllocateOnGpu(std::span<const TablePlan> plans, const std::string& model,
                           const LoadOptions& options, std::span<TableStorage> storage) {
  Gpu& gpu = *options.gpu;
  std::vector<int64_t> bytes;
  bool may_grow = false;
  for (const TablePlan& plan : plans) {
    may_grow |= plan.keys.has_value();
    EMBAG_ASSIGN_OR_RETURN(bytes.emplace_back(), BytesOnGpu(plan, gpu));
  }
  EMBAG_ASSIGN_OR_RETURN(const std::vector<TableMemory> blocks,
                         gpu.memory().AllocateTables(
                             {model, bytes, gpu.placement(), options.versions_at_once, may_grow}));
  for (size_t i = 0; i < plans.size(); ++i) {
    if (blocks[i] == nullptr) continue;
    storage[i].gpu = &gpu;
    storage[i].values = blocks[i];
    if (!plans[i].default_row) continue;
    storage[i].default_row = {
        blocks[i], static_cast<std::byte*>(blocks[i].get()) + DefaultRowOffset(plans[i])};
  }
  return absl::OkStatus();
}

}  // namespace

int64_t ValueBytes(const TablePlan& plan) { return *StoredBytes(plan.tensor); }

int64_t DefaultRowBytes(const TablePlan& plan) {
  if (!plan.default_row) return 0;
  return SaturatingMultiply(plan.default_row->stored->shape[0],
                            SizeOf(PoolAccumulator(AsTable(plan.tensor)->layout)));
}

absl::StatusOr<std::vector<TableStorage>> AllocateStorage(std::span<const TablePlan> plans,
                                                          const std::string& model,
                                                          const LoadOptions& options) {
  Disk* const disk = options.disk;
  std::vector<TableStorage> storage(plans.size());
  if (options.gpu != nullptr) EMBAG_RETURN_IF_ERROR(AllocateOnGpu(plans, model, options, storage));
  std::vector<int64_t> host_sizes;
  std::vector<TableMemory*> host_owners;
  const auto on_host = [&](TableMemory& owner, int64_t bytes) {
    host_owners.push_back(&owner);
    host_sizes.push_back(bytes);
  };
  std::vector<const TablePlan*> off_gpu;
  for (size_t i = 0; i < plans.size(); ++i) {
    if (storage[i].gpu == nullptr) {
      off_gpu.push_back(&plans[i]);
      on_host(storage[i].default_row, DefaultRowBytes(plans[i]));
    }
    on_host(storage[i].key_index, plans[i].keys ? KeyIndex::BytesFor(plans[i].tensor.shape[0]) : 0);
    if (!plans[i].key_text) continue;
    on_host(storage[i].key_text,
            KeyTexts::BytesFor(plans[i].tensor.shape[0], plans[i].key_text_bytes));
  }

  std::unique_lock<std::mutex> placing;
  std::optional<DiskTables> on_disk;
  if (disk != nullptr) {
    placing = std::unique_lock(disk->placing);
    const int64_t fixed_bytes =
        std::accumulate(host_sizes.begin(), host_sizes.end(), int64_t{0}, SaturatingAdd);
    EMBAG_RETURN_IF_ERROR(on_disk.emplace(options).Choose(off_gpu, fixed_bytes));
  }
  for (const TablePlan* plan : off_gpu) {
    TableStorage& own = storage[plan - plans.data()];
    if (on_disk) own.least_row_bytes = on_disk->LeastBytes(*plan) + DefaultRowBytes(*plan);
    if (on_disk && on_disk->Has(*plan)) {
      EMBAG_ASSIGN_OR_RETURN(own.file, on_disk->Open(*plan));
    } else {
      on_host(own.values, ValueBytes(*plan));
    }
  }
  HostMemory& memory = disk == nullptr ? HostMemory::Unlimited() : disk->memory;
  EMBAG_ASSIGN_OR_RETURN(const std::vector<TableMemory> blocks, memory.Allocate(host_sizes));
  for (size_t i = 0; i < blocks.size(); ++i) *host_owners[i] = blocks[i];
  return storage;
}

}  // namespace embag
