// Weights that are quantised by blocks: MatMulNBits, GatherBlockQuantized, and DequantizeLinear with a block size.
// Weights that are known while compiling get a quantised type. Others are dequantised by plain nodes during the run.
#include <bit>

#include "base/convert.h"
#include "import/onnx/ops/families.h"
#include "import/onnx/types.h"
#include "ir/graph/interpreter.h"
#include "ir/graph/stored_weights.h"

namespace planish::importer::onnx {
namespace {

constexpr std::int64_t kShortestGroup = 16;

bool is_f32_or_half(ElementType dtype) { return dtype == ElementType::f32 || is_half(dtype); }

/// The matrix as one value of a quantised type. No value if no type fits, or if a part is not known while compiling.
Value as_blocks(AffineMatrix matrix) {
  for (const Value part : {matrix.codes, matrix.scales, matrix.zero_points}) {
    if (part && (part.stage() == graph::ValueStage::run || product(part.shape()) == 0)) return {};
  }
  const ElementType codes = matrix.codes.dtype();
  const bool are_bytes = codes == ElementType::u8 || (codes == ElementType::i8 && !matrix.is_packed);
  if (!are_bytes || matrix.group % kShortestGroup != 0 || !is_f32_or_half(matrix.scales.dtype())) return {};
  const ElementType zeros = matrix.zero_points ? matrix.zero_points.dtype() : codes;
  if (zeros != codes && zeros != matrix.scales.dtype()) {
    if (!is_f32_or_half(zeros)) return {};
    matrix.scales = cast(matrix.scales, ElementType::f32);
    matrix.zero_points = cast(matrix.zero_points, ElementType::f32);
  }
  return join_blocks(matrix);
}

/// The first `count` codes that each row of `bytes` packs, as i64.
Value unpacked_codes(Value bytes, std::int64_t bits, const Dim& count) {
  return slice(digits_of(bytes, 1 << bits, 8 / bits), bytes.rank() - 1, 0, count);
}

/// The bits of an integer type of 8 bits or fewer, and 0 for any other type.
std::int64_t code_bits(const Item& codes) {
  const std::optional<Interval> range = integer_range(element_type_of(codes));
  return range && size_of(codes.tensor.dtype()) == 1 ? std::bit_width<std::uint64_t>(range->high - range->low) : 0;
}

/// For a matrix with a byte for each code, whose zero point ONNX takes to be 0 if none is given.
AffineMatrix with_onnx_zero(AffineMatrix matrix) {
  if (!matrix.zero_points && matrix.codes.dtype() == ElementType::u8)
    matrix.zero_points = filled(matrix.codes.graph(), ElementType::u8, matrix.scales.shape(), 0);
  return matrix;
}

AffineMatrix n_bits_matrix(const Call& call) {
  const std::int64_t bits = call.one_of("bits", {4, 2, 8});
  const std::int64_t columns = call.count("N");
  const std::int64_t depth = call.count("K");
  const std::int64_t block = call.count("block_size");
  const Dim blocks = ceil_div(depth, block);
  const auto packed = [&](Value bytes, const Dim& count) {
    call.graph().require_equal(count * columns, product(bytes.shape()) * (8 / bits),
                               "the packed codes do not fit K, N, bits and block_size");
    return reshape(bytes, {columns, count / (8 / bits)});
  };
  Value zeros = call.optional(3);
  if (zeros)
    zeros = is_float(zeros.dtype()) ? reshape(zeros, {columns, blocks}) : packed(zeros, round_up(blocks, 8 / bits));
  const Value codes = packed(call.input(1), blocks * block);
  return {codes, reshape(call.input(2), {columns, blocks}), zeros, depth, bits, block, true};
}

/// f32[N, K], where element k of a row is in block `block_of`[k].
Value expanded(const AffineMatrix& matrix, Value block_of) {
  const auto per_weight = [&](Value given) { return gather(cast(given, ElementType::f32), block_of, 1); };
  Value zeros = matrix.zero_points;
  if (zeros && !is_float(zeros.dtype())) zeros = unpacked_codes(zeros, matrix.bits, matrix.scales.dim(1));
  zeros = zeros ? per_weight(zeros) : filled(block_of.graph(), ElementType::f32, {}, 1 << (matrix.bits - 1));
  return (cast(unpacked_codes(matrix.codes, matrix.bits, matrix.depth), ElementType::f32) - zeros) *
         per_weight(matrix.scales);
}

/// g_idx, which GPTQ writes, says which block each position of K is in. If every block has its due number of them,
/// this puts them side by side, in `x` and in the codes alike. Returns false if they cannot be.
bool sort_into_blocks(Value g_idx, Value& x, AffineMatrix& matrix) {
  if (g_idx.stage() == graph::ValueStage::run || !is_integer(g_idx.dtype())) return false;
  const HostTensor given = convert(precompute(g_idx), ElementType::i64);
  Extents blocks(given.values<std::int64_t>().begin(), given.values<std::int64_t>().end());
  const bool was_sorted = std::ranges::is_sorted(blocks);
  std::ranges::sort(blocks);
  for (std::int64_t k = 0; k < matrix.depth; ++k) {
    if (blocks[k] != k / matrix.group) return false;
  }
  if (was_sorted) return true;
  if (matrix.codes.dtype() != ElementType::u8) return false;
  const Value order = argsort(g_idx);
  x = gather(x, order, x.rank() - 1);
  matrix.codes = gather(cast(unpacked_codes(matrix.codes, matrix.bits, matrix.depth), ElementType::u8), order, 1);
  if (matrix.zero_points && matrix.zero_points.dtype() == ElementType::u8)
    matrix.zero_points = cast(unpacked_codes(matrix.zero_points, matrix.bits, matrix.scales.dim(1)), ElementType::u8);
  matrix.is_packed = false;
  return true;
}

Value n_bits_product(const Call& call, Value x, bool allows_bytes) {
  const AffineMatrix given = n_bits_matrix(call);
  const int last = x.rank() - 1;
  Value g_idx;
  if (call.has_input(4)) {
    call.graph().require_at_most(given.depth, call.input(4, 1).dim(0), "g_idx is shorter than K");
    g_idx = slice(call.input(4), 0, 0, given.depth);
  }
  AffineMatrix sorted = given;
  Value rows = slice(x, last, 0, given.depth);
  if (const Value blocks = !g_idx || sort_into_blocks(g_idx, rows, sorted) ? as_blocks(sorted) : Value()) {
    // ONNX Runtime keeps f32 activations beside g_idx or real zero points, whatever the level allows.
    const bool rounds = allows_bytes && !g_idx && !(given.zero_points && is_float(given.zero_points.dtype()));
    return matmul(window_of(rows, last, 0, blocks.dim(1)), StoredWeights{.matrix = blocks, .is_exact = !rounds});
  }
  const Value block_of = g_idx ? checked_ids(g_idx, given.scales.dim(1))
                               : iota(call.graph(), given.depth) / size_as(call.graph(), given.group);
  return numpy_matmul(x, swap_last_axes(expanded(given, block_of)));
}

Items matmul_n_bits(const Call& call) {
  // Levels 2 and 3 allow f16 and bf16, which f32 exceeds.
  constexpr std::int64_t kInt8Level = 4;
  const bool allows_bytes = call.integer("accuracy_level", 0) == kInt8Level;
  call.one_of("weight_prepacked", {0});
  const Value a = call.input(0);
  if (!is_f32_or_half(a.dtype()) || a.rank() == 0)
    throw UserError("A is {}, but must be a vector or matrices of f32, f16 or bf16", a.type().str());
  call.graph().require_equal(a.dim(-1), call.count("K"), "the last axis of A does not have K elements");
  const Value y = n_bits_product(call, cast(a, ElementType::f32), allows_bytes);
  return {cast(call.has_input(5) ? y + cast(call.input(5), ElementType::f32) : y, a.dtype())};
}

/// The operands of GatherBlockQuantized, with their shapes checked.
struct QuantizedTable {
  explicit QuantizedTable(const Call& call)
      : data(call.item(0)),
        scales(call.input(2)),
        gather_axis(checked_axis(call.integer("gather_axis", 0), scales.rank())),
        block_axis(checked_axis(call.integer("quantize_axis", 1), scales.rank())),
        bits(call.one_of("bits", {4, 2, 8})),
        is_packed(element_type_of(data) == kUint8Type) {
    const Value codes = data.tensor;
    const bool is_minifloat = data.narrow_type != 0 && code_bits(data) == 0;
    if (!codes || codes.rank() != scales.rank() || (!is_packed && !is_minifloat && code_bits(data) != 4))
      throw UserError("the data must be uint8, int4, uint4 or floats of 8 or 4 bits, with the rank of the scales");
    if (is_packed && (gather_axis != 0 || block_axis != codes.rank() - 1 || block_axis == 0))
      throw Unsupported(
          "with uint8 data, 'gather_axis' must be the first axis and 'quantize_axis' the last, of two or more");
    if (code_bits(data) == 4) call.confirm("bits", 4);
    length = fixed(codes.dim(block_axis), "the quantised axis") * (is_packed ? 8 / bits : 1);
    block = is_minifloat && call.integer("block_size", 1) == 0 ? std::max<std::int64_t>(length, 1)
                                                               : call.count("block_size", 128);
    Shape expected = codes.shape();
    expected[block_axis] = ceil_div(length, block);
    for (int axis = 0; axis < codes.rank(); ++axis) {
      if (!is_minifloat || axis == block_axis || scales.dim(axis) != 1)
        call.graph().require_equal(scales.dim(axis), expected[axis], "the scales do not fit the data and block_size");
    }
    if (!call.has_input(3)) return;
    if (is_minifloat || element_type_of(call.item(3)) != element_type_of(data))
      throw UserError("zero points must have the type of the data, which must be integers");
    zero_points = call.item(3).tensor;
    if (is_packed) expected[block_axis] = ceil_div(expected[block_axis], 8 / bits);
    if (!zero_points || zero_points.shape() != expected) throw UserError("the zero points do not fit the scales");
  }

