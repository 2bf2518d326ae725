#include "ir/graph/named_weights.h"

#include <ranges>

#include "base/error.h"
#include "base/random.h"
#include "base/text.h"
#include "ir/graph/copy.h"
#include "ir/graph/ops.h"

namespace planish::graph {
namespace {

void collect_weights(const Graph& graph, std::set<const void*>& seen,
                     std::vector<std::pair<NamedWeight, Loader>>& found) {
  for (const Node* node : live_nodes(graph)) {
    if (node->op == &ops::kParameter && seen.insert(node->get(ops::kLoadAttr).identity()).second) {
      found.emplace_back(NamedWeight{node->get(kNameAttr), node->types[0].dtype, evaluate(node->types[0].shape, {})},
                         node->get(ops::kLoadAttr));
    }
    for (const auto& region : node->regions) collect_weights(*region, seen, found);
  }
}

/// `replacements` are by the identity of the old loader, so nodes that shared a weight still do.
GraphPtr with_loaders(const Graph& graph, const std::map<const void*, Loader>& replacements) {
  return copy_graph(graph, [&](Graph& target, const Node& old, Node draft) {
    if (old.op == &ops::kParameter) {
      const auto found = replacements.find(old.get(ops::kLoadAttr).identity());
      if (found != replacements.end()) draft.attributes.set(ops::kLoadAttr, found->second);
    }
    for (auto& region : draft.regions) region = with_loaders(*region, replacements);
    return target.add(std::move(draft)).outputs();
  });
}

}  // namespace

HostTensor NamedWeight::accept(const HostTensor& given) const {
  const NamedWeight array = as_array(*this);
  const auto matches = [&](const NamedWeight& form) {
    return given.dtype() == form.dtype && given.shape() == form.shape;
  };
  if (matches(*this) || matches(array)) return {dtype, shape, given.buffer()};
  const std::string blocks = is_quantized(dtype) ? " with its blocks as " + describe(array.dtype, array.shape) : "";
  throw UserError("weight '{}': expected {}{}, got {}", name, describe(dtype, shape), blocks,
                  describe(given.dtype(), given.shape()));
}

NamedWeight as_array(NamedWeight weight) {
  if (!is_quantized(weight.dtype)) return weight;
  weight.shape.back() = static_cast<std::int64_t>(byte_size(weight.dtype, {weight.shape.back()}));
  weight.dtype = ElementType::u8;
  return weight;
}

HostTensor as_array(const HostTensor& tensor) {
  const NamedWeight array = as_array(NamedWeight{"", tensor.dtype(), tensor.shape()});
  return {array.dtype, array.shape, tensor.buffer()};
}

void make_names_distinct(const std::vector<NamedWeight*>& weights, bool is_language_model) {
  std::map<std::string, int> total;
  for (const NamedWeight* weight : weights) ++total[weight->name];
  std::map<std::string, int> seen;
  for (NamedWeight* weight : weights) {
    const std::string name = weight->name;
    const bool may_be_reordered =
        is_language_model && std::min(name.find(".attn_q."), name.find(".attn_k.")) != std::string::npos;
    if (total[name] > 1 || may_be_reordered) weight->name = fmt::format("{}#{}", name, ++seen[name]);
  }
}

void refuse_unknown_weight(const std::string& name, const std::vector<std::string>& known) {
  std::vector<std::string> parts;
  std::ranges::copy_if(known, std::back_inserter(parts),
                       [&](const std::string& other) { return other.starts_with(name + "#"); });
  if (!parts.empty()) {
    throw UserError(
        "weight '{}' is cut, reordered or repeated in the compiled model, which has it as '{}'; change what get_params "
        "gives under such a name, or give this one to compile or pack together with the model",
        name, join(parts, "', '"));
  }
  if (known.empty()) throw UserError("there is no weight '{}'; the model has none", name);
  // The nearest name is the one that shares the most characters with it at its two ends.
  const auto shared = [&](const std::string& other) {
    const auto head = std::ranges::mismatch(name, other).in1 - name.begin();
    const auto tail = std::ranges::mismatch(std::views::reverse(name), std::views::reverse(other)).in1 - name.rbegin();
    return std::pair(std::min(head + tail, std::ssize(name)), -std::ssize(other));
  };
  throw UserError("there is no weight '{}'; of the model's {}, the nearest is '{}'", name, known.size(),
                  std::ranges::max(known, {}, shared));
}

std::vector<std::pair<NamedWeight, Loader>> named_weights(const Graph& graph, bool is_language_model) {
  std::set<const void*> seen;
  std::vector<std::pair<NamedWeight, Loader>> found;
  collect_weights(graph, seen, found);
  std::vector<NamedWeight*> weights;
  weights.reserve(found.size());
  for (auto& [weight, load] : found) weights.push_back(&weight);
  make_names_distinct(weights, is_language_model);
  return found;
}

GraphPtr with_weights(const Graph& graph, bool is_language_model, const io::TensorFile& weights) {
  std::map<const void*, Loader> replacements;
  std::vector<std::string> known;
  for (const auto& [weight, load] : named_weights(graph, is_language_model)) {
    known.push_back(weight.name);
    if (const io::LazyTensor* given = weights.find(weight.name))
      replacements.emplace(load.identity(), [tensor = weight.accept(given->load())] { return tensor; });
  }
  for (const io::LazyTensor& given : weights.tensors()) {
    if (std::ranges::count(known, given.name()) == 0) refuse_unknown_weight(given.name(), known);
  }
  return with_loaders(graph, replacements);
}

std::string hash_of(const HostTensor& tensor) {
  return fmt::format("{:016x}", stable_hash(io::as_text(tensor.buffer().bytes())) ^
                                    stable_hash(describe(tensor.dtype(), tensor.shape())));
}

}  // namespace planish::graph
