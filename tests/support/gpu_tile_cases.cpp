// Products whose operands lie in memory in each way that a GPU's tiles fetch differently.
#include "ir/graph/arithmetic.h"
#include "support/gpu_cases.h"
#include "support/seeds.h"

namespace planish::test {
namespace {

using graph::Value;
using graph::Window;

void aligned_products(Case& made, ElementType dtype) {
  const auto matrix = [&](std::int64_t rows, std::int64_t columns, bool is_transposed) {
    return is_transposed ? ops::transpose(made.input({columns, rows}, dtype), {1, 0})
                         : made.input({rows, columns}, dtype);
  };
  // More chunks than stages, and tiles that reach beyond every edge.
  made.output(ops::matmul(matrix(136, 328, false), matrix(328, 264, false)));
  made.output(ops::matmul(matrix(72, 136, true), matrix(136, 200, true)));
  const Value weights = ops::cast(made.weight({3, 3, 16, 24}, 0.1), dtype);
  made.output(ops::relu(ops::conv(made.input({2, 7, 9, 16}, dtype), weights, Window::square(2, 3, 1, 1))));
}

void unaligned_products(Case& made, ElementType dtype) {
  made.sizes["n"] = 21;
  const Value wide = made.input({Dim::symbol("n"), 140}, dtype);
  const Value weights = ops::cast(made.weight({132, 44}, 0.1), dtype);
  made.output(ops::matmul(ops::slice(wide, 1, 2, 132), weights));
  made.output(ops::matmul(ops::slice(wide, 1, 3, 132), ops::slice(weights, 1, 0, 42)));
}

/// The left operand's neighbours in memory are rows, of which a tile may hold any number.
void transposed_rows(Case& made, ElementType dtype) {
  for (const auto& [batch, rows, depth, columns] : {std::array{8, 8, 8, 1}, {1, 56, 40, 24}, {130, 28, 16, 8}}) {
    made.output(ops::matmul(ops::transpose(made.input({batch, depth, rows}, dtype), {0, 2, 1}),
                            made.input({batch, depth, columns}, dtype)));
  }
}

/// Tiles are planned for a free batch of one, and a run brings many.
void many_rows(Case& made, ElementType dtype) {
  made.sizes["n"] = 1500;
  made.output(ops::matmul(made.input({Dim::symbol("n"), 64}, dtype), ops::cast(made.weight({64, 256}, 0.1), dtype)));
}

/// Returns a matrix that may be stored transposed, and may be a slice of a wider one.
Value random_matrix(Case& made, ElementType dtype, const Shape& batch, const Dim& rows, const Dim& columns) {
  const bool is_transposed = made.random.below(2) == 0;
  const Dim length = is_transposed ? rows : columns;
  const std::int64_t start = length.is_constant() ? pick(made.random, {0, 0, 0, 2, 8}) : 0;
  const int last = static_cast<int>(batch.size()) + 1;
  Shape shape = batch;
  shape.insert(shape.end(), {is_transposed ? columns : rows, start + length});
  const Value matrix = ops::slice(made.input(shape, dtype), last, start, length);
  return is_transposed ? ops::move_axis(matrix, last, last - 1) : matrix;
}

void random_matmul(Case& made, ElementType dtype) {
  const auto size = [&] { return pick(made.random, {1, 2, 6, 8, 12, 24, 37, 56, 64, 112, 136}); };
  const Shape batch(made.random.below(2), pick(made.random, {2, 9}));
  made.sizes["rows"] = size();
  const Dim rows = made.random.below(3) == 0 ? Dim::symbol("rows") : made.sizes["rows"];
  const Dim depth = size() * pick(made.random, {1, 4});
  const Value left = random_matrix(made, dtype, batch, rows, depth);
  made.output(ops::matmul(left, random_matrix(made, dtype, batch, depth, size())));
}

void random_convolution(Case& made, ElementType dtype) {
  const auto one_of = [&](std::initializer_list<std::int64_t> choices) { return pick(made.random, choices); };
  const std::int64_t groups = one_of({1, 1, 2});
  const std::int64_t channels = one_of({2, 3, 8, 20, 64});
  const Window window{{one_of({1, 3}), one_of({1, 2, 3})},
                      {one_of({1, 2}), one_of({1, 3})},
                      {one_of({1, 2}), 1},
                      {one_of({0, 1}), one_of({0, 2})},
                      {one_of({0, 1}), 0}};
  const Value x = made.input({one_of({1, 3}), one_of({7, 14}), one_of({5, 8}), groups * channels}, dtype);
  const Value weights = made.weight({window.kernel[0], window.kernel[1], channels, groups * one_of({5, 16, 72})}, 0.1);
  made.output(ops::conv(x, ops::cast(weights, dtype), window, groups));
}

template <void (*kFill)(Case&, ElementType), ElementType kType>
Case of_type(DeviceKind /*device*/) {
  Case made(1);
  kFill(made, kType);
  return made;
}

}  // namespace

GpuCase random_products(std::uint64_t seed) {
  using enum ElementType;
  const ElementType dtype = std::array{f32, f16, f32, bf16}[seed % 4];
  const auto make = [=](DeviceKind) {
    Case made(seed);
    random_matmul(made, dtype);
    random_convolution(made, dtype);
    return made;
  };
  return {fmt::format("random_products_{}", seed), make, dtype == f32 ? 1e-5 : dtype == f16 ? 0x1p-10 : 0x1p-7};
}

std::vector<GpuCase> tile_cases() {
  using enum ElementType;
  // A half is held to one step of its type.
  return {
      {"aligned_products", of_type<aligned_products, f32>},
      {"unaligned_products", of_type<unaligned_products, f32>},
      {"transposed_rows", of_type<transposed_rows, f32>},
      {"many_rows", of_type<many_rows, f32>, 1e-5, {"for many rows"}},
      {"aligned_f16_products", of_type<aligned_products, f16>, 0x1p-10},
      {"unaligned_bf16_products", of_type<unaligned_products, bf16>, 0x1p-7},
  };
}

}  // namespace planish::test
