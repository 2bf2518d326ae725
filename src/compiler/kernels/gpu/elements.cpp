#include "compiler/kernels/gpu/elements.h"

#include "compiler/kernels/gpu/threads.h"
#include "ir/loop/convert.h"

namespace planish::kernels::gpu {
namespace {

using loop::PrimExpr;

/// The widest vector of the result on which `compute` neither gathers nor scatters.
int probe_width(Kernel& kernel, const Shape& shape, const Dim& extent,
                const std::function<void(Evaluator&, Shape index, const Lanes&)>& compute) {
  int width = std::clamp(loop::kWidestAccess / size_of(kernel.result().dtype()), 2, 8);
  while (width > 1 && extent % width != 0) width /= 2;
  if (width == 1) return 1;
  Shape index;
  for (const Dim& axis : shape) index.push_back(axis == 1 ? 0 : Dim::symbol(fmt::format("axis.{}", index.size())));
  index.back() *= width;
  loop::Builder discarded;
  const Lanes lanes{width, width};
  Evaluator probe(kernel, lanes, discarded);
  compute(probe, index, lanes);
  return probe.scattered_accesses() == 0 ? width : 1;
}

/// A small result is done soonest by many threads.
int width_that_fills(const Kernel& kernel, const Shape& shape, int widest) {
  const std::int64_t threads = std::int64_t{kernel.target().gpu.units} * kBlockThreads;
  int width = widest;
  while (width > 1 && kernel.typical(product(shape)) < threads * width / 2) width /= 2;
  return width;
}

void for_each_vector_of(loop::Builder& builder, Shape shape, int width, loop::LaunchTraits traits,
                        const std::function<void(Shape)>& body) {
  if (width > 1) shape.back() = shape.back() / width;
  const auto run = [&](const Dim& block, const Dim& thread) {
    if_below(builder, block * kBlockThreads + thread, product(shape), [&](const Dim& number) {
      Shape index = unflatten(number, shape);
      if (width > 1) index.back() *= width;
      body(std::move(index));
    });
  };
  builder.launch(ceil_div(product(shape), kBlockThreads), kBlockThreads, run, traits);
}

void store_vector(Evaluator& evaluator, Shape index, const Lanes& lanes) {
  if (lanes.width > 1) index.back() += lanes.lane();
  evaluator.store_result(index);
}

}  // namespace

std::string generate_elements(Kernel& kernel) {
  const Shape& shape = kernel.result().shape();
  const bool is_plain = shape.empty() || kernel.options().level < 2;
  const int width =
      is_plain ? 1 : width_that_fills(kernel, shape, probe_width(kernel, shape, shape.back(), store_vector));
  for_each_vector_of(kernel.builder(), shape, width, {}, [&](Shape index) {
    const Lanes lanes{width, width};
    Evaluator evaluator(kernel, lanes);
    store_vector(evaluator, std::move(index), lanes);
  });
  return width == 1 ? "a thread an element" : fmt::format("a thread for {} elements", width);
}

int epilogue_width(Kernel& kernel, const Dim& extent) {
  const graph::Value anchor = kernel.anchor()->output();
  return probe_width(kernel, anchor.shape(), extent, [&](Evaluator& probe, Shape index, const Lanes& lanes) {
    probe.finish_anchor(std::move(index), loop::variable("sums.", {anchor.dtype(), lanes.width}), lanes);
  });
}

PartialResults::PartialResults(Kernel& kernel, const Dim& count, ElementType dtype)
    : KernelWriter(kernel), count_(count), shape_(kernel.anchor()->output().shape()) {
  if (count != 1) memory_ = kernel.scratch(graph::TensorType{dtype, {count, product(shape_)}});
}

void PartialResults::finish(const Shape& index, const PrimExpr& values) const {
  const PrimExpr rounded = builder_.let(loop::convert(builder_, values, kernel_.anchor()->output().dtype()));
  Evaluator evaluator(kernel_);
  if (kernel_.result().rank() > 0) {
    evaluator.finish_anchor(index, rounded, {values.lanes(), values.lanes()});
    return;
  }
  // The epilogue has reshaped the anchor's one element to a scalar.
  evaluator.assume(kernel_.anchor()->output(), index, rounded);
  evaluator.store_result({});
}

PrimExpr PartialResults::place_of(const Dim& part, const Shape& index, int lanes) const {
  const Dim first = part * product(shape_) + dot(index, dense_strides(shape_));
  return lanes > 1 ? loop::ramp(first, 1, lanes) : PrimExpr(first);
}

void PartialResults::deliver(const Dim& part, const Shape& index, const PrimExpr& values) const {
  if (memory_) {
    builder_.store(memory_, place_of(part, index, values.lanes()), values);
  } else {
    finish(index, values);
  }
}

void PartialResults::combine(graph::Reduction kind, loop::LaunchTraits traits) const {
  if (!memory_) return;
  const Dim count = builder_.let_index(count_, "parts");
  const int width = width_that_fills(kernel_, shape_, epilogue_width(kernel_, shape_.back()));
  for_each_vector_of(builder_, shape_, width, traits, [&](const Shape& index) {
    const PrimExpr total = builder_.mutable_variable(loop::load(memory_, place_of(0, index, width)), "total");
    builder_.for_range("part", 1, count, [&](const Dim& part) {
      builder_.assign(total,
                      graph::combine(kind, total, builder_.let(loop::load(memory_, place_of(part, index, width)))));
    });
    finish(index, total);
  });
}

}  // namespace planish::kernels::gpu
