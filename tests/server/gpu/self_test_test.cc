#include "server/engine/storage/gpu/self_test.h"

#include "gmock/gmock.h"
#include "tests/support/simulated_test.h"
#include "tests/support/status_matchers.h"

namespace embag {
namespace {

class GpuSelfTest : public SimulatedTest {
 protected:
  std::unique_ptr<cuda::Device> device_ = cuda::OpenCudaDevice(0).value();
};

// This program has the library's kernels and no others.
TEST_F(GpuSelfTest, RunsThePtxOfEveryKernel) {
  EXPECT_THAT(SelfTest(*device_), IsOk());
  const auto launches = simulator::CountsSinceReset().launches;
  EXPECT_EQ(launches.size(), 90);
  EXPECT_THAT(launches, testing::Each(testing::Pair(testing::_, testing::Gt(0))));
}

TEST_F(GpuSelfTest, FailsIfAnyOneKernelIsWrong) {
  ASSERT_THAT(SelfTest(*device_), IsOk());
  for (const auto& [kernel, launches] : simulator::CountsSinceReset().launches) {
    simulator::Reset({.wrong_kernel = kernel});
    EXPECT_THAT(SelfTest(*device_),
                FailsWith(absl::StatusCode::kDataLoss, "differs from the CPU's"))
        << kernel;
  }
}

}  // namespace
}  // namespace embag
