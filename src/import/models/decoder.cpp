#include "import/models/decoder.h"

#include <array>
#include <bit>
#include <cmath>

#include "base/text.h"
#include "import/models/rows.h"
#include "import/models/words.h"
#include "io/tensors/conversion.h"
#include "ir/graph/arithmetic.h"
#include "ir/graph/control.h"
#include "ir/graph/language.h"
#include "ir/graph/stored_weights.h"

namespace planish::importer::models {
namespace {

using graph::Value;
using io::LazyTensor;

/// A matrix, [outputs, inputs], and its bias if it has one.
struct Linear {
  LazyTensor weight;
  std::optional<LazyTensor> bias;

  std::int64_t outputs() const { return weight.shape()[0]; }
  Linear rows(const Extents& order) const {
    return {with_rows(weight, order), bias ? std::optional(with_rows(*bias, order)) : std::nullopt};
  }
};

class Decoder {
 public:
  Decoder(const io::TensorFile& file, const TensorNames& names, const Hyperparameters& model)
      : file_(file), names_(names), model_(model), kind_(model.architecture) {
    for (const LazyTensor& tensor : file.tensors()) {
      if (tensor.name().ends_with(".bias")) biased_.insert(stem_of(tensor.name()));
    }
  }

  graph::GraphPtr build() {
    const Value tokens = graph_->add_input("tokens", {DType::i64, {Dim::symbol("tokens")}});
    const Value wanted = graph_->add_input("logits_at", {DType::i64, {Dim::symbol("wanted")}});
    const Dim past = ops::past_length(*graph_);
    graph_->require_at_most(past + tokens.dim(0), model_.context,
                            fmt::format("the context holds {} tokens, those of earlier runs included", model_.context));
    check_range(tokens, model_.vocabulary,
                fmt::format("a token is not in the vocabulary; expected 0 to {}", model_.vocabulary - 1));
    check_range(wanted, tokens.dim(0), "logits_at has a position that is not among this run's tokens");
    length_ = past + tokens.dim(0);
    if (!model_.rotation.long_frequencies.empty()) check_one_rotation(tokens.dim(0));
    positions_ = ops::iota(*graph_, tokens.dim(0)) + ops::size_as(*graph_, past);
    const Value table = parameter(find("token_embd.weight", {model_.vocabulary, model_.width}));
    Value x = embed(table, tokens);
    for (std::int64_t layer = 0; layer < model_.layers; ++layer) {
      prefix_ = fmt::format("blk.{}.", layer);
      x = block(x, layer, layer + 1 == model_.layers ? wanted : Value());
    }
    prefix_.clear();
    x = norm(x, "output_norm");
    graph_->label = "output";
    Value logits = ops::matmul(
        x, ops::StoredWeights{has("output.weight") ? parameter(find("output.weight", {model_.vocabulary, model_.width}))
                                                   : table});
    if (const std::optional<LazyTensor> bias = bias_of("output", model_.vocabulary)) logits = logits + parameter(*bias);
    graph_->add_output("logits",
                       model_.logit_limit > 0 ? ops::tanh(logits / model_.logit_limit) * model_.logit_limit : logits);
    refuse_unused();
    return std::move(graph_);
  }

 private:
  bool has(const std::string& name) const { return file_.find(prefix_ + name) != nullptr; }

  const LazyTensor& find(const std::string& name, const Extents& shape) {
    const LazyTensor& tensor = names_.at(file_, prefix_ + name, shape);
    used_.insert(tensor.name());
    return tensor;
  }

  /// A tensor that nothing reads belongs to a variant of the architecture, whose answers would be wrong without it.
  void refuse_unused() const {
    for (const LazyTensor& tensor : file_.tensors()) {
      if (used_.contains(tensor.name()) || (kind_.pairing != Pairing::none && holds_rope_factors(tensor.name())))
        continue;
      names_.refuse(file_, tensor.name(), io::Cause::unknown_tensor,
                    fmt::format("a {} model of {} layers has no use for it", kind_.name, model_.layers));
    }
  }

  void check_range(Value indices, const Dim& end, const std::string& message) {
    graph_->label = "inputs";
    ops::check(ops::less(-1, indices) & ops::less(indices, ops::size_as(*graph_, end)), message);
  }

