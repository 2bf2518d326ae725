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

/// A language model's tensor, such as "blk.0.attn_q.weight", as "blk.0.", "attn_q" and ".weight".
struct NameParts {
  explicit NameParts(const std::string& name) {
    const std::size_t end = std::min(name.rfind('.'), name.size());
    const std::size_t start = name.substr(0, end).rfind('.') + 1;
    block = name.substr(0, start);
    stem = name.substr(start, end - start);
    suffix = name.substr(end);
  }

  std::string block;
  std::string stem;
  std::string suffix;
};

/// The importer stacks consecutive projections under the name of the first, so those that have no weight are in it.
std::string with_stacked_parts(const std::string& name, const std::map<std::string, int>& names) {
  NameParts parts(name);
  if (parts.stem != "attn_q" && parts.stem != "attn_k") return name;
  const auto is_stacked = [&](const std::string& stem) { return !names.contains(parts.block + stem + ".weight"); };
  if (parts.stem == "attn_q" && is_stacked("attn_k")) parts.stem += "+attn_k";
  if (parts.stem.ends_with("attn_k") && is_stacked("attn_v")) parts.stem += "+attn_v";
  return parts.block + parts.stem + parts.suffix;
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
    if (may_be_reordered) weight->name = with_stacked_parts(name, total);
    if (weight->name == name && (total[name] > 1 || may_be_reordered))
      weight->name = fmt::format("{}#{}", name, ++seen[name]);
  }
}

bool is_made_from(const std::string& derived, const std::string& name) {
  if (derived.starts_with(name + "#")) return true;
  if (derived == name || derived.find(".attn_") == std::string::npos) return false;
  const NameParts whole(derived.substr(0, derived.rfind('#')));
  const NameParts part(name);
  if (whole.block != part.block || whole.suffix != part.suffix) return false;
  const auto has = [&](const std::string& stem) {
    return ("+" + whole.stem + "+").find("+" + stem + "+") != std::string::npos;
  };
  return has(part.stem) || (part.stem == "attn_qkv" && (has("attn_q") || has("attn_k") || has("attn_v")));
}

void refuse_unknown_weight(const std::string& name, const std::vector<std::string>& known) {
  std::vector<std::string> parts;
  std::ranges::copy_if(known, std::back_inserter(parts),
                       [&](const std::string& other) { return is_made_from(other, name); });
  if (!parts.empty()) {
    throw UserError(
        "weight '{}' is cut, joined, reordered or repeated in the compiled model, which has it as '{}'; change what "
        "get_params "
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

GraphPtr with_shared_weights(GraphPtr graph, const std::function<bool(const std::string&)>& is_one_tensor) {
  std::set<const void*> seen;
  std::vector<std::pair<NamedWeight, Loader>> found;
  collect_weights(*graph, seen, found);
  std::map<std::string, Loader> first;
  std::map<const void*, Loader> replacements;
  for (const auto& [weight, load] : found) {
    const auto [earlier, is_new] = first.emplace(weight.name, load);
    if (!is_new && is_one_tensor(weight.name)) replacements.emplace(load.identity(), earlier->second);
  }
  if (replacements.empty()) return graph;
  return with_loaders(*graph, replacements);
}

std::string hash_of(const HostTensor& tensor) {
  return fmt::format("{:016x}", stable_hash(io::as_text(tensor.buffer().bytes())) ^
                                    stable_hash(describe(tensor.dtype(), tensor.shape())));
}

}  // namespace planish::graph
