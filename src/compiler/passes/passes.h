// Each pass returns a new graph that computes the same outputs. driver/preparation.cpp gives their order.
#pragma once

#include "ir/graph/graph.h"

namespace planish::passes {

/// Puts every computed value of f16 and bf16 in f32, so that afterwards a value holds just what its type says. If it
/// `marks_operands`, the nodes that may take halves again get kHalfOperandsAttr (half_operands.h).
graph::GraphPtr widen_half_floats(const graph::Graph& graph, bool marks_operands);

/// Makes a model with free sizes round as it does when they are fixed and its constants are folded. Functions and
/// reductions that depend only on sizes are computed in f64 and then rounded, wherever their last bit matters: before a
/// floor or a comparison, as for a position's bucket, or before another function.
graph::GraphPtr match_folding(const graph::Graph& graph);

/// Gives the logarithm in a spelled-out LogSoftmax the accuracy that the operator has.
graph::GraphPtr refine_log_softmax(const graph::Graph& graph);

/// Leaves a matmul of bytes only where a dot product instruction applies: with weights, at a depth that four divides.
/// The others become products of f32, in parts so short that their sums are exact. Convolutions become those of i32.
graph::GraphPtr split_byte_products(const graph::Graph& graph, bool has_dot_product);

/// Multiplies the codes of a quantised file, where it spells a product as one of i32 or of dequantised tensors. The
/// latter round differently as integers, and stay as they are unless the pass `takes_floats`.
graph::GraphPtr multiply_quantized(const graph::Graph& graph, bool takes_floats);

/// Turns an image's 7x7 convolution of stride 2 into a 4x4 one over squares of four pixels (space-to-depth), which
/// Winograd's algorithm can compute. The new node has kFoldedStrideAttr.
graph::GraphPtr fold_strides(const graph::Graph& graph);

/// Gives convolutions over few channels an input that is padded already, because testing each tap against the border
/// would cost them more than their multiplications do. Narrow groups need none where their kernel may leave out the
/// padding.
graph::GraphPtr pad_thin_convolutions(const graph::Graph& graph, bool spares_narrow_groups);

/// Stores a state, such as a KV cache, in the lower precision that its model allows.
graph::GraphPtr low_precision_state(const graph::Graph& graph);

/// Turns spelled-out attention into the primitive, and lets attention read a KV cache where it lies. Unless the code
/// `is_exact`, a scale on cached keys moves to the scores, and the softmax's result is not rounded to f16 or bf16.
graph::GraphPtr raise_attention(const graph::Graph& graph, bool is_exact);

/// Moves transpositions towards the outputs, where most cancel. Convolutions want channels last and files have them
/// first, so this is what keeps a whole network in one layout.
graph::GraphPtr sink_transposes(const graph::Graph& graph);

/// Moves reshapes past element-wise nodes, which can then be fused with what computed their operand.
graph::GraphPtr sink_reshapes(const graph::Graph& graph);

/// Folds a scale and shift per channel, as batch norm leaves them, into the weights and bias of the product before.
/// Numbers so large that folding would change more than the last bits stay where they are.
graph::GraphPtr fold_channel_scales(const graph::Graph& graph);

/// Where squeeze-and-excite scales each channel of a large image on its way to a 1x1 convolution, scales the
/// convolution's weights instead, which are far fewer.
graph::GraphPtr fold_gates(const graph::Graph& graph);

/// Turns concat(a, b, c) into concat(concat(a, b), c) where the inner one exists, so that all can share one buffer.
graph::GraphPtr nest_concats(const graph::Graph& graph);

/// Replaces consecutive layers whose intermediate results would outgrow L2 with a `bands` node, which takes the image
/// through all of them a band of rows at a time.
graph::GraphPtr band_layers(const graph::Graph& graph, std::int64_t l2_bytes);
/// Replaces each `bands` node with the nodes of its region and a concat. That gives the same kernels, but makes their
/// results values of the graph, which `verify` can then look at.
graph::GraphPtr inline_bands(const graph::Graph& graph);

/// Hands the matrix products of floats to a vendor's library.
graph::GraphPtr route_products(const graph::Graph& graph, const std::string& vendor);

}  // namespace planish::passes
