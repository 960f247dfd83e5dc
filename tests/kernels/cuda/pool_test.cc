#include <span>
#include <variant>
#include <vector>

#include "embag/kernels/cuda/pool_pieces.h"
#include "tests/kernels/cuda/device_test.h"
#include "tests/kernels/pool/pool_conformance.h"
#include "tests/kernels/pool/pool_suite.h"
#include "tests/support/status_matchers.h"

namespace embag::cuda {
namespace {

constexpr bool kFused = true;

class CudaPool : public DeviceTest {
 protected:
  // Copies what `tasks` read of `cases` to the device, each table `skew` elements past a multiple
  // of 16 bytes, and returns the tasks that read it there.
  std::vector<PoolTask> MoveToDevice(std::span<const PoolCase> cases,
                                     std::span<const PoolTask> tasks, int skew) {
    std::vector<std::byte> image;
    const auto append = [&](const TestTensor& tensor) {
      image.resize(RoundUp(std::ssize(image), 16) + skew * AlignmentOf(tensor.view()));
      image.insert(image.end(), tensor.bytes.begin(), tensor.bytes.end());
      return std::ssize(image) - std::ssize(tensor.bytes);
    };
    std::vector<std::pair<int64_t, int64_t>> places;
    for (const PoolCase& c : cases) {
      const int64_t default_row = c.default_row ? append(*c.default_row) : 0;
      places.emplace_back(append(c.table), default_row);
    }
    tables_ = copier_.ToDevice(image);

    std::vector<PoolTask> moved(tasks.begin(), tasks.end());
    rows_.assign(cases.size(), {});
    for (size_t i = 0; i < cases.size(); ++i) {
      const auto [table, default_row] = places[i];
      for (const RowAddress row : tasks[i].bags.rows) {
        rows_[i].push_back(row ? tables_.get() + table + (row - cases[i].table.bytes.data()) : row);
      }
      moved[i].bags.rows = rows_[i];
      if (cases[i].default_row) moved[i].default_row = tables_.get() + default_row;
    }
    return moved;
  }

  // The back end that hands its pieces to `run`.
  PoolBackEnd Through(const std::function<void(Pieces&)>& run, int skew = 0) {
    return [=, this](std::span<const PoolCase> cases) {
      return OnHost([&](std::span<const PoolTask> tasks) {
        const std::vector<PoolTask> moved = MoveToDevice(cases, tasks, skew);
        PoolPieces pieces(moved);
        run(pieces);
      })(cases);
    };
  }

  PoolBackEnd In(Slot& slot, int skew = 0) {
    return Through([&](Pieces& pieces) { EXPECT_THAT(RunPieces(pieces, slot), IsOk()); }, skew);
  }

