// Fourier transforms: a launch for each of Stockham's passes, with a thread for each point.
#include "compiler/kernels/gpu/generators.h"
#include "compiler/kernels/gpu/threads.h"
#include "ir/graph/ops/fourier_loops.h"

namespace planish::kernels::gpu {

std::string generate_fourier(Kernel& kernel) {
  using namespace ops::fourier_loops;
  loop::Builder& builder = kernel.builder();
  const graph::Node& node = *kernel.anchor();
  const Transform transform = Transform::of(node);
  const auto operand = [&](int number) {
    const View view = kernel.operand(node.inputs[number], Kernel::Need::dense);
    return builder.let(loop::address(view.pointer, view.offset));
  };
  const Access access{builder, transform, operand(0), operand(1), operand(2), kernel.output().pointer};
  const Dim length = positive_index(builder, transform.length());
  const Shape shape{transform.signal.shape[0], length, transform.signal.shape[2]};
  // The passes go back and forth between the two halves of this.
  const PrimExpr work =
      kernel.scratch(graph::TensorType{transform.part_type(), {2, shape[0], transform.length(), shape[2], 2}});
  const auto place = [&](const Dim& pass, const Shape& index, const Dim& position) {
    return ((pass % 2 * shape[0] + index[0]) * length + position) * shape[2] + index[2];
  };
  const auto point_of = [](const Shape& index, const Shape& sizes) {
    return SignalPoint{(index[0] * sizes[1] + index[1]) * sizes[2] + index[2], index[1]};
  };

  for_each_element(builder, shape, [&](const Shape& index) {
    access.store(work, place(0, index, index[1]), access.read_signal(point_of(index, transform.signal.shape)));
  });
  const PrimExpr done = builder.mutable_variable(Dim(1), "done");
  const PrimExpr passes = builder.mutable_variable(Dim(0), "passes");
  builder.for_each("pass", kMostPasses, [&](const Dim& pass) {
    builder.branch(loop::less(done, length), [&] {
      const Dim stride = positive_index(builder, done);
      const Dim radix = next_radix(builder, positive_index(builder, length / stride));
      const Dim groups = positive_index(builder, length / stride / radix);
      // The pass goes from [radix, groups, stride] to [groups, radix, stride].
      for_each_element(builder, {shape[0], groups, shape[2], radix, stride}, [&](const Shape& index) {
        const PrimExpr zero = loop::literal({transform.part_type()}, 0);
        const ComplexExpr sum{builder.mutable_variable(zero), builder.mutable_variable(zero)};
        builder.for_each("term", radix, [&](const Dim& term) {
          const Dim start = builder.let_index((term * groups + index[1]) * stride);
          const Dim power = builder.let_index(start * index[3] % length);
          const ComplexExpr x = access.load(work, place(pass, index, start + index[4]));
          const ComplexExpr next = access.let(sum + x * access.root(power));
          builder.assign(sum.real, next.real);
          builder.assign(sum.imaginary, next.imaginary);
        });
        access.store(work, place(pass + 1, index, (index[1] * radix + index[3]) * stride + index[4]), sum);
      });
      builder.assign(done, stride * radix);
      builder.assign(passes, pass + 1);
    });
  });
  const Dim last = positive_index(builder, passes + Dim(1)) - 1;
  for_each_element(builder, {shape[0], transform.options.bins, shape[2]}, [&](const Shape& index) {
    access.write_result(point_of(index, transform.result().shape), access.load(work, place(last, index, index[1])));
  });
  return "Stockham";
}

}  // namespace planish::kernels::gpu
