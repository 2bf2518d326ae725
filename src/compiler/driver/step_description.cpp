#include "compiler/driver/step_description.h"

#include <array>
#include <nlohmann/json.hpp>
#include <ranges>

#include "compiler/driver/size_formula.h"

namespace planish::compiler {

using Json = nlohmann::ordered_json;
namespace command = kernels::command;

namespace {

/// Names the model's nodes that a step stands for.
class StepNodes {
 public:
  StepNodes(const kernels::Program& program, const graph::Graph* source, const nlohmann::json& operator_types)
      : operator_types_(operator_types) {
    for (const kernels::Step& step : program.steps)
      computed_.insert(step.fused_labels.begin(), step.fused_labels.end());
    if (source) find_absorbed(*source);
  }

  /// Call this once for each step, in order. A node that no kernel computes is listed only the first time.
  Json list_for(const kernels::Step& step) {
    std::vector<std::string> labels;
    for (const std::string& label : step.fused_labels) {
      if (const auto absorbed = absorbed_.extract(label))
        labels.insert(labels.end(), absorbed.mapped().rbegin(), absorbed.mapped().rend());
      labels.push_back(label);
    }
    Json nodes = Json::array();
    std::set<std::string> listed{""};
    for (const std::string& label : labels) {
      const std::string name = model_node_of(label);
      if (!listed.insert(name).second) continue;
      nodes.push_back({{"name", name}, {"op_type", operator_types_.value(name, "")}});
    }
    return nodes;
  }

  /// The label of a node inside a function is that of the call, a slash and its own.
  std::string model_node_of(const std::string& label) const {
    for (std::size_t end = label.size(); end != 0 && end != std::string::npos; end = label.rfind('/', end - 1)) {
      if (operator_types_.contains(label.substr(0, end))) return label.substr(0, end);
    }
    return label;
  }

 private:
  /// A node that no kernel computes, such as a view, goes with the first node that reads its result and has a kernel.
  void find_absorbed(const graph::Graph& graph) {
    std::map<const graph::Node*, const std::string*> readers;
    std::set<std::string> placed;
    const std::vector<const graph::Node*> nodes = live_nodes(graph);
    for (const graph::Node* node : std::views::reverse(nodes)) {
      for (const auto& region : node->regions) find_absorbed(*region);
      const std::string* heir = computed_.contains(node->label) ? &node->label : readers[node];
      if (!heir || node->stage != graph::ValueStage::run || node->op->kind == graph::OpKind::source) continue;
      if (heir != &node->label && placed.insert(node->label).second) absorbed_[*heir].push_back(node->label);
      for (const graph::Value input : node->inputs) readers[&input.node()] = heir;
    }
  }

  const nlohmann::json& operator_types_;
  std::set<std::string> computed_;
  std::map<std::string, std::vector<std::string>> absorbed_;  ///< By the label of their reader, in reverse order.
};

/// Finds a formula for the calls that each step gets in a run that reaches it. A step whose calls only the data decide
/// is left out.
void count_calls(const kernels::Commands& commands, const Json& times, std::map<int, Json>& calls) {
  for (const kernels::Command& each : commands) {
    if (const auto* call = std::get_if<command::CallKernel>(&each.action)) calls[call->step] = times;
    if (const auto* all = std::get_if<command::ThreadChains>(&each.action)) {
      for (const command::ThreadChain& chain : all->chains) {
        for (const int step : chain.steps) calls[step] = times;
      }
    }
    if (const auto* branch = std::get_if<command::Branch>(&each.action); branch && times == 1) {
      count_calls(branch->then, times, calls);
      count_calls(branch->otherwise, times, calls);
    }
    if (const auto* loop = std::get_if<command::Repeat>(&each.action); loop && !loop->proceed) {
      const Json limit = write_formula(loop->limit);
      count_calls(loop->body, times == 1 ? limit : Json::array({"*", times, limit}), calls);
    }
  }
}

Json describe_work(const kernels::Step& step, const kernels::Program& program, const Json& calls) {
  Json work{{"calls", calls}, {"bytes", write_formula(step.bytes)}};
  if (step.flops == 0) return work;
  std::uint64_t weight_bytes = 0;
  std::set<int> weights;
  for (const kernels::Address& address : step.addresses) {
    if (address.buffer.kind != kernels::BufferId::Kind::weight || !weights.insert(address.buffer.index).second)
      continue;
    const graph::Value weight = program.weights.at(address.buffer.index);
    weight_bytes += byte_size(weight.dtype(), evaluate(weight.shape(), {}));
  }
  work.update(
      {{"weight_bytes", weight_bytes}, {"flops", write_formula(step.flops)}, {"operands", name_of(step.operand_type)}});
  return work;
}

Json describe_buffers(const kernels::Step& step) {
  constexpr std::array kKinds{"input", "weight", "temporary", "import", "state"};
  Json buffers = Json::array();
  for (const kernels::Address& address : step.addresses) {
    buffers.push_back(fmt::format("{} {}", kKinds.at(static_cast<int>(address.buffer.kind)), address.buffer.index));
  }
  return buffers;
}

}  // namespace

Json describe_steps(const EntryBody& body, const graph::Graph* source, const nlohmann::json& operator_types) {
  const graph::Graph& graph = *body.graph;
  const kernels::Program& program = body.programs[0];
  StepNodes nodes(program, source, operator_types);
  std::map<int, Json> calls;
  count_calls(program.commands, 1, calls);
  Json steps = Json::array();
  for (const kernels::Step& step : program.steps) {
    Json entry{{"name", step.label},
               {"operators", step.operators},
               {"algorithm", step.algorithm},
               {"result", step.result.str()},
               {"flops", step.flops.evaluate(graph.typical_sizes())},
               {"buffers", describe_buffers(step)},
               {"nodes", nodes.list_for(step)}};
    if (const std::string main = nodes.model_node_of(step.label); main != step.label) entry["node"] = main;
    const auto times = calls.find(static_cast<int>(steps.size()));
    if (times != calls.end() && step.bytes != 0 && !graph.is_data_dependent(step.bytes))
      entry["work"] = describe_work(step, program, times->second);
    steps.push_back(std::move(entry));
  }
  return steps;
}

}  // namespace planish::compiler
