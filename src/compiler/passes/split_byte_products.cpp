#include "compiler/passes/passes.h"
#include "compiler/passes/rewrite.h"
#include "ir/graph/ops.h"

namespace planish::passes {

using namespace graph;

GraphPtr split_byte_products(const Graph& graph, bool has_dot_product) {
  // An f32 holds the sum of this many products of bytes exactly: 255 * 128 * 512 is below 2^24.
  constexpr std::int64_t kExactTerms = 512;
  constexpr std::int64_t kMostParts = 32;
  return rewrite(graph, [&](const Node& old, const std::vector<Value>& inputs) -> Value {
    if (!ops::multiplies_bytes(old)) return {};
    const Value a = inputs[0];
    const Value b = inputs[1];
    const std::int64_t depth = b.dim(-2).is_constant() ? b.dim(-2).constant() : 0;
    const bool is_matmul = old.op == &ops::kMatmul;
    if (is_matmul && has_dot_product && b.stage() != ValueStage::run && depth % 4 == 0) return {};
    if (!is_matmul || depth == 0 || depth > kExactTerms * kMostParts)
      return with_inputs(old, {ops::cast(a, ElementType::i32), ops::cast(b, ElementType::i32)});
    const std::int64_t part = ceil_div(depth, ceil_div(depth, kExactTerms));
    Value total;
    for (std::int64_t first = 0; first < depth; first += part) {
      const auto piece = [&](Value x, int back) {
        return ops::slice(ops::cast(x, ElementType::f32), x.rank() - back, first, std::min(part, depth - first));
      };
      const Value sums = ops::cast(ops::matmul(piece(a, 1), piece(b, 2)), ElementType::i32);
      total = total ? ops::add(total, sums) : sums;
    }
    return total;
  });
}

}  // namespace planish::passes
