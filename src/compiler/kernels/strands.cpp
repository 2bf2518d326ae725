#include "compiler/kernels/strands.h"

#include "compiler/kernels/memory_plan.h"

namespace planish::kernels {
namespace {

using Strand = command::Strands::Strand;

/// Lays out the temporaries that are keys of `strand.offsets`, and returns their end.
Dim place_own_temporaries(const Program& program, Strand& strand, const SizeValues& typical_sizes) {
  Program alone;
  std::vector<int> originals;
  for (const auto& [temporary, offset] : strand.offsets) {
    originals.push_back(temporary);
    alone.temporaries.push_back({program.temporaries[temporary].bytes.substitute(kThreads, 1), false});
  }
  for (const int step : strand.steps) {
    alone.commands.push_back({command::Call{static_cast<int>(alone.steps.size())}});
    std::vector<Address>& addresses = alone.steps.emplace_back().addresses;
    for (Address address : program.steps[step].addresses) {
      if (!strand.owns(address)) continue;
      address.buffer.index = static_cast<int>(std::ranges::find(originals, address.buffer.index) - originals.begin());
      addresses.push_back(address);
    }
  }
  const auto end_of = [&](int temporary) {
    return strand.offsets.at(originals[temporary]) + round_up(alone.temporaries[temporary].bytes, kCacheLineBytes);
  };
  Dim end = 0;
  for (const MemoryPlan::Entry& entry : plan_memory(alone, typical_sizes).entries) {
    Dim& offset = strand.offsets.at(originals[entry.temporary]);
    for (const int lower : entry.under) offset = max(offset, end_of(lower));
    end = max(end, end_of(entry.temporary));
  }
  return end;
}

Condition divides_well(std::int64_t strands, const Dim& threads) {
  const Condition has_several_threads = Condition::less(1, threads);
  const Condition is_three_quarters_busy = Condition::at_most(3 * round_up(strands, threads), 4 * strands);
  return has_several_threads && is_three_quarters_busy;
}

struct Steps {
  int first;
  int last;

  bool holds(const Steps& other) const { return first <= other.first && other.last <= last; }
};

std::vector<int> temporaries_of(const Step& step) {
  std::vector<int> temporaries;
  for (const Address& address : step.addresses) {
    if (address.buffer.kind == BufferId::Kind::temporary) temporaries.push_back(address.buffer.index);
  }
  return temporaries;
}

std::map<int, Steps> lives_of_temporaries(const Program& program) {
  std::map<int, Steps> lives;
  for (int step = 0; step < std::ssize(program.steps); ++step) {
    for (const int temporary : temporaries_of(program.steps[step]))
      lives.try_emplace(temporary, step, step).first->second.last = step;
  }
  for (const int output : program.outputs) lives[output].last = std::numeric_limits<int>::max();
  return lives;
}

int step_of(const Command& command) {
  const auto* call = std::get_if<command::Call>(&command.action);
  return call ? call->step : -1;
}

}  // namespace

void make_strands(Program& program, const std::vector<int>& last_steps, const SizeValues& typical_sizes) {
  const std::map<int, Steps> lives = lives_of_temporaries(program);
  const auto result_of = [&](int step) { return temporaries_of(program.steps[step]).at(0); };
  const auto feeds_first_band = [&](int step) {
    if (step < 0 || temporaries_of(program.steps[step]).empty()) return false;
    const Steps life = lives.at(result_of(step));
    return life.first == step && step < life.last && life.last <= last_steps.front();
  };
  Commands& commands = program.commands;
  const auto end = std::ranges::find(commands, last_steps.back(), step_of) + 1;
  auto begin = std::ranges::find(commands, last_steps.front(), step_of);
  while (begin != commands.begin() && feeds_first_band(step_of(begin[-1]))) --begin;
  const int first_step = step_of(*begin);
  if (end - begin != last_steps.back() + 1 - first_step) return;

  command::Strands all{.memory = static_cast<int>(program.temporaries.size())};
  Steps band{0, first_step - 1};
  for (const int last : last_steps) {
    band = {band.last + 1, last};
    Strand& strand = all.strands.emplace_back();
    for (int step = band.first; step <= band.last; ++step) {
      strand.steps.push_back(step);
      for (const int temporary : temporaries_of(program.steps[step])) {
        const Steps life = lives.at(temporary);
        if (band.holds(life)) strand.offsets.emplace(temporary, 0);
        const bool fills_own_rows = step == last && temporary == result_of(last);
        if (first_step <= life.first && life.first < band.first && !fills_own_rows) return;
      }
    }
    all.bytes_per_thread = max(all.bytes_per_thread, place_own_temporaries(program, strand, typical_sizes));
  }

  const Dim threads = Dim::symbol(kThreads, {1, Interval::kHighest});
  command::Branch choice{select(divides_well(std::ssize(last_steps), threads), 1, 0), {}, {begin, end}};
  program.temporaries.push_back({choice.condition * threads * all.bytes_per_thread, false});
  choice.then.push_back({std::move(all)});
  *begin = {std::move(choice)};
  commands.erase(begin + 1, end);
}

}  // namespace planish::kernels
