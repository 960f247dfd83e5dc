embag_library(cuda UNITY
  SOURCES
    gather_pieces.cc
    pieces.cc
    pool_part.cc
    pool_pieces.cc
    reduce_plan.cc
    row_reduce_pieces.cc
    scatter_pieces.cc
    score_pieces.cc
  PUBLIC embag::kernels)

if(NOT EMBAG_CUDA)
  target_sources(embag_cuda PRIVATE no_cuda_device.cc)
  return()
endif()

target_sources(embag_cuda PRIVATE cuda_device.cc kernels.cu)
target_link_libraries(embag_cuda PUBLIC CUDA::cudart_static)
# As on the CPU, a multiply and an add are fused only where the source says so. The second flag lets
# kernels call the constexpr functions that they share with the host.
target_compile_options(embag_cuda PUBLIC
  $<$<COMPILE_LANGUAGE:CUDA>:-fmad=false --expt-relaxed-constexpr>)
target_compile_options(embag_cuda PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:${EMBAG_MACHINE_CODE}>)
# Leaves the machine code where tests/kernels/cuda/test_machine_code.py reads it.
if(EMBAG_BUILD_TESTS)
  file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/machine_code)
  target_compile_options(embag_cuda PRIVATE
    $<$<COMPILE_LANGUAGE:CUDA>:--keep --keep-dir=${CMAKE_CURRENT_BINARY_DIR}/machine_code>)
endif()
