// The operations on arrays that are C++ loops over raw memory, so that the sanitisers see them.
#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>
#include <random>

#include "planish/planish.h"

namespace planish {
namespace {

template <class T>
std::vector<T> values_of(const array& x) {
  const NDArray elements = x.ndarray();
  return {elements.values<T>().begin(), elements.values<T>().end()};
}

template <class T>
void expect_orders(std::int64_t count) {
  std::mt19937 random(count);
  std::vector<T> values(count);
  for (T& value : values) value = static_cast<T>(static_cast<int>(random() % 400) - 200);
  const array x(NDArray::view(values, {count}), dtype_of<T>());
  std::vector<std::uint32_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](std::uint32_t i) { return std::pair(values[i], i); });
  std::ranges::sort(values);

  EXPECT_EQ(values_of<T>(sort(x)), values);
  EXPECT_EQ(values_of<std::uint32_t>(argsort(x)), order);
  EXPECT_EQ(values_of<T>(topk(x, 3)), std::vector(values.end() - 3, values.end()));
  for (const std::int64_t kth : {0L, count / 3, count - 1}) {
    EXPECT_EQ(values_of<T>(partition(x, kth))[kth], values[kth]);
    EXPECT_EQ(values_of<std::uint32_t>(argpartition(x, kth))[kth], order[kth]);
  }
}

}  // namespace

TEST(ArrayMemory, SortsAgreeWithTheStandardLibrary) {
  for (const std::int64_t count : {3, 513, 2001}) {
    expect_orders<std::int16_t>(count);
    expect_orders<float>(count);
    expect_orders<double>(count);
  }
}

TEST(ArrayMemory, MovesStayWithinTheirArrays) {
  using Ints = std::vector<std::int32_t>;
  const array x = reshape(arange(6), {2, 3});
  const array backwards = flip(transpose(x));
  EXPECT_EQ(values_of<std::int32_t>(pad(backwards, {{0, 1}, {1, 0}}, 9)), (Ints{9, 5, 2, 9, 4, 1, 9, 3, 0, 9, 9, 9}));
  EXPECT_EQ(values_of<std::int32_t>(get_item(backwards, {array({2, 0})})), (Ints{3, 0, 5, 2}));
  EXPECT_EQ(values_of<std::int32_t>(get_item(x, {Slice{}, array({false, true, true})})), (Ints{1, 2, 4, 5}));
  EXPECT_EQ(values_of<std::int32_t>(set_item(x, {Slice{.step = -1}, array({2, 0})}, array({7, 8}))),
            (Ints{8, 1, 7, 8, 4, 7}));
  EXPECT_EQ(values_of<std::int32_t>(concatenate({x, zeros({2, 0}, int32), flip(x)}, 1)),
            (Ints{0, 1, 2, 5, 4, 3, 3, 4, 5, 2, 1, 0}));
  EXPECT_EQ(values_of<std::int32_t>(x), (Ints{0, 1, 2, 3, 4, 5}));
}

}  // namespace planish
