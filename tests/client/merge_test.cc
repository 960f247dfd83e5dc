// Lookups are made to queue behind one that a frozen server holds, so what merges is certain.
#include <sys/wait.h>
#include <unistd.h>

#include <deque>
#include <future>
#include <numeric>
#include <random>
#include <stop_token>
#include <thread>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "embag/client/internal/merged_lookup.h"
#include "tests/client/client_fixture.h"
#include "tests/support/status_matchers.h"

namespace embag::client {
namespace {

using LookupOutcome = absl::StatusOr<LookupResult>;

// All that a caller can see.
std::string Describe(const LookupOutcome& result) {
  if (!result.ok()) return result.status().ToString();
  std::string text = absl::StrCat(result->version, " ", result->revision, " missing ",
                                  absl::StrJoin(result->missing, ","), " at ",
                                  absl::StrJoin(result->missing_positions, ","));
  const auto add = [&](const Tensor& tensor) {
    absl::StrAppend(&text, " ", Name(tensor.dtype()), ShapeToString(tensor.shape()));
    for (const std::byte byte : tensor.bytes()) absl::StrAppend(&text, static_cast<int>(byte), ",");
  };
  for (const Tensor& tensor : result->embeddings) add(tensor);
  for (const std::optional<Tensor>& tensor : result->lengths) add(tensor.value_or(Tensor()));
  return text;
}

// Draws requests, and owns their arrays.
class RandomLookups {
 public:
  LookupRequest Settings() {
    LookupRequest request{.version = Below(2),
                          .output_dtype = Below(3) ? DataType::kFloat32 : DataType::kFloat16,
                          .concat = Below(4) == 0,
                          .list_missing = Below(2) == 0};
    request.features.resize(1 + Below(3));
    for (Feature& feature : request.features) {
      const uint32_t kind = Below(6);
      if (kind == 0 && !request.concat) {
        feature.name = "seen";
      } else {
        feature.table = kind == 1 ? "count" : "item";
      }
      if (Below(2)) feature.pooling = request.concat || Below(2) ? Pooling::kMean : Pooling::kNone;
      if (Below(4)) feature.on_missing = Below(2) ? OnMissing::kSkip : OnMissing::kDefaultRow;
      if (Below(4) == 0) feature.padding_id = 1;
      if (Below(4) == 0) feature.sequence = {1 + Below(2), Below(2) == 0, Below(2) == 0};
      feature.normalize = Below(4) == 0;
      feature.shared = request.concat && Below(8) == 0;
      if (kind == 2) feature.weights = kWeights;
    }
    return request;
  }

  LookupRequest WithBags(LookupRequest request, bool may_be_unfit) {
    const uint32_t batch = 1 + Below(2);
    for (Feature& feature : request.features) {
      const bool is_unfit = may_be_unfit && Below(4) == 0;
      const uint32_t bags = feature.shared ? 1 : request.concat && !is_unfit ? batch : 1 + Below(2);
      std::vector<uint32_t>& lengths = lengths_.emplace_back(bags, 1 + Below(2));
      if (Below(2)) {
        feature.bag_size = lengths[0];
      } else {
        for (uint32_t& length : lengths) length = Below(3);
        feature.lengths = lengths;
      }
      Ids& ids = ids_.emplace_back(std::reduce(lengths.begin(), lengths.end()));
      if (is_unfit) ids.resize(Below(4));
      for (int64_t& id : ids) id = Below(feature.on_missing || may_be_unfit ? 6 : 2);
      feature.ids = ids;
      if (!feature.weights.empty()) feature.weights = feature.weights.subspan(Below(3), ids.size());
    }
    return request;
  }

 private:
  static constexpr float kWeights[] = {0.5, 2, -1, 3, 0.1, 7, 4};

  uint32_t Below(uint32_t bound) { return random_() % bound; }

  std::mt19937 random_{0};  // NOLINT(cert-msc51-cpp)
  std::deque<Ids> ids_;
  std::deque<std::vector<uint32_t>> lengths_;
};

class MergeTest : public ClientTest {
 protected:
  void SetUp() override {
    ClientTest::SetUp();
    Connect();
  }

  void Connect(const std::string& token = "") {
    merging_.emplace(server_->address(), ClientOptions{.token = token, .merge_lookups = true});
    ASSERT_TRUE(BecomesServing(*merging_));
  }

  std::future<LookupOutcome> Ask(const LookupRequest& request, const CallOptions& options = {}) {
    const auto promise = std::make_shared<std::promise<LookupOutcome>>();
    merging_->LookupAsync(
        request, [promise](LookupOutcome result) { promise->set_value(std::move(result)); },
        options);
    return promise->get_future();
  }

