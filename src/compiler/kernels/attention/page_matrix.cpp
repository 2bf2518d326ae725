#include "compiler/kernels/attention/page_matrix.h"

namespace planish::kernels {

using loop::PrimExpr;

namespace {

std::int64_t pitch_of_page(const Kernel& kernel, std::int64_t columns) { return round_up(columns, 2 * kernel.lanes()); }

PrimExpr add_word_products(const Kernel& kernel, const PrimExpr& a, const PrimExpr& b, const PrimExpr& sum) {
  const Multiplier multiplier(kernel.target(), kWordFormat);
  return multiplier.multiply(multiplier.instruction_for(1), a, b, sum);
}

}  // namespace

std::int64_t PageMatrix::memory_length(const Kernel& kernel, std::int64_t most_depth, std::int64_t columns) {
  return round_up((most_depth + 1) * pitch_of_page(kernel, columns), kCacheLineBytes / 4);
}

PageMatrix::PageMatrix(Kernel& kernel, const PrimExpr& memory, const View& rows, Dim depth, std::int64_t columns,
                       bool is_paired, const loop::Builder::LoopBody& meanwhile)
    : KernelWriter(kernel),
      depth_(std::move(depth)),
      columns_(columns),
      pitch_(pitch_of_page(kernel, columns)),
      is_paired_(is_paired),
      column_terms_(memory),
      interleaved_(loop::address(memory, Dim(pitch_))) {
  builder_.for_each("k", depth_, [&](const Dim& dot_group) {
    meanwhile(dot_group);
    interleave(rows, dot_group);
  });
  if (is_paired_) sum_column_terms();
}

void PageMatrix::interleave(const View& rows, const Dim& dot_group) const {
  constexpr int kInPiece = 8;
  const int words = 2 * lanes_;
  const loop::Type lanes_type{ElementType::i32, lanes_};
  for (std::int64_t column = 0; column < columns_; column += words) {
    const auto load = [&](int row) {
      const PrimExpr codes =
          builder_.let(loop::load(rows.pointer, loop::ramp(rows.at({2 * dot_group + row, column}), 1, words),
                                  Lanes{words, columns_ - column}.mask()));
      // A position that no row sees may hold anything, and must not overflow its sum with a code.
      const PrimExpr limit = loop::integer_literal(codes.type(), ops::kLargestKeyCode);
      return is_paired_ ? builder_.let(loop::maximum(loop::minimum(codes, limit), -limit)) : codes;
    };
    // Words cross the 16-byte pieces of a register slowly, so they are interleaved within those, and the pieces moved.
    const std::vector both{load(0), load(1)};
    std::vector<PrimExpr> halves(2);
    for (int half = 0; half < 2; ++half) {
      const auto source = [&](int word) {
        return word % 2 * words + word / kInPiece * kInPiece + (half * kInPiece + word % kInPiece) / 2;
      };
      halves[half] = builder_.let(loop::pinned(loop::bit_cast(loop::shuffle(both, words, source), lanes_type)));
    }
    for (int vector = 0; vector < 2; ++vector) {
      const auto source = [&](int lane) {
        const int own = vector * lanes_ + lane;
        return own % kInPiece / 4 * lanes_ + own / kInPiece * 4 + own % 4;
      };
      builder_.store(interleaved_, loop::ramp(dot_group * pitch_ + column + vector * lanes_, 1, lanes_),
                     loop::shuffle(halves, lanes_, source));
    }
  }
}

void PageMatrix::sum_column_terms() const {
  std::vector<PrimExpr> terms(ceil_div(columns_, lanes_));
  for (PrimExpr& term : terms) term = builder_.mutable_variable(loop::literal({ElementType::i32, lanes_}, 0), "term");
  builder_.for_each("pair", depth_ / 2, [&](const Dim& pair) {
    for (std::int64_t i = 0; i < std::ssize(terms); ++i) {
      const auto load = [&](const Dim& k) {
        return loop::load(interleaved_, loop::ramp(k * pitch_ + i * lanes_, 1, lanes_));
      };
      builder_.assign(terms[i], add_word_products(kernel_, load(2 * pair), load(2 * pair + 1), terms[i]));
    }
  });
  for (std::int64_t i = 0; i < std::ssize(terms); ++i)
    builder_.store(column_terms_, loop::ramp(Dim(i * lanes_), 1, lanes_), -terms[i]);
}

Tile PageMatrix::multiply(const std::vector<PrimExpr>& left, const PrimExpr& terms, const Dim& first,
                          std::int64_t count, const Lookahead& lookahead) const {
  Tile tile(kernel_, static_cast<int>(left.size()), count, kWordFormat);
  tile.keeps_order = true;
  const Panel right{loop::address(interleaved_, first), pitch_, count, true};
  if (!is_paired_) {
    tile.accumulate(left, {{depth_}, {2}}, right, lookahead);
    return tile;
  }
  tile.update([&](int row, int vector, const PrimExpr& zeros) {
    if (vector >= paired_vectors(tile.vectors())) return zeros;
    return loop::load(column_terms_, loop::ramp(first + vector * lanes_, 1, lanes_)) - loop::load(terms, Dim(row));
  });
  tile.accumulate_pairs(left, depth_, right, lookahead);
  return tile;
}

PrimExpr partial_row_term(Kernel& kernel, const PrimExpr& first, const PrimExpr& second) {
  const int lanes = kernel.lanes();
  const auto every_other = [&](int from) {
    return loop::shuffle({first, second}, lanes,
                         [&](int lane) { return lane % 4 / 2 * lanes + lane / 4 * 4 + lane % 2 * 2 + from; });
  };
  return kernel.builder().let(
      add_word_products(kernel, every_other(0), every_other(1), loop::literal(first.type(), 0)));
}

}  // namespace planish::kernels
