// The GPU cases for stored weights, and for products of few rows.
#include "ir/graph/arithmetic.h"
#include "ir/graph/stored_weights.h"
#include "ir/layers/activations.h"
#include "ir/layers/norms.h"
#include "support/gpu_cases.h"
#include "support/random_weights.h"

namespace planish::test {
namespace {

using graph::Value;
using ops::StoredWeights;

Value pinned_rows(Case& made, std::int64_t rows, std::int64_t depth) {
  return made.input(rounded_activations(made, rows, depth));
}

Case every_quantized_type(DeviceKind /*device*/) {
  Case made(1);
  std::vector all{random_affine(made, 2, 16, ElementType::bf16, ZeroPoint::integer),
                  random_affine(made, 4, 128, ElementType::f32, ZeroPoint::fixed),
                  random_affine(made, 8, 16, ElementType::f16, ZeroPoint::real),
                  random_with_offsets(made, 1, 64, ElementType::bf16)};
  for (const ElementType dtype : kGgufTypes) all.push_back(random_blocks(made, dtype, {37, 512}));
  const std::array rows{pinned_rows(made, 1, 256), pinned_rows(made, 1, 512)};
  const Value positions = some_positions(made);
  for (const Value weights : all) {
    made.output(ops::matmul(rows.at(weights.dim(1) == 256 ? 0 : 1), StoredWeights{weights}));
    made.output(ops::gather(StoredWeights{weights}, positions));
  }
  return made;
}

/// One type for each way to code weights and scales. The CPU's tests have the rest, whose unpacking is the same code.
Case coded_types(DeviceKind /*device*/) {
  Case made(8);
  const Value row = pinned_rows(made, 1, 512);
  const Value positions = some_positions(made);
  for (const ElementType dtype : {ElementType::nvfp4, ElementType::tq1_0, ElementType::iq2_xs, ElementType::mxfp8}) {
    const StoredWeights weights{random_blocks(made, dtype, {37, 512})};
    made.output(ops::matmul(row, weights));
    made.output(ops::gather(weights, positions));
  }
  return made;
}

/// Blocks with several panels, steps that the teams do not divide, rows that share a pass, and experts.
Case few_quantized_rows(DeviceKind /*device*/) {
  Case made(2);
  const auto product = [&](Value x, ElementType dtype, std::int64_t columns) {
    return ops::matmul(x, StoredWeights{random_blocks(made, dtype, {columns, x.dim(-1).constant()})});
  };
  const Value y = product(pinned_rows(made, 1, 96), ElementType::q4_0, 8300);
  made.output(ops::relu(y + made.weight({8300})) * made.input(y.shape()));
  made.output(product(pinned_rows(made, 1, 17'440), ElementType::q4_0, 3));
  made.output(product(pinned_rows(made, 7, 2304), ElementType::q6_k, 33));
  const Value experts = made.input(HostTensor::of<std::int64_t>(ElementType::i64, {4}, {2, 0, 9, -1}));
  made.output(ops::matmul(pinned_rows(made, 4, 256),
                          StoredWeights{random_blocks(made, ElementType::q4_k, {3, 37, 256}), experts}));
  return made;
}

/// One kernel on each side of the host's branches.
Case free_quantized_rows(DeviceKind /*device*/) {
  Case made(3);
  const StoredWeights weights{random_blocks(made, ElementType::q4_0, {70, 160})};
  for (const int rows : {1, 2, 8, 9}) {
    // The factor puts the activations beyond the range of f16, which a kernel must not round them to.
    made.output(ops::matmul(rounded_rows(made, rows, 160) * 4096, weights));
  }
  return made;
}

/// A gated layer after a norm. Its gains are 1 and -1, so that rounding the normalised rows loses nothing.
Case absorbed_producers(DeviceKind /*device*/) {
  Case made(7);
  const auto product = [&](Value x, ElementType dtype) {
    return ops::matmul(x, StoredWeights{random_blocks(made, dtype, {70, x.dim(-1).constant()})});
  };
  const auto normalized = [&](Value x) {
    return layers::rms_norm(x, ops::floor(made.weight({x.dim(-1).constant()})) * 2 + 1, 1e-5);
  };
  for (const Value x : {rounded_rows(made, 1, 2080), rounded_rows(made, 3, 2080)}) {
    const Value y = normalized(x);
    const Value gates = product(y, ElementType::q4_0);
    made.output(product(y, ElementType::q4_0) * layers::silu(gates));
  }
  // A result that has another reader must still be stored.
  const Value y = normalized(pinned_rows(made, 1, 64));
  const Value gates = product(y, ElementType::q8_0);
  made.output(product(y, ElementType::q8_0) * gates);
  made.output(gates);
  made.output(y);
  // Two sums, of which the second needs the first. Opposite numbers make the mean zero.
  const Value half = pinned_rows(made, 1, 64);
  made.output(product(layers::normalize(ops::concat({half, -half}, 1), {1}, 1e-5).value, ElementType::q5_1));
  return made;
}

Case exact_weights(DeviceKind /*device*/) {
  Case made(4);
  const Value q3_k = random_blocks(made, ElementType::q3_k, {37, 256});
  for (const int rows : {2, 19}) made.output(ops::matmul(made.input({rows, 256}), StoredWeights{q3_k}));
  const Value f16 = ops::cast(made.weight({37, 520}), ElementType::f16);
  for (const int rows : {1, 19}) made.output(ops::matmul(made.input({rows, 520}), StoredWeights{f16}));
  const Value bf16 = ops::cast(made.weight({37, 70}), ElementType::bf16);
  made.output(ops::matmul(made.input({2, 3, 70}), StoredWeights{bf16}));
  for (const Value weights : {f16, bf16}) made.output(ops::gather(StoredWeights{weights}, some_positions(made)));
  const Value experts = made.input(HostTensor::of<std::int64_t>(ElementType::i64, {3}, {1, 0, 9}));
  made.output(ops::matmul(made.input({3, 33}), StoredWeights{made.weight({2, 3, 33}), experts}));
  return made;
}

Case few_dense_rows(DeviceKind /*device*/) {
  Case made(5);
  made.output(ops::relu(ops::matmul(made.input({1, 512}), made.weight({512, 100})) + made.weight({100})));
  made.output(ops::matmul(made.input({5, 33}), made.weight({33, 35})));
  return made;
}

Case few_half_rows(DeviceKind /*device*/) {
  Case made(6);
  const auto half = [](Value x) { return ops::cast(x, ElementType::f16); };
  made.output(ops::matmul(half(made.input({2, 70})), half(made.weight({70, 36}))));
  return made;
}

}  // namespace

std::vector<GpuCase> weight_cases() {
  return {
      {"quantized_types", every_quantized_type, 2e-5, {"q4_0 by 8 bits", "iq4_xs by 8 bits", "fzp by f32"}},
      {"coded_types", coded_types, 2e-5, {"nvfp4 by 8 bits", "iq2_xs by 8 bits", "mxfp8 by f32"}},
      {"few_quantized_rows", few_quantized_rows, 2e-5, {"by expert"}},
      // Tensor cores take the weights in bf16.
      {"free_quantized_rows", free_quantized_rows, 0x1p-7, {"; or "}},
      {"absorbed_producers", absorbed_producers, 2e-5, {"with its norm, with its partner", "unless absorbed"}},
      {"exact_weights", exact_weights, 2e-5, {"q3_k by f32", "matrix-vector, bf16"}, true},
      {"few_dense_rows", few_dense_rows, 1e-5, {"matrix-vector, f32"}},
      // One step of the result's type.
      {"few_half_rows", few_half_rows, 0x1p-10, {"matrix-vector, f16"}},
  };
}

}  // namespace planish::test