  /// The f32 slices at `positions` by the kernels for stored weights. No value unless the table is a matrix of them.
  Value gather_rows(Value positions) const {
    if (scales.rank() != 2 || gather_axis != 0 || block_axis != 1 || code_bits(data) == 0) return {};
    const AffineMatrix matrix{data.tensor, scales, zero_points, length, bits, block, is_packed};
    const Value blocks = as_blocks(is_packed ? matrix : with_onnx_zero(matrix));
    if (!blocks) return {};
    return slice(gather(StoredWeights{.matrix = blocks, .is_exact = true}, positions), positions.rank(), 0, length);
  }

  /// The same slices of any table. Only what has been gathered is dequantised.
  Value gather_then_dequantize(Value positions) const {
    graph::Graph& graph = positions.graph();
    const int result_axis = block_axis + (block_axis > gather_axis ? positions.rank() - 1 : 0);
    const auto per_element = [&](Value given, bool is_of_codes) {
      if (gather_axis == block_axis) return gather(given, positions / size_as(graph, block), gather_axis);
      given = gather(given, positions, gather_axis);
      if (is_of_codes && is_packed) given = unpacked_codes(given, bits, scales.dim(-1));
      return gather(given, iota(graph, length) / size_as(graph, block), result_axis);
    };
    Value codes = decoded({gather(data.tensor, positions, gather_axis), data.narrow_type});
    if (is_packed) codes = unpacked_codes(codes, bits, length);
    Value zeros = is_packed ? size_as(graph, 1 << (bits - 1)) : Value();
    if (zero_points) zeros = per_element(zero_points, true);
    return dequantized(codes, per_element(scales, false), zeros);
  }

