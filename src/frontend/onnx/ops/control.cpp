// Branches and loops.
#include "frontend/onnx/ops/families.h"
#include "frontend/onnx/scope.h"
#include "graph/known_sizes.h"

namespace planish::frontend::onnx {
namespace {

std::optional<Extents> extents_of(const Item& item) { return item.sequence ? item.sequence->extents() : std::nullopt; }

void append(Values& values, const Values& more) { values.insert(values.end(), more.begin(), more.end()); }

void require_one_kind(const Item& a, const Item& b) {
  if (a.sequence.has_value() != b.sequence.has_value())
    throw UserError("a tensor and a sequence cannot stand for each other");
}

Items import_if(const Call& call) {
  const Value condition = as_scalar(call.input(0));
  const Dim choice = measure(condition, {0, 1});
  if (choice.is_constant())
    return call.scope().import_subgraph(call.subgraph(choice == 1 ? "then_branch" : "else_branch"), {});

  Region then(call.graph());
  Region otherwise(call.graph());
  Items first = call.scope().import_subgraph(call.subgraph("then_branch"), {}, &then);
  Items second = call.scope().import_subgraph(call.subgraph("else_branch"), {}, &otherwise);
  if (first.size() != second.size())
    throw UserError("the branches have {} and {} outputs", first.size(), second.size());
  Values first_parts;
  Values second_parts;
  for (std::size_t i = 0; i < first.size(); ++i) {
    const Value a = first[i].tensor;
    const Value b = second[i].tensor;
    // An empty optional has nothing that says its rank.
    if (a && b && first[i].present && known_sizes(first[i].present) == Shape{0})
      first[i].tensor = filled(then.graph(), b.dtype(), Shape(b.rank(), 0), 0);
    if (a && b && second[i].present && known_sizes(second[i].present) == Shape{0})
      second[i].tensor = filled(otherwise.graph(), a.dtype(), Shape(first[i].tensor.rank(), 0), 0);
    require_one_kind(first[i], second[i]);
    if (a && b && first[i].tensor.rank() != second[i].tensor.rank()) {
      throw NeedsInputs(
          fmt::format("the branches give {} and {}, whose ranks differ; pin the inputs' sizes with --shape",
                      a.type().str(), b.type().str()),
          call.scope().inputs_behind(condition), true);
    }
    append(first_parts, first[i].parts(then.graph(), first[i].present || second[i].present));
    append(second_parts, second[i].parts(otherwise.graph(), first[i].present || second[i].present));
  }
  const Values parts = branch(call.graph(), choice, then, first_parts, otherwise, second_parts);
  Items results;
  auto next = parts.begin();
  for (std::size_t i = 0; i < first.size(); ++i) {
    results.push_back(first[i].rebuilt(next, first[i].present || second[i].present,
                                       common_extents(extents_of(first[i]), extents_of(second[i]))));
  }
  return results;
}

/// From output `first` on, what a body gives is stacked.
Step step_of(const Items& outputs, std::size_t first) {
  if (outputs.size() < first) throw UserError("the body has {} outputs, but needs at least {}", outputs.size(), first);
  Step step{{outputs.begin(), outputs.begin() + static_cast<std::ptrdiff_t>(first)}};
  for (std::size_t i = first; i < outputs.size(); ++i) {
    if (!outputs[i].tensor) throw UserError("the body's output {} must be a tensor", i);
    step.stacked.push_back(outputs[i].tensor);
  }
  return step;
}

Items loop(const Call& call) {
  Dim limit = call.has_input(0) ? measure(call.input(0)) : kLargestSize;
  if (call.has_input(1)) limit *= measure(call.input(1), {0, 1});
  const Items initial(call.items().begin() + std::min<std::ptrdiff_t>(std::ssize(call.items()), 2), call.items().end());
  return repeat_items(call.graph(), limit, initial, [&](Region& region, const Dim& number, const Items& carried) {
    Items inputs{size_as(region.graph(), number), filled(region.graph(), DType::boolean, {}, 1)};
    inputs.insert(inputs.end(), carried.begin(), carried.end());
    Step step =
        step_of(call.scope().import_subgraph(call.subgraph("body"), inputs, &region, number), 1 + carried.size());
    if (call.has_input(1) || !call.has_input(0)) step.proceed = call.with(step.carried).input(0);
    step.carried.erase(step.carried.begin());
    return step;
  });
}

/// Entry `position` of an attribute that has one for each scanned tensor.
std::int64_t setting(const Call& call, const char* name, std::size_t position) {
  const Extents given = call.integers(name, {});
  return position < given.size() ? given[position] : 0;
}

Items scan_sequences(const Call& call, const Values& inputs) {
  const auto count = static_cast<std::size_t>(call.count("num_scan_inputs"));
  if (count > inputs.size()) throw UserError("cannot scan {} of {} inputs", count, inputs.size());
  const std::size_t states = inputs.size() - count;
  Values scanned;
  for (std::size_t i = 0; i < count; ++i) {
    const Value given = inputs[states + i];
    const Value x = move_axis(given, checked_axis(setting(call, "scan_input_axes", i), given.rank()), 0);
    scanned.push_back(setting(call, "scan_input_directions", i) || setting(call, "directions", i) ? reverse(x, 0) : x);
    call.graph().require_equal(x.dim(0), scanned[0].dim(0), "the scanned inputs must have one length");
  }
  const Items initial(inputs.begin(), inputs.begin() + static_cast<std::ptrdiff_t>(states));
  Items results =
      repeat_items(call.graph(), scanned[0].dim(0), initial, [&](Region& region, const Dim& number, Items items) {
        for (const Value x : scanned) items.emplace_back(pick(region(x), 0, number));
        return step_of(call.scope().import_subgraph(call.subgraph("body"), items, &region, number), states);
      });
  for (std::size_t i = 0; states + i < results.size(); ++i) {
    Value& y = results[states + i].tensor;
    if (setting(call, "scan_output_directions", i)) y = reverse(y, 0);
    y = move_axis(y, 0, checked_axis(setting(call, "scan_output_axes", i), y.rank()));
  }
  return results;
}

Items scan(const Call& call) {
  if (call.opset() >= 9) return scan_sequences(call, call.inputs());
  // Opset 8 had a batch axis in front of everything.
  if (call.has_input(0)) throw UserError("sequence_lens is not supported; convert the model to opset 9 or newer");
  const std::int64_t batch = fixed(axes_of(call.input(1), 0, 1)[0], "the batch of a Scan of opset 8");
  std::vector<Values> layers(call.num_outputs());
  for (std::int64_t entry = 0; entry < batch; ++entry) {
    Values inputs;
    for (std::size_t i = 1; i < call.items().size(); ++i) {
      call.graph().require_equal(axes_of(call.input(i), 0, 1)[0], batch, "the inputs must have one batch size");
      inputs.push_back(pick(call.input(i), 0, entry));
    }
    const Items outputs = scan_sequences(call, inputs);
    for (std::size_t i = 0; i < std::min(layers.size(), outputs.size()); ++i) layers[i].push_back(outputs[i].tensor);
  }
  Items results;
  for (const Values& output : layers) results.emplace_back(output.empty() ? Value() : stacked(output, 0));
  return results;
}

/// What is known of a carried item in every iteration.
struct Invariant {
  bool is_optional = false;
  std::optional<Extents> extents;

