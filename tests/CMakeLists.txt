find_package(GTest CONFIG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)

set(EMBAG_SHARED_DIR ${PROJECT_SOURCE_DIR}/../shared CACHE PATH
    "Outside conformance cases and public files; the tests that need them skip without it")

embag_precompile(test HEADERS gmock/gmock.h nlohmann/json.hpp
  LIBRARIES GTest::gmock nlohmann_json::nlohmann_json)

# embag_test_program(name SOURCES ... LIBRARIES ...) builds bin/<name>_test.
function(embag_test_program name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LIBRARIES")
  # Parsing GoogleTest is most of a test file's build, so a binary's files compile as one.
  add_executable(${name}_test ${arg_SOURCES})
  set_target_properties(${name}_test PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  target_link_libraries(${name}_test PRIVATE ${arg_LIBRARIES} GTest::gmock_main)
  target_compile_definitions(${name}_test PRIVATE EMBAG_SHARED_DIR="${EMBAG_SHARED_DIR}")
  target_compile_options(${name}_test PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-Og>)
  embag_use_headers(${name}_test test)
endfunction()

# The same, and registers it with CTest.
function(embag_test name)
  embag_test_program(${name} ${ARGN})
  add_test(NAME ${name} COMMAND ${name}_test --gtest_brief=1)
endfunction()

add_subdirectory(kernels)
if(EMBAG_KERNELS_ONLY)
  return()
endif()
add_subdirectory(support)
add_subdirectory(common/api)
add_subdirectory(common/base)
add_subdirectory(common/formats)
add_subdirectory(server/engine)
add_subdirectory(server/gpu)
add_subdirectory(server/router)
add_subdirectory(server/rpc)
add_subdirectory(server/store)
add_subdirectory(server/versions)
add_subdirectory(client)
add_subdirectory(fuzz)
add_subdirectory(bench)
