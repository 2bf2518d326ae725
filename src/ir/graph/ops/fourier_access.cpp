// What the Fourier primitive's loops have in common on CPUs and GPUs.
#include "ir/graph/ops/fourier_loops.h"

namespace planish::ops::fourier_loops {

using namespace graph;

namespace {

constexpr AttributeKey<Shape> kSweepsAttr{"sweeps"};
constexpr AttributeKey<bool> kInverseAttr{"inverse"};
constexpr AttributeKey<bool> kHalfGivenAttr{"half_given"};

/// True if `index` is of points that follow each other, so that their pairs of parts fill one vector.
bool is_consecutive(const PrimExpr& index) { return index->op == loop::Op::ramp && index->integer == 1; }

PrimExpr both_parts_of(const PrimExpr& index) { return loop::ramp(index->operands[0] * Dim(2), 1, 2 * index.lanes()); }

PrimExpr mask_of_both_parts(const PrimExpr& mask) {
  return mask && mask.lanes() > 1 ? loop::shuffle({mask}, 2 * mask.lanes(), [](int lane) { return lane / 2; }) : mask;
}

/// True at the positions that are their own mirror images, where the spectrum of a real signal is real.
PrimExpr is_own_mirror(const PrimExpr& position, const Dim& length) {
  return loop::equal(position, Dim(0)) | loop::equal(position + position, length);
}

}  // namespace

Transform Transform::of(const Node& node) {
  const Shape& sweeps = node.get(kSweepsAttr);
  return {node.inputs[0].type(),
          sweeps.at(0),
          sweeps.at(1),
          {node.get(kShapeAttr).at(1), node.get(kInverseAttr), node.get(kHalfGivenAttr)}};
}

Attributes Transform::attributes() const {
  return {
      {kSweepsAttr, Shape{first, second}}, {kInverseAttr, options.is_inverse}, {kHalfGivenAttr, options.is_half_given}};
}

TensorType Transform::result() const {
  const bool is_packed = !options.is_half_given && part_type() == ElementType::f32;
  return {is_packed ? ElementType::c64 : part_type(),
          {signal.shape[0], options.bins, signal.shape[2], is_packed || options.is_half_given ? 1 : 2}};
}

ComplexExpr operator+(const ComplexExpr& a, const ComplexExpr& b) {
  return {a.real + b.real, a.imaginary + b.imaginary};
}

ComplexExpr operator-(const ComplexExpr& a, const ComplexExpr& b) {
  return {a.real - b.real, a.imaginary - b.imaginary};
}

ComplexExpr operator*(const ComplexExpr& a, const ComplexExpr& b) {
  return {loop::multiply_add(a.real, b.real, -(a.imaginary * b.imaginary)),
          loop::multiply_add(a.real, b.imaginary, a.imaginary * b.real)};
}

ComplexExpr Access::load(const PrimExpr& pointer, const PrimExpr& index, const PrimExpr& mask) const {
  const bool is_packed = pointer.type().element == ElementType::c64;
  if (!is_packed && is_consecutive(index)) {
    const PrimExpr parts = builder.let(loop::load(pointer, both_parts_of(index), mask_of_both_parts(mask)));
    const auto part = [&](int first) {
      return loop::shuffle({parts}, index.lanes(), [=](int lane) { return 2 * lane + first; });
    };
    return let({part(0), part(1)});
  }
  if (!is_packed) {
    const PrimExpr place = builder.let(index * Dim(2));
    return let({loop::load(pointer, place, mask), loop::load(loop::address(pointer, Dim(1)), place, mask)});
  }
  const int lanes = index.lanes();
  const PrimExpr bits = builder.let(loop::bit_cast(loop::load(pointer, index, mask), {ElementType::u64, lanes}));
  const auto low_half = [&](const PrimExpr& word) {
    return loop::bit_cast(loop::cast(word, ElementType::u32), {ElementType::f32, lanes});
  };
  return let({low_half(bits), low_half(loop::shift_right(bits, loop::integer_literal(bits.type(), 32)))});
}

void Access::store(const PrimExpr& pointer, const PrimExpr& index, const ComplexExpr& z, const PrimExpr& mask) const {
  const bool is_packed = pointer.type().element == ElementType::c64;
  const int lanes = index.lanes();
  if (!is_packed && is_consecutive(index)) {
    const PrimExpr parts =
        loop::shuffle({z.real, z.imaginary}, 2 * lanes, [=](int lane) { return lane / 2 + lane % 2 * lanes; });
    builder.store(pointer, both_parts_of(index), parts, mask_of_both_parts(mask));
    return;
  }
  if (!is_packed) {
    const PrimExpr place = builder.let(index * Dim(2));
    builder.store(pointer, place, z.real, mask);
    builder.store(loop::address(pointer, Dim(1)), place, z.imaginary, mask);
    return;
  }
  const auto word = [&](const PrimExpr& part) {
    return loop::cast(loop::bit_cast(part, {ElementType::u32, lanes}), ElementType::u64);
  };
  const PrimExpr high = loop::shift_left(word(z.imaginary), loop::integer_literal({ElementType::u64, lanes}, 32));
  builder.store(pointer, index, loop::bit_cast(word(z.real) | high, {ElementType::c64, lanes}), mask);
}

ComplexExpr Access::read_signal(const SignalPoint& point) const {
  const PrimExpr is_given = builder.let(loop::less(point.position, transform.points_read()));
  const PrimExpr& index = point.index;
  const PrimExpr zero = loop::literal({transform.part_type(), index.lanes()}, 0);
  ComplexExpr z =
      transform.has_real_signal() ? let({loop::load(signal, index, is_given), zero}) : load(signal, index, is_given);
  if (transform.options.is_half_given) {
    // A point and its omitted conjugate add up to twice the real part of what the point gives alone.
    const PrimExpr is_alone = builder.let(is_own_mirror(point.position, transform.length()));
    z = {loop::select(is_alone, z.real, z.real + z.real), loop::select(is_alone, zero, z.imaginary + z.imaginary)};
  }
  return {z.real, transform.options.is_inverse ? zero - z.imaginary : z.imaginary};
}

void Access::write_result(const SignalPoint& point, const ComplexExpr& z) const {
  const PrimExpr factor = builder.let(loop::load(scale, Dim(0)));
  const PrimExpr& index = point.index;
  const PrimExpr is_kept = builder.let(loop::less(point.position, transform.options.bins));
  if (transform.options.is_half_given) {
    builder.store(result, index, z.real * factor, is_kept);
    return;
  }
  // Subtracting from zero conjugates without making a negative zero, whose phase would be on the other side of the cut.
  const PrimExpr zero = loop::literal(z.real.type(), 0);
  PrimExpr imaginary = (transform.options.is_inverse ? zero - z.imaginary : z.imaginary) * factor;
  if (transform.has_real_signal())
    imaginary = loop::select(is_own_mirror(point.position, transform.length()), zero, imaginary);
  store(result, index, {z.real * factor, imaginary}, is_kept);
}

ComplexExpr Access::root(const PrimExpr& power) const {
  const PrimExpr high = builder.let(power / transform.first);
  const PrimExpr low = builder.let(power - high * transform.first);
  const ComplexExpr coarse = load(roots, high + transform.roots_of_second());
  return let(coarse * load(roots, low));
}

Dim positive_index(loop::Builder& builder, const PrimExpr& number) {
  const std::string name = builder.fresh_name("count");
  builder.define(name, number);
  return Dim::symbol(name, {1, Interval::kHighest});
}

Dim next_radix(loop::Builder& builder, const Dim& rest) {
  const PrimExpr radix = builder.mutable_variable(rest, "radix");
  builder.for_range("divisor", 2, min(rest / 2, kLargestRadix) + 1, [&](const Dim& divisor) {
    builder.assign(radix, loop::select(loop::equal(rest % divisor, Dim(0)), loop::minimum(radix, divisor), radix));
  });
  return positive_index(builder, loop::select(loop::equal(rest % 4, Dim(0)), Dim(4), radix));
}

}  // namespace planish::ops::fourier_loops
