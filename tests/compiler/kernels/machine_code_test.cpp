#include <gtest/gtest.h>

#include "base/text.h"
#include "compiler/codegen/object.h"
#include "compiler/kernels/program.h"
#include "io/quant/quant.h"
#include "ir/graph/stored_weights.h"
#include "support/random_graph.h"

namespace planish::test {
namespace {

/// The lines of the basic block with the most multiply-adds.
std::vector<std::string> hottest_block(const std::string& assembly, const std::string& multiply_add) {
  std::vector<std::vector<std::string>> blocks(1);
  for (const std::string& line : split(assembly, '\n')) {
    if (line.starts_with(".LBB") || line.find("%bb.") != std::string::npos) blocks.emplace_back();
    blocks.back().push_back(line);
    if (line.starts_with("\tj") || line.starts_with("\tb.") || line.starts_with("\tcb")) blocks.emplace_back();
  }
  return std::ranges::max(blocks, {}, [&](const std::vector<std::string>& block) {
    return std::ranges::count_if(block,
                                 [&](const std::string& line) { return line.find(multiply_add) != std::string::npos; });
  });
}

std::string assembly_of(const Case& made, const Target& target) {
  loop::IrModule module{kernels::lower(*made.graph, {target}).kernels, {}, "entry", "table"};
  module.data.push_back({"table", {loop::Reference{module.functions.at(0).name}}});
  return codegen::emit(module, target, codegen::OutputFormat::assembly);
}

Case product_of_floats() {
  Case made(0);
  made.output(ops::relu(ops::add(ops::matmul(made.input({168, 256}), made.weight({256, 192})), made.weight({192}))));
  return made;
}

Case product_of_bytes(std::int64_t rows) {
  Case made(0);
  const graph::Value left = made.input(HostTensor(ElementType::u8, {rows, 256}));
  made.output(ops::matmul(left, ops::cast(made.weight({256, 192}, 50), ElementType::i8)));
  return made;
}

}  // namespace

// x86-64-v4 has Intel's scheduling model, under which LLVM splits 512-bit vectors unless told not to.
TEST(MachineCode, TilesStayInFullWidthRegisters) {
  struct Expectation {
    const char* name;
    ElementType operands;
    const char* multiply_add;
    const char* vector;
  };
  for (const auto& [name, operands, multiply_add, vector] : std::initializer_list<Expectation>{
           {"x86-64-v4", ElementType::f32, "vfmadd", "zmm"},
           {"x86-64-v3", ElementType::f32, "vfmadd", "ymm"},
           {"aarch64", ElementType::f32, "fmla", ".4s"},
           {"x86-64-v4-vnni", ElementType::i8, "vpdpbusd", "zmm"},
           {"x86-64-v3-vnni", ElementType::i8, "{vex}\tvpdpbusd", "ymm"},
           {"aarch64-i8mm", ElementType::i8, "usmmla", ".16b"},
       }) {
    const Case made = operands == ElementType::f32 ? product_of_floats() : product_of_bytes(168);
    const Target target = find_target(name);
    const char* stack = target.platform == kLinuxX86 ? "(%rsp)" : "[sp";
    int count = 0;
    for (const std::string& line : hottest_block(assembly_of(made, target), multiply_add)) {
      EXPECT_EQ(line.find(stack), std::string::npos) << name << line;
      if (line.find(multiply_add) == std::string::npos) continue;
      ++count;
      EXPECT_NE(line.find(vector), std::string::npos) << name << line;
    }
    EXPECT_GE(count, target.vector_registers / 2) << name;
  }
}

// With the other core's form of broadcast, or with one spill or move, pairing gains nothing.
TEST(MachineCode, PairedTilesHaveTheirCoresFormAndNothingElse) {
  for (const auto& [name, rows, broadcasts] : {std::tuple("x86-64-zen4", 8, 0), {"x86-64-zen5", 7, 4 * 7}}) {
    std::map<std::string, int> counts;
    for (const std::string& line : hottest_block(assembly_of(product_of_floats(), find_target(name)), "vfnmadd")) {
      EXPECT_EQ(line.find("(%rsp)"), std::string::npos) << name << line;
      if (line.starts_with("\tv")) ++counts[line.substr(1, line.find('\t', 1) - 1)];
    }
    std::map<std::string, int> expected{{"vmovups", 12},
                                        {"vaddps", 4 * rows},
                                        {"vsubps", 4 * rows},
                                        {"vfmadd231ps", 6 * rows},
                                        {"vfnmadd231ps", 2 * rows}};
    if (broadcasts > 0) expected["vbroadcastss"] = broadcasts;
    EXPECT_EQ(counts, expected) << name;
  }
}

// The loops of paired bytes use every register, and one spill would cost them their gain.
TEST(MachineCode, PairedBytesStayInRegisters) {
  for (const auto& [dtype, rows] : {std::pair(ElementType::q4_0, 4), {ElementType::q4_k, 3}}) {
    Case made(0);
    const HostTensor weights =
        io::quantize(HostTensor::of(ElementType::f32, {64, 512}, std::vector(64L * 512, 1.0F)), dtype);
    made.output(ops::matmul(made.input({96, 512}), ops::StoredWeights{ops::constant(*made.graph, weights)}));
    int products = 0;
    for (const std::string& line : hottest_block(assembly_of(made, find_target("x86-64-zen5")), "vpaddb")) {
      EXPECT_EQ(line.find("(%rsp)"), std::string::npos) << line;
      if (line.starts_with("\tvpdpbusd")) ++products;
    }
    EXPECT_EQ(products, 2 * 5 * rows);
  }
}

TEST(MachineCode, OnlySeveralRowsUseAMatrixInstruction) {
  const Target target = find_target("aarch64-i8mm");
  for (const std::int64_t rows : {1, 4}) {
    Case quantized(0);
    const HostTensor weights =
        io::quantize(HostTensor::of(ElementType::f32, {8, 32}, std::vector(256, 1.0F)), ElementType::q4_0);
    quantized.output(
        ops::matmul(quantized.input({rows, 32}), ops::StoredWeights{ops::constant(*quantized.graph, weights)}));
    const std::string of_bytes = assembly_of(product_of_bytes(rows), target);
    EXPECT_EQ(of_bytes.find("smmla\t") != std::string::npos, rows > 1);
    EXPECT_EQ(of_bytes.find("sdot\t") != std::string::npos, rows == 1);
    // With quantised weights, the rest of an outlier is always a single row.
    const std::string of_blocks = assembly_of(quantized, target);
    EXPECT_EQ(of_blocks.find("smmla\t") != std::string::npos, rows > 1);
    EXPECT_NE(of_blocks.find("sdot\t"), std::string::npos);
  }
}

}  // namespace planish::test
