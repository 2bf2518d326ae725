#include "import/models/weights.h"

#include "base/text.h"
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
  const auto moved = [&](const std::optional<LazyTensor>& vector) {
    return vector ? std::optional(with_rows(*vector, order)) : std::nullopt;
  };
  return {with_rows(weight, order), moved(bias), moved(scales), terms.rows(order)};
}

LinearWeights LinearWeights::part(const std::string& stem, const Extents& order) const {
  const LinearWeights moved = rows(order);
  const auto renamed = [&](const std::optional<LazyTensor>& vector) {
    return vector ? std::optional(with_stem(*vector, stem)) : std::nullopt;
  };
  return {with_stem(moved.weight, stem), renamed(moved.bias), renamed(moved.scales), moved.terms};
}

Weights::Weights(graph::Graph& graph, const TensorNames& names, Hyperparameters& model)
    : graph_(graph), model_(model), names_(names) {
  for (const LazyTensor& tensor : model.file.tensors()) {
    if (tensor.name().ends_with(".bias")) record_->biased.insert(stem_of(tensor.name()));
  }
}

Weights::Weights(Weights parent, std::int64_t index) : Weights(std::move(parent)) {
  prefix_ = fmt::format("blk.{}.", index);
  index_ = index;
}

void Weights::pass_over(const std::string& name) const {
  for (const char* kind : {".weight", ".bias", ".scale", ".input_scale"}) record_->used.insert(prefix_ + name + kind);
  for (const std::string_view kind : {kInputOrder, kLoraA, kLoraB, kDoraScale})
    record_->used.insert(prefix_ + name + std::string(kind));
}

const LazyTensor& Weights::find(const std::string& name, const Extents& shape) const {
  record_->used.insert(prefix_ + name);
  return names_.at(model_.file, prefix_ + name, shape);
}

void Weights::refuse_unused() const {
  for (const LazyTensor& tensor : model_.file.tensors()) {
    if (record_->used.contains(tensor.name()) || (model_.rotated > 0 && holds_rope_factors(tensor.name()))) continue;
    const std::int64_t layer = layer_of(tensor.name());
    if (layer >= model_.layers && layer < model_.layers + model_.predicting_layers) continue;
    names_.refuse(model_.file, tensor.name(), io::Cause::unknown_tensor,
                  fmt::format("a {} model of {} layers has no use for it", model_.family.architecture, model_.layers));
  }
}

Value Weights::parameter(const LazyTensor& tensor) const {
  graph_.label = (layer_of(tensor.name()) < 0 ? "" : prefix_) + stem_of(tensor.name());
  return ops::parameter(graph_, tensor.name(), tensor.dtype(), tensor.shape(),
                        [tensor] { return read_through(tensor); });
}

Value Weights::stored(const std::string& name, const Extents& shape) const {
  return parameter(find(name + ".weight", shape));
}

Value Weights::floats(const std::string& name, const Extents& shape, const std::string& kind) const {
  return parameter(io::cast(find(name + kind, shape), ElementType::f32, model_.file.name));
}

std::optional<LazyTensor> Weights::bias(const std::string& name, const Extents& shape) const {
  if (!record_->biased.contains(name) && !lists(model_.family.biases, name)) return std::nullopt;
  return io::cast(find(name + ".bias", shape), ElementType::f32, model_.file.name);
}

std::optional<LazyTensor> Weights::scale(const std::string& name, std::int64_t count) const {
  // An input's scale is for kernels that round activations to the weights' own type.
  record_->used.insert(prefix_ + name + ".input_scale");
  if (!model_.file.find(prefix_ + name + ".scale")) return std::nullopt;
  return io::cast(find(name + ".scale", {count}), ElementType::f32, model_.file.name);
}

MatrixTerms Weights::terms(const std::string& name, const Extents& shape) const {
  MatrixTerms found = MatrixTerms::find(model_.file, prefix_ + name, shape);
  for (const std::string& term : found.names()) record_->used.insert(term);
  return found;
}

LinearWeights Weights::linear(const std::string& name, std::int64_t outputs, std::int64_t inputs) const {
  LinearWeights layer{find(name + ".weight", {outputs, inputs}), bias(name, {outputs})};
  if (const std::optional<LazyTensor> factor = scale(name, 1))
    layer.scales = with_rows(*factor, Extents(outputs, 0)).renamed(prefix_ + name + ".row_scales");
  layer.terms = terms(name, {outputs, inputs});
  return layer;
}

Value Weights::apply(const LinearWeights& layer, Value x) const {
  const Value inputs = layer.terms.ordered(x, loader());
  Value y = ops::matmul(inputs, ops::StoredWeights{parameter(layer.weight)});
  if (layer.scales) y = y * parameter(*layer.scales);
  y = layer.terms.adapted(y, x, loader());
  return layer.bias ? y + parameter(*layer.bias) : y;
}

