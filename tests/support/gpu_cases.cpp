#include "support/gpu_cases.h"

#include "ir/layers/attention.h"
#include "ir/layers/recurrent.h"
#include "support/attention_cases.h"

#include <cmath>

#include "compiler/passes/route_convolutions.h"
#include "import/zoo/zoo.h"
#include "io/quant/quant.h"
#include "ir/graph/arithmetic.h"
#include "ir/graph/compaction.h"
#include "ir/graph/control.h"
#include "ir/graph/interpreter.h"
#include "ir/graph/ranking.h"
#include "ir/graph/stored_weights.h"
#include "ir/layers/activations.h"
#include "ir/layers/norms.h"
#include "support/gpu_attention_cases.h"
#include "verify/compare.h"

namespace planish::test {
namespace {

using graph::Reduction;
using graph::Value;
using graph::Window;

template <void (*kFill)(Case&)>
Case portable(DeviceKind /*device*/) {
  Case made(1);
  kFill(made);
  return made;
}

Dim free_size(Case& made, const std::string& name, std::int64_t value) {
  made.sizes[name] = value;
  return Dim::symbol(name);
}

Value dense(Case& made, Value x, std::int64_t columns) {
  const std::int64_t depth = x.dim(-1).constant();
  return ops::matmul(x, made.weight({depth, columns}, std::sqrt(3.0 / static_cast<double>(depth)))) +
         made.weight({columns});
}

void products(Case& made) {
  made.output(ops::relu(dense(made, made.input({70, 33}), 130)));
  made.output(dense(made, made.input({1, 700}), 65));
  made.output(dense(made, made.input({9, 9000}), 12));
  made.output(dense(made, made.input({free_size(made, "n", 3), 17, 260}), 9));
  const Dim depth = free_size(made, "k", 37);
  made.output(ops::matmul(ops::transpose(made.input({2, 1, depth, 19}), {0, 1, 3, 2}), made.input({3, depth, 21})));
  made.output(ops::matmul(made.input({5, 7}, ElementType::i32), made.input({7, 3}, ElementType::i32)));
  made.output(ops::matmul(made.input({5, free_size(made, "none", 0)}), made.input({Dim::symbol("none"), 3})));
}

void large_tiles(Case& made) { made.output(dense(made, made.input({1020, 48}), 1020)); }

template <ElementType kHalf>
void half_products(Case& made) {
  const auto half = [&](const Shape& shape) { return ops::cast(made.input(shape), kHalf); };
  made.output(ops::matmul(half({70, 45}), half({45, 67})));
  made.output(ops::matmul(half({3, free_size(made, "n", 5), 300}), ops::transpose(half({9, 300}), {1, 0})));
  made.output(ops::conv(half({1, 9, 9, 7}), ops::cast(made.weight({3, 3, 7, 17}), kHalf), Window::square(2, 3, 2, 1)));
}

void convolutions(Case& made) {
  const Value x = made.input({free_size(made, "n", 2), 9, free_size(made, "w", 11), 24});
  made.output(ops::relu(made.conv(x, 40, Window::square(2, 3, 1, 1))));
  made.output(made.conv(x, 6, Window::square(2, 5, 2, 2), 3));
  made.output(made.conv(x, 24, Window::square(2, 3, 2, 1), 24));
  made.output(ops::pool(Reduction::max, x, Window::square(2, 3, 2, 1)));
}

/// The tensors are large enough for each thread to take a vector, unless it would have to gather.
void wide_elements(Case& made) {
  const Value x = made.input({1, 66, 64, 16});
  made.output(ops::pool(Reduction::max, ops::relu(x) + made.weight({16}), Window::square(2, 3, 1, 1)));
  made.output(ops::cast(x * 3, ElementType::f16));
  made.output(ops::less(ops::transpose(x, {0, 3, 1, 2}), 0));
  made.output(ops::cast(ops::slice(made.input({4200, 19}), 1, 1, 16) * 9, ElementType::i64));
}

void reductions(Case& made) {
  const Value x = made.input({3, 41, 70});
  for (const Extents& axes : {Extents{2}, {1}, {0, 2}, {0}}) made.output(ops::sum(x, axes));
  made.output(ops::reduce(Reduction::max, made.input({free_size(made, "n", 20'011)}), {0}));
  made.output(ops::reduce(Reduction::product, made.input({5, 40}) * 0.1 + 1, {1}));
  made.output(ops::softmax(made.input({3, 1100}), {1}));
  made.output(ops::argmax(x, 2));
}

/// A layer of the shape of MiniLM's.
template <int kLength>
void encoder(Case& made) {
  const Dim length = free_size(made, "length", kLength);
  const Value x = made.input({2, length, 96});
  const auto heads = [&](const Extents& order) {
    return ops::transpose(ops::reshape(dense(made, x, 96), {2, length, 3, 32}), order);
  };
  const Value queries = heads({0, 2, 1, 3});
  const Value scores = ops::matmul(queries, heads({0, 2, 3, 1})) * 0.18;
  const Value weights = ops::softmax(scores + made.input({2, 1, 1, length}), {3});
  const Value merged = ops::reshape(ops::transpose(ops::matmul(weights, heads({0, 2, 1, 3})), {0, 2, 1, 3}), x.shape());
  made.output(layers::gelu(layers::normalize(merged + x, {2}, 1e-5).value, false));
}

void dense_attention_case(Case& made) { dense_attention(made, 19); }

void orders(Case& made) {
  const Value x = made.input({3, free_size(made, "n", 77)});
  made.inputs[0].tensor.mutable_values<float>()[5] = NAN;
  made.output(ops::argsort(ops::floor(x * 9)));
  made.output(ops::top_k(ops::floor(x * 9), 1, 5, true));
  made.output(ops::top_k(ops::floor(made.input({2, 9, 5}) * 3), 1, 4, false));
  // Whole numbers make the overlaps exact, however a GPU divides.
  const Value scores = ops::floor(made.input({2, 2, 300}) * 20);
  const ops::Suppression boxes{ops::floor(made.input({2, 300, 4}) * 8), scores, ops::scalar_like(scores, 0.2071),
                               ops::scalar_like(scores, -5), false};
  made.output(ops::suppress(boxes, 290));
  const ops::Suppression few{
      ops::slice(boxes.boxes, 1, 0, 30), ops::slice(scores, 2, 0, 30), boxes.iou_threshold, {}, true};
  made.output(ops::suppress(few, 9));
  made.output(ops::cumulative(Reduction::sum, made.input({4, 33, 5}), 1));
  const Value places = made.input({40}, ElementType::i64);
  const Value base = made.input({300});
  made.output(ops::scatter(base, places, made.input({40})));
  made.output(ops::scatter(base, places, made.input({40}), Reduction::sum));
  made.output(ops::scatter(ops::filled(*made.graph, ElementType::f32, {30, 7}, 2), places, made.input({40, 7})));
  const Value mask = ops::less(base, 0);
  made.output(ops::compact(mask, ops::measure(ops::sum(ops::cast(mask, ElementType::i64), {0}))));
  made.output(ops::gather(x, places, 1));
}

void numbers(Case& made) {
  using enum ElementType;
  const std::vector<float> specials{NAN, INFINITY, -INFINITY, 0,       -0.5, 1e-3F, 0.75,
                                    2.5, -129.5,   300,       65535.5, 3e9,  -3e9,  2e19F};
  const Value x = made.input(HostTensor::of(f32, {std::ssize(specials)}, specials));
  for (const ElementType to : {i8, u8, i16, u16, i32, u32, i64, u64}) {
    const Value whole = ops::cast(x, to);
    const Value other = ops::reverse(whole, 0);
    made.output(ops::maximum(ops::abs(whole * other - whole / other), ops::shift_right(-whole, other)));
    made.output(ops::minimum(ops::minimum(whole, -other), whole / 3));
  }
  for (const ElementType through : {i16, u16, i32, i64}) {
    const Value shorts = ops::cast(ops::cast(x, i16), through);
    made.output(ops::cast(ops::cast(-shorts, i16), i32));
    made.output(ops::cast(ops::cast(shorts - shorts * 2, i16), f32));
  }
  made.output(ops::cast(-ops::abs(ops::minimum(ops::cast(x, i8), ops::cast(ops::reverse(x, 0), i8))), u16));
  const Value half_range = made.input(HostTensor::of<std::uint16_t>(u16, {2}, {0x8000, 0x8000}));
  made.output(ops::minimum(half_range + ops::reverse(half_range, 0), 1));
  made.output(ops::minimum(ops::cast(ops::cast(x, f16), f32), ops::cast(ops::cast(ops::reverse(x, 0), bf16), f32)));
  made.output(ops::logical_not(ops::less(x, 1)) & ops::cast(x, boolean));
  const Value y = made.input({64});
  Value total = ops::pow(y + 2, y) + ops::math("atan2", {y, y + 0.5}) + ops::log(y + 2) + ops::sqrt(y + 2) +
                ops::math("acosh", {y + 3});
  for (const char* name : {"exp", "tanh", "erf", "expm1", "log1p", "sin", "cos", "tan", "asin", "acos", "atan", "sinh",
                           "cosh", "asinh", "atanh", "rint"})
    total = total + ops::math(name, {y * 0.9});
  made.output(total + ops::math("fmod", {y, y * 0.3}));
}

void doubles(Case& made) {
  const Value x = made.input({9, 40}, ElementType::f64);
  made.output(ops::softmax(ops::matmul(ops::exp(x), ops::transpose(x, {1, 0})), {1}));
}

void language(Case& made) {
  const Dim count = free_size(made, "n", 270);
  const auto heads = [&](std::int64_t number, std::int64_t length) { return made.input({count, number, length}); };
  const layers::SequenceRows rows = ops::sequence_rows(*made.graph, count);
  made.output(layers::cached_attention("a", heads(2, 8), heads(1, 8), heads(1, 5), rows,
                                       {.scale = 2, .soft_cap = 3, .alibi_slopes = made.weight({2}, 0.1)}));
  made.output(layers::cached_attention("b", heads(1, 4), heads(1, 4), heads(1, 4), rows, {.window = 7}));
  const Value weights = ops::constant(*made.graph, io::quantize(precompute(made.weight({37, 64})), ElementType::q4_0));
  made.output(ops::matmul(ops::gather(ops::StoredWeights{weights}, made.input({5}, ElementType::i64)),
                          ops::StoredWeights{weights}));
  const ops::StoredWeights stack{
      ops::constant(*made.graph, io::quantize(precompute(made.weight({3, 7, 64})), ElementType::q8_0)),
      made.input(HostTensor::of<std::int64_t>(ElementType::i64, {2, 2}, {2, 0, 9, -1})), true};
  made.output(ops::matmul(ops::gather(stack, made.input({2, 2}, ElementType::i64)), stack));
}

void recurrent(Case& made) {
  const Dim count = free_size(made, "n", 19);
  const layers::SequenceRows rows = ops::sequence_rows(*made.graph, count);
  const Value x = layers::causal_convolution("taps", made.input({count, 90}), made.weight({90, 4}), rows);
  const layers::DeltaNetHeads heads{made.input({count, 1, 9}), made.input({count, 1, 9}) * 0.2,
                                    ops::reshape(x, {count, 2, 45}), -ops::abs(made.input({count, 2})),
                                    ops::sigmoid(made.input({count, 2}))};
  made.output(layers::gated_delta_rule("matrices", heads, rows));
}

/// B = A + 1 over 12 elements, as three blocks of four threads.
Case bound_loops(DeviceKind device) {
  Case made(1);
  const Value a = made.input({12});
  graph::RoutineBuilder builder(*made.graph, "bound", a.type(), device);
  const loop::PrimExpr from = builder.input(a);
  builder.launch(3, 4, [&](const Dim& block, const Dim& thread) {
    builder.store(builder.result(), 4 * block + thread,
                  loop::load(from, 4 * block + thread) + loop::literal({ElementType::f32}, 1));
  });
  made.output(device == DeviceKind::cpu ? a + 1 : builder.add_node());
  return made;
}

Case vendor_products(DeviceKind device) {
  Case made(1);
  const auto multiply = [&](const Shape& left, const Shape& right, bool transposes_left, bool transposes_right) {
    const Value a = made.input(left);
    const Value b = made.input(right);
    const auto flipped = [](Value x, bool flips) { return flips ? ops::move_axis(x, x.rank() - 1, x.rank() - 2) : x; };
    return device == DeviceKind::cpu
               ? ops::matmul(flipped(a, transposes_left), flipped(b, transposes_right))
               : ops::gpu_matmul(ops::vendor_of_products(device), a, b, transposes_left, transposes_right);
  };
  made.output(multiply({1024, 128}, {128, 256}, false, false) + 1);
  made.output(multiply({2, 7, 5}, {1, 3, 7}, true, true));
  made.output(multiply({2, 1, free_size(made, "n", 4), 7}, {1, 3, 7, 5}, false, false));
  return made;
}

/// OpenCL has no library for them.
Case vendor_convolutions(DeviceKind device) {
  Case made(1);
  const Value x = made.input({2, 9, 12, 5});
  const Value weights = made.input({7, 3, 2, 5});
  for (const Window& window :
       {Window{{3, 2}, {1, 1}, {1, 1}, {1, 0}, {1, 1}}, Window{{3, 2}, {2, 3}, {1, 1}, {0, 0}, {0, 0}}}) {
    made.output(device == DeviceKind::cpu
                    ? ops::conv(x, ops::transpose(weights, {1, 2, 3, 0}), window)
                    : ops::gpu_conv2d(passes::vendor_of_convolutions(device), x, weights, window));
  }
  return made;
}

/// A select in an index, once on each side of its condition.
void selected_sizes(Case& made) {
  const Dim n = free_size(made, "n", 9);
  const Value x = made.input({n});
  for (const int limit : {8, 9})
    made.output(ops::relu(ops::slice(x, 0, select(Condition::at_most(n, limit), n / 2, 1), n / 3)));
}

}  // namespace

std::vector<GpuCase> kernel_cases() {
  std::vector<GpuCase> cases{
      {"products", portable<products>, 1e-5, {"depth in"}},
      {"large_tiles", portable<large_tiles>, 1e-5, {"tiles 128x64"}},
      // One step of the result's type.
      {"f16_products", portable<half_products<ElementType::f16>>, 0x1p-10},
      {"bf16_products", portable<half_products<ElementType::bf16>>, 0x1p-7},
      {"convolutions", portable<convolutions>},
      {"wide_elements", portable<wide_elements>, 1e-5, {"a thread for"}},
      {"reductions", portable<reductions>, 1e-5, {"teams of"}},
      {"short_encoder", portable<encoder<7>>, 1e-5, {"attention", "rows"}},
      {"long_encoder", portable<encoder<70>>},
      {"dense_attention", portable<dense_attention_case>},
      {"sequence_attention", portable<attention_over_sequences>},
      {"cache_updates", portable<cache_updates>},
      {"selected_sizes", portable<selected_sizes>},
      {"orders", portable<orders>},
      {"numbers", portable<numbers>},
      {.name = "doubles", .make = portable<doubles>, .tolerance = 1e-13, .needs_doubles = true},
      {.name = "language", .make = portable<language>, .is_exact = true},
      {.name = "recurrent", .make = portable<recurrent>},
      {"bound_loops", bound_loops},
  };
  std::ranges::copy(weight_cases(), std::back_inserter(cases));
  std::ranges::move(attention_kernel_cases(), std::back_inserter(cases));
  return cases;
}

std::vector<GpuCase> vendor_cases() {
  return {{"vendor_products", vendor_products}, {"vendor_convolutions", vendor_convolutions}};
}

GpuCase random_case(std::uint64_t seed) {
  return {fmt::format("random_{}", seed), [seed](DeviceKind) { return random_network(seed); }, 2e-5};
}

GpuCase resnet_case() {
  return {"resnet18", [](DeviceKind) {
            Case made(1);
            const Extents shape{1, 3, 224, 224};
            made.graph =
                importer::zoo::build("resnet18", nullptr, {{importer::zoo::kInputName, {shape.begin(), shape.end()}}});
            made.inputs = {{importer::zoo::kInputName, verify::random_tensor(made.random, ElementType::f32, shape)}};
            return made;
          }};
}

}  // namespace planish::test
