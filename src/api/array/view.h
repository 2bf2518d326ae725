// Views: arrays whose elements lie at regular strides in another array's memory. An operation that can read such
// strides never has the view copied.
#pragma once

#include "api/array/node.h"
#include "base/strided_copy.h"

namespace planish::lazy {

/// Makes a view of `x`. `build` does the same in a graph.
array make_view(const array& x, Extents shape, Build build, Relayout relayout);

inline Layout dense_layout(const Extents& shape) { return {0, row_major_strides(shape)}; }
bool is_row_major(const Extents& shape, const Extents& strides);
/// The layout of the same elements under another shape, if strides can express that.
std::optional<Layout> reshaped(const Layout& layout, const Extents& from, const Extents& to);
/// Where `view` lies in `whole`, from which the calling thread has just made it without a reshape that merges axes.
Layout layout_within(const array& view, const array& whole);

/// Where the elements of a node are, or will be once `base` is evaluated.
struct Located {
  LazyNode* base;
  Layout layout;

  std::byte* data() const { return base->data.get() + layout.offset * size_of(base->dtype); }
};

/// Follows unevaluated views to the node that holds their elements. Only evaluation may call this, under its lock.
Located locate(const NodePtr& node);
/// The base of `locate`, as an owner.
const NodePtr& base_of(const NodePtr& node);

}  // namespace planish::lazy
