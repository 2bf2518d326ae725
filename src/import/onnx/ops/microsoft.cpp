// The fused and quantised operators that ONNX Runtime's optimisers write.
#include "import/onnx/ops/families.h"
#include "ir/layers/activations.h"

namespace planish::importer::onnx {
namespace {

Items skip_layer_norm(const Call& call, bool centred) {
  const Value total = plus_optional(call.input(0), call.optional(centred ? 4 : 3)) + call.input(1);
  Items results = layer_norm(total, call.input(2), centred ? call.optional(3) : Value(), checked_axis(-1, total.rank()),
                             call.real("epsilon", 1e-12), centred);
  results.emplace_back(total);
  return results;
}

Items embed_layer_norm(const Call& call) {
  const Value tokens = call.input(0, 2);
  const auto rows = [&](std::size_t table, Value indices) {
    return gather(call.input(table, 2), checked_ids(indices, call.input(table).dim(0)));
  };
  Value total = rows(2, tokens) + rows(3, call.has_input(8) ? call.input(8, 2) : iota(call.graph(), tokens.dim(1)));
  // Without their ids, all tokens are of the first segment.
  if (call.has_input(1) || call.has_input(4))
    total = total + rows(4, call.has_input(1) ? call.input(1, 2) : size_as(call.graph(), 0));
  const Value lengths = call.has_input(7) ? flatten(sum(cast(equal(call.input(7, 2), 1), ElementType::i32), {1}))
                                          : filled(call.graph(), ElementType::i32, {tokens.dim(0)}, 0);
  return {layer_norm(total, call.input(5), call.optional(6), 2, call.real("epsilon", 1e-12), true)[0], lengths, total};
}

Importer biased_gelu(bool by_tanh) {
  return in_f32([by_tanh](const Call& call) {
    return Items{layers::gelu(plus_optional(call.input(0), call.optional(1)), by_tanh)};
  });
}

Items quick_gelu(const Call& call) { return {layers::swish(call.input(0), call.real("alpha", 1.702))}; }

Items fused_matmul(const Call& call) {
  const auto operand = [&](std::size_t input, const char* batch_flag) {
    const Value x = call.input(input);
    return call.flag(batch_flag) && x.rank() > 2 ? move_axis(x, 0, x.rank() - 2) : x;
  };
  return {gemm(call, operand(0, "transBatchA"), operand(1, "transBatchB"), {})};
}

Items fused_conv(const Call& call) {
  const Value y = plus_optional(convolve(call, call.input(0), call.input(1), call.optional(2)), call.optional(3));
  const std::string name = call.text("activation", "");
  const std::vector<float> given = call.reals("activation_params");
  if (name == "Clip" && given.size() == 2) return {clamp(y, given[0], given[1])};
  std::size_t used = 0;
  const auto next = [&](const std::string&, double otherwise) {
    return used < given.size() ? given[used++] : otherwise;
  };
  return {name.empty() ? y : activation(name, next)(y)};
}

Items fused_gemm(const Call& call) {
  const Value y = gemm(call, call.input(0, 2), call.input(1, 2), call.optional(2));
  const std::string name = call.text("activation", "");
  const auto named = [&](const std::string& parameter, double otherwise) {
    return call.real("activation_" + parameter, otherwise);
  };
  return {name.empty() ? y : activation(name, named)(y)};
}

Items scaled_sums(Value sums, Value a_scale, Value b_scale, Value bias) {
  return {plus_optional(cast(dequantized(sums, a_scale * b_scale, {}), a_scale.dtype()), bias)};
}

Items matmul_integer_to_float(const Call& call) {
  return scaled_sums(integer_matmul(call.input(0), call.optional(4), call.input(1), call.optional(5)), call.input(2),
                     call.input(3), call.optional(6));
}

Items dynamic_quantize_matmul(const Call& call) {
  const Items a = quantize_dynamically(call.input(0));
  return scaled_sums(integer_matmul(a[0].tensor, a[2].tensor, call.input(1), call.optional(3)), a[1].tensor,
                     call.input(2), call.optional(4));
}

}  // namespace

Importers microsoft_importers() {
  return {
      {"com.microsoft.BiasGelu", biased_gelu(false)},
      {"com.microsoft.DynamicQuantizeMatMul", dynamic_quantize_matmul},
      {"com.microsoft.EmbedLayerNormalization", embed_layer_norm},
      {"com.microsoft.FastGelu", biased_gelu(true)},
      {"com.microsoft.FusedConv", in_f32(fused_conv)},
      {"com.microsoft.FusedGemm", in_f32(fused_gemm)},
      {"com.microsoft.FusedMatMul", in_f32(fused_matmul)},
      {"com.microsoft.Gelu", biased_gelu(false)},
      {"com.microsoft.MatMulIntegerToFloat", matmul_integer_to_float},
      {"com.microsoft.QuickGelu", in_f32(quick_gelu)},
      {"com.microsoft.SkipLayerNormalization", [](const Call& call) { return skip_layer_norm(call, true); }},
      {"com.microsoft.SkipSimplifiedLayerNormalization", [](const Call& call) { return skip_layer_norm(call, false); }},
  };
}

}  // namespace planish::importer::onnx
