#include "base/tensor.h"

#include <gtest/gtest.h>

#include <cstring>

#include "base/error.h"

namespace planish {

TEST(HostTensor, RefusesShapesThatOverflow) {
  EXPECT_THROW(element_count({1LL << 40, 1LL << 40}), UserError);
  EXPECT_THROW(element_count({0, 1LL << 40, 1LL << 40}), UserError);
  EXPECT_THROW(byte_size(ElementType::f64, {1LL << 61}), UserError);
  EXPECT_THROW(element_count({2, -1}), UserError);
  EXPECT_EQ(byte_size(ElementType::f32, {}), 4U);
}

TEST(HostTensor, CopiesMisalignedData) {
  Buffer bytes = Buffer::allocate(5);
  const float value = 1.5F;
  std::memcpy(bytes.mutable_data() + 1, &value, sizeof value);
  const HostTensor tensor(ElementType::f32, {1}, bytes.slice(1, 4));
  EXPECT_NE(tensor.buffer().data(), bytes.data() + 1);
  EXPECT_EQ(tensor.values<float>()[0], value);
}

}  // namespace planish
