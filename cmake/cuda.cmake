include(CheckLanguage)
if(NOT DEFINED EMBAG_CUDA)
  check_language(CUDA)
endif()
if(CMAKE_CUDA_COMPILER)
  set(nvcc_found ON)
endif()
option(EMBAG_CUDA "Build the CUDA kernels; the default is on if nvcc is found" ${nvcc_found})
if(NOT EMBAG_CUDA)
  return()
endif()

# All GPUs get their code from one PTX, which is also the PTX that the tests simulate. The library
# holds machine code for Turing, Ampere, Ada and Hopper. The driver compiles the PTX for newer GPUs.
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  set(CMAKE_CUDA_ARCHITECTURES 75-virtual)
  set(EMBAG_MACHINE_CODE 75 80 90)
  list(TRANSFORM EMBAG_MACHINE_CODE PREPEND --generate-code=arch=compute_75,code=sm_)
endif()
# Linked statically, the runtime looks for the driver only when first called.
set(CMAKE_CUDA_RUNTIME_LIBRARY Static)
enable_language(CUDA)
find_package(CUDAToolkit 12 REQUIRED)

# CMake 3.25.1 does not know that nvcc has C++20.
set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
set(CMAKE_CUDA_STANDARD 20)
string(REPLACE -O3 -O2 CMAKE_CUDA_FLAGS_RELEASE "${CMAKE_CUDA_FLAGS_RELEASE}")

add_compile_options("$<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=-Wall,-Wextra,-Wno-missing-field-initializers>")
if(EMBAG_BUILD_TESTS)
  # The simulator reads the PTX in a program as text.
  add_compile_options("$<$<COMPILE_LANGUAGE:CUDA>:-Xfatbin=-compress=false>")
endif()
if(EMBAG_WERROR)
  add_compile_options("$<$<COMPILE_LANGUAGE:CUDA>:--Werror=all-warnings>")
endif()
