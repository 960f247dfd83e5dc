# Public headers are included as "embag/kernels/..." and the like, both here and once installed.
set(EMBAG_PUBLIC_INCLUDE_DIR ${PROJECT_BINARY_DIR}/include)
file(MAKE_DIRECTORY ${EMBAG_PUBLIC_INCLUDE_DIR}/embag)
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/kernels ${EMBAG_PUBLIC_INCLUDE_DIR}/embag/kernels SYMBOLIC)
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/common/api ${EMBAG_PUBLIC_INCLUDE_DIR}/embag/api SYMBOLIC)
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/client/cpp ${EMBAG_PUBLIC_INCLUDE_DIR}/embag/client SYMBOLIC)

# embag_library(name [UNITY] [GRPC] SOURCES ... PUBLIC ... PRIVATE ...) defines embag::<name>.
# UNITY compiles the sources as one file, where parsing their headers would be most of the work.
# GRPC says that they include gRPC or protobuf.
function(embag_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "UNITY;GRPC" "" "SOURCES;PUBLIC;PRIVATE")
  add_library(embag_${name} STATIC ${arg_SOURCES})
  add_library(embag::${name} ALIAS embag_${name})
  set_target_properties(embag_${name} PROPERTIES
    EXPORT_NAME ${name} UNITY_BUILD ${arg_UNITY} UNITY_BUILD_BATCH_SIZE 0)
  target_compile_features(embag_${name} PUBLIC cxx_std_20)
  target_include_directories(embag_${name} PUBLIC
    $<BUILD_INTERFACE:${EMBAG_PUBLIC_INCLUDE_DIR}> $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>)
  target_link_libraries(embag_${name} PUBLIC ${arg_PUBLIC} PRIVATE ${arg_PRIVATE})
  if(arg_GRPC)
    embag_use_headers(embag_${name} grpc)
  else()
    embag_use_headers(embag_${name} standard)
  endif()
endfunction()
