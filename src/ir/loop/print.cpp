#include <fmt/ranges.h>

#include <array>

#include "base/text.h"
#include "ir/loop/stmt.h"

namespace planish::loop {
namespace {

// In the order of Op.
// clang-format off
constexpr auto kOpNames = std::to_array<std::string_view>({
    "index", "literal", "variable", "data",
    "ramp", "splat",
    "add", "sub", "mul", "div", "floor_div", "min", "max", "multiply_add",
    "neg", "abs", "sqrt", "floor", "round",
    "shift_left", "shift_right", "and", "or", "xor",
    "less", "equal", "not", "select",
    "cast", "bit_cast",
    "horizontal_add", "horizontal_max",
    "shuffle", "intrinsic", "narrow_to_bf16", "add_pairs", "look_up", "widen_half", "pinned", "times_power_of_two",
    "load", "address",
    "math", "call"});
// clang-format on
static_assert(kOpNames.size() == static_cast<std::size_t>(Op::call) + 1);

std::string element(const PrimExpr& pointer, const PrimExpr& index, const PrimExpr& mask) {
  return fmt::format("{}[{}{}]", pointer.str(), index.str(), mask ? " if " + mask.str() : "");
}

void print_block(const Block& block, int depth, std::string& text) {
  const auto line = [&](const std::string& content) {
    text.append(std::size_t{2} * depth, ' ').append(content) += '\n';
  };
  const Overloaded print_statement{
      [&](const Let& let) {
        line(fmt::format("{} {} = {}", let.is_mutable ? "var" : "let", let.name, let.value.str()));
      },
      [&](const Assign& assign) { line(fmt::format("{} = {}", assign.name, assign.value.str())); },
      [&](const Store& store) { line(element(store.pointer, store.index, store.mask) + " = " + store.value.str()); },
      [&](const Prefetch& hint) { line("prefetch " + hint.address.str()); },
      [&](const Fence& fence) {
        std::string text = "fence";
        for (const PrimExpr& held : fence.held) text += " " + held.str();
        line(text);
      },
      [&](const For& loop) {
        const std::string binding = loop.binding == Binding::threads ? " on thread " + loop.worker : "";
        line(fmt::format("for {} in [{}, {}){}:", loop.variable, loop.begin, loop.end, binding));
        print_block(loop.body, depth + 1, text);
      },
      [&](const If& branch) {
        line("if " + branch.condition.str() + ":");
        print_block(branch.then, depth + 1, text);
        if (!branch.otherwise.empty()) line("else:");
        print_block(branch.otherwise, depth + 1, text);
      },
      [&](const Launch& launch) {
        constexpr std::array kDevices{"", " on Hopper", " unless on Hopper"};
        const LaunchTraits& traits = launch.traits;
        line(fmt::format("launch {} in [{}]{}{}:", join(launch.names), join(launch.extents),
                         kDevices.at(static_cast<std::size_t>(traits.devices)),
                         traits.resident_blocks > 0 ? fmt::format(", {} resident", traits.resident_blocks) : ""));
        for (const LocalArray& array : launch.arrays)
          line(fmt::format("  array {}: {}[{}]", array.name, name_of(array.dtype), array.count));
        print_block(launch.body, depth + 1, text);
      },
      [&](const Barrier& barrier) { line(barrier.covers_all_memory ? "barrier for all memory" : "barrier"); },
      [&](const DeviceCall& call) {
        const auto list = [](const std::vector<PrimExpr>& values) { return join(values, ", ", &PrimExpr::str); };
        line(fmt::format("@{}([{}], {})", call.name, list(call.updated), list(call.arguments)));
      },
      [&](const Return& exit) { line("return " + exit.status.str()); },
  };
  for (const Stmt& statement : block) std::visit(print_statement, statement.node);
}

}  // namespace

std::string Type::str() const {
  if (is_pointer) return fmt::format("{}*", name_of(element));
  return lanes == 1 ? std::string(name_of(element)) : fmt::format("{}x{}", name_of(element), lanes);
}

std::string PrimExpr::str() const {
  const Node& node = *node_;
  const std::string_view name = kOpNames[static_cast<std::size_t>(node.op)];
  const auto operands = [&] { return join(node.operands, ", ", &PrimExpr::str); };
  switch (node.op) {
    case Op::index: return node.integer.str();
    case Op::variable: return node.name;
    case Op::data: return "@" + node.name;
    case Op::literal:
      if (is_float(node.type.element)) return fmt::format("{}({})", node.type.str(), node.real);
      return fmt::format("{}({})", node.type.str(), node.integer);
    case Op::ramp: return fmt::format("ramp({}, {}, {})", operands(), node.integer, node.type.lanes);
    case Op::splat:
    case Op::cast:
    case Op::bit_cast: return fmt::format("{}<{}>({})", name, node.type.str(), operands());
    case Op::load:
      return element(node.operands[0], node.operands[1], node.operands.size() > 2 ? node.operands[2] : PrimExpr());
    case Op::address: return "&" + element(node.operands[0], node.operands[1], {});
    case Op::shuffle: return fmt::format("shuffle({}, [{}])", operands(), fmt::join(node.order, ", "));
    case Op::intrinsic:
    case Op::math:
    case Op::call: return fmt::format("@{}({})", node.name, operands());
    default: return fmt::format("{}({})", name, operands());
  }
}

std::string print_definition(const Function& function) {
  const auto declaration = [](const Parameter& parameter) {
    return fmt::format("{}: {}{}{}", parameter.name, parameter.is_aligned ? "aligned " : "",
                       parameter.is_constant ? "constant " : "", parameter.type.str());
  };
  std::string text = "(" + join(function.parameters, ", ", declaration) + "):\n";
  print_block(function.body, 1, text);
  return text;
}

std::string print(const IrModule& module) {
  const Overloaded word_text{[](std::int64_t number) { return std::to_string(number); },
                             [](const Reference& reference) { return "@" + reference.name; },
                             [](const Text& text) { return text.is_code ? "(device code)" : '"' + text.text + '"'; }};
  std::string text;
  for (const Function& function : module.functions) {
    text += fmt::format("function @{}{}\n", function.name, print_definition(function));
  }
  for (const Data& data : module.data) {
    const auto word = [&](const Word& each) { return std::visit(word_text, each); };
    text += fmt::format("data @{} = [{}]\n", data.name, join(data.words, ", ", word));
  }
  return text;
}

}  // namespace planish::loop
