#include "compiler/driver/device_code.h"

#include <future>

#include "compiler/codegen/gpu/dialect.h"
#include "compiler/codegen/gpu/nvrtc.h"
#include "compiler/codegen/gpu/source.h"
#include "compiler/driver/dump.h"
#include "compiler/driver/replay.h"
#include "ir/graph/entropy.h"

namespace planish::compiler {
namespace {

/// Vendors' libraries are left out, as they may allocate or wait.
bool is_replayable(const EntryBody& body) {
  const kernels::Program& program = body.programs[0];
  const auto is_call = [](const kernels::Command& command) {
    return std::holds_alternative<kernels::command::CallKernel>(command.action);
  };
  const auto is_random = [](const kernels::Step& step) {
    return std::ranges::count(step.sizes, graph::kRunNumber) + std::ranges::count(step.sizes, graph::kEntropy) > 0;
  };
  const bool never_waits = std::ranges::all_of(program.commands, is_call) || !deferred_verdicts(body).empty();
  return program.imports.empty() && never_waits && std::ranges::none_of(program.steps, is_random);
}

std::vector<DeviceCode::Image> compile_cuda(const std::string& source, const std::vector<int>& architectures,
                                            bool uses_hopper) {
  const auto is_special = [&](int architecture) { return uses_hopper && architecture == kHopper; };
  const auto start = [&](std::string architecture) {
    return std::async(std::launch::async, codegen::compile_cuda, std::cref(source), std::move(architecture));
  };
  std::vector<std::future<codegen::CudaCode>> compiling;
  compiling.reserve(architectures.size());
  for (const int architecture : architectures)
    compiling.push_back(start(fmt::format("sm_{}{}", architecture, is_special(architecture) ? "a" : "")));
  // Turing's PTX lacks instructions that all newer GPUs have, and that of sm_90a runs on no other GPU.
  const int portable = architectures[architectures.size() > 1 ? 1 : 0];
  std::string ptx = is_special(portable) ? start(fmt::format("compute_{}", kHopper)).get().ptx : "";
  std::vector<DeviceCode::Image> images;
  for (std::size_t i = 0; i < architectures.size(); ++i) {
    codegen::CudaCode code = compiling[i].get();
    dump(fmt::format("kernels.sm_{}.cubin", architectures[i]), [&] { return code.cubin; });
    images.push_back({architectures[i], std::move(code.cubin)});
    if (ptx.empty() && architectures[i] == portable) ptx = std::move(code.ptx);
  }
  dump("kernels.ptx", [&] { return ptx; });
  images.push_back({0, std::move(ptx)});
  return images;
}

}  // namespace

DeviceCode take_device_code(EntryBodies& bodies, const Gpu& gpu) {
  kernels::Program& program = bodies[0].programs[0];
  dump("launches.loop", [&] { return loop::print({.functions = program.kernels}); });
  for (const loop::Function& function : program.kernels) loop::verify(function);
  std::vector<codegen::DeviceKernel> outlined = codegen::outline_launches(program.kernels);
  DeviceCode code{.is_replayable = true};
  std::map<std::string, std::string> labels;
  for (const EntryBody& body : bodies) {
    code.is_replayable = code.is_replayable && is_replayable(body);
    for (const kernels::Step& step : body.programs[0].steps) labels.emplace(step.kernel, step.label);
  }
  for (codegen::DeviceKernel& kernel : outlined) kernel.label = labels.at(kernel.label);
  const std::string source = codegen::print_source(outlined, gpu);
  for (const codegen::DeviceKernel& kernel : outlined) {
    code.kernels.push_back({kernel.name, kernel.buffers.size(), kernel.numbers.size(),
                            codegen::SharedLayout(kernel.launch).dynamic_bytes(), kernel.launch.traits.devices});
  }
  dump(fmt::format("kernels.{}", codegen::dialect_of(gpu.kind).extension), [&] { return std::string(source); });
  const bool uses_hopper = std::ranges::any_of(code.kernels, [](const DeviceCode::KernelSignature& kernel) {
    return kernel.devices != loop::LaunchTraits::Devices::all;
  });
  code.images = gpu.architectures.empty() ? std::vector<DeviceCode::Image>{{0, source}}
                                          : compile_cuda(source, gpu.architectures, uses_hopper);
  return code;
}

}  // namespace planish::compiler
