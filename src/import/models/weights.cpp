#include "import/models/weights.h"

#include "import/models/rows.h"
#include "io/tensors/conversion.h"
#include "ir/graph/arithmetic.h"
#include "ir/graph/stored_weights.h"
#include "ir/layers/activations.h"
#include "ir/layers/mlp.h"
#include "ir/layers/norms.h"

namespace planish::importer::models {

using graph::Value;
using io::LazyTensor;

LinearWeights LinearWeights::rows(const Extents& order) const {
  return {with_rows(weight, order), bias ? std::optional(with_rows(*bias, order)) : std::nullopt};
}

Weights::Weights(graph::Graph& graph, const TensorNames& names, Hyperparameters& model)
    : graph_(graph), model_(model), names_(names) {
  for (const LazyTensor& tensor : model.file.tensors()) {
    if (tensor.name().ends_with(".bias")) record_->biased.insert(stem_of(tensor.name()));
  }
}

const LazyTensor& Weights::find(const std::string& name, const Extents& shape) const {
  record_->used.insert(prefix_ + name);
  return names_.at(model_.file, prefix_ + name, shape);
}

void Weights::refuse_unused() const {
  for (const LazyTensor& tensor : model_.file.tensors()) {
    if (record_->used.contains(tensor.name()) || (model_.rotated > 0 && holds_rope_factors(tensor.name()))) continue;
    names_.refuse(model_.file, tensor.name(), io::Cause::unknown_tensor,
                  fmt::format("a {} model of {} layers has no use for it", model_.family.architecture, model_.layers));
  }
}

Value Weights::parameter(const LazyTensor& tensor) const {
  graph_.label = tensor.name().substr(0, tensor.name().rfind('.'));
  return ops::parameter(graph_, tensor.name(), tensor.dtype(), tensor.shape(),
                        [tensor] { return read_through(tensor); });
}

Value Weights::stored(const std::string& name, const Extents& shape) const {
  return parameter(find(name + ".weight", shape));
}

Value Weights::floats(const std::string& name, const Extents& shape) const {
  return parameter(io::cast(find(name + ".weight", shape), ElementType::f32, model_.file.name));
}

std::optional<LazyTensor> Weights::bias(const std::string& name, std::int64_t length) const {
  if (!record_->biased.contains(name) && !lists(model_.family.biases, name)) return std::nullopt;
  return io::cast(find(name + ".bias", {length}), ElementType::f32, model_.file.name);
}

LinearWeights Weights::linear(const std::string& name, std::int64_t outputs, std::int64_t inputs) const {
  return {find(name + ".weight", {outputs, inputs}), bias(name, outputs)};
}

Value Weights::apply(const LinearWeights& layer, Value x) const {
  x = ops::matmul(x, ops::StoredWeights{parameter(layer.weight)});
  return layer.bias ? x + parameter(*layer.bias) : x;
}

Value Weights::rms_norm(Value x, const std::string& name) const {
  return layers::rms_norm(x, floats(name, {x.dim(-1).constant()}), model_.epsilon);
}

Value Weights::layer_norm(Value x, const std::string& name) const {
  const Value gains = floats(name, {x.dim(-1).constant()});
  const std::optional<LazyTensor> biases = bias(name, x.dim(-1).constant());
  return layers::layer_norm(x, gains, biases ? parameter(*biases) : Value(), model_.epsilon);
}

Value Weights::activate(Value x) const {
  const std::string& name = model_.activation;
  if (name == "silu") return layers::silu(x);
  if (name == "relu") return ops::relu(x);
  if (name == "gelu" || name == "gelu_tanh") return layers::gelu(x, name == "gelu_tanh");
  throw io::bad_file(io::Cause::unsupported, {model_.file.name},
                     "unknown activation '{}'; expected silu, relu, gelu or gelu_tanh", name);
}

Value Weights::mlp(Value x) const {
  const Value hidden = activate(apply(linear("ffn_up", model_.hidden, model_.width), x));
  return apply(linear("ffn_down", model_.width, model_.hidden), hidden);
}

Value Weights::gated_mlp(Value x) const {
  const LinearWeights up = linear("ffn_up", model_.hidden, model_.width);
  return gated_mlp(x, linear("ffn_gate", model_.hidden, model_.width), up);
}

Value Weights::gated_mlp(Value x, const LinearWeights& gate, const LinearWeights& up) const {
  const LinearWeights down = linear("ffn_down", model_.width, model_.hidden);
  const auto with = [this](const LinearWeights& layer) { return [this, layer](Value y) { return apply(layer, y); }; };
  return layers::gated_mlp(x, with(gate), with(up), with(down), [this](Value y) { return activate(y); });
}

}  // namespace planish::importer::models