std::vector<Value> Weights::apply_each(const std::vector<LinearWeights>& parts, Value x) const {
  // A stack must not be taken for its first part. `graph::make_names_distinct` sees to that for queries and keys.
  const auto stacked_if_any = [](const std::vector<LazyTensor>& tensors) -> std::optional<LazyTensor> {
    if (tensors.empty()) return std::nullopt;
    const auto stem = [](const LazyTensor& tensor) { return stem_of(tensor.name()); };
    if (lists("attn_q attn_k", stem(tensors[0]))) return stacked(tensors);
    return with_stem(stacked(tensors), join(tensors, "+", stem));
  };
  std::vector<Value> results;
  while (results.size() < parts.size()) {
    const LinearWeights& first = parts[results.size()];
    if (!first.terms.empty()) {
      results.push_back(apply(first, x));
      continue;
    }
    std::vector<LazyTensor> weights;
    std::vector<LazyTensor> biases;
    std::vector<LazyTensor> scales;
    for (const LinearWeights& part : std::span(parts).subspan(results.size())) {
      if (part.weight.dtype() != first.weight.dtype() || part.bias.has_value() != first.bias.has_value() ||
          part.scales.has_value() != first.scales.has_value() || !part.terms.empty())
        break;
      weights.push_back(part.weight);
      if (part.bias) biases.push_back(*part.bias);
      if (part.scales) scales.push_back(*part.scales);
    }
    const Value all =
        apply({stacked_if_any(weights).value_or(first.weight), stacked_if_any(biases), stacked_if_any(scales)}, x);
    std::int64_t start = 0;
    for (const LazyTensor& weight : weights) {
      results.push_back(ops::slice(all, 1, start, weight.shape()[0]));
      start += weight.shape()[0];
    }
  }
  return results;
}

Value Weights::rms_norm(Value x, const std::string& name) const {
  return layers::rms_norm(x, floats(name, {x.dim(-1).constant()}), model_.epsilon);
}

Value Weights::layer_norm(Value x, const std::string& name) const {
  const Value gains = floats(name, {x.dim(-1).constant()});
  const std::optional<LazyTensor> biases = bias(name, {x.dim(-1).constant()});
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
  x = activate(apply(linear("ffn_up", hidden(), model_.width), x));
  return apply(linear("ffn_down", model_.width, hidden()), x);
}

Value Weights::gated_mlp(Value x) const {
  const LinearWeights up = linear("ffn_up", hidden(), model_.width);
  return gated_mlp(x, linear("ffn_gate", hidden(), model_.width), up);
}

Value Weights::gated_mlp(Value x, const LinearWeights& gate, const LinearWeights& up) const {
  return gated_mlp(x, gate, up, linear("ffn_down", model_.width, hidden()));
}

Value Weights::gated_mlp(Value x, const LinearWeights& gate, const LinearWeights& up, const LinearWeights& down) const {
  const auto with = [this](const LinearWeights& layer) { return [this, layer](Value y) { return apply(layer, y); }; };
  return layers::gated_mlp(x, with(gate), with(up), with(down), [this](Value y) { return activate(y); });
}

Value Weights::shared_expert(Value x, std::int64_t length) const {
  const LinearWeights gate = linear("ffn_gate_shexp", length, model_.width);
  const LinearWeights up = linear("ffn_up_shexp", length, model_.width);
  return gated_mlp(x, gate, up, linear("ffn_down_shexp", model_.width, length));
}

Value Weights::router_logits(Value x) const {
  const LazyTensor& matrix = find("ffn_gate_inp.weight", {model_.experts, model_.width});
  return apply({io::cast(matrix, ElementType::f32, model_.file.name), bias("ffn_gate_inp", {model_.experts})}, x);
}

layers::UnaryLayer Weights::expert_projection(const layers::ExpertRouting& routing, const LinearWeights& layer) const {
  return [this, routing, layer](Value x) {
    const Value biases = layer.bias ? parameter(*layer.bias) : Value();
    const Value matrices = parameter(layer.weight);
    if (!layer.scales && layer.terms.empty()) return layers::expert_projection(routing, matrices, biases)(x);
    Value y = layers::expert_projection(routing, matrices)(layer.terms.ordered(x, loader(), routing.experts));
    if (layer.scales) y = y * ops::with_axis(ops::gather(parameter(*layer.scales), routing.experts), 2);
    y = layer.terms.adapted(y, x, loader(), routing.experts);
    return biases ? y + ops::gather(biases, routing.experts) : y;
  };
}

ExpertLayers Weights::expert_layers(const layers::ExpertRouting& routing) const {
  const std::int64_t count = model_.experts;
  const std::int64_t length = model_.expert_hidden;
  const auto stack = [&](const std::string& name, std::int64_t outputs, std::int64_t inputs) {
    return LinearWeights{find(name + ".weight", {count, outputs, inputs}), bias(name, {count, outputs}),
                         scale(name, count), terms(name, {count, outputs, inputs})};
  };
  const auto gate_or_up = [&](const std::string& name, std::int64_t first_row) {
    if (!has("ffn_gate_up_exps")) return stack(name, length, model_.width);
    LinearWeights layer = stack("ffn_gate_up_exps", 2 * length, model_.width);
    layer.weight = with_stem(with_expert_rows(layer.weight, row_range(first_row, length)), name);
    if (!layer.terms.empty())
      names_.refuse(model_.file, layer.terms.names()[0], io::Cause::unknown_tensor, "the model has no use for it");
    if (layer.bias) layer.bias = with_stem(with_expert_rows(*layer.bias, row_range(first_row, length)), name);
    return layer;
  };
  return {expert_projection(routing, gate_or_up("ffn_gate_exps", 0)),
          expert_projection(routing, gate_or_up("ffn_up_exps", length)),
          expert_projection(routing, stack("ffn_down_exps", model_.width, length))};
}

Value Weights::experts(Value x, const layers::ExpertRouting& routing) const {
  const ExpertLayers chosen = expert_layers(routing);
  return layers::mix_experts(x, routing, [&](Value copies) {
    return layers::gated_mlp(copies, chosen.gate, chosen.up, chosen.down, [this](Value y) { return activate(y); });
  });
}

Value Weights::experts(Value x, bool renormalize) const {
  return experts(x, layers::route_top_k(router_logits(x), model_.experts_used, renormalize));
}

}  // namespace planish::importer::models
