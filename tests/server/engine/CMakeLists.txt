embag_test(engine
  SOURCES disk_faults_test.cc key_order_test.cc row_cache_test.cc snapshot_property_test.cc
          snapshot_test.cc
  LIBRARIES embag::engine embag::gpu)
if(EMBAG_CUDA)
  target_sources(engine_test PRIVATE gpu_score_test.cc)
  target_link_libraries(engine_test PRIVATE embag::simulator)
endif()
