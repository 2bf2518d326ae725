// Stockham's passes over the lines in a work area.
#include <cmath>
#include <numbers>

#include "ir/graph/ops/fourier_lines.h"

namespace planish::ops::fourier_loops {
namespace {

using Points = std::vector<ComplexExpr>;

/// The transform of 2, 4 or an odd number of points, written out.
Points butterfly(const Access& access, const Points& x) {
  const std::size_t radix = x.size();
  if (radix == 2) return {access.let(x[0] + x[1]), access.let(x[0] - x[1])};
  if (radix == 4) {
    const Points even = butterfly(access, {x[0], x[2]});
    const Points odd = butterfly(access, {x[1], x[3]});
    const Points first = butterfly(access, {even[0], odd[0]});
    const Points second = butterfly(access, {even[1], times_minus_i(odd[1])});
    return {first[0], second[0], first[1], second[1]};
  }
  // Points j and radix - j meet the same cosines, and opposite sines.
  std::vector<Points> pairs;
  Points y(radix, x[0]);
  for (std::size_t j = 1; 2 * j < radix; ++j) {
    pairs.push_back(butterfly(access, {x[j], x[radix - j]}));
    y[0] = access.let(y[0] + pairs.back()[0]);
  }
  const auto add_multiple = [](const ComplexExpr& sum, const ComplexExpr& z, double number) -> ComplexExpr {
    const PrimExpr factor = loop::literal(z.real.type(), number);
    if (!sum.real) return {z.real * factor, z.imaginary * factor};
    return {loop::multiply_add(z.real, factor, sum.real), loop::multiply_add(z.imaginary, factor, sum.imaginary)};
  };
  for (std::size_t k = 1; 2 * k < radix; ++k) {
    ComplexExpr cosines = x[0];
    ComplexExpr sines;
    for (std::size_t j = 1; 2 * j < radix; ++j) {
      const double angle = 2 * std::numbers::pi * static_cast<double>(j * k) / static_cast<double>(radix);
      cosines = add_multiple(cosines, pairs[j - 1][0], std::cos(angle));
      sines = add_multiple(sines, pairs[j - 1][1], std::sin(angle));
    }
    const Points both = butterfly(access, {access.let(cosines), times_minus_i(access.let(sines))});
    y[k] = both[0];
    y[radix - k] = both[1];
  }
  return y;
}

/// One of Stockham's passes, from [radix, groups, stride] to [groups, radix, stride]. It turns `stride` interleaved
/// transforms into `radix` times as many shorter ones, and the last pass leaves the bins in order.
struct StockhamPass {
  void write_out(int count) const {
    builder.for_each("group", groups, [&](const Dim& group) {
      Points twiddles(count);
      for (int k = 1; k < count; ++k) twiddles[k] = access.load(roots, group * k * stride * root_step);
      builder.for_each("offset", stride, [&](const Dim& offset) {
        Points x;
        for (int j = 0; j < count; ++j) x.push_back(from.read((j * groups + group) * stride + offset));
        const Points y = butterfly(access, x);
        for (int k = 0; k < count; ++k)
          to.write((group * count + k) * stride + offset, k == 0 ? y[k] : y[k] * twiddles[k]);
      });
    });
  }

  /// Sums the terms of each bin in a loop, for any radix. Bins k and radix - k share their products.
  void sum_terms() const {
    const Dim length = builder.let_index(radix * groups * stride * root_step);
    const PrimExpr zero = loop::literal({access.transform.part_type(), kLanes}, 0);
    builder.for_each_index("term", {groups, radix / 2 + 1, stride}, [&](const Shape& index) {
      const Dim& group = index[0];
      const Dim& bin = index[1];
      const ComplexExpr cosines{builder.mutable_variable(zero), builder.mutable_variable(zero)};
      const ComplexExpr sines{builder.mutable_variable(zero), builder.mutable_variable(zero)};
      const PrimExpr power = builder.mutable_variable(Dim(0), "power");
      builder.for_each("point", radix, [&](const Dim& j) {
        const ComplexExpr x = from.read((j * groups + group) * stride + index[2]);
        const ComplexExpr root = access.load(roots, power);
        for (const auto& [sum, factor] : {std::pair(cosines, root.real), std::pair(sines, root.imaginary)}) {
          builder.assign(sum.real, loop::multiply_add(x.real, factor, sum.real));
          builder.assign(sum.imaginary, loop::multiply_add(x.imaginary, factor, sum.imaginary));
        }
        const PrimExpr next = builder.let(power + bin * groups * stride * root_step);
        builder.assign(power, loop::select(loop::less(next, length), next, next - length));
      });
      const auto write = [&](const Dim& k, const ComplexExpr& y) {
        to.write((group * radix + k) * stride + index[2],
                 access.let(y) * access.load(roots, group * k * stride * root_step));
      };
      write(bin, cosines - times_minus_i(sines));
      builder.branch(loop::less(Dim(0), bin), [&] { write(radix - bin, cosines + times_minus_i(sines)); });
    });
  }

  void run(int least_radix = 2) const {
    constexpr int kLargestWrittenOut = 5;
    if (least_radix > kLargestWrittenOut) {
      sum_terms();
      return;
    }
    builder.branch(
        loop::equal(radix, Dim(least_radix)), [&] { write_out(least_radix); }, [&] { run(least_radix + 1); });
  }

  loop::Builder& builder;
  const Access& access;
  PrimExpr roots;
  Dim root_step;
  Lines from;
  Lines to;
  Dim radix;
  Dim groups;
  Dim stride;
};

}  // namespace

StockhamPasses::StockhamPasses(graph::RoutineBuilder& builder, const Dim& length, PrimExpr roots, Dim root_step)
    : roots_(std::move(roots)),
      root_step_(std::move(root_step)),
      factors_(builder.scratch(ElementType::i64, 2 * kMostPasses)) {
  const PrimExpr rest = builder.mutable_variable(length, "rest");
  const PrimExpr count = builder.mutable_variable(Dim(0), "passes");
  builder.for_each("pass", kMostPasses, [&](const Dim& pass) {
    builder.branch(loop::less(Dim(1), rest), [&] {
      const Dim radix = next_radix(builder, positive_index(builder, rest));
      builder.assign(rest, rest / radix);
      builder.assign(count, pass + 1);
      builder.store(factors_, 2 * pass, radix);
      builder.store(factors_, 2 * pass + 1, rest);
    });
  });
  count_ = positive_index(builder, count + Dim(1)) - 1;
}

void StockhamPasses::run(const Access& access, const std::function<Lines(const Dim&)>& stage) const {
  loop::Builder& builder = access.builder;
  const PrimExpr stride = builder.mutable_variable(Dim(1), "stride");
  builder.for_each("pass", count_, [&](const Dim& pass) {
    const Dim radix = positive_index(builder, loop::load(factors_, 2 * pass));
    const Dim groups = positive_index(builder, loop::load(factors_, 2 * pass + 1));
    StockhamPass{builder,    access,      roots_,
                 root_step_, stage(pass), stage(pass + 1),
                 radix,      groups,      positive_index(builder, stride)}
        .run();
    builder.assign(stride, stride * radix);
  });
}

}  // namespace planish::ops::fourier_loops
