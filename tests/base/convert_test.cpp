#include "base/convert.h"

#include <gtest/gtest.h>

#include <cmath>
#include <limits>

namespace planish {
namespace {

template <class To, class From>
std::vector<To> cast(ElementType from, ElementType to, const std::vector<From>& values) {
  const std::int64_t count = std::ssize(values) * static_cast<std::int64_t>(sizeof(From)) / size_of(from);
  const HostTensor result = convert(HostTensor::of(from, {count}, values), to);
  const auto* first = reinterpret_cast<const To*>(result.buffer().data());
  return {first, reinterpret_cast<const To*>(result.buffer().data() + result.buffer().size())};
}

TEST(Convert, SharesATensorOfTheRightType) {
  const HostTensor tensor(ElementType::f32, {3});
  EXPECT_EQ(convert(tensor, ElementType::f32).buffer().data(), tensor.buffer().data());
}

TEST(Convert, FloatsTruncateAndSaturate) {
  using Limits = std::numeric_limits<std::int64_t>;
  const std::vector<float> values{-1.9F, 2.9F, NAN, 0x1p63F, -INFINITY, 300};
  EXPECT_EQ(cast<std::int64_t>(ElementType::f32, ElementType::i64, values),
            (std::vector<std::int64_t>{-1, 2, 0, Limits::max(), Limits::min(), 300}));
  EXPECT_EQ(cast<std::uint8_t>(ElementType::f32, ElementType::u8, values),
            (std::vector<std::uint8_t>{0, 2, 0, 255, 0, 255}));
}

TEST(Convert, IntegersWrapAndAnythingNonzeroIsTrue) {
  EXPECT_EQ(cast<std::int8_t>(ElementType::i32, ElementType::i8, std::vector{200, -129}),
            (std::vector<std::int8_t>{-56, 127}));
  EXPECT_EQ(cast<std::uint8_t>(ElementType::f64, ElementType::boolean, std::vector<double>{-0.0, 1e-300, NAN}),
            (std::vector<std::uint8_t>{0, 1, 1}));
  EXPECT_EQ(cast<int>(ElementType::boolean, ElementType::i32, std::vector<std::uint8_t>{0, 7}), (std::vector{0, 1}));
}

// Each value lies just above a tie, and would land on it if it were rounded to f32 first.
TEST(Convert, RoundsOnlyOnce) {
  EXPECT_EQ(cast<std::uint16_t>(ElementType::f64, ElementType::f16,
                                std::vector{1 + 0x1p-11 + 0x1p-40, 1 + 0x1p-11, 1e300, -1e-300}),
            (std::vector<std::uint16_t>{0x3c01, 0x3c00, 0x7c00, 0x8000}));
  EXPECT_EQ(cast<std::uint16_t>(ElementType::i64, ElementType::bf16,
                                std::vector<std::int64_t>{(1LL << 60) + (1LL << 52) + 1}),
            std::vector<std::uint16_t>{0x5d81});
}

TEST(Convert, ComplexNumbers) {
  const std::vector<float> pairs{1.5F, 9, 0, 2};
  EXPECT_EQ(cast<double>(ElementType::c64, ElementType::c128, pairs), (std::vector<double>{1.5, 9, 0, 2}));
  EXPECT_EQ(cast<int>(ElementType::c64, ElementType::i32, pairs), (std::vector{1, 0}));
  EXPECT_EQ(cast<std::uint8_t>(ElementType::c64, ElementType::boolean, pairs), (std::vector<std::uint8_t>{1, 1}));
  EXPECT_EQ(cast<float>(ElementType::i32, ElementType::c64, std::vector{3, 4}), (std::vector<float>{3, 0, 4, 0}));
}

TEST(Convert, EveryNarrowFloatSurvivesATripThroughF64) {
  using enum ElementType;
  for (const auto& [dtype, bits] : {std::pair{f16, 16},
                                    {bf16, 16},
                                    {f8e4m3, 8},
                                    {f8e5m2, 8},
                                    {f8e4m3fnuz, 8},
                                    {f8e5m2fnuz, 8},
                                    {f8e8m0, 8},
                                    {f6e2m3, 6},
                                    {f6e3m2, 6},
                                    {f4e2m1, 4}}) {
    std::vector<std::uint8_t> codes;
    for (int code = 0; code < 1 << bits; ++code) {
      codes.push_back(code);
      if (bits == 16) codes.push_back(code >> 8);
    }
    const std::vector<double> values = cast<double>(dtype, f64, codes);
    const std::vector<double> again = cast<double>(dtype, f64, cast<std::uint8_t>(f64, dtype, values));
    for (std::size_t i = 0; i < values.size(); ++i) {
      const bool same = std::isnan(values[i])
                            ? std::isnan(again[i])
                            : again[i] == values[i] && std::signbit(again[i]) == std::signbit(values[i]);
      ASSERT_TRUE(same) << name_of(dtype) << " code " << i;
    }
  }
}

}  // namespace
}  // namespace planish
