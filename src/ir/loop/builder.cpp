#include "ir/loop/builder.h"

#include <utility>

#include "base/error.h"

namespace planish::loop {
namespace {

Dim loop_variable(const std::string& name, const Dim& begin, const Dim& end) {
  const std::int64_t limit = end.bounds().high;
  return Dim::symbol(name, {begin.bounds().low, limit == Interval::kHighest ? limit : limit - 1});
}

}  // namespace

std::string Builder::fresh_name(std::string_view hint) { return fmt::format("{}.{}", hint, num_names_++); }

Builder::Builder() : open_blocks_(1) {}

void Builder::prefetch(const PrimExpr& address, bool into_l1) { append(Prefetch{address, into_l1}); }

void Builder::fence(std::vector<PrimExpr> held) { append(Fence{std::move(held)}); }

void Builder::barrier(bool covers_all_memory) { append(Barrier{covers_all_memory}); }

void Builder::call_on_device(DeviceCall call) { append(std::move(call)); }

void Builder::splice(const Block& block) {
  open_blocks_.back().insert(open_blocks_.back().end(), block.begin(), block.end());
}

PrimExpr Builder::let(const PrimExpr& value, std::string_view hint) {
  if (value->op == Op::literal) return value;
  const std::string name = fresh_name(hint);
  define(name, value);
  return variable(name, value.type());
}

Dim Builder::let_index(const Dim& value, std::string_view hint) {
  if (value.is_constant() || value.symbol_name()) return value;
  const std::string name = fresh_name(hint);
  define(name, value);
  return Dim::symbol(name, value.bounds());
}

void Builder::define(const std::string& name, const PrimExpr& value) { append(Let{name, value}); }

PrimExpr Builder::mutable_variable(const PrimExpr& initial, std::string_view hint) {
  const std::string name = fresh_name(hint);
  append(Let{name, initial, true});
  return variable(name, initial.type());
}

void Builder::assign(const PrimExpr& target, const PrimExpr& value) {
  PLANISH_CHECK(target->op == Op::variable);
  append(Assign{target->name, splat(value, target.lanes())});
}

void Builder::store(const PrimExpr& pointer, const PrimExpr& index, const PrimExpr& value, const PrimExpr& mask) {
  const std::optional<bool> truth = mask ? mask.known_truth() : true;
  if (truth == false) return;
  append(Store{pointer, index, splat(value, index.lanes()), truth ? PrimExpr() : splat(mask, index.lanes())});
}

void Builder::return_status(const PrimExpr& status) { append(Return{status}); }

Block Builder::collect(const Body& body) {
  open_blocks_.emplace_back();
  if (body) body();
  Block block = std::move(open_blocks_.back());
  open_blocks_.pop_back();
  return block;
}

void Builder::for_range(std::string_view hint, const Dim& begin, const Dim& end, const LoopBody& body) {
  if (provably_at_most(end, begin)) return;
  if (end - begin == 1) {
    body(begin);
    return;
  }
  const std::string name = fresh_name(hint);
  Block block = collect([&] { body(loop_variable(name, begin, end)); });
  append(For{name, begin, end, Binding::serial, {}, std::move(block)});
}

void Builder::for_each_index(std::string_view hint, const Shape& shape, const std::function<void(const Shape&)>& body) {
  Shape index;
  const std::function<void()> nest = [&] {
    if (index.size() == shape.size()) {
      body(index);
      return;
    }
    for_each(hint, shape[index.size()], [&](const Dim& position) {
      index.push_back(position);
      nest();
      index.pop_back();
    });
  };
  nest();
}

void Builder::for_threads(std::string_view hint, const Dim& count, const ThreadedBody& body) {
  if (provably_at_most(count, 1)) {
    for_each(hint, count, [&](const Dim& index) { body(index, 0); });
    return;
  }
  const std::string name = fresh_name(hint);
  const std::string worker = fresh_name("worker");
  Block block = collect([&] { body(loop_variable(name, 0, count), Dim::symbol(worker)); });
  append(For{name, 0, count, Binding::threads, worker, std::move(block)});
}

void Builder::launch(const Shape& extents, const std::function<void(const Shape&)>& body, LaunchTraits traits) {
  PLANISH_CHECK(!is_in_launch() && extents.size() == Launch::kAxes);
  if (std::ranges::any_of(extents, [](const Dim& extent) { return provably_at_most(extent, 0); })) return;
  Launch launch{.extents = extents, .traits = traits};
  Shape position;
  for (const Dim& extent : extents) {
    launch.names.push_back(fresh_name(position.size() < Launch::kAxes / 2 ? "block" : "thread"));
    // The runtime refuses more.
    position.push_back(extent == 1 ? 0 : loop_variable(launch.names.back(), 0, min(extent, INT32_MAX)));
  }
  arrays_.emplace();
  launch.body = collect([&] { body(position); });
  launch.arrays = *std::exchange(arrays_, std::nullopt);
  append(std::move(launch));
}

void Builder::launch(const Dim& blocks, std::int64_t threads, const std::function<void(const Dim&, const Dim&)>& body,
                     LaunchTraits traits) {
  launch({blocks, 1, 1, threads, 1, 1}, [&](const Shape& position) { body(position[0], position[3]); }, traits);
}

PrimExpr Builder::array(ElementType dtype, std::int64_t count, LocalArray::Scope scope) {
  PLANISH_CHECK(is_in_launch());
  arrays_->push_back({fresh_name(scope == LocalArray::Scope::block ? "shared" : "own"), dtype, count, scope});
  return variable(arrays_->back().name, Type::pointer_to(dtype));
}

void Builder::branch(const PrimExpr& condition, const Body& then, const Body& otherwise) {
  if (const auto truth = condition.known_truth()) {
    if (const Body& taken = *truth ? then : otherwise) taken();
    return;
  }
  Block first = collect(then);
  Block second = collect(otherwise);
  append(If{condition, std::move(first), std::move(second)});
}

Block Builder::finish() {
  PLANISH_CHECK(open_blocks_.size() == 1);
  return std::exchange(open_blocks_.back(), {});
}

}  // namespace planish::loop
