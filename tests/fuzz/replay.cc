// Stands in for libFuzzer: runs a target once on each file that it is given.
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <vector>

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size);

int main(int argc, char** argv) {
  for (int i = 1; i < argc; ++i) {
    std::fprintf(stderr, "%s\n", argv[i]);
    std::vector<char> input(std::filesystem::file_size(argv[i]));
    std::ifstream(argv[i], std::ios::binary).read(input.data(), std::ssize(input));
    LLVMFuzzerTestOneInput(reinterpret_cast<const uint8_t*>(input.data()), input.size());
  }
}
