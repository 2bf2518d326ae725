#include "base/error.h"
#include "base/text.h"
#include "graph/ops.h"
#include "graph/reference.h"

namespace planish::ops {

using namespace graph;
using loop::Expr;

namespace {

const std::map<std::string, Import>& vendors() {
  static const std::map<std::string, Import> kVendors{{"cblas", {"libopenblas.so.0", "", "libopenblas0"}},
                                                      {"dnnl", {"libdnnl.so.2", "", "libdnnl2"}}};
  return kVendors;
}

Shape leading(Value matrices) { return {matrices.shape().begin(), matrices.shape().end() - 2}; }

/// Without transposition, as models are routed to it.
const OpDef kBlasProduct{.name = "cblas",
                         .kind = OpKind::opaque,
                         .earliest_stage = Stage::run,
                         .infer = routine_type,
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
  return vendors().at(name);
}

Value cblas_matmul(Value a, Value b, bool transpose_a, bool transpose_b) {
  const DType dtype = a.dtype();
  const std::string message = fmt::format("cblas cannot multiply {} and {}", a.type().str(), b.type().str());
  if (b.dtype() != dtype || (dtype != DType::f32 && dtype != DType::f64) || a.rank() < 2 || b.rank() != a.rank()) {
    throw UserError("{}; it takes two matrices of f32, or two of f64", message);
  }
  Graph& graph = a.graph();
  const Dim depth = a.dim(transpose_a ? -2 : -1);
  const Dim columns = b.dim(transpose_b ? -2 : -1);
  Dim rows = a.dim(transpose_a ? -1 : -2);
  graph.require_equal(depth, b.dim(transpose_b ? -1 : -2), message);
  Shape batch = broadcast_shape(graph, leading(a), leading(b));
  Shape shape = batch;
  shape.insert(shape.end(), {rows, columns});
  // If one matrix serves the whole batch, the batch is just more rows.
  if (!transpose_a && product(leading(b)) == 1) rows *= product(std::exchange(batch, Shape(batch.size(), 1)));
  for (const Dim& size : {rows, columns, depth}) graph.require_at_most(size, INT32_MAX, "cblas takes sizes below 2^31");

  Import gemm = vendor_library("cblas");
  gemm.symbol = dtype == DType::f32 ? "cblas_sgemm" : "cblas_dgemm";
  RoutineBuilder builder(graph, gemm.symbol, {dtype, shape});
  const Expr function = builder.import(gemm);
  builder.for_each_index("matrix", batch, [&](Shape index) {
    index.insert(index.end(), {0, 0});
    const auto matrix = [&](const Expr& start, const Shape& of) {
      return loop::address(start, dot(broadcast_index(of, index), dense_strides(of)));
    };
    const auto c_int = [](const Dim& value) { return loop::cast(value, DType::i32); };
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
  const std::string message = fmt::format("dnnl cannot convolve {} with {}", x.type().str(), weights.type().str());
  if (x.dtype() != DType::f32 || weights.dtype() != DType::f32) throw UserError("{}; it takes f32", message);
  x.graph().require_equal(x.dim(3), weights.dim(3), message + "; both must have the channels last");
  Shape shape = window.output_shape(x.graph(), x.shape());
  shape.back() = weights.dim(0);

  Shape sizes = x.shape();
  for (const Shape& part : {shape, window.kernel_shape(), Shape(window.strides.begin(), window.strides.end()),
                            window.pads_before, window.pads_after}) {
    sizes.insert(sizes.end(), part.begin(), part.end());
  }
  RoutineBuilder builder(x.graph(), "oneDNN convolution", {DType::f32, shape});
  const Expr table = builder.scratch(DType::i64, std::ssize(sizes));
  for (std::int64_t i = 0; i < std::ssize(sizes); ++i) builder.store(table, Dim(i), sizes[i]);
  builder.return_status(loop::call("planish_rt_dnnl_conv2d", {builder.import(vendor_library("dnnl")), builder.input(x),
                                                              builder.input(weights), builder.result(), table}));
  return builder.add_node();
}

}  // namespace planish::ops
