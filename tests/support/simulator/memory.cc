#include "tests/support/simulator/memory.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>

namespace embag::simulator {
namespace {

constexpr uint64_t kAlignment = 256;

// A server sets aside a hundred megabytes that most tests never touch.
constexpr uint64_t kMostGarbageBytes = 1 << 20;

}  // namespace

uint64_t Memory::Allocate(Kind kind, uint64_t bytes) {
  const uint64_t with_gap = (bytes / kAlignment + 2) * kAlignment;
  auto* const contents = static_cast<std::byte*>(std::aligned_alloc(kAlignment, with_gap));
  if (contents == nullptr) return 0;
  std::memset(contents, 0xff, std::min(bytes, kMostGarbageBytes));
  auto address = reinterpret_cast<uint64_t>(contents);
  if (kind == Kind::kDevice) {
    address = next_device_address_;
    next_device_address_ += with_gap;
    device_bytes_ += bytes;
  }
  buffers_[address] = {kind, address, bytes, contents};
  return address;
}

bool Memory::Free(uint64_t address) {
  const auto entry = buffers_.extract(address);
  if (entry.empty()) return false;
  if (entry.mapped().kind == Kind::kDevice) device_bytes_ -= entry.mapped().bytes;
  std::free(entry.mapped().contents);
  return true;
}

const Memory::Buffer* Memory::Find(uint64_t address, uint64_t bytes) const {
  auto after = buffers_.upper_bound(address);
  if (after == buffers_.begin()) return nullptr;
  const Buffer& buffer = (--after)->second;
  return buffer.Holds(address, bytes) ? &buffer : nullptr;
}

}  // namespace embag::simulator
