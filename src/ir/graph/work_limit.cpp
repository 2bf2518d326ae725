#include "ir/graph/work_limit.h"

#include "base/error.h"
#include "ir/graph/control.h"
#include "ir/graph/ops.h"

namespace planish::graph {
namespace {

/// Returns what is left of `room`, and stops early once that is negative.
int count_factors(const Dim& size, int room) {
  for (const Dim::Term& term : size.terms()) {
    for (const Dim::Factor& factor : term.factors) {
      if (--room < 0) return room;
      room = count_factors(factor->right, count_factors(factor->left, room));
      room = count_factors(factor->condition.slack(), room);
    }
  }
  return room;
}

/// Loops go through the other axes of an empty tensor too.
double positions_in(const Extents& shape) {
  double count = 1;
  for (const std::int64_t extent : shape) count *= static_cast<double>(std::max<std::int64_t>(extent, 1));
  return count;
}

double work_of(const Node& node) {
  double work = positions_in(evaluate(node.types[0].shape, {}));
  if (node.has(kWindowAttr)) work *= positions_in(node.get(kWindowAttr).kernel);
  if (node.op == &ops::kMatmul || node.op == &ops::kConv) work *= positions_in({node.inputs[1].dim(-2).constant()});
  return work;
}

void check_work(double work, double most) {
  if (work > most) throw UserError("a constant of {:.0f} elements or products is over the limit of {:.0f}", work, most);
}

}  // namespace

int formula_length(const Dim& size, int most) { return most - std::max(count_factors(size, most), 0); }

bool is_intricate(const Dim& size) {
  constexpr int kMostFactors = 1000;
  return count_factors(size, kMostFactors) < 0;
}

WorkLimit*& WorkLimit::current() {
  thread_local WorkLimit* limit = nullptr;
  return limit;
}

WorkLimit::WorkLimit(std::int64_t most_nodes, std::int64_t most_elements)
    : outer_(current()),
      most_nodes_(outer_ ? std::min(most_nodes, outer_->most_nodes_) : most_nodes),
      most_elements_(outer_ ? std::min(most_elements, outer_->most_elements_) : most_elements) {
  current() = this;
}

WorkLimit::~WorkLimit() { current() = outer_; }

void WorkLimit::count_node() {
  WorkLimit* limit = current();
  if (limit && ++limit->nodes_ > limit->most_nodes_)
    throw UserError("the model unfolds into more than {} nodes", limit->most_nodes_);
}

void WorkLimit::check_extents(const TensorType& type) {
  if (!current()) return;
  // Sizes are shortened between a model's nodes, so this is for what one node does.
  constexpr int kMostFactors = 100'000;
  if (std::ranges::any_of(type.shape, [](const Dim& size) { return count_factors(size, kMostFactors) < 0; }))
    throw UserError("the formula for a size has more than {} parts; pin the inputs' sizes", kMostFactors);
  const auto is_wild = [](const Dim& size) {
    return size.is_constant() && (size.constant() < 0 || size.constant() > ops::kLargestSize);
  };
  if (std::ranges::any_of(type.shape, is_wild))
    throw UserError("{} has a size that is negative, or over the limit of 2^40", type.str());
}

void WorkLimit::check_elements(const Extents& shape) {
  if (current()) check_work(positions_in(shape), static_cast<double>(current()->most_elements_));
}

void WorkLimit::check_computation(const std::vector<const Node*>& nodes) {
  if (!current()) return;
  constexpr double kGrowth = 16;
  auto most = static_cast<double>(current()->most_elements_);
  for (const Node* node : nodes) {
    if (node->op->kind == OpKind::source) {
      most += kGrowth * static_cast<double>(product(node->types[0].shape).constant());
    } else {
      check_work(work_of(*node), most);
    }
  }
}

}  // namespace planish::graph
