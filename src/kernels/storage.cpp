#include "kernels/storage.h"

#include "graph/ops.h"

namespace planish::kernels {

using namespace graph;

namespace {

bool must_be_dense(Value value, const Uses& uses) {
  return uses.is_output(value) || value.node().op->kind == OpKind::opaque;
}

}  // namespace

Dim conflict_free_pitch(const Dim& length) {
  constexpr std::int64_t kConflictingFloats = 256;
  return length.is_constant() && length != 0 && length % kConflictingFloats == 0 ? length + kCacheLineBytes / 4
                                                                                 : length;
}

Storage::Storage(const Graph& graph, const std::vector<passes::Group>& groups, Program& program) : program_(program) {
  for (int i = 0; i < std::ssize(graph.inputs()); ++i) {
    const Value input = graph.inputs()[i].value;
    assign(input, {{{BufferId::Kind::input, i}, input.dtype(), 0}, dense_strides(input.shape())});
  }
  const Uses uses(graph);
  std::set<Value> unplaced;
  for (const passes::Group& group : groups) unplaced.insert(group.root().output());
  // Last first, so that a concat has its place before its parts need theirs.
  for (std::size_t i = groups.size(); i-- > 0;) {
    const Node& root = groups[i].root();
    if (unplaced.erase(root.output())) assign(root.output(), allocate_result(root.output(), uses));
    if (root.op != &ops::kConcat) continue;
    const std::vector<Placement> places = slots(root);
    for (std::size_t part = 0; part < places.size(); ++part) {
      if (must_be_dense(root.inputs[part], uses) || !unplaced.erase(root.inputs[part])) continue;
      assign(root.inputs[part], places[part]);
      filled_slots_.emplace(root.id, part);
    }
  }
}

Placement Storage::allocate_result(Value value, const Uses& uses) {
  const auto is_contraction = [](const Node* user) { return user->op->kind == OpKind::contraction; };
  const auto is_view = [](const Node* user) { return user->op->kind == OpKind::view; };
  TensorType padded = value.type();
  if (value.rank() > 1 && !must_be_dense(value, uses) && std::ranges::any_of(uses.users(value), is_contraction) &&
      std::ranges::none_of(uses.users(value), is_view)) {
    padded.shape.back() = conflict_free_pitch(padded.shape.back());
  }
  return allocate(padded);
}

Placement Storage::allocate(const TensorType& type) {
  const BufferId buffer{BufferId::Kind::temporary, static_cast<int>(program_.temporary_bytes.size())};
  program_.temporary_bytes.push_back(product(type.shape) * size_of(type.dtype));
  return {{buffer, type.dtype, 0}, dense_strides(type.shape)};
}

Address Storage::import(const Import& import) {
  std::vector<Import>& imports = program_.imports;
  const auto index = static_cast<int>(std::ranges::find(imports, import) - imports.begin());
  if (index == std::ssize(imports)) imports.push_back(import);
  return {{BufferId::Kind::import, index}, DType::u8, 0};
}

const Placement* Storage::find(Value value) {
  if (!placements_.contains(value)) {
    if (value.stage() == Stage::run) return nullptr;
    const BufferId buffer{BufferId::Kind::weight, static_cast<int>(program_.weights.size())};
    program_.weights.push_back(value);
    assign(value, {{buffer, value.dtype(), 0}, dense_strides(value.shape())});
  }
  return &placements_.at(value);
}

std::vector<Placement> Storage::slots(const Node& concat) const {
  const auto axis = concat.get<std::int64_t>("axis");
  Placement next = placements_.at(concat.output());
  std::vector<Placement> places;
  for (const Value part : concat.inputs) {
    places.push_back(next);
    next.start.offset += part.shape()[axis] * next.strides[axis];
  }
  return places;
}

}  // namespace planish::kernels
