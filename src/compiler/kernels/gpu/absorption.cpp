#include "compiler/kernels/gpu/absorption.h"

#include <unordered_map>

#include "compiler/kernels/evaluator.h"
#include "compiler/kernels/gemm/block_layout.h"
#include "compiler/kernels/gpu/instructions.h"
#include "ir/graph/stored_weights.h"

namespace planish::kernels::gpu {

using graph::Node;
using graph::OpKind;
using graph::Value;
using loop::PrimExpr;
using passes::Group;

namespace {

/// Only a product that rounds its activations reads each of them just once in a block.
bool can_absorb(const Node& node, const KernelOptions& options) {
  // Rounded activations of this depth leave room in shared memory for the sums of two products.
  constexpr std::int64_t kDeepest = 14'336;
  if (node.op != &ops::kMatmul || !ops::reads_stored_weights(node) || !rounds_operands(node, options)) return false;
  const ops::StoredWeights weights = ops::stored_weights_of(node);
  const Quantization* type = quantization_of(weights.matrix.dtype());
  return !weights.experts && !weights.fears_outliers && type && suits_byte_products(*type) &&
         weights.matrix.dim(-1).constant() <= kDeepest &&
         provably_at_most(product(leading_axes(node.output().shape())).bounds().low, 1);
}

/// A state may be overwritten before the product runs.
bool comes_from_state(Value value) {
  while (value.node().op->kind == OpKind::view) value = value.node().inputs[0];
  return value.is(ops::kState) || value.is(ops::kWriteRows);
}

/// True for a few element-wise nodes and sums along the row, as in the norms.
bool suits_prologue(const Group& group) {
  constexpr std::size_t kMostNodes = 16;
  constexpr int kMostSums = 2;
  const Shape& shape = group.root().output().shape();
  const auto suits = [&](const Node* node) {
    if (std::ranges::any_of(node->inputs, comes_from_state)) return false;
    if (node->op->kind == OpKind::elementwise) return true;
    return node->op == &ops::kReduce && node->get(graph::kReductionAttr) == graph::Reduction::sum &&
           node->inputs[0].dtype() == ElementType::f32 && node->inputs[0].shape() == shape;
  };
  return !group.row_wise.empty() && group.nodes.size() <= kMostNodes &&
         std::ranges::count(group.nodes, &ops::kReduce, &Node::op) <= kMostSums &&
         std::ranges::all_of(group.nodes, suits);
}

/// True if `reader` can compute `product` beside its own anchor, and needs each element only at its own index.
bool suits_partner(const Node& product, const Group& reader) {
  const Node& anchor = *reader.anchor;
  const auto is_aligned = [&](const Node* node) {
    return node == &anchor || (node->op->kind == OpKind::elementwise && node->types[0].shape == product.types[0].shape);
  };
  return !reader.partner && anchor.inputs[0] == product.inputs[0] &&
         anchor.inputs[1].type() == product.inputs[1].type() && std::ranges::all_of(reader.nodes, is_aligned);
}

}  // namespace

std::vector<Group> absorb_producers(const graph::Graph& graph, std::vector<Group> groups,
                                    const KernelOptions& options) {
  if (!options.target.has_gpu() || options.level < 2) return groups;
  const graph::Uses uses(graph);
  std::unordered_map<const Node*, Group*> absorbers;
  for (Group& group : groups) {
    if (!group.anchor || !can_absorb(*group.anchor, options)) continue;
    for (const Node* node : group.nodes) absorbers[node] = &group;
  }
  for (Group& group : groups) {
    const Node& root = group.root();
    if (root.types.size() != 1 || uses.is_output(root.output())) continue;
    const std::vector<const Node*>& users = uses.users(root.output());
    if (users.empty() || !std::ranges::all_of(users, [&](const Node* user) { return absorbers.contains(user); }))
      continue;
    Group& reader = *absorbers.at(users[0]);
    const auto is_anchor = [&](const Node* user) { return absorbers.at(user)->anchor == user; };
    const auto is_in_reader = [&](const Node* user) { return absorbers.at(user) == &reader; };
    if (suits_prologue(group) && std::ranges::all_of(users, is_anchor)) {
      for (const Node* user : users) absorbers.at(user)->prologue = group.nodes;
      group.is_absorbed = true;
    } else if (group.anchor == &root && absorbers.contains(&root) && std::ranges::all_of(users, is_in_reader) &&
               suits_partner(root, reader)) {
      reader.partner = &root;
      group.is_absorbed = true;
    }
  }
  return groups;
}

std::string unless_absorbed(Kernel& kernel, const std::function<std::string(Kernel&)>& generate) {
  if (!kernel.group().is_absorbed) return generate(kernel);
  std::string algorithm = "absorbed";
  const PrimExpr is_single = loop::equal(product(leading_axes(kernel.result().shape())), Dim(1));
  kernel.builder().branch(loop::logical_not(is_single), [&] { algorithm = generate(kernel) + ", unless absorbed"; });
  return algorithm;
}

void Prologue::prefetch() const {
  const Dim& depth = kernel_.anchor()->inputs[0].dim(-1);
  for (const Node* node : kernel_.group().prologue) {
    for (const Value input : node->inputs) {
      if (input.stage() == graph::ValueStage::run || product(input.shape()) != depth) continue;
      const auto [pointer, start] = kernel_.locate(input, Shape(input.rank(), 0));
      prefetch_together(kernel_, loop::address(pointer, start), depth.constant() * size_of(input.dtype()), thread_,
                        threads_);
    }
  }
}

void Prologue::compute() const {
  for (const Node* node : kernel_.group().prologue) {
    const Value value = node->output();
    if (value.dim(-1) != 1) {
      kernel_.substitutes[value] = [node](Evaluator& evaluator, const Shape& index) {
        return node->op->element(*node, evaluator, index);
      };
      continue;
    }
    Evaluator evaluator(kernel_);
    const PrimExpr number =
        builder_.let(node->op == &ops::kReduce ? sum_of(node->inputs[0])
                                               : node->op->element(*node, evaluator, Shape(value.rank(), 0)));
    kernel_.substitutes[value] = [number](Evaluator&, const Shape&) { return PrimExpr(number); };
  }
}

PrimExpr Prologue::sum_of(Value terms) const {
  constexpr int kRun = 8;
  const Lanes lanes{kRun, kRun};
  const std::int64_t runs = terms.dim(-1).constant() / kRun;
  const PrimExpr total = builder_.mutable_variable(loop::real(0), "total");
  builder_.for_each("round", ceil_div(runs, threads_), [&](const Dim& round) {
    // A run beyond the last is read and dropped, since a branch would keep its loads from the others.
    const Dim run = builder_.let_index(round * threads_ + thread_, "run");
    const Dim first = builder_.let_index(min(run, runs - 1)) * kRun;
    const PrimExpr values =
        Evaluator(kernel_, lanes).read(terms, joined(Shape(terms.rank() - 1, 0), {first + lanes.lane()}));
    const PrimExpr sum = loop::horizontal_add(loop::splat(values, kRun));
    builder_.assign(total, loop::select(loop::less(run, Dim(runs)), total + sum, total));
  });
  const int neighbours = kernel_.target().gpu.has_warps() ? kWarpThreads : 1;
  for (int distance = 1; distance < neighbours; distance *= 2)
    builder_.assign(total, total + exchange_in_warp(builder_, total, distance));
  const PrimExpr parts = builder_.array(ElementType::f32, threads_ / neighbours, loop::LocalArray::Scope::block);
  builder_.store(parts, thread_ / neighbours, total, loop::equal(thread_ % neighbours, Dim(0)));
  builder_.barrier();
  builder_.assign(total, loop::real(0));
  builder_.for_each("part", threads_ / neighbours,
                    [&](const Dim& part) { builder_.assign(total, total + loop::load(parts, part)); });
  return total;
}

}  // namespace planish::kernels::gpu
