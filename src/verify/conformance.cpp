#include "verify/conformance.h"

#include <cfloat>
#include <cstring>
#include <nlohmann/json.hpp>
#include <numbers>

#include "base/text.h"
#include "compiler/driver/pipeline.h"
#include "ir/graph/arithmetic.h"
#include "ir/graph/interpreter.h"
#include "ir/graph/reference.h"
#include "tosa/comply.h"
#include "tosa/generate.h"
#include "verify/compare.h"

namespace planish::verify {

using namespace graph;

namespace {

using Json = nlohmann::json;
using Values = std::vector<Value>;
using Tensors = std::vector<HostTensor>;
using Build = std::function<Value(const Values&)>;

HostTensor generated(const std::string& name, ElementType dtype, int position, const Extents& shape, Json entry) {
  entry.update({{"op", name},
                {"data_type", tosa::type_of(dtype).name},
                {"input_type", "VARIABLE"},
                {"input_pos", position},
                {"shape", shape}});
  HostTensor tensor(dtype, shape);
  std::memset(tensor.mutable_data(), 0, tensor.buffer().size());
  tosa::generate(tosa::Request(tosa::Config::parse(entry.dump())), tensor.mutable_data());
  return tensor;
}

/// Interprets `build` in f64, so that no step of a composition rounds.
HostTensor reference_of(const Build& build, const Tensors& operands) {
  Graph graph;
  Values values;
  for (const HostTensor& operand : operands) values.push_back(ops::constant(graph, convert(operand, ElementType::f64)));
  return precompute(build(values));
}

/// The tests of one operator, which are compiled together.
class Suite {
 public:
  Suite(Conformance row, Build build) : row_(std::move(row)), build_(std::move(build)) {}

  /// Operands from `first_weight` on are known while compiling.
  void add(const std::string& data, const Tensors& operands, std::size_t first_weight, Json compliance,
           const HostTensor& bounds) {
    Values values;
    for (const HostTensor& operand : operands) {
      const std::string name = fmt::format("{}.{}", tests_.size(), values.size());
      if (values.size() < first_weight) inputs_.push_back({name, operand});
      values.push_back(
          values.size() < first_weight
              ? graph_.add_input(name, {operand.dtype(), {operand.shape().begin(), operand.shape().end()}})
              : ops::parameter(graph_, name, operand.dtype(), operand.shape(), [operand] { return operand; }));
    }
    const Value result = build_(values);
    graph_.add_output(data, result);
    compliance["data_type"] = tosa::type_of(result.dtype()).name;
    tests_.push_back({tosa::Config::parse(compliance.dump()), reference_of(build_, operands), bounds});
  }

  /// Nothing unless some kernel's algorithm starts with `algorithm`.
  std::optional<Conformance> run(const compiler::Options& options, const Runner& runner,
                                 std::string_view algorithm = "") {
    const compiler::Artifact artifact = compiler::compile(graph_, options);
    const Json steps = Json::parse(artifact.description).at("steps");
    if (std::ranges::none_of(
            steps, [&](const Json& step) { return step.at("algorithm").get<std::string>().starts_with(algorithm); }))
      return std::nullopt;
    for (const auto& [data, actual] : runner ? runner(artifact, graph_, inputs_) : run_here(artifact, inputs_)) {
      const Test& test = tests_[row_.tests++];
      const tosa::Verdict verdict = tosa::judge(test.compliance, test.reference, &test.bounds, actual);
      row_.share = std::max(row_.share, verdict.share);
      if (!verdict.objection.empty()) row_.objections.push_back(fmt::format("{}: {}", data, verdict.objection));
    }
    return row_;
  }

 private:
  struct Test {
    tosa::Config compliance;
    HostTensor reference;
    HostTensor bounds;
  };

