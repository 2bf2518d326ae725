// Tensors that external code computes: C functions and vendors' libraries.
#include "api/te/expression.h"
#include "ir/graph/ops.h"
#include "ir/loop/convert.h"
#include "planish/contrib.h"

namespace planish {
namespace te {
namespace {

using Values = const std::vector<graph::Value>&;

loop::PrimExpr generate_argument(loop::Builder& builder, const Expr& argument) {
  if (argument->kind == Kind::index) return argument->index;
  if (argument->kind == Kind::number) return loop::literal({ElementType::f64}, argument->number);
  std::vector<loop::PrimExpr> operands;
  for (const Expr& operand : argument->operands) operands.push_back(generate_argument(builder, operand));
  return loop::convert(builder, argument->generate(builder, operands), internal(argument->dtype));
}

Expr checked_argument(const std::string& symbol, const Expr& argument) {
  if (argument->kind == Kind::number)
    throw UserError("'{}' may take {} as a float or a double; cast it to float32 or float64", symbol, argument.str());
  for_each_part(argument, [&](const Expression& part, bool /*is_conditional*/) {
    if (part.kind <= Kind::choice && is_size(part.index) && !is_half(part.dtype)) return;
    throw UserError("'{}' cannot be passed {}; expected a tensor, or arithmetic on numbers and sizes", symbol,
                    argument.str());
  });
  return is_float(argument.dtype()) ? argument : cast(argument, int64);
}

/// A tensor that a graph primitive computes, with the shape that the primitive's type rule gives.
Tensor from_primitive(const std::string& name, const std::vector<Tensor>& inputs,
                      const std::function<graph::Value(Values)>& build) {
  graph::Graph scratch;
  std::vector<graph::Value> operands;
  operands.reserve(inputs.size());
  for (const Tensor& input : inputs) {
    // `add_input` would refuse a size such as n + 2.
    const graph::Attributes declared{{graph::kElementTypeAttr, internal(input.dtype())},
                                     {graph::kShapeAttr, input->shape}};
    operands.push_back(scratch.add({&ops::kInput, {}, declared}).output());
  }
  const graph::TensorType type = build(operands).type();
  return Tensor(std::make_shared<const Operation>(
      Operation{.name = name,
                .dtype = to_public(type.dtype),
                .shape = type.shape,
                .inputs = inputs,
                .external = [build](graph::Graph&, Values values) { return build(values); }}));
}

graph::Window window_for(const Tensor& data, const Tensor& weight, const std::string& padding, const Extents& stride) {
  if (padding != "SAME" && padding != "VALID") throw UserError("the padding is '{}'; expected SAME or VALID", padding);
  const Shape& image = data->shape;
  const Shape& filters = weight->shape;
  if (image.size() != 4 || filters.size() != 4 || !filters[1].is_constant() || !filters[2].is_constant()) {
    throw UserError(
        "conv2d needs data [batch, height, width, channels] and weights [filters, height, width, channels] of a fixed "
        "height and width");
  }
  graph::Window window = graph::Window::square(2, 1);
  window.kernel = {filters[1].constant(), filters[2].constant()};
  window.strides = stride.size() == 1 ? Extents(2, stride[0]) : stride;
  window.check(4);
  for (int axis = 0; padding == "SAME" && axis < 2; ++axis) {
    const Dim& size = image[axis + 1];
    const Dim total = max(round_up(size, window.strides[axis]) - window.strides[axis] + window.kernel[axis] - size, 0);
    window.pads_before[axis] = total / 2;
    window.pads_after[axis] = total - total / 2;
  }
  return window;
}

Tensor gpu_matmul(const std::string& vendor, const Tensor& a, const Tensor& b, bool transa, bool transb,
                  const std::string& name) {
  return from_primitive(name, {a, b}, [=](Values v) { return ops::gpu_matmul(vendor, v[0], v[1], transa, transb); });
}

Tensor gpu_conv2d(const std::string& vendor, const Tensor& data, const Tensor& weight, const graph::Window& window,
                  const std::string& name) {
  return from_primitive(name, {data, weight}, [=](Values v) { return ops::gpu_conv2d(vendor, v[0], v[1], window); });
}

}  // namespace

Expr call_extern(const std::string& symbol, const std::vector<std::variant<Tensor, Expr>>& arguments,
                 const std::string& library) {
  if (symbol.empty()) throw UserError("call_extern needs the name of a C function");
  Expression call{.kind = Kind::call, .dtype = int64, .name = symbol, .library = library};
  for (const auto& argument : arguments) {
    const auto* tensor = std::get_if<Tensor>(&argument);
    call.operands.push_back(tensor ? make({.kind = Kind::address, .dtype = int64, .tensor = *tensor})
                                   : checked_argument(symbol, std::get<Expr>(argument)));
  }
  return make(std::move(call));
}

Tensor extern_(const std::vector<Expr>& shape, const std::vector<Tensor>& inputs,
               const std::function<std::vector<Expr>(const std::vector<Tensor>&, const Tensor&)>& calls, Dtype dtype,
               const std::string& name) {
  const Tensor result = placeholder(shape, dtype, name);
  const std::vector<Expr> body = calls(inputs, result);
  bool passes_result = false;
  Shape sizes;
  for (const Expr& call : body) {
    if (call->kind != Kind::call) throw UserError("'{}' must be made of call_extern, not {}", name, call.str());
    for_each_part(call, [&](const Expression& part, bool /*is_conditional*/) { sizes.push_back(part.index); });
    for (const Expr& argument : call->operands) {
      passes_result |= argument->tensor == result;
      if (!argument->tensor || argument->tensor == result || std::ranges::count(inputs, *argument->tensor) > 0)
        continue;
      throw UserError("'{}' passes '{}' to '{}'; list it among the inputs", name, argument->tensor->name(), call->name);
    }
  }
  if (!passes_result) throw UserError("nothing would fill '{}'; pass it to a call_extern", name);

  const auto build = [=](graph::Graph& graph, Values values) {
    graph::RoutineBuilder builder(graph, body[0]->name, {internal(result.dtype()), result->shape});
    const auto generate = [&](const Expr& argument) {
      if (!argument->tensor) return generate_argument(builder, argument);
      return argument->tensor == result
                 ? builder.result()
                 : builder.input(values[std::ranges::find(inputs, *argument->tensor) - inputs.begin()]);
    };
    for (const Expr& call : body) {
      std::vector<loop::PrimExpr> arguments;
      std::ranges::transform(call->operands, std::back_inserter(arguments), generate);
      builder.let(loop::call_through(builder.import({call->library, call->name, ""}), arguments));
    }
    return builder.add_node();
  };
  return Tensor(std::make_shared<const Operation>(Operation{.name = name,
                                                            .dtype = dtype,
                                                            .shape = result->shape,
                                                            .inputs = inputs,
                                                            .external = build,
                                                            .passed_sizes = sizes}));
}

}  // namespace te

te::Tensor contrib::cblas::matmul(const te::Tensor& a, const te::Tensor& b, bool transa, bool transb,
                                  const std::string& name) {
  return te::from_primitive(name, {a, b}, [=](te::Values v) { return ops::cblas_matmul(v[0], v[1], transa, transb); });
}

te::Tensor contrib::dnnl::conv2d(const te::Tensor& data, const te::Tensor& weight, const std::string& padding,
                                 const Extents& stride, const std::string& name) {
  const graph::Window window = te::window_for(data, weight, padding, stride);
  return te::from_primitive(name, {data, weight}, [=](te::Values v) { return ops::dnnl_conv2d(v[0], v[1], window); });
}

te::Tensor contrib::cublas::matmul(const te::Tensor& a, const te::Tensor& b, bool transa, bool transb,
                                   const std::string& name) {
  return te::gpu_matmul("cublas", a, b, transa, transb, name);
}

te::Tensor contrib::clblast::matmul(const te::Tensor& a, const te::Tensor& b, bool transa, bool transb,
                                    const std::string& name) {
  return te::gpu_matmul("clblast", a, b, transa, transb, name);
}

te::Tensor contrib::mps::matmul(const te::Tensor& a, const te::Tensor& b, bool transa, bool transb,
                                const std::string& name) {
  return te::gpu_matmul("mps", a, b, transa, transb, name);
}

te::Tensor contrib::cudnn::conv2d(const te::Tensor& data, const te::Tensor& weight, const std::string& padding,
                                  const Extents& stride, const std::string& name) {
  return te::gpu_conv2d("cudnn", data, weight, te::window_for(data, weight, padding, stride), name);
}

te::Tensor contrib::clblast::conv2d(const te::Tensor& data, const te::Tensor& weight, const std::string& padding,
                                    const Extents& stride, const std::string& name) {
  return te::gpu_conv2d("clblast", data, weight, te::window_for(data, weight, padding, stride), name);
}

te::Tensor contrib::mps::conv2d(const te::Tensor& data, const te::Tensor& weight, const std::string& padding,
                                const Extents& stride, const std::string& name) {
  return te::gpu_conv2d("mps", data, weight, te::window_for(data, weight, padding, stride), name);
}

}  // namespace planish
