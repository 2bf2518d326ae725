#include "compiler/kernels/memory_plan.h"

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

class Lifetimes {
 public:
  Lifetimes(const Program& program, const SizeValues& sizes) : program_(program) {
    for (const Temporary& temporary : program.temporaries) {
      // Never empty, so that those which coexist have an order.
      const std::int64_t typical = std::max<std::int64_t>(temporary.bytes.evaluate(sizes), 1);
      blocks.push_back({static_cast<int>(blocks.size()), round_up(typical, kCacheLineBytes)});
    }
    walk(program.commands);
    walk(program.commit);
    for (const int output : program.outputs) use(output);
  }

  std::vector<Block> blocks;

 private:
  void use(int temporary) {
    blocks[temporary].first_step = std::min(blocks[temporary].first_step, now_);
    blocks[temporary].last_step = now_;
  }

  void use(const Address& address) {
    if (address.buffer.kind == BufferId::Kind::temporary) use(address.buffer.index);
  }

  void use(const command::ThreadChains& all) {
    use(all.memory);
    for (const command::ThreadChain& chain : all.chains) {
      for (const int step : chain.steps) {
        for (const Address& address : program_.steps[step].addresses) {
          if (!chain.owns(address)) use(address);
        }
      }
    }
  }

  void walk(const Commands& commands) {
    const loop::Overloaded visit{
        [&](const command::Call& call) {
          for (const Address& address : program_.steps[call.step].addresses) use(address);
        },
        [&](const command::Reserve& reserve) { use(reserve.temporary); },
        [&](const command::Copy& copy) {
          use(copy.to);
          use(copy.from);
        },
        [&](const command::Measure& measure) { use(measure.from); },
        [&](const command::Branch& branch) {
          walk(branch.then);
          walk(branch.otherwise);
        },
        [&](const command::Repeat& loop) { walk_loop(loop); },
        [&](const command::ThreadChains& all) { use(all); },
        [](const auto&) {},
    };
    for (const Command& command : commands) {
      std::visit(visit, command.action);
      ++now_;
    }
  }

  /// What a loop reads from outside, or leaves for later, lasts through all of it.
  void walk_loop(const command::Repeat& loop) {
    for (const Command& command : loop.body) {
      if (const auto* copy = std::get_if<command::Copy>(&command.action)) use(copy->to);
    }
    const int start = ++now_;
    walk(loop.body);
    if (loop.proceed) use(*loop.proceed);
    for (Block& block : blocks) {
      if (block.first_step < start && block.last_step >= start) block.last_step = now_;
    }
  }

  const Program& program_;
  int now_ = 0;
};

/// Each goes into the lowest gap that fits it.
void place_in_arena(const std::vector<Block>& blocks, MemoryPlan& plan) {
  std::vector<Block> placed;  // By offset.
  for (Block block : blocks) {
    for (const Block& other : placed) {
      if (!other.coexists_with(block)) continue;
      if (other.offset >= block.offset + block.bytes) break;
      block.offset = std::max(block.offset, other.offset + other.bytes);
    }
    placed.insert(std::ranges::upper_bound(placed, block.offset, {}, &Block::offset), block);
    plan.typical_bytes = std::max(plan.typical_bytes, block.offset + block.bytes);
  }
  for (std::size_t i = 0; i < placed.size(); ++i) {
    // One that is under another of these need not be named.
    std::vector<Block> under;
    for (std::size_t lower = i; lower-- > 0;) {
      const auto covers = [&](const Block& higher) { return higher.coexists_with(placed[lower]); };
      if (covers(placed[i]) && std::ranges::none_of(under, covers)) under.push_back(placed[lower]);
    }
    MemoryPlan::Entry& entry = plan.entries.emplace_back(MemoryPlan::Entry{placed[i].temporary});
    for (const Block& block : under) entry.under.push_back(block.temporary);
  }
}

void place_in_slots(const std::vector<Block>& blocks, MemoryPlan& plan) {
  std::vector<std::vector<Block>> slots;
  for (const Block& block : blocks) {
    auto slot = std::ranges::find_if(slots, [&](const std::vector<Block>& held) {
      return std::ranges::none_of(held, [&](const Block& other) { return other.coexists_with(block); });
    });
    if (slot == slots.end()) {
      slot = slots.emplace(slot);
      plan.typical_bytes += block.bytes;
    }
    slot->push_back(block);
    plan.slots[block.temporary] = static_cast<int>(slot - slots.begin());
  }
}

void place_in_stretches(const Program& program, MemoryPlan& plan) {
  for (const Step& step : program.steps) {
    std::int64_t end = 0;
    for (const Address& address : step.addresses) {
      if (address.buffer.kind != BufferId::Kind::temporary) continue;
      const Temporary& temporary = program.temporaries[address.buffer.index];
      if (!temporary.is_for_each_thread) continue;
      plan.thread_offsets[address.buffer.index] = end;
      end += temporary.bytes.constant();
    }
    plan.thread_pitch = std::max(plan.thread_pitch, end);
  }
}

}  // namespace

MemoryPlan plan_memory(const Program& program, SizeValues typical_sizes) {
  typical_sizes[kThreads] = 1;
  std::vector<Block> blocks = Lifetimes(program, typical_sizes).blocks;
  std::ranges::sort(blocks, {}, [](const Block& block) { return std::pair(-block.bytes, block.temporary); });
  std::vector<Block> early;
  std::vector<Block> late;
  for (const Block& block : blocks) {
    if (block.last_step >= 0) (program.temporaries[block.temporary].is_late ? late : early).push_back(block);
  }
  MemoryPlan plan;
  place_in_arena(early, plan);
  place_in_slots(late, plan);
  place_in_stretches(program, plan);
  return plan;
}

}  // namespace planish::kernels
