// Products with quantised weights, on the kernels for stored weights.
//
// A kernel for stored weights reads them as they were packed before the run. So the product is compiled once for each
// shape and type of matrix, with its parameters apart, and the library's recipe then packs each matrix, as `pack` does
// for a model.
#include <nlohmann/json.hpp>
#include <unordered_map>

#include "api/array/kernel.h"
#include "api/array/quantized.h"
#include "base/text.h"
#include "compiler/driver/cache.h"
#include "compiler/driver/packer.h"
#include "ir/graph/stored_weights.h"

namespace planish {

using namespace lazy;

/// The node of the words owns this. It says what else went into the packing, since other calls may pair the same words
/// with other scales, biases or formats.
struct lazy::PackedMatrix {
  PackedMatrix(const LazyNode& product, std::string key, run::Code code, Buffer parameters)
      : scales(product.inputs[2]),
        biases(product.inputs[3]),
        signature(std::move(key)),
        kernel(std::move(code), std::move(parameters)) {}

  std::weak_ptr<LazyNode> scales;
  std::weak_ptr<LazyNode> biases;
  std::string signature;
  LoadedKernel kernel;
  std::vector<std::optional<std::uint64_t>> versions;  ///< Of the three arrays' memory, before they were read.
};

namespace {

/// The operands are x of [rows, K], the words, the scales and the biases. If the weights are a stack of matrices, a
/// fifth holds the number of each row's matrix.
Value build_stored_product(Values v, const AffineFormat& format, Dtype dtype) {
  const auto as_rows = [](Value part) {
    return ops::reshape(part, {product(part.shape(), 0, part.rank() - 1), part.dim(-1)});
  };
  const ElementType factors = v[2].dtype() == v[3].dtype() ? v[2].dtype() : ElementType::f32;
  const Dim depth = v[0].dim(1);
  ops::StoredWeights weights{.is_exact = true};
  weights.matrix = ops::join_blocks({.codes = as_rows(v[1]),
                                     .scales = ops::cast(as_rows(v[2]), factors),
                                     .zero_points = {},
                                     .depth = depth.constant(),
                                     .bits = format.bits,
                                     .group = format.group_size,
                                     .is_packed = true,
                                     .offsets = ops::cast(as_rows(v[3]), factors)});
  if (v.size() > 4) {
    weights.matrix = ops::reshape(weights.matrix, {product(v[1].shape(), 0, v[1].rank() - 2), v[1].dim(-2), depth});
    weights.experts = v[4];
  }
  return ops::cast(ops::matmul(ops::cast(v[0], ElementType::f32), weights), internal(dtype));
}

/// The graph of a product for any number of rows, with the weights that `load` gives for its input nodes.
graph::GraphPtr graph_of_product(const LazyNode& node, HostTensor (*load)(const LazyNode&)) {
  auto graph = std::make_unique<graph::Graph>();
  const Dim rows = Dim::symbol("rows");
  const LazyNode& x = *node.inputs[0];
  std::vector operands{graph->add_input("x", {internal(x.dtype), {rows, x.shape[1]}})};
  for (const char* name : {"words", "scales", "biases"}) {
    const LazyNode& part = *node.inputs[operands.size()];
    operands.push_back(
        ops::parameter(*graph, name, internal(part.dtype), part.shape, [&part, load] { return load(part); }));
  }
  if (node.inputs.size() > 4) operands.push_back(graph->add_input("matrices", {ElementType::i64, {rows}}));
  graph->add_output("y", node.recipe.build(operands));
  return graph;
}

/// The code is compiled for weights of zero, so that the cache on disk has one entry for all values.
run::Code code_of_product(const LazyNode& node) {
  // Never destroyed: another thread may be evaluating when the process exits. The limit is on memory mappings.
  static auto& known = *new std::unordered_map<std::string, run::Code>;
  constexpr std::size_t kMostLibraries = 256;
  if (const auto found = known.find(node.recipe.signature); found != known.end()) return found->second;
  if (known.size() >= kMostLibraries) known.clear();
  const graph::GraphPtr graph = graph_of_product(node, [](const LazyNode& part) {
    HostTensor blank(internal(part.dtype), part.shape);
    std::fill_n(blank.mutable_data(), blank.buffer().size(), std::byte{});
    return blank;
  });
  return known[node.recipe.signature] = compiler::load_compiled(*graph, {.separate_parameters = true});
}

std::shared_ptr<PackedMatrix> pack_matrix(const LazyNode& node) {
  const run::Code code = code_of_product(node);
  const graph::GraphPtr source =
      graph_of_product(node, [](const LazyNode& part) { return to_tensor(part.elements()); });
  compiler::Packer packer(nlohmann::ordered_json::parse(code->info->description));
  packer.feed_graph(*source);
  const Buffer parameters = packer.in_memory();
  const Memory memory = adopt(parameters);
  return std::make_shared<PackedMatrix>(node, node.recipe.signature, code,
                                        Buffer({memory.get(), parameters.size()}, memory));
}

Memory multiply_packed(const LazyNode& node) {
  std::shared_ptr<PackedMatrix>& packed = node.inputs[1]->packed;
  // The program may have written to the arrays through NumPy or DLPack, or may still be able to.
  const std::vector versions{version_of(node.inputs[1]->data), version_of(node.inputs[2]->data),
                             version_of(node.inputs[3]->data)};
  const bool is_lent = !versions[0] || !versions[1] || !versions[2];
  if (!packed || is_lent || packed->versions != versions || packed->signature != node.recipe.signature ||
      packed->scales.lock() != node.inputs[2] || packed->biases.lock() != node.inputs[3]) {
    packed.reset();
    packed = pack_matrix(node);
    packed->versions = versions;
  }
  KernelCall call(packed->kernel);
  call.add_input(node.inputs[0]->data.get(), node.inputs[0]->shape);
  if (node.inputs.size() > 4) call.add_input(node.inputs[4]->data.get(), node.inputs[4]->shape);
  return call.run(byte_size(internal(node.dtype), node.shape));
}

/// Multiplies by the transposes of matrices of `shape`. Neither operand is empty.
array stored_product(array x, const QuantizedArray& w, const Extents& shape, const AffineFormat& format, Dtype dtype) {
  const std::int64_t depth = shape.back();
  const std::int64_t columns = shape[shape.size() - 2];
  std::vector<array> inputs{x, w.words, w.scales, w.biases};
  if (shape.size() > 2) {
    Extents stack(shape.begin(), shape.end() - 2);
    Extents rows = stack;
    if (x.ndim() > 1) {
      rows = broadcast_shapes({x.shape().begin(), x.shape().end() - 2}, stack);
      rows.push_back(x.shape(-2));
      stack.push_back(1);
    }
    inputs.push_back(flatten(broadcast_to(iota(stack), rows)));
    rows.push_back(depth);
    x = broadcast_to(x, rows);
  }
  inputs[0] = reshape(x, {-1, depth});
  const array rows = make(
      dtype, {inputs[0].shape(0), columns}, inputs,
      {.signature = fmt::format("{} {} {} {} {} {}", name_of(x.dtype()), describe(w.words), name_of(w.scales.dtype()),
                                name_of(w.biases.dtype()), format.group_size, format.bits),
       .build = [=](Values v) { return build_stored_product(v, format, dtype); },
       .compute = multiply_packed});
  Extents result = x.shape();
  result.back() = columns;
  return reshape(rows, result);
}

}  // namespace

array quantized_matmul(const array& x, const QuantizedArray& w, bool transpose, const AffineFormat& format) {
  const Extents shape = dequantized_shape("quantized_matmul", w, format);
  require_real("quantized_matmul", x);
  const std::int64_t depth = shape[shape.size() - (transpose ? 1 : 2)];
  if (x.ndim() == 0 || x.shape(-1) != depth) {
    throw UserError(
        "quantized_matmul: x is {}, but with transpose={} and weights that dequantise to [{}] its last axis must be {}",
        describe(x), transpose, join(shape, ","), depth);
  }
  const Dtype dtype = promote_types(x.dtype(), promote_types(w.scales.dtype(), w.biases.dtype()));
  // The kernels for stored weights work in f32, on groups that lie along the sum and are known before the run.
  const bool is_input = w.words.node()->is_traced || w.scales.node()->is_traced || w.biases.node()->is_traced;
  if (transpose && dtype != float64 && !is_input && x.size() > 0 && w.words.size() > 0)
    return stored_product(x, w, shape, format, dtype);
  const Dtype wide = working_type(dtype);
  const array weights = dequantize({w.words, astype(w.scales, wide), astype(w.biases, wide)}, format);
  return astype(matmul(astype(x, wide), transpose ? swapaxes(weights, -1, -2) : weights), dtype);
}

}  // namespace planish
