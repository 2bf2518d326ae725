// Loops that stand in a graph as one node: a custom kernel, or a call of another library.
#pragma once

#include "base/device_kind.h"
#include "ir/graph/graph.h"
#include "ir/loop/builder.h"

namespace planish::graph {

/// A library that is loaded with the model, and a symbol in it. The fields are those of the runtime's planish_import.
struct Import {
  std::string library;
  std::string symbol;
  std::string package;
  std::string older = {};

  bool operator==(const Import&) const = default;
};

/// The body reaches memory through the variables that the functions below name, and may use the graph's free sizes.
struct Routine {
  struct Scratch {
    ElementType dtype;
    Dim count;
    bool for_each_thread;
  };

  std::string name;
  loop::Block body;
  std::vector<Scratch> scratch;
  std::vector<Import> imports;
  DeviceKind device = DeviceKind::cpu;  ///< Where its operands must be.

  static std::string input_name(std::size_t number) { return fmt::format("$input.{}", number); }
  static std::string scratch_name(std::size_t number) { return fmt::format("$scratch.{}", number); }
  static std::string import_name(std::size_t number) { return fmt::format("$import.{}", number); }
  static constexpr const char* kResultName = "$result";

  /// Prints every field, so that different routines print differently.
  std::string str() const;
};

constexpr AttributeKey<std::shared_ptr<const Routine>> kRoutineAttr{"routine"};

class RoutineBuilder : public loop::Builder {
 public:
  RoutineBuilder(Graph& graph, std::string name, TensorType result, DeviceKind device = DeviceKind::cpu);

  /// Makes `value` the next operand of the node, and gives the address of its elements.
  loop::PrimExpr input(Value value);
  loop::PrimExpr result() const;
  /// Room for `count` elements, which `worker` has to itself.
  loop::PrimExpr scratch(ElementType dtype, const Dim& count, const Dim& worker = 0);
  loop::PrimExpr import(Import import);

  /// Adds the node. Unless `op` says more, it runs only as compiled code and has no reference.
  Value add_node(const OpDef* op = nullptr, Attributes attributes = {});

 private:
  Graph& graph_;
  Routine routine_;
  TensorType result_;
  std::vector<Value> inputs_;
};

}  // namespace planish::graph
