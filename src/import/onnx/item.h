// What a name in an ONNX graph stands for. The graph IR has only tensors, so the rest is made of them.
#pragma once

#include "ir/graph/control.h"

namespace planish::importer::onnx {

using graph::Value;
using Values = std::vector<Value>;

/// An ONNX sequence. While its length is known, it is a list of values. Otherwise its tensors must have one rank, and
/// their elements lie end to end in one vector.
class Sequence {
 public:
  Sequence(ElementType dtype, Values list) : dtype_(dtype), list_(std::move(list)) {}
  /// The packed form. `extents` has the sizes that all tensors share, and -1 elsewhere, and is absent if the sequence
  /// has never held a tensor, so that its rank is unknown.
  Sequence(Value elements, Value shapes, Value counts, std::optional<Extents> extents);

  ElementType dtype() const { return dtype_; }
  const std::optional<Values>& list() const { return list_; }
  std::optional<Extents> extents() const;
  Dim length() const { return list_ ? Dim(std::ssize(*list_)) : parts_[2].dim(0); }
  /// The three vectors: all elements, all shapes, and each tensor's number of elements.
  Values parts(graph::Graph& graph) const;

  /// The tensor at `position`, which the caller has checked.
  Value at(graph::Graph& graph, const Dim& position) const;
  /// A copy with `added` in place of the `count` tensors from `position` on.
  Sequence spliced(graph::Graph& graph, const Dim& position, std::int64_t count, const Values& added) const;
  Sequence captured(ops::Region& region) const;

 private:
  ElementType dtype_;
  std::optional<Values> list_;
  Values parts_;
  std::optional<Extents> extents_;
};

/// The sizes that the tensors of two sequences share. Throws UserError if their ranks differ.
std::optional<Extents> common_extents(const std::optional<Extents>& a, const std::optional<Extents>& b);

/// A tensor or a sequence, either of which may be optional. An omitted input is an Item with neither.
struct Item {
  Item(Value tensor = {}, int narrow_type = 0) : tensor(tensor), narrow_type(narrow_type) {}
  Item(Sequence tensors);

  explicit operator bool() const { return tensor || sequence || present; }
  Item captured(ops::Region& region) const;
  /// The tensors that carry this item into and out of a region. With `as_optional`, a presence flag is among them.
  Values parts(graph::Graph& graph, bool as_optional) const;
  /// The inverse of `parts`: an item of this one's kind, from the tensors at `next`, which is moved past them.
  Item rebuilt(Values::const_iterator& next, bool as_optional, const std::optional<Extents>& extents) const;

  Value tensor;
  /// ONNX's number for the type, if that has 8 bits or fewer and is no C type. Each element is then held in a byte.
  int narrow_type = 0;
  std::shared_ptr<const Sequence> sequence;
  Value present;  ///< A bool, if this is optional.
};

using Items = std::vector<Item>;

}  // namespace planish::importer::onnx