  Item data;
  Value scales;
  Value zero_points;
  int gather_axis;
  int block_axis;
  std::int64_t bits;
  bool is_packed;
  std::int64_t length = 0;  ///< Of the quantised axis, in elements.
  std::int64_t block = 0;
};

Items gather_block_quantized(const Call& call) {
  const QuantizedTable table(call);
  const Value indices = as_indices(call.input(1));
  const Dim& extent = table.data.tensor.dim(table.gather_axis);
  const Value positions = from_end(indices, size_as(call.graph(), extent));
  Value y = table.gather_rows(positions);
  if (!y) y = table.gather_then_dequantize(positions);
  // Unlike Gather, this operator gives zeros for an index that is out of range.
  Shape places(y.rank(), 1);
  std::ranges::copy(indices.shape(), places.begin() + table.gather_axis);
  return {cast(select(reshape(is_index_below(positions, extent), places), y, 0), table.scales.dtype())};
}

}  // namespace

Value dequantized_blocks(const Call& call) {
  const Item& codes = call.item(0);
  const std::int64_t block = call.integer("block_size", 0);
  if (block <= 0 || codes.tensor.rank() != 2 || codes.tensor.stage() == graph::ValueStage::run || code_bits(codes) == 0)
    return {};
  const int axis = call.axis(2, 1);
  const auto along_rows = [&](Value x) { return x && axis == 0 ? swap_last_axes(x) : x; };
  const Value rows = along_rows(codes.tensor);
  const Value scales = along_rows(decoded(call.item(1)));
  const Value zeros = along_rows(call.has_input(2) ? call.item(2).tensor : Value());
  const Shape groups{rows.dim(0), ceil_div(rows.dim(1), block)};
  if (scales.shape() != groups ||
      (zeros && (zeros.shape() != groups || element_type_of(call.item(2)) != element_type_of(codes))))
    return {};
  const Value blocks =
      as_blocks(with_onnx_zero({rows, scales, zeros, rows.dim(1).constant(), code_bits(codes), block, false}));
  return blocks && blocks.shape() == rows.shape() ? along_rows(recode(blocks, ElementType::f32)) : Value();
}

Value quantized_operand(Value b) {
  if (b.dtype() != ElementType::f32 || b.rank() != 2) return {};
  bool is_transposed = false;
  // None of these nodes changes a number.
  while (b.is(kTranspose) || b.is(kRetype) || (b.is(kCast) && b.dtype() == ElementType::f32)) {
    is_transposed ^= b.is(kTranspose);
    b = b.node().inputs[0];
  }
  return is_transposed && b.is(kRecode) ? b.node().inputs[0] : Value();
}

Importers block_quantized_importers() {
  return {{"com.microsoft.GatherBlockQuantized", gather_block_quantized}, {"com.microsoft.MatMulNBits", matmul_n_bits}};
}

}  // namespace planish::importer::onnx
