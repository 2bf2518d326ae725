// The tensors of an ONNX model, under the names by which users know them.
#pragma once

#include "io/tensors/onnx_model.h"

namespace planish::io::onnx {

/// An initialiser or the value of a `Constant` node. It points into the model.
struct ModelTensor {
  /// Sibling subgraphs may reuse a name, so theirs are prefixed with the node and the attribute that hold them.
  std::string name;
  TensorProto* tensor = nullptr;  ///< Null for a constant that is written as a list, such as `value_floats`.
  Attribute* constant = nullptr;  ///< Null for an initialiser.

  int element_type() const;
  LazyTensor open() const;
  /// `values` must have the type and the shape of `open()`.
  void replace(const LazyTensor& values) const;
  bool holds_strings() const { return element_type_name(element_type()) == "string"; }
  /// Returns whether this is a `Constant` that may have been trained: more than eight floats or bytes.
  bool is_weight_in_node() const;
};

/// Lists the tensors of the main graph, its subgraphs and the model's functions.
std::vector<ModelTensor> tensors_of(ModelProto& model);

}  // namespace planish::io::onnx
