#include "server/engine/model/farmhash.h"

#include <bit>
#include <cstddef>
#include <cstring>
#include <utility>

namespace embag {
namespace {

static_assert(std::endian::native == std::endian::little, "words are read as they lie");

constexpr uint64_t kFarm0 = 0xc3a5c85c97cb3127;
constexpr uint64_t kFarm1 = 0xb492b66fbe98f273;
constexpr uint64_t kFarm2 = 0x9ae16a3b2f90404f;

template <class Unsigned = uint64_t>
uint64_t WordAt(const char* bytes) {
  Unsigned word = 0;
  std::memcpy(&word, bytes, sizeof word);
  return word;
}

uint64_t FoldHighBits(uint64_t word) { return word ^ (word >> 47); }

uint64_t MixWords(uint64_t first, uint64_t second, uint64_t factor) {
  return FoldHighBits((second ^ FoldHighBits((first ^ second) * factor)) * factor) * factor;
}

// For text of at most 64 bytes. The words are read from both ends, and may overlap.
uint64_t HashShortText(const char* begin, size_t size) {
  const char* const end = begin + size;
  const uint64_t factor = kFarm2 + 2 * size;
  if (size == 0) return kFarm2;
  if (size < 4) {
    const uint64_t front = WordAt<uint8_t>(begin) + (WordAt<uint8_t>(begin + size / 2) << 8);
    const uint64_t back = size + (WordAt<uint8_t>(end - 1) << 2);
    return FoldHighBits(front * kFarm2 ^ back * kFarm0) * kFarm2;
  }
  if (size < 8) {
    return MixWords(size + (WordAt<uint32_t>(begin) << 3), WordAt<uint32_t>(end - 4), factor);
  }
  if (size <= 16) {
    const uint64_t front = WordAt(begin) + kFarm2;
    const uint64_t back = WordAt(end - 8);
    return MixWords(std::rotr(back, 37) * factor + front, (std::rotr(front, 25) + back) * factor,
                    factor);
  }
  const auto round = [](uint64_t a, uint64_t b, uint64_t c, uint64_t d, uint64_t salt) {
    return std::pair(std::rotr(a + b, 43) + std::rotr(c, 30) + d, a + std::rotr(b + salt, 18) + c);
  };
  const uint64_t first = WordAt(begin) * (size <= 32 ? kFarm1 : kFarm2);
  const auto outer =
      round(first, WordAt(begin + 8), WordAt(end - 8) * factor, WordAt(end - 16) * kFarm2, kFarm2);
  const uint64_t hash = MixWords(outer.first, outer.second, factor);
  if (size <= 32) return hash;
  const auto inner =
      round(WordAt(begin + 16) * factor, WordAt(begin + 24),
            (outer.first + WordAt(end - 32)) * factor, (hash + WordAt(end - 24)) * factor, first);
  return MixWords(inner.first, inner.second, factor);
}

// The state for a longer text, which is taken in blocks of 64 bytes.
struct BlockHash {
  using Lane = std::pair<uint64_t, uint64_t>;

  static Lane MixHalf(const char* half, uint64_t first, uint64_t second) {
    first += WordAt(half);
    const uint64_t sum = first + WordAt(half + 8) + WordAt(half + 16);
    const uint64_t last = WordAt(half + 24);
    return {sum + last, std::rotr(second + first + last, 21) + std::rotr(sum, 44) + first};
  }

  void Add(const char* block, uint64_t factor, uint64_t weight) {
    x = (std::rotr(x + y + low.first + WordAt(block + 8), 37) * factor) ^ (high.second * weight);
    y = std::rotr(y + low.second + WordAt(block + 48), 42) * factor + low.first * weight +
        WordAt(block + 40);
    z = std::rotr(z + high.first, 33) * factor;
    low = MixHalf(block, low.second * factor, x + high.first);
    high = MixHalf(block + 32, z + high.second, y + WordAt(block + 16));
    std::swap(x, z);
  }

  static constexpr uint64_t kSeed = 81;
  uint64_t x = kSeed * kFarm2;
  uint64_t y = kSeed * kFarm1 + 113;
  uint64_t z = FoldHighBits(y * kFarm2 + 113) * kFarm2;
  Lane low;
  Lane high;
};

}  // namespace

uint64_t FarmFingerprint64(std::string_view text) {
  const size_t size = text.size();
  if (size <= 64) return HashShortText(text.data(), size);
  BlockHash state;
  state.x += WordAt(text.data());
  for (size_t at = 0; at + 64 < size; at += 64) state.Add(text.data() + at, kFarm1, 1);

  // The last block is the last 64 bytes, so it may overlap the one before it.
  const uint64_t factor = kFarm1 + 2 * (state.z & 0xff);
  auto& [x, y, z, low, high] = state;
  high.first += (size - 1) % 64;
  low.first += high.first;
  high.first += low.first;
  state.Add(text.data() + size - 64, factor, 9);
  return MixWords(MixWords(low.first, high.first, factor) + FoldHighBits(y) * kFarm0 + z,
                  MixWords(low.second, high.second, factor) + x, factor);
}

}  // namespace embag
