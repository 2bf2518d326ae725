// Paired products in each generator. tests/cli/test_pairing.py has the operands for which they must stay plain.
#include <cmath>

#include "compiler/kernels/gemm/tile_shape.h"
#include "ir/graph/arithmetic.h"
#include "support/guarded_run.h"

namespace planish::test {
namespace {

using graph::Window;

class Pairing : public OnEachTarget {
 protected:
  /// Pairs every product that can be, whatever the cost model says.
  static kernels::KernelOptions always_paired(kernels::KnobSettings settings) {
    kernels::KernelOptions paired = options();
    paired.target.pairing->speed = 10;
    paired.target.l2_bytes = 256 << 10;
    paired.tuning[kernels::kEveryLayer] = std::move(settings);
    return paired;
  }
};

}  // namespace

TEST_P(Pairing, MatmulsOfAwkwardSizes) {
  Case made(1);
  made.sizes["n"] = 61;
  made.output(ops::relu(ops::matmul(made.input({Dim::symbol("n"), 100}), made.weight({100, 123}))));
  made.output(ops::matmul(made.input({3, 17, 1536}), made.weight({1536, 55}, 0.05)) + made.weight({55}));
  EXPECT_TRUE(agrees_with_interpreter(made, always_paired({}), 2e-6, {"paired tile", "3 parts"}));
}

TEST_P(Pairing, DirectConvolutions) {
  Case made(2);
  made.output(made.conv(made.input({2, 11, 9, 20}), 96, Window::square(2, 3, 2, 1)));
  made.output(made.conv(made.input({1, 53, 256}), 48, Window::square(1, 3, 1, 1)));
  const kernels::KernelOptions direct =
      always_paired({setting(kernels::kAlgorithmKnob, kernels::ConvAlgorithm::direct)});
  EXPECT_TRUE(agrees_with_interpreter(made, direct, 2e-6, {"direct, paired tile", "3 parts"}));
}

TEST_P(Pairing, ADilatedConvolutionSkipsTheTapsInItsPadding) {
  Case made(4);
  made.sizes["width"] = 23;
  const Window dilated{{3, 3}, {1, 1}, {9, 150}, {9, 150}, {9, 150}};
  made.output(made.conv(made.input({1, 12, 13, 256}), 48, {{3, 3}, {1, 1}, {8, 8}, {8, 8}, {8, 8}}));
  made.output(made.conv(made.input({1, 11, Dim::symbol("width"), 128}), 48, dilated));
  const kernels::KernelOptions direct =
      always_paired({setting(kernels::kAlgorithmKnob, kernels::ConvAlgorithm::direct)});
  EXPECT_TRUE(agrees_with_interpreter(made, direct, 2e-6, {"direct, paired tile", "9 parts"}));
}

TEST_P(Pairing, LargeResultsArePrefetchedAndFreeRowsComeInEvenBlocks) {
  Case made(5);
  made.sizes["n"] = 301;
  const graph::Value image = made.input({1, 70, 61, 64});
  made.output(made.conv(image, 64, Window::square(2, 1)) + image);
  made.output(made.conv(image, 64, Window::square(2, 3, 1, 1)) + image);
  made.output(ops::matmul(made.input({Dim::symbol("n"), 256}), made.weight({256, 200}, 0.1)));
  EXPECT_TRUE(agrees_with_interpreter(made, always_paired({}), 2e-5, {"paired tile", "Winograd"}));
}

TEST_P(Pairing, ATileOfFourVectors) {
  Case made(6);
  made.output(ops::matmul(made.input({33, 512}), made.weight({512, 64}, 0.1)));
  const kernels::KernelOptions wide = always_paired({{std::string(kernels::kTileKnob.name), 10504}});
  EXPECT_TRUE(agrees_with_interpreter(made, wide, 2e-6, {"paired tile 5x64"}));
}

TEST_P(Pairing, WinogradRepairsAPatchFromBalancedWeights) {
  Case made(3);
  HostTensor image(ElementType::f32, {1, 14, 19, 36});
  for (float& x : image.mutable_values<float>()) x = made.random.uniform(-1, 1);
  image.mutable_values<float>()[5000] = INFINITY;
  made.output(made.conv(made.input(image), 90, Window::square(2, 3, 1, 1)));
  const kernels::KernelOptions winograd =
      always_paired({setting(kernels::kAlgorithmKnob, kernels::ConvAlgorithm::winograd_4x4),
                     setting(kernels::kSharesBlocksKnob, GetParam() == "x86-64-zen5")});
  EXPECT_TRUE(agrees_with_interpreter(made, winograd, 2e-5, {"Winograd F(4x4)", "paired tile"}));
}

TEST_P(Pairing, TheCostModelPairsOnlyWhereItRepays) {
  const auto pairs = [](std::int64_t rows, std::int64_t depth, std::int64_t columns) {
    return kernels::choose_tile(options().target, {rows, columns, depth, {}, true}).is_paired;
  };
  EXPECT_TRUE(pairs(128, 384, 1536));
  EXPECT_TRUE(pairs(49, 2048, 512));
  EXPECT_FALSE(pairs(1, 2048, 1000));
  EXPECT_FALSE(pairs(3136, 16, 96));
  EXPECT_FALSE(pairs(3136, 144, 24));
}

INSTANTIATE_TEST_SUITE_P(, Pairing, testing::Values("x86-64-zen4", "x86-64-zen5"), target_test_name);

}  // namespace planish::test
