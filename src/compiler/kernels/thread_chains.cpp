#include "compiler/kernels/thread_chains.h"

#include "compiler/kernels/memory_plan.h"

namespace planish::kernels {
namespace {

using command::ThreadChain;

/// Lays out the temporaries that are keys of `chain.offsets`, and returns their end.
Dim place_own_temporaries(const Program& program, ThreadChain& chain, const SizeValues& typical_sizes) {
  Program alone;
  std::vector<int> originals;
  for (const auto& [temporary, offset] : chain.offsets) {
    originals.push_back(temporary);
    alone.temporaries.push_back({program.temporaries[temporary].bytes.substitute(kThreads, 1), false});
  }
  for (const int step : chain.steps) {
    alone.commands.push_back({command::CallKernel{static_cast<int>(alone.steps.size())}});
    std::vector<Address>& addresses = alone.steps.emplace_back().addresses;
    for (Address address : program.steps[step].addresses) {
      if (!chain.owns(address)) continue;
      address.buffer.index = static_cast<int>(std::ranges::find(originals, address.buffer.index) - originals.begin());
      addresses.push_back(address);
    }
  }
  const auto end_of = [&](int temporary) {
    return chain.offsets.at(originals[temporary]) + round_up(alone.temporaries[temporary].bytes, kCacheLineBytes);
  };
  Dim end = 0;
  for (const MemoryPlan::ArenaPlace& entry : plan_memory(alone, typical_sizes).entries) {
    Dim& offset = chain.offsets.at(originals[entry.temporary]);
    for (const int lower : entry.under) offset = max(offset, end_of(lower));
    end = max(end, end_of(entry.temporary));
  }
  return end;
}

Condition divides_well(std::int64_t bands, const Dim& threads) {
  const Condition has_several_threads = Condition::less(1, threads);
  const Condition is_three_quarters_busy = Condition::at_most(3 * round_up(bands, threads), 4 * bands);
  return has_several_threads && is_three_quarters_busy;
}

}  // namespace

Command schedule_bands(Program& program, const std::vector<LoweredBand>& bands, const SizeValues& typical_sizes) {
  command::ThreadChains all{.memory = static_cast<int>(program.temporaries.size())};
  Commands in_order;
  for (const LoweredBand& band : bands) {
    ThreadChain& chain = all.chains.emplace_back();
    for (const Command& call : band.calls) {
      chain.steps.push_back(std::get<command::CallKernel>(call.action).step);
      for (const Address& address : program.steps[chain.steps.back()].addresses) {
        if (address.is_temporary() && address.buffer.index >= band.first_temporary)
          chain.offsets.emplace(address.buffer.index, 0);
      }
      in_order.push_back(call);
    }
    all.bytes_per_thread = max(all.bytes_per_thread, place_own_temporaries(program, chain, typical_sizes));
  }
  const Dim threads = Dim::symbol(kThreads, {1, Interval::kHighest});
  const Condition uses_chains = divides_well(std::ssize(bands), threads);
  program.temporaries.push_back({select(uses_chains, threads, 0) * all.bytes_per_thread, false});
  return {command::Branch{uses_chains.as_number(), {{std::move(all)}}, std::move(in_order)}};
}

}  // namespace planish::kernels
