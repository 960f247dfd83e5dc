if(NOT EMBAG_CUDA)
  return()
endif()

# The objects of an object library always enter a link, so the real CUDA runtime never does.
add_library(embag_simulator OBJECT
  simulator/cuda_runtime.cc simulator/device.cc simulator/grid.cc simulator/kernel.cc
  simulator/memory.cc simulator/opcodes.cc simulator/warp.cc)
add_library(embag::simulator ALIAS embag_simulator)
set_target_properties(embag_simulator PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_link_libraries(embag_simulator PUBLIC embag::cuda absl::flat_hash_map absl::flat_hash_set)
embag_use_headers(embag_simulator standard)
