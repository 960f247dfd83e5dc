cmake_minimum_required(VERSION 3.25)
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES)
  set(CMAKE_CUDA_ARCHITECTURES 75)
endif()
project(cuda_example LANGUAGES CXX CUDA)

# CMake 3.25.1 and older do not know that nvcc has C++20.
set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
set(CMAKE_CUDA_STANDARD 20)

find_package(embag REQUIRED COMPONENTS cuda)
add_executable(example main.cu)
target_link_libraries(example PRIVATE embag::cuda)
add_executable(row_reduce_example row_reduce.cu)
target_link_libraries(row_reduce_example PRIVATE embag::cuda)
