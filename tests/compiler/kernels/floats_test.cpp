#include <cmath>
#include <numeric>

#include "base/convert.h"
#include "support/guarded_run.h"

namespace planish::test {

using enum kernels::ConvAlgorithm;

using graph::Value;
using graph::Window;

namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

}  // namespace

using Floats = OnEachTarget;

TEST_P(Floats, VectorFunctionsAreWithinTheirUlpsOverTheirWholeRanges) {
  std::vector<float> xs{kNan, kInfinity, -kInfinity, 0, -0.0F, 1e-40F, 88.72F, 88.73F, 3e38F, -3e38F};
  for (int i = -110'000; i < 90'000; ++i) xs.push_back(static_cast<float>(i) * 1e-3F);
  for (std::uint32_t bits = 1; bits < 0x7f800000; bits += 20'011) xs.push_back(std::bit_cast<float>(bits));
  Case made(0);
  const Value x = made.input(HostTensor::of(ElementType::f32, {std::ssize(xs)}, xs));
  std::vector<std::tuple<std::string, double (*)(double), double>> functions{
      {"exp", std::exp, 2},   {"log", std::log, 2},     {"tanh", std::tanh, 2},   {"erf", std::erf, 4},
      {"sin", std::sin, 4},   {"cos", std::cos, 4},     {"expm1", std::expm1, 4}, {"log1p", std::log1p, 4},
      {"asin", std::asin, 4}, {"acos", std::acos, 4},   {"atan", std::atan, 4},   {"sinh", std::sinh, 4},
      {"cosh", std::cosh, 4}, {"asinh", std::asinh, 4}, {"acosh", std::acosh, 4}, {"atanh", std::atanh, 4}};
  for (const auto& [name, function, ulps] : functions) made.output(ops::math(name, {x}));
  functions.emplace_back("exp of -|x|", [](double at) { return std::exp(-std::abs(at)); }, 2);
  made.output(ops::exp(ops::neg(ops::abs(x))));
  functions.emplace_back("sigmoid", [](double at) { return 1 / (1 + std::exp(-at)); }, 4);
  made.output(ops::sigmoid(x));
  const std::vector<NamedTensor> results =
      run_guarded(compiler::compile(*made.graph, {options()}), options().target, made);
  auto result = results.begin();
  for (const auto& [name, function, ulps] : functions) {
    const std::span<const float> got = result++->tensor.values<float>();
    for (std::size_t i = 0; i < xs.size(); ++i) {
      const double exact = function(xs[i]);
      if (got[i] == static_cast<float>(exact) || (std::isnan(got[i]) && std::isnan(exact))) continue;
      const float size = std::abs(static_cast<float>(exact));
      ASSERT_NEAR(got[i], exact, ulps * (std::nextafter(size, kInfinity) - size)) << name << " " << xs[i];
    }
  }
}

TEST_P(Floats, SpecialValuesReachOnlyTheOutputsThatReadThem) {
  Case made(0);
  const Value x = made.input({1, 16, 16, 32});
  const std::span<float> values = made.inputs[0].tensor.mutable_values<float>();
  values[0] = kNan;
  values[4000] = kInfinity;
  values[8191] = -kInfinity;
  made.output(ops::relu(made.conv(x, 32, Window::square(2, 3, 1, 1))));
  made.output(made.conv(x, 32, Window::square(2, 3, 1, 1), 32));
  made.output(ops::pool(graph::Reduction::max, x, Window::square(2, 3, 2, 1)));
  made.output(ops::reduce(graph::Reduction::max, x, {3}));
  for (const auto function : {ops::sigmoid, ops::tanh, ops::erf, ops::log, ops::sqrt}) made.output(function(x));
  made.output(ops::pow(x, x));
  made.output(ops::minimum(ops::scalar_like(x, 0.5), x));
  made.output(ops::cast(ops::mul(x, ops::scalar_like(x, 256)), ElementType::i8));
  EXPECT_TRUE(agrees_with_interpreter(made, options()));
}

TEST_P(Floats, EachFormOfWinogradKeepsSpecialValuesToTheirOutputs) {
  Case made(1);
  const Value x = made.input({1, 9, 10, 17});
  const std::span<float> values = made.inputs[0].tensor.mutable_values<float>();
  std::tie(values[20], values[800], values[1529]) = std::tuple(kNan, kInfinity, -kInfinity);
  made.output(ops::relu(made.conv(x, 43, Window::square(2, 3, 1, 1))));
  for (const kernels::ConvAlgorithm form : {winograd_2x2, winograd_4x4, winograd_4x4_from_1d, winograd_4x4_from_taps}) {
    kernels::KernelOptions forced = options();
    forced.tuning[kernels::kEveryLayer] = {setting(kernels::kAlgorithmKnob, form)};
    EXPECT_TRUE(agrees_with_interpreter(made, forced, 2e-5, {"Winograd"})) << kernels::knob_code(form);
  }
}

TEST_P(Floats, CastsToIntegersSaturate) {
  std::vector<double> xs{kNan, kInfinity, -kInfinity, 0, -0.5};
  for (const int bits : {7, 8, 15, 16, 31, 32, 63, 64}) {
    for (const double offset : {-1025.0, -1.5, -0.5, 0.0, 1.0})
      xs.insert(xs.end(), {std::exp2(bits) + offset, offset - std::exp2(bits)});
  }
  Case made(0);
  using enum ElementType;
  for (const ElementType from : {f32, f64}) {
    const Value x = made.input(convert(HostTensor::of(f64, {std::ssize(xs)}, xs), from));
    for (const ElementType to : {i8, u8, i16, u16, i32, u32, i64, u64}) made.output(ops::cast(x, to));
  }
  EXPECT_TRUE(agrees_with_interpreter(made, options()));
}

TEST_P(Floats, HalvesConvertExactly) {
  std::vector<std::uint16_t> every_code(65536);
  std::iota(every_code.begin(), every_code.end(), 0);
  Case made(0);
  for (const ElementType half : {ElementType::f16, ElementType::bf16}) {
    const HostTensor codes = HostTensor::of(half, {65536}, every_code);
    made.output(ops::cast(made.input(codes), ElementType::f32));
    // Each midpoint between neighbours, and doubles so near it that a detour through f32 would lose the side.
    const HostTensor exact = convert(codes, ElementType::f64);
    std::vector<double> hard;
    for (std::size_t i = 1; i < every_code.size(); ++i) {
      const double middle = (exact.values<double>()[i - 1] + exact.values<double>()[i]) / 2;
      hard.insert(hard.end(), {middle, middle * (1 + 1e-12), middle * (1 - 1e-12)});
    }
    const HostTensor doubles = HostTensor::of(ElementType::f64, {std::ssize(hard)}, hard);
    made.output(ops::cast(made.input(doubles), half));
    made.output(ops::cast(made.input(convert(doubles, ElementType::f32)), half));
  }
  EXPECT_TRUE(agrees_with_interpreter(made, options(), 0));
}

TEST_P(Floats, SubnormalsSurvive) {
  Case made(0);
  const Value x = made.input(HostTensor::of<float>(ElementType::f32, {1, 2}, {0x1p-140F, 0x1p-145F}));
  made.output(ops::relu(ops::matmul(x, ops::broadcast(ops::scalar_like(x, 0.5), {2, 3}))));
  EXPECT_TRUE(agrees_with_interpreter(made, options(), 0));
}

INSTANTIATE_TEST_SUITE_P(, Floats, testing::ValuesIn(testable_targets()), target_test_name);

}  // namespace planish::test
