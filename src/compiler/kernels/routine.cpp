#include "base/error.h"
#include "compiler/kernels/generators.h"

namespace planish::kernels {

using graph::Routine;

std::string generate_routine(Kernel& kernel) {
  const graph::Node& node = *kernel.anchor();
  const Routine& routine = *node.get(graph::kRoutineAttr);
  if (routine.device != kernel.target().gpu.kind) {
    throw UserError("'{}' ({}) runs on {}, so it cannot be compiled for the target {}", node.label, routine.name,
                    routine.device == DeviceKind::cpu ? "the CPU" : name_of(routine.device), kernel.target().name);
  }
  loop::Builder& builder = kernel.builder();
  builder.define(Routine::kResultName, kernel.output().pointer);
  for (std::size_t i = 0; i < node.inputs.size(); ++i) {
    const View view = kernel.operand(node.inputs[i], Kernel::Need::dense);
    builder.define(Routine::input_name(i), loop::address(view.pointer, view.offset));
  }
  for (std::size_t i = 0; i < routine.scratch.size(); ++i) {
    const auto& [dtype, count, for_each_thread] = routine.scratch[i];
    builder.define(Routine::scratch_name(i),
                   kernel.scratch(graph::TensorType{dtype, {for_each_thread ? Dim::symbol(kThreads) : 1, count}}));
  }
  for (std::size_t i = 0; i < routine.imports.size(); ++i) {
    builder.define(Routine::import_name(i), kernel.import(routine.imports[i]));
  }
  builder.splice(routine.body);
  return routine.name;
}

}  // namespace planish::kernels
