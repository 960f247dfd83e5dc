add_library(embag_test_kernels OBJECT test_kernels.cu)
target_link_libraries(embag_test_kernels PRIVATE embag::cuda)

set(suites gather_test.cc own_functors_test.cc own_row_reduce_test.cc pool_test.cc
           row_reduce_test.cc scatter_test.cc score_test.cc)
embag_test(cuda
  SOURCES ${suites} planted_faults_test.cc
  LIBRARIES embag::simulator embag_test_kernels nlohmann_json::nlohmann_json)

# The tests that need no simulator, with the real CUDA runtime, for scripts/gpu-check.
embag_test_program(card
  SOURCES ${suites} ${PROJECT_SOURCE_DIR}/tests/server/gpu/pipeline_test.cc
  LIBRARIES embag::gpu embag_test_kernels nlohmann_json::nlohmann_json)
set_target_properties(card_test PROPERTIES EXCLUDE_FROM_ALL ON)
