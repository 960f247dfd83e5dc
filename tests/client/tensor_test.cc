#include "embag/api/tensor.h"

#include <optional>

#include "tests/client/tensors.h"
#include "tests/support/status_matchers.h"

namespace embag::client {
namespace {

using enum absl::StatusCode;

TEST(Tensor, RefusesToBeReadAsAnotherType) {
  EXPECT_THAT(TensorOf<float>({1}, {1}).values<int32_t>(),
              FailsWith(kInvalidArgument, "holds float32, not int32"));
}

TEST(Tensor, OfBoolsIsReadAsBytes) {
  const auto tensor = Tensor::FromBytes(DataType::kBool, {2}, {0, 1});
  EXPECT_EQ(ValuesOf<uint8_t>(*tensor), (std::vector<uint8_t>{0, 1}));
}

TEST(Tensor, KeepsEvenOneElementAlignedAndInPlaceWhileACopyLives) {
  std::optional<Tensor> original = TensorOf<double>({}, {2.5});
  const double* element = original->values<double>()->data();
  const Tensor copy = *original;
  original.reset();
  EXPECT_EQ(copy.view().data, element);
  EXPECT_EQ(reinterpret_cast<uintptr_t>(element) % alignof(double), 0);
  EXPECT_EQ(*element, 2.5);
}

}  // namespace
}  // namespace embag::client
