// Turns an ONNX model's past and present into state. The session's own sequence has block i in page i, so with the
// position first in each page, the pages are one dense tensor. A present is then only a view of its state, which any
// node can read, and attention reads it in place.
#include "base/error.h"
#include "base/usage.h"
#include "import/onnx/import.h"
#include "ir/graph/arithmetic.h"
#include "ir/graph/control.h"
#include "ir/graph/sequences.h"
#include "ir/graph/update_cache.h"

namespace planish::importer::onnx {
namespace {

using graph::Graph;
using graph::Node;
using graph::Value;

constexpr int kPositionAxis = 2;

/// The nodes whose result is an output, [batch, heads, positions, width], and appends to an input that is theirs alone.
std::set<const Node*> find_presents(const Graph& graph) {
  const graph::Uses uses(graph);
  std::set<const Node*> presents;
  for (const auto& [name, value] : graph.outputs()) {
    const Node& node = value.node();
    const bool appends = (value.is(ops::kConcat) && node.inputs.size() == 2) ||
                         (value.is(ops::kUpdateCache) && node.get(ops::kCacheUpdateAttr) == ops::CacheUpdate::append);
    if (appends && value.rank() == 4 && is_float(value.dtype()) && node.get(graph::kAxisAttr) == kPositionAxis &&
        node.inputs[0].is(ops::kInput) && uses.has_one_use(node.inputs[0]))
      presents.insert(&node);
  }
  return presents;
}

const std::string& name_of_past(const Node& present) { return present.inputs[0].node().get(graph::kNameAttr); }

class StatefulCopy {
 public:
  explicit StatefulCopy(const Graph& source) : graph_(source.successor()), presents_(find_presents(source)) {
    for (const auto& [name, value] : source.inputs()) {
      const auto is_its_present = [&](const Node* present) { return present->inputs[0] == value; };
      if (std::ranges::any_of(presents_, is_its_present)) continue;
      if (product(value.shape()).depends_on(graph::kPast))
        throw UserError("input '{}' has the length of the past, but no output appends to it", name);
      for (const std::string& size : {graph::kSequenceCount, graph::kBlockCount}) {
        if (product(value.shape()).depends_on(size))
          throw UserError("input '{}' has a size named '{}', which the state needs; choose another name", name, size);
      }
      renamed_[value] = graph_->add_input(name, value.type());
    }
    for (const Node* old : live_nodes(source)) {
      if (old->op != &ops::kInput) copy(*old);
    }
    for (const auto& [name, value] : source.outputs()) {
      if (!presents_.contains(&value.node())) graph_->add_output(name, renamed_.at(value));
    }
    if (graph_->outputs().empty()) throw UserError("the model has no outputs but its KV cache");
  }

  graph::GraphPtr finish() { return std::move(graph_); }

 private:
  void copy(const Node& old) {
    graph_->label = old.label;
    if (presents_.contains(&old)) {
      renamed_[old.output()] = append_to_state(old);
      return;
    }
    Node node{old.op, old.inputs, old.attributes, old.regions};
    for (Value& input : node.inputs) input = renamed_.at(input);
    const Node& added = graph_->add(std::move(node));
    for (int i = 0; i < std::ssize(added.types); ++i) renamed_[old.output(i)] = added.output(i);
  }

  const ops::RowPlaces& places_of(const Dim& count) {
    if (places_.units) {
      graph_->require_equal(count, places_.units.dim(0), "all KV caches must grow by the same number of positions");
      return places_;
    }
    if (graph_->is_data_dependent(count) || (!count.is_constant() && !count.symbol_name()))
      throw UserError("the KV cache grows by {} positions; expected a size of an input", count);
    const ops::SequenceRows rows = ops::sequence_rows(*graph_, count);
    places_ = ops::places_in_pages(rows);
    // The pages are read as one dense tensor, which holds for the session's own sequence. Computing with its length
    // also keeps the graph from getting a batched entry.
    const Value own = ops::iota(*graph_, count) + ops::size_as(*graph_, ops::past_length(*graph_));
    ops::check(ops::equal(rows.positions, own) & ops::equal(places_.units, own / graph::kPagePositions),
               "a stateful ONNX model runs only the session's own sequence");
    return places_;
  }

  Value append_to_state(const Node& present) {
    const Value rows = renamed_.at(present.inputs[1]);
    const Dim past = ops::past_length(*graph_);
    const Dim length = present.output().dim(kPositionAxis);
    const std::string misfit = "the lengths must count the positions in the session's state and the new ones";
    graph_->require_equal(length, past + rows.dim(kPositionAxis), misfit);
    if (present.op == &ops::kUpdateCache)
      ops::check(ops::equal(renamed_.at(present.inputs[2]), ops::size_as(*graph_, past)), misfit);

    const Dim heads = present.inputs[0].dim(1);
    const Dim width = present.inputs[0].dim(3);
    const ops::RowPlaces& places = places_of(rows.dim(kPositionAxis));
    const Value by_position = ops::reshape(ops::transpose(rows, {0, 2, 1, 3}), {places.units.dim(0), heads, width});
    const Value before = ops::declare_state(*graph_, name_of_past(present), graph::StatePool::pages,
                                            {rows.dtype(), {graph::kPagePositions, heads, width}});
    const Value pages = ops::write_rows(before, by_position, places, 1);
    ops::commit_state(pages);
    const Value all = ops::reshape(pages, {1, pages.dim(0) * graph::kPagePositions, heads, width});
    return ops::transpose(ops::slice(all, 1, 0, length), {0, 2, 1, 3});
  }

  graph::GraphPtr graph_;
  std::set<const Node*> presents_;
  std::map<Value, Value> renamed_;
  ops::RowPlaces places_;
};

}  // namespace

graph::GraphPtr import_stateful(const io::onnx::ModelProto& model, const InputShapes& shapes) {
  const graph::GraphPtr plain = import_model(model, {shapes}).graph;
  const std::set<const Node*> presents = find_presents(*plain);
  if (presents.empty()) {
    throw UserError(
        "{} needs a KV cache: outputs that append to inputs of [batch, heads, positions, width], by Concat or an "
        "attention operator, and outside any If",
        option_name("stateful"));
  }
  // The second import sees the past's length as the state's, also wherever the model computes with it.
  Specialisation of_state{.shapes = shapes, .reserved = {graph::kSequenceCount, graph::kBlockCount}};
  for (const Node* present : presents) {
    const Value past = present->inputs[0];
    if (!past.dim(1).is_constant() || !past.dim(3).is_constant() || past.dim(1) * past.dim(3) == 0) {
      throw UserError("input '{}' is {}, but a state needs fixed heads and a fixed width; give them with {}",
                      name_of_past(*present), past.type().str(), option_name("shape"));
    }
    of_state.shapes[name_of_past(*present)] = {1, past.dim(1), Dim::symbol(graph::kPast), past.dim(3)};
  }
  const graph::GraphPtr with_lengths = import_model(model, of_state).graph;
  return StatefulCopy(*with_lengths).finish();
}

}  // namespace planish::importer::onnx
