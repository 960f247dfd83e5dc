#include "server/store/shard.h"

#include <xxhash.h>

namespace embag {

int Shard::OwnerOfKey(int64_t key) const {
  return count == 1 ? 0 : static_cast<int>(XXH3_64bits(&key, sizeof key) % count);
}

}  // namespace embag
