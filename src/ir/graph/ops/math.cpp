// Functions of floats: one primitive, and a row for each function.
#include <array>

#include "ir/graph/ops/elementwise.h"
#include "ir/loop/derived_math.h"
#include "ir/loop/vector_math.h"

namespace planish::ops {

using namespace elementwise;

namespace {

struct MathFunction {
  std::string_view name;
  double (*unary)(double);
  /// Without this, the C library is called for each element.
  PrimExpr (*generate)(loop::Builder&, const PrimExpr&) = nullptr;
  double (*binary)(double, double) = nullptr;
  PrimExpr (*generate_binary)(loop::Builder&, const PrimExpr&, const PrimExpr&) = nullptr;
};

const auto kFunctions = std::to_array<MathFunction>({
    {"sqrt", std::sqrt, [](loop::Builder&, const PrimExpr& x) { return loop::sqrt(x); }},
    {"floor", std::floor, [](loop::Builder&, const PrimExpr& x) { return loop::floor(x); }},
    {"rint", std::rint, [](loop::Builder&, const PrimExpr& x) { return loop::round(x); }},
    {"exp", std::exp, loop::exp},
    {"log", std::log, loop::log},
    {"tanh", std::tanh, loop::tanh},
    {"erf", std::erf, loop::erf},
    {"expm1", std::expm1, loop::expm1},
    {"log1p", std::log1p, loop::log1p},
    {"sin", std::sin, loop::sin},
    {"cos", std::cos, loop::cos},
    {"tan", std::tan},
    {"asin", std::asin, loop::asin},
    {"acos", std::acos, loop::acos},
    {"atan", std::atan, loop::atan},
    {"sinh", std::sinh, loop::sinh},
    {"cosh", std::cosh, loop::cosh},
    {"asinh", std::asinh, loop::asinh},
    {"acosh", std::acosh, loop::acosh},
    {"atanh", std::atanh, loop::atanh},
    {.name = "pow", .binary = std::pow},
    {.name = "atan2", .binary = std::atan2},
    {.name = "fmod", .binary = std::fmod, .generate_binary = loop::fmod},
});

const MathFunction& function_of(const Node& node) {
  const auto found = std::ranges::find(kFunctions, node.get(kFunctionAttr), &MathFunction::name);
  PLANISH_CHECK(found != kFunctions.end() && node.inputs.size() == (found->unary ? 1 : 2));
  return *found;
}

}  // namespace

const OpDef kMath{
    .name = "math",
    .kind = OpKind::elementwise,
    .treats_axes_alike = true,
    .infer =
        [](const Node& node) {
          const ElementType dtype = node.inputs[0].dtype();
          if (!is_float(dtype)) throw UserError("{} needs floats, not {}", function_of(node).name, name_of(dtype));
          return infer<Domain::numbers>(node);
        },
    .reference =
        [](const ReferenceCall& call) {
          const MathFunction& function = function_of(call.node);
          const HostTensor first = wide_operand<double>(call, 0);
          if (function.unary) return std::vector{mapped(function.unary, first)};
          return std::vector{mapped(function.binary, first, wide_operand<double>(call, 1))};
        },
    .element =
        [](const Node& node, Elements& elements, const Shape& index) {
          const MathFunction& function = function_of(node);
          const std::vector<PrimExpr> x = read_operands(node, elements, index);
          if (function.generate_binary) return function.generate_binary(elements.builder(), x[0], x[1]);
          return function.generate ? function.generate(elements.builder(), x[0])
                                   : loop::math(std::string(function.name), x);
        },
};

Value math(const std::string& function, std::vector<Value> operands) {
  return apply(kMath, std::move(operands), {{kFunctionAttr, function}});
}

std::string_view operation_name(const Node& node) {
  return node.op == &kMath ? std::string_view(node.get(kFunctionAttr)) : node.op->name;
}

bool is_function(const Node& node, std::string_view function) {
  return node.op == &kMath && node.get(kFunctionAttr) == function;
}

Value pow(Value a, Value b) { return math("pow", {a, b}); }
Value sqrt(Value x) { return math("sqrt", {x}); }
Value exp(Value x) { return math("exp", {x}); }
Value log(Value x) { return math("log", {x}); }
Value tanh(Value x) { return math("tanh", {x}); }
Value erf(Value x) { return math("erf", {x}); }

}  // namespace planish::ops
