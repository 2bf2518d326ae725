#include "compiler/kernels/generators.h"

#include "compiler/kernels/conv/channelwise_weights.h"
#include "compiler/kernels/gemm/pairing.h"
#include "compiler/kernels/gemm/repacking_matmul.h"
#include "compiler/kernels/gemm/tile_shape.h"
#include "compiler/kernels/gpu/absorption.h"
#include "compiler/kernels/gpu/generators.h"
#include "compiler/kernels/large_reduction.h"
#include "compiler/kernels/resampling.h"
#include "compiler/kernels/sorting/generators.h"
#include "compiler/passes/allow_rounding.h"
#include "ir/graph/attention.h"
#include "ir/graph/delta_rule.h"
#include "ir/graph/narrow_groups.h"
#include "ir/graph/ranking.h"
#include "ir/graph/state.h"
#include "ir/graph/stored_weights.h"
#include "ir/graph/update_cache.h"

namespace planish::kernels {

using namespace graph;

namespace {

bool suits_tuned_generators(const Node& anchor) {
  if (anchor.op->kind != OpKind::contraction) return false;
  if (std::ranges::any_of(anchor.inputs, [](Value input) { return product(input.shape()) == 0; })) return false;
  const ElementType dtype = anchor.types[0].dtype;
  const bool tiles_hold_it = dtype == ElementType::f32 || dtype == ElementType::f64 || dtype == ElementType::i32;
  if (anchor.op == &ops::kMatmul) return tiles_hold_it;
  if (anchor.op != &ops::kConv) return dtype == ElementType::f32;
  return product(anchor.inputs[1].shape()).is_constant() &&
         (ops::is_depthwise(anchor) ? dtype == ElementType::f32 : tiles_hold_it);
}

double direct_cycles(const Node& conv, const KernelOptions& options, bool in_f32) {
  const Value weights = conv.inputs[1];
  ProductSize size{conv.graph->typical(product(conv.types[0].shape, 0, 3)), weights.dim(3).constant(),
                   product(weights.shape(), 0, 3).constant()};
  size.may_pair = in_f32 && share_of_taps_computed(conv) == 1 && may_pair(conv, options, weights.dim(2).constant());
  return choose_tile(options.for_newest(), size).cycles * share_of_taps_computed(conv);
}

ConvAlgorithm algorithm_of(const WinogradForm& form) {
  using enum ConvAlgorithm;
  if (form.takes_words) return form.patch_size == 2 ? winograd_2x2_in_words : winograd_4x4_in_words;
  if (form.patch_size < 4) return form.patch_size == 2 ? winograd_2x2 : winograd_3x3;
  if (form.run_time_axes == 0) return winograd_4x4;
  return form.run_time_axes == 1 ? winograd_4x4_from_1d : winograd_4x4_from_taps;
}

std::string generate_conv(Kernel& kernel) {
  if (kernel.options().imitated && kernel.anchor()->has(passes::kMayRoundAttr))
    return generate_winograd(kernel, winograd_forms(*kernel.anchor(), {*kernel.options().imitated}, true).at(0));
  const std::vector<WinogradForm> forms =
      winograd_forms(*kernel.anchor(), kernel.options(), kernel.anchor()->has(passes::kMayRoundAttr));
  if (forms.empty()) return generate_direct_conv(kernel);
  std::vector<ConvAlgorithm> algorithms(forms.size());
  std::ranges::transform(forms, algorithms.begin(), algorithm_of);
  // Only Winograd's kernel leaves out the zeros of a folded filter.
  const bool may_be_direct = !kernel.anchor()->has(ops::kFoldedStrideAttr);
  if (may_be_direct) algorithms.push_back(ConvAlgorithm::direct);
  const bool is_direct_best =
      may_be_direct && direct_cycles(*kernel.anchor(), kernel.options(), true) <= forms[0].cycles;
  const ConvAlgorithm chosen =
      kernel.choose(kAlgorithmKnob, is_direct_best ? ConvAlgorithm::direct : algorithms[0], algorithms);
  if (chosen == ConvAlgorithm::direct) return generate_direct_conv(kernel);
  return generate_winograd(kernel, *std::ranges::find(forms, chosen, algorithm_of));
}

}  // namespace

bool gains_from_low_precision(const Node& product, const KernelOptions& options, bool allows_words) {
  if (ops::has_narrow_groups(product) && !options.target.has_gpu()) return false;
  if (product.op != &ops::kConv || options.small) return true;
  const std::vector<WinogradForm> forms = winograd_forms(product, options, allows_words);
  const double speed = options.target.fastest_instruction(options.precision).speed;
  return forms.empty() || direct_cycles(product, options, false) / speed < forms[0].cycles;
}

bool has_fast_words(const Target& target) {
  return target.multiplies_words() && target.fastest_instruction(ElementType::i16).speed > 1;
}

bool gains_from_rounding(const Node& node, const KernelOptions& options) {
  if (node.op == &ops::kAttention) {
    return ops::attention_operands(node).is_dense() &&
           (options.precision == ElementType::i8 ? has_fast_words(options.target)
                                                 : options.target.has_dot_product(ElementType::bf16));
  }
  if (node.op != &ops::kConv || !suits_tuned_generators(node)) return false;
  const std::vector<WinogradForm> forms = winograd_forms(node, options, true);
  return !forms.empty() && forms[0].takes_words && !gains_from_low_precision(node, options, true);
}

std::string generate(Kernel& kernel) {
  const Node* anchor = kernel.anchor();
  if (product(kernel.result().shape()) == 0) return "empty";
  if (anchor && anchor->op == &ops::kWriteRows) return generate_state_write(kernel);
  if (anchor && anchor->op == &ops::kUpdateCache) return generate_cache_update(kernel);
  if (anchor && anchor->op == &ops::kDeltaRule) return generate_delta_rule(kernel);
  if (kernel.target().has_gpu()) return gpu::unless_absorbed(kernel, gpu::generate);
  if (anchor && anchor->op == &ops::kAttention) return generate_attention(kernel);
  if (!kernel.group().row_wise.empty()) return generate_rows(kernel);
  if (anchor && (anchor->op == &ops::kTopK || anchor->op == &ops::kArgsort)) return generate_ranking(kernel);
  if (anchor && anchor->op == &ops::kSuppress) return generate_suppression(kernel);
  if (anchor && anchor->op->kind == OpKind::opaque) return generate_routine(kernel);
  if (anchor && ops::reads_stored_weights(*anchor))
    return anchor->op == &ops::kGather ? generate_stored_gather(kernel) : generate_stored_matmul(kernel);
  if (!anchor || kernel.options().level < 2) return generate_generic(kernel);
  if (resamples_within_rows(kernel)) return generate_resampling(kernel);
  if (blends_whole_pixels(kernel)) return generate_pixel_blending(kernel);
  if (is_large_reduction(kernel)) return generate_large_reduction(kernel);
  if (!suits_tuned_generators(*anchor)) return generate_generic(kernel);
  if (anchor->op == &ops::kMatmul)
    return gains_from_repacking(kernel) ? generate_repacking_matmul(kernel) : generate_matmul(kernel);
  if (suits_channelwise(*anchor) || suits_depthwise_passes(*anchor, kernel.options()))
    return generate_channelwise(kernel);
  return anchor->op == &ops::kConv ? generate_conv(kernel) : generate_generic(kernel);
}

}  // namespace planish::kernels
