#include "compiler/driver/peak.h"

#include <barrier>
#include <cstring>
#include <numeric>
#include <thread>
#include <utility>

#include "base/buffer.h"
#include "base/file.h"
#include "base/fork.h"
#include "compiler/codegen/link.h"
#include "compiler/codegen/object.h"
#include "compiler/kernels/gemm/multiplier.h"
#include "ir/loop/builder.h"
#include "run/code.h"
#include "run/timing.h"

namespace planish::compiler {
namespace {

using loop::PrimExpr;
using Body = std::function<void(loop::Builder&, const PrimExpr& memory)>;

constexpr int kChains = 12;
constexpr std::int64_t kSteps = 1'000'000;

/// The seconds that the best round takes, in which each thread runs `body` on memory of its own.
double best_seconds(const Target& target, const std::vector<Buffer>& memories, int rounds, ElementType dtype,
                    const Body& body) {
  const ForkDelay delay;
  const PrimExpr memory = loop::variable("memory", loop::Type::pointer_to(dtype));
  loop::Builder builder;
  body(builder, memory);
  const loop::IrModule module{{{"busy", {{"memory", memory.type()}}, builder.finish()}},
                              {{"table", {loop::Reference{"busy"}}}},
                              "entry",
                              "table"};
  TemporaryFiles files;
  const run::SharedObject library(codegen::link_library(files, target.platform.architecture,
                                                        {files.write("busy.o", codegen::emit(module, target))}));
  const auto busy = *static_cast<std::int64_t (*const*)(const void*)>(library.entry_data("entry"));

  double best = std::numeric_limits<double>::infinity();
  run::Stopwatch watch;
  std::barrier round_ends(std::ssize(memories),
                          [&]() noexcept { best = std::min(best, std::exchange(watch, {}).seconds()); });
  std::vector<std::jthread> workers;
  workers.reserve(memories.size());
  std::optional<HeldSignals> inherited(std::in_place);
  for (const Buffer& own : memories) {
    workers.emplace_back([&] {
      for (int round = 0; round < rounds; ++round) {
        busy(own.data());
        round_ends.arrive_and_wait();
      }
    });
  }
  inherited.reset();
  workers.clear();
  return best;
}

std::vector<Buffer> filled_memories(int threads, std::size_t bytes) {
  // As floats, these bytes are about 0.75.
  constexpr int kByte = 0x3f;
  std::vector<Buffer> memories(threads);
  for (Buffer& memory : memories) {
    memory = Buffer::allocate(bytes);
    std::memset(memory.mutable_data(), kByte, bytes);
  }
  return memories;
}

/// Steps a second of independent chains in registers. They start from memory and end there, so none can be removed.
double chain_rate(const Target& target, int threads, ElementType dtype,
                  const std::function<PrimExpr(const PrimExpr& sum, const PrimExpr& factor)>& step) {
  constexpr int kRounds = 40;
  const int lanes = target.vector_bytes / size_of(dtype);
  const auto vector = [&](std::int64_t number) { return loop::ramp(Dim(number * lanes), 1, lanes); };
  const auto memories = filled_memories(threads, std::size_t{kChains + 1} * target.vector_bytes);
  const double seconds =
      best_seconds(target, memories, kRounds, dtype, [&](loop::Builder& builder, const PrimExpr& memory) {
        const PrimExpr factor = builder.let(loop::load(memory, vector(kChains)));
        std::vector<PrimExpr> sums(kChains);
        for (int i = 0; i < kChains; ++i) sums[i] = builder.mutable_variable(loop::load(memory, vector(i)));
        builder.for_each("step", kSteps, [&](const Dim&) {
          for (const PrimExpr& sum : sums) builder.assign(sum, step(sum, factor));
        });
        for (int i = 0; i < kChains; ++i) builder.store(memory, vector(i), sums[i]);
      });
  return static_cast<double>(kSteps) * kChains * threads / seconds;
}

/// Bytes a second of the best round, in which each thread reads its memory `passes` times.
double read_rate(const Target& target, const std::vector<Buffer>& memories, std::int64_t streams, bool prefetches,
                 std::int64_t passes, int rounds) {
  constexpr std::int64_t kLine = kCacheLineBytes / 4;
  constexpr std::int64_t kAhead = 32 * kLine;
  // An odd distance keeps the streams in different sets of the caches.
  const std::int64_t length = (std::ssize(memories[0].bytes()) / kCacheLineBytes / streams - 1) | 1;
  const Body read = [&](loop::Builder& builder, const PrimExpr& memory) {
    std::vector<PrimExpr> totals(streams);
    for (PrimExpr& total : totals) total = builder.mutable_variable(loop::literal({ElementType::i32, kLine}, 0));
    builder.for_each("pass", passes, [&](const Dim&) {
      builder.for_each("line", length, [&](const Dim& line) {
        for (std::int64_t stream = 0; stream < streams; ++stream) {
          const Dim first = (line + stream * length) * kLine;
          if (prefetches) builder.prefetch(loop::address(memory, first + kAhead));
          builder.assign(totals[stream], totals[stream] ^ loop::load(memory, loop::ramp(first, 1, kLine)));
        }
      });
    });
    builder.store(memory, loop::ramp(Dim(0), 1, kLine),
                  std::accumulate(totals.begin() + 1, totals.end(), totals[0], std::bit_xor()));
  };
  return static_cast<double>(passes * length * streams * kCacheLineBytes * std::ssize(memories)) /
         best_seconds(target, memories, rounds, ElementType::i32, read);
}

}  // namespace

double measure_peak(const Target& target, int threads, ElementType operands) {
  // Without a dot product instruction, bf16 is widened and multiplied as f32.
  if (operands == ElementType::bf16 && !target.has_dot_product(operands)) operands = ElementType::f32;
  const int lanes = target.vector_bytes / size_of(operands);
  if (operands == ElementType::f32 || operands == ElementType::f64) {
    return 2 * lanes * chain_rate(target, threads, operands, [](const PrimExpr& sum, const PrimExpr& factor) {
             return loop::multiply_add(sum, factor, factor);
           });
  }
  const MultiplyInstruction& instruction = target.fastest_instruction(operands);
  const auto step = [&](const PrimExpr& sum, const PrimExpr& factor) {
    // A product that is only added to the sum must depend on it, or it would be computed once, before the loop.
    return kernels::apply_instruction(instruction, instruction.accumulates() ? factor : sum, factor, sum);
  };
  return 2 * instruction.m * lanes * chain_rate(target, threads, instruction.accumulator, step);
}

double measure_bandwidth(const Target& target, int threads) {
  constexpr std::int64_t kAllBytes = std::int64_t{1} << 30;
  constexpr int kRounds = 4;
  const auto memories = filled_memories(threads, kAllBytes / threads);
  double best = 0;
  for (const std::int64_t streams : {1, 2, 4, 8}) {
    for (const bool prefetches : {false, true})
      best = std::max(best, read_rate(target, memories, streams, prefetches, 1, kRounds));
  }
  return best;
}

double measure_bandwidth_within(const Target& target, int threads, std::int64_t bytes) {
  constexpr std::int64_t kSmallestShare = 4096;
  constexpr std::int64_t kBytesInARound = std::int64_t{32} << 20;
  constexpr int kRounds = 5;
  const std::int64_t share = std::max(bytes / threads, kSmallestShare);
  const auto memories = filled_memories(threads, share);
  const std::int64_t passes = ceil_div(kBytesInARound, share);
  // Caches are read fastest with few instructions for each line, and on some CPUs memory in one prefetched stream.
  return std::max(read_rate(target, memories, 4, false, passes, kRounds),
                  read_rate(target, memories, 1, true, passes, kRounds));
}

}  // namespace planish::compiler
