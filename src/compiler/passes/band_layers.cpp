#include "compiler/passes/fusion.h"
#include "compiler/passes/passes.h"
#include "compiler/passes/rewrite.h"
#include "ir/graph/bands.h"
#include "ir/graph/copy.h"
#include "ir/graph/ops.h"

namespace planish::passes {

using namespace graph;

namespace {

/// Kernels of which each reads the result of the one before.
using LayerChain = std::vector<const Group*>;

/// Returns whether a group can be cut into bands: a convolution or a pool on one image of a fixed size, and its
/// epilogue.
bool works_on_rows(const Group& group) {
  const Node* anchor = group.anchor;
  if (!anchor || !anchor->has(kWindowAttr) || anchor->op->kind != OpKind::contraction) return false;
  const Value result = anchor->output();
  const auto& window = anchor->get(kWindowAttr);
  const bool has_fixed_weights = anchor->inputs.size() == 1 || anchor->inputs[1].stage() != ValueStage::run;
  const auto pads_within_window = [&](const Dim& pad) {
    return pad.is_constant() && pad.constant() >= 0 && provably_at_most(pad + 1, window.span(0));
  };
  if (result.rank() != 4 || result.graph().typical(result.dim(0)) != 1 ||
      result.graph().is_data_dependent(result.dim(0)) || !has_fixed_weights ||
      !product(result.shape(), 1).is_constant() || !anchor->inputs[0].dim(1).is_constant() ||
      !pads_within_window(window.pads_before[0]) || !pads_within_window(window.pads_after[0]))
    return false;
  return std::ranges::all_of(group.nodes,
                             [&](const Node* node) { return node == anchor || node->op->kind == OpKind::elementwise; });
}

bool is_channelwise(const Group& group) { return group.anchor->op == &ops::kPool || ops::is_depthwise(*group.anchor); }

/// Returns whether a layer does so little arithmetic for each output that memory traffic is a large part of its time.
bool is_shallow(const Group& group) {
  constexpr std::int64_t kMostMultiplies = 256;
  const Node& anchor = *group.anchor;
  return anchor.op == &ops::kPool || provably_at_most(product(anchor.inputs[1].shape(), 0, 3), kMostMultiplies);
}

std::int64_t height_of(const Group& group) { return group.root().output().dim(1).constant(); }

std::int64_t row_bytes_of(const Group& group) {
  const Value result = group.root().output();
  return product(result.shape(), 2).constant() * size_of(result.dtype());
}

/// The tallest band of the last layer's result for which each intermediate result fits in L2. Bands of those overlap,
/// and the result is 0 if that would compute too many rows twice.
std::int64_t choose_height(const LayerChain& chain, std::int64_t l2_bytes) {
  const std::int64_t cache_bytes = l2_bytes * 7 / 16;
  constexpr double kMostWork = 1.2;
  constexpr std::int64_t kMostBands = 32;
  const std::int64_t all = height_of(*chain.back());
  for (std::int64_t bands = 2; bands <= std::min(all, kMostBands); ++bands) {
    const std::int64_t height = ceil_div(all, bands);
    std::int64_t rows = height;
    bool fits = true;
    for (std::size_t i = chain.size() - 1; i > 0; --i) {
      const auto& window = chain[i]->anchor->get(kWindowAttr);
      rows = (rows - 1) * window.strides[0] + window.span(0).constant();
      if (static_cast<double>(rows * all) > kMostWork * static_cast<double>(height * height_of(*chain[i - 1])))
        return 0;
      fits &= rows * row_bytes_of(*chain[i - 1]) <= cache_bytes;
    }
    if (fits) return height;
  }
  return 0;
}

/// Winograd computes a stem's 4x4 layer in patches of three rows. Adds a row to the band if that wastes less of them.
std::int64_t fit_patches(const LayerChain& chain, std::int64_t height, std::int64_t l2_bytes) {
  constexpr std::int64_t kPatchRows = 3;
  if (chain.size() != 2 || chain[0]->anchor->get(kWindowAttr).kernel != Extents{4, 4}) return height;
  const auto& window = chain[1]->anchor->get(kWindowAttr);
  const auto rows_for = [&](std::int64_t results) {
    return (results - 1) * window.strides[0] + window.span(0).constant();
  };
  const auto work = [&](std::int64_t results) {
    return static_cast<double>(round_up(rows_for(results), kPatchRows)) / static_cast<double>(results);
  };
  const std::int64_t taller = height + 1;
  const bool fits = taller < height_of(*chain[1]) && 2 * rows_for(taller) * row_bytes_of(*chain[0]) <= l2_bytes;
  return fits && work(taller) < work(height) ? taller : height;
}

/// Finds layers that hand on a result too large for the cache, to or from a depthwise layer or a pool.
std::vector<LayerChain> find_chains(const std::vector<Group>& groups, const Uses& uses, std::int64_t l2_bytes) {
  std::vector<LayerChain> chains;
  std::map<Value, std::size_t> by_result;
  for (const Group& group : groups) {
    if (!works_on_rows(group)) continue;
    const Value input = group.anchor->inputs[0];
    const auto earlier = by_result.find(input);
    std::size_t number = chains.size();
    if (earlier != by_result.end() && uses.has_one_use(input)) {
      LayerChain longer = chains[earlier->second];
      const Group& last = *longer.back();
      longer.push_back(&group);
      // Winograd's patches would fit a band badly.
      const bool is_simple = is_shallow(group) || group.anchor->get(kWindowAttr).taps() == 1;
      if ((is_channelwise(last) || is_channelwise(group)) && is_shallow(last) && is_simple &&
          height_of(last) * row_bytes_of(last) > l2_bytes && choose_height(longer, l2_bytes) > 0)
        number = earlier->second;
    }
    if (number == chains.size()) chains.emplace_back();
    chains[number].push_back(&group);
    by_result[group.root().output()] = number;
  }
  std::erase_if(chains, [](const LayerChain& chain) { return chain.size() < 2; });
  return chains;
}

/// Builds one band in a region. It computes rows of the `chained` values, and slices all others.
class BandBuilder {
 public:
  BandBuilder(ops::Region& region, const std::set<Value>& chained) : region_(region), chained_(chained) {}

