// Branches and loops.
#include "base/usage.h"
#include "import/onnx/ops/families.h"
#include "import/onnx/scope.h"
#include "import/onnx/types.h"
#include "ir/graph/known_sizes.h"

namespace planish::importer::onnx {
namespace {

std::optional<Extents> extents_of(const Item& item) { return item.sequence ? item.sequence->extents() : std::nullopt; }

void append(Values& values, const Values& more) { values.insert(values.end(), more.begin(), more.end()); }

void require_one_kind(const Item& a, const Item& b) {
  if (!a.sequence != !b.sequence) throw Unsupported("a tensor and a sequence cannot stand for each other");
}

/// Thrown while importing a subgraph that would fail whenever it ran, as with a constant index that is out of range.
struct BodyFails : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// Imports one branch of an If in the place of the whole node.
Items only_branch(const Call& call, bool is_then) {
  return call.scope().import_subgraph(call.subgraph(is_then ? "then_branch" : "else_branch"), {});
}

Items import_if(const Call& call) {
  const Value condition = as_scalar(call.input(0));
  const Dim choice = measure(condition, {0, 1});
  if (choice.is_constant()) return only_branch(call, choice == 1);

  Region then(call.graph());
  Region otherwise(call.graph());
  Items first;
  Items second;
  bool then_works = false;
  try {
    first = import_body(call, "then_branch", {}, then);
    then_works = true;
    second = import_body(call, "else_branch", {}, otherwise);
  } catch (const BodyFails& failure) {
    // Each run that would take the branch that cannot work fails.
    call.graph().require_equal(choice, then_works ? 1 : 0, failure.what());
    return only_branch(call, then_works);
  }
  if (first.size() != second.size())
    throw Unsupported("the branches have {} and {} outputs", first.size(), second.size());
  Values first_parts;
  Values second_parts;
  for (std::size_t i = 0; i < first.size(); ++i) {
    const Value a = first[i].tensor;
    const Value b = second[i].tensor;
    // An empty optional has no rank of its own, so it takes that of the other branch's result.
    if (a && b && first[i].present && known_sizes(first[i].present) == Shape{0})
      first[i].tensor = filled(then.graph(), b.dtype(), Shape(b.rank(), 0), 0);
    if (a && b && second[i].present && known_sizes(second[i].present) == Shape{0})
      second[i].tensor = filled(otherwise.graph(), a.dtype(), Shape(first[i].tensor.rank(), 0), 0);
    require_one_kind(first[i], second[i]);
    if (a && b && first[i].tensor.rank() != second[i].tensor.rank()) {
      throw NeedsInputs(fmt::format("the branches give {} and {}, whose ranks differ; pin the inputs' sizes with {}",
                                    a.type().str(), b.type().str(), option_name("shape")),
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

/// Sorts a loop body's outputs: those before `first` are carried, and the others are stacked.
LoopStep step_of(const Items& outputs, std::size_t first) {
  if (outputs.size() < first)
    throw Unsupported("the body has {} outputs, but needs at least {}", outputs.size(), first);
  LoopStep step{{outputs.begin(), outputs.begin() + static_cast<std::ptrdiff_t>(first)}};
  for (std::size_t i = first; i < outputs.size(); ++i) step.stacked.push_back(tensor_of(outputs, i));
  return step;
}

/// The stacked outputs, from `first` on, of a loop that never iterates. As in ONNX Runtime, unknown sizes are 0.
Items empty_stacks(const Call& call, std::size_t first) {
  const std::vector<io::onnx::ValueInfo>& outputs = call.subgraph("body").outputs;
  Items stacks;
  for (std::size_t i = first; i < outputs.size(); ++i) {
    const io::onnx::TypeProto& type = outputs[i].type;
    Shape shape{0};
    for (const io::onnx::Dimension& size : type.shape.value_or(std::vector<io::onnx::Dimension>()))
      shape.emplace_back(std::max<std::int64_t>(size.value.value_or(0), 0));
    stacks.emplace_back(filled(call.graph(), storage_type(type.element_type), shape, 0));
  }
  return stacks;
}

Items loop(const Call& call) {
  Dim limit = call.has_input(0) ? measure(call.input(0)) : kLargestSize;
  if (call.has_input(1)) limit *= measure(call.input(1), {0, 1});
  const Items initial = call.items_from(2);
  const auto iterate = [&](Region& region, const Dim& number, const Items& carried) {
    Items inputs{size_as(region.graph(), number), filled(region.graph(), ElementType::boolean, {}, 1)};
    inputs.insert(inputs.end(), carried.begin(), carried.end());
    LoopStep step = step_of(import_body(call, "body", inputs, region, number), 1 + carried.size());
    // By ONNX's text, the body's condition is ignored if the node has no initial one. But ONNX's reference and ONNX
    // Runtime follow it, and ONNX Script relies on that for `break`.
    step.proceed = tensor_of(step.carried, 0);
    step.carried.erase(step.carried.begin());
    return step;
  };
  return repeat_body(call, limit, initial, 1 + initial.size(), iterate);
}

/// An attribute that has an entry for each of `count` scanned tensors.
Extents settings(const Call& call, const char* name, std::size_t count) {
  Extents given = call.integers(name, Extents(count, 0));
  if (given.size() != count)
    throw Unsupported("the attribute '{}' has {} entries, but needs {}", name, given.size(), count);
  return given;
}

Extents directions(const Call& call, const char* name, std::size_t count) {
  Extents given = settings(call, name, count);
  if (std::ranges::any_of(given, [](std::int64_t direction) { return direction != 0 && direction != 1; }))
    throw Unsupported("each entry of the attribute '{}' must be 0 or 1", name);
  return given;
}

Items scan_sequences(const Call& call, const Values& inputs) {
  const auto count = static_cast<std::size_t>(call.count("num_scan_inputs"));
  if (count > inputs.size()) throw UserError("cannot scan {} of {} inputs", count, inputs.size());
  const std::size_t states = inputs.size() - count;
  const Extents input_axes = settings(call, "scan_input_axes", count);
  const Extents backwards = directions(call, call.opset() < 9 ? "directions" : "scan_input_directions", count);
  Values scanned;
  for (std::size_t i = 0; i < count; ++i) {
    const Value given = inputs[states + i];
    const Value x = move_axis(given, checked_axis(input_axes[i], given.rank()), 0);
    scanned.push_back(backwards[i] ? reverse(x, 0) : x);
    call.graph().require_equal(x.dim(0), scanned[0].dim(0), "the scanned inputs must have one length");
  }
  const Items initial(inputs.begin(), inputs.begin() + static_cast<std::ptrdiff_t>(states));
  Items results =
      repeat_body(call, scanned[0].dim(0), initial, states, [&](Region& region, const Dim& number, Items items) {
        for (const Value x : scanned) items.emplace_back(pick(region(x), 0, number));
        return step_of(import_body(call, "body", items, region, number), states);
      });
  const Extents output_axes = settings(call, "scan_output_axes", results.size() - states);
  const Extents prepends = directions(call, "scan_output_directions", output_axes.size());
  for (std::size_t i = 0; i < output_axes.size(); ++i) {
    Value& y = results[states + i].tensor;
    y = move_axis(prepends[i] ? reverse(y, 0) : y, 0, checked_axis(output_axes[i], y.rank()));
  }
  return results;
}

Items scan(const Call& call) {
  if (call.opset() >= 9) return scan_sequences(call, call.inputs());
  // Opset 8 had a batch axis in front of everything.
  if (call.has_input(0)) throw Unsupported("sequence_lens is not supported; convert the model to opset 9 or newer");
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

/// Thrown to import a loop again, when its body shows that a carried item varies more than was assumed.
struct InvariantsWeakened : std::exception {};

}  // namespace

Value tensor_of(const Items& outputs, std::size_t position) {
  if (position < outputs.size() && outputs[position].tensor && !outputs[position].narrow_type)
    return outputs[position].tensor;
  throw Unsupported("the body's output {} must be a tensor, and of no type of 8 bits or fewer that C lacks", position);
}

Items import_body(const Call& call, const char* name, const Items& inputs, Region& region,
                  const std::optional<Dim>& iteration) {
  const std::string label = call.graph().label;
  try {
    return call.scope().import_subgraph(call.subgraph(name), inputs, &region, iteration);
  } catch (const NeedsInputs&) {
    throw;
  } catch (const Unsupported&) {
    throw;
  } catch (const UserError& error) {
    call.graph().label = label;
    throw BodyFails(error.what());
  }
}

Items repeat_body(const Call& call, const Dim& limit, const Items& initial, std::size_t first_stacked,
                  const StepFunction& body) {
  try {
    return repeat_items(call.graph(), limit, initial, body);
  } catch (const BodyFails& failure) {
    call.graph().require_at_most(limit, 0, failure.what());
    Items results = initial;
    std::ranges::copy(empty_stacks(call, first_stacked), std::back_inserter(results));
    return results;
  }
}

Items repeat_items(Graph& graph, const Dim& limit, const Items& initial, const StepFunction& body) {
  std::vector<Invariant> invariants;
  for (const Item& item : initial) invariants.push_back({static_cast<bool>(item.present), extents_of(item)});
  Items last;
  const auto iterate = [&](Region& region, const Dim& number, const Values& carried) {
    auto next = carried.begin();
    const LoopStep step = body(region, number, rebuilt(initial, invariants, next));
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

}  // namespace planish::importer::onnx
