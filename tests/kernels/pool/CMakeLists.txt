embag_test(pool
  SOURCES abandon_test.cc gather_reduce_test.cc own_reduction_dispatched.cc own_reduction_test.cc
          pool_test.cc reference_pool_test.cc
  LIBRARIES embag::kernels nlohmann_json::nlohmann_json)
# Highway settles its targets once for each translation unit.
set_source_files_properties(own_reduction_dispatched.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
