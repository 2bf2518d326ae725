#include <utility>

#include "base/error.h"
#include "base/text.h"
#include "ir/graph/half_products.h"
#include "ir/graph/ops.h"
#include "ir/graph/reference.h"

namespace planish::ops {

using namespace graph;
using loop::PrimExpr;

namespace {

struct Vendor {
  Import library;
  DeviceKind device;
  std::vector<ElementType> types = {};  ///< The types that it multiplies, in the order of planish_float_type.
};

const std::map<std::string, Vendor>& vendors() {
  using enum ElementType;
  static const std::map<std::string, Vendor> kVendors{
      {"cblas", {{"libopenblas.so.0", "", "libopenblas0"}, DeviceKind::cpu, {f32, f64}}},
      {"dnnl", {{"libdnnl.so.2", "", "libdnnl2"}, DeviceKind::cpu}},
      {"cublas",
       {{"libcublas.so.13", "", "libcublas of the CUDA toolkit", "libcublas.so.12"},
        DeviceKind::cuda,
        {f32, f64, f16, bf16}}},
      {"cudnn", {{"libcudnn.so.9", "", "cudnn9", "libcudnn.so.8"}, DeviceKind::cuda}},
      {"clblast", {{"libclblast.so.1", "", "libclblast1"}, DeviceKind::opencl, {f32, f64}}},
      // This framework loads the rest of Metal Performance Shaders.
      {"mps",
       {{"/System/Library/Frameworks/MetalPerformanceShadersGraph.framework/MetalPerformanceShadersGraph"},
        DeviceKind::metal,
        {f32}}},
  };
  return kVendors;
}

/// Calls planish_rt_VENDOR_`operation` with a struct of runtime/gpu/vendors.h, unless the result is empty.
Value call_on_gpu(const std::string& vendor, const std::string& operation, const std::vector<Value>& operands,
                  const TensorType& result, const Shape& numbers, const OpDef* op = nullptr) {
  Graph& graph = operands[0].graph();
  for (const Dim& number : numbers) graph.require_at_most(number, INT32_MAX, vendor + " takes sizes below 2^31");
  RoutineBuilder builder(graph, vendor + " " + operation, result, vendors().at(vendor).device);
  std::vector<PrimExpr> words;
  words.reserve(operands.size() + 1 + numbers.size());
  for (const Value operand : operands) words.push_back(loop::bit_cast(builder.input(operand), {}));
  words.push_back(loop::bit_cast(builder.result(), {}));
  words.insert(words.end(), numbers.begin(), numbers.end());
  builder.branch(loop::less(Dim(0), product(result.shape)), [&] {
    const PrimExpr session = loop::variable(loop::kSession, loop::Type::pointer_to(ElementType::u8));
    const PrimExpr call = builder.let(
        loop::bit_cast(loop::call("planish_rt_arguments", {session}), loop::Type::pointer_to(ElementType::i64)));
    for (std::int64_t i = 0; i < std::ssize(words); ++i) builder.store(call, Dim(i), words[i]);
    builder.return_status(loop::call(fmt::format("planish_rt_{}_{}", vendor, operation),
                                     {session, builder.import(vendor_library(vendor)), call}));
  });
  return builder.add_node(op);
}

std::string cannot_multiply(const std::string& vendor, Value a, Value b) {
  return fmt::format("{} cannot multiply {} and {}", vendor, a.type().str(), b.type().str());
}

std::string cannot_convolve(const std::string& vendor, Value x, Value weights) {
  return fmt::format("{} cannot convolve {} with {}", vendor, x.type().str(), weights.type().str());
}

/// Checks the operands of a vendor's matrix product, and returns the shape of the result.
Shape product_shape(const std::string& vendor, Value a, Value b, bool transpose_a, bool transpose_b) {
  const std::vector<ElementType>& types = vendors().at(vendor).types;
  const std::string message = cannot_multiply(vendor, a, b);
  if (b.dtype() != a.dtype() || std::ranges::count(types, a.dtype()) == 0 || a.rank() < 2 || b.rank() != a.rank()) {
    throw UserError("{}; it takes two matrices of one type, from {}", message,
                    join(types, ", ", [](ElementType dtype) { return name_of(dtype); }));
  }
  a.graph().require_equal(a.dim(transpose_a ? -2 : -1), b.dim(transpose_b ? -1 : -2), message);
  const Shape batch = broadcast_shape(a.graph(), batch_axes_of(a), batch_axes_of(b));
  return with_matrix(batch, a.dim(transpose_a ? -1 : -2), b.dim(transpose_b ? -2 : -1));
}

/// The same for a convolution.
Shape convolution_shape(const std::string& vendor, Value x, Value weights, const Window& window) {
  const std::string message = cannot_convolve(vendor, x, weights);
  if (x.dtype() != ElementType::f32 || weights.dtype() != ElementType::f32)
    throw UserError("{}; it takes f32", message);
  x.graph().require_equal(x.dim(3), weights.dim(3), message + "; both must have the channels last");
  Shape shape = window.output_shape(x.graph(), x.shape());
  shape.back() = weights.dim(0);
  return shape;
}

/// A vendor's product with no operand transposed, as `route_products` makes them. Only this form has a reference.
const OpDef kBlasProduct{.name = "custom",
                         .kind = OpKind::opaque,
                         .earliest_stage = ValueStage::run,
                         .infer = declared_type,
                         .reference = [](const ReferenceCall& call) { return kMatmul.reference(call); }};

}  // namespace

std::vector<std::string> vendor_names() {
  std::vector<std::string> names;
  for (const auto& [name, library] : vendors()) names.push_back(name);
  return names;
}

Import vendor_library(const std::string& name) {
  if (!vendors().contains(name))
    throw UserError("unknown library '{}'; expected one of {}", name, join(vendor_names()));
  return vendors().at(name).library;
}

Value cblas_matmul(Value a, Value b, bool transpose_a, bool transpose_b) {
  const ElementType dtype = a.dtype();
  Graph& graph = a.graph();
  const Shape shape = product_shape("cblas", a, b, transpose_a, transpose_b);
  Shape batch(shape.begin(), shape.end() - 2);
  Dim rows = shape[batch.size()];
  const Dim& columns = shape.back();
  const Dim depth = a.dim(transpose_a ? -2 : -1);
  // If one matrix serves the whole batch, the batch is just more rows.
  if (!transpose_a && product(batch_axes_of(b)) == 1) rows *= product(std::exchange(batch, Shape(batch.size(), 1)));
  for (const Dim& size : {rows, columns, depth}) graph.require_at_most(size, INT32_MAX, "cblas takes sizes below 2^31");

  Import gemm = vendor_library("cblas");
  gemm.symbol = dtype == ElementType::f32 ? "cblas_sgemm" : "cblas_dgemm";
  RoutineBuilder builder(graph, gemm.symbol, {dtype, shape});
  const PrimExpr function = builder.import(gemm);
  builder.for_each_index("matrix", batch, [&](Shape index) {
    index.insert(index.end(), {0, 0});
    const auto matrix = [&](const PrimExpr& start, const Shape& of) {
      return loop::address(start, dot(broadcast_index(of, index), dense_strides(of)));
    };
    const auto c_int = [](const Dim& value) { return loop::cast(value, ElementType::i32); };
    const auto pitch = [&](const Shape& of) { return c_int(max(of.back(), 1)); };
    constexpr int kRowMajor = 101;
    constexpr int kAsStored = 111;
    constexpr int kTransposed = 112;
    builder.let(loop::call_through(
        function,
        {c_int(kRowMajor), c_int(transpose_a ? kTransposed : kAsStored), c_int(transpose_b ? kTransposed : kAsStored),
         c_int(rows), c_int(columns), c_int(depth), loop::literal({dtype}, 1), matrix(builder.input(a), a.shape()),
         pitch(a.shape()), matrix(builder.input(b), b.shape()), pitch(b.shape()), loop::literal({dtype}, 0),
         matrix(builder.result(), shape), pitch(shape)}));
  });
  return builder.add_node(transpose_a || transpose_b ? nullptr : &kBlasProduct);
}

Value dnnl_conv2d(Value x, Value weights, const Window& window) {
  const Shape shape = convolution_shape("dnnl", x, weights, window);
  Shape sizes = x.shape();
  for (const Shape& part : {shape, window.kernel_shape(), Shape(window.strides.begin(), window.strides.end()),
                            window.pads_before, window.pads_after}) {
    sizes.insert(sizes.end(), part.begin(), part.end());
  }
  RoutineBuilder builder(x.graph(), "oneDNN convolution", {ElementType::f32, shape});
  const PrimExpr table = builder.scratch(ElementType::i64, std::ssize(sizes));
  for (std::int64_t i = 0; i < std::ssize(sizes); ++i) builder.store(table, Dim(i), sizes[i]);
  builder.return_status(loop::call("planish_rt_dnnl_conv2d", {builder.import(vendor_library("dnnl")), builder.input(x),
                                                              builder.input(weights), builder.result(), table}));
  return builder.add_node();
}

bool is_vendor_product(const Node& node) { return node.op == &kBlasProduct; }

std::string vendor_of_products(DeviceKind device) {
  return std::array{"cblas", "cublas", "clblast", "mps"}.at(static_cast<int>(device));
}

namespace {

Value multiply_on_gpu(const std::string& vendor, Value a, Value b, bool transpose_a, bool transpose_b,
                      ElementType result) {
  const Shape shape = product_shape(vendor, a, b, transpose_a, transpose_b);
  const Shape batch(shape.begin(), shape.end() - 2);
  Dim rows = shape[batch.size()];
  const Dim depth = a.dim(transpose_a ? -2 : -1);
  a.graph().require_at_most(1, depth, cannot_multiply(vendor, a, b) + "; the sums have no terms");
  const auto stride_of = [&](Value& matrices) -> Dim {
    if (product(batch_axes_of(matrices)) == 1) return 0;
    matrices = broadcast(matrices, with_matrix(batch, matrices.dim(-2), matrices.dim(-1)));
    return matrices.dim(-2) * matrices.dim(-1);
  };
  const Dim left_stride = stride_of(a);
  const Dim right_stride = stride_of(b);
  Dim count = product(batch);
  if (!transpose_a && right_stride == 0) rows *= std::exchange(count, 1);
  const std::vector<ElementType>& types = vendors().at(vendor).types;
  constexpr int kToF32 = 2;  // From kPlanishF16 to kPlanishF16ToF32, and likewise for bf16.
  const auto type = std::ranges::find(types, a.dtype()) - types.begin() + (result == a.dtype() ? 0 : kToF32);
  return call_on_gpu(
      vendor, "matmul", {a, b}, {result, shape},
      {type, rows, shape.back(), depth, transpose_a ? 1 : 0, transpose_b ? 1 : 0, count, left_stride, right_stride},
      transpose_a || transpose_b ? nullptr : &kBlasProduct);
}

}  // namespace

Value gpu_matmul(const std::string& vendor, Value a, Value b, bool transpose_a, bool transpose_b) {
  return multiply_on_gpu(vendor, a, b, transpose_a, transpose_b, a.dtype());
}

bool multiplies_halves(const std::string& vendor) { return vendor == "cublas"; }

Value widening_gpu_matmul(const std::string& vendor, Value a, Value b) {
  PLANISH_CHECK(multiplies_halves(vendor) && is_half(a.dtype()));
  return multiply_on_gpu(vendor, a, b, false, false, ElementType::f32);
}

Value gpu_conv2d(const std::string& vendor, Value x, Value weights, const Window& window) {
  const Shape shape = convolution_shape(vendor, x, weights, window);
  x.graph().require_at_most(1, x.dim(3), cannot_convolve(vendor, x, weights) + "; there are no channels");
  // cuDNN pads opposite sides alike, so an odd row or column is added here.
  const Shape& padding = window.pads_before;
  if (window.pads_after != padding) {
    x = pad(x, Shape(4, 0), {0, window.pads_after[0] - padding[0], window.pads_after[1] - padding[1], 0},
            scalar_like(x, 0));
  }
  if (vendor == "mps") weights = transpose(weights, {1, 2, 3, 0});
  return call_on_gpu(vendor, "conv2d", {x, weights}, {ElementType::f32, shape},
                     {x.dim(0), x.dim(1), x.dim(2), x.dim(3), shape[1], shape[2], shape[3], window.kernel[0],
                      window.kernel[1], window.strides[0], window.strides[1], padding[0], padding[1]});
}

}  // namespace planish::ops
