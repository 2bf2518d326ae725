#include "compiler/kernels/gpu/generators.h"

#include "compiler/kernels/generators.h"
#include "compiler/kernels/gpu/elements.h"
#include "compiler/kernels/gpu/matrix_vector.h"
#include "ir/graph/attention.h"
#include "ir/graph/stored_weights.h"

namespace planish::kernels::gpu {

using graph::OpKind;

std::string generate(Kernel& kernel) {
  if (!kernel.group().row_wise.empty()) return gpu::generate_rows(kernel);
  const graph::Node* anchor = kernel.anchor();
  if (!anchor) return generate_elements(kernel);
  if (anchor->op == &ops::kAttention) return gpu::generate_attention(kernel);
  if (anchor->op->name == "scatter") return generate_scatter(kernel);
  if (anchor->op->name == "compact") return generate_compaction(kernel);
  if (anchor->op->name == "cumulative") return generate_cumulative(kernel);
  if (anchor->op->name == "argsort" || anchor->op->name == "top_k") return gpu::generate_ranking(kernel);
  if (anchor->op->name == "suppress") return gpu::generate_suppression(kernel);
  if (anchor->op->name == "fourier") return generate_fourier(kernel);
  if (anchor->op->kind == OpKind::opaque) return generate_routine(kernel);
  if (anchor->op == &ops::kGather) return gpu::generate_stored_gather(kernel);
  if (ops::reads_stored_weights(*anchor)) return gpu::generate_stored_matmul(kernel);
  if (suits_matrix_vector(kernel))
    return generate_matrix_vector(kernel, anchor->inputs[1], [&] { return generate_product(kernel); });
  if (is_tiled(*anchor, kernel.options())) return generate_product(kernel);
  return anchor->op->kind == OpKind::reduction && suits_teams(kernel) ? generate_reduction(kernel)
                                                                      : generate_elements(kernel);
}

}  // namespace planish::kernels::gpu
