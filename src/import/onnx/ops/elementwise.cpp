// Arithmetic, comparisons, casts and activation functions.
#include <numeric>

#include "base/text.h"
#include "import/onnx/ops/families.h"
#include "import/onnx/types.h"
#include "ir/graph/known_sizes.h"
#include "ir/layers/activations.h"

namespace planish::importer::onnx {
namespace {

using Parameters = std::vector<double>;

struct ActivationOperator {
  std::vector<std::pair<const char*, double>> defaults;
  Value (*apply)(Value x, const Parameters& p);
};

const std::map<std::string, ActivationOperator>& activations() {
  using P = const Parameters&;
  static const std::map<std::string, ActivationOperator> kActivations{
      {"Affine", {{{"alpha", 1}, {"beta", 0}}, [](Value x, P p) { return x * p[0] + p[1]; }}},
      {"Celu", {{{"alpha", 1}}, [](Value x, P p) { return select(less(x, 0), math("expm1", {x / p[0]}) * p[0], x); }}},
      {"Elu", {{{"alpha", 1}}, [](Value x, P p) { return layers::elu(x, p[0]); }}},
      {"HardSigmoid",
       {{{"alpha", 0.2}, {"beta", 0.5}}, [](Value x, P p) { return layers::hard_sigmoid(x, p[0], p[1]); }}},
      {"HardSwish", {{}, [](Value x, P) { return x * layers::hard_sigmoid(x, 1.0 / 6, 0.5); }}},
      {"LeakyRelu", {{{"alpha", 0.01}}, [](Value x, P p) { return layers::leaky_relu(x, scalar_like(x, p[0])); }}},
      {"Mish", {{}, [](Value x, P) { return x * tanh(layers::softplus(x)); }}},
      {"Relu", {{}, [](Value x, P) { return relu(x); }}},
      {"ScaledTanh", {{{"alpha", 1}, {"beta", 1}}, [](Value x, P p) { return tanh(x * p[1]) * p[0]; }}},
      {"Selu",
       {{{"alpha", 1.6732632}, {"gamma", 1.0507010}}, [](Value x, P p) { return layers::elu(x, p[0]) * p[1]; }}},
      {"Sigmoid", {{}, [](Value x, P) { return sigmoid(x); }}},
      {"Softplus", {{}, [](Value x, P) { return layers::softplus(x); }}},
      {"Softsign", {{}, [](Value x, P) { return x / (abs(x) + 1); }}},
      {"Swish", {{{"alpha", 1}}, [](Value x, P p) { return layers::swish(x, p[0]); }}},
      {"Tanh", {{}, [](Value x, P) { return tanh(x); }}},
      {"ThresholdedRelu", {{{"alpha", 1}}, [](Value x, P p) { return select(less(p[0], x), x, 0); }}},
  };
  return kActivations;
}

const ActivationOperator& find_activation(const std::string& name) {
  for (const auto& [known, function] : activations()) {
    if (lower_case(known) == lower_case(name)) return function;
  }
  throw Unsupported("the activation '{}' is not supported", name);
}

Importer activation_importer(const std::string& name) {
  return in_f32([name](const Call& call) {
    const auto attribute = [&](const std::string& key, double otherwise) { return call.real(key, otherwise); };
    return Items{activation(name, attribute)(call.input(0))};
  });
}

Importer unary(Value (*op)(Value)) {
  return [op](const Call& call) { return Items{op(call.input(0))}; };
}

Importer binary(Value (*op)(Value, Value)) {
  return [op](const Call& call) { return Items{op(call.input(0), call.input(1))}; };
}

Importer variadic(Value (*op)(Value, Value)) {
  return [op](const Call& call) { return Items{combined(call.inputs(), op)}; };
}

Importer function_of_floats(const std::string& name) {
  return
      [name](const Call& call) { return Items{cast(math(name, {as_floats(call.input(0))}), call.input(0).dtype())}; };
}

Items clip(const Call& call) {
  Value x = call.input(0);
  const auto limit = [&](const char* name, std::size_t position) {
    if (call.has_attribute(name)) return scalar_like(x, call.real(name, 0));
    return call.has_input(position) ? as_scalar(call.input(position)) : Value();
  };
  if (const Value low = limit("min", 1)) x = maximum(x, low);
  if (const Value high = limit("max", 2)) x = minimum(x, high);
  return {x};
}

Value integer_power(Value base, Value exponent) {
  // With an exponent of 64 or more, only the powers of 0, 1 and -1 fit, and those depend only on its parity.
  const Value one = scalar_like(exponent, 1);
  Value rest = select(less(-64, exponent) & less(exponent, 64), abs(exponent), (exponent & one) + 62);
  Value result = scalar_like(base, 1);
  for (int bit = 0; bit < 6; ++bit, base = base * base, rest = shift_right(rest, one))
    result = select(equal(rest & one, 1), result * base, result);
  return select(less(exponent, 0), 1 / result, result);
}

Value power(Value x, Value exponent) {
  if (exponent.stage() == graph::ValueStage::constant && product(exponent.shape()) == 1) {
    const auto is = [&](double value) {
      return known_sizes(equal(cast(exponent, ElementType::f64), value)) == Shape{1};
    };
    Value result = x = with_rank(x, exponent.rank());
    for (int factors = 1; factors <= 4; ++factors, result = result * x) {
      if (is(factors)) return result;
    }
  }
  if (is_float(x.dtype())) return pow(x, cast(exponent, x.dtype()));
  if (is_integer(exponent.dtype())) return integer_power(x, cast(exponent, ElementType::i64));
  return cast(pow(cast(x, ElementType::f64), cast(exponent, ElementType::f64)), x.dtype());
}

Value checked_divisor(Value x) {
  if (is_integer(x.dtype())) check(logical_not(equal(x, 0)), "an integer is divided by zero");
  return x;
}

Items mod(const Call& call) {
  const Value a = call.input(0);
  const Value b = checked_divisor(call.input(1));
  if (!call.flag("fmod")) return {modulo(a, b)};
  return {is_float(a.dtype()) ? math("fmod", {a, b}) : a - a / b * b};
}

Items is_inf(const Call& call) {
  const Value x = decoded(call.item(0));
  const Value positive = equal(x, call.flag("detect_positive", true) ? INFINITY : NAN);
  return {positive | equal(x, call.flag("detect_negative", true) ? -INFINITY : NAN)};
}

Items shrink(const Call& call) {
  const Value x = as_floats(call.input(0));
  const double bias = call.real("bias", 0);
  const double limit = call.real("lambd", 0.5);
  return {cast(select(less(x, -limit), x + bias, select(less(limit, x), x - bias, 0)), call.input(0).dtype())};
}

Items bit_shift(const Call& call) {
  if (!call.has_attribute("direction")) throw Unsupported("the attribute 'direction' is missing");
  const bool is_left = call.choice("direction", {"LEFT", "RIGHT"}) == "LEFT";
  return {(is_left ? shift_left : shift_right)(call.input(0), call.input(1))};
}

Value gelu_of(const Call& call) {
  return layers::gelu(call.input(0), call.choice("approximate", {"none", "tanh"}) == "tanh");
}

Items swiglu(const Call& call) { return {layers::swish(call.input(0), call.real("alpha", 1)) * call.input(1)}; }

Items mean_of_inputs(const Call& call) {
  return {combined(call.inputs(), add) / static_cast<double>(call.items().size())};
}

Items cast_to(const Call& call, std::int64_t element_type) {
  if (element_type == element_type_of(call.item(0))) return {call.item(0)};
  const Rounding rounding{call.flag("saturate", true), call.choice("round_mode", {"up", "down", "nearest"})};
  return {encoded(decoded(call.item(0)), element_type, rounding)};
}

Items reinterpret(const Call& call) {
  const std::int64_t to = call.integer("to");
  const Value x = call.input(0);
  if (size_of(x.dtype()) != size_of(storage_type(to)))
    throw UserError("cannot reinterpret {} as {}, which has another width", x.type().str(), name_of(storage_type(to)));
  if (narrow_type(to) && integer_range(to)) return {encoded(cast(x, ElementType::i32), to)};
  if (x.dtype() == ElementType::boolean || storage_type(to) == ElementType::boolean)
    return {Item(cast(x, storage_type(to)), narrow_type(to))};
  const std::optional<Interval> source = integer_range(element_type_of(call.item(0)));
  const bool is_extended = source && call.item(0).narrow_type;
  const Value bits = is_extended ? x & size_as(call.graph(), source->high - source->low, x.dtype()) : x;
  return {Item(bit_cast(bits, storage_type(to)), narrow_type(to))};
}

}  // namespace

std::function<Value(Value)> activation(const std::string& name, const ParameterSource& parameter) {
  const ActivationOperator& function = find_activation(name);
  Parameters given;
  for (const auto& [attribute, otherwise] : function.defaults) given.push_back(parameter(attribute, otherwise));
  return [apply = function.apply, given](Value x) { return apply(x, given); };
}

Value plus_optional(Value x, Value addend) { return addend ? x + addend : x; }

Value combined(const Values& operands, Value (*op)(Value, Value)) {
  return std::accumulate(operands.begin() + 1, operands.end(), operands[0], op);
}

Value as_floats(Value x) { return is_float(x.dtype()) ? x : cast(x, ElementType::f64); }

Importers elementwise_importers() {
  Importers table{
      {"Abs", unary(abs)},
      {"Add", binary(add)},
      {"And", binary(bit_and)},
      {"BitCast", reinterpret},
      {"BitShift", bit_shift},
      {"BitwiseAnd", binary(bit_and)},
      {"BitwiseNot", unary(mirrored)},
      {"BitwiseOr", binary(bit_or)},
      {"BitwiseXor", binary(bit_xor)},
      {"Cast", [](const Call& call) { return cast_to(call, call.integer("to")); }},
      {"CastLike", [](const Call& call) { return cast_to(call, element_type_of(call.item(1))); }},
      {"Ceil", unary(ceil)},
      {"Clip", clip},
      {"Div", binary([](Value a, Value b) { return a / checked_divisor(b); })},
      {"Equal", binary(equal)},
      {"GeGLU", in_f32([](const Call& call) { return Items{gelu_of(call) * call.input(1)}; })},
      {"Gelu", in_f32([](const Call& call) { return Items{gelu_of(call)}; })},
      {"Greater", binary([](Value a, Value b) { return less(b, a); })},
      {"GreaterOrEqual", binary([](Value a, Value b) { return at_most(b, a); })},
      {"IsInf", is_inf},
      {"IsNaN", [](const Call& call) { return Items{is_nan(decoded(call.item(0)))}; }},
      {"Less", binary(less)},
      {"LessOrEqual", binary(at_most)},
      {"Log", unary(log)},
      {"Max", variadic(maximum)},
      {"Mean", in_f32(mean_of_inputs)},
      {"Min", variadic(minimum)},
      {"Mod", in_f32(mod)},
      {"Mul", binary(mul)},
      {"Neg", unary(neg)},
      {"Not", unary(logical_not)},
      {"Or", binary(bit_or)},
      {"PRelu", binary(layers::leaky_relu)},
      {"Pow", in_f32(binary(power))},
      {"Reciprocal", unary([](Value x) { return 1 / x; })},
      {"Round", unary(rint)},
      {"Shrink", shrink},
      {"Sign", unary([](Value x) { return select(less(0, x), 1, select(less(x, 0), -1, x)); })},
      {"Sub", binary(sub)},
      {"Sum", variadic(add)},
      {"SwiGLU", in_f32(swiglu)},
      {"Where", [](const Call& call) { return Items{select(call.input(0), call.input(1), call.input(2))}; }},
      {"Xor", binary(bit_xor)},
  };
  for (const std::string name : {"Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Cos", "Cosh", "Erf", "Exp",
                                 "Expm1", "Floor", "Log1p", "Sin", "Sinh", "Sqrt", "Tan"})
    table.emplace(name, function_of_floats(lower_case(name)));
  for (const auto& [name, function] : activations()) table.emplace(name, activation_importer(name));
  return table;
}

}  // namespace planish::importer::onnx
