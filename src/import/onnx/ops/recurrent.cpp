// Recurrences over time.
#include <array>

#include "import/onnx/ops/families.h"

namespace planish::importer::onnx {
namespace {

/// One direction of a layer, as the body of its loop sees it.
struct Cell {
  const Call& call;
  Region& region;
  int direction;
  std::vector<std::function<Value(Value)>> activations;

  Dim width() const { return call.input(2).dim(2); }
  Value gate(Value gates, int number) const { return slice(gates, gates.rank() - 1, width() * number, width()); }
  Value activate(int function, Value x) const { return activations[function](x); }
  /// The product of the state with the recurrent weights of `count` gates, from the gate `first` on.
  Value recurrent(Value state, int first, int count) const {
    const Value rows = slice(pick(call.input(2), 0, direction), 0, width() * first, width() * count);
    return matmul(state, region(swap_last_axes(rows)));
  }
  /// One gate's part of an optional input.
  Value vector(std::size_t input, int number) const {
    return call.has_input(input) ? region(gate(pick(call.input(input, 2), 0, direction), number)) : Value();
  }
};

/// One time step of a cell. `driven` is the input's term of the gates, with their biases. The first state is the
/// output.
using Transition = Values (*)(const Cell& cell, Value driven, const Values& states);

struct RecurrentLayer {
  int gates;
  int states;
  std::vector<std::string> activations;
  Transition transition;
};

Values rnn_step(const Cell& cell, Value driven, const Values& states) {
  return {cell.activate(0, driven + cell.recurrent(states[0], 0, 1))};
}

Values gru_step(const Cell& cell, Value driven, const Values& states) {
  const bool is_linear_first = cell.call.flag("linear_before_reset");
  const Value fed = cell.recurrent(states[0], 0, is_linear_first ? 3 : 2);
  const Value update = cell.activate(0, cell.gate(driven, 0) + cell.gate(fed, 0));
  const Value reset = cell.activate(0, cell.gate(driven, 1) + cell.gate(fed, 1));
  const Value kept = is_linear_first ? reset * plus_optional(cell.gate(fed, 2), cell.vector(3, 5))
                                     : cell.recurrent(reset * states[0], 2, 1);
  return {(1 - update) * cell.activate(1, cell.gate(driven, 2) + kept) + update * states[0]};
}

Values lstm_step(const Cell& cell, Value driven, const Values& states) {
  const Value gates = driven + cell.recurrent(states[0], 0, 4);
  const auto opening = [&](int number, Value memory) {
    const Value peephole = cell.vector(7, number);
    return cell.activate(0, peephole ? cell.gate(gates, number) + peephole * memory : cell.gate(gates, number));
  };
  const Value input = opening(0, states[1]);
  const Value forget = cell.call.flag("input_forget") ? 1 - input : opening(2, states[1]);
  const Value memory = forget * states[1] + input * cell.activate(1, cell.gate(gates, 3));
  return {opening(1, memory) * cell.activate(2, memory), memory};
}

/// The functions of one direction. Each takes what it needs from the lists of alphas and betas, in turn.
std::vector<std::function<Value(Value)>> activations_of(const Call& call, const RecurrentLayer& layer, int direction) {
  const std::size_t count = layer.activations.size();
  std::vector<std::string> names = layer.activations;
  names.insert(names.end(), layer.activations.begin(), layer.activations.end());
  const auto* given = call.attribute("activations", io::onnx::Attribute::Kind::strings);
  if (given && !given->strings.empty()) names = given->strings;
  if (names.size() < count * (direction + 1)) throw Unsupported("each direction needs {} activations", count);
  const double clip = call.real("clip", 0);
  if (call.has_attribute("clip") && clip <= 0)
    throw Unsupported("the attribute 'clip' is {}, but must be positive", clip);

  const std::array lists{call.reals("activation_alpha"), call.reals("activation_beta")};
  std::array<std::size_t, 2> used{};
  const auto next = [&](const std::string& parameter, double otherwise) -> double {
    const std::size_t which = parameter == "alpha" ? 0 : 1;
    return used[which] < lists[which].size() ? lists[which][used[which]++] : otherwise;
  };
  std::vector<std::function<Value(Value)>> functions;
  for (std::size_t i = 0; i < count * (direction + 1); ++i) {
    const std::function<Value(Value)> function = activation(names[i], next);
    if (i < count * direction) continue;
    // An LSTM's third activation is applied to the cell state, which `clip` does not limit.
    const double limit = i % count == 2 ? 0 : clip;
    functions.emplace_back([function, limit](Value x) { return function(limit > 0 ? clamp(x, -limit, limit) : x); });
  }
  return functions;
}

/// The input's term of the gates, for all time steps in one matrix product.
Value driven_gates(const Call& call, const RecurrentLayer& layer, Value x, int direction) {
  const Value driven = matmul(x, swap_last_axes(pick(call.input(1, 3), 0, direction)));
  if (!call.has_input(3)) return driven;
  const Dim& size = driven.dim(2);
  const Value biases = reshape(pick(call.input(3, 2), 0, direction), {2, size});
  Value recurrent = pick(biases, 0, 1);
  if (layer.transition == gru_step && call.flag("linear_before_reset"))
    recurrent = window_of(slice(recurrent, 0, 0, size / 3 * 2), 0, 0, size);
  return driven + (pick(biases, 0, 0) + recurrent);
}

/// The last states, then the output of every step. `x` is [steps, batch, features].
Values run_direction(const Call& call, const RecurrentLayer& layer, Value x, int direction, bool backwards) {
  const Shape state{x.dim(1), call.input(2, 3).dim(2)};
  Values initial;
  for (int i = 0; i < layer.states; ++i) {
    initial.push_back(call.has_input(5 + i)
                          ? reshape(pick(call.input(5 + i, 3), call.flag("layout") ? 1 : 0, direction), state)
                          : filled(call.graph(), x.dtype(), state, 0));
  }
  const Value driven = reshape(driven_gates(call, layer, x, direction), {x.dim(0), state[0], state[1] * layer.gates});
  const Value lengths = call.has_input(4) ? reshape(cast(call.input(4), ElementType::i64), {x.dim(1), 1}) : Value();
  if (lengths) check_lengths(lengths, x.dim(0));
  Values results =
      repeat(call.graph(), x.dim(0), initial, [&](Region& region, const Dim& number, const Values& states) {
        const Dim step = backwards ? x.dim(0) - 1 - number : number;
        const Cell cell{call, region, direction, activations_of(call, layer, direction)};
        Values next = layer.transition(cell, pick(region(driven), 0, step), states);
        if (!lengths) return Iteration{next, {next[0]}};
        const Value is_live = less(size_as(region.graph(), step), region(lengths));
        const Value output = select(is_live, next[0], 0);
        for (std::size_t i = 0; i < next.size(); ++i) next[i] = select(is_live, next[i], states[i]);
        return Iteration{next, {output}};
      });
  // ONNX does not say what the last state of an empty sequence is. ONNX Runtime gives zeros.
  for (int i = 0; lengths && i < layer.states; ++i) results[i] = select(equal(lengths, 0), 0, results[i]);
  if (backwards) results.back() = reverse(results.back(), 0);
  return results;
}

Importer recurrence(const RecurrentLayer& layer) {
  return in_f32([layer](const Call& call) {
    const bool batch_first = call.flag("layout");
    const Value x = batch_first ? transpose(call.input(0, 3), {1, 0, 2}) : call.input(0, 3);
    const std::string mode = call.choice("direction", {"forward", "reverse", "bidirectional"});
    const int directions = mode == "bidirectional" ? 2 : 1;
    for (const std::size_t input : {1, 2, 3, 7}) {
      if (call.has_input(input) && (input != 7 || layer.transition == lstm_step))
        call.graph().require_equal(axes_of(call.input(input), 0, 1)[0], directions,
                                   "the weights need an entry for each direction");
    }
    for (int i = 0; i < layer.states; ++i) {
      if (call.has_input(5 + i))
        call.graph().require_equal(call.input(5 + i, 3).dim(batch_first ? 1 : 0), directions,
                                   "the initial state needs an entry for each direction");
    }
    call.confirm("hidden_size", call.input(2, 3).dim(2));
    call.graph().require_equal(call.input(2, 3).dim(1), call.input(2).dim(2) * layer.gates,
                               "the weights need rows for each gate");
    std::vector<Values> parts(layer.states + 1);
    for (int direction = 0; direction < directions; ++direction) {
      const Values results = run_direction(call, layer, x, direction, mode == "reverse" || direction == 1);
      for (std::size_t i = 0; i < parts.size(); ++i) parts[i].push_back(results[i]);
    }
    const Value y = stacked(parts.back(), 1);
    Items results{batch_first ? move_axis(y, 2, 0) : y};
    for (int i = 0; i < layer.states; ++i) results.emplace_back(stacked(parts[i], batch_first ? 1 : 0));
    return results;
  });
}

/// Reshapes [batch, steps, heads * width] to [batch, steps, wanted heads, width], repeating each head as needed.
Value repeated_heads(Value x, const Dim& heads, const Dim& wanted) {
  x.graph().require_equal(wanted % heads, 0, fmt::format("{} heads cannot be shared among {}", heads, wanted));
  const Dim width = x.dim(2) / heads;
  const Value apart = reshape(cast(x, ElementType::f32), {x.dim(0), x.dim(1), heads, 1, width});
  return reshape(broadcast(apart, {wanted / heads, width}), {x.dim(0), x.dim(1), wanted, width});
}

Items linear_attention(const Call& call) {
  const std::string rule = call.choice("update_rule", {"gated_delta", "linear", "gated", "delta"});
  const std::int64_t heads = call.count_if_set("v_num_heads").value_or(call.count("kv_num_heads"));
  const std::int64_t query_heads = std::max(heads, call.count("q_num_heads"));
  const Value queries = repeated_heads(call.input(0, 3), call.count("q_num_heads"), query_heads);
  const Value keys = repeated_heads(call.input(1, 3), call.count("kv_num_heads"), heads);
  const Value values = repeated_heads(call.input(2, 3), heads, heads);
  const Value decays = rule.starts_with("gated") ? exp(repeated_heads(call.input(4, 3), heads, heads)) : Value();
  const Value rates = rule.ends_with("delta") ? with_axis(cast(call.input(5, 3), ElementType::f32), 3) : Value();
  const Shape shape{keys.dim(0), heads, keys.dim(3), values.dim(3)};
  const ElementType state_type = call.input(call.has_input(3) ? 3 : 0).dtype();
  const Value initial = call.has_input(3) ? reshape(cast(call.input(3), ElementType::f32), shape)
                                          : filled(call.graph(), ElementType::f32, shape, 0);

  const Values results =
      repeat(call.graph(), keys.dim(1), {initial}, [&](Region& region, const Dim& step, const Values& carried) {
        const auto now = [&](Value x, int new_axis) { return with_axis(pick(region(x), 1, step), new_axis); };
        Value state = decays ? carried[0] * now(decays, 3) : carried[0];
        const Value update = rates ? now(rates, 3) * (now(values, 2) - sum(state * now(keys, 3), {2})) : now(values, 2);
        state = state + now(keys, 3) * update;
        Iteration next{{state}, {grouped_matmul(now(queries, 2), state)}};
        if (call.has_output(2)) next.stacked.push_back(cast(state, state_type));
        return next;
      });
  const Value scale = attention_scale(call, keys);
  const Value y = reshape(move_axis(results[1], 0, 1) * scale, {keys.dim(0), keys.dim(1), values.dim(3) * query_heads});
  return {cast(y, call.input(0).dtype()), cast(results[0], state_type),
          call.has_output(2) ? move_axis(results[2], 0, 1) : Value()};
}

}  // namespace

Importers recurrent_importers() {
  return {
      {"GRU", recurrence({3, 1, {"Sigmoid", "Tanh"}, gru_step})},
      {"LSTM", recurrence({4, 2, {"Sigmoid", "Tanh", "Tanh"}, lstm_step})},
      {"LinearAttention", linear_attention},
      {"RNN", recurrence({1, 1, {"Tanh"}, rnn_step})},
  };
}

}  // namespace planish::importer::onnx
