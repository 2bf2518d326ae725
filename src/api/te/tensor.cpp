#include "api/te/expression.h"

namespace planish {

std::vector<te::Axis> detail::Operation::all_axes() const {
  std::vector<te::Axis> all = axes;
  all.insert(all.end(), reduce_axes.begin(), reduce_axes.end());
  return all;
}

te::LoopExtents detail::Operation::loop_extents() const {
  te::LoopExtents extents;
  for (const te::Axis& axis : all_axes()) extents.emplace(symbol_of(axis), axis.loop().extent);
  return extents;
}

namespace te {

const std::string& Tensor::name() const { return operation_->name; }
Dtype Tensor::dtype() const { return operation_->dtype; }
const std::vector<Axis>& Tensor::axis() const { return operation_->axes; }
const std::vector<Axis>& Tensor::reduce_axis() const { return operation_->reduce_axes; }

std::vector<Expr> Tensor::shape() const {
  std::vector<Expr> sizes;
  std::ranges::transform(operation_->shape, std::back_inserter(sizes), from_index);
  return sizes;
}

Expr Tensor::at(const std::vector<Expr>& indices) const {
  if (indices.size() != operation_->shape.size())
    throw UserError("'{}' takes {} indices, not {}", name(), operation_->shape.size(), indices.size());
  if (dtype() == complex64) throw UserError("'{}' is complex64, which only call_extern can take", name());
  Expression read{.kind = Kind::read, .dtype = dtype(), .tensor = *this};
  for (const Expr& index : indices) {
    if (!is_integer(index.dtype()))
      throw UserError("'{}' is indexed by {}, which is {}; use floor division or a cast", name(), index.str(),
                      name_of(index.dtype()));
    read.operands.push_back(index->kind == Kind::index ? index : cast(index, int64));
  }
  return make(std::move(read));
}

Tensor placeholder(const std::vector<Expr>& shape, Dtype dtype, const std::string& name) {
  return Tensor(std::make_shared<const Operation>(Operation{name, dtype, to_shape(shape, name)}));
}

Tensor compute_indexed(const std::vector<Expr>& shape, const std::function<Expr(const std::vector<Expr>&)>& element,
                       const std::string& name, const std::vector<std::string>& axis_names) {
  Operation operation{.name = name, .shape = to_shape(shape, name)};
  for (std::size_t i = 0; i < shape.size(); ++i) {
    operation.axes.push_back(
        make_axis(i < axis_names.size() ? axis_names[i] : fmt::format("i{}", i), operation.shape[i], false));
  }
  const Expr body = element({operation.axes.begin(), operation.axes.end()});
  operation.dtype = body.dtype();
  operation.term = body->kind == Kind::reduction ? body->operands[0] : cast(body, body.dtype());
  operation.reduce_axes = body->axes;
  if (body->kind == Kind::reduction) operation.reduction = body->name;

  const LoopExtents own_axes = operation.loop_extents();
  for_each_part(*operation.term, [&](const Expression& part, bool /*is_conditional*/) {
    if (part.kind == Kind::reduction)
      throw UserError("'{}': a {} must be the whole body; give it a compute of its own, and read that", name,
                      part.name);
    if (part.kind == Kind::call) throw UserError("'{}': only extern can call '{}'", name, part.name);
    std::set<std::string> symbols;
    part.index.collect_symbols(symbols);
    for (const std::string& symbol : symbols) {
      if (is_size(Dim::symbol(symbol)) || own_axes.contains(symbol)) continue;
      throw UserError("'{}' uses the axis '{}', which is neither one of its own nor one that it reduces over", name,
                      from_index(Dim::symbol(symbol)).str());
    }
    if (part.tensor && std::ranges::count(operation.inputs, *part.tensor) == 0)
      operation.inputs.push_back(*part.tensor);
  });
  return Tensor(std::make_shared<const Operation>(std::move(operation)));
}

}  // namespace te
}  // namespace planish
