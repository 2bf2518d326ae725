// What a lazy array is: an operation that has yet to run, or the elements that it left.
#pragma once

#include "api/array/memory.h"
#include "base/error.h"
#include "ir/graph/ops.h"
#include "planish/ops.h"
#include "run/module/types.h"

namespace planish::lazy {

using detail::Node;
using graph::Value;
using NodePtr = std::shared_ptr<Node>;
using Values = const std::vector<Value>&;

enum class Kind : std::uint8_t {
  elementwise,  ///< `build` suits operands of any shape, so these fuse into kernels that are generic in size.
  broadcast,
  sum,  ///< These two keep the rank.
  max,
  product,  ///< Compiled for its operands' shapes.
  other,    ///< Has `compute`, or else only moves elements, which the reference does well enough.
};

/// Adds the operation to the graph of its operands.
using Build = std::function<Value(Values)>;
/// Gives the elements of a node whose inputs have theirs.
using Compute = std::function<Memory(const Node&)>;

struct Recipe {
  Kind kind = Kind::other;
  std::string signature;  ///< With the types, it determines what `build` does. Only for kinds that are compiled.
  Build build;
  Compute compute;
};

array make(Dtype dtype, Extents shape, const std::vector<array>& inputs, Recipe recipe);
array from_memory(Dtype dtype, Extents shape, Memory memory);
/// Operands broadcast.
array elementwise(std::string signature, Dtype dtype, const std::vector<array>& operands, Build build);
/// Floats are summed in f64, so that a long sum keeps its digits.
Value build_reduction(Kind kind, Value x, const Extents& axes);

/// 0, 1, 2... in row-major order.
array iota(const Extents& shape, Dtype dtype = int64);
/// `count` elements along `axis`, all in range.
array slice(const array& x, int axis, std::int64_t start, std::int64_t count, std::int64_t step = 1);
array make_complex(const array& real, const array& imaginary);

/// Both in the type in which they meet.
std::pair<array, array> promoted(const Operand& a, const Operand& b);
/// The same, with integers and bool taken as floats.
std::pair<array, array> promoted_inexact(const Operand& a, const Operand& b);
/// Integers and bool give float32.
inline Dtype inexact_type(Dtype dtype) { return dtype < float16 ? float32 : dtype; }
/// The type in which a function of several steps works, so that it rounds only once.
inline Dtype working_type(Dtype dtype) { return std::max(dtype, float32); }
void require_real(std::string_view operation, const array& x);

/// Counted from the front. Each throws for an axis that `rank` lacks, or one that is repeated.
int checked_axis(int axis, int rank);
Extents checked_axes(const Axes& axes, int rank);

inline Shape symbolic(const Extents& shape) { return {shape.begin(), shape.end()}; }
inline std::string describe(const array& x) { return planish::describe(internal(x.dtype()), x.shape()); }

}  // namespace planish::lazy

struct planish::detail::Node {
  ~Node();

  NDArray elements() const { return {data.get(), dtype, shape, {}, data}; }

  Dtype dtype;
  Extents shape;
  bool is_traced = false;   ///< It depends on an input of a function that is being compiled, so it has no elements.
  bool is_literal = false;  ///< A number in the program's text.

  // Evaluation changes the rest, under its lock.
  std::vector<lazy::NodePtr> inputs;
  lazy::Recipe recipe;
  lazy::Memory data;
  bool is_wanted = false;  ///< By a caller of eval, so it must not vanish into another kernel.
  int times_fused = 0;
};
