#include "import/onnx/item.h"

#include "base/error.h"
#include "import/onnx/unsupported.h"
#include "ir/graph/arithmetic.h"

namespace planish::importer::onnx {
namespace {

Value joined(graph::Graph& graph, ElementType dtype, const Values& vectors) {
  return vectors.empty() ? ops::filled(graph, dtype, {0}, 0) : ops::concat(vectors, 0);
}

/// The number of elements in the first `position` tensors.
Dim elements_before(Value elements, Value counts, const Dim& position) {
  if (position == 0) return 0;
  if (position == counts.dim(0)) return elements.dim(0);
  const Dim found = ops::measure(ops::sum(ops::slice(counts, 0, 0, position), {0}));
  elements.graph().require_at_most(found, elements.dim(0), "a sequence has fewer elements than its shapes need");
  return found;
}

}  // namespace

std::optional<Extents> common_extents(const std::optional<Extents>& a, const std::optional<Extents>& b) {
  if (!a || !b) return a ? a : b;
  if (a->size() != b->size()) {
    throw Unsupported("tensors of rank {} and {} cannot share a sequence whose length is found during the run",
                      a->size(), b->size());
  }
  Extents common(a->size());
  std::ranges::transform(*a, *b, common.begin(), [](std::int64_t x, std::int64_t y) { return x == y ? x : -1; });
  return common;
}

Sequence::Sequence(Value elements, Value shapes, Value counts, std::optional<Extents> extents)
    : dtype_(elements.dtype()), parts_{elements, shapes, counts}, extents_(std::move(extents)) {}

std::optional<Extents> Sequence::extents() const {
  std::optional<Extents> common = extents_;
  for (const Value tensor : list_.value_or(Values())) {
    Extents own(tensor.rank());
    std::ranges::transform(tensor.shape(), own.begin(),
                           [](const Dim& size) { return size.is_constant() ? size.constant() : -1; });
    common = common_extents(common, own);
  }
  return common;
}

Values Sequence::parts(graph::Graph& graph) const {
  if (!list_) return parts_;
  Values elements;
  Shape shapes;
  Shape counts;
  for (const Value tensor : *list_) {
    elements.push_back(ops::flatten(tensor));
    shapes.insert(shapes.end(), tensor.shape().begin(), tensor.shape().end());
    counts.push_back(product(tensor.shape()));
  }
  return {joined(graph, dtype_, elements), ops::sizes(graph, shapes), ops::sizes(graph, counts)};
}

Value Sequence::at(graph::Graph& graph, const Dim& position) const {
  if (list_ && position.is_constant()) return list_->at(position.constant());
  const std::optional<Extents> known = extents();
  if (!known) throw UserError("the sequence is empty");
  const Values all = parts(graph);
  Shape shape(known->begin(), known->end());
  for (std::int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    if (shape[axis] == -1) shape[axis] = ops::measure(ops::pick(all[1], 0, position * std::ssize(shape) + axis));
  }
  const Dim start = elements_before(all[0], all[2], position);
  graph.require_at_most(start + product(shape), all[0].dim(0), "a sequence has fewer elements than its shapes need");
  return ops::reshape(ops::slice(all[0], 0, start, product(shape)), shape);
}

Sequence Sequence::spliced(graph::Graph& graph, const Dim& position, std::int64_t count, const Values& added) const {
  for (const Value tensor : added) {
    if (tensor.dtype() != dtype_)
      throw UserError("a sequence of {} cannot hold {}", name_of(dtype_), tensor.type().str());
  }
  if (list_ && position.is_constant()) {
    Values list = *list_;
    const auto first = list.begin() + position.constant();
    list.insert(list.erase(first, first + count), added.begin(), added.end());
    return {dtype_, list};
  }
  const Sequence middle(dtype_, added);
  const std::optional<Extents> common = common_extents(extents(), middle.extents());
  const Dim rank = std::ssize(common.value_or(Extents()));
  Values all = parts(graph);
  const Shape begins{elements_before(all[0], all[2], position), position == length() ? all[1].dim(0) : position * rank,
                     position};
  const Shape ends{count == 0 ? begins[0] : elements_before(all[0], all[2], position + count), begins[1] + count * rank,
                   position + count};
  const Values inserted = middle.parts(graph);
  for (std::size_t i = 0; i < all.size(); ++i) {
    all[i] = ops::concat(
        {ops::slice(all[i], 0, 0, begins[i]), inserted[i], ops::slice(all[i], 0, ends[i], all[i].dim(0) - ends[i])}, 0);
  }
  return {all[0], all[1], all[2], common};
}

Sequence Sequence::captured(ops::Region& region) const {
  Sequence inner = *this;
  for (Value& value : inner.list_ ? *inner.list_ : inner.parts_) value = region(value);
  return inner;
}

Item::Item(Sequence tensors) : sequence(std::make_shared<const Sequence>(std::move(tensors))) {}

Item Item::captured(ops::Region& region) const {
  Item inner = sequence ? Item(sequence->captured(region)) : Item(tensor ? region(tensor) : tensor, narrow_type);
  if (present) inner.present = region(present);
  return inner;
}

Values Item::parts(graph::Graph& graph, bool as_optional) const {
  if (!tensor && !sequence) throw Unsupported("an empty optional needs a type with a rank here");
  Values all = sequence ? sequence->parts(graph) : Values{tensor};
  if (as_optional) all.push_back(present ? present : ops::filled(graph, ElementType::boolean, {}, 1));
  return all;
}

Item Item::rebuilt(Values::const_iterator& next, bool as_optional, const std::optional<Extents>& extents) const {
  Item item = sequence ? Item(Sequence(next[0], next[1], next[2], extents)) : Item(next[0], narrow_type);
  next += sequence ? 3 : 1;
  if (as_optional) item.present = *next++;
  return item;
}

}  // namespace planish::importer::onnx
