#include "server/router/sharded_operation.h"

#include <cstdint>
#include <cstring>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "embag/kernels/status_macros.h"
#include "embag/v1/shard_service.pb.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tests/support/status_matchers.h"

namespace embag {
namespace {

using ::testing::ElementsAre;

// In slices of three bytes, so that every row and every field is cut.
absl::StatusOr<ShardReply> ParseInSlices(const std::string& bytes) {
  std::vector<grpc::Slice> slices;
  for (size_t i = 0; i < bytes.size(); i += 3) slices.emplace_back(bytes.substr(i, 3));
  return ShardReply::Parse({slices.data(), slices.size()});
}

void AddOutput(const std::vector<float>& values, v1::ShareResponse& reply) {
  reply.add_outputs()->set_data(reinterpret_cast<const char*>(values.data()), 4 * values.size());
}

TEST(ShardReply, ReadsOutputsAcrossSlices) {
  v1::ShareResponse wire;
  AddOutput({1, 2}, wire);
  AddOutput({3}, wire);
  wire.add_missing_positions(1);
  wire.set_revision(300);
  wire.set_newest_revision(301);
  const std::string bytes = wire.SerializeAsString();
  absl::StatusOr<ShardReply> reply = ParseInSlices(bytes);
  ASSERT_THAT(reply, IsOk());
  std::vector<float> values(reply->data_bytes() / 4);
  reply->Read(values.data(), reply->data_bytes());
  EXPECT_THAT(values, ElementsAre(1, 2, 3));
  EXPECT_EQ(reply->revision, 300);
  EXPECT_EQ(reply->newest_revision, 301);
  EXPECT_FALSE(reply->NextIdIsMissing());
  EXPECT_TRUE(reply->NextIdIsMissing());
  EXPECT_THAT(ParseInSlices(bytes.substr(0, 7)), FailsWith(absl::StatusCode::kInternal, "reply"));
}

// Three shards hold a table of ten rows, of which row r is [r]. Each test runs with a call in one
// piece, and with a piece for each bag or row.
class ShardedOperationTest : public ::testing::TestWithParam<int64_t> {
 protected:
  static constexpr int kShards = 3;

  ShardedOperationTest() {
    model_.shards.resize(kShards);
    model_.table_statuses = {{.rows = 10}};
  }

  // The values of all outputs.
  absl::StatusOr<std::vector<float>> Run(const auto& call) {
    EMBAG_ASSIGN_OR_RETURN(const auto operation,
                           PlanOperation(call, {model_, limits_, GetParam()}));
    std::vector<float> values;
    const auto allocate = [&](std::span<MutableTensorView> outputs) {
      values.assign(*ElementCount(outputs.front().shape) + 1, -1);
      outputs.front().data = values.data();
      return absl::OkStatus();
    };
    for (bool is_complete = false; !is_complete; ++pieces_) {
      EMBAG_ASSIGN_OR_RETURN(const std::vector<ShardRequest> requests, operation->Split());
      std::vector<std::optional<ShardReply>> replies(kShards);
      for (const ShardRequest& request : requests) {
        replies[request.shard] = ParseInSlices(ReplyTo(request).SerializeAsString()).value();
        EXPECT_EQ(replies[request.shard]->data_bytes(), request.reply_bytes);
      }
      EMBAG_ASSIGN_OR_RETURN(is_complete, operation->Combine(replies, allocate));
    }
    missing_ = operation->answer.missing;
    values.pop_back();
    return values;
  }

  v1::ShareResponse ReplyTo(const ShardRequest& request) {
    v1::ShareResponse reply;
    const auto row = [&](int64_t id) {
      return static_cast<float>(sent_[request.shard].emplace_back(id) * kShards + request.shard);
    };
    if (const auto* gather = std::get_if<GatherCall>(&request.call)) {
      for (const int64_t id : gather->indices) AddOutput({row(id)}, reply);
      return reply;
    }
    for (const FeatureCall& feature : std::get<LookupCall>(request.call).features) {
      for (size_t i = 0, bag = 0; i < feature.ids.size(); ++bag) {
        float sum = 0;
        for (size_t n = feature.lengths.empty() ? 1 : feature.lengths[bag]; n > 0; --n, ++i) {
          sum += row(feature.ids[i]) * (feature.weights.empty() ? 1 : feature.weights[i]);
        }
        AddOutput({sum}, reply);
      }
    }
    return reply;
  }

  RoutedVersion model_{{"shop"}, {{.name = "item", .tensor = {.shape = {10, 1}}}}};
  Limits limits_;
  std::vector<int64_t> sent_[kShards];
  std::vector<uint32_t> missing_;
  int pieces_ = 0;
};

TEST_P(ShardedOperationTest, EachShardIsSentOnlyItsOwnRows) {
  const int64_t ids[] = {0, 3, 4, 9, 7, 1};
  const uint32_t lengths[] = {3, 0, 3};
  const LookupCall call{
      .features = {{.table = "item", .ids = ids, .lengths = lengths, .padding_id = 7}}};
  EXPECT_THAT(Run(call).value(), ElementsAre(7, 0, 10));
  EXPECT_THAT(sent_, ElementsAre(ElementsAre(0, 1, 3), ElementsAre(1, 0), ElementsAre()));
  EXPECT_EQ(pieces_, GetParam() == 1 ? 2 : 1);
}

TEST_P(ShardedOperationTest, AMeanDividesByTheWeightsThatStay) {
  const int64_t ids[] = {1, 99, 5, 2, 2, 8};
  const float weights[] = {1, 100, 3, 1, 1, 2};
  const LookupCall call{.features = {{.table = "item",
                                      .ids = ids,
                                      .bag_size = 3,
                                      .weights = weights,
                                      .pooling = Pooling::kMean,
                                      .on_missing = OnMissing::kSkip}}};
  EXPECT_THAT(Run(call).value(), ElementsAre(4, 5));
  EXPECT_THAT(missing_, ElementsAre(1));
}

TEST_P(ShardedOperationTest, ASharedBagIsRepeatedInEveryRow) {
  const int64_t ids[] = {1, 2, 3};
  const FeatureCall each{.table = "item", .ids = ids, .bag_size = 1};
  const FeatureCall shared{.table = "item", .ids = ids, .bag_size = 3, .shared = true};
  EXPECT_THAT(Run(LookupCall{.features = {each, shared, each}, .concat = true}).value(),
              ElementsAre(1, 6, 1, 2, 6, 2, 3, 6, 3));
}

TEST_P(ShardedOperationTest, AMissingIdIsNamedByItsPlaceInTheCall) {
  const int64_t ids[] = {1, 2, 10, 11};
  EXPECT_THAT(Run(LookupCall{.features = {{.table = "item", .ids = ids, .bag_size = 1}}}),
              FailsWith(absl::StatusCode::kOutOfRange, "ids[2] is 10"));
}

TEST_P(ShardedOperationTest, GatheredRowsKeepTheOrderOfTheCall) {
  const int64_t indices[] = {5, -1, 0, 5, 3};
  EXPECT_THAT(Run(GatherCall{.table = "item", .indices = indices}).value(),
              ElementsAre(5, 9, 0, 5, 3));
  EXPECT_EQ(pieces_, GetParam() == 1 ? 5 : 1);
}

INSTANTIATE_TEST_SUITE_P(PieceBytes, ShardedOperationTest, ::testing::Values(1, 1 << 20));

}  // namespace
}  // namespace embag
