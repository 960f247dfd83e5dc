# These compile one by one. Highway includes some of them again for each instruction set, and the
# others hold hot loops whose inlining must not depend on what else is in the file.
set(hot_loops
  cpu/accumulate.cc cpu/built_in_loops.cc cpu/finish.cc cpu/gather.cc cpu/gather_dense.cc
  cpu/gather_quantised.cc cpu/reduce_blocks.cc cpu/resolve_rows.cc cpu/row_reduce.cc
  cpu/score_loops.cc)
set_source_files_properties(${hot_loops} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

embag_library(kernels UNITY
  SOURCES
    ${hot_loops}
    context.cc
    gather_checks.cc
    gather_reduce_checks.cc
    row_layout.cc
    row_reduce.cc
    shape.cc
    views.cc
    cpu/gather_reduce.cc
    cpu/pool.cc
    cpu/score.cc
    cpu/score_tiles.cc
    cpu/thread_pool.cc
    reference/gather.cc
    reference/gather_reduce.cc
    reference/pool.cc
    reference/row_reduce.cc
    reference/score.cc
  PUBLIC absl::function_ref absl::inlined_vector absl::status absl::statusor absl::strings hwy::hwy
         Threads::Threads)

# A multiply and an add are fused only where the source says so, so every back end rounds alike.
target_compile_options(embag_kernels PUBLIC $<$<COMPILE_LANGUAGE:CXX>:-ffp-contract=off>)
# For the instruction sets that Highway adds, GCC takes this option from the precompiled header.
target_compile_options(embag_standard_headers PRIVATE -ffp-contract=off)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64)$")
  # The kernels keep vectors in arrays and members, which SVE's cannot be. The same templates are
  # compiled for a caller's own functors, so this holds for the caller too.
  target_compile_definitions(embag_kernels PUBLIC
    "HWY_DISABLED_TARGETS=(HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128)")
else()
  # No server has SSSE3 without SSE4, and each instruction set is one more copy to compile.
  set(disabled HWY_SSSE3)
  if(hwy_VERSION VERSION_GREATER 1.0.3)
    # The kernels use nothing from the later variants of AVX-512, which are the bits below HWY_AVX3.
    set(disabled "(HWY_SSSE3|(HWY_AVX3-1))")
  endif()
  target_compile_definitions(embag_kernels PUBLIC
    "$<BUILD_INTERFACE:HWY_DISABLED_TARGETS=${disabled}>")
endif()
if(EMBAG_SANITIZE)
  # That check would keep every vector of the inlined loops on the stack, and compiling
  # would take minutes.
  target_compile_options(embag_kernels PRIVATE -fno-sanitize-address-use-after-scope)
endif()
if(EMBAG_FUZZ)
  # clang takes many minutes to optimise these loops once they are instrumented.
  target_compile_options(embag_kernels PRIVATE -O0)
endif()