  Value is_stretched(const Rotation& rotation) {
    return ops::less(static_cast<double>(rotation.longest_unstretched), ops::size_as(*graph_, length_));
  }

  /// Every layer's cache depends on which of LongRoPE's factors were used, so a run must use those of the runs before
  /// it. A cache of its own records the choice for each position, and attention with equal scores averages the record.
  void check_one_rotation(const Dim& count) {
    graph_->label = "rope_factors";
    const Value choice = ops::cast(is_stretched(model_.rotation), DType::f32);
    const Value zeros = ops::filled(*graph_, DType::f32, {count, 1, 2}, 0);
    const Value flags = ops::cast(ops::equal(ops::cast(ops::iota(*graph_, 2), DType::f32), choice), DType::f32);
    const Value shares = ops::cached_attention(zeros, zeros, zeros + flags, {});
    ops::check(
        ops::equal(shares * (1 - flags), 0),
        fmt::format("LongRoPE turns a sequence of more than {} tokens by other factors than a shorter one, and the "
                    "cache holds the other kind; truncate the state to 0, and give the sequence in one run",
                    model_.rotation.longest_unstretched));
  }

  Value parameter(const LazyTensor& tensor) {
    graph_->label = tensor.name().substr(0, tensor.name().rfind('.'));
    return ops::parameter(*graph_, tensor.name(), tensor.dtype(), tensor.shape(),
                          [tensor] { return read_through(tensor); });
  }

  Value floats(const LazyTensor& tensor) { return parameter(io::cast(tensor, DType::f32, file_.name)); }

  /// A bias that one layer has, every layer needs.
  std::optional<LazyTensor> bias_of(const std::string& name, std::int64_t length) {
    if (!biased_.contains(name) && !lists(kind_.needed_biases, name)) return std::nullopt;
    return io::cast(find(name + ".bias", {length}), DType::f32, file_.name);
  }

  Linear linear(const std::string& name, std::int64_t outputs, std::int64_t inputs) {
    return {find(name + ".weight", {outputs, inputs}), bias_of(name, outputs)};
  }

  Value apply(const Linear& layer, Value x) {
    x = ops::matmul(x, ops::StoredWeights{parameter(layer.weight)});
    return layer.bias ? x + parameter(*layer.bias) : x;
  }

  Value norm(Value x, const std::string& name) {
    const Extents shape{x.dim(-1).constant()};
    const Value gain = floats(find(name + ".weight", shape));
    x = ops::normalized(x, {x.rank() - 1}, model_.epsilon, kind_.centres) * gain;
    const std::optional<LazyTensor> bias = kind_.centres ? bias_of(name, shape[0]) : std::nullopt;
    return bias ? x + parameter(*bias) : x;
  }

  Value embed(Value table, Value tokens) {
    Value x = ops::gather(ops::StoredWeights{table}, tokens) * (kind_.is_gemma ? std::sqrt(model_.width) : 1);
    if (kind_.learns_positions) {
      const Extents& shape = names_.at(file_, "position_embd.weight").shape();
      const std::int64_t rows = std::max(shape.empty() ? 0 : shape[0], model_.context);
      x = x +
          ops::gather(ops::StoredWeights{parameter(find("position_embd.weight", {rows, model_.width}))}, positions_);
    }
    return kind_.name == "bloom" ? norm(x, "token_embd_norm") : x;
  }

  /// Neighbours that turn together are made halves, whose vectors are whole. Scores do not depend on the order.
  std::array<Linear, 3> attention_inputs() {
    const std::int64_t queries = model_.heads * model_.key_length;
    const std::int64_t keys = model_.key_heads * model_.key_length;
    const std::int64_t values = model_.key_heads * model_.value_length;
    const auto in_halves = [&](const Linear& layer) {
      if (kind_.pairing != Pairing::neighbours) return layer;
      return layer.rows(
          neighbours_to_halves(layer.outputs(), model_.key_length, 2 * std::ssize(model_.rotation.frequencies)));
    };
    if (!has("attn_qkv.weight") && (!kind_.fuses_inputs || has("attn_q.weight"))) {
      return {in_halves(linear("attn_q", queries, model_.width)), in_halves(linear("attn_k", keys, model_.width)),
              linear("attn_v", values, model_.width)};
    }
    const Linear all = linear("attn_qkv", queries + keys + values, model_.width);
    return {in_halves(all.rows(row_range(0, queries))), in_halves(all.rows(row_range(queries, keys))),
            all.rows(row_range(queries + keys, values))};
  }

