#include "api/te/schedule.h"

#include <array>

#include "base/text.h"

namespace planish {

te::Mark detail::StagePlan::mark_of(const te::Axis& loop) const {
  const auto found = marks.find(symbol_of(loop));
  return found == marks.end() ? te::Mark::serial : found->second;
}

std::string detail::StagePlan::choices(const std::function<bool(const te::Axis&)>& is_legal) const {
  std::vector<std::string> names;
  for (const te::Axis& loop : loops) {
    if (!is_legal || is_legal(loop)) names.push_back(loop.name());
  }
  return "[" + join(names) + "]";
}

namespace te {
namespace {

using detail::StagePlan;

constexpr std::array kMarkNames{"serial", "unrolled", "vectorized", "parallel", "bound"};
constexpr std::array kTags{"blockIdx.x", "blockIdx.y", "blockIdx.z", "threadIdx.x", "threadIdx.y", "threadIdx.z"};

void require_loops(std::string_view action, const StagePlan& plan) {
  if (plan.tensor->term) return;
  throw UserError("{}: '{}' is {}, so it has no loops of ours; schedule a compute that reads it", action,
                  plan.tensor.name(), plan.tensor->external ? "extern" : "a placeholder");
}

std::ptrdiff_t place_of(std::string_view action, const StagePlan& plan, const Axis& axis) {
  require_loops(action, plan);
  const auto found = std::ranges::find(plan.loops, &axis.loop(), [](const Axis& loop) { return &loop.loop(); });
  if (found != plan.loops.end()) return found - plan.loops.begin();
  throw UserError("{}: '{}' is not a loop of '{}', or is no longer one; choose from {}", action, axis.name(),
                  plan.tensor.name(), plan.choices());
}

std::ptrdiff_t place_of_serial(std::string_view action, const StagePlan& plan, const Axis& axis) {
  const std::ptrdiff_t place = place_of(action, plan, axis);
  if (plan.mark_of(axis) == Mark::serial) return place;
  throw UserError("{}: the loop '{}' of '{}' is {} already; choose from {}", action, axis.name(), plan.tensor.name(),
                  kMarkNames.at(static_cast<int>(plan.mark_of(axis))),
                  plan.choices([&](const Axis& loop) { return plan.mark_of(loop) == Mark::serial; }));
}

void mark(std::string_view action, StagePlan& plan, const Axis& axis, Mark mark) {
  place_of_serial(action, plan, axis);
  if (mark != Mark::unrolled && axis.loop().is_reduction) {
    throw UserError("{}: the loop '{}' of '{}' is a reduction, so its iterations depend on each other; choose from {}",
                    action, axis.name(), plan.tensor.name(), plan.choices([&](const Axis& loop) {
                      return plan.mark_of(loop) == Mark::serial && !loop.loop().is_reduction;
                    }));
  }
  const auto has_it = [&](const Axis& loop) { return plan.mark_of(loop) == mark; };
  if ((mark == Mark::vectorized || mark == Mark::parallel) && std::ranges::any_of(plan.loops, has_it)) {
    throw UserError("{}: '{}' may have one such loop, and has {}; fuse the two first, or unroll '{}'", action,
                    plan.tensor.name(), plan.choices(has_it), axis.name());
  }
  plan.marks[symbol_of(axis)] = mark;
}

std::pair<Axis, Axis> split_loop(StagePlan& plan, const Axis& axis, Relation::Kind kind, std::int64_t number) {
  const std::ptrdiff_t place = place_of_serial("split", plan, axis);
  if (number < 1 || number > INT32_MAX)
    throw UserError("split: cannot split '{}' by {}; expected 1 to {}", axis.name(), number, INT32_MAX);
  const auto [outer_extent, inner_extent] = Relation::extents(kind, number, axis.loop().extent);
  const Axis outer = make_axis(axis.name() + ".outer", outer_extent, axis.loop().is_reduction);
  const Axis inner = make_axis(axis.name() + ".inner", inner_extent, axis.loop().is_reduction);
  plan.relations.push_back({kind, axis, outer, inner, number});
  plan.loops[place] = outer;
  plan.loops.insert(plan.loops.begin() + place + 1, inner);
  return {outer, inner};
}

/// Runs `change` on a copy, so that an error halfway leaves the stage as it was.
template <class Change>
auto all_or_nothing(StagePlan& plan, const Change& change) {
  const auto copy = std::make_shared<StagePlan>(plan);
  auto result = change(Stage(copy), *copy);
  plan = *copy;
  return result;
}

void require_intermediate(std::string_view action, const StagePlan& plan) {
  require_loops(action, plan);
  if (plan.is_output)
    throw UserError("{}: '{}' is an output, so all of it must be stored; choose a stage that it reads", action,
                    plan.tensor.name());
}

}  // namespace

ThreadAxis thread_axis(const std::string& tag) {
  if (std::ranges::count(kTags, tag) == 0)
    throw UserError("there is no thread axis '{}'; choose from [{}]", tag, join(kTags));
  return {tag};
}

const Tensor& Stage::op() const { return plan_->tensor; }
const std::vector<Axis>& Stage::loops() const { return plan_->loops; }

std::pair<Axis, Axis> Stage::split(const Axis& axis, std::int64_t factor) const {
  return split_loop(*plan_, Axis(axis), Relation::Kind::split_by_factor, factor);
}
std::pair<Axis, Axis> Stage::split_into(const Axis& axis, std::int64_t parts) const {
  return split_loop(*plan_, Axis(axis), Relation::Kind::split_into_parts, parts);
}

std::tuple<Axis, Axis, Axis, Axis> Stage::tile(const Axis& x, const Axis& y, std::int64_t x_factor,
                                               std::int64_t y_factor) const {
  return all_or_nothing(*plan_, [&](const Stage& stage, StagePlan& /*plan*/) {
    const auto [x_outer, x_inner] = stage.split(x, x_factor);
    const auto [y_outer, y_inner] = stage.split(y, y_factor);
    stage.reorder({x_outer, y_outer, x_inner, y_inner});
    return std::tuple(x_outer, y_outer, x_inner, y_inner);
  });
}

Axis Stage::fuse(const std::vector<Axis>& axes) const {
  if (axes.empty()) throw UserError("fuse: give neighbours among {}", plan_->choices());
  return all_or_nothing(*plan_, [&](const Stage& /*stage*/, StagePlan& plan) {
    const std::ptrdiff_t place = place_of_serial("fuse", plan, axes[0]);
    for (const Axis& inner : std::span(axes).subspan(1)) {
      const Axis outer = plan.loops[place];
      if (place_of_serial("fuse", plan, inner) != place + 1) {
        throw UserError("fuse: '{}' is not just inside '{}'; the loops of '{}' are {}, so reorder them first",
                        inner.name(), outer.name(), op().name(), plan_->choices());
      }
      const bool reduces = outer.loop().is_reduction;
      if (inner.loop().is_reduction != reduces) {
        throw UserError("fuse: only one of '{}' and '{}' is a reduction; choose both from {}", outer.name(),
                        inner.name(),
                        plan_->choices([&](const Axis& loop) { return loop.loop().is_reduction == reduces; }));
      }
      plan.loops[place] =
          make_axis(outer.name() + "." + inner.name() + ".fused", outer.loop().extent * inner.loop().extent, reduces);
      plan.loops.erase(plan.loops.begin() + place + 1);
      plan.relations.push_back({Relation::Kind::fusion, plan.loops[place], outer, inner});
    }
    return plan.loops[place];
  });
}

void Stage::reorder(const std::vector<Axis>& axes) const {
  std::set<std::ptrdiff_t> places;
  for (const Axis& axis : axes) {
    if (!places.insert(place_of("reorder", *plan_, axis)).second)
      throw UserError("reorder: '{}' is given twice; name each of {} at most once", axis.name(), plan_->choices());
  }
  auto next = axes.begin();
  for (const std::ptrdiff_t place : places) plan_->loops[place] = *next++;
}

void Stage::unroll(const Axis& axis) const { mark("unroll", *plan_, axis, Mark::unrolled); }
void Stage::vectorize(const Axis& axis) const { mark("vectorize", *plan_, axis, Mark::vectorized); }
void Stage::parallel(const Axis& axis) const { mark("parallel", *plan_, axis, Mark::parallel); }

void Stage::bind(const Axis& axis, const ThreadAxis& threads) const {
  const auto number = static_cast<int>(std::ranges::find(kTags, thread_axis(threads.tag).tag) - kTags.begin());
  if (std::ranges::any_of(plan_->bindings, [&](const auto& binding) { return binding.second == number; })) {
    throw UserError("bind: '{}' has a loop on {} already; fuse the two first, or choose another from [{}]", op().name(),
                    threads.tag, join(kTags));
  }
  mark("bind", *plan_, axis, Mark::bound);
  plan_->bindings[symbol_of(axis)] = number;
}

void Stage::set_scope(const std::string& scope) const {
  require_intermediate("set_scope", *plan_);
  if (scope != "local" && scope != "shared")
    throw UserError("there is no scope '{}'; choose from [local, shared]", scope);
  plan_->is_shared = scope == "shared";
}

void Stage::compute_at(const Stage& reader, const Axis& axis) const {
  require_intermediate("compute_at", *plan_);
  place_of("compute_at", *reader, axis);
  plan_->is_inlined = false;
  plan_->computed_at.emplace(reader.op(), axis);
}

void Stage::compute_inline() const {
  require_intermediate("compute_inline", *plan_);
  if (!op()->reduction.empty())
    throw UserError("compute_inline: '{}' is a reduction; choose compute_at or compute_root", op().name());
  plan_->is_inlined = true;
  plan_->computed_at.reset();
}

void Stage::compute_root() const {
  plan_->is_inlined = false;
  plan_->computed_at.reset();
}

Schedule::Schedule(const std::vector<Tensor>& outputs) {
  std::set<const Operation*> seen;
  const std::function<void(const Tensor&)> add = [&](const Tensor& tensor) {
    if (!seen.insert(&*tensor).second) return;
    std::ranges::for_each(tensor->inputs, add);
    const bool is_output = std::ranges::count(outputs, tensor) > 0;
    stages_.emplace_back(std::make_shared<StagePlan>(StagePlan{tensor, is_output, tensor->all_axes()}));
  };
  std::ranges::for_each(outputs, add);
}

Stage Schedule::operator[](const Tensor& tensor) const {
  const auto found = std::ranges::find(stages_, tensor, &Stage::op);
  if (found != stages_.end()) return *found;
  throw UserError("'{}' is not in this schedule; choose from [{}]", tensor.name(),
                  join(stages_, ", ", [](const Stage& stage) { return stage.op().name(); }));
}

}  // namespace te
}  // namespace planish
