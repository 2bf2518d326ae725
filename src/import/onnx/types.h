// ONNX's element types. A narrow type has 8 bits or fewer and is no C type. Its elements are held in a byte each:
// integers by value, and floats as their bits.
#pragma once

#include "import/onnx/item.h"
#include "io/tensors/onnx_model.h"

namespace planish::importer::onnx {

constexpr int kFloatType = 1;
constexpr int kUint8Type = 2;
constexpr int kInt32Type = 6;

/// The type that holds the elements. Throws UserError for strings and the like.
ElementType storage_type(std::int64_t element_type);
/// `element_type` if it is narrow, and otherwise 0.
int narrow_type(std::int64_t element_type);
int element_type_of(const Item& item);
/// The lowest and highest value of an integer type of at most 32 bits. Nothing for any other type.
std::optional<Interval> integer_range(std::int64_t element_type);

/// With `may_be_weight`, a tensor of floats or bytes becomes a parameter, which `pack` can replace, and not a constant.
Item import_tensor(graph::Graph& graph, const io::onnx::TensorProto& stored, bool may_be_weight);

/// The values of a tensor, in a type that can be computed on.
Value decoded(const Item& item);

struct Rounding {
  bool saturates = true;
  std::string mode = "up";  ///< For the type that holds only powers of two.
};
Item encoded(Value x, std::int64_t element_type, const Rounding& rounding = {});

}  // namespace planish::importer::onnx