  Conformance row_;
  Build build_;
  Graph graph_;
  std::vector<NamedTensor> inputs_;
  std::vector<Test> tests_;
};

struct DotProduct {
  std::string name;
  std::string form;
  std::vector<Extents> shapes;
  std::int64_t length;
  Json info;
  Build build;
  std::size_t first_weight = 1;
  kernels::ConvAlgorithm algorithm = kernels::ConvAlgorithm::direct;
};

/// On TOSA's order of axes, with a bias.
DotProduct convolution(const std::string& form, const Extents& input, std::int64_t filters, const Window& window,
                       kernels::ConvAlgorithm algorithm = kernels::ConvAlgorithm::direct) {
  Extents weights = window.kernel;
  weights.insert(weights.begin(), filters);
  weights.push_back(input.back());
  const auto build = [=](const Values& x) {
    return ops::conv(x[0], ops::move_axis(x[1], 0, x[1].rank() - 1), window) + x[2];
  };
  return {.name = fmt::format("CONV{}D", window.rank()),
          .form = form,
          .shapes = {input, weights, {filters}},
          .length = window.taps() * input.back(),
          .info = {{"kernel", window.kernel}},
          .build = build,
          .algorithm = algorithm};
}

std::vector<DotProduct> dot_products() {
  using enum kernels::ConvAlgorithm;
  const auto kernel = [](const Extents& sizes) { return Json{{"kernel", sizes}}; };
  const Json none = Json::object();
  const Build matmul = [](const Values& x) { return ops::matmul(x[0], x[1]); };
  const Build depthwise = [](const Values& x) {
    return ops::conv(x[0], ops::reshape(x[1], {3, 3, 1, x[0].dim(3)}), Window::square(2, 3, 1, 1),
                     x[0].dim(3).constant()) +
           x[2];
  };
  const auto average = [](const Window& window) -> Build {
    return [=](const Values& x) { return ops::average_pool(x[0], window, Window::square(2, window.kernel[0])); };
  };
  const Window same = Window::square(2, 3, 1, 1);
  const auto sum = [](std::int64_t axis) -> Build { return [=](const Values& x) { return ops::sum(x[0], {axis}); }; };
  return {
      {"MATMUL", "by weights", {{1, 37, 515}, {1, 515, 75}}, 515, none, matmul},
      {"MATMUL", "one row", {{1, 1, 300}, {1, 300, 1100}}, 300, none, matmul},
      {"MATMUL", "of two inputs", {{3, 21, 67}, {3, 67, 35}}, 67, none, matmul, 2},
      convolution("1x1", {1, 7, 9, 130}, 41, Window::square(2, 1)),
      convolution("3x3, stride 2", {1, 15, 17, 33}, 24, Window::square(2, 3, 2, 1)),
      convolution("7x7, stride 2", {1, 21, 21, 3}, 32, Window::square(2, 7, 2, 3)),
      convolution("3x3", {1, 16, 20, 64}, 64, same),
      convolution("Winograd F(4x4)", {1, 16, 20, 64}, 64, same, winograd_4x4),
      convolution("Winograd F(4x4) from 1D", {1, 16, 20, 64}, 64, same, winograd_4x4_from_1d),
      convolution("Winograd F(4x4) from taps", {1, 16, 20, 64}, 64, same, winograd_4x4_from_taps),
      convolution("Winograd F(2x2)", {24, 2, 2, 64}, 64, same, winograd_2x2),
      convolution("Winograd F(2x2), stride 2", {1, 13, 15, 64}, 64, Window::square(2, 3, 2, 1), winograd_2x2),
      convolution("Winograd F(2x2), 5x5", {1, 8, 10, 24}, 64, Window::square(2, 5, 1, 2), winograd_2x2),
      convolution("Winograd F(3x3), 7x7", {1, 21, 21, 3}, 64, Window::square(2, 7, 2, 3), winograd_3x3),
      convolution("2x2x2", {1, 5, 6, 7, 9}, 17, Window::square(3, 2)),
      {"DEPTHWISE_CONV2D", "3x3", {{1, 9, 11, 35}, {3, 3, 35, 1}, {35}}, 9, kernel({3, 3}), depthwise},
      {"AVG_POOL2D", "3x3, padded", {{1, 9, 11, 35}}, 9, kernel({3, 3}), average(Window::square(2, 3, 1, 1))},
      {"AVG_POOL2D", "7x7", {{1, 7, 7, 1030}}, 49, kernel({7, 7}), average(Window::square(2, 7))},
      {"REDUCE_SUM", "last axis", {{1030, 391}}, 391, {{"axis", 1}}, sum(1)},
      {"REDUCE_SUM", "first axis", {{101, 1030}}, 101, {{"axis", 0}}, sum(0)},
  };
}

std::optional<Conformance> check(const DotProduct& test, compiler::Options options, const Runner& run) {
  constexpr int kSets = 6;
  // Only for Winograd does TOSA's looser bound, which takes the largest input for each, have to stand in.
  const bool is_winograd = test.form.starts_with("Winograd");
  if (!is_winograd) options.code.exact = true;
  if (is_winograd) options.code.tuning[kernels::kEveryLayer] = {setting(kernels::kAlgorithmKnob, test.algorithm)};
  Suite suite({test.name, "FP32", test.form}, test.build);
  for (int set = 0; set < kSets; ++set) {
    Json info = test.info;
    info.update({{"s", set}, {"ks", test.length}, {"acc_type", "FP32"}});
    Tensors operands;
    Tensors sizes;
    for (const Extents& shape : test.shapes) {
      operands.push_back(generated(test.name, ElementType::f32, static_cast<int>(operands.size()), shape,
                                   {{"generator", "DOT_PRODUCT"}, {"dot_product_info", info}}));
      sizes.push_back(mapped([](double size) { return std::max<double>(size, FLT_MIN); }, absolute(operands.back())));
    }
    if (is_winograd) std::ranges::fill(sizes[0].mutable_values<double>(), std::ranges::max(sizes[0].values<double>()));
    const bool has_bias = operands.size() == 3 && set == 1;
    suite.add(fmt::format("set {}", set), operands, test.first_weight,
              {{"mode", "DOT_PRODUCT"}, {"dot_product_info", {{"s", set}, {"ksb", test.length + (has_bias ? 1 : 0)}}}},
              reference_of(test.build, sizes));
  }
  return suite.run(options, run, is_winograd ? test.form.substr(0, test.form.find(',')) : "");
}

struct FunctionUnderTest {
  std::string name;
  int operands;
  Build build;
  Json compliance;
  double (*bound)(double first, double second) = nullptr;
  std::string form = {};
  Extents shape = {1 << 16};
};

std::vector<FunctionUnderTest> functions(ElementType dtype) {
  const double base = dtype == ElementType::f32 ? 3 : 1;
  const Json exact{{"mode", "EXACT"}};
  const auto ulps = [](double count) { return Json{{"mode", "ULP"}, {"ulp_info", {{"ulp", count}}}}; };
  const auto absolute_error = [](const Json& info) { return Json{{"mode", "ABS_ERROR"}, {"abs_error_info", info}}; };
  const auto wave = [&](double count, double least) {
    return absolute_error(
        {{"bound_as_magnitude", true}, {"normal_divisor", 2}, {"base_bound", count}, {"max_compare", least}});
  };
  const auto unary = [](Value (*function)(Value)) -> Build { return [=](const Values& x) { return function(x[0]); }; };
  const auto binary = [](Value (*function)(Value, Value)) -> Build {
    return [=](const Values& x) { return function(x[0], x[1]); };
  };
  const auto math = [](const char* name) -> Build { return [=](const Values& x) { return ops::math(name, x); }; };
  const Extents image{1, 31, 33, 65};
  return {
      {"ABS", 1, unary(ops::abs), exact},
      {"ADD", 2, binary(ops::add), ulps(0.5)},
      {"CEIL", 1, [](const Values& x) { return -ops::math("floor", {-x[0]}); }, ulps(0.5)},
      {"COS", 1, math("cos"), wave(1, 0), [](double a, double) { return 1 + std::abs(a); }},
      {"EQUAL", 2, binary(ops::equal), exact},
      {"ERF", 1, math("erf"), ulps(5)},
      {"EXP", 1, math("exp"), absolute_error({{"base_bound", base}}), [](double a, double) { return 2 * std::abs(a); }},
      {"FLOOR", 1, math("floor"), ulps(0.5)},
      {"GREATER", 2, [](const Values& x) { return ops::less(x[1], x[0]); }, exact},
      {"LOG", 1, math("log"), absolute_error({{"lower_bound", 0.5}}), [](double, double) { return 5.0; }},
      {"MAXIMUM", 2, binary(ops::maximum), exact},
      {"MAX_POOL2D", 1, [](const Values& x) { return ops::pool(Reduction::max, x[0], Window::square(2, 3, 2, 1)); },
       exact, nullptr, "3x3, stride 2", image},
      {"MINIMUM", 2, binary(ops::minimum), exact},
      {"MUL", 2, binary(ops::mul), ulps(0.5)},
      {"NEGATE", 1, unary(ops::neg), exact},
      {"POW", 2, [](const Values& x) { return ops::pow(ops::abs(x[0]), x[1]); }, absolute_error({{"base_bound", base}}),
       [](double a, double y) { return y == 0 || std::abs(a) == 1 ? 0 : 7.5 * std::abs(y * std::log(std::abs(a))); }},
      {"RECIPROCAL", 1, [](const Values& x) { return 1 / x[0]; }, ulps(1)},
      {"REDUCE_MAX", 1, [](const Values& x) { return ops::reduce(Reduction::max, x[0], {3}); }, exact, nullptr,
       "last axis", image},
      {"RSQRT", 1, [](const Values& x) { return 1 / ops::sqrt(x[0]); }, ulps(2)},
      {"SIGMOID", 1, unary(ops::sigmoid), absolute_error(Json::object()),
       [](double a, double) { return 2 * (1 + std::abs(a)); }},
      {"SIN", 1, math("sin"), wave(2, std::numbers::pi * tosa::type_of(dtype).least_normal),
       [](double a, double) { return a; }},
      {"SUB", 2, binary(ops::sub), ulps(0.5)},
      {"TANH", 1, math("tanh"), absolute_error({{"base_bound", 4 * base}, {"lower_bound", 0.5}}),
       [](double a, double) { return 8 * std::abs(a); }},
  };
}

std::optional<Conformance> check(const FunctionUnderTest& test, ElementType dtype, const compiler::Options& options,
                                 const Runner& run) {
  Suite suite({test.name, std::string(tosa::type_of(dtype).name), test.form}, test.build);
  for (const std::string generator : {"FULL_RANGE", "SPECIAL", "PSEUDO_RANDOM"}) {
    Tensors operands;
    for (int position = 0; position < test.operands; ++position) {
      const Json entry{{"generator", generator},
                       {"full_range_info", {{"start_val", 40503 * position}}},
                       {"pseudo_random_info", {{"rng_seed", position}, {"range", Json::array({"-12", "12"})}}}};
      // The range of f32 has too many values, and BF16's has each of its exponents.
      const ElementType drawn = generator == "FULL_RANGE" && dtype == ElementType::f32 ? ElementType::bf16 : dtype;
      operands.push_back(convert(generated(test.name, drawn, position, test.shape, entry), dtype));
    }
    suite.add(generator, operands, operands.size(), test.compliance,
              test.bound ? mapped(test.bound, in_f64(operands.front()), in_f64(operands.back())) : HostTensor());
  }
  return suite.run(options, run);
}

}  // namespace

void check_conformance(const compiler::Options& options, const std::function<void(const Conformance&)>& report,
                       const Runner& run) {
  for (const DotProduct& test : dot_products()) {
    if (const std::optional<Conformance> row = check(test, options, run)) report(*row);
  }
  for (const ElementType dtype : {ElementType::f32, ElementType::f16, ElementType::bf16}) {
    for (const FunctionUnderTest& test : functions(dtype)) {
      if (const std::optional<Conformance> row = check(test, dtype, options, run)) report(*row);
    }
  }
}

}  // namespace planish::verify
