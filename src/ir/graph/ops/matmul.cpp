#include "base/error.h"
#include "ir/graph/ops.h"
#include "ir/graph/reference.h"
#include "ir/graph/stored_weights.h"
#include "ir/loop/convert.h"

namespace planish::ops {

using namespace graph;

namespace {

std::vector<TensorType> infer_matmul(const Node& node) {
  if (reads_stored_weights(node)) return infer_stored_matmul(node);
  const Value a = node.inputs[0];
  const Value b = node.inputs[1];
  const std::string message = fmt::format("cannot multiply the matrices {} and {}", a.type().str(), b.type().str());
  const std::optional<ElementType> dtype = accumulator_type_of(node);
  if (!dtype || a.rank() < 2) throw UserError("{}", message);
  node.graph->require_equal(a.dim(-1), b.dim(-2), message);
  const Shape batch = broadcast_shape(*node.graph, batch_axes_of(a), batch_axes_of(b));
  return {{*dtype, with_matrix(batch, a.dim(-2), b.dim(-1))}};
}

std::vector<HostTensor> matmul_reference(const ReferenceCall& call) {
  if (reads_stored_weights(call.node)) return stored_matmul_reference(call);
  const Extents shape = call.shape();
  const Extents batch(shape.begin(), shape.end() - 2);
  const std::int64_t rows = shape[shape.size() - 2];
  const std::int64_t columns = shape.back();
  const std::int64_t depth = call.inputs[0].shape().back();
  return {in_wide_type(call.dtype(), [&]<class T>(T) {
    const auto operand = [&](int position, std::int64_t height, std::int64_t width) {
      Extents full = batch;
      full.insert(full.end(), {height, width});
      return broadcast_elements(convert(call.inputs[position], kWideType<T>), full);
    };
    const HostTensor a = operand(0, rows, depth);
    const HostTensor b = operand(1, depth, columns);
    HostTensor result = filled_with_identity<T>(Reduction::sum, call.dtype(), shape);
    const T* left = a.values<T>().data();
    const T* right = b.values<T>().data();
    T* accumulators = result.mutable_values<T>().data();
    const std::int64_t all_rows = element_count(batch) * rows;
    // In blocks whose accumulators stay in the cache. Each sum still takes its terms in order.
    constexpr std::int64_t kRows = 12;
    constexpr std::int64_t kColumns = 256;
    for (std::int64_t top = 0, bottom = 0; top < all_rows; top = bottom) {
      bottom = std::min(top + kRows, (top / rows + 1) * rows);
      const T* matrix = right + top / rows * depth * columns;
      for (std::int64_t first = 0; first < columns; first += kColumns) {
        const std::int64_t width = std::min(kColumns, columns - first);
        for (std::int64_t k = 0; k < depth; ++k) {
          for (std::int64_t row = top; row < bottom; ++row)
            add_scaled_row(accumulators + row * columns + first, left[row * depth + k], matrix + k * columns + first,
                           width);
        }
      }
    }
    return as_result(result, call.dtype());
  })};
}

loop::PrimExpr matmul_element(const Node& node, Elements& elements, const Shape& index) {
  PLANISH_CHECK(!reads_stored_weights(node));
  const Value a = node.inputs[0];
  const Value b = node.inputs[1];
  const ElementType dtype = node.types[0].dtype;
  return elements.reduce(Reduction::sum, dtype, {a.dim(-1)}, [&](Elements& inner, const Shape& k) {
    Shape left = broadcast_index(a.shape(), index);
    Shape right = broadcast_index(b.shape(), index);
    left.back() = k[0];
    right[right.size() - 2] = k[0];
    const loop::PrimExpr factor = loop::convert(inner.builder(), inner.read(a, left), dtype);
    return factor * loop::convert(inner.builder(), inner.read(b, right), dtype);
  });
}

}  // namespace

const OpDef kMatmul{.name = "matmul",
                    .kind = OpKind::contraction,
                    .infer = infer_matmul,
                    .reference = matmul_reference,
                    .element = matmul_element};

Shape batch_axes_of(Value matrices) { return {matrices.shape().begin(), matrices.shape().end() - 2}; }

Shape with_matrix(Shape batch, const Dim& rows, const Dim& columns) {
  batch.insert(batch.end(), {rows, columns});
  return batch;
}

bool multiplies_bytes(const Node& node) {
  return (is_dense_matmul(node) || node.op == &kConv) && node.inputs[0].dtype() != node.inputs[1].dtype();
}

std::optional<ElementType> accumulator_type_of(const Node& product) {
  const ElementType left = product.inputs[0].dtype();
  const ElementType right = product.inputs[1].dtype();
  if (left == ElementType::u8 && right == ElementType::i8) return ElementType::i32;
  if (left != right || left == ElementType::boolean || left == ElementType::c64) return std::nullopt;
  return product.has(kAccumulatorAttr) ? product.get(kAccumulatorAttr) : left;
}

Value widening(const Node& product, Value x, Value weights, std::int64_t bits) {
  Attributes attributes = product.attributes;
  if (is_half(x.dtype())) attributes.set(kAccumulatorAttr, ElementType::f32);
  if (bits < 8) attributes.set(kWeightBitsAttr, bits);
  return x.graph().add({product.op, {x, weights}, attributes}).output();
}

Value matmul(Value a, Value b) {
  const int rank = std::max(a.rank(), b.rank());
  return a.graph().add({&kMatmul, {with_rank(a, rank), with_rank(b, rank)}}).output();
}

}  // namespace planish::ops
