#include "io/quant/search.h"

#include <limits>

namespace planish::io::quant {

Groups::Groups(const Grid& grid, const float* values)
    : grid_(grid), least_(splat(std::numeric_limits<float>::max())), most_(-least_) {
  Lanes mean_magnitude{};
  for (int i = 0; i < grid.length; ++i) {
    const Lanes value{values[i], values[grid.length + i], values[2 * grid.length + i], values[3 * grid.length + i]};
    values_[i] = value;
    least_ = lesser(least_, value);
    most_ = greater(most_, value);
    extreme_ = magnitude(value) > magnitude(extreme_) ? value : extreme_;
    mean_magnitude += magnitude(value) / static_cast<float>(grid.length);
  }
  if (grid.offset == Offset::not_positive) least_ = lesser(least_, Lanes{});
  for (int i = 0; i < grid.length; ++i) {
    weights_[i] = 1 + divide_or_zero(magnitude(values_[i]), mean_magnitude);
    total_weight_ += weights_[i];
  }
}

Fit Groups::spanning() const {
  // The negative side has a code more, and the scale's sign puts the extreme value there.
  if (grid_.offset == Offset::none) return {extreme_ / grid_.lowest_code};
  return {(most_ - least_) / grid_.highest_code, least_};
}

Fit Groups::measure(Lanes scale, Lanes offset, FitError kind) const {
  const Lanes inverse = divide_or_zero(splat(1), scale);
  Lanes error{};
  for (int i = 0; i < grid_.length; ++i) {
    const Lanes residual = values_[i] - (scale * code_of(values_[i], inverse, offset) + offset);
    error += (kind == FitError::weighted ? weights_[i] : splat(1)) * residual * residual;
  }
  return {scale, offset, error};
}

// Keeps the codes that this scale and offset give, and solves for the change to both that suits those codes best.
// Working on residuals rather than values keeps the small errors of the finer types from cancelling away.
Fit Groups::refine(Lanes scale, Lanes offset) const {
  const Lanes inverse = divide_or_zero(splat(1), scale);
  const Lanes n = total_weight_;
  Lanes q{}, qq{}, r{}, rq{}, rr{};  // Sums of codes, residuals and their products.
  for (int i = 0; i < grid_.length; ++i) {
    const Lanes code = code_of(values_[i], inverse, offset);
    const Lanes residual = values_[i] - offset - scale * code;
    const Lanes wq = weights_[i] * code;
    const Lanes wr = weights_[i] * residual;
    q += wq;
    qq += wq * code;
    r += wr;
    rq += wr * code;
    rr += wr * residual;
  }
  Lanes shift = grid_.offset == Offset::none ? Lanes{} : divide_or_zero(qq * r - q * rq, n * qq - q * q);
  if (grid_.offset == Offset::not_positive) shift = lesser(shift, -offset);
  const Lanes stretch = divide_or_zero(rq - shift * q, qq);
  return {scale + stretch, offset + shift, rr - shift * (2 * r - n * shift) - stretch * stretch * qq};
}

Fit Groups::search() const {
  const Fit start = spanning();
  Fit best = refine(start.scale, start.offset);
  if (grid_.offset == Offset::none) {
    // Each trial puts the extreme value a little short of an outermost code, or past it. Finer grids have more
    // local minima worth reaching, at steps that grow with them.
    const float step = 0.1F - grid_.lowest_code / 200;
    for (int trial = -10; trial <= 10; ++trial) {
      const float overshoot = step * static_cast<float>(trial < 0 ? trial : trial / 2.0);
      if (trial != 0) best.keep_better(refine(extreme_ / (grid_.lowest_code - overshoot), Lanes{}));
      if (trial % 3 == 0) best.keep_better(refine(extreme_ / (grid_.highest_code + overshoot), Lanes{}));
    }
  } else {
    // Here either end of the range may fall short or overshoot, by this many codes.
    constexpr std::array kOvershoots{-0.6F, -0.3F, 0.0F, 0.3F, 0.6F};
    for (const float below : kOvershoots) {
      for (const float above : kOvershoots) {
        const Lanes scale = (most_ - least_) / (grid_.highest_code + below + above);
        best.keep_better(refine(scale, least_ + below * scale));
      }
    }
  }
  for (int round = 0; round < 2; ++round) best.keep_better(refine(best.scale, best.offset));
  return best;
}

void Groups::encode(const Fit& fit, int zero, std::uint8_t* codes) const {
  const Lanes inverse = divide_or_zero(splat(1), fit.scale);
  for (int i = 0; i < grid_.length; ++i) {
    const Lanes code = code_of(values_[i], inverse, fit.offset);
    for (int lane = 0; lane < kLanes; ++lane) {
      codes[lane * grid_.length + i] = static_cast<std::uint8_t>(static_cast<int>(code[lane]) + zero);
    }
  }
}

}  // namespace planish::io::quant
