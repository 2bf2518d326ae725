// What a lazy array is: an operation that has yet to run, or the elements that it left.
#pragma once

#include "api/array/memory.h"
#include "base/error.h"
#include "ir/graph/ops.h"
#include "planish/ops.h"
#include "run/module/types.h"

namespace planish::lazy {

using detail::LazyNode;
using graph::Value;
using NodePtr = std::shared_ptr<LazyNode>;
using Values = const std::vector<Value>&;

struct PackedMatrix;

enum class Kind : std::uint8_t {
  elementwise,  ///< `build` suits operands of any shape, so these fuse into kernels that are generic in size.
  broadcast,
  sum,  ///< The three reductions keep the rank.
  max,
  product,
  view,      ///< See view.h.
  compiled,  ///< A kernel of its own, which fuses with no other node.
  other,     ///< Runs through `compute`, or without one in the reference interpreter.
};

/// Element `index` is `offset + dot(index, strides)` elements into some memory.
struct Layout {
  std::int64_t offset = 0;
  Extents strides;
};

/// Gives a view's layout from that of its input, or nothing if the input must be made dense first.
using Relayout = std::function<std::optional<Layout>(const Layout&)>;
constexpr std::size_t kAllInputs = SIZE_MAX;

/// Adds the operation to the graph of its operands.
using Build = std::function<Value(Values)>;
/// Computes the elements of a node whose inputs are ready.
using Compute = std::function<Memory(const LazyNode&)>;

struct Recipe {
  Kind kind = Kind::other;
  /// Together with the types, identifies the kernel in the cache. Set only for kinds that are compiled.
  std::string signature;
  Build build;
  Compute compute;
  /// The number of leading inputs that stay unevaluated if they are views. `compute` finds them with `locate`.
  std::size_t strided_inputs = 0;
  Relayout relayout;  ///< Of a view or a broadcast.
  // A node that `compiled` made keeps its inputs' symbolic shapes, and the symbols' typical values.
  std::vector<Shape> shapes;
  SizeValues typical;
};

array make(Dtype dtype, Extents shape, const std::vector<array>& inputs, Recipe recipe);
array from_memory(Dtype dtype, Extents shape, Memory memory);
/// Operands broadcast.
array elementwise(std::string signature, Dtype dtype, const std::vector<array>& operands, Build build);
/// Makes a node whose kernel is compiled once for all inputs that fit `shapes`, in which each size is a constant or a
/// bare symbol. Cost models assume the `typical` value for a symbol. `signature` must tell apart all else that `build`
/// depends on. While a function is being compiled, `build` gets the inputs' own shapes, so it must read sizes from
/// them.
array compiled(std::string signature, Dtype dtype, Extents shape, const std::vector<array>& inputs,
               std::vector<Shape> shapes, Build build, SizeValues typical = {});
/// An empty array of shape [0, sizes...]. As an input of `compiled`, it tells the kernel sizes that no other input has.
array size_carrier(Extents sizes);
/// The best loops for a reduction depend on whether its rows are long, so it has one kernel for each of two lengths.
constexpr std::int64_t kTypicalLong = 2048;
inline std::int64_t typical_row(std::int64_t length) { return length < 128 ? 16 : kTypicalLong; }
/// Floats are summed and multiplied in f64, so that a long sum keeps its digits.
Value build_reduction(Kind kind, Value x, const Extents& axes);

/// 0, 1, 2... in row-major order.
array iota(const Extents& shape, Dtype dtype = int64);
/// `count` elements along `axis`, all in range.
array slice(const array& x, int axis, std::int64_t start, std::int64_t count, std::int64_t step = 1);
/// `x` as [outer, length of `axis`, inner].
array around_axis(const array& x, int axis);
/// The shape for `compiled` of such an array. An inner size of 1 is a constant, since it calls for other loops.
Shape symbols_around_axis(const array& lines);
/// Reverses the order of any real type, exactly.
inline array mirrored(const array& x) { return x.dtype() < float16 ? ~x : -x; }
array make_complex(const array& real, const array& imaginary);

/// Casts both operands to their common type.
std::pair<array, array> promoted(const Operand& a, const Operand& b);
/// As `promoted`, but integers and bool become floats.
std::pair<array, array> promoted_inexact(const Operand& a, const Operand& b);
/// The float type that a function such as exp gives for `dtype`: float32 for integers and bool.
inline Dtype inexact_type(Dtype dtype) { return dtype < float16 ? float32 : dtype; }
/// The type in which a function of several steps works, so that it rounds only once.
inline Dtype working_type(Dtype dtype) { return std::max(dtype, float32); }
/// Applies `steps` to `x` in its working type, and rounds the result to the inexact type of `x`.
array rounded_once(const array& x, const std::function<array(const array&)>& steps);
void require_real(std::string_view operation, const array& x);

/// Both wrap negative axes around, and throw for an axis that is out of range or repeated.
int checked_axis(int axis, int rank);
Extents checked_axes(const Axes& axes, int rank);

inline Shape symbolic(const Extents& shape) { return {shape.begin(), shape.end()}; }
inline std::string describe(const array& x) { return planish::describe(internal(x.dtype()), x.shape()); }

}  // namespace planish::lazy

struct planish::detail::LazyNode {
  ~LazyNode();

  graph::TensorType type() const { return {internal(dtype), lazy::symbolic(shape)}; }
  NDArray elements() const { return {data.get(), dtype, shape, {}, data}; }

  Dtype dtype;
  Extents shape;
  std::uint64_t number = 0;  ///< Later nodes have greater ones.
  bool is_traced = false;    ///< The node depends on an input of a function being compiled, so it has no elements.
  bool is_literal = false;   ///< The node is a number that the program wrote, and not an array that it made.

  // Evaluation changes the members below, under its lock.
  std::vector<lazy::NodePtr> inputs;
  lazy::Recipe recipe;
  lazy::Memory data;
  lazy::NodePtr base;  ///< Of a view, once it is located: the node whose memory `layout` refers to.
  lazy::Layout layout;
  bool is_wanted = false;  ///< A caller of eval asked for this node, so it must be stored and not fused away.
  int times_fused = 0;
  /// The node's elements, as `quantized_matmul` last packed them for its kernel.
  std::shared_ptr<lazy::PackedMatrix> packed;
};