  /// Neighbours of one type become one product.
  std::vector<Value> apply_together(std::span<const Linear> layers, Value x) {
    std::vector<Value> results;
    while (results.size() < layers.size()) {
      const Linear& first = layers[results.size()];
      std::vector<LazyTensor> weights;
      std::vector<LazyTensor> biases;
      for (const Linear& layer : layers.subspan(results.size())) {
        if (layer.weight.dtype() != first.weight.dtype() || layer.bias.has_value() != first.bias.has_value()) break;
        weights.push_back(layer.weight);
        if (layer.bias) biases.push_back(*layer.bias);
      }
      Value all = apply({stacked(weights), biases.empty() ? std::nullopt : std::optional(stacked(biases))}, x);
      if (model_.projection_limit > 0) all = ops::clamp(all, -model_.projection_limit, model_.projection_limit);
      std::int64_t start = 0;
      for (const LazyTensor& weight : weights) {
        results.push_back(ops::slice(all, 1, start, weight.shape()[0]));
        start += weight.shape()[0];
      }
    }
    return results;
  }

  /// Where scaling depends on the length of the sequence, that is its length at the end of this run.
  Value frequencies_of(const Rotation& rotation) {
    const auto constant = [&](const std::vector<float>& values) {
      return ops::constant(*graph_, Tensor::of(DType::f32, {std::ssize(values)}, values));
    };
    const Value usual = constant(rotation.frequencies);
    if (rotation.longest_unstretched == 0) return usual;
    if (!rotation.long_frequencies.empty())
      return ops::select(is_stretched(rotation), constant(rotation.long_frequencies), usual);
    // The base grows so that the slowest pair is stretched by `stretch`, and the fastest not at all.
    const std::int64_t longest = rotation.longest_unstretched;
    const Value stretch = ops::size_as(*graph_, max(length_ - longest, 0), DType::f32) *
                              (rotation.dynamic_factor / static_cast<double>(longest)) +
                          1;
    const std::int64_t pairs = std::ssize(rotation.frequencies);
    const Value shares =
        ops::cast(ops::iota(*graph_, pairs), DType::f32) / static_cast<double>(std::max<std::int64_t>(pairs - 1, 1));
    return usual / ops::pow(stretch, shares);
  }

  /// The cosines and the signed sines, [positions, 1, 2, pairs].
  std::pair<Value, Value> turns(const Rotation& rotation) {
    const auto [known, is_new] = turns_.try_emplace(&rotation);
    if (!is_new) return known->second;
    const Value frequencies = frequencies_of(rotation);
    const Value angles = ops::along(ops::cast(positions_, DType::f32), 0, 4) * frequencies;
    const Value signs = ops::constant(*graph_, Tensor::of<float>(DType::f32, {2, 1}, {-1, 1}));
    return known->second = {ops::math("cos", {angles}) * rotation.magnitude,
                            ops::math("sin", {angles}) * rotation.magnitude * signs};
  }

  Value rotate(Value x, const Rotation& rotation) {
    const std::int64_t pairs = std::ssize(rotation.frequencies);
    if (pairs == 0) return x;
    const auto [cosines, sines] = turns(rotation);
    const Value halves = ops::reshape(ops::slice(x, 2, 0, 2 * pairs), {x.dim(0), x.dim(1), 2, pairs});
    const Value turned =
        ops::reshape(halves * cosines + ops::reverse(halves, 2) * sines, {x.dim(0), x.dim(1), 2 * pairs});
    return x.dim(2) == 2 * pairs ? turned : ops::concat({turned, ops::slice(x, 2, 2 * pairs, x.dim(2) - 2 * pairs)}, 2);
  }

  /// Where the count of heads is no power of two, the extra heads take slopes between the others'.
  Value alibi_slopes() {
    if (model_.alibi_bias <= 0) return {};
    const auto regular = static_cast<std::int64_t>(std::bit_floor(static_cast<std::uint64_t>(model_.heads)));
    std::vector<float> slopes;
    for (std::int64_t head = 0; head < model_.heads; ++head) {
      const double steps = head < regular ? static_cast<double>(head + 1) : static_cast<double>(head - regular) + 0.5;
      slopes.push_back(static_cast<float>(std::exp2(-model_.alibi_bias * steps / static_cast<double>(regular))));
    }
    return ops::constant(*graph_, Tensor::of(DType::f32, {model_.heads}, slopes));
  }

