embag_library(gpu UNITY
  SOURCES arena.cc column_slices.cc gpu.cc gpu_memory.cc pipeline.cc placement.cc self_test.cc
          slot_queue.cc
  PUBLIC embag::cuda)
