#include "server/engine/storage/gpu/self_test.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <random>
#include <type_traits>
#include <vector>

#include "absl/strings/str_cat.h"
#include "embag/kernels/cuda/gather_pieces.h"
#include "embag/kernels/cuda/pool_pieces.h"
#include "embag/kernels/cuda/row_reduce_pieces.h"
#include "embag/kernels/cuda/scatter_pieces.h"
#include "embag/kernels/cuda/score_pieces.h"
#include "embag/kernels/element/row_format.h"
#include "embag/kernels/reference/gather.h"
#include "embag/kernels/reference/pool.h"
#include "embag/kernels/row_reduce.h"
#include "embag/kernels/status_macros.h"

namespace embag {
namespace {

// The size of the table, of an answer, and of the slot's input and output.
constexpr int64_t kTestBytes = 16 << 10;
// More than a pooling thread has in flight.
constexpr int64_t kTestRows = 10;
// Enough for a search to have the device drop rows.
constexpr int64_t kSearchedRows = 8000;

// Small numbers, whose sums are exact in any order. So nearly all answers can be compared bit for
// bit.
std::vector<std::byte> MakeTestRows(const RowLayout& layout, int64_t rows) {
  std::minstd_rand random(1);
  std::vector<std::byte> bytes(rows * layout.row_bytes());
  VisitRowFormat(layout, [&]<class Format>(std::type_identity<Format>) {
    if constexpr (requires { Format::kCodeMask; }) {
      using Parameter = typename Format::Parameter;
      for (std::byte& byte : bytes) byte = static_cast<std::byte>(random());
      for (int64_t row = 1; row <= rows; ++row) {
        const Parameter both[] = {Convert<Parameter>(0.5F * (1 + row % 2)),
                                  Convert<Parameter>(-1.0F * (row % 3))};
        std::memcpy(&bytes[row * layout.row_bytes() - sizeof both], both, sizeof both);
      }
    } else {
      using Value = typename Format::Value;
      for (size_t at = 0; at < bytes.size(); at += sizeof(Value)) {
        const auto value =
            Convert<Value>(static_cast<int>(random() % 100) - (std::is_unsigned_v<Value> ? 0 : 50));
        std::memcpy(&bytes[at], &value, sizeof value);
      }
    }
  });
  return bytes;
}

class SelfTester {
 public:
  absl::Status Run(cuda::Device& device) {
    EMBAG_ASSIGN_OR_RETURN(slot_, cuda::Slot::Create(device, kTestBytes, kTestBytes));
    EMBAG_ASSIGN_OR_RETURN(on_device_, device.Allocate(kTestBytes));
    EMBAG_ASSIGN_OR_RETURN(pinned_, device.AllocatePinned(kTestBytes));
    for (const DataType dtype : kAllDataTypes) {
      if (dtype != DataType::kBool) EMBAG_RETURN_IF_ERROR(TestFormat({dtype}));  // It is uint8.
    }
    for (const Encoding encoding :
         {Encoding::kRowwiseUint8, Encoding::kRowwiseUint4, Encoding::kRowwiseUint2}) {
      EMBAG_RETURN_IF_ERROR(TestFormat({.encoding = encoding}));
    }
    EMBAG_RETURN_IF_ERROR(Upload({.dtype = DataType::kInt8, .width = 2}, kSearchedRows));
    return TestScore(Metric::kDot);
  }

 private:
  // The largest power of two in a width decides which kernel reads it.
  absl::Status TestFormat(RowLayout layout) {
    const int most_columns =
        8 * cuda::kWidestLoadBytes / cuda::BitsPerColumn(layout.dtype, layout.encoding);
    for (int columns = 1; columns <= std::max(most_columns, 4); columns *= 2) {
      layout.width = 3 * columns;
      EMBAG_RETURN_IF_ERROR(Upload(layout, kTestRows));
      EMBAG_RETURN_IF_ERROR(TestPool());
      EMBAG_RETURN_IF_ERROR(TestGather());
      EMBAG_RETURN_IF_ERROR(TestReduce(/*axis=*/0));
      EMBAG_RETURN_IF_ERROR(TestReduce(/*axis=*/1));
      for (const Metric metric : kAllMetrics) EMBAG_RETURN_IF_ERROR(TestScore(metric));
    }
    return absl::OkStatus();
  }

  absl::Status Upload(const RowLayout& layout, int64_t rows) {
    layout_ = layout;
    rows_ = rows;
    on_host_ = MakeTestRows(layout, rows);
    const cuda::DeviceWrite write = {on_device_.get(), on_host_};
    cuda::ScatterPieces pieces({&write, 1});
    return RunPieces(pieces, slot_);
  }

