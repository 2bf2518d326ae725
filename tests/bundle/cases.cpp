#include "bundle/cases.h"

#include "base/error.h"
#include "base/text.h"
#include "ir/graph/arithmetic.h"

namespace planish::test {
namespace {

using Check = BundledCase::Check;

constexpr LlamaShape kSmallLlama{2, 256, 704, 4, 2, 500, 256};
constexpr LlamaShape kLlama7b{32, 4096, 11008, 32, 32, 32000, 4096};
constexpr LlamaShape kLayerOfLlama7b{1, 4096, 11008, 32, 32, 512, 4096};
/// Products with quantised weights may round their activations to 8 bits.
constexpr double kQuantisedTolerance = 3e-2;

BundledCase large_product(ElementType dtype, std::int64_t rows, std::int64_t depth, std::int64_t columns) {
  const auto make = [=](DeviceKind) {
    Case made(1);
    const graph::Value left = made.input({rows, depth}, dtype);
    made.output(ops::matmul(left, made.input({depth, columns}, dtype)));
    return made;
  };
  // A half float may be off by one step.
  const double tolerance = dtype == ElementType::f16 ? 0x1p-10 : dtype == ElementType::bf16 ? 0x1p-7 : 1e-5;
  return {{fmt::format("{}_{}x{}x{}", name_of(dtype), rows, depth, columns), make, tolerance}, Check::sampled};
}

BundledCase llama_case(std::string name, const LlamaShape& shape, Check check) {
  const auto make = [=](DeviceKind) {
    Case made(1);
    made.graph = seeded_llama(shape);
    return made;
  };
  return {.of = {std::move(name), make, kQuantisedTolerance}, .check = check, .llama = shape};
}

BundledCase timed(BundledCase tried) {
  tried.is_timed = true;
  return tried;
}

BundledCase only_on_cuda(BundledCase tried) {
  tried.needs_cuda = true;
  return tried;
}

/// A GPU of a newer major version than `architecture` has its driver compile the library's PTX.
BundledCase through_ptx(BundledCase tried, int architecture) {
  tried.of.name += fmt::format("_ptx_{}", architecture);
  tried.target = fmt::format("cuda-sm_{}", architecture);
  return only_on_cuda(tried);
}

Case twice_plus_one(DeviceKind /*device*/) {
  Case made(1);
  made.output(made.input({1 << 20}) * 2 + 1);
  return made;
}

std::vector<BundledCase> all_cases() {
  using enum ElementType;
  std::vector<BundledCase> cases{
      timed({resnet_case()}),
      timed(large_product(f16, 4096, 4096, 4096)),
      timed(only_on_cuda(llama_case("llama_7b", kLlama7b, Check::none))),
      only_on_cuda(llama_case("llama_7b_layer", kLayerOfLlama7b, Check::decoding)),
      only_on_cuda({{"pytorch", twice_plus_one}, Check::pytorch}),
      timed(llama_case("llama_small", kSmallLlama, Check::decoding)),
      large_product(bf16, 2000, 1528, 3080),
      large_product(f16, 1001, 2047, 1501),
      large_product(f32, 2048, 1024, 2052),
      through_ptx(large_product(f16, 2000, 1528, 3080), 80),
      through_ptx(large_product(bf16, 300, 520, 264), 75),
      through_ptx(llama_case("llama_small", kSmallLlama, Check::decoding), 80),
  };
  for (const std::vector<GpuCase>& more : {vendor_cases(), kernel_cases(), tile_cases()}) {
    for (const GpuCase& each : more) cases.push_back({each});
  }
  for (std::uint64_t seed = 0; seed < 20; ++seed) cases.push_back({random_case(seed)});
  for (std::uint64_t seed = 0; seed < 4; ++seed) cases.push_back({random_integers(seed)});
  return cases;
}

}  // namespace

std::vector<BundledCase> bundled_cases(const std::vector<std::string>& names) {
  std::vector<BundledCase> cases = all_cases();
  const auto name_of_case = [](const BundledCase& each) { return each.of.name; };
  for (const std::string& name : names) {
    if (std::ranges::count(cases, name, name_of_case) == 0)
      throw UserError("there is no case '{}'; expected one of {}", name, join(cases, ", ", name_of_case));
  }
  if (!names.empty())
    std::erase_if(cases, [&](const BundledCase& each) { return !std::ranges::count(names, each.of.name); });
  return cases;
}

}  // namespace planish::test
