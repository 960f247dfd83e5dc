#include <algorithm>
#include <random>
#include <string>

#include "tests/common/formats/reader_test.h"

namespace embag {
namespace {

using enum absl::StatusCode;

class NpyReader : public ReaderTest {
 protected:
  NpyReader() : ReaderTest("item.v2.npy") {}

  // Checks all the rows, and a range of them, against an element-by-element reordering.
  void ExpectFortranOrderRead(const Shape& shape, int size, char byte_order) {
    SCOPED_TRACE(absl::StrCat(ShapeToString(shape), " of ", size, " bytes"));
    const int64_t count = *ElementCount(shape);
    std::string stored(count * size, '\0');
    std::ranges::generate(stored, std::ref(random_));
    std::string expected = stored;
    for (int64_t from = 0; from < count; ++from) {
      int64_t to = 0;
      int64_t rest = from;
      for (const int64_t dimension : shape) {
        to = to * dimension + rest % dimension;
        rest /= dimension;
      }
      for (int i = 0; i < size; ++i) {
        expected[to * size + i] = stored[from * size + (byte_order == '>' ? size - 1 - i : i)];
      }
    }
    const std::string descr = absl::StrCat(std::string(1, byte_order), "u", size);
    const TensorFile file = Open(Npy(descr, shape, stored, 'F')).value();
    const StoredTensor& tensor = file.header().tensors.at(0);
    EXPECT_TRUE(ReadBytes(file, tensor, 0, tensor.bytes).value() == expected);

    const int64_t row_bytes = tensor.bytes / shape[0];
    const int64_t first = random_() % shape[0];
    const int64_t bytes = (1 + random_() % (shape[0] - first)) * row_bytes;
    EXPECT_TRUE(ReadBytes(file, tensor, first, bytes).value() ==
                expected.substr(first * row_bytes, bytes));
  }

