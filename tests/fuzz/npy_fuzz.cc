#include "tests/fuzz/fuzz.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  embag::FuzzModelFile("input.npy", {data, size});
  return 0;
}
