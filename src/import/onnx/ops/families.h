// The importers, a file for each family, and what one family borrows from another.
#pragma once

#include <cmath>

#include "import/onnx/call.h"
#include "ir/graph/window.h"

namespace planish::importer::onnx {

using graph::Reduction;
// Every importer is a composition of the graph's operators, so their names are in scope.
using namespace ops;  // NOLINT(google-global-names-in-headers)

/// Hides `ops::cast` from the importers, since only the model's own Cast may round a value to f16 or bf16.
inline Value cast(Value x, ElementType to) { return ops::retype(x, to); }

Importers attention_importers();
Importers block_quantized_importers();
Importers control_importers();
Importers elementwise_importers();
Importers indexing_importers();
Importers microsoft_importers();
Importers microsoft_attention_importers();
Importers norms_importers();
Importers ordering_importers();
Importers packing_importers();
Importers products_importers();
Importers quantized_importers();
Importers random_importers();
Importers recurrent_importers();
Importers reductions_importers();
Importers resize_importers();
Importers sampling_importers();
Importers sequences_importers();
Importers shapes_importers();
Importers signal_importers();
Importers slices_importers();
Importers sources_importers();
Importers windows_importers();

// elementwise.cpp
/// Gives a parameter of an activation function by its name, or else the default.
using ParameterSource = std::function<double(const std::string& name, double otherwise)>;
/// An activation function by its operator's name, in either case. Its parameters are asked for at once, in their order.
std::function<Value(Value)> activation(const std::string& name, const ParameterSource& parameter);
Value plus_optional(Value x, Value addend);
/// Applies `op` to the operands from left to right. There must be one at least.
Value combined(const Values& operands, Value (*op)(Value, Value));
/// Floats as they are, and anything else as f64.
Value as_floats(Value x);

// indexing.cpp
/// Counts a negative position from the end of an axis of `extent`.
Dim from_end(const Dim& position, const Dim& extent);
Value from_end(Value positions, Value extent);
/// Integers of any type as i64.
Value as_indices(Value x);
/// i64 positions along an axis of `extent`, with negative ones counted from its end. One out of range fails the run.
Value checked_positions(Value indices, const Dim& extent);
/// The same for token ids, labels and the like, where a negative one is out of range too.
Value checked_ids(Value indices, const Dim& extent);
/// Fails the run unless each of `lengths` is from 0 to `most`.
void check_lengths(Value lengths, const Dim& most);
/// 0, 1, 2... along `axis` of a tensor of `rank`.
Value positions_along(Graph& graph, const Dim& count, int axis, int rank);

// products.cpp, windows.cpp
/// As NumPy's, which takes vectors too.
Value numpy_matmul(Value a, Value b);
Value swap_last_axes(Value x);
Value gemm(const Call& call, Value a, Value b, Value c);
/// With the attributes of `call`. Channels come first.
Value convolve(const Call& call, Value x, Value weights, Value bias);

/// The spatial sizes of `weights`, which the attribute kernel_shape may repeat.
Extents kernel_of(const Call& call, Value weights);
/// The window that the node's attributes give `kernel`, over an `input` of [batch, spatial..., channels].
Window read_window(const Call& call, const Shape& input, const Extents& kernel);
/// For each axis, the input positions that the window reads, as i64[outputs, taps]. Some may lie in the padding.
Values tap_coordinates(Graph& graph, const Window& window, const Shape& outputs);

// slices.cpp
/// Folds positions into an axis as mirrors at its ends would, which repeat the end elements if `repeats_ends`.
Value reflected(Value positions, const Dim& extent, bool repeats_ends);
/// `count` elements from `start` on, with `fill` where the axis has none.
Value window_of(Value x, int axis, const Dim& start, const Dim& count, double fill = 0);
/// Splits `axis` into consecutive pieces of these lengths.
Values cut(Value x, int axis, const Shape& lengths);

// shapes.cpp
/// Reshapes a tensor of one element to rank 0.
Value as_scalar(Value x);
/// The numbers of the axes from `first` on.
Extents axes_from(int first, Value x);
/// The sizes of the axes from `first` up to before `end`.
Shape axes_of(Value x, int first, std::optional<int> end = {});
Shape joined(std::initializer_list<Shape> parts);
/// Stacks the layers along a new axis.
Value stacked(Values layers, int axis);

// control.cpp
struct LoopStep {
  Items carried;
  Values stacked = {};
  Value proceed = {};
};
using StepFunction = std::function<LoopStep(Region&, const Dim& number, const Items& carried)>;
/// As `repeat`, with sequences and optionals among what is carried.
Items repeat_items(Graph& graph, const Dim& limit, const Items& initial, const StepFunction& body);
/// As `repeat_items`, for the node's subgraph "body", which `body` imports with `import_body`. Its outputs from
/// `first_stacked` on are stacked. If every iteration would fail, only the runs that start one fail.
Items repeat_body(const Call& call, const Dim& limit, const Items& initial, std::size_t first_stacked,
                  const StepFunction& body);
/// One of a subgraph's outputs, which must be a tensor.
Value tensor_of(const Items& outputs, std::size_t position);
/// Imports a subgraph that some runs may skip.
Items import_body(const Call& call, const char* name, const Items& inputs, Region& region,
                  const std::optional<Dim>& iteration = {});

// ordering.cpp
/// i64[n]: where the vector `mask` is true.
Value true_positions(Value mask);

// sampling.cpp
/// The weight of a sample at `distance`, in Keys' cubic convolution.
Value cubic_weight(Value distance, double sharpness);

// norms.cpp
/// `x` in the type that the attribute `name` asks to compute in, if that is wider. Narrower types are not imitated.
Value as_precise_as(const Call& call, const char* name, Value x);
/// Over the axes from `first` on, with the mean and the inverse deviation. `bias` may be missing.
Items layer_norm(Value x, Value gain, Value bias, int first, double epsilon, bool centred);

// quantized.cpp
/// A scale or zero point, broadcast against `x`: one number, one for each index of `axis`, or one for each block.
Value spread(Value given, Value x, std::int64_t axis, std::int64_t block = 0);
/// The product of quantised matrices, accumulated in i32. Either zero point may be an empty Value.
Value integer_matmul(Value a, Value a_zero, Value b, Value b_zero);
/// The scale and the zero point must have been through `spread`.
Value dequantized(Value x, Value scale, Value zero);
Item quantized(Value x, Value scale, Value zero, std::int64_t element_type, bool saturates = true);
/// The codes, the scale and the zero point.
Items quantize_dynamically(Value x);

// block_quantized.cpp
/// The f32 result of a DequantizeLinear by blocks, spelled so that `quantized_operand` recognises it. No value if the
/// node's operands have no quantised type.
Value dequantized_blocks(const Call& call);
/// The quantised [N, K] behind `b`, the [K, N] right operand of a product. No value if there is none.
Value quantized_operand(Value b);

// packing.cpp
/// i64, with each number in the last axis replaced by `count` digits, from the least significant on.
Value digits_of(Value numbers, std::int64_t radix, std::int64_t count);

// attention.cpp. Tensors are [batch, heads, positions, width].
Value split_heads(Value x, const Dim& heads);
Value merge_heads(Value x);
/// Heads of `right` serve as many adjacent heads of `left` as it takes.
Value grouped_matmul(Value left, Value right);
/// The attribute "scale", or one over the root of the queries' depth.
Value attention_scale(const Call& call, Value queries);
/// New keys or values, rounded to the type of their KV cache if that is f16 or bf16.
Value as_cached_in(Value past, Value rows);
/// `rows` after those of `past`, which may be missing, along the last axis but one.
Value appended(Value past, Value rows);
/// As `in_f32`, but the inputs at the positions `caches` keep their type, since to widen a KV cache is to copy it.
Importer in_f32_but_for(std::vector<std::size_t> caches, Importer importer);
/// `layers::rope`, for tables of [batch or 1, positions, pairs].
Value rope(Value x, Value cosines, Value sines, bool interleaved);

}  // namespace planish::importer::onnx
