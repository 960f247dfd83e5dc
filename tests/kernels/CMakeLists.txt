if(EMBAG_SANITIZE)
  add_compile_options(-fno-sanitize-address-use-after-scope)  # As for the library.
endif()

target_compile_options(embag_test_headers PRIVATE -ffp-contract=off)  # See kernels/CMakeLists.txt.

add_subdirectory(pool)
add_subdirectory(gather)
add_subdirectory(row_reduce)
add_subdirectory(score)
if(EMBAG_CUDA AND NOT EMBAG_KERNELS_ONLY)
  add_subdirectory(cuda)
endif()
