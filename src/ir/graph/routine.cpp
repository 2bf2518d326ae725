#include "ir/graph/routine.h"

#include "base/error.h"
#include "ir/graph/op.h"

namespace planish::graph {

using loop::PrimExpr;

namespace {

const OpDef kCustom{
    .name = "custom",
    .kind = OpKind::opaque,
    .earliest_stage = ValueStage::run,
    .infer = declared_type,
    .reference = [](const ReferenceCall& call) -> std::vector<HostTensor> {
      throw UserError("the custom kernel '{}' has no reference to interpret", call.node.label);
    },
};

PrimExpr pointer(const std::string& name, ElementType dtype) {
  return loop::variable(name, loop::Type::pointer_to(dtype));
}

}  // namespace

std::string Routine::str() const {
  std::string text = name;
  for (const Scratch& each : scratch) {
    text += fmt::format(" {}[{}]{}", name_of(each.dtype), each.count, each.for_each_thread ? "/thread" : "");
  }
  for (const Import& each : imports) text += fmt::format(" {}:{}:{}", each.package, each.library, each.symbol);
  if (device != DeviceKind::cpu) text += fmt::format(" on {}", name_of(device));
  return text + loop::print_definition({.body = body});
}

RoutineBuilder::RoutineBuilder(Graph& graph, std::string name, TensorType result, DeviceKind device)
    : graph_(graph), routine_{.name = std::move(name), .device = device}, result_(std::move(result)) {}

PrimExpr RoutineBuilder::input(Value value) {
  inputs_.push_back(value);
  return pointer(Routine::input_name(inputs_.size() - 1), value.dtype());
}

PrimExpr RoutineBuilder::result() const { return pointer(Routine::kResultName, result_.dtype); }

PrimExpr RoutineBuilder::scratch(ElementType dtype, const Dim& count, const Dim& worker) {
  // Whole cache lines, so that no two threads write to one.
  const Dim share = round_up(count, 64 / size_of(dtype));
  routine_.scratch.push_back({dtype, share, !worker.is_constant()});
  return let(loop::address(pointer(Routine::scratch_name(routine_.scratch.size() - 1), dtype), worker * share));
}

PrimExpr RoutineBuilder::import(Import import) {
  routine_.imports.push_back(std::move(import));
  return pointer(Routine::import_name(routine_.imports.size() - 1), ElementType::u8);
}

Value RoutineBuilder::add_node(const OpDef* op, Attributes attributes) {
  routine_.body = finish();
  attributes.set(kRoutineAttr, std::make_shared<const Routine>(std::move(routine_)));
  attributes.set(kElementTypeAttr, result_.dtype);
  attributes.set(kShapeAttr, result_.shape);
  return graph_.add({op ? op : &kCustom, inputs_, std::move(attributes)}).output();
}

}  // namespace planish::graph
