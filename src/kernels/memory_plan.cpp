#include "kernels/memory_plan.h"

#include <algorithm>

namespace planish::kernels {
namespace {

struct Block {
  int temporary;
  std::int64_t bytes;
  int first_step = std::numeric_limits<int>::max();
  int last_step = -1;
  std::int64_t offset = 0;

  bool coexists_with(const Block& other) const {
    return first_step <= other.last_step && other.first_step <= last_step;
  }
};

std::vector<Block> find_lifetimes(const Program& program, const SizeValues& sizes) {
  std::vector<Block> blocks;
  for (const Dim& bytes : program.temporary_bytes) {
    // Never empty, so that those which coexist have an order.
    const std::int64_t typical = std::max<std::int64_t>(bytes.evaluate(sizes), 1);
    blocks.push_back({static_cast<int>(blocks.size()), round_up(typical, kCacheLineBytes)});
  }
  const auto use = [&](int temporary, int step) {
    blocks[temporary].first_step = std::min(blocks[temporary].first_step, step);
    blocks[temporary].last_step = step;
  };
  const int num_steps = static_cast<int>(program.steps.size());
  for (int step = 0; step < num_steps; ++step) {
    for (const Address& address : program.steps[step].addresses) {
      if (address.buffer.kind == BufferId::Kind::temporary) use(address.buffer.index, step);
    }
  }
  for (const int output : program.outputs) use(output, num_steps);
  return blocks;
}

}  // namespace

MemoryPlan plan_memory(const Program& program, SizeValues typical_sizes) {
  typical_sizes[kThreads] = 1;
  std::vector<Block> blocks = find_lifetimes(program, typical_sizes);
  // Largest first, each into the lowest gap that fits it.
  std::ranges::sort(blocks, {}, [](const Block& block) { return std::pair(-block.bytes, block.temporary); });
  std::vector<Block> placed;  // By offset.
  MemoryPlan plan;
  for (Block& block : blocks) {
    for (const Block& other : placed) {
      if (!other.coexists_with(block)) continue;
      if (other.offset >= block.offset + block.bytes) break;
      block.offset = std::max(block.offset, other.offset + other.bytes);
    }
    placed.insert(std::ranges::upper_bound(placed, block.offset, {}, &Block::offset), block);
    plan.typical_bytes = std::max(plan.typical_bytes, block.offset + block.bytes);
  }
  for (std::size_t i = 0; i < placed.size(); ++i) {
    MemoryPlan::Entry& entry = plan.entries.emplace_back(MemoryPlan::Entry{placed[i].temporary});
    for (std::size_t lower = 0; lower < i; ++lower) {
      if (placed[lower].coexists_with(placed[i])) entry.under.push_back(placed[lower].temporary);
    }
  }
  return plan;
}

}  // namespace planish::kernels
