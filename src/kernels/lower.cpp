#include <unordered_map>

#include "base/error.h"
#include "base/text.h"
#include "graph/ops.h"
#include "kernels/generators.h"

namespace planish::kernels {

using namespace graph;

namespace {

void require_supported_type(Value value) {
  const DType dtype = value.dtype();
  if (dtype == DType::f32 || dtype == DType::f64 || is_half(dtype) || dtype == DType::c64 || dtype == DType::boolean ||
      is_integer(dtype))
    return;
  const Node& node = value.node();
  throw UserError(
      "'{}' is {}, but only f16, bf16, f32, f64, integers and bool can be computed on; export the model in f32",
      node.op == &ops::kInput ? node.get<std::string>("name") : node.label, value.type().str());
}

bool suits_tuned_generators(const Node& anchor) {
  if (anchor.op->kind != OpKind::contraction || anchor.types[0].dtype != DType::f32) return false;
  if (std::ranges::any_of(anchor.inputs, [](Value input) { return product(input.shape()) == 0; })) return false;
  return anchor.op != &ops::kConv || product(anchor.inputs[1].shape()).is_constant();
}

std::string generate(Kernel& kernel) {
  const Node* anchor = kernel.anchor();
  if (product(kernel.result().shape()) == 0) return "empty";
  if (anchor && anchor->op->kind == OpKind::opaque) return generate_routine(kernel);
  if (!anchor || kernel.options().level < 2 || !suits_tuned_generators(*anchor)) return generate_generic(kernel);
  if (anchor->op == &ops::kMatmul) return generate_matmul(kernel);
  if (suits_channelwise(*anchor)) return generate_channelwise(kernel);
  if (anchor->op != &ops::kConv) return generate_generic(kernel);
  const std::optional<int> winograd = choose_winograd(kernel);
  return winograd ? generate_winograd(kernel, *winograd) : generate_direct_conv(kernel);
}

Dim count_flops(const Node& node) {
  const Dim results = product(node.types[0].shape);
  if (node.op == &ops::kMatmul) return 2 * results * node.inputs[0].dim(-1);
  if (node.op == &ops::kConv) return 2 * results * product(node.inputs[1].shape(), 0, node.inputs[1].rank() - 1);
  return 0;
}

std::string operator_name(const Node* node) {
  if (node->attributes.contains("function")) return node->get<std::string>("function");
  const auto window = node->attributes.find("window");
  if (window == node->attributes.end()) return std::string(node->op->name);
  return fmt::format("{} {}", node->op->name, join(std::get<Window>(window->second).kernel, "x"));
}

class Lowering {
 public:
  Lowering(Graph& graph, const Options& options)
      : graph_(graph),
        options_(options),
        groups_(passes::fuse(graph, options.level > 0)),
        storage_(graph, groups_, program_) {}

  Program run() {
    for (const NamedValue& input : graph_.inputs()) require_supported_type(input.value);
    for (const passes::Group& group : groups_) {
      for (const Node* node : group.nodes) {
        require_supported_type(node->output());
        std::ranges::for_each(node->inputs, require_supported_type);
      }
      const Node& root = group.root();
      if (root.op == &ops::kConcat) {
        fill_concat(root);
      } else {
        add_step(root.output(), *storage_.find(root.output()), group);
      }
    }
    std::set<Value> results;
    for (const passes::Group& group : groups_) results.insert(group.root().output());
    for (const NamedValue& output : graph_.outputs()) {
      require_supported_type(output.value);
      const Placement place = results.erase(output.value) ? *storage_.find(output.value) : copy(output.value);
      program_.outputs.push_back(place.start.buffer.index);
    }
    return std::move(program_);
  }

 private:
  Placement copy(Value value) {
    const Placement place = storage_.allocate(value.type());
    add_step(value, place, {});
    return place;
  }

  void fill_concat(const Node& concat) {
    const std::vector<Placement> slots = storage_.slots(concat);
    for (std::size_t part = 0; part < slots.size(); ++part) {
      if (!storage_.is_computed_in_slot(concat, part)) add_step(concat.inputs[part], slots[part], {});
    }
  }

  void add_step(Value result, const Placement& place, const passes::Group& group) {
    const Node& main = group.anchor ? *group.anchor : result.node();
    graph_.label = main.label;
    Kernel kernel(options_, storage_, [&](Value view) { storage_.assign(view, copy(view)); }, result, place, group);
    Step step{.label = main.label,
              .operators = group.nodes.empty() ? "copy" : join(group.nodes, " + ", operator_name),
              .algorithm = generate(kernel),
              .result = result.type(),
              .flops = group.anchor ? count_flops(main) : 0};
    loop::Function function = kernel.finish(step);
    // Identical layers share one kernel.
    function.name = fmt::format("kernel.{}.{}", program_.kernels.size(), group.nodes.empty() ? "copy" : main.op->name);
    const auto [known, is_new] = kernel_names_.emplace(loop::print_definition(function), function.name);
    if (is_new) program_.kernels.push_back(std::move(function));
    step.kernel = known->second;
    program_.steps.push_back(std::move(step));
  }

  Graph& graph_;
  const Options& options_;
  Program program_;
  std::vector<passes::Group> groups_;
  Storage storage_;
  std::unordered_map<std::string, std::string> kernel_names_;  ///< By definition.
};

}  // namespace

Program lower(Graph& graph, const Options& options) { return Lowering(graph, options).run(); }

}  // namespace planish::kernels
