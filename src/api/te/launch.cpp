// Stages on a GPU.
#include "api/te/loops.h"

namespace planish::te {
namespace {

using detail::StagePlan;

constexpr std::int64_t kMostThreads = 1024;
constexpr std::int64_t kUsualThreads = 256;
constexpr std::int64_t kMostLocalBytes = 16384;

/// True if the user has left the stage's loops as they were made.
bool is_unscheduled(const StageLowering& lowering, const StagePlan& stage) {
  const auto is_attached = [&](const Stage& other) {
    return other->computed_at && other->computed_at->first == stage.tensor;
  };
  const auto are_same = [](const Axis& a, const Axis& b) { return &a.loop() == &b.loop(); };
  const std::vector<Axis>& axes = stage.tensor->axes;
  return stage.marks.empty() && stage.relations.empty() &&
         std::ranges::none_of(lowering.schedule.stages(), is_attached) &&
         std::ranges::equal(std::span(stage.loops).first(axes.size()), axes, are_same);
}

/// The default schedule on a GPU: one thread for each element.
StagePlan spread_over_grid(const StagePlan& plan) {
  const Stage stage(std::make_shared<StagePlan>(plan));
  const auto [blocks, threads] = stage.split(stage.fuse(plan.tensor->axes), kUsualThreads);
  stage.bind(blocks, thread_axis("blockIdx.x"));
  stage.bind(threads, thread_axis("threadIdx.x"));
  return *stage;
}

StagePlan spread_over_block(const StagePlan& plan) {
  const auto spread = std::make_shared<StagePlan>(plan);
  const std::string symbol = Stage(spread).fuse(plan.tensor->axes).loop().symbol;
  spread->marks[symbol] = Mark::bound;
  spread->bindings[symbol] = kAllThreads;
  return *spread;
}

/// Fills a stage in shared memory. Where several threads would compute the same elements, only the first does.
void generate_shared(StageLowering& lowering, const StagePlan& given, const TensorBox& region) {
  const bool spreads = is_unscheduled(lowering, given) && !given.tensor->axes.empty();
  const StagePlan stage = spreads ? spread_over_block(given) : given;
  loop::PrimExpr is_first = loop::boolean(true);
  for (int axis = kFirstThreadAxis; axis < kAllThreads && !spreads; ++axis) {
    if (std::ranges::none_of(stage.bindings, [&](const auto& binding) { return binding.second == axis; }))
      is_first = loop::both(is_first, loop::equal(lowering.grid.position[axis], Dim(0)));
  }
  // Other threads may still be reading what the previous iteration stored.
  lowering.builder.barrier();
  lowering.builder.branch(is_first, [&] { generate_stage(lowering, stage, region); });
  lowering.builder.barrier();
}

void check_attachment(const StageLowering& lowering, const StagePlan& stage) {
  const std::string& name = stage.tensor.name();
  const Stage reader = lowering.schedule[stage.computed_at->first];
  if (stage.is_shared && reader->computed_at) {
    throw UserError("set_scope: the shared '{}' must be computed in a stage that is stored whole, which '{}' is not",
                    name, reader.op().name());
  }
  const auto is_illegal = [&](const auto& binding) { return !stage.is_shared || binding.second < kFirstThreadAxis; };
  if (std::ranges::none_of(stage.bindings, is_illegal)) return;
  throw UserError("bind: '{}' is computed inside a block, so it can bind only threadIdx, after set_scope(\"shared\")",
                  name);
}

}  // namespace

void launch_stage(StageLowering& lowering, const StagePlan& given, const TensorBox& region) {
  const bool has_axes = !given.tensor->axes.empty();
  const StagePlan stage = has_axes && is_unscheduled(lowering, given) ? spread_over_grid(given) : given;
  if (has_axes && stage.bindings.empty()) {
    throw UserError("bind: '{}' would run on one thread of the GPU; bind loops from {} to blockIdx and threadIdx",
                    stage.tensor.name(), stage.choices([](const Axis& loop) { return !loop.loop().is_reduction; }));
  }
  Shape extents(loop::Launch::kAxes, 1);
  for (const Loops::Level& level : Loops(lowering, stage, region).levels) {
    if (level.mark == Mark::bound) extents[level.binding] = level.extent;
  }
  const Shape block(extents.begin() + kFirstThreadAxis, extents.end());
  if (provably_at_most(kMostThreads + 1, product(block))) {
    throw UserError(
        "bind: too many threads in a block: '{}' asks for {}, and no GPU has more than {}; split by a smaller factor",
        stage.tensor.name(), product(block), kMostThreads);
  }
  lowering.builder.launch(extents, [&](const Shape& position) {
    lowering.grid = {extents, position};
    lowering.grid.extents.push_back(product(block));
    lowering.grid.position.push_back(position[3] + block[0] * (position[4] + block[1] * position[5]));
    generate_stage(lowering, stage, region);
  });
}

void generate_in_launch(StageLowering& lowering, const StagePlan& stage, TensorBox region) {
  check_attachment(lowering, stage);
  const ElementType dtype = internal(stage.tensor.dtype());
  const std::int64_t count = product(region.extents).bounds().high;
  if (count > (stage.is_shared ? INT32_MAX : kMostLocalBytes / size_of(dtype))) {
    throw UserError(
        "compute_at: {} would hold {} elements of '{}', which is too many or not fixed; choose an inner loop",
        stage.is_shared ? "a block" : "a thread", product(region.extents), stage.tensor.name());
  }
  region.pointer = lowering.builder.array(
      dtype, count, stage.is_shared ? loop::LocalArray::Scope::block : loop::LocalArray::Scope::thread);
  lowering.regions[&*stage.tensor] = region;
  (stage.is_shared ? generate_shared : generate_stage)(lowering, stage, region);
}

}  // namespace planish::te
