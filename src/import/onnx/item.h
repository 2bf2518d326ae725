// What a name in an ONNX graph stands for. The graph IR has only tensors, so the rest is made of them.
#pragma once

#include "ir/graph/control.h"

namespace planish::importer::onnx {

using graph::Value;
using Values = std::vector<Value>;

/// A list of tensors while its length is known. Otherwise they have one rank, and lie end to end in a vector.
class Sequence {
 public:
  Sequence(DType dtype, Values list) : dtype_(dtype), list_(std::move(list)) {}
  /// `extents` has -1 where the tensors may differ. Without it, nothing was ever put in.
  Sequence(Value elements, Value shapes, Value counts, std::optional<Extents> extents);

  DType dtype() const { return dtype_; }
  const std::optional<Values>& list() const { return list_; }
  std::optional<Extents> extents() const;
  Dim length() const { return list_ ? Dim(std::ssize(*list_)) : parts_[2].dim(0); }
  /// The three vectors: all elements, all shapes, and each tensor's number of elements.
  Values parts(graph::Graph& graph) const;

  /// Positions are in range.
  Value at(graph::Graph& graph, const Dim& position) const;
  /// With `added` in place of `count` tensors from `position` on.
  Sequence spliced(graph::Graph& graph, const Dim& position, std::int64_t count, const Values& added) const;
  Sequence captured(ops::Region& region) const;

 private:
  DType dtype_;
  std::optional<Values> list_;
  Values parts_;
  std::optional<Extents> extents_;
};

/// What holds for the tensors of both. Throws UserError if their ranks differ.
std::optional<Extents> common_extents(const std::optional<Extents>& a, const std::optional<Extents>& b);

/// A tensor or a sequence, either of which may be optional. Neither, for an input that was left out.
struct Item {
  Item(Value tensor = {}, int narrow_type = 0) : tensor(tensor), narrow_type(narrow_type) {}
  Item(Sequence sequence) : sequence(std::move(sequence)) {}

  explicit operator bool() const { return tensor || sequence || present; }
  Item captured(ops::Region& region) const;
  /// The tensors that carry it into and out of a region, with a flag if `as_optional`.
  Values parts(graph::Graph& graph, bool as_optional) const;
  /// The same kind of item, made of the tensors from `next` on, which moves past them.
  Item rebuilt(Values::const_iterator& next, bool as_optional, const std::optional<Extents>& extents) const;

  Value tensor;
  /// ONNX's number for the type, if that has 8 bits or fewer and is no C type. Each element is then held in a byte.
  int narrow_type = 0;
  std::optional<Sequence> sequence;
  Value present;  ///< A bool, if this is optional.
};

using Items = std::vector<Item>;

}  // namespace planish::importer::onnx
