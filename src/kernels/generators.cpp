#include "kernels/generators.h"

#include "graph/language.h"
#include "kernels/gpu/generators.h"

namespace planish::kernels {

using namespace graph;

namespace {

bool suits_tuned_generators(const Node& anchor) {
  if (anchor.op->kind != OpKind::contraction) return false;
  if (std::ranges::any_of(anchor.inputs, [](Value input) { return product(input.shape()) == 0; })) return false;
  const DType dtype = anchor.types[0].dtype;
  const bool tiles_hold_it = dtype == DType::f32 || dtype == DType::f64 || dtype == DType::i32;
  if (anchor.op == &ops::kMatmul) return tiles_hold_it;
  if (anchor.op != &ops::kConv) return dtype == DType::f32;
  return product(anchor.inputs[1].shape()).is_constant() &&
         (ops::is_depthwise(anchor) ? dtype == DType::f32 : tiles_hold_it);
}

}  // namespace

std::string generate(Kernel& kernel) {
  const Node* anchor = kernel.anchor();
  if (product(kernel.result().shape()) == 0) return "empty";
  if (kernel.target().has_gpu()) return gpu::generate(kernel);
  if (kernel.group().scores) return generate_attention(kernel);
  if (!kernel.group().row_wise.empty()) return generate_rows(kernel);
  if (anchor && anchor->op->kind == OpKind::opaque) return generate_routine(kernel);
  if (anchor && anchor->op == &ops::kProject) return generate_projection(kernel);
  if (anchor && anchor->op == &ops::kEmbed) return generate_embedding(kernel);
  if (anchor && anchor->op == &ops::kCachedAttention) return generate_cached_attention(kernel);
  if (!anchor || kernel.options().level < 2 || !suits_tuned_generators(*anchor)) return generate_generic(kernel);
  if (anchor->op == &ops::kMatmul) return generate_matmul(kernel);
  if (suits_channelwise(*anchor)) return generate_channelwise(kernel);
  if (anchor->op != &ops::kConv) return generate_generic(kernel);
  const auto winograd = anchor->types[0].dtype == DType::f32 ? choose_winograd(kernel) : std::nullopt;
  return winograd ? generate_winograd(kernel, *winograd) : generate_direct_conv(kernel);
}

}  // namespace planish::kernels
