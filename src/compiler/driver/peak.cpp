#include "compiler/driver/peak.h"

#include <barrier>
#include <cstring>
#include <thread>
#include <utility>

#include "base/buffer.h"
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
  for (const Buffer& own : memories) {
    workers.emplace_back([&] {
      for (int round = 0; round < rounds; ++round) {
        busy(own.data());
        round_ends.arrive_and_wait();
      }
    });
  }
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

}  // namespace

double measure_peak_flops(const Target& target, int threads) {
  return 2 * target.float_lanes() *
         chain_rate(target, threads, ElementType::f32, [](const PrimExpr& sum, const PrimExpr& factor) {
           return loop::multiply_add(sum, factor, factor);
         });
}

double measure_peak_byte_operations(const Target& target, int threads) {
  const MultiplyInstruction& instruction = target.fastest_instruction(ElementType::i8);
  const auto step = [&](const PrimExpr& sum, const PrimExpr& factor) {
    // A product that is only added to the sum must depend on it, or it would be computed once, before the loop.
    return kernels::apply_instruction(instruction, instruction.accumulates() ? factor : sum, factor, sum);
  };
  return 2 * instruction.m * target.vector_bytes * chain_rate(target, threads, instruction.accumulator, step);
}

double measure_bandwidth(const Target& target, int threads) {
  constexpr std::int64_t kAllBytes = std::int64_t{1} << 30;
  constexpr std::int64_t kLine = kCacheLineBytes / 4;
  constexpr std::int64_t kAhead = 32 * kLine;
  constexpr int kRounds = 4;
  const std::int64_t lines = kAllBytes / kCacheLineBytes / threads;
  const auto memories = filled_memories(threads, lines * kCacheLineBytes);
  double best = std::numeric_limits<double>::infinity();
  for (const std::int64_t streams : {1, 2, 4, 8}) {
    for (const bool prefetches : {false, true}) {
      // An odd distance keeps the streams in different sets of the caches.
      const std::int64_t length = (lines / streams - 1) | 1;
      const Body read = [&](loop::Builder& builder, const PrimExpr& memory) {
        const PrimExpr total = builder.mutable_variable(loop::literal({ElementType::i32, kLine}, 0));
        builder.for_each("line", length, [&](const Dim& line) {
          for (std::int64_t stream = 0; stream < streams; ++stream) {
            const Dim first = (line + stream * length) * kLine;
            if (prefetches) builder.prefetch(loop::address(memory, first + kAhead));
            builder.assign(total, total ^ loop::load(memory, loop::ramp(first, 1, kLine)));
          }
        });
        builder.store(memory, loop::ramp(Dim(0), 1, kLine), total);
      };
      best = std::min(best, best_seconds(target, memories, kRounds, ElementType::i32, read));
    }
  }
  return kAllBytes / best;
}

}  // namespace planish::compiler
