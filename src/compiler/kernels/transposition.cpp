#include "compiler/kernels/transposition.h"

namespace planish::kernels {

void transpose_vectors(loop::Builder& builder, std::vector<loop::PrimExpr>& vectors) {
  const auto lanes = static_cast<int>(vectors.size());
  // Each round swaps the off-diagonal blocks of squares of half the size.
  for (int step = lanes / 2; step > 0; step /= 2) {
    for (int i = 0; i < lanes; ++i) {
      if ((i & step) != 0) continue;
      const std::vector pair{vectors[i], vectors[i + step]};
      for (const int half : {0, step}) {
        const auto source_of = [&](int lane) { return half + ((lane & step) == 0 ? lane : lanes + lane - step); };
        vectors[i + half] = builder.let(loop::shuffle(pair, lanes, source_of));
      }
    }
  }
}

}  // namespace planish::kernels
