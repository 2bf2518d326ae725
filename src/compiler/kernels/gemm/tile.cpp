#include "compiler/kernels/gemm/tile.h"

#include <algorithm>
#include <array>
#include <bit>
#include <utility>

#include "base/error.h"
#include "compiler/kernels/gemm/weight_stream.h"
#include "ir/loop/convert.h"

namespace planish::kernels {

using loop::PrimExpr;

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

PrimExpr widened(Kernel& kernel, const PrimExpr& value) {
  if (value.type().element == ElementType::f16 && kernel.target().widens_halves()) return loop::widen_half(value);
  return is_half(value.type().element) ? loop::convert(kernel.builder(), value, ElementType::f32) : value;
}

PrimExpr Panel::load(const Dim& k, std::int64_t column, int lanes) const {
  const PrimExpr mask = padded ? PrimExpr() : Lanes{lanes, columns - column}.mask();
  return loop::load(pointer, loop::ramp(k * pitch + column, 1, lanes), mask);
}

Tile::Tile(Kernel& kernel, int rows, const Dim& columns, const ProductFormat& format)
    : KernelWriter(kernel),
      format_(format),
      multiplier_(kernel.target(), format),
      rows_(rows),
      vectors_(static_cast<int>(ceil_div(columns.bounds().high, lanes_))),
      columns_(columns) {
  for (int row = 0; row < rows + (multiplier_.offsets_left() ? 1 : 0); row += groups_.back().instruction->m) {
    RowGroup& group = groups_.emplace_back(RowGroup{row, &multiplier_.instruction_for(std::max(rows - row, 1))});
    for (int i = 0; i < vectors_ * format.interleave; ++i)
      group.accumulators.push_back(builder_.mutable_variable(loop::literal({format.accumulator, lanes_}, 0), "acc"));
    group.pairs.resize(group.accumulators.size());
  }
  if (!multiplier_.offsets_left()) return;
  zeros_ = multiplier_.left_operand(loop::literal({ElementType::i32, lanes_}, 0));
  // In plain arithmetic, LLVM would turn a product with this constant into a shift and a negation, which is slower.
  if (groups_.back().instruction->intrinsic.empty()) zeros_ = builder_.let(loop::pinned(zeros_), "zeros");
}

PrimExpr Tile::load_left(const RowGroup& group, const std::vector<PrimExpr>& left, const Dim& position) const {
  if (format_.dot_group() == 1) return loop::splat(loop::load(left[group.first_row], position), lanes_);
  std::vector<PrimExpr> rows(group.instruction->m);
  for (int i = 0; i < std::ssize(rows); ++i) {
    const PrimExpr start = loop::address(left[group.first_row + i], position);
    rows[i] = loop::load(loop::bit_cast(start, loop::Type::pointer_to(ElementType::i32)),
                         loop::ramp(Dim(0), 1, format_.interleave));
  }
  return loop::shuffle(rows, lanes_, [&](int lane) { return lane % (group.instruction->m * format_.interleave); });
}

std::vector<PrimExpr> Tile::load_right(Panel right, const Dim& k) {
  right.columns = columns_ * format_.interleave;
  std::vector<PrimExpr> vectors(static_cast<std::size_t>(vectors_) * format_.interleave);
  for (std::int64_t i = 0; i < std::ssize(vectors); ++i)
    vectors[i] = builder_.let(widened(kernel_, right.load(k, i * lanes_, lanes_)), "b");
  return vectors;
}

void Tile::multiply(RowGroup& group, std::size_t number, const PrimExpr& left, const PrimExpr& right) {
  const auto added_to = [&](const PrimExpr& sum, const PrimExpr& factor) {
    return multiplier_.multiply(*group.instruction, factor, right, sum);
  };
  if (!multiplier_.sums_pairs()) {
    builder_.assign(group.accumulators[number], added_to(group.accumulators[number], left));
    return;
  }
  PrimExpr& pairs = group.pairs[number];
  const PrimExpr zeros = loop::literal({ElementType::i16, 2 * lanes_}, 0);
  if (multiplier_.splits_pairs()) {
    // With every other byte cleared, a pair is one product and cannot overflow.
    constexpr std::int32_t kEvenBytes = 0x00ff00ff;
    for (const std::int32_t mask : {kEvenBytes, ~kEvenBytes}) {
      pairs = added_to(zeros, left & loop::integer_literal(left.type(), mask));
      widen_pairs(group, number);
    }
    return;
  }
  pairs = added_to(pairs ? pairs : zeros, left);
  if (steps_in_pairs_ + 1 == multiplier_.steps_before_widening()) {
    widen_pairs(group, number);
  } else {
    pairs = builder_.let(loop::pinned(pairs), "pairs");
  }
}

void Tile::widen_pairs(RowGroup& group, std::size_t number) {
  const PrimExpr& accumulator = group.accumulators[number];
  if (const PrimExpr pairs = std::exchange(group.pairs[number], {}))
    builder_.assign(accumulator, loop::pinned(accumulator + loop::add_pairs(pairs)));
}

void Tile::widen_all_pairs() {
  for (RowGroup& group : groups_) {
    for (std::size_t i = 0; i < group.pairs.size(); ++i) widen_pairs(group, i);
  }
  steps_in_pairs_ = 0;
}

void Tile::step(const std::vector<PrimExpr>& left, const Dim& position, const std::vector<PrimExpr>& right) {
  for (RowGroup& group : groups_) {
    const PrimExpr rows = group.first_row == rows_
                              ? zeros_
                              : builder_.let(multiplier_.left_operand(load_left(group, left, position)), "a");
    for (std::size_t i = 0; i < group.accumulators.size(); ++i) multiply(group, i, rows, right.at(i));
  }
  steps_in_pairs_ = (steps_in_pairs_ + 1) % multiplier_.steps_before_widening();
}

void Tile::settle() {
  for (const RowGroup& group : groups_) builder_.fence(group.accumulators);
}

/// Prefetches what `count` dot groups from `first` on should.
void Tile::prefetch(const Panel& right, const Lookahead& lookahead, const Dim& first, std::int64_t count) {
  if (lookahead.is_stream) {
    prefetch_stream(kernel_, lookahead.advanced(first).pointer,
                    count * lookahead.rate * size_of(lookahead.pointer.type().element));
    return;
  }
  const std::int64_t cache_line = kCacheLineBytes / std::min(size_of(right.pointer.type().element), 4);
  for (std::int64_t ahead = 0; ahead < count * lookahead.rate.bounds().high; ahead += cache_line) {
    builder_.prefetch(loop::address(lookahead.pointer, first * lookahead.rate + ahead),
                      kernel_.target().prefetches_into_l1);
  }
}

void Tile::prefetch_footprints(const Dim& step, const Dim& steps) {
  if (is_rare || !steps.is_constant()) return;
  for (const Footprint& footprint : footprints) prefetch_share(builder_, footprint, rows_, step, steps.constant());
}

void Tile::accumulate(const std::vector<PrimExpr>& left, Depth depth, const Panel& right, const Lookahead& lookahead) {
  // From here on, the loops count steps of `interleave` dot groups.
  const int interleave = format_.interleave;
  depth = merge_contiguous_loops(depth);
  PLANISH_CHECK(interleave == 1 ||
                (depth.extents.back() % interleave == 0 && depth.strides.back() == format_.dot_group()));
  depth.extents.back() = depth.extents.back() / interleave;
  depth.strides.back() *= interleave;
  const auto step_at = [&](const Dim& position, const Dim& number) {
    // LLVM would load the next step's operands early, and spill an accumulator to make room.
    builder_.fence();
    step(left, position, load_right(right, number * interleave));
  };
  // One row waits for memory, which is faster when read in several places at once and left to the CPU's prefetcher.
  constexpr std::int64_t kStreams = 8;
  if (rows_ == 1 && !is_rare && !keeps_order && lookahead.rate != 0 && depth.extents.size() == 1 &&
      depth.extents[0] % kStreams == 0) {
    const Dim length = depth.extents[0] / kStreams;
    builder_.for_each("k", length, [&](const Dim& first) {
      for (std::int64_t stream = 0; stream < kStreams; ++stream)
        step_at((first + length * stream) * depth.strides[0], first + length * stream);
      widen_all_pairs();
    });
    return;
  }
  const Shape steps = dense_strides(depth.extents);
  const int unroll = is_rare ? 1 : choose_unroll(depth.extents.back());
  depth.extents.back() = depth.extents.back() / unroll;
  builder_.for_each_index("k", depth.extents, [&](Shape index) {
    index.back() *= unroll;
    const Dim number = dot(index, steps);
    const Dim position = dot(index, depth.strides);
    prefetch_footprints(number / unroll, product(depth.extents));
    prefetch(right, lookahead, number * interleave, std::int64_t{unroll} * interleave);
    for (int i = 0; i < unroll; ++i) step_at(position + depth.strides.back() * i, number + i);
    widen_all_pairs();
  });
}

void Tile::step_pair(const std::vector<PrimExpr>& left, const Dim& k, const Panel& right, bool subtracts) {
  builder_.fence();
  const std::array b{load_right(right, k), load_right(right, k + 1)};
  const int dot_group = format_.dot_group();
  for (const RowGroup& group : groups_) {
    std::array<PrimExpr, 2> a;
    for (int vector = 0; vector < vectors_; ++vector) {
      // LLVM folds a broadcast into the instruction that uses it only if no other does. Fences keep the loads apart.
      if (vector == 0 || kernel_.target().pairing.value().broadcasts_from_memory)
        a = {builder_.let(load_left(group, left, k * dot_group), "a"),
             builder_.let(load_left(group, left, (k + 1) * dot_group), "a")};
      const PrimExpr& sum = group.accumulators[vector];
      const PrimExpr& b0 = b[0][vector];
      const PrimExpr& b1 = b[1][vector];
      const auto added = [&](const PrimExpr& x, const PrimExpr& y, const PrimExpr& to) {
        return multiplier_.multiply(*group.instruction, x, y, to);
      };
      if (vector >= paired_vectors(vectors_)) {
        builder_.assign(sum, added(a[1], b1, added(a[0], b0, sum)));
        builder_.fence({sum});
        continue;
      }
      const auto combined = [&](const PrimExpr& of_right, const PrimExpr& of_left) {
        const loop::Type numbers{format_.left, dot_group * lanes_};
        const PrimExpr x = loop::bit_cast(of_right, numbers);
        const PrimExpr y = loop::bit_cast(of_left, numbers);
        return builder_.let(loop::bit_cast(subtracts ? x - y : x + y, of_right.type()));
      };
      const PrimExpr first = combined(b1, a[0]);
      const PrimExpr second = combined(b0, a[1]);
      builder_.assign(sum, added(subtracts ? -first : first, second, sum));
      // Holding both sums past the multiplication keeps LLVM from writing its result over one, which ends in spills.
      builder_.fence({sum, first, second});
    }
  }
}

void Tile::accumulate_pairs(const std::vector<PrimExpr>& left, const Dim& depth, const Panel& right,
                            const Lookahead& lookahead) {
  builder_.for_each("k", depth / 4, [&](const Dim& step) {
    prefetch_footprints(step, depth / 4);
    prefetch(right, lookahead, 4 * step, 4);
    step_pair(left, 4 * step, right, false);
    // Words are exact, so their terms need not cancel.
    step_pair(left, 4 * step + 2, right, format_.dot_group() == 1);
  });
}

void Tile::update(const std::function<PrimExpr(int, int, const PrimExpr&)>& value) {
  for (const RowGroup& group : groups_) {
    for (int vector = 0; vector < vectors_; ++vector)
      builder_.assign(group.accumulators[vector], value(group.first_row, vector, group.accumulators[vector]));
  }
}

void Tile::add_from(const PrimExpr& pointer, const Dim& pitch) {
  const int interleave = format_.interleave;
  const int columns = lanes_ / interleave;  // Of one accumulator.
  for (const RowGroup& group : groups_) {
    for (std::int64_t i = 0; i < std::ssize(group.accumulators) && group.first_row < rows_; ++i) {
      // A lone row's values go to the first of each column's lanes, and zeros to the others.
      std::vector<PrimExpr> rows(interleave, loop::literal({format_.accumulator, columns}, 0));
      for (int row = 0; row < group.instruction->m; ++row)
        rows[row] = loop::load(pointer, loop::ramp((group.first_row + row) * pitch + i * columns, 1, columns));
      const PrimExpr values = loop::shuffle(rows, lanes_, [&](int lane) {
        return group.instruction->m > 1 ? lane : lane % interleave * columns + lane / interleave;
      });
      builder_.assign(group.accumulators[i], group.accumulators[i] + values);
    }
  }
}

void Tile::store_to(const PrimExpr& pointer, const Dim& pitch) {
  drain([&](int row, std::int64_t column, const PrimExpr& values, const Lanes& /*lanes*/) {
    builder_.store(pointer, loop::ramp(row * pitch + column, 1, lanes_), values);
  });
}

PrimExpr Tile::row_of(const RowGroup& group, int row, int vector) const {
  const int interleave = format_.interleave;
  const auto first = group.accumulators.begin() + std::ptrdiff_t{vector} * interleave;
  const std::vector<PrimExpr> sources(first, first + interleave);
  if (group.instruction->m > 1) {
    const int columns = group.instruction->n;
    return loop::shuffle(sources, lanes_,
                         [&](int column) { return column / columns * lanes_ + row * columns + column % columns; });
  }
  PrimExpr sum;
  for (int i = 0; i < interleave; ++i) {
    const PrimExpr terms = loop::shuffle(sources, lanes_, [&](int column) { return column * interleave + i; });
    sum = sum ? sum + terms : terms;
  }
  return sum;
}

void Tile::drain(const Drain& use) {
  widen_all_pairs();
  for (const RowGroup& group : groups_) {
    for (int row = 0; row < group.instruction->m && group.first_row < rows_; ++row) {
      for (int vector = 0; vector < vectors_; ++vector) {
        PrimExpr values = row_of(group, row, vector);
        if (multiplier_.offsets_left()) values = values - row_of(groups_.back(), 0, vector);
        const std::int64_t column = std::int64_t{vector} * lanes_;
        use(group.first_row + row, column, values->op == loop::Op::variable ? values : builder_.let(values),
            {lanes_, columns_ - column});
      }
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
