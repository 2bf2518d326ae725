// Integer arithmetic at the ends of each type's range, where the compilers of GPUs have made mistakes.
#include "base/convert.h"
#include "ir/graph/arithmetic.h"
#include "support/gpu_cases.h"
#include "support/seeds.h"

namespace planish::test {
namespace {

using graph::Value;

ElementType random_integer_type(Random& random) {
  using enum ElementType;
  return std::array{i8, u8, i16, u16, i32, u32, i64, u64}[random.below(8)];
}

Value extreme_input(Case& made, ElementType dtype) {
  constexpr std::int64_t kCount = 512;
  HostTensor numbers(ElementType::u64, {kCount});
  for (std::uint64_t& number : numbers.mutable_values<std::uint64_t>()) {
    const std::uint64_t near = made.random.below(2) == 0 ? 0 : std::uint64_t{1} << pick(made.random, {7, 15, 31, 63});
    const std::uint64_t sign_bit = std::uint64_t{1} << (8 * size_of(dtype) - 1);
    number = made.random.below(4) == 0 ? sign_bit : near + pick(made.random, {-2, -1, 0, 0, 1, 3});
  }
  return made.input(convert(numbers, dtype));
}

Value random_expression(Case& made, ElementType dtype, int depth) {
  if (depth == 0) return extreme_input(made, dtype);
  const std::int64_t choice = made.random.below(16);
  if (choice < 3) return ops::cast(random_expression(made, random_integer_type(made.random), depth - 1), dtype);
  const Value a = random_expression(made, dtype, depth - 1);
  if (choice < 6) return choice == 3 ? ops::abs(a) : -a;
  const Value b = made.random.below(4) == 0
                      ? ops::scalar_like(a, static_cast<double>(pick(made.random, {0, 1, 3, 127})))
                      : random_expression(made, dtype, static_cast<int>(made.random.below(depth)));
  switch (choice) {
    case 6: return a + b;
    case 7: return b - a;
    case 8: return a * b;
    case 9: return a / b;
    case 10: return ops::shift_right(a, b);
    case 11: return a & b;
    case 12: return a | b;
    case 13: return ops::minimum(a, b);
    case 14: return ops::maximum(a, b);
    default: return ops::select(ops::less(a, b), -a, b);
  }
}

}  // namespace

GpuCase random_integers(std::uint64_t seed) {
  const auto make = [seed](DeviceKind) {
    Case made(seed);
    for (int i = 0; i < 24; ++i) made.output(random_expression(made, random_integer_type(made.random), 4));
    return made;
  };
  return {fmt::format("random_integers_{}", seed), make};
}

}  // namespace planish::test
