#include "common/api/channel.h"

#include "common/api/status.h"
#include "common/base/annotate.h"
#include "common/base/overloaded.h"
#include "gtest/gtest.h"

namespace embag::api {
namespace {

TEST(IsLocalAddress, HoldsForLoopbackAndUnixSockets) {
  for (const char* address :
       {"127.0.0.1:1", "127.9.8.7", "localhost:1", "LocalHost", "[::1]:1", "::1", "[::1]",
        "[::ffff:127.0.0.1]:1", "unix:/run/e.sock", "unix:///e", "unix-abstract:e",
        "dns:///localhost:1", "dns:localhost:1", "ipv4:127.0.0.1:1,127.0.0.2:2", "ipv6:[::1]:1"}) {
    EXPECT_TRUE(IsLocalAddress(address)) << address;
  }
}

TEST(IsLocalAddress, FailsForWhatOnlyLooksLocal) {
  for (const char* address :
       {"", "embag:1", "128.0.0.1:1", "0.0.0.0:1", "[::]:1", "[::2]:1", "::1:1",
        "ipv4:", "127.0.0.1.example.com:1", "localhost.example.com:1", "localhost:1@example.com",
        "[::ffff:192.0.2.1]:1", "ipv4:127.0.0.1:1,192.0.2.1:1", "dns://192.0.2.1/localhost:1",
        "xds:///localhost", "unixbox:1"}) {
    EXPECT_FALSE(IsLocalAddress(address)) << address;
  }
}

TEST(Status, OverloadTravelsAsADetailAndNotAsWords) {
  const absl::Status overloaded = OverloadedError(std::string(300, 'x'));
  EXPECT_EQ(FromGrpc(ToGrpc(overloaded)), overloaded);
  EXPECT_TRUE(IsOverloaded(FromGrpc(ToGrpc(Annotate("shard 0", overloaded)))));
  EXPECT_FALSE(IsOverloaded(FromGrpc(ToGrpc(absl::UnavailableError(overloaded.message())))));
}

}  // namespace
}  // namespace embag::api
