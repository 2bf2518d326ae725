// The primitives, the functions that add them to a graph, and compositions of them.
// Each function throws UserError if its operands do not fit. Axes are counted from zero.
//
// A computed value of type f16 or bf16 has the precision and the range of f32. Only `cast`, `bit_cast` and becoming an
// output of the graph round it to its type.
#pragma once

#include "ir/graph/op.h"
#include "ir/graph/routine.h"

namespace planish::ops {

using graph::AttributeKey;
using graph::Graph;
using graph::OpDef;
using graph::Reduction;
using graph::Value;
using graph::Window;

// ops/source.cpp
extern const OpDef kInput, kParameter, kConstant, kSizes, kIota;
constexpr AttributeKey<graph::Loader> kLoadAttr{"load"};
/// Marks a parameter that calibration measured, and that the model lacks: the number of the operand whose range it is.
constexpr AttributeKey<std::int64_t> kCalibratedRangeAttr{"range"};
constexpr AttributeKey<HostTensor> kValueAttr{"value"};
constexpr AttributeKey<Shape> kSizesAttr{"values"};
Value parameter(Graph& graph, const std::string& name, ElementType dtype, const Extents& shape, graph::Loader load);
Value constant(Graph& graph, HostTensor tensor);
/// A constant of rank 0 with the type of `like`. In f16 and bf16 the number keeps the precision of f32.
Value scalar_like(Value like, double value);
/// i64[n], holding `values`.
Value sizes(Graph& graph, const Shape& values);
/// The same for one size, with rank 0.
Value size_as(Graph& graph, const Dim& value, ElementType dtype = ElementType::i64);
/// i64[count]: 0, 1, 2...
Value iota(Graph& graph, const Dim& count);

// ops/elementwise.cpp. Operands have one type, and broadcast as in NumPy.
extern const OpDef kAdd, kSub, kMul, kDiv, kNeg, kAbs, kMinimum, kMaximum, kLess, kEqual, kSelect, kCast, kRetype;
constexpr AttributeKey<ElementType> kToAttr{"to"};
Value add(Value a, Value b);
Value sub(Value a, Value b);
Value mul(Value a, Value b);
/// Integers truncate, and dividing one by zero gives zero.
Value div(Value a, Value b);
Value minimum(Value a, Value b);
Value maximum(Value a, Value b);
Value less(Value a, Value b);
Value equal(Value a, Value b);
Value select(Value condition, Value then, Value otherwise);
Value cast(Value x, ElementType to);
/// As `cast`, except that a result of type f16 or bf16 keeps the precision of f32.
Value retype(Value x, ElementType to);
/// `x` with no more precision than its type has.
Value rounded(Value x);
Value neg(Value x);
Value abs(Value x);

// ops/bounded.cpp. A pass that relies on the range of some weights tests it with the first function, and then reads the
// weights through the second, so that `pack` refuses other weights that leave the range.
extern const OpDef kBounded;
/// Returns whether every element of a value that needs no run is from `low` to `high`.
bool is_within(Value x, double low, double high);
/// The same elements. Computing them throws UserError if one is out of range.
Value bounded(Value x, double low, double high);

// ops/math.cpp
extern const OpDef kMath;
constexpr AttributeKey<std::string> kFunctionAttr{"function"};
/// A function of floats by its name in C: sin, atan2, floor, log1p...
Value math(const std::string& function, std::vector<Value> operands);
/// The name of a math node's function, or of any other node's primitive.
std::string_view operation_name(const graph::Node& node);
bool is_function(const graph::Node& node, std::string_view function);
Value pow(Value a, Value b);
Value sqrt(Value x);
Value exp(Value x);
Value log(Value x);
Value tanh(Value x);
Value erf(Value x);

// ops/bits.cpp
extern const OpDef kAnd, kOr, kXor, kShiftLeft, kShiftRight, kBitCast, kThreefry;
Value bit_and(Value a, Value b);
Value bit_or(Value a, Value b);
Value bit_xor(Value a, Value b);
/// Shifting by the type's width or more, or by a negative amount, shifts everything out.
Value shift_left(Value a, Value bits);
Value shift_right(Value a, Value bits);
/// The same bytes as another type of their size.
Value bit_cast(Value x, ElementType to);
/// The random bits of Threefry-2x32. Each u64 holds a first word in its low half and a second in its high half.
Value threefry(Value key, Value counter);

// ops/indexing.cpp. Positions are i64, and are clamped to the axis.
extern const OpDef kTake, kScatter;
/// Each element comes from the place along `axis` that `positions` holds for it. The other axes broadcast.
Value take(Value x, Value positions, int axis);
/// i64 of the shape of `x`: each element's own index along `axis`. Unlike a broadcast `iota`, it fuses with its reader.
Value positions_along(Value x, int axis);
/// As NumPy's take: the axes of `positions` stand in for `axis`.
Value gather(Value x, Value positions, int axis = 0);
/// The vector `x` with updates[i] at positions[i], or combined with what is there. Otherwise the last update wins.
Value scatter(Value x, Value positions, Value updates, std::optional<Reduction> combining = {});

// ops/ordered.cpp
extern const OpDef kCumulative, kArgsort;
/// Element i combines those up to and including i.
Value cumulative(Reduction kind, Value x, int axis);
/// As `cumulative`, but an f32 total is kept in f64 and only rounded for the result.
Value precise_cumulative(Reduction kind, Value x, int axis);
/// The positions that put the last axis in ascending order. Equal elements keep their order, and NaN comes last.
Value argsort(Value x);

// ops/vendor.cpp. Other people's libraries, which are loaded with the model.
/// The names that `vendor_library` knows.
std::vector<std::string> vendor_names();
graph::Import vendor_library(const std::string& name);
/// OpenBLAS, on f32 or f64. The leading axes broadcast.
Value cblas_matmul(Value a, Value b, bool transpose_a = false, bool transpose_b = false);
/// oneDNN, on f32 with two spatial axes and no dilation. `weights` is [output channels, height, width, channels].
Value dnnl_conv2d(Value x, Value weights, const Window& window);
bool is_vendor_product(const graph::Node& node);
/// The name of the library that multiplies matrices on `device`.
std::string vendor_of_products(DeviceKind device);
/// As `cblas_matmul` and `dnnl_conv2d`, for a GPU's libraries: products by cublas, clblast or mps, and convolutions by
/// cudnn, clblast or mps.
Value gpu_matmul(const std::string& vendor, Value a, Value b, bool transpose_a = false, bool transpose_b = false);
Value gpu_conv2d(const std::string& vendor, Value x, Value weights, const Window& window);

// ops/view.cpp
extern const OpDef kReshape, kTranspose, kSlice, kBroadcast;
constexpr AttributeKey<Extents> kOrderAttr{"order"};
Value reshape(Value x, const Shape& shape);
/// Axis i of the result is axis order[i] of `x`.
Value transpose(Value x, const Extents& order);
/// `count` elements along `axis`: start, start + step, ... They must be in range.
Value slice(Value x, int axis, const Dim& start, const Dim& count, std::int64_t step = 1);
Value broadcast(Value x, const Shape& shape);
/// A view of the vector `x` in which element `index` is x[offset + dot(index, strides)]. That must be in range.
Value as_strided(Value x, const Shape& shape, const Shape& strides, const Dim& offset);
/// Adds an axis of extent 1, which becomes number `axis`.
Value with_axis(Value x, int axis);
/// Removes an axis of extent 1.
Value without_axis(Value x, int axis);
/// The vector `x` along `axis`, with the other axes of extent 1.
Value along(Value x, int axis, int rank);
Value flatten(Value x);
/// The other axes keep their order.
Value move_axis(Value x, int from, int to);
Value reverse(Value x, int axis);
/// Element `position` along `axis`. The result lacks that axis.
Value pick(Value x, int axis, const Dim& position);
/// Adds leading axes of extent 1.
Value with_rank(Value x, int rank);
/// An extent that is 1 unless the tensor is empty, as that of x[-1:], becomes 1 where `shape` may be longer.
Value ready_to_broadcast(Value x, const Shape& shape);
Shape broadcast_shape(Graph& graph, const Shape& a, const Shape& b);
/// Where an operand of `shape` is read for `index` of the result that it broadcasts to.
Shape broadcast_index(const Shape& shape, Shape index);

// ops/pad.cpp, ops/concat.cpp
extern const OpDef kPad, kConcat;
/// Negative amounts crop. `fill` has rank 0.
Value pad(Value x, const Shape& before, const Shape& after, Value fill);
Value concat(const std::vector<Value>& parts, int axis);

// ops/reduce.cpp
extern const OpDef kReduce;
/// The reduced axes stay, with extent 1.
Value reduce(Reduction kind, Value x, const Extents& axes);

// ops/matmul.cpp
extern const OpDef kMatmul;
/// The type of a matmul's or a convolution's accumulators, where that is wider than its operands' f16 or bf16.
constexpr AttributeKey<ElementType> kAccumulatorAttr{"sums"};
/// The bits that the i8 weights use, where those are fewer than 8.
constexpr AttributeKey<std::int64_t> kWeightBitsAttr{"bits"};
/// The axes before the last two.
Shape batch_axes_of(Value matrices);
Shape with_matrix(Shape batch, const Dim& rows, const Dim& columns);
/// [..., m, k] by [..., k, n]. The leading axes broadcast. Operands have one type, except that u8 by i8 gives i32.
Value matmul(Value a, Value b);
/// Returns whether `node` is a matmul or a convolution of u8 by i8.
bool multiplies_bytes(const graph::Node& node);
/// Repeats `product`, a matmul or a convolution, on low-precision operands: u8 by i8 with i32 accumulators, or f16 or
/// bf16 with f32 accumulators. If `weights` keep to fewer than 8 `bits`, a pair of products fits in 16 bits, which some
/// CPUs are faster at.
Value widening(const graph::Node& product, Value x, Value weights, std::int64_t bits = 8);
/// The type of a matmul's or a convolution's accumulators, or nothing if its operands do not go together.
std::optional<ElementType> accumulator_type_of(const graph::Node& product);

// ops/conv.cpp, ops/pool.cpp. Images are [batch, spatial..., channels].
extern const OpDef kConv, kPool;
constexpr AttributeKey<std::int64_t> kGroupsAttr{"groups"};
/// Marks a convolution that `fold_strides` made. The zeros that fill its filter must not multiply a NaN or an infinity.
constexpr AttributeKey<bool> kFoldedStrideAttr{"folded"};
/// `weights` is [kernel..., input channels a group, output channels]. Padding is zero.
Value conv(Value x, Value weights, const Window& window, std::int64_t groups = 1);
/// Returns whether a convolution filters each channel by itself.
bool is_depthwise(const graph::Node& conv);
/// Padding takes no part.
Value pool(Reduction kind, Value x, const Window& window);

// ops/compositions.cpp
Value channels_last(Value x);
Value channels_first(Value x);
/// From PyTorch's and ONNX's [output channels, input channels, kernel...] to what `conv` takes.
Value kernel_first(Value weights);
/// Complex numbers are only ever moved; arithmetic takes them apart.
Value real_part(Value z);
Value imaginary_part(Value z);
Value make_complex(Value real, Value imaginary);
Value filled(Graph& graph, ElementType dtype, const Shape& shape, double value);
Value logical_not(Value x);
Value is_nan(Value x);
Value clamp(Value x, Value low, Value high);
/// Reverses the order of numbers, and is its own inverse.
Value mirrored(Value x);
/// The remainder with the sign of `b`.
Value modulo(Value a, Value b);
/// A bool of rank 0 that is true if every element is.
Value all(Value x);
Value relu(Value x);
Value sigmoid(Value x);
Value sum(Value x, const Extents& axes);
Value mean(Value x, const Extents& axes);
/// The first position of the largest element, or of a NaN. The axis stays.
Value argmax(Value x, int axis);
Value softmax(Value x, const Extents& axes);
/// log(sum(exp(shifted))), where the largest element of `shifted` along the axes is 0.
Value log_of_exponentials(Value shifted, const Extents& axes);
/// Divides each sum by the number of taps that fall on `x` or on the padding of `counted`.
Value average_pool(Value x, const Window& window, const Window& counted);

}  // namespace planish::ops
