// How values of f16 and bf16 reach a GPU's tensor cores. `widen_half_floats` puts all arithmetic in f32, and marks the
// nodes whose operands the model has in a half type. When the other passes are done, `narrow_operands` acts on that.
#pragma once

#include "ir/graph/graph.h"

namespace planish::passes {

/// On a matmul, a convolution or a pool: the type to which its operands may be rounded, since the model has them in
/// that type. On attention, the same for its keys and values.
constexpr graph::AttributeKey<ElementType> kHalfOperandsAttr{"halves"};

/// Values, each with f16 or bf16.
using HalfTypes = std::map<graph::Value, ElementType>;

/// Returns whether `node` only moves the elements of its inputs.
bool only_moves(const graph::Node& node);
/// Returns whether `node` casts f16 or bf16 to f32.
bool widens_halves(const graph::Node& node);

/// The values that are of a half type, or are only widened and moved from such values.
HalfTypes find_halves(const graph::Graph& graph);

/// The operands that the kernel of `node` can read as halves, if it reads all of them so. Most nodes have none.
std::vector<graph::Value> narrowable_operands(const graph::Node& node);

/// The type that `halves` has for each of `values`, if that is one type.
std::optional<ElementType> common_half_type(const HalfTypes& halves, const std::vector<graph::Value>& values);

struct Narrowing {
  /// With bf16, products of f32 that have weights round their operands to it.
  ElementType precision = ElementType::f32;
  /// False if matmuls go to a vendor's library that takes only f32.
  bool narrows_matmuls = true;
};

/// Gives products, pools and attention their operands as halves where those are marked or hold halves anyway. The
/// accumulators and results stay f32. An operand is rounded by the kernel that computes it and is stored only so, and
/// its other readers widen it as they read.
graph::GraphPtr narrow_operands(const graph::Graph& graph, const Narrowing& narrowing);

}  // namespace planish::passes
