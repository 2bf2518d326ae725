// Products whose operands lie in memory in each way that a GPU's tiles fetch differently.
#include "ir/graph/arithmetic.h"
#include "support/gpu_cases.h"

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

template <void (*kFill)(Case&, ElementType), ElementType kType>
Case of_type(DeviceKind /*device*/) {
  Case made(1);
  kFill(made, kType);
  return made;
}

}  // namespace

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
