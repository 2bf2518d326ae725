#pragma once

#include "compiler/kernels/memory_plan.h"

namespace planish::compiler {

inline const std::string kPlanFunction = "plan";
inline const std::string kRunFunction = "run";

/// The names of the sizes that the runtime passes, in order.
std::vector<std::string> size_slots(const graph::Graph& graph);

/// Adds the kernels, and the `plan` and `run` of runtime/program.h, all with `prefix` before their names.
void add_host_program(loop::Module& module, const graph::Graph& graph, const kernels::Program& program,
                      const kernels::MemoryPlan& memory, bool has_gpu, const std::string& prefix);

}  // namespace planish::compiler
