#include "compiler/kernels/gemm/tile.h"

#include <bit>

#include "ir/loop/convert.h"

namespace planish::kernels {

using loop::Expr;

namespace {

Depth merge_contiguous_loops(const Depth& depth) {
  Depth merged;
  for (std::size_t i = 0; i < depth.extents.size(); ++i) {
    if (depth.extents[i] == 1) continue;
    if (!merged.extents.empty() && merged.strides.back() == depth.extents[i] * depth.strides[i]) {
      merged.extents.back() *= depth.extents[i];
      merged.strides.back() = depth.strides[i];
    } else {
      merged.extents.push_back(depth.extents[i]);
      merged.strides.push_back(depth.strides[i]);
    }
  }
  return merged.extents.empty() ? Depth{{1}, {0}} : merged;
}

/// A divisor of the extent, so that no remainder loop is needed.
int choose_unroll(const Dim& extent) {
  for (const int factor : {4, 3, 2}) {
    if (extent % factor == 0) return factor;
  }
  return 1;
}

}  // namespace

Expr widened(loop::Builder& builder, const Target& target, const Expr& value) {
  if (value.type().element == DType::f16 && target.widens_halves) return loop::widen_half(value);
  return is_half(value.type().element) ? loop::convert(builder, value, DType::f32) : value;
}

Tile::Tile(loop::Builder& builder, const Target& target, int rows, const Dim& columns, DType dtype, Factors factors)
    : builder_(builder),
      target_(target),
      lanes_(target.float_lanes()),
      rows_(rows),
      vectors_(static_cast<int>(ceil_div(columns.bounds().high, lanes_))),
      columns_(columns),
      factors_(factors) {
  for (int i = 0; i < (rows_ + (needs_row_of_zeros(target, factors) ? 1 : 0)) * vectors_; ++i) {
    sums_.push_back(builder_.mutable_variable(loop::literal({dtype, lanes_}, 0), "sum"));
  }
}

void Tile::step(const std::vector<Expr>& left, const Dim& position, const Panel& right, const Dim& k) {
  // LLVM would load the next step's operands early, and spill a sum to make room.
  builder_.fence();
  std::vector<Expr> weights;
  for (int vector = 0; vector < vectors_; ++vector) {
    const Expr index = loop::ramp(k * right.pitch + std::int64_t{vector} * lanes_, 1, lanes_);
    const Expr stored = loop::load(right.pointer, index, right.padded ? Expr() : lanes_of(vector).mask());
    weights.push_back(builder_.let(widened(builder_, target_, stored), "b"));
  }
  const auto left_of = [&](int row) {
    if (factors_ == Factors::plain) return loop::load(left[row], position);
    if (row == rows_) return loop::integer_literal({DType::i32}, 0);
    return loop::load(loop::bit_cast(loop::address(left[row], position), loop::Type::pointer_to(DType::i32)), Dim(0));
  };
  for (int row = 0; row < std::ssize(sums_) / vectors_; ++row) {
    const Expr factor = builder_.let(loop::splat(left_of(row), lanes_), "a");
    for (int vector = 0; vector < vectors_; ++vector) {
      const Expr& sum = sums_[row * vectors_ + vector];
      builder_.assign(sum, add_products(target_, factors_, factor, weights[vector], sum));
    }
  }
}

void Tile::accumulate(const std::vector<Expr>& left, Depth depth, const Panel& right, const Lookahead& lookahead) {
  depth = merge_contiguous_loops(depth);
  // One row waits for memory, which is faster when read in several places at once and left to the CPU's prefetcher.
  constexpr std::int64_t kStreams = 8;
  if (rows_ == 1 && lookahead.rate != 0 && depth.extents.size() == 1 && depth.extents[0] % kStreams == 0) {
    const Dim length = depth.extents[0] / kStreams;
    builder_.for_each("k", length, [&](const Dim& first) {
      for (std::int64_t stream = 0; stream < kStreams; ++stream)
        step(left, (first + length * stream) * depth.strides[0], right, first + length * stream);
    });
    return;
  }
  const std::int64_t line = kCacheLineBytes / std::min(size_of(right.pointer.type().element), 4);
  const Shape steps = dense_strides(depth.extents);
  const int unroll = choose_unroll(depth.extents.back());
  depth.extents.back() = depth.extents.back() / unroll;
  builder_.for_each_index("k", depth.extents, [&](Shape index) {
    index.back() *= unroll;
    const Dim k = dot(index, steps);
    const Dim position = dot(index, depth.strides);
    for (std::int64_t ahead = 0; ahead < unroll * lookahead.rate.bounds().high; ahead += line) {
      builder_.prefetch(loop::address(lookahead.pointer, k * lookahead.rate + ahead), target_.prefetches_into_l1);
    }
    for (int i = 0; i < unroll; ++i) step(left, position + depth.strides.back() * i, right, k + i);
  });
}

void Tile::add_from(const Expr& pointer, std::int64_t pitch) {
  for (int i = 0; i < rows_ * vectors_; ++i) {
    const Dim position = i / vectors_ * pitch + std::int64_t{i % vectors_} * lanes_;
    builder_.assign(sums_[i], sums_[i] + loop::load(pointer, loop::ramp(position, 1, lanes_)));
  }
}

void Tile::drain(const Drain& use) const {
  for (int row = 0; row < rows_; ++row) {
    for (int vector = 0; vector < vectors_; ++vector) {
      Expr sums = sums_[row * vectors_ + vector];
      if (needs_row_of_zeros(target_, factors_)) sums = builder_.let(sums - sums_[rows_ * vectors_ + vector]);
      use(row, std::int64_t{vector} * lanes_, sums, lanes_of(vector));
    }
  }
}

void with_tile_rows(loop::Builder& builder, const Dim& tile, const Dim& rows, int height,
                    const std::function<void(const Dim&, int)>& body) {
  const Dim whole = rows / height;
  const Dim rest = rows % height;
  const auto last_tile = [&] {
    if (rest.is_constant()) {
      body(whole * height, static_cast<int>(rest.constant()));
      return;
    }
    const Dim count = builder.let_index(rest, "rest");
    for (int piece = static_cast<int>(std::bit_floor(height - 1U)); piece > 0; piece /= 2) {
      const Dim done = count / (2L * piece) * (2L * piece);
      builder.branch(loop::less(done + (piece - 1), count),
                     [&] { body(builder.let_index(whole * height + done), piece); });
    }
  };
  builder.branch(
      rest == 0 ? loop::boolean(true) : loop::less(tile, whole), [&] { body(tile * height, height); }, last_tile);
}

}  // namespace planish::kernels