  bool operator==(const Invariant&) const = default;
};

Items rebuilt(const Items& like, const std::vector<Invariant>& invariants, Values::const_iterator& next) {
  Items items;
  for (std::size_t i = 0; i < like.size(); ++i)
    items.push_back(like[i].rebuilt(next, invariants[i].is_optional, invariants[i].extents));
  return items;
}

Values parts_of(Graph& graph, const Items& items, const std::vector<Invariant>& invariants) {
  Values parts;
  for (std::size_t i = 0; i < items.size(); ++i) append(parts, items[i].parts(graph, invariants[i].is_optional));
  return parts;
}

/// Ends an attempt at a loop whose body showed that less is known than was assumed.
struct InvariantsWeakened : std::exception {};

}  // namespace

Items repeat_items(Graph& graph, const Dim& limit, const Items& initial,
                   const std::function<Step(Region&, const Dim& number, const Items& carried)>& body) {
  std::vector<Invariant> invariants;
  for (const Item& item : initial) invariants.push_back({static_cast<bool>(item.present), extents_of(item)});
  Items last;
  const auto iterate = [&](Region& region, const Dim& number, const Values& carried) {
    auto next = carried.begin();
    const Step step = body(region, number, rebuilt(initial, invariants, next));
    const std::vector<Invariant> assumed = invariants;
    for (std::size_t i = 0; i < initial.size(); ++i) {
      require_one_kind(initial[i], step.carried[i]);
      invariants[i].is_optional |= static_cast<bool>(step.carried[i].present);
      invariants[i].extents = common_extents(invariants[i].extents, extents_of(step.carried[i]));
    }
    if (invariants != assumed) throw InvariantsWeakened();
    last = step.carried;
    return Iteration{parts_of(region.graph(), step.carried, invariants), step.stacked, step.proceed};
  };
  while (true) {
    try {
      const Values parts = repeat(graph, limit, parts_of(graph, initial, invariants), iterate);
      auto next = parts.begin();
      Items results = rebuilt(initial, invariants, next);
      // The body's outputs say which of the loop's are optional.
      for (std::size_t i = 0; i < results.size(); ++i) {
        if (!last[i].present) results[i].present = {};
      }
      results.insert(results.end(), next, parts.end());
      return results;
    } catch (const InvariantsWeakened&) {
      continue;
    }
  }
}

Importers control_importers() { return {{"If", import_if}, {"Loop", loop}, {"Scan", scan}}; }

}  // namespace planish::frontend::onnx
