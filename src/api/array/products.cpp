// Matrix products.
#include "api/array/products.h"

#include "api/array/loop_space.h"
#include "api/array/moves.h"

namespace planish {

using namespace lazy;

namespace {

/// An operand of a product in memory. One axis of each of its matrices is contiguous.
struct Matrices {
  explicit Matrices(const NodePtr& node) : dtype(node->dtype), shape(node->shape) {
    const Located found = locate(node);
    data = found.data();
    strides = found.layout.strides;
    if (std::ranges::min(std::span(strides).last(2)) == 1) return;
    copy = dense_copy(node);
    data = copy.get();
    strides = row_major_strides(shape);
  }

  void swap_axes() {
    std::swap(shape.back(), shape.end()[-2]);
    std::swap(strides.back(), strides.end()[-2]);
  }

  /// Returns the operand's number. The space has one more axis, which is `lacked` from its end.
  std::size_t add_to(LoopSpace& space, int lacked) {
    shape.insert(shape.end() - (lacked - 1), 1);
    strides.insert(strides.end() - (lacked - 1), 0);
    return space.add(shape, strides);
  }

  Dtype dtype;
  Extents shape;
  Extents strides;
  std::byte* data;
  Memory copy;
};

/// One kernel serves all sizes and strides, and reads a transposed operand where it lies.
Memory multiply_matrices(const LazyNode& node) {
  Matrices left(node.inputs[0]);
  Matrices right(node.inputs[1]);
  // The space is [batch..., m, k, n], or [batch..., m, n, k] if that is the right operand's order in memory.
  const bool is_transposed = right.strides.back() != 1;
  if (is_transposed) right.swap_axes();
  Extents sizes(node.shape.begin(), node.shape.end() - 1);
  sizes.insert(sizes.end(), right.shape.end() - 2, right.shape.end());
  LoopSpace space(sizes);
  const std::size_t a = left.add_to(space, is_transposed ? 2 : 1);
  const std::size_t b = right.add_to(space, 3);
  space.merge_axes(2);
  const std::size_t rank = space.sizes().size();
  const std::size_t columns_axis = rank - (is_transposed ? 2 : 1);

  // A narrow result would waste most of the usual tile.
  constexpr std::int64_t kNarrow = 16;
  constexpr std::int64_t kLarge = 1536;
  Extents typical(rank, 1);
  std::ranges::fill(std::span(typical).last(3), kLarge);
  if (node.shape.back() <= kNarrow) typical[columns_axis] = kNarrow;
  std::string key = fmt::format("matmul {} {} {} {} ", name_of(left.dtype), name_of(right.dtype), is_transposed,
                                typical[columns_axis]);
  space.describe(a, key);
  space.describe(b, key);
  KernelCall call(key, [&] {
    auto graph = std::make_unique<graph::Graph>();
    Shape shape = space.declare_sizes(*graph, typical);
    shape.erase(shape.end() - (is_transposed ? 1 : 2));
    const ElementType working = internal(is_float(node.dtype) ? working_type(node.dtype) : node.dtype);
    const Value x = ops::cast(space.declare(*graph, a, left.dtype, columns_axis), working);
    const Value y = ops::cast(space.declare(*graph, b, right.dtype, rank - 3), working);
    const Value product = ops::matmul(x, is_transposed ? ops::move_axis(y, y.rank() - 1, y.rank() - 2) : y);
    // Both operands may broadcast an axis of the batch.
    graph->add_output("y", ops::broadcast(ops::cast(product, internal(node.dtype)), shape));
    return graph;
  });
  space.pass_sizes(call);
  space.pass(call, a, left.data, left.dtype, columns_axis);
  space.pass(call, b, right.data, right.dtype, rank - 3);
  return call.run(byte_size(internal(node.dtype), node.shape));
}

array real_matmul(const array& a, const array& b, const Extents& shape) {
  const Dtype dtype = promote_types(a.dtype(), b.dtype());
  const auto build = [dtype](Values v) {
    return ops::matmul(ops::cast(v[0], internal(dtype)), ops::cast(v[1], internal(dtype)));
  };
  if (a.node()->is_traced || b.node()->is_traced) return make(dtype, shape, {a, b}, {.build = build});
  if (a.size() == 0 || b.size() == 0) return zeros(shape, dtype);
  // If one matrix serves the whole batch, the batch is just more rows.
  if (a.ndim() > 2 && b.size() == b.shape(-2) * b.shape(-1)) {
    const array rows = reshape(a, {-1, a.shape(-1)});
    return reshape(real_matmul(rows, reshape(b, {b.shape(-2), b.shape(-1)}), {rows.shape(0), b.shape(-1)}), shape);
  }
  // With a single row or column, each weight is used once, so a fused sum streams them at the speed of memory.
  if (a.shape(-2) == 1 || a.shape(-1) == 1 || b.shape(-1) == 1) {
    const Dtype working = is_float(dtype) ? working_type(dtype) : dtype;
    const array terms = astype(expand_dims(a, -1), working) * astype(expand_dims(b, -3), working);
    return astype(sum(terms, -2), dtype);
  }
  return make(dtype, shape, {a, b}, {.compute = multiply_matrices, .strided_inputs = kAllInputs});
}

}  // namespace

array lazy::bilinear(const array& a, const array& b, const Bilinear& of) {
  if (is_float(a.dtype()) && is_float(b.dtype())) return of(a, b);
  const auto [x, y] = promoted(a, b);
  if (x.dtype() == bool_) return astype(of(astype(x, float32), astype(y, float32)), bool_);
  if (x.dtype() != complex64) return of(x, y);
  return make_complex(of(real(x), real(y)) - of(imag(x), imag(y)), of(real(x), imag(y)) + of(imag(x), real(y)));
}

array matmul(const array& a, const array& b) {
  if (a.ndim() == 0 || b.ndim() == 0)
    throw UserError("matmul needs vectors or matrices, not {} and {}; use * for a number", describe(a), describe(b));
  if (a.shape(-1) != b.shape(b.ndim() == 1 ? 0 : -2)) {
    throw UserError("cannot multiply {} by {}: the first has rows of {}, and the second has columns of {}", describe(a),
                    describe(b), a.shape(-1), b.shape(b.ndim() == 1 ? 0 : -2));
  }
  if (b.ndim() == 1) return squeeze(matmul(a, expand_dims(b, 1)), -1);
  if (a.ndim() == 1) return squeeze(matmul(expand_dims(a, 0), b), -2);
  Extents shape = broadcast_shapes({a.shape().begin(), a.shape().end() - 2}, {b.shape().begin(), b.shape().end() - 2});
  shape.insert(shape.end(), {a.shape(-2), b.shape(-1)});
  return bilinear(a, b, [&](const array& x, const array& y) { return real_matmul(x, y, shape); });
}

array outer(const array& a, const array& b) { return expand_dims(flatten(a), 1) * flatten(b); }

}  // namespace planish
