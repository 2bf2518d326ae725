#include <numeric>

#include "frontend/onnx/call.h"
#include "graph/interpreter.h"

namespace planish::frontend::onnx {
namespace {

auto unary(Value (*op)(Value)) {
  return [op](const Call& call) { return Values{op(call.input(0))}; };
}

auto binary(Value (*op)(Value, Value)) {
  return [op](const Call& call) { return Values{op(call.input(0), call.input(1))}; };
}

auto variadic(Value (*op)(Value, Value)) {
  return [op](const Call& call) {
    const Values inputs = call.inputs();
    return Values{std::accumulate(inputs.begin() + 1, inputs.end(), inputs[0], op)};
  };
}

Values clip(const Call& call) {
  Value x = call.input(0);
  const auto limit = [&](const char* name, std::size_t position) {
    if (call.attribute(name)) return ops::scalar_like(x, call.real(name, 0));
    return call.has_input(position) ? as_scalar(call.input(position)) : Value();
  };
  if (const Value low = limit("min", 1)) x = ops::maximum(x, low);
  if (const Value high = limit("max", 2)) x = ops::minimum(x, high);
  return {x};
}

Values dropout(const Call& call) {
  if (call.has_input(2) && known_sizes(ops::cast(call.input(2), DType::i64)) != Shape{0}) {
    throw UserError("training mode is not supported; export the model in eval mode");
  }
  const Value kept = ops::constant(call.graph(), Tensor::of<std::uint8_t>(DType::boolean, {}, {1}));
  return {call.input(0), ops::broadcast(kept, call.input(0).shape())};
}

}  // namespace

void add_elementwise_importers(Importers& importers) {
  importers.insert({
      {"Abs", unary(ops::abs)},
      {"Add", binary(ops::add)},
      {"Cast", [](const Call& call) { return Values{ops::cast(call.input(0), checked_dtype(call.integer("to")))}; }},
      {"CastLike", binary([](Value x, Value like) { return ops::cast(x, like.dtype()); })},
      {"Clip", clip},
      {"Div", binary(ops::div)},
      {"Dropout", dropout},
      {"Equal", binary(ops::equal)},
      {"Erf", unary(ops::erf)},
      {"Exp", unary(ops::exp)},
      {"Greater", binary([](Value a, Value b) { return ops::less(b, a); })},
      {"HardSigmoid",
       [](const Call& call) {
         return Values{ops::hard_sigmoid(call.input(0), call.real("alpha", 0.2), call.real("beta", 0.5))};
       }},
      {"HardSwish", unary([](Value x) { return ops::mul(x, ops::hard_sigmoid(x, 1.0 / 6, 0.5)); })},
      {"Identity", unary([](Value x) { return x; })},
      {"LeakyRelu",
       [](const Call& call) {
         return Values{ops::leaky_relu(call.input(0), ops::scalar_like(call.input(0), call.real("alpha", 0.01)))};
       }},
      {"Less", binary(ops::less)},
      {"Log", unary(ops::log)},
      {"Max", variadic(ops::maximum)},
      {"Min", variadic(ops::minimum)},
      {"Mul", binary(ops::mul)},
      {"Neg", unary(ops::neg)},
      {"PRelu", binary(ops::leaky_relu)},
      {"Pow", binary([](Value x, Value power) { return ops::pow(x, ops::cast(power, x.dtype())); })},
      {"Reciprocal", unary([](Value x) { return ops::div(ops::scalar_like(x, 1), x); })},
      {"Relu", unary(ops::relu)},
      {"Sigmoid", unary(ops::sigmoid)},
      {"Sqrt", unary(ops::sqrt)},
      {"Sub", binary(ops::sub)},
      {"Sum", variadic(ops::add)},
      {"Tanh", unary(ops::tanh)},
      {"Where", [](const Call& call) { return Values{ops::select(call.input(0), call.input(1), call.input(2))}; }},
  });
}

}  // namespace planish::frontend::onnx
