#include "compiler/passes/passes.h"
#include "ir/graph/arithmetic.h"
#include "support/pass_check.h"

namespace planish::test {

using namespace graph;

namespace {

GraphPass with_l2_of(std::int64_t bytes) {
  return [=](const Graph& graph) { return passes::band_layers(graph, bytes); };
}

/// Each of the 12 rows that the convolution hands to the pool has 256 bytes.
Case conv_and_pool() {
  Case network(0);
  const Value layer = network.conv(network.input({1, 12, 4, 2}), 16, Window::square(2, 3, 1, 1));
  network.output(ops::pool(Reduction::max, layer, Window::square(2, 2, 2)));
  return network;
}

}  // namespace

TEST(BandLayers, CutsTwoLayersIntoBandsThatShareTheirWeights) {
  EXPECT_TRUE(rewrites(with_l2_of(2600), conv_and_pool(), R"(
    %in0: f32[1,12,4,2] = input
    @w1: f32[3,3,2,16] = parameter
    %0: f32[1,12,4,16] = conv(%in0, @w1, window={3x3 pad 1,1/1,1})
    %1: f32[1,6,2,16] = pool(%0, kind=max, window={2x2 stride 2x2})
    output out0 = %1
  )",
                       R"(
    %in0: f32[1,12,4,2] = input
    %0: f32[1,6,2,16] = bands(%in0) {
      %1: f32[1,12,4,2] = input
      @w1: f32[3,3,2,16] = parameter
      %2: f32[1,5,4,2] = slice(%1, starts=[0,0,0,0], steps=[1,1,1,1])
      %3: f32[1,4,4,16] = conv(%2, @w1, window={3x3 pad 1,1/0,1})
      %4: f32[1,2,2,16] = pool(%3, kind=max, window={2x2 stride 2x2})
      %5: f32[1,6,4,2] = slice(%1, starts=[0,3,0,0], steps=[1,1,1,1])
      %6: f32[1,4,4,16] = conv(%5, @w1, window={3x3 pad 0,1/0,1})
      %7: f32[1,2,2,16] = pool(%6, kind=max, window={2x2 stride 2x2})
      %8: f32[1,5,4,2] = slice(%1, starts=[0,7,0,0], steps=[1,1,1,1])
      %9: f32[1,4,4,16] = conv(%8, @w1, window={3x3 pad 0,1/1,1})
      %10: f32[1,2,2,16] = pool(%9, kind=max, window={2x2 stride 2x2})
      yield %4
      yield %7
      yield %10
    }
    output out0 = %0
  )"));
}

TEST(BandLayers, LeavesLayersThatFitTheCache) {
  EXPECT_TRUE(keeps(with_l2_of(1 << 20), conv_and_pool(), R"(
    %in0: f32[1,12,4,2] = input
    @w1: f32[3,3,2,16] = parameter
    %0: f32[1,12,4,16] = conv(%in0, @w1, window={3x3 pad 1,1/1,1})
    %1: f32[1,6,2,16] = pool(%0, kind=max, window={2x2 stride 2x2})
    output out0 = %1
  )"));
}

TEST(BandLayers, InliningGivesTheSameNodesAndAConcat) {
  Case network = conv_and_pool();
  network.graph = with_l2_of(2600)(*network.graph);
  EXPECT_TRUE(rewrites(passes::inline_bands, network, print(*network.graph), R"(
    %in0: f32[1,12,4,2] = input
    @w1: f32[3,3,2,16] = parameter
    %0: f32[1,5,4,2] = slice(%in0, starts=[0,0,0,0], steps=[1,1,1,1])
    %1: f32[1,4,4,16] = conv(%0, @w1, window={3x3 pad 1,1/0,1})
    %2: f32[1,2,2,16] = pool(%1, kind=max, window={2x2 stride 2x2})
    %3: f32[1,6,4,2] = slice(%in0, starts=[0,3,0,0], steps=[1,1,1,1])
    %4: f32[1,4,4,16] = conv(%3, @w1, window={3x3 pad 0,1/0,1})
    %5: f32[1,2,2,16] = pool(%4, kind=max, window={2x2 stride 2x2})
    %6: f32[1,5,4,2] = slice(%in0, starts=[0,7,0,0], steps=[1,1,1,1])
    %7: f32[1,4,4,16] = conv(%6, @w1, window={3x3 pad 0,1/1,1})
    %8: f32[1,2,2,16] = pool(%7, kind=max, window={2x2 stride 2x2})
    %9: f32[1,6,2,16] = concat(%2, %5, %8, axis=1)
    output out0 = %9
  )"));
}

}  // namespace planish::test