  absl::Status TestPool() {
    static constexpr int64_t kOffsets[] = {0, 1, 1, kTestRows};
    static constexpr float kWeights[kTestRows] = {0.1F, -2.3F, 7,     0.7F, 1,
                                                  3.3F, -1,    1e-3F, 9.9F, 0.3F};
    const int64_t row_bytes = layout_.width * SizeOf(PoolAccumulator(layout_));
    const auto tasks_on = [&](RowAddress table, std::vector<RowAddress>& rows, std::byte* out) {
      for (int64_t i = 0; i < kTestRows; ++i)
        rows.push_back(table + i * 7 % kTestRows * layout_.row_bytes());
      std::vector<PoolTask> tasks;
      for (const Pooling pooling :
           {Pooling::kSum, Pooling::kSqrtN, Pooling::kMax, Pooling::kMin, Pooling::kProd}) {
        tasks.push_back({.layout = layout_,
                         .bags = {rows, kOffsets, TakesWeights(pooling) ? kWeights : nullptr},
                         .pooling = pooling,
                         .normalize = pooling == Pooling::kMax,
                         .out = {out, PoolAccumulator(layout_), row_bytes}});
        out += tasks.back().bags.count() * row_bytes;
      }
      return tasks;
    };
    std::vector<RowAddress> host_rows;
    std::vector<RowAddress> device_rows;
    ClearAnswers();
    reference::Pool(tasks_on(on_host_.data(), host_rows, expected_.data()));
    const std::vector<PoolTask> tasks = tasks_on(on_device_.get(), device_rows, pinned_.get());
    cuda::PoolPieces pieces(tasks, {pinned_.get(), kTestBytes});
    return RunAndCompare("Lookup", pieces);
  }

  absl::Status TestGather() {
    static constexpr int32_t kIndices[] = {7, 0, -1};
    const TensorView indices = ViewOf(kIndices, {3});
    const auto out_at = [&](void* data) {
      return MutableTensorView{data, layout_.dtype, {3, layout_.width}};
    };
    ClearAnswers();
    EMBAG_RETURN_IF_ERROR(
        reference::Gather(TableAt(on_host_.data()), indices, 0, out_at(expected_.data())));
    EMBAG_ASSIGN_OR_RETURN(auto pieces,
                           cuda::GatherPieces::ForGather(TableAt(on_device_.get()), indices, 0,
                                                         out_at(pinned_.get())));
    return RunAndCompare("Gather", pieces);
  }

  absl::Status TestReduce(int64_t axis) {
    const auto outputs_at = [&](std::byte* data) {
      const int64_t results = axis == 0 ? layout_.width : rows_;
      std::vector<ReduceOutput> outputs;
      for (const Reduction reduction : {Reduction::kSum, Reduction::kMax}) {
        outputs.push_back({reduction, {data, ReductionType(layout_.dtype, reduction), {results}}});
        data += results * sizeof(int64_t);
      }
      return outputs;
    };
    ClearAnswers();
    EMBAG_RETURN_IF_ERROR(RowReduce(TableAt(on_host_.data()), axis, outputs_at(expected_.data())));
    EMBAG_ASSIGN_OR_RETURN(auto pieces,
                           cuda::RowReducePieces::For(TableAt(on_device_.get()), std::nullopt, axis,
                                                      outputs_at(pinned_.get())));
    return RunAndCompare("ReduceRows", pieces);
  }

  // Under kCosine, rounding may change the order of two rows, so only scores are compared.
  absl::Status TestScore(Metric metric) {
    constexpr int64_t kQueries = 5;
    std::vector<float> queries(kQueries * layout_.width);
    for (size_t i = 0; i < queries.size(); ++i) queries[i] = static_cast<float>(i * i % 7) - 2;
    EMBAG_ASSIGN_OR_RETURN(
        const Matches expected,
        TopK(TableAt(on_host_.data()), ViewOf(queries.data(), {kQueries, layout_.width}), metric,
             kTestRows));
    Matches actual(kQueries);
    const auto list_nothing = [](int64_t, int64_t, RowBatch&) {};
    const cuda::ScoreJob job = {
        .task = {layout_, queries.data(), kQueries, metric, 0, list_nothing},
        .run = {on_device_.get(), rows_},
        .k = kTestRows,
        .matches = actual};
    cuda::ScorePieces pieces({&job, 1});
    EMBAG_RETURN_IF_ERROR(RunPieces(pieces, slot_));
    const auto agree = [&](const Match& a, const Match& b) {
      return metric == Metric::kDot ? a == b : std::abs(a.score - b.score) < 1e-5;
    };
    for (int64_t q = 0; q < kQueries; ++q) {
      if (!std::ranges::equal(actual[q], expected[q], agree)) return Mismatch("Score");
    }
    return absl::OkStatus();
  }

  TensorView TableAt(const void* data) const {
    return {data, layout_.dtype, {rows_, layout_.width}, layout_.encoding};
  }

  void ClearAnswers() {
    expected_.assign(kTestBytes, std::byte{0x55});
    std::ranges::copy(expected_, pinned_.get());
  }

  absl::Status RunAndCompare(const char* operation, cuda::Pieces& pieces) {
    EMBAG_RETURN_IF_ERROR(RunPieces(pieces, slot_));
    return std::memcmp(expected_.data(), pinned_.get(), kTestBytes) == 0 ? absl::OkStatus()
                                                                         : Mismatch(operation);
  }

  absl::Status Mismatch(const char* operation) const {
    const bool is_plain = layout_.encoding == Encoding::kPlain;
    return absl::DataLossError(absl::StrCat("the GPU failed its self-test: ", operation, " on ",
                                            is_plain ? Name(layout_.dtype) : Name(layout_.encoding),
                                            " rows of width ", layout_.width,
                                            " differs from the CPU's"));
  }

  cuda::Slot slot_;
  // The table under test.
  RowLayout layout_;
  int64_t rows_ = 0;
  std::vector<std::byte> on_host_;
  cuda::Buffer on_device_;
  // The CPU's answer, and the device's.
  std::vector<std::byte> expected_;
  cuda::Buffer pinned_;
};

}  // namespace

absl::Status SelfTest(cuda::Device& device) { return SelfTester().Run(device); }

}  // namespace embag
