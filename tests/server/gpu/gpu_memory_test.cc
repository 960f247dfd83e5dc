#include "server/engine/storage/gpu/gpu_memory.h"

#include <atomic>
#include <thread>

#include "gtest/gtest.h"
#include "server/engine/storage/gpu/gpu.h"
#include "tests/support/simulated_test.h"
#include "tests/support/status_matchers.h"

namespace embag {
namespace {

using absl::StatusCode::kResourceExhausted;

// Notes the thread that frees a buffer.
class WatchedDevice final : public cuda::Device {
 public:
  std::string name() const override { return real_->name(); }
  absl::StatusOr<cuda::MemoryUse> memory() override { return real_->memory(); }
  absl::StatusOr<cuda::Buffer> AllocatePinned(int64_t bytes) override {
    return real_->AllocatePinned(bytes);
  }
  absl::StatusOr<std::unique_ptr<cuda::Stream>> CreateStream() override {
    return real_->CreateStream();
  }
  absl::StatusOr<cuda::Buffer> Allocate(int64_t bytes) override {
    cuda::Buffer buffer = real_->Allocate(bytes).value();
    return cuda::Buffer(buffer.release(), [this, free = buffer.get_deleter()](std::byte* address) {
      freed_by = std::this_thread::get_id();
      free(address);
    });
  }

  std::atomic<std::thread::id> freed_by;

 private:
  std::unique_ptr<cuda::Device> real_ = cuda::OpenCudaDevice(0).value();
};

TEST(GpuMemory, ABlockIsFreedOnAnotherThreadAndThenCountsNoMore) {
  WatchedDevice device;
  GpuMemory memory(device, 4096);
  std::shared_ptr<void> block = memory.Allocate(3000).value();
  EXPECT_EQ(memory.used_bytes(), 3072);
  EXPECT_THAT(memory.Allocate(1025),
              FailsWith(kResourceExhausted, "1536 bytes of GPU memory, but 1024 are free"));
  block.reset();
  EXPECT_EQ(memory.FreeBytes().value(), 4096);
  EXPECT_NE(device.freed_by.load(), std::thread::id());
  EXPECT_NE(device.freed_by.load(), std::this_thread::get_id());
}

class SmallCard : public SimulatedTest {
 protected:
  SmallCard() { simulator::Reset({.memory_bytes = 16 << 10}); }
};

TEST_F(SmallCard, WhatOthersTakeIsNotFree) {
  const auto device = cuda::OpenCudaDevice(0).value();
  GpuMemory memory(*device, INT64_MAX);
  const cuda::Buffer theirs = device->Allocate(12 << 10).value();
  EXPECT_THAT(memory.Allocate(8192),
              FailsWith(kResourceExhausted, "8192 bytes of GPU memory, but 3072 are free"));
  EXPECT_EQ(memory.used_bytes(), 0);
}

class VersionsOnGpu : public SimulatedTest {
 protected:
  using Tables = std::vector<std::shared_ptr<void>>;

  Tables Load(const std::string& model, int versions,
              PlacementPolicy policy = PlacementPolicy::kFill) {
    static constexpr int64_t kBytes[] = {1024, 4096, 2048};
    return memory_.AllocateTables({model, kBytes, policy, versions}).value();
  }

  static std::string Places(const Tables& tables) {
    std::string places;
    for (const auto& table : tables) places += table != nullptr ? "G" : "c";
    return places;
  }

  std::unique_ptr<cuda::Device> device_ = cuda::OpenCudaDevice(0).value();
  GpuMemory memory_{*device_, 11 << 10};
};

TEST_F(VersionsOnGpu, AVersionsTablesShareOneBlock) {
  Tables tables = Load("a", 2, PlacementPolicy::kAll);
  EXPECT_EQ(Places(tables), "GGG");
  EXPECT_EQ(simulator::CountsSinceReset().allocations, 1);
  EXPECT_EQ(static_cast<char*>(tables[2].get()) - static_cast<char*>(tables[0].get()), 5120);
  tables.resize(1);
  EXPECT_EQ(memory_.FreeBytes().value(), 4096);
  tables.clear();
  EXPECT_EQ(memory_.FreeBytes().value(), 11 << 10);
}

TEST_F(VersionsOnGpu, EachVersionIsPlacedLikeTheOneBeforeIt) {
  Tables serving = Load("a", 2);
  EXPECT_EQ(Places(serving), "GGc");
  const Tables other_model = Load("b", 1);
  EXPECT_EQ(Places(other_model), "Gcc");
  for (int swap = 0; swap < 3; ++swap) {
    serving = Load("a", 2);
    EXPECT_EQ(Places(serving), "GGc");
  }
}

TEST_F(VersionsOnGpu, InsertedKeysLeaveTheNextVersionItsRoom) {
  const int64_t bytes[] = {4096, 1024, 512};
  const auto load = [&] {
    return memory_.AllocateTables({"a", bytes, PlacementPolicy::kFill, 2, /*may_grow=*/true})
        .value();
  };
  const Tables serving = load();
  const std::shared_ptr<void> growth = memory_.Allocate(1024).value();
  EXPECT_EQ(Places(serving), "GcG");
  EXPECT_EQ(Places(load()), "GcG");
}

TEST_F(VersionsOnGpu, MemoryThatVanishesAfterPlacementLeavesTablesOnTheCpu) {
  simulator::SetState(simulator::State::kCrowded);
  EXPECT_EQ(Places(Load("a", 1)), "ccc");
  const int64_t bytes = 1;
  EXPECT_THAT(memory_.AllocateTables({"a", {&bytes, 1}, PlacementPolicy::kAll}),
              FailsWith(kResourceExhausted, "512 bytes of GPU memory"));
}

TEST(GpuMemory, ALargeBlockCountsInWholePages) {
  EXPECT_EQ(GpuMemory::Footprint(0), 512);
  EXPECT_EQ(GpuMemory::Footprint(1 << 20), 1 << 20);
  EXPECT_EQ(GpuMemory::Footprint((2 << 20) + 1), 4 << 20);
}

TEST_F(SmallCard, AGpuWithoutRoomForItsSlotsGivesTheBytesNeededAndFree) {
  EXPECT_THAT(Gpu::Create(cuda::OpenCudaDevice(0).value(), {.slot_bytes = 4096}),
              FailsWith(kResourceExhausted, "53248 bytes of GPU memory, but 15360 are free"));
}

}  // namespace
}  // namespace embag