  std::future<LookupOutcome> AskRow(int64_t id, const CallOptions& options = {}) {
    return Ask(RowsRequest({id}), options);
  }

  std::string Alone(int64_t id) { return Describe(client_->Lookup(RowsRequest({id}))); }

  std::optional<Client> merging_;
};

TEST_F(MergeTest, RandomLookupsGetWhatTheyGetAlone) {
  RandomLookups random;
  for (int round = 0; round < 200; ++round) {
    const LookupRequest settings[] = {random.Settings(), random.Settings()};
    std::vector<std::pair<LookupRequest, std::future<LookupOutcome>>> asked;
    server_->Freeze();
    for (int i = 0; i < 8; ++i) {
      const LookupRequest request = random.WithBags(settings[i % 2], round % 3 == 0);
      asked.emplace_back(request, Ask(request));
    }
    server_->Thaw();
    for (auto& [request, result] : asked) {
      ASSERT_EQ(Describe(result.get()), Describe(client_->Lookup(request))) << "round " << round;
    }
  }
}

// The client would hide a merged call that is refused, by sending each lookup again.
TEST_F(MergeTest, LookupsThatSucceedAloneSucceedAsOneCall) {
  RandomLookups random;
  int parts = 0;
  for (int round = 0; round < 300; ++round) {
    const LookupRequest settings = random.Settings();
    const LookupRequest first = random.WithBags(settings, false);
    internal::MergedLookup lookups(first);
    std::vector<std::string> expected;
    for (int i = 0; i < 3; ++i) {
      const LookupRequest request = i == 0 ? first : random.WithBags(settings, false);
      const auto key = internal::MergeKey(request);
      if (!key || key != internal::MergeKey(first)) continue;
      const LookupOutcome alone = client_->Lookup(request);
      if (!alone.ok()) continue;
      lookups.Add(request);
      expected.push_back(Describe(alone));
    }
    if (expected.empty()) continue;
    const LookupOutcome merged = client_->Lookup(lookups.Seal());
    ASSERT_THAT(merged, IsOk());
    ASSERT_TRUE(lookups.Fits(*merged));
    for (size_t i = 0; i < expected.size(); ++i, ++parts) {
      ASSERT_EQ(Describe(lookups.ResultOf(i, *merged)), expected[i]) << "round " << round;
    }
  }
  EXPECT_GT(parts, 600);
}

TEST_F(MergeTest, QueuedLookupsReachTheServerAsOneCall) {
  const std::string log = folder_ + "/log";
  WriteModel(folder_ + "/logged.safetensors");
  server_.emplace(folder_ + "/logged.sock",
                  std::vector<std::string>{"--log-level=debug", folder_ + "/logged.safetensors"},
                  log);
  Connect();
  server_->Freeze();
  std::vector<std::future<LookupOutcome>> results(6);
  for (auto& result : results) result = AskRow(2);
  server_->Thaw();
  for (auto& result : results) EXPECT_THAT(result.get(), IsOk());

  // The log keeps its order, so the lookups' lines are there once this call's is.
  EXPECT_FALSE(merging_->Gather({.table = "none"}).ok());
  std::string text;
  for (const absl::Time give_up = absl::Now() + absl::Seconds(30);
       !absl::StrContains(text, "method=Gather") && absl::Now() < give_up;) {
    std::getline(std::ifstream(log), text, '\0');
  }
  const std::vector<std::string> pieces = absl::StrSplit(text, "method=Lookup ");
  EXPECT_EQ(pieces.size() - 1, 2) << text;
}

TEST_F(MergeTest, ADeadlineOrAStopEndsOnlyItsOwnLookup) {
  std::stop_source stop;
  server_->Freeze();
  auto ahead = AskRow(0);
  auto stopped = AskRow(1, {.stop = stop.get_token()});
  auto patient = AskRow(2, {.timeout = absl::InfiniteDuration()});
  auto hasty = AskRow(3, {.timeout = absl::Milliseconds(20)});
  EXPECT_EQ(merging_->Lookup(RowsRequest({1}), {.timeout = absl::Milliseconds(5)}).status().code(),
            absl::StatusCode::kDeadlineExceeded);
  auto blocked = std::async(std::launch::async, [&] {
    return merging_->Lookup(RowsRequest({1}), {.stop = stop.get_token()});
  });
  EXPECT_EQ(hasty.get().status().code(), absl::StatusCode::kDeadlineExceeded);
  stop.request_stop();
  EXPECT_EQ(stopped.get().status().code(), absl::StatusCode::kCancelled);
  EXPECT_EQ(blocked.get().status().code(), absl::StatusCode::kCancelled);
  server_->Thaw();
  EXPECT_EQ(Describe(ahead.get()), Alone(0));
  EXPECT_EQ(Describe(patient.get()), Alone(2));
}

TEST_F(MergeTest, ACallThatAllHaveLeftDoesNotHoldUpTheClientsEnd) {
  std::stop_source stop;
  const CallOptions endless{.timeout = absl::InfiniteDuration(), .stop = stop.get_token()};
  server_->Freeze();
  auto sent = AskRow(0, endless);
  auto queued = AskRow(1, endless);
  stop.request_stop();
  merging_.reset();
  EXPECT_EQ(sent.get().status().code(), absl::StatusCode::kCancelled);
  EXPECT_EQ(queued.get().status().code(), absl::StatusCode::kCancelled);
}

TEST_F(MergeTest, ALimitThatOnlyTheMergedCallPassesFailsNobody) {
  Start(server_, "limited", {"--max-reply-bytes=16"});
  Connect();
  server_->Freeze();
  std::vector<std::future<LookupOutcome>> results(5);
  for (auto& result : results) result = AskRow(3);
  auto large = Ask(RowsRequest({1, 2, 3}));
  server_->Thaw();
  for (auto& result : results) EXPECT_THAT(result.get(), IsOk());
  EXPECT_EQ(large.get().status().code(), absl::StatusCode::kResourceExhausted);
}

TEST_F(MergeTest, NoLookupRidesOnAnothersTokenOrSkipsItsOwnHeaders) {
  std::ofstream(folder_ + "/token") << "right";
  Start(server_, "guarded", {"--reader-token-file=" + folder_ + "/token"});
  Connect("right");
  server_->Freeze();
  auto ahead = AskRow(0);
  auto allowed = AskRow(1);
  auto wrong = AskRow(1, {.token = "wrong"});
  auto without = AskRow(1, {.token = ""});
  auto unfit = AskRow(1, {.metadata = {{"grpc-timeout", "1S"}}});
  server_->Thaw();
  EXPECT_THAT(allowed.get(), IsOk());
  EXPECT_EQ(wrong.get().status().code(), absl::StatusCode::kUnauthenticated);
  EXPECT_EQ(without.get().status().code(), absl::StatusCode::kUnauthenticated);
  EXPECT_EQ(unfit.get().status().code(), absl::StatusCode::kInvalidArgument);
}

TEST_F(MergeTest, ThreadsAndGroupsEachGetTheirOwn) {
  std::vector<std::jthread> threads;
  for (int64_t id = 0; id < 10; ++id) {
    threads.emplace_back([this, id = id % 5, in_group = id >= 5, expected = Alone(id % 5)] {
      const auto check = [&](const LookupOutcome& result) {
        EXPECT_EQ(Describe(result), expected);
      };
      for (int i = 0; i < (id == 4 ? 5 : 100); ++i) {  // There is no row 4.
        if (in_group) {
          CallGroup group;
          merging_->LookupAsync(RowsRequest({id}), check, {.group = &group});
        } else {
          check(merging_->Lookup(RowsRequest({id})));
        }
      }
    });
  }
}

TEST_F(MergeTest, ACallbackMayBlockOnALookup) {
  std::promise<LookupOutcome> inner;
  merging_->LookupAsync(RowsRequest({0}), [&](const LookupOutcome&) {
    const auto ahead = AskRow(1);
    inner.set_value(merging_->Lookup(RowsRequest({2})));
  });
  EXPECT_EQ(Describe(inner.get_future().get()), Alone(2));
  merging_.reset();
}

TEST_F(MergeTest, AForkedChildDoesNotWaitBehindItsParentsLookups) {
  server_->Freeze();
  auto ahead = AskRow(0);
  const pid_t child = fork();
  ASSERT_GE(child, 0);
  if (child == 0) {
    const bool refused = absl::IsFailedPrecondition(merging_->Lookup(RowsRequest({1})).status()) &&
                         absl::IsFailedPrecondition(AskRow(1).get().status());
    merging_.reset();
    _exit(refused ? 0 : 1);
  }
  int status = -1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
  server_->Thaw();
  EXPECT_EQ(Describe(ahead.get()), Alone(0));
}

}  // namespace
}  // namespace embag::client
