// The host program of an entry: the generated code that computes its sizes and calls its kernels.
#pragma once

#include "compiler/driver/entries.h"

namespace planish::compiler {

/// The names of the sizes that the runtime passes, in order.
std::vector<std::string> size_names(const graph::Graph& graph);

/// For each of the plan's entries, the first temporary there with the same size. The function "plan" computes only the
/// sizes of those, and the runtime places all from a table: code for each took LLVM a third of its time.
std::vector<int> first_of_each_size(const kernels::Program& program, const kernels::MemoryPlan& memory);

/// The symbol of "plan", "run", "commit" or "judge" of runtime/core/program.h, for the body's program number `cpu`.
std::string host_function_name(const EntryBody& body, std::size_t cpu, std::string_view function);

/// Adds those functions, and the kernels that the program holds. Only a program with deferred checks has "judge".
void add_host_program(loop::IrModule& module, const EntryBody& body, std::size_t cpu, bool has_gpu);

}  // namespace planish::compiler
