embag_test(versions
  SOURCES concurrency_test.cc version_choice_test.cc
  LIBRARIES embag::engine embag::versions)
