// Products of bf16 and of bytes, on targets with their instructions and without.
#include "ir/graph/arithmetic.h"
#include "support/guarded_run.h"
#include "verify/compare.h"

namespace planish::test {

using graph::Value;
using graph::Window;

namespace {

using Narrow = std::function<Value(const graph::Node& product)>;

/// Whole and partial dot groups, even and odd numbers of them and of rows, padding, groups, and split-K.
void add_narrow_products(Case& made, const Narrow& narrow) {
  made.sizes["rows"] = 53;
  for (const Value product : {
           ops::matmul(made.input({Dim::symbol("rows"), 4400}), made.weight({4400, 21}, 0.02)),
           ops::matmul(made.input({1, 64}), made.weight({64, 19})),
           made.conv(made.input({1, 5, 7, 16}), 29, Window::square(2, 3)),
           made.conv(made.input({2, 7, 6, 20}), 35, Window::square(2, 3, 1, 1)),
           made.conv(made.input({1, 9, 9, 24}), 18, Window::square(2, 3, 2, 1), 3),
           made.conv(ops::channels_last(made.input({2, 3, 9, 21})), 17, Window::square(2, 3, 2)),
           made.conv(made.input({1, 30, 7}), 5, Window::square(1, 5)),
       })
    made.output(narrow(product.node()));
}

/// Many of the numbers saturate, so pairs of products reach past 16 bits.
Case byte_products(std::int64_t weight_bits) {
  Case made(1);
  add_narrow_products(made, [&](const graph::Node& product) {
    const double end = 1 << (weight_bits - 1);
    const Value weights = ops::cast(ops::clamp(product.inputs[1] * 10000, -end, end - 1), ElementType::i8);
    return ops::widening(product, ops::cast(product.inputs[0] * 512, ElementType::u8), weights, weight_bits);
  });
  return made;
}

}  // namespace

using ByteKernels = OnEachTarget;
using Bf16Kernels = OnEachTarget;

TEST_P(ByteKernels, BytesAreExactAtTheEndsOfTheirRange) {
  for (const std::int64_t bits : {8, 7}) {
    const Case made = byte_products(bits);
    kernels::KernelOptions chosen = options();
    chosen.target.l2_bytes = 32 << 10;
    chosen.small = bits == 7;  // The last panel is then read through masks.
    // As after calibration: no pass may turn them back into floats.
    const compiler::Artifact artifact = compiler::compile_optimized(*made.graph, {chosen});
    EXPECT_NE(artifact.description.find(" parts"), std::string::npos);
    for (const auto& output :
         verify::compare_with_reference(*made.graph, made.inputs, run_guarded(artifact, chosen.target, made)))
      EXPECT_EQ(output.error, 0) << output.name << ", " << bits << " bits";
  }
}

TEST_P(Bf16Kernels, Bf16KeepsItsSumsInF32) {
  Case made(2);
  add_narrow_products(made, [](const graph::Node& product) {
    return ops::widening(product, ops::cast(product.inputs[0], ElementType::bf16),
                         ops::cast(product.inputs[1], ElementType::bf16));
  });
  kernels::KernelOptions chosen = options();
  chosen.precision = ElementType::bf16;
  for (const int level : {3, 1}) {
    chosen.level = level;
    const compiler::Artifact artifact = compiler::compile_optimized(*made.graph, {chosen});
    EXPECT_EQ(artifact.description.find("of bf16") != std::string::npos, level == 3);
    for (const auto& output :
         verify::compare_with_reference(*made.graph, made.inputs, run_guarded(artifact, chosen.target, made)))
      EXPECT_LT(output.error, 2e-5) << output.name << " at level " << level;
  }
}

TEST(ByteLibraries, EachCpuReadsTheWeightsThatWerePackedForTheBest) {
  const Case made = byte_products(8);
  // Each list has the CPUs that qemu is to be, where an empty name is this machine or qemu's best.
  const std::map<std::string, std::vector<std::string>> libraries{
      {"aarch64,aarch64-dotprod,aarch64-i8mm", {"", "neoverse-n1", "cortex-a53"}},
#ifdef __x86_64__
      {"x86-64-v4,x86-64-v3-vnni", {""}},  // Neither has all the features of the other.
#endif
  };
  for (const auto& [names, cpus] : libraries) {
    const Target target = find_target(names);
    const compiler::Artifact artifact = compiler::compile_optimized(*made.graph, {{target}});
    for (const std::string& cpu : cpus) {
      const std::vector<NamedTensor> outputs = run_guarded(artifact, target, made, {.emulated_cpu = cpu});
      for (const auto& output : verify::compare_with_reference(*made.graph, made.inputs, outputs))
        EXPECT_EQ(output.error, 0) << output.name << " for " << names << " on " << cpu;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, ByteKernels, testing::ValuesIn(testable_targets(ElementType::i8)), target_test_name);
INSTANTIATE_TEST_SUITE_P(, Bf16Kernels, testing::ValuesIn(testable_targets(ElementType::bf16)), target_test_name);

}  // namespace planish::test