  Slot slot_ = MakeSlot(1 << 20, 4 << 20);
  Buffer tables_;
  std::vector<std::vector<RowAddress>> rows_;
};

TEST_F(CudaPool, MatchesTheReferenceInEveryFormatPoolingAndEdgeWidth) {
  ExpectLikeReference(In(slot_), EveryFormatPoolingAndEdgeWidth(kFused));
}

TEST_F(CudaPool, MatchesTheReferenceOnRandomCalls) {
  for (uint64_t seed = 0; seed < 40; ++seed) {
    SCOPED_TRACE(seed);
    ExpectLikeReference(In(slot_), MixedCases(seed, kFused));
  }
}

TEST_F(CudaPool, ReadsAndWritesEvery16BitFloat) {
  ExpectLikeReference(In(slot_), Every16BitFloat());
}

TEST_F(CudaPool, MatchesTheReferenceOnExtremeValues) {
  ExpectLikeReference(In(slot_), ExtremeValues());
}

TEST_F(CudaPool, GivesPyTorchsAnswers) { ExpectPyTorchsAnswers(In(slot_)); }

TEST_F(CudaPool, ReadsRowsAtAnyAlignment) {
  RandomPoolCases random(3, kFused);
  std::vector<PoolCase> cases;
  for (const RowLayout& layout : AllRowFormats(64)) {
    cases.push_back(random.Case(layout, Pooling::kSum, 5));
  }
  for (const int skew : {1, 2, 4, 8, 12}) ExpectLikeReference(In(slot_, skew), cases);
}

TEST_F(CudaPool, GivesTheSameBitsInPiecesOfAnySize) {
  RandomPoolCases random(4, kFused);
  std::vector<PoolCase> cases;
  for (RowLayout layout : AllRowFormats()) {
    layout.width = random.Below(2) == 0 ? 16 : random.Below(20);
    cases.push_back(random.Case(layout, kAllPoolings[random.Below(8)], 60));
  }
  for (const auto& [input_bytes, output_bytes] :
       {std::pair{1024, 1 << 16}, {1 << 16, 1024}, {1999, 2001}}) {
    Slot small = MakeSlot(input_bytes, output_bytes);
    ExpectLikeReference(In(small), cases);
  }
}

TEST_F(CudaPool, AccumulatesABagThatIsLongerThanASlot) {
  RandomPoolCases random(5, kFused);
  std::vector<PoolCase> cases;
  for (const RowLayout& layout : {RowLayout{DataType::kFloat32, Encoding::kPlain, 8},
                                  RowLayout{DataType::kFloat64, Encoding::kPlain, 3},
                                  RowLayout{DataType::kFloat32, Encoding::kRowwiseUint4, 8}}) {
    for (const Pooling pooling : kAllPoolings) {
      if (pooling == Pooling::kNone) continue;
      PoolCase c = random.Case(layout, pooling, 80);
      const int64_t ids = c.offsets.back();
      ASSERT_GT(ids / 2 * int64_t{sizeof(RowAddress)}, Slot::kMinBytes);
      c.offsets = {0, 2, ids / 2, ids - 1, ids - 1, ids};
      cases.push_back(std::move(c));
    }
  }
  Slot small = MakeSlot(Slot::kMinBytes, Slot::kMinBytes);
  ExpectLikeReference(In(small), cases);
}

TEST_F(CudaPool, TakesOneLaunchOf16ByteLoadsForEachFormat) {
  RandomPoolCases random(6, kFused);
  std::vector<PoolCase> cases;
  for (const int64_t width : {64, 128, 192}) {
    for (const RowLayout& layout : AllRowFormats(width)) {
      PoolCase& c = cases.emplace_back(random.Case(layout, Pooling::kSum, 4));
      c.normalize = false;
      c.output = PoolAccumulator(layout);
    }
  }
  Through([&](Pieces& pieces) {
    const Piece piece = pieces.Pack(slot_).value();
    EXPECT_TRUE(pieces.done());
    EXPECT_EQ(piece.launches.size(), AllRowFormats().size());
    for (const Launch& launch : piece.launches) {
      const auto& pool = std::get<PoolLaunch>(launch);
      EXPECT_EQ(pool.columns * BitsPerColumn(pool.dtype, pool.encoding), 128);
    }
  })(cases);
}

TEST(ColumnsPerLoad, StepsDownToWhatTheWidthAndTheAlignmentAllow) {
  EXPECT_EQ(ColumnsPerLoad({DataType::kFloat16, Encoding::kPlain, 100}, 200), 4);
  EXPECT_EQ(ColumnsPerLoad({DataType::kFloat32, Encoding::kPlain, 50}, 200), 2);
  EXPECT_EQ(ColumnsPerLoad({DataType::kFloat32, Encoding::kPlain, 128}, 8), 2);
  EXPECT_EQ(ColumnsPerLoad({DataType::kFloat32, Encoding::kRowwiseUint8, 128}, 136), 16);
  EXPECT_EQ(ColumnsPerLoad({DataType::kFloat32, Encoding::kRowwiseUint8, 36}, 44), 4);
  EXPECT_EQ(ColumnsPerLoad({DataType::kFloat32, Encoding::kRowwiseUint4, 36}, 22), 4);
  EXPECT_EQ(ColumnsPerLoad({DataType::kFloat32, Encoding::kRowwiseUint2, 6}, 6), 1);
}

TEST_F(CudaPool, WritesResultsStraightToPinnedMemoryAndDownloadsTheOthers) {
  constexpr int64_t kPinnedBytes = 1 << 20;
  const Buffer pinned = device_->AllocatePinned(kPinnedBytes).value();
  Slot small = MakeSlot(2 << 10, 32 << 10);
  const PoolBackEnd half_pinned = [&](std::span<const PoolCase> cases) {
    return OnHost([&](std::span<const PoolTask> tasks) {
      std::vector<PoolTask> moved = MoveToDevice(cases, tasks, 0);
      std::fill_n(pinned.get(), kPinnedBytes, std::byte{7});
      // As in a reply, rows are aligned only for their type. One element lies between them.
      std::byte* next = pinned.get();
      for (size_t i = 0; i < moved.size(); i += 2) {
        PoolOutput& out = moved[i].out;
        out = {next + 8, out.dtype, (moved[i].layout.width + 1) * SizeOf(out.dtype)};
        next += RoundUp(moved[i].bags.count() * out.stride_bytes + 8, 8);
      }
      PoolPieces pieces(moved, {pinned.get(), kPinnedBytes});
      EXPECT_THAT(RunPieces(pieces, small), IsOk());
      for (size_t i = 0; i < moved.size(); i += 2) {
        const int64_t row_bytes = moved[i].layout.width * SizeOf(moved[i].out.dtype);
        for (int64_t bag = 0; bag < moved[i].bags.count(); ++bag) {
          const std::byte* const row = moved[i].out.data + bag * moved[i].out.stride_bytes;
          std::copy_n(row, row_bytes, tasks[i].out.data + bag * tasks[i].out.stride_bytes);
          EXPECT_EQ(row[row_bytes], std::byte{7});
        }
      }
    })(cases);
  };
  for (uint64_t seed = 0; seed < 20; ++seed)
    ExpectLikeReference(half_pinned, MixedCases(seed, kFused));
}

TEST_F(CudaPool, NeedsNoMoreThanTheStatedOutputAndRefusesLess) {
  const RowLayout layout = {.width = 301};
  std::vector<PoolCase> cases = {RandomPoolCases(7, kFused).Case(layout, Pooling::kMean, 3)};
  cases[0].output = DataType::kFloat64;
  Slot enough = MakeSlot(Slot::kMinBytes, LeastPoolOutputBytes(layout));
  ExpectLikeReference(In(enough), cases);
  Slot less = MakeSlot(Slot::kMinBytes, LeastPoolOutputBytes(layout) - 1);
  Through([&](Pieces& pieces) {
    EXPECT_THAT(RunPieces(pieces, less),
                FailsWith(absl::StatusCode::kResourceExhausted, "width 301"));
  })(cases);
}

}  // namespace
}  // namespace embag::cuda