  Value rows_of(Value value, std::int64_t begin, std::int64_t end) {
    if (!chained_.contains(value)) return ops::slice(captured(value), ops::kBandAxis, begin, end - begin);
    if (known_.contains(value)) return known_.at(value);
    const Node& node = value.node();
    region_.graph().label = node.label;
    Node part{node.op, node.inputs, node.attributes};
    if (node.op->kind == OpKind::elementwise) {
      for (Value& input : part.inputs)
        input = input.dim(ops::kBandAxis) == 1 ? captured(input) : rows_of(input, begin, end);
    } else {
      Window window = node.get(kWindowAttr);
      const std::int64_t first = window.source(0, begin, 0).constant();
      const std::int64_t last = window.source(0, end - 1, window.kernel[0] - 1).constant();
      const std::int64_t height = node.inputs[0].dim(ops::kBandAxis).constant();
      window.pads_before[0] = std::max<std::int64_t>(-first, 0);
      window.pads_after[0] = std::max<std::int64_t>(last + 1 - height, 0);
      part.attributes.set(kWindowAttr, window);
      if (node.op == &ops::kConv) part.inputs[1] = captured(node.inputs[1]);
      part.inputs[0] = rows_of(node.inputs[0], std::max<std::int64_t>(first, 0), std::min(last + 1, height));
    }
    region_.graph().label = node.label;
    return known_[value] = region_.graph().add(part).output();
  }

 private:
  /// Views are repeated inside the region, so that a band which needs one as a copy makes only its own rows.
  Value captured(Value outer) {
    const Node& node = outer.node();
    if (node.stage != ValueStage::run || node.op->kind != OpKind::view) return region_(outer);
    return with_inputs(node, {captured(node.inputs[0])});
  }

  ops::Region& region_;
  const std::set<Value>& chained_;
  std::map<Value, Value> known_;
};

}  // namespace

GraphPtr band_layers(const Graph& graph, std::int64_t l2_bytes) {
  const std::vector<Group> groups = fuse(graph);
  const std::vector<LayerChain> chains = find_chains(groups, Uses(graph), l2_bytes);
  std::map<const Node*, const LayerChain*> chain_of;
  for (const LayerChain& chain : chains) {
    for (const Group* group : chain) {
      for (const Node* node : group->nodes) chain_of[node] = &chain;
    }
  }
  std::map<const LayerChain*, std::set<Value>> chained;
  return rewrite(graph, [&](const Node& old, const std::vector<Value>& inputs) -> Value {
    if (!chain_of.contains(&old)) return {};
    const LayerChain& chain = *chain_of.at(&old);
    const Value whole = *chained[&chain].insert(with_inputs(old, inputs)).first;
    if (&old != &chain.back()->root()) return whole;
    const std::int64_t all = height_of(*chain.back());
    const std::int64_t height = fit_patches(chain, choose_height(chain, l2_bytes), l2_bytes);
    ops::Region region(whole.graph());
    std::vector<Value> bands;
    for (std::int64_t row = 0; row < all; row += height)
      bands.push_back(BandBuilder(region, chained[&chain]).rows_of(whole, row, std::min(row + height, all)));
    return ops::bands(whole.graph(), region, bands);
  });
}

GraphPtr inline_bands(const Graph& graph) {
  return rewrite(graph, [](const Node& old, const std::vector<Value>& inputs) -> Value {
    if (old.op != &ops::kBands) return {};
    return ops::concat(copy_nodes(inputs[0].graph(), *old.regions[0], inputs), ops::kBandAxis);
  });
}

}  // namespace planish::passes
