// The fused and quantised operators that ONNX Runtime's optimisers write.
#include "frontend/onnx/ops/families.h"

namespace planish::frontend::onnx {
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
    return gather(call.input(table, 2), checked_positions(indices, call.input(table).dim(0)));
  };
  Value total = rows(2, tokens) + rows(3, call.has_input(8) ? call.input(8, 2) : iota(call.graph(), tokens.dim(1)));
  if (call.has_input(1)) total = total + rows(4, call.input(1, 2));
  const Value lengths = call.has_input(7) ? flatten(sum(cast(equal(call.input(7, 2), 1), DType::i32), {1}))
                                          : filled(call.graph(), DType::i32, {tokens.dim(0)}, 0);
  return {layer_norm(total, call.input(5), call.optional(6), 2, call.real("epsilon", 1e-12), true)[0], lengths, total};
}

Importer biased_gelu(bool by_tanh) {
  return in_f32(
      [by_tanh](const Call& call) { return Items{gelu(plus_optional(call.input(0), call.optional(1)), by_tanh)}; });
}

Items quick_gelu(const Call& call) { return {activation("Swish", call.input(0), {call.real("alpha", 1.702)})}; }

Items fused_matmul(const Call& call) {
  const auto operand = [&](std::size_t input, const char* batch_flag) {
    const Value x = call.input(input);
    return call.flag(batch_flag) && x.rank() > 2 ? move_axis(x, 0, x.rank() - 2) : x;
  };
  return {gemm(call, operand(0, "transBatchA"), operand(1, "transBatchB"), {})};
}

Items with_activation(const Call& call, Value x, const std::vector<double>& parameters) {
  const std::string name = call.text("activation", "");
  if (name == "Clip" && parameters.size() == 2) return {clamp(x, parameters[0], parameters[1])};
  return {name.empty() ? x : activation(name, x, parameters)};
}

Items fused_conv(const Call& call) {
  const auto* given = call.attribute("activation_params");
  const Value y = plus_optional(convolve(call, call.input(0), call.input(1), call.optional(2)), call.optional(3));
  return with_activation(call, y,
                         given ? std::vector<double>(given->reals.begin(), given->reals.end()) : std::vector<double>());
}

Items fused_gemm(const Call& call) {
  std::vector<double> parameters;
  for (const char* name : {"activation_alpha", "activation_beta", "activation_gamma"}) {
    if (call.attribute(name)) parameters.push_back(call.real(name, 0));
  }
  return with_activation(call, gemm(call, call.input(0, 2), call.input(1, 2), call.optional(2)), parameters);
}

Items matmul_integer_to_float(const Call& call) {
  const Value sums = integer_matmul(call.input(0), call.optional(4), call.input(1), call.optional(5));
  const Value y = cast(dequantized(sums, call.input(2) * call.input(3), {}), call.input(2).dtype());
  return {plus_optional(y, call.optional(6))};
}

Items dynamic_quantize_matmul(const Call& call) {
  const Items a = quantize_dynamically(call.input(0));
  return matmul_integer_to_float(
      call.with({a[0], call.input(1), a[1], call.input(2), a[2], call.optional(3), call.optional(4)}));
}

Items matmul_n_bits(const Call& call) {
  const std::int64_t bits = call.count("bits", 4);
  if (bits != 2 && bits != 4 && bits != 8) throw UserError("bits is {}, but must be 2, 4 or 8", bits);
  const std::int64_t columns = call.count("N");
  const std::int64_t depth = call.count("K");
  const std::int64_t block = call.count("block_size");
  const std::int64_t blocks = ceil_div(depth, block);
  const auto unpacked = [&](Value bytes, std::int64_t count) {
    const Value codes = digits_of(reshape(bytes, {columns, product(bytes.shape()) / columns}), 1 << bits, 8 / bits);
    call.graph().require_at_most(count, codes.dim(1), "the packed weights are too short");
    return cast(slice(codes, 1, 0, count), DType::f32);
  };
  const Value block_of = call.has_input(4) ? checked_positions(window_of(call.input(4, 1), 0, 0, depth), blocks)
                                           : iota(call.graph(), depth) / size_as(call.graph(), block);
  const auto per_weight = [&](Value given) {
    return gather(reshape(cast(given, DType::f32), {columns, blocks}), block_of, 1);
  };
  Value zeros = filled(call.graph(), DType::f32, {}, 1 << (bits - 1));
  if (call.has_input(3))
    zeros = per_weight(is_float(call.input(3).dtype()) ? call.input(3) : unpacked(call.input(3), blocks));
  const Value weights = (unpacked(call.input(1), depth) - zeros) * per_weight(call.input(2));
  return {plus_optional(numpy_matmul(call.input(0), swap_last_axes(weights)), call.optional(5))};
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
      {"com.microsoft.MatMulNBits", in_f32(matmul_n_bits)},
      {"com.microsoft.QuickGelu", in_f32(quick_gelu)},
      {"com.microsoft.SkipLayerNormalization", [](const Call& call) { return skip_layer_norm(call, true); }},
      {"com.microsoft.SkipSimplifiedLayerNormalization", [](const Call& call) { return skip_layer_norm(call, false); }},
  };
}

}  // namespace planish::frontend::onnx
