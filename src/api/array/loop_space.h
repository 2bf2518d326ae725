#pragma once

#include "api/array/kernel.h"

namespace planish::lazy {

/// The axes that a kernel loops over, and how each of its operands steps through memory along them. The kernel gets
/// all sizes and strides at run time, so it depends only on which axes each operand broadcasts or is contiguous along.
class LoopSpace {
 public:
  explicit LoopSpace(Extents sizes) : sizes_(std::move(sizes)) {}

  /// Adds an operand, whose `shape` and `strides` broadcast to the space. Returns its number.
  std::size_t add(const Extents& shape, const Extents& strides);

  /// Puts the axes in the order in which operand `model` lies in memory, unless that would reorder those of `result`.
  void follow(std::size_t model, std::size_t result);
  /// Drops axes of size 1, and merges neighbours that every operand steps through as one. The last `kept` axes stay.
  void merge_axes(std::size_t kept = 0);

  const Extents& sizes() const { return sizes_; }
  bool spans(std::size_t operand, std::size_t axis) const { return strides_[operand][axis] != 0; }
  bool is_dense(std::size_t operand) const;
  /// Appends to `key` all that the kernel knows of an operand's layout.
  void describe(std::size_t operand, std::string& key) const;

  // Each of the next two adds inputs to a graph, which the function after it sets. An operand may lack one axis.

  /// Returns the space's sizes as symbols. Cost models assume the `typical` ones, if those are given.
  Shape declare_sizes(graph::Graph& graph, const Extents& typical = {}) const;
  void pass_sizes(KernelCall& call) const;
  Value declare(graph::Graph& graph, std::size_t operand, Dtype dtype, std::optional<std::size_t> lacked = {}) const;
  void pass(KernelCall& call, std::size_t operand, std::byte* data, Dtype dtype,
            std::optional<std::size_t> lacked = {}) const;

 private:
  Extents sizes_;
  std::vector<Extents> strides_;  ///< Zero where an operand broadcasts.
};

}  // namespace planish::lazy
