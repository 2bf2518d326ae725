#include "compiler/peak.h"

#include <chrono>
#include <thread>

#include "codegen/link.h"
#include "codegen/object.h"
#include "loader/code.h"
#include "loop/builder.h"

namespace planish::compiler {
namespace {

constexpr int kChains = 12;
constexpr std::int64_t kSteps = 1'000'000;

/// Independent chains of multiply-adds in registers. They start from memory and end there, so none can be removed.
loop::Module busy_module(int lanes) {
  const loop::Expr memory = loop::variable("memory", loop::Type::pointer_to(DType::f32));
  const auto vector = [&](std::int64_t number) { return loop::ramp(Dim(number * lanes), 1, lanes); };
  loop::Builder builder;
  const loop::Expr factor = builder.let(loop::load(memory, vector(0)));
  std::vector<loop::Expr> sums(kChains);
  for (int i = 0; i < kChains; ++i) sums[i] = builder.mutable_variable(loop::load(memory, vector(i)));
  builder.for_each("step", kSteps, [&](const Dim&) {
    for (const loop::Expr& sum : sums) builder.assign(sum, loop::multiply_add(sum, factor, factor));
  });
  for (int i = 0; i < kChains; ++i) builder.store(memory, vector(i), sums[i]);
  return {{{"busy", {{"memory", memory.type()}}, builder.finish()}},
          {{"table", {loop::Reference{"busy"}}}},
          "entry",
          "table"};
}

}  // namespace

double measure_peak_flops(const Target& target, int threads) {
  const TemporaryFolder folder;
  const std::string object = folder.write("busy.o", codegen::emit(busy_module(target.float_lanes()), target));
  codegen::link_library(folder, target.architecture, {object}, folder.path("busy.so"));
  const loader::SharedObject library(folder.path("busy.so"));
  const auto busy = *static_cast<std::int64_t (*const*)(float*)>(library.entry_data("entry"));

  // Each thread keeps its best of many short rounds, which overlap the others'.
  std::vector<double> seconds(threads, std::numeric_limits<double>::infinity());
  const auto measure = [&](double& best) {
    std::vector<float> memory(static_cast<std::size_t>(kChains) * target.float_lanes(), 0.5F);
    for (int round = 0; round < 40; ++round) {
      const auto start = std::chrono::steady_clock::now();
      busy(memory.data());
      best = std::min(best, std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
    }
  };
  std::vector<std::jthread> workers;
  workers.reserve(threads);
  for (double& best : seconds) workers.emplace_back(measure, std::ref(best));
  workers.clear();
  double flops = 0;
  for (const double best : seconds) flops += 2.0 * kChains * kSteps * target.float_lanes() / best;
  return flops;
}

}  // namespace planish::compiler
