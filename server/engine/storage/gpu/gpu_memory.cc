#include "server/engine/storage/gpu/gpu_memory.h"

#include <algorithm>
#include <map>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "embag/kernels/shape.h"
#include "embag/kernels/status_macros.h"

namespace embag {
namespace {

// CUDA packs blocks of up to half a page into shared pages.
constexpr int64_t kGpuPageBytes = 2 << 20;
constexpr int64_t kLeastBlockBytes = 512;

int64_t WholeUnits(int64_t bytes, int64_t unit) {
  return RoundUp(std::max<int64_t>(bytes, 1), unit);
}

// The largest block whose footprint is within `bytes`.
int64_t LargestBlockIn(int64_t bytes) {
  return std::max(bytes / kGpuPageBytes * kGpuPageBytes, std::min(bytes, kGpuPageBytes / 2));
}

}  // namespace

int64_t GpuMemory::Footprint(int64_t bytes) {
  return WholeUnits(bytes, bytes > kGpuPageBytes / 2 ? kGpuPageBytes : kLeastBlockBytes);
}

absl::StatusOr<int64_t> GpuMemory::SpareBytes(cuda::Device& device) {
  EMBAG_ASSIGN_OR_RETURN(const cuda::MemoryUse use, device.memory());
  const int64_t reserve = std::min<int64_t>(512 << 20, use.total_bytes / 16);
  return std::max<int64_t>(use.free_bytes - reserve, 0);
}

GpuMemory::GpuMemory(cuda::Device& device, int64_t limit_bytes)
    : device_(device),
      limit_bytes_(limit_bytes),
      freeing_([this](const std::stop_token& stop) { FreeRetiredBlocks(stop); }) {}

int64_t GpuMemory::used_bytes() const {
  const std::lock_guard lock(mutex_);
  return used_bytes_;
}

absl::StatusOr<int64_t> GpuMemory::FreeBytes() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return blocks_to_free_ == 0; });
  const int64_t under_limit = limit_bytes_ - used_bytes_;
  lock.unlock();
  EMBAG_ASSIGN_OR_RETURN(const int64_t spare, SpareBytes(device_));
  return std::min(under_limit, spare);
}

absl::StatusOr<std::shared_ptr<void>> GpuMemory::Allocate(int64_t bytes) {
  const std::lock_guard allocating(allocating_);
  return AllocateBlock(bytes, {});
}

absl::StatusOr<std::vector<std::shared_ptr<void>>> GpuMemory::AllocateTables(
    const Request& request) {
  std::vector<int64_t> sizes(request.table_bytes.size());
  std::ranges::transform(request.table_bytes, sizes.begin(),
                         [](int64_t bytes) { return WholeUnits(bytes, kLeastBlockBytes); });
  const bool fills = request.policy == PlacementPolicy::kFill;
  const std::lock_guard allocating(allocating_);
  for (int64_t most_bytes = INT64_MAX;;) {
    EMBAG_ASSIGN_OR_RETURN(const int64_t free_bytes, FreeBytes());
    most_bytes = std::min({most_bytes, free_bytes, fills ? ShareOf(request) : INT64_MAX});
    EMBAG_ASSIGN_OR_RETURN(const auto places,
                           PlaceTables(sizes, LargestBlockIn(most_bytes), request.policy));
    int64_t bytes = 0;
    for (size_t i = 0; i < sizes.size(); ++i) bytes += places[i] == Placement::kGpu ? sizes[i] : 0;
    std::vector<std::shared_ptr<void>> tables(sizes.size());
    if (bytes == 0) return tables;

    const auto block = AllocateBlock(bytes, {.model = request.model, .versions = request.versions});
    if (fills && absl::IsResourceExhausted(block.status())) {
      most_bytes = bytes - DivideUp(bytes, 8);  // Free memory may be fragmented.
      continue;
    }
    EMBAG_RETURN_IF_ERROR(block.status());
    auto* next = static_cast<std::byte*>(block->get());
    for (size_t i = 0; i < sizes.size(); ++i) {
      if (places[i] == Placement::kGpu) tables[i] = {*block, std::exchange(next, next + sizes[i])};
    }
    return tables;
  }
}

int64_t GpuMemory::ShareOf(const Request& request) const {
  const std::lock_guard lock(mutex_);
  int64_t grown = used_bytes_;
  for (const Block* block : versions_) grown -= block->footprint;
  int64_t left = limit_bytes_ - std::max(grown, request.may_grow ? limit_bytes_ / 8 : 0);
  std::map<std::string_view, int64_t> claims;
  for (const Block* block : versions_) {
    int64_t& claim = claims[block->model];
    claim = std::max(claim, block->versions * block->footprint);
  }
  for (const auto& [model, claim] : claims) left -= model == request.model ? 0 : claim;
  return std::max<int64_t>(left, 0) / request.versions;
}

absl::StatusOr<std::shared_ptr<void>> GpuMemory::AllocateBlock(int64_t bytes, Block block) {
  const int64_t footprint = block.footprint = Footprint(bytes);
  absl::StatusOr<cuda::Buffer> buffer = absl::ResourceExhaustedError("");
  if (footprint <= limit_bytes_ - used_bytes()) buffer = device_.Allocate(bytes);
  if (absl::IsResourceExhausted(buffer.status())) {
    EMBAG_ASSIGN_OR_RETURN(const int64_t free_bytes, FreeBytes());
    return absl::ResourceExhaustedError(absl::StrCat(
        "it needs ", footprint, " bytes of GPU memory, but ", free_bytes, " are free"));
  }
  EMBAG_RETURN_IF_ERROR(buffer.status());
  void* const address = buffer->get();
  block.buffer = *std::move(buffer);
  const std::shared_ptr<Block> owner(new Block(std::move(block)), [this](Block* last) {
    Retire(*last);
    delete last;
  });
  const std::lock_guard lock(mutex_);
  used_bytes_ += footprint;
  if (!owner->model.empty()) versions_.push_back(owner.get());
  return std::shared_ptr<void>(owner, address);
}

void GpuMemory::Retire(Block& block) {
  const std::lock_guard lock(mutex_);
  std::erase(versions_, &block);
  retired_.push_back(std::move(block));
  ++blocks_to_free_;
  changed_.notify_all();
}

void GpuMemory::FreeRetiredBlocks(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (changed_.wait(lock, stop, [&] { return !retired_.empty(); })) {
    Block block = std::move(retired_.back());
    retired_.pop_back();
    lock.unlock();
    block.buffer.reset();
    lock.lock();
    used_bytes_ -= block.footprint;
    --blocks_to_free_;
    changed_.notify_all();
  }
}

}  // namespace embag
