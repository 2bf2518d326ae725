#include "compiler/kernels/memory_plan.h"

#include <algorithm>

namespace planish::kernels {
namespace {

struct LiveRange {
  int temporary;
  std::int64_t bytes;
  int first_step = std::numeric_limits<int>::max();
  int last_step = -1;
  std::int64_t offset = 0;

  bool coexists_with(const LiveRange& other) const {
    return first_step <= other.last_step && other.first_step <= last_step;
  }
};

class Lifetimes {
 public:
  Lifetimes(const Program& program, const SizeValues& sizes) : program_(program) {
    for (const Temporary& temporary : program.temporaries) {
      // No temporary is empty, so that any two that coexist have an order.
      const std::int64_t typical = std::max<std::int64_t>(temporary.bytes.evaluate(sizes), 1);
      blocks.push_back({static_cast<int>(blocks.size()), round_up(typical, kCacheLineBytes)});
    }
    walk(program.commands);
    walk(program.commit);
    for (const int output : program.outputs) use(output);
  }

  std::vector<LiveRange> blocks;

 private:
  void use(int temporary) {
    blocks[temporary].first_step = std::min(blocks[temporary].first_step, now_);
    blocks[temporary].last_step = now_;
  }

  void use(const Address& address) {
    if (address.is_temporary()) use(address.buffer.index);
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
        [&](const command::CallKernel& call) {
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
    for (LiveRange& block : blocks) {
      if (block.first_step < start && block.last_step >= start) block.last_step = now_;
    }
  }

  const Program& program_;
  int now_ = 0;
};

/// Puts each temporary into the lowest gap that fits it.
void place_in_arena(const std::vector<LiveRange>& blocks, MemoryPlan& plan) {
  std::vector<LiveRange> placed;  // By offset.
  for (LiveRange block : blocks) {
    for (const LiveRange& other : placed) {
      if (!other.coexists_with(block)) continue;
      if (other.offset >= block.offset + block.bytes) break;
      block.offset = std::max(block.offset, other.offset + other.bytes);
    }
    placed.insert(std::ranges::upper_bound(placed, block.offset, {}, &LiveRange::offset), block);
    plan.typical_bytes = std::max(plan.typical_bytes, block.offset + block.bytes);
  }
  for (std::size_t i = 0; i < placed.size(); ++i) {
    // A temporary that lies under one already listed adds no constraint.
    std::vector<LiveRange> under;
    for (std::size_t lower = i; lower-- > 0;) {
      const auto covers = [&](const LiveRange& higher) { return higher.coexists_with(placed[lower]); };
      if (covers(placed[i]) && std::ranges::none_of(under, covers)) under.push_back(placed[lower]);
    }
    MemoryPlan::ArenaPlace& entry = plan.entries.emplace_back(MemoryPlan::ArenaPlace{placed[i].temporary});
    for (const LiveRange& block : under) entry.under.push_back(block.temporary);
  }
}

void place_in_growing_buffers(const std::vector<LiveRange>& blocks, MemoryPlan& plan) {
  std::vector<std::vector<LiveRange>> buffers;
  for (const LiveRange& block : blocks) {
    auto buffer = std::ranges::find_if(buffers, [&](const std::vector<LiveRange>& held) {
      return std::ranges::none_of(held, [&](const LiveRange& other) { return other.coexists_with(block); });
    });
    if (buffer == buffers.end()) {
      buffer = buffers.emplace(buffer);
      plan.typical_bytes += block.bytes;
    }
    buffer->push_back(block);
    plan.growing_buffers[block.temporary] = static_cast<int>(buffer - buffers.begin());
  }
}

void place_scratch_of_threads(const Program& program, MemoryPlan& plan) {
  for (const Step& step : program.steps) {
    std::int64_t end = 0;
    for (const Address& address : step.addresses) {
      if (!address.is_temporary()) continue;
      const Temporary& temporary = program.temporaries[address.buffer.index];
      if (!temporary.is_for_each_thread) continue;
      plan.thread_offsets[address.buffer.index] = end;
      end += temporary.bytes.constant();
    }
    plan.thread_pitch = std::max(plan.thread_pitch, end);
  }
  // A core's prefetcher runs on past the end of its scratch memory, and would keep taking the next thread's lines.
  // Zen 5 goes about 32 strides ahead, and a tile's stride reaches 1.5 KiB. Small memory has only short strides.
  constexpr std::int64_t kWidestGap = 48 << 10;
  plan.thread_pitch += std::min(2 * plan.thread_pitch, kWidestGap);
}

}  // namespace

MemoryPlan plan_memory(const Program& program, SizeValues typical_sizes) {
  typical_sizes[kThreads] = 1;
  std::vector<LiveRange> blocks = Lifetimes(program, typical_sizes).blocks;
  std::ranges::sort(blocks, {}, [](const LiveRange& block) { return std::pair(-block.bytes, block.temporary); });
  std::vector<LiveRange> in_arena;
  std::vector<LiveRange> data_dependent;
  for (const LiveRange& block : blocks) {
    if (block.last_step >= 0)
      (program.temporaries[block.temporary].is_data_dependent ? data_dependent : in_arena).push_back(block);
  }
  MemoryPlan plan;
  place_in_arena(in_arena, plan);
  place_in_growing_buffers(data_dependent, plan);
  place_scratch_of_threads(program, plan);
  return plan;
}

}  // namespace planish::kernels
