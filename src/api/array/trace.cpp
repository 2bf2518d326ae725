#include "planish/trace.h"

#include <unordered_map>

#include "api/array/loaded_files.h"
#include "api/array/node.h"
#include "api/weights.h"
#include "ir/graph/inline.h"

namespace planish {

using namespace lazy;

namespace {

void require_distinct(std::string_view kind, const ArrayList& arrays) {
  std::set<std::string> names;
  for (const auto& [name, x] : arrays) {
    if (!names.insert(name).second) throw UserError("two {}s are named '{}'", kind, name);
  }
}

class Tracer {
 public:
  graph::GraphPtr trace(const ArrayFunction& function, const ArrayList& inputs) {
    require_distinct("input", inputs);
    std::vector<array> stand_ins;
    for (const auto& [name, example] : inputs) {
      const NodePtr& node = stand_ins.emplace_back(make(example.dtype(), example.shape(), {}, {})).node();
      node->is_traced = true;
      values_.emplace(node.get(), graph_->add_input(name, node->type()));
    }
    const ArrayList outputs = function(stand_ins);
    require_distinct("output", outputs);
    if (outputs.empty()) throw UserError("the function returned no arrays");
    for (const auto& [name, result] : outputs) graph_->add_output(name, value_of(result.node()));
    return std::move(graph_);
  }

 private:
  Value value_of(const NodePtr& root) {
    std::vector stack{root};
    while (!stack.empty()) {
      const NodePtr node = stack.back();
      const std::size_t depth = stack.size();
      if (!values_.contains(node.get()) && node->is_traced) {
        std::ranges::copy_if(node->inputs, std::back_inserter(stack),
                             [&](const NodePtr& input) { return !values_.contains(input.get()); });
      }
      if (stack.size() > depth) continue;
      if (!values_.contains(node.get()))
        values_.emplace(node.get(), node->is_traced ? operation(*node) : captured(array(node)));
      stack.pop_back();
    }
    return values_.at(root.get());
  }

  Value operation(const LazyNode& node) {
    if (node.inputs.empty())
      throw UserError("the function uses an array that was kept from compiling another; pass it as an input");
    std::vector<Value> operands;
    operands.reserve(node.inputs.size());
    for (const NodePtr& input : node.inputs) operands.push_back(values_.at(input.get()));
    return node.recipe.build(operands);
  }

  Value captured(const array& x) {
    eval(x);
    const HostTensor tensor = to_tensor(x.node()->elements());
    if (x.node()->is_literal) return ops::constant(*graph_, tensor);
    return ops::parameter(*graph_, fmt::format("weight{}", num_weights_++), tensor.dtype(), tensor.shape(),
                          [held = tensor] { return held; });
  }

  graph::GraphPtr graph_ = std::make_unique<graph::Graph>();
  std::unordered_map<const LazyNode*, Value> values_;
  int num_weights_ = 0;
};

/// One call of a model, which the nodes for its outputs share.
struct ModelCall {
  Value build(Values arguments, std::size_t output) {
    if (values.empty()) {
      const detail::Compilation& source = current_compilation(weights, "inlining a model in a compiled function");
      values = inline_graph(arguments[0].graph(), *source.graph, arguments);
    }
    return values[output];
  }

  Memory compute(const LazyNode& node, std::size_t output) {
    if (results.empty()) {
      std::vector<NDArray> inputs;
      inputs.reserve(node.inputs.size());
      for (const NodePtr& input : node.inputs) inputs.push_back(input->elements());
      std::vector<Memory> memories;
      for (NDArray& each : outputs) each.data = memories.emplace_back(allocate(each.nbytes())).get();
      with_held_weights(model, weights).run_into(inputs, outputs);
      results = std::move(memories);
    }
    return std::move(results[output]);
  }

  Model model;
  detail::HeldWeights weights;  ///< As they were at the call, which may be evaluated after they have been replaced.
  std::vector<NDArray> outputs;
  std::vector<Value> values;
  std::vector<Memory> results;
};

}  // namespace

Model compile(const ArrayFunction& function, const ArrayList& inputs, const CompileOptions& options) {
  if (!options.shape.empty() || detail::has_weights(options) || detail::has_language_options(options) ||
      options.stateful) {
    throw UserError(
        "a function is compiled for the shapes of its inputs, with the arrays that it uses; leave out shape, "
        "weights, context, quantize, lora and stateful");
  }
  const auto compilation = std::make_shared<detail::Compilation>(Tracer().trace(function, inputs), options);
  std::ranges::move(loaded_files(), std::back_inserter(compilation->sources));
  return Model(compilation);
}

void pack(const ArrayFunction& function, const ArrayList& inputs, const std::filesystem::path& library,
          const std::filesystem::path& params, const CompileOptions& options) {
  if (detail::has_weights(options))
    throw UserError("a function's weights are the arrays that it uses; leave out weights, or pack only those");
  const graph::GraphPtr traced = Tracer().trace(function, inputs);
  const InputLog sources(loaded_files());
  InputLog::claim(params);
  detail::pack_graph(*traced, library, params, options);
}

WeightMap to_weights(const std::map<std::string, array>& arrays) {
  WeightMap weights;
  for (const auto& [name, x] : arrays) weights.emplace(name, x.ndarray());
  return weights;
}

std::vector<array> call(const Model& model, const std::vector<array>& inputs) {
  graph::Graph scratch;
  std::vector<Value> arguments;
  arguments.reserve(inputs.size());
  for (const array& input : inputs) arguments.push_back(scratch.add_input("", input.node()->type()));
  const auto shared = std::make_shared<ModelCall>(ModelCall{model, model.held_weights()});
  std::vector<array> results;
  for (const Value value : inline_graph(scratch, *model.compilation().graph, arguments)) {
    const NDArray& output =
        shared->outputs.emplace_back(NDArray{nullptr, to_public(value.dtype()), evaluate(value.shape(), {})});
    const std::size_t index = results.size();
    results.push_back(make(output.dtype, output.shape, inputs,
                           {.build = [=](Values v) { return shared->build(v, index); },
                            .compute = [=](const LazyNode& node) { return shared->compute(node, index); }}));
  }
  return results;
}

}  // namespace planish