  std::minstd_rand random_{1};
  const std::string sample_ = Npy(">i2", {2, 3}, "aabbccddeeff", 'F');
};

TEST_F(NpyReader, NamesTheTensorAfterTheStem) {
  EXPECT_EQ(Open(sample_).value().header().tensors.at(0).name, "item.v2");
  EXPECT_THAT(TensorFile::Open(Write("caf\xe9.npy", sample_), {}),
              FailsWith(kInvalidArgument, "must be UTF-8"));
}

TEST_F(NpyReader, ReadsEveryType) {
  using enum DataType;
  const std::pair<const char*, DataType> types[] = {
      {"<f2", kFloat16}, {">f4", kFloat32}, {"=f8", kFloat64}, {"|i1", kInt8},   {"<i2", kInt16},
      {"i4", kInt32},    {"<i8", kInt64},   {"|u1", kUint8},   {"<u2", kUint16}, {"<u4", kUint32},
      {"<u8", kUint64},  {"|b1", kBool},    {"?", kBool}};
  for (const auto& [descr, type] : types) {
    const TensorFile file = Open(Npy(descr, {}, std::string(SizeOf(type), 'x'))).value();
    EXPECT_EQ(file.header().tensors.at(0).dtype, type) << descr;
  }
}

TEST_F(NpyReader, ReadsVersionsOneToThree) {
  const std::string dictionary = "{'descr':'|u1','fortran_order':False,'shape':(2,)}";
  for (const char version : {1, 2, 3}) {
    EXPECT_EQ(Values(RawNpy(dictionary, "ab", version)).value(), "ab");
  }
  ExpectRefused(RawNpy(dictionary, "ab", 4), "version 4.0");
}

TEST_F(NpyReader, ReadsOtherWritersDictionaries) {
  for (const char* dictionary :
       {"{u'descr': u'|u1', 'fortran_order': False, 'shape': (1L, 2L), }\n",
        R"({ "shape" : ( 2 , 1, ) , "fortran_order" : True , "descr" : "<u1" })"}) {
    EXPECT_EQ(Values(RawNpy(dictionary, "ab")).value(), "ab");
  }
}

TEST_F(NpyReader, TurnsBigEndianAround) {
  EXPECT_EQ(Values(Npy(">f2", {4}, "abcdefgh")).value(), "badcfehg");
  EXPECT_EQ(Values(Npy(">f4", {2}, "abcdefgh")).value(), "dcbahgfe");
  EXPECT_EQ(Values(Npy(">f8", {}, "abcdefgh")).value(), "hgfedcba");
}

TEST_F(NpyReader, ReordersFortranOrderOfAnyRank) {
  EXPECT_EQ(Values(sample_).value(), "aacceebbddff");
  for (int round = 0; round < 200; ++round) {
    Shape shape(1 + random_() % 6);
    for (int64_t& dimension : shape) dimension = 1 + random_() % 5;
    ExpectFortranOrderRead(shape, 1 << random_() % 4, "<>"[round % 2]);
  }
}

TEST_F(NpyReader, ReordersFortranOrderLargerThanItsBuffer) {
  for (const Shape& shape :
       {Shape{2100, 70}, {3, 50'000}, {50'000, 3}, {2, 1100, 67}, {5, 1, 700, 9, 5}}) {
    ExpectFortranOrderRead(shape, 8, '>');
  }
}

TEST_F(NpyReader, AnEmptyArrayTakesNoTimeHoweverLong) {
  EXPECT_EQ(Values(Npy("<f4", {int64_t{1} << 40, 0}, "", 'F')).value(), "");
  EXPECT_EQ(Values(Npy("<f4", {0, int64_t{1} << 40}, "", 'F')).value(), "");
}

TEST_F(NpyReader, RefusesOtherContentsByCause) {
  ExpectRefused(Npy("|O", {1}, "\x80\x04"), "pickled");
  ExpectRefused(Npy("<c8", {1}, "12345678"), "complex");
  ExpectRefused(Npy("<U1", {1}, "1234"), "text");
  ExpectRefused(Npy("<V2", {1}, "12"), "bfloat16");
  ExpectRefused(Npy("<f16", {0}, ""), R"(a type that embag lacks (dtype "<f16"))");
  ExpectRefused(Npy("", {0}, ""), "a type that embag lacks");
  ExpectRefused(RawNpy("{'descr': [('a', '<i4')], 'fortran_order': False, 'shape': ()}"),
                "records");
}

TEST_F(NpyReader, RefusesMalformedHeaders) {
  ExpectRefused("0.1,0.2,0.3\n", "not a .npy file");
  ExpectRefused(RawNpy("{'descr': '<f4', 'shape': ()}"), R"(lacks "fortran_order")");
  ExpectRefused(RawNpy("{'shape': (), 'shape': ()}"), R"(has an extra "shape")");
  ExpectRefused(RawNpy("{'fortran_order': 1}"), "expected True or False");
  ExpectRefused(RawNpy("{'shape': (9223372036854775808,)}"), "expected a 64-bit integer");
  ExpectRefused(RawNpy("{'descr':'|u1','fortran_order':False,'shape':()} x"), "expected its end");
  ExpectRefused(Npy("<f4", {-1}, ""), "negative");
  ExpectRefused(Npy("<f4", {int64_t{1} << 62}, ""), "overflows");
  ExpectRefused(Npy("|u1", {INT64_MAX}, ""), "truncated", kDataLoss);
}

TEST_F(NpyReader, RefusesASecondArray) { ExpectRefused(sample_ + sample_, "one array to a file"); }

TEST_F(NpyReader, HoldsTheHeaderAndTheRankToTheirLimits) {
  limits_ = {.max_bytes = 20};
  ExpectRefused(sample_, "--max-header-bytes", kResourceExhausted);
  limits_ = {.max_rank = 1};
  ExpectRefused(sample_, "--max-rank", kResourceExhausted);
}

TEST_F(NpyReader, RefusesEveryTruncation) { ExpectEveryTruncationRefused(sample_); }

TEST_F(NpyReader, SurvivesAnyChangeToTheHeader) {
  ExpectMutationsHandled(sample_, sample_.rfind('\n') + 1);
}

}  // namespace
}  // namespace embag
