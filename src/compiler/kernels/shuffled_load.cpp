#include "compiler/kernels/shuffled_load.h"

namespace planish::kernels {

using loop::PrimExpr;

namespace {

/// The lanes whose positions differ from `base` by constants.
struct LaneCluster {
  Dim base;
  std::multimap<std::int64_t, int> lanes_by_offset;
};

/// At most a vector of consecutive elements.
struct LoadedStretch {
  Dim start;
  int length;
  std::vector<std::pair<int, int>> readers;  ///< An element of the stretch, and a lane that takes it.
};

/// A stretch is widened to a whole vector if it then still lies between two elements that are read.
void cover(const LaneCluster& cluster, int width, std::vector<LoadedStretch>& stretches) {
  const auto& lanes = cluster.lanes_by_offset;
  const std::int64_t lowest = lanes.begin()->first;
  const std::int64_t end = lanes.rbegin()->first + 1;
  for (auto next = lanes.begin(); next != lanes.end();) {
    const std::int64_t start = std::max(std::min(next->first, end - width), lowest);
    LoadedStretch stretch{cluster.base + start, static_cast<int>(std::min<std::int64_t>(end - start, width)), {}};
    for (; next != lanes.end() && next->first < start + width; ++next)
      stretch.readers.emplace_back(static_cast<int>(next->first - start), next->second);
    stretches.push_back(stretch);
  }
}

/// Loads only the elements that an active lane takes.
PrimExpr load_for_active_lanes(const PrimExpr& pointer, const LoadedStretch& stretch, const Lanes& lanes) {
  std::vector<int> first_reader(lanes.width, lanes.width);
  for (const auto& [element, lane] : stretch.readers) first_reader[element] = std::min(first_reader[element], lane);
  const std::vector numbers{loop::ramp(loop::integer_literal({ElementType::i32}, 0), 1, lanes.width),
                            loop::integer_literal({ElementType::i32, lanes.width}, INT32_MAX)};
  const PrimExpr readers = loop::shuffle(numbers, lanes.width, [&](int element) { return first_reader[element]; });
  return loop::load(pointer, loop::ramp(stretch.start, 1, lanes.width),
                    loop::less(readers, loop::cast(lanes.active, ElementType::i32)));
}

}  // namespace

PrimExpr load_by_shuffling(loop::Builder& builder, const PrimExpr& pointer, const Lanes& lanes,
                           const std::function<Dim(int)>& position_of, int most_stretches) {
  const int width = lanes.width;
  const int most = std::min(most_stretches, width / 2);
  const std::int64_t count =
      lanes.active.is_constant() ? std::min<std::int64_t>(lanes.active.constant(), width) : width;
  std::vector<LaneCluster> clusters;
  for (int lane = 0; lane < count; ++lane) {
    const Dim position = position_of(lane);
    const Dim base = position - position.constant_term();
    auto cluster = std::ranges::find(clusters, base, &LaneCluster::base);
    if (cluster == clusters.end()) cluster = clusters.insert(cluster, {base, {}});
    if (std::ssize(clusters) > most) return {};
    cluster->lanes_by_offset.emplace(position.constant_term(), lane);
  }
  std::vector<LoadedStretch> stretches;
  for (const LaneCluster& cluster : clusters) cover(cluster, width, stretches);
  if (stretches.empty() || std::ssize(stretches) > most) return {};

  const PrimExpr mask = lanes.mask();
  std::vector<PrimExpr> vectors;
  std::vector<int> sources(width);
  for (const LoadedStretch& stretch : stretches) {
    for (const auto& [element, lane] : stretch.readers)
      sources[lane] = static_cast<int>(vectors.size()) * width + element;
    if (mask && !lanes.active.is_constant()) {
      vectors.push_back(builder.let(load_for_active_lanes(pointer, stretch, lanes)));
      continue;
    }
    const PrimExpr loaded = builder.let(loop::load(pointer, loop::ramp(stretch.start, 1, stretch.length)));
    vectors.push_back(loop::shuffle({loaded}, width, [&](int lane) { return std::min(lane, stretch.length - 1); }));
  }
  const PrimExpr result = loop::shuffle(vectors, width, [&](int lane) { return sources[lane]; });
  return mask ? loop::select(mask, result, loop::literal(result.type(), 0)) : result;
}

}  // namespace planish::kernels
