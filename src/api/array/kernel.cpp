#include "api/array/kernel.h"

#include <unordered_map>

#include "compiler/driver/cache.h"
#include "planish/runtime.h"

namespace planish::lazy {

LoadedKernel::LoadedKernel(run::Code code, Buffer parameters)
    : library(std::move(code), std::move(parameters), planish_runtime_host()), session(library) {}

namespace {

/// The limit on loaded kernels exists because each takes several of the process's memory mappings.
constexpr std::size_t kMostKernels = 2048;

LoadedKernel& kernel_for(const std::string& key, const std::function<graph::GraphPtr()>& build) {
  // Never destroyed: another thread may be evaluating when the process exits.
  static auto& kernels = *new std::unordered_map<std::string, LoadedKernel>;
  if (const auto found = kernels.find(key); found != kernels.end()) return found->second;
  if (kernels.size() >= kMostKernels) kernels.clear();
  return kernels.emplace(key, compiler::load_compiled(*build(), {})).first->second;
}

}  // namespace

KernelCall::KernelCall(const std::string& key, const std::function<graph::GraphPtr()>& build)
    : kernel_(kernel_for(key, build)) {}

void KernelCall::add_input(void* data, const Extents& shape) {
  const planish_api& api = kernel_.library.api();
  const planish_tensor tensor{data,
                              {PLANISH_CPU, 0},
                              static_cast<std::int32_t>(shape.size()),
                              api.info->inputs[num_inputs_]->dtype,
                              shape.data()};
  kernel_.library.check(api.set_input(kernel_.session.handle(), num_inputs_++, &tensor));
}

Memory KernelCall::run(std::size_t bytes, Memory result) {
  const planish_api& api = kernel_.library.api();
  planish_session* session = kernel_.session.handle();
  if (!result) result = allocate(bytes);
  kernel_.library.check(api.set_output(session, 0, result.get(), bytes));
  std::size_t arena_bytes = 0;
  kernel_.library.check(api.arena_size(session, &arena_bytes));
  const Memory arena = arena_bytes > 0 ? allocate(arena_bytes) : nullptr;
  kernel_.library.check(api.set_arena(session, arena.get(), arena_bytes));
  kernel_.session.run();
  return result;
}

Memory run_compiled(const LazyNode& node) {
  const Recipe& recipe = node.recipe;
  std::string key = recipe.signature;
  for (std::size_t i = 0; i < node.inputs.size(); ++i) {
    key.append(";").append(name_of(node.inputs[i]->dtype));
    for (const Dim& size : recipe.shapes[i])
      key.append(",").append(size.is_constant() ? std::to_string(size.constant()) : *size.symbol_name());
  }
  for (const auto& [name, value] : recipe.typical) key.append(" ").append(std::to_string(value));
  KernelCall call(key.append(name_of(node.dtype)), [&] {
    auto graph = std::make_unique<graph::Graph>();
    for (const auto& [name, value] : recipe.typical) graph->declare_size(name, value);
    std::vector<Value> operands(node.inputs.size());
    for (std::size_t i = 0; i < operands.size(); ++i)
      operands[i] = graph->add_input(fmt::format("x{}", i), {internal(node.inputs[i]->dtype), recipe.shapes[i]});
    const Value result = recipe.build(operands);
    PLANISH_CHECK(result.dtype() == internal(node.dtype));
    graph->add_output("y", result);
    return graph;
  });
  for (const NodePtr& input : node.inputs) call.add_input(input->data.get(), input->shape);
  return call.run(byte_size(internal(node.dtype), node.shape));
}

}  // namespace planish::lazy
