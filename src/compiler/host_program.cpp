#include "compiler/host_program.h"

#include "loop/builder.h"

namespace planish::compiler {

using kernels::BufferId;
using loop::Expr;

namespace {

Expr add_pointer_parameter(loop::Function& function, const std::string& name, DType element = DType::i64) {
  function.parameters.push_back({name, loop::Type::pointer_to(element)});
  return loop::variable(name, function.parameters.back().type);
}

void define_sizes(loop::Builder& builder, const graph::Graph& graph, const Expr& sizes) {
  std::int64_t slot = 0;
  for (const std::string& name : size_slots(graph)) builder.define(name, loop::load(sizes, Dim(slot++)));
}

loop::Function make_plan(const graph::Graph& graph, const kernels::Program& program,
                         const kernels::MemoryPlan& memory) {
  loop::Function function{kPlanFunction};
  loop::Builder builder;
  define_sizes(builder, graph, add_pointer_parameter(function, "$sizes"));
  const Expr shapes = add_pointer_parameter(function, "$shapes");
  const Expr spans = add_pointer_parameter(function, "$spans");

  std::int64_t number = 0;
  for (const graph::Requirement& requirement : graph.requirements()) {
    ++number;
    builder.branch(loop::less(requirement.non_negative, Dim(0)), [&] { builder.return_status(Dim(number)); });
  }
  std::int64_t position = 0;
  for (const graph::NamedValue& output : graph.outputs()) {
    for (const Dim& extent : output.value.shape()) builder.store(shapes, Dim(position++), extent);
  }
  Shape ends(program.temporary_bytes.size());
  for (const auto& [temporary, under] : memory.entries) {
    Dim offset = 0;
    for (const int lower : under) offset = builder.let_index(max(offset, ends[lower]), "offset");
    const Dim& bytes = program.temporary_bytes[temporary];
    builder.store(spans, Dim(2L * temporary), offset);
    builder.store(spans, Dim(2L * temporary + 1), bytes);
    ends[temporary] = builder.let_index(offset + round_up(bytes, kCacheLineBytes), "end");
  }
  function.body = builder.finish();
  return function;
}

loop::Function make_run(const graph::Graph& graph, const kernels::Program& program) {
  loop::Function function{kRunFunction};
  loop::Builder builder;
  const Expr session = add_pointer_parameter(function, loop::kSession, DType::u8);
  const Expr buffers = add_pointer_parameter(function, "$buffers");
  define_sizes(builder, graph, add_pointer_parameter(function, "$sizes"));

  const auto pointer_to = [&](const kernels::Address& address) {
    std::int64_t slot = address.buffer.index;
    if (address.buffer.kind > BufferId::Kind::input) slot += std::ssize(graph.inputs());
    if (address.buffer.kind > BufferId::Kind::weight) slot += std::ssize(program.weights);
    if (address.buffer.kind > BufferId::Kind::temporary) slot += std::ssize(program.temporary_bytes);
    const Expr start = loop::bit_cast(loop::load(buffers, Dim(slot)), loop::Type::pointer_to(address.dtype));
    return loop::address(start, address.offset);
  };
  const auto call_or_fail = [&](const std::string& name, std::vector<Expr> arguments) {
    const Expr status = builder.let(loop::call(name, std::move(arguments)), "status");
    builder.branch(loop::logical_not(loop::equal(status, Dim(0))), [&] { builder.return_status(status); });
  };
  std::int64_t number = 0;
  for (const kernels::Step& step : program.steps) {
    call_or_fail("planish_rt_begin_step", {session, Dim(number++)});
    std::vector<Expr> arguments{session};
    for (const kernels::Address& address : step.addresses) arguments.push_back(pointer_to(address));
    for (const std::string& size : step.sizes) arguments.emplace_back(Dim::symbol(size));
    call_or_fail(step.kernel, std::move(arguments));
  }
  function.body = builder.finish();
  return function;
}

}  // namespace

std::vector<std::string> size_slots(const graph::Graph& graph) {
  std::vector<std::string> names{kernels::kThreads};
  for (const auto& [name, typical] : graph.typical_sizes()) names.push_back(name);
  return names;
}

void add_host_program(loop::Module& module, const graph::Graph& graph, const kernels::Program& program,
                      const kernels::MemoryPlan& memory) {
  module.functions.push_back(make_plan(graph, program, memory));
  module.functions.push_back(make_run(graph, program));
}

}  // namespace planish::compiler
