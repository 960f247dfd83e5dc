#include "server/engine/model/key_text.h"

#include <xxhash.h>

namespace embag {

int64_t KeyOfText(std::string_view text) {
  return static_cast<int64_t>(XXH3_64bits(text.data(), text.size()));
}

}  // namespace embag
