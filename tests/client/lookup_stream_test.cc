#include "embag/client/lookup_stream.h"

#include <stop_token>

#include "tests/client/client_fixture.h"
#include "tests/support/status_matchers.h"

namespace embag::client {
namespace {

using enum absl::StatusCode;
using LookupStreamTest = ClientTest;

// The row that a RowsRequest asked for first, or -1 after a failure.
float FirstRow(const absl::StatusOr<LookupResult>& result) {
  EXPECT_THAT(result, IsOk());
  return result.ok() ? result->embeddings[0].values<float>()->front() : -1;
}

TEST_F(LookupStreamTest, AnswersInOrderHoweverMuchIsSentAhead) {
  LookupStream stream = client_->OpenLookupStream({.timeout = absl::Seconds(60)});
  constexpr int kLookups = 40;  // 32 MB each way: far more than flow control lets wait unread.
  for (int i = 0; i < kLookups; ++i) {
    ASSERT_THAT(stream.Send(RowsRequest(Ids(100'000, i % 4))), IsOk());
  }
  EXPECT_THAT(stream.Lookup(RowsRequest({1})), FailsWith(kFailedPrecondition, "receive it"));
  for (int i = 0; i < kLookups; ++i) EXPECT_EQ(FirstRow(stream.Receive()), i % 4);
  EXPECT_THAT(stream.Receive(), FailsWith(kFailedPrecondition, "send one"));
}

TEST_F(LookupStreamTest, AFailureAbortsOnlyTheLookupsSentBehindIt) {
  LookupStream stream = client_->OpenLookupStream();
  ASSERT_EQ(FirstRow(stream.Lookup(RowsRequest({3}))), 3);
  server_->Freeze();  // So that all three go on this stream.
  for (const int64_t row : {1, 4567, 2}) ASSERT_THAT(stream.Send(RowsRequest({row})), IsOk());
  EXPECT_THAT(stream.Send({.model = "\xff"}), FailsWith(kInvalidArgument, "UTF-8"));
  server_->Thaw();
  EXPECT_EQ(FirstRow(stream.Receive()), 1);
  EXPECT_THAT(stream.Receive(), FailsWith(kOutOfRange, "4567"));
  EXPECT_THAT(stream.Receive(), FailsWith(kAborted, "an earlier lookup"));
  EXPECT_EQ(FirstRow(stream.Lookup(RowsRequest({3}))), 3);
}

TEST_F(LookupStreamTest, ALateReplyIsNeverTakenForTheNextLookups) {
  LookupStream stream = client_->OpenLookupStream();
  server_->Freeze();
  EXPECT_THAT(stream.Lookup(RowsRequest({1}), absl::Milliseconds(20)),
              FailsWith(kDeadlineExceeded, ""));
  server_->Thaw();
  EXPECT_EQ(FirstRow(stream.Lookup(RowsRequest({2}))), 2);
}

TEST_F(LookupStreamTest, CanBeCancelledOrDroppedWhileTheServerHangs) {
  server_->Freeze();
  std::stop_source source;
  const CallOptions options{.timeout = absl::InfiniteDuration(), .stop = source.get_token()};
  // This one fills the socket.
  EXPECT_THAT(client_->OpenLookupStream(options).Send(RowsRequest(Ids(1'000'000))), IsOk());
  LookupStream stream = client_->OpenLookupStream(options);
  ASSERT_THAT(stream.Send(RowsRequest({1})), IsOk());
  source.request_stop();
  EXPECT_THAT(stream.Receive(), FailsWith(kCancelled, ""));
}

TEST_F(LookupStreamTest, OutlivesItsServer) {
  LookupStream stream = client_->OpenLookupStream();
  ASSERT_EQ(FirstRow(stream.Lookup(RowsRequest({1}))), 1);
  server_.reset();
  EXPECT_THAT(stream.Lookup(RowsRequest({1})), FailsWith(kUnavailable, ""));
  Start(server_, "shop");
  ASSERT_TRUE(BecomesServing(*client_));
  EXPECT_EQ(FirstRow(stream.Lookup(RowsRequest({2}))), 2);

  Start(server_, "shop");  // This time while the stream is idle.
  ASSERT_TRUE(BecomesServing(*client_));
  EXPECT_EQ(FirstRow(stream.Lookup(RowsRequest({3}))), 3);
}

}  // namespace
}  // namespace embag::client
