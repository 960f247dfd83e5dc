// The CUDA runtime's functions that the project calls, and those that nvcc's host code calls. Use
// of any other pulls the real runtime into the link, which then fails on the duplicates.
#include <cuda_runtime_api.h>

#include <cstdint>
#include <cstring>
#include <string_view>

#include "tests/support/simulator/device.h"

namespace embag::simulator {
namespace {

// What __cudaRegisterFatBinary is given.
struct FatBinaryWrapper {
  int32_t magic;
  int32_t version;
  const char* fat_binary;
};

// The file and each of its entries begin with this.
struct FatBinaryHeader {
  uint32_t kind;
  uint32_t entry_header_bytes;
  uint64_t payload_bytes;
};

// The text of a fat binary's first PTX entry. Empty if it has none.
std::string_view PtxOf(const char* fat_binary) {
  constexpr uint16_t kPtx = 1;
  FatBinaryHeader header = {};
  std::memcpy(&header, fat_binary, sizeof header);
  const char* const end = fat_binary + sizeof header + header.payload_bytes;
  for (const char* entry = fat_binary + sizeof header; entry < end;) {
    std::memcpy(&header, entry, sizeof header);
    const char* const payload = entry + header.entry_header_bytes;
    if (static_cast<uint16_t>(header.kind) == kPtx) return {payload, header.payload_bytes};
    entry = payload + header.payload_bytes;
  }
  return {};
}

}  // namespace
}  // namespace embag::simulator

using embag::simulator::Device;
using Kind = embag::simulator::Memory::Kind;

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" {

void** __cudaRegisterFatBinary(void* wrapper) { return static_cast<void**>(wrapper); }
void __cudaRegisterFatBinaryEnd(void** /*handle*/) {}
void __cudaUnregisterFatBinary(void** /*handle*/) {}

void __cudaRegisterFunction(void** handle, const char* function, char* /*on_device*/,
                            const char* name, int /*limit*/, uint3* /*thread*/, uint3* /*block*/,
                            dim3* /*block_size*/, dim3* /*grid_size*/, int* /*warp_size*/) {
  const auto* const wrapper = reinterpret_cast<embag::simulator::FatBinaryWrapper*>(handle);
  Device::Get().Register(function, name, embag::simulator::PtxOf(wrapper->fat_binary));
}

// nvcc's stubs for <<<...>>> name these three. The project launches by cudaLaunchKernel.
cudaError_t __cudaPopCallConfiguration() { return cudaErrorNotSupported; }
cudaError_t __cudaGetKernel() { return cudaErrorNotSupported; }
cudaError_t __cudaLaunchKernel() { return cudaErrorNotSupported; }

cudaError_t cudaGetDeviceCount(int* count) {
  *count = 1;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int index) { return index == 0 ? cudaSuccess : cudaErrorInvalidDevice; }

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int /*index*/) {
  *properties = {.name = "simulated GPU"};
  return cudaSuccess;
}

const char* cudaGetErrorString(cudaError_t error) { return Device::Get().GetErrorString(error); }

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* function) {
  *attributes = {};
  return Device::Get().Load(function);
}

cudaError_t cudaMemGetInfo(size_t* free_bytes, size_t* total_bytes) {
  return Device::Get().MemGetInfo(free_bytes, total_bytes);
}

cudaError_t cudaMalloc(void** address, size_t bytes) {
  return Device::Get().Malloc(Kind::kDevice, address, bytes);
}

cudaError_t cudaMallocHost(void** address, size_t bytes) {
  return Device::Get().Malloc(Kind::kPinned, address, bytes);
}

cudaError_t cudaMallocManaged(void** address, size_t bytes, unsigned /*flags*/) {
  return Device::Get().Malloc(Kind::kManaged, address, bytes);
}

cudaError_t cudaFree(void* address) { return Device::Get().Free(address); }
cudaError_t cudaFreeHost(void* address) { return Device::Get().Free(address); }

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned /*flags*/) {
  return Device::Get().StreamCreate(stream);
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) { return Device::Get().StreamDestroy(stream); }

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  return Device::Get().MemcpyAsync(to, from, bytes, kind, stream);
}

cudaError_t cudaLaunchKernel(const void* function, dim3 grid, dim3 block, void** arguments,
                             size_t shared_bytes, cudaStream_t stream) {
  return Device::Get().LaunchKernel(function, grid, block, arguments, shared_bytes, stream);
}

cudaError_t cudaStreamQuery(cudaStream_t stream) { return Device::Get().StreamQuery(stream); }
cudaError_t cudaDeviceSynchronize() { return Device::Get().DeviceSynchronize(); }

}  // extern "C"
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
