#include "api/array/view.h"

namespace planish::lazy {

array make_view(const array& x, Extents shape, Build build, Relayout relayout) {
  return make(x.dtype(), std::move(shape), {x},
              {.kind = Kind::view, .build = std::move(build), .relayout = std::move(relayout)});
}

bool is_row_major(const Extents& shape, const Extents& strides) {
  std::int64_t dense = 1;
  for (std::size_t axis = shape.size(); axis-- > 0; dense *= shape[axis]) {
    if (shape[axis] != 1 && strides[axis] != dense) return false;
  }
  return true;
}

std::optional<Layout> reshaped(const Layout& layout, const Extents& from, const Extents& to) {
  Layout result{layout.offset, Extents(to.size(), 1)};
  if (element_count(to) == 0) return result;
  // From the innermost axis on, the new axes use up runs of old ones that have one stride between all their elements.
  std::size_t old = from.size();
  std::int64_t stride = 1;
  std::int64_t unused = 1;
  for (std::size_t axis = to.size(); axis-- > 0;) {
    while (unused % to[axis] != 0) {
      if (from[--old] == 1) continue;
      if (unused == 1) stride = layout.strides[old];
      if (layout.strides[old] != stride * unused) return std::nullopt;
      unused *= from[old];
    }
    result.strides[axis] = stride;
    stride *= to[axis];
    unused /= to[axis];
  }
  return result;
}

Layout layout_within(const array& view, const array& whole) {
  if (view.node() == whole.node()) return dense_layout(whole.shape());
  const LazyNode& node = *view.node();
  const std::optional<Layout> layout = node.recipe.relayout(layout_within(array(node.inputs[0]), whole));
  PLANISH_CHECK(layout.has_value());
  return *layout;
}

namespace {

bool is_pending_view(const LazyNode& node) { return !node.data && node.recipe.relayout; }

/// Finds the layout of each view from the innermost on. A loop does it, since a chain of views may be long.
void settle(const NodePtr& root) {
  std::vector<LazyNode*> chain;
  for (LazyNode* node = root.get(); is_pending_view(*node) && !node->base; node = node->inputs[0].get())
    chain.push_back(node);
  for (std::size_t i = chain.size(); i-- > 0;) {
    LazyNode& node = *chain[i];
    const NodePtr& input = node.inputs[0];
    std::optional<Layout> layout = is_pending_view(*input) ? node.recipe.relayout(input->layout) : std::nullopt;
    node.base = layout ? input->base : input;
    if (!layout) layout = node.recipe.relayout(dense_layout(input->shape));
    PLANISH_CHECK(layout.has_value());
    node.layout = std::move(*layout);
    // A broadcast keeps its input, with which it may be fused.
    if (node.recipe.kind == Kind::view) node.inputs.clear();
  }
}

}  // namespace

const NodePtr& base_of(const NodePtr& node) {
  if (!is_pending_view(*node))
    return node;  // NOLINT(bugprone-return-const-ref-from-parameter): no caller gives a temporary.
  settle(node);
  return node->base;
}

Located locate(const NodePtr& node) {
  LazyNode* base = base_of(node).get();
  return {base, base == node.get() ? dense_layout(node->shape) : node->layout};
}

}  // namespace planish::lazy
