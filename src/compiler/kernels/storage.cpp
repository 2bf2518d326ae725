#include "compiler/kernels/storage.h"

#include "base/error.h"
#include "base/order.h"
#include "ir/graph/attention.h"
#include "ir/graph/bands.h"
#include "ir/graph/ops.h"
#include "ir/graph/sequences.h"

namespace planish::kernels {

using namespace graph;

namespace {

bool must_be_dense(Value value, const Uses& uses) {
  const OpKind kind = value.node().op->kind;
  const auto is_reshaped_output = [&](const Node* user) {
    return user->op == &ops::kReshape && uses.is_output(user->output());
  };
  return uses.is_output(value) || std::ranges::any_of(uses.users(value), is_reshaped_output) ||
         kind == OpKind::opaque || (kind == OpKind::control && !value.is(ops::kBands));
}

/// A product whose whole rows are only moved and merged, as attention's heads are, may as well be stored so at once.
std::optional<Order> order_of_reader(Value value, const Uses& uses) {
  const bool is_narrowed = value.is(ops::kCast) && size_of(value.dtype()) <= 2;
  if ((!value.is(ops::kMatmul) && !value.is(ops::kAttention) && !is_narrowed) || !uses.has_one_use(value)) return {};
  const Node* reader = uses.users(value)[0];
  // Attention on operands of rank 3 has a batch of 1, which a reshape takes away again.
  const bool drops_batch = value.is(ops::kAttention) && reader->op == &ops::kReshape &&
                           uses.has_one_use(reader->output()) &&
                           reader->types[0].shape == Shape(value.shape().begin() + 1, value.shape().end());
  if (drops_batch) reader = uses.users(reader->output())[0];
  if (reader->op != &ops::kTranspose) return {};
  Order order(drops_batch ? 1 : 0, 0);
  for (const std::int64_t axis : reader->get(ops::kOrderAttr)) order.push_back(drops_batch ? axis + 1 : axis);
  return order.back() == value.rank() - 1 ? std::optional(order) : std::nullopt;
}

bool is_known_before(const Dim& size, const Node& node, const std::vector<const Node*>& definers) {
  return std::ranges::none_of(definers, [&](const Node* definer) {
    const auto is_used = [&](const Dim& defined) { return size.depends_on(*defined.symbol_name()); };
    return definer->id > node.id && std::ranges::any_of(definer->defined_sizes(), is_used);
  });
}

}  // namespace

Dim conflict_free_pitch(const Dim& length, ElementType dtype) {
  constexpr std::int64_t kConflictingBytes = 1024;
  const std::int64_t bytes = std::min(size_of(dtype), 4);
  const bool conflicts = length.is_constant() && length != 0 && length * bytes % kConflictingBytes == 0;
  return conflicts ? length + kCacheLineBytes / bytes : length;
}

Storage::Storage(const Graph& graph, const std::vector<Placement>& inputs, const std::vector<passes::Group>& groups,
                 Program& program, std::map<Value, Placement> given)
    : graph_(graph), program_(program), placements_(std::move(given)) {
  const std::vector<NamedValue> input_values = batched_inputs(graph);
  for (std::size_t i = 0; i < inputs.size(); ++i) assign(input_values.at(i).value, inputs[i]);
  place_states();
  const Uses uses(graph);
  std::set<Value> unplaced;
  std::vector<const Node*> definers;
  for (const passes::Group& group : groups) {
    const Value result = group.root().output();
    if (!result.is(ops::kWriteRows) && !placements_.contains(result)) unplaced.insert(result);
    if (group.root().op->kind == OpKind::control) definers.push_back(&group.root());
  }
  // Last first, so that a concat has its place before its parts need theirs.
  for (std::size_t i = groups.size(); i-- > 0;) {
    const Node& root = groups[i].root();
    if (unplaced.erase(root.output())) assign(root.output(), allocate_result(root.output(), uses));
    for (int result = 1; result < std::ssize(root.types); ++result)
      assign(root.output(result), allocate(root.types[result]));
    if (root.op != &ops::kConcat) continue;
    const std::vector<Placement> places = slots(root);
    const Temporary& whole = program_.temporaries[places[0].start.buffer.index];
    for (std::size_t part = 0; part < places.size(); ++part) {
      if (whole.is_data_dependent && !is_known_before(whole.bytes, root.inputs[part].node(), definers)) continue;
      if (must_be_dense(root.inputs[part], uses) || !unplaced.erase(root.inputs[part])) continue;
      assign(root.inputs[part], places[part]);
      filled_slots_.emplace(root.id, part);
    }
  }
}

Placement Storage::allocate_result(Value value, const Uses& uses) {
  const auto is_contraction = [](const Node* user) { return user->op->kind == OpKind::contraction; };
  const auto is_view = [](const Node* user) { return user->op->kind == OpKind::view || user->op == &ops::kBands; };
  if (const std::optional<Order> order = order_of_reader(value, uses)) {
    Placement place = allocate({value.dtype(), permuted(value.shape(), *order)});
    place.strides = permuted(place.strides, inverse_order(*order));
    return place;
  }
  TensorType padded = value.type();
  if (value.rank() > 1 && !must_be_dense(value, uses) && std::ranges::any_of(uses.users(value), is_contraction) &&
      std::ranges::none_of(uses.users(value), is_view)) {
    padded.shape.back() = conflict_free_pitch(padded.shape.back(), value.dtype());
  }
  return allocate(padded);
}

Placement Storage::allocate(const TensorType& type) {
  const BufferId buffer{BufferId::Kind::temporary, static_cast<int>(program_.temporaries.size())};
  const auto is_data_dependent = [&](const Dim& size) { return graph_.is_data_dependent(size); };
  program_.temporaries.push_back(
      {product(type.shape) * size_of(type.dtype), std::ranges::any_of(type.shape, is_data_dependent)});
  return {{buffer, type.dtype, 0}, dense_strides(type.shape)};
}

Address Storage::allocate_for_each_thread(const TensorType& type) {
  const Address start = allocate(type).start;
  program_.temporaries.back().is_for_each_thread = true;
  return start;
}

Address Storage::import(const Import& import) {
  std::vector<Import>& imports = program_.imports;
  const auto index = static_cast<int>(std::ranges::find(imports, import) - imports.begin());
  if (index == std::ssize(imports)) imports.push_back(import);
  return {{BufferId::Kind::import, index}, ElementType::u8, 0};
}

void Storage::place_states() {
  for (const Node* node : live_nodes(graph_)) {
    if (node->op != &ops::kState) continue;
    const Value state = node->output();
    const StateType type = ops::state_type(state);
    if (!versions_.emplace(type.name, state).second)
      throw UserError("the state '{}' is declared with two types; give each its own name", type.name);
    const BufferId buffer{BufferId::Kind::state, static_cast<int>(program_.states.size())};
    assign(state, {{buffer, type.dtype, 0}, dense_strides(state.shape())});
    program_.states.push_back(type);
  }
}

Placement Storage::overwrite(const Node& write) {
  const Placement place = *find(write.inputs[0]);
  versions_[ops::state_type(write.output()).name] = write.output();
  assign(write.output(), place);
  return place;
}

void Storage::check_commits() {
  std::set<Value> committed;
  for (const Node& node : graph_.nodes()) {
    if (node.op == &ops::kCommitState && find(node.inputs[0])) committed.insert(node.inputs[0]);
  }
  for (const auto& [name, version] : versions_) {
    if (version.is(ops::kWriteRows) && !committed.contains(version))
      throw UserError("the state '{}' is written in place, so its last version must be committed", name);
  }
}

const Placement* Storage::find(Value value) {
  // Steps are generated in the order in which they run, and find every operand here. So this one test proves that
  // writing in place is safe.
  if (value.is(ops::kState) || value.is(ops::kWriteRows)) {
    const StateType type = ops::state_type(value);
    if (versions_.at(type.name) != value) {
      throw UserError("'{}' uses a version of the state '{}' that is not in memory then; {}", graph_.label, type.name,
                      type.pool != StatePool::slots
                          ? "pages are written in place, so use only the latest version"
                          : "slots are written when the run has succeeded, so read only the first version");
    }
  }
  if (!placements_.contains(value)) {
    if (value.stage() == ValueStage::run) return nullptr;
    // Each band has a Storage of its own, and all read the same weights.
    std::vector<Value>& weights = program_.weights;
    const BufferId buffer{BufferId::Kind::weight,
                          static_cast<int>(std::ranges::find(weights, value) - weights.begin())};
    if (buffer.index == std::ssize(weights)) weights.push_back(value);
    assign(value, {{buffer, value.dtype(), 0}, dense_strides(value.shape())});
  }
  return &placements_.at(value);
}

std::vector<Placement> Storage::slots(const Node& concat) const {
  const auto axis = concat.get(kAxisAttr);
  Placement next = placements_.at(concat.output());
  std::vector<Placement> places;
  for (const Value part : concat.inputs) {
    places.push_back(next);
    next.start.offset += part.shape()[axis] * next.strides[axis];
  }
  return places;
}

}  // namespace planish::kernels