  Value attend(Value x, std::int64_t layer) {
    const std::array<Linear, 3> inputs = attention_inputs();
    const std::vector<Value> projected = apply_together(inputs, x);
    const std::int64_t window = model_.window_of(layer);
    const auto turned = [&](Value flat, std::int64_t heads, const char* norm_name) {
      const Value split = ops::reshape(flat, {x.dim(0), heads, model_.key_length});
      return rotate(kind_.norms_heads ? norm(split, norm_name) : split,
                    window > 0 ? model_.window_rotation : model_.rotation);
    };
    const Value queries = turned(projected[0], model_.heads, "attn_q_norm");
    const Value keys = turned(projected[1], model_.key_heads, "attn_k_norm");
    const Value values = ops::reshape(projected[2], {x.dim(0), model_.key_heads, model_.value_length});
    graph_->label = prefix_ + "attention";
    const DType cache = is_quantized(inputs[1].weight.dtype()) ? DType::f16 : DType::f32;
    const Value result = ops::cached_attention(queries, keys, values,
                                               {model_.score_scale, model_.score_limit, window, alibi_slopes(), cache});
    return ops::reshape(result, {x.dim(0), model_.heads * model_.value_length});
  }

  Value activate(Value x) const {
    if (model_.activation == "silu") return x / (ops::exp(-x) + 1);
    if (model_.activation == "relu") return ops::relu(x);
    if (model_.activation == "gelu" || model_.activation == "gelu_tanh")
      return ops::gelu(x, model_.activation != "gelu");
    throw UserError("{}: unknown activation '{}'; expected silu, relu, gelu or gelu_tanh", file_.name,
                    model_.activation);
  }

  Value feed_forward(Value x) {
    const bool is_fused = kind_.name == "phi3" && !has("ffn_gate.weight");
    const Linear up = linear("ffn_up", (is_fused ? 2 : 1) * model_.hidden, model_.width);
    Value hidden;
    if (kind_.is_gated) {
      const Value gate =
          apply(is_fused ? up.rows(row_range(0, model_.hidden)) : linear("ffn_gate", model_.hidden, model_.width), x);
      hidden = apply(is_fused ? up.rows(row_range(model_.hidden, model_.hidden)) : up, x);
      hidden = hidden * activate(gate);
    } else {
      hidden = activate(apply(up, x));
    }
    return apply(linear("ffn_down", model_.width, model_.hidden), hidden);
  }

  /// With `wanted`, only those rows go on from attention.
  Value block(Value x, std::int64_t layer, Value wanted) {
    const auto kept = [&](Value rows) { return wanted ? ops::gather(rows, wanted) : rows; };
    const Value normed = norm(x, "attn_norm");
    const bool has_two_norms = kind_.name == "falcon" && file_.find("blk.0.attn_norm_2.weight");
    const Value attended = kept(attend(has_two_norms ? norm(x, "attn_norm_2") : normed, layer));
    const Value before = kept(x);
    const Value mixed = apply(linear("attn_output", model_.width, attended.dim(1).constant()), attended);
    x = before + (kind_.is_gemma ? norm(mixed, "post_attention_norm") : mixed);
    const bool shares_norm = kind_.is_parallel && kind_.name != "gptneox";
    const Value fed = feed_forward(shares_norm ? kept(normed) : norm(kind_.is_parallel ? before : x, "ffn_norm"));
    return x + (kind_.is_gemma ? norm(fed, "post_ffw_norm") : fed);
  }

  const io::TensorFile& file_;
  const TensorNames& names_;
  const Hyperparameters& model_;
  const Architecture& kind_;
  graph::GraphPtr graph_ = std::make_unique<graph::Graph>();
  Value positions_;
  Dim length_;
  std::string prefix_;
  std::set<std::string> biased_;
  std::set<std::string> used_;
  std::map<const Rotation*, std::pair<Value, Value>> turns_;
};

}  // namespace

graph::GraphPtr build_decoder(const io::TensorFile& file, const TensorNames& names, const Hyperparameters& model) {
  return Decoder(file, names, model).build();
}

}  // namespace planish::importer::models
