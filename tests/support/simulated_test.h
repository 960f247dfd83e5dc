#pragma once

#include "gtest/gtest.h"
#include "tests/support/simulator/simulator.h"

namespace embag {

// For tests that make the simulated GPU fail, which would otherwise last for the whole process.
class SimulatedTest : public testing::Test {
 protected:
  SimulatedTest() { simulator::Reset(); }
  ~SimulatedTest() override { simulator::Reset(); }
};

}  // namespace embag
