#include "embag/client/internal/wire.h"

#include <string>
#include <vector>

#include "google/protobuf/text_format.h"
#include "tests/support/status_matchers.h"

namespace embag::client::internal {
namespace {

using enum absl::StatusCode;

template <class Message>
Message FromText(const std::string& text) {
  Message message;
  EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(text, &message)) << text;
  return message;
}

// Decodes `reply` as the answer to one float32 feature.
absl::Status DecodeLookup(const std::string& reply) {
  auto message = FromText<v1::LookupResponse>(reply);
  const auto request = FromText<v1::LookupRequest>("features {} output_dtype: DATA_TYPE_FLOAT32");
  return Decode(request, message).status();
}

TEST(Wire, ALookupCarriesEveryField) {
  const int64_t ids[] = {INT64_MIN, 7};
  const std::string_view keys[] = {"\xff", ""};
  const uint32_t lengths[] = {2, 0};
  const float weights[] = {0.5, -1};
  const Feature feature{
      "t",  ids, keys, lengths, 3, weights, Pooling::kMeanByCount, 0, OnMissing::kDefaultRow,
      true, true};
  v1::LookupRequest wire;
  ASSERT_THAT(Encode(LookupRequest{"m", 4, {feature, {}}, DataType::kBFloat16, true}, wire),
              IsOk());
  EXPECT_EQ(wire.DebugString(), FromText<v1::LookupRequest>(R"(
      model: "m" version: 4 output_dtype: DATA_TYPE_BFLOAT16 concat: true
      features {
        table: "t" ids: [-9223372036854775808, 7] keys: ["\377", ""] lengths: [2, 0] bag_size: 3
        weights: [0.5, -1] pooling: POOLING_MEAN_BY_COUNT padding_id: 0
        on_missing: ON_MISSING_DEFAULT_ROW normalize: true shared: true
      }
      features {})")
                                    .DebugString());
}

TEST(Wire, AnUpdateCarriesEveryField) {
  const int64_t ids[] = {-3};
  const std::string_view keys[] = {"cat"};
  const uint8_t values[] = {'a', 'b'};
  const RowUpdate update{"t", ids, keys, ViewOf(values, {1, 2}), true, true};
  v1::UpdateRowsRequest wire;
  ASSERT_THAT(Encode(UpdateRowsRequest{"m", 4, {update, {}}, 0}, wire), IsOk());
  EXPECT_EQ(wire.DebugString(), FromText<v1::UpdateRowsRequest>(R"(
      model: "m" version: 4 if_revision: 0
      updates {
        table: "t" ids: -3 keys: "cat" erase: true ids_are_hashed_keys: true
        rows { dtype: DATA_TYPE_UINT8 shape: [1, 2] data: "ab" }
      }
      updates {})")
                                    .DebugString());
}

TEST(Wire, RowsThatCannotBeSentAreRefusedBeforeTheyAreRead) {
  const auto encode = [](const TensorView& rows) {
    v1::UpdateRowsRequest wire;
    return Encode(UpdateRowsRequest{.updates = {{.rows = rows}, {.rows = rows}}}, wire);
  };
  EXPECT_THAT(encode({.shape = {1L << 40, 1 << 20}}), FailsWith(kResourceExhausted, "split"));
  EXPECT_THAT(encode({.shape = {-1}}), FailsWith(kInvalidArgument, "negative"));
  EXPECT_THAT(encode({.shape = {1, 8}, .encoding = Encoding::kRowwiseUint8}),
              FailsWith(kInvalidArgument, "plain uint8"));
}

TEST(Wire, NamesMustBeUtf8) {
  v1::GatherRequest wire;
  EXPECT_THAT(Encode(GatherRequest{.table = "größe 表"}, wire), IsOk());
  for (const std::string_view name : {"ab\xff", "ab\xc3", "ab\xc0\x80"}) {
    EXPECT_THAT(Encode(GatherRequest{.table = name}, wire),
                FailsWith(kInvalidArgument, "table name is not UTF-8, from byte 2"));
  }
}

TEST(Wire, ARequestOverTwoGibibytesIsRefusedBeforeItIsCopied) {
  const std::vector<int64_t> ids(1 << 17);
  const LookupRequest request{.features = std::vector<Feature>(2048, {.ids = ids})};
  v1::LookupRequest wire;
  EXPECT_THAT(Encode(request, wire), FailsWith(kResourceExhausted, "2147483648 bytes"));
  EXPECT_EQ(wire.features_size(), 0);
}

TEST(Wire, AReplyThatContradictsItsShapeIsAnError) {
  const auto with = [](const std::string& tensor) {
    return DecodeLookup("missing: 0 embeddings { data: 'four' " + tensor + " }");
  };
  EXPECT_THAT(with("dtype: 1 shape: [1, 1]"), IsOk());
  EXPECT_THAT(with("dtype: 1 shape: [1, 2]"), FailsWith(kInternal, "8 bytes, not 4"));
  EXPECT_THAT(with("dtype: 1 shape: [1, 0]"), FailsWith(kInternal, "0 bytes, not 4"));
  EXPECT_THAT(with("dtype: 1 shape: [-1, -1]"), FailsWith(kInternal, "negative"));
  EXPECT_THAT(with("dtype: 1 shape: [4611686018427387905, 1]"), FailsWith(kInternal, "overflows"));
  EXPECT_THAT(with("dtype: 99 shape: [1, 1]"), FailsWith(kInternal, "unknown data type 99"));
  EXPECT_THAT(with("shape: [1, 1]"), FailsWith(kInternal, "unknown data type 0"));
}

TEST(Wire, AReplyThatContradictsItsRequestIsAnError) {
  EXPECT_THAT(DecodeLookup("missing: 0"), FailsWith(kInternal, "0 tensors, not 1"));
  EXPECT_THAT(DecodeLookup("embeddings { dtype: 1 shape: [0, 1] }"),
              FailsWith(kInternal, "for 0 features, not 1"));
  EXPECT_THAT(DecodeLookup("missing: 0 embeddings { dtype: 2 shape: [0, 1] }"),
              FailsWith(kInternal, "float16 [0, 1]"));
  EXPECT_THAT(DecodeLookup("missing: 0 embeddings { dtype: 1 shape: [0] }"),
              FailsWith(kInternal, "not a matrix"));
}

TEST(Wire, AnyHealthButServingIsNotServing) {
  for (const char* status : {"UNKNOWN", "NOT_SERVING", "SERVICE_UNKNOWN"}) {
    auto reply = FromText<HealthResponse>(std::string("status: ") + status);
    EXPECT_EQ(Decode(HealthRequest(), reply).value(), Health::kNotServing);
  }
}

}  // namespace
}  // namespace embag::client::internal
