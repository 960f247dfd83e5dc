#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <stdexcept>

namespace embag::simulator {

// What a kernel or a copy did wrong. It becomes the device's sticky error.
struct Fault : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// No host can map these addresses, so one that touches device memory crashes.
inline constexpr uint64_t kSharedWindow = uint64_t{0xD0} << 48;
inline constexpr uint64_t kParameterWindow = uint64_t{0xD1} << 48;
inline constexpr uint64_t kFirstDeviceAddress = uint64_t{0xD2} << 48;

// The buffers that the CUDA runtime has given out. They start as garbage. No device address is
// given out twice, so a stale one is always known. Not thread-safe.
class Memory {
 public:
  enum class Kind : uint8_t { kDevice, kPinned, kManaged };

  struct Buffer {
    bool Holds(uint64_t first, uint64_t count) const {
      return count <= bytes && first - address <= bytes - count;
    }
    std::byte* At(uint64_t first) const { return contents + (first - address); }

    Kind kind = Kind::kDevice;
    uint64_t address = 0;
    uint64_t bytes = 0;
    std::byte* contents = nullptr;  // For pinned and managed memory, the same as `address`.
  };

  // 0 if the host has no room.
  uint64_t Allocate(Kind kind, uint64_t bytes);
  // False if no buffer starts there.
  bool Free(uint64_t address);

  // The buffer that holds all of these bytes, or null.
  const Buffer* Find(uint64_t address, uint64_t bytes) const;

  int64_t device_bytes() const { return device_bytes_; }

 private:
  std::map<uint64_t, Buffer> buffers_;  // By address.
  uint64_t next_device_address_ = kFirstDeviceAddress;
  int64_t device_bytes_ = 0;
};

}  // namespace embag::simulator
