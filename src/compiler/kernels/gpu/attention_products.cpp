#include "compiler/kernels/gpu/attention_products.h"

#include "compiler/kernels/gpu/instructions.h"
#include "ir/loop/convert.h"

namespace planish::kernels::gpu {

using loop::PrimExpr;

namespace {

/// Multiplies in f32, with every operand in shared memory.
class ProductsInFloats final : public AttentionProducts {
 public:
  ProductsInFloats(const AttentionAccess& access, const AttentionTile& tile)
      : AttentionProducts(access, tile), queries_(shared_floats(std::int64_t{tiling_.rows} * tiling_.query_pitch())) {
    const int runs = tiling_.depth / kFloatsAtOnce;
    const Lanes lanes{kFloatsAtOnce, kFloatsAtOnce};
    builder_.for_each("round", tiling_.rows * runs / tiling_.threads(), [&](const Dim& round) {
      const Shape at = split_block(builder_, round * tiling_.threads() + tile.thread, {tiling_.rows, runs});
      const Dim k = at[1] * kFloatsAtOnce;
      const PrimExpr queries =
          Evaluator(kernel_, lanes)
              .read_or(access.queries, joined(tile.index_of(at[0]), {k + lanes.lane()}), loop::real(0));
      builder_.store(queries_, run_at(at[0] * tiling_.query_pitch() + k, kFloatsAtOnce), queries);
    });
  }

  RowRuns multiply_keys() const override {
    const RowRuns products = zero_products();
    const int length = tiling_.key_run();
    for_each_step(tiling_.depth, [&](const Dim& k) {
      const std::array queries = read_rows(queries_, tiling_.query_pitch(), k);
      for (int run = 0; run < std::ssize(products); ++run) {
        const Dim key = (run * AttentionTiling::kTeam + tile_.member) * length;
        const PrimExpr along_depth = tiling_.is_paged ? PrimExpr() : read(tile_.keys, key * tiling_.key_pitch() + k);
        for (int i = 0; i < kFloatsAtOnce; ++i) {
          const PrimExpr keys =
              along_depth ? lane(along_depth, i) : read(tile_.keys, (k + i) * tiling_.key_pitch() + key);
          const PrimExpr factors = for_rows(lane(queries[0], i), lane(queries[1], i), length);
          builder_.assign(products[run], loop::multiply_add(factors, twice(keys), products[run]));
        }
      }
    });
    return products;
  }

  void add_values(const RowRuns& weights, const RowRuns& sums, const std::array<KeyRange, 2>& seen,
                  const PrimExpr& are_finite) const override {
    share(weights);
    const auto add_all = [&] {
      for_each_step(tiling_.keys, [&](const Dim& key) {
        const std::array shared = read_rows(tile_.weights, tiling_.weight_pitch(), key);
        for (int i = 0; i < kFloatsAtOnce; ++i) {
          const PrimExpr factors = for_rows(lane(shared[0], i), lane(shared[1], i), tiling_.column_run());
          for (int run = 0; run < std::ssize(sums); ++run)
            builder_.assign(sums[run], loop::multiply_add(factors, value_run(key + i, run), sums[run]));
        }
      });
    };
    builder_.branch(are_finite, add_all, [&] { add_seen_values(sums, seen); });
  }

 private:
  static constexpr int kFloatsAtOnce = loop::kWidestAccess / 4;

  /// Only the inner of the two loops is unrolled, which keeps the code within the instruction cache.
  void for_each_step(int length, const loop::Builder::LoopBody& body) const {
    constexpr int kUnrolled = 2;
    builder_.for_each("outer", length / (kUnrolled * kFloatsAtOnce), [&](const Dim& outer) {
      builder_.for_each("inner", kUnrolled,
                        [&](const Dim& inner) { body((outer * kUnrolled + inner) * kFloatsAtOnce); });
    });
  }

  PrimExpr read(const PrimExpr& array, const Dim& place) const {
    return builder_.let(loop::load(array, run_at(place, kFloatsAtOnce)));
  }

  std::array<PrimExpr, 2> read_rows(const PrimExpr& array, int pitch, const Dim& first) const {
    return {read(array, tile_.rows[0] * pitch + first), read(array, tile_.rows[1] * pitch + first)};
  }

  PrimExpr queries_;
};

/// Multiplies f16 keys and values on tensor cores. Queries and weights are f32, so each is scaled into the range of f16
/// and taken as the sum of two halves, which keep 22 of its bits.
class ProductsOnTensorCores final : public AttentionProducts {
 public:
  ProductsOnTensorCores(const AttentionAccess& access, const AttentionTile& tile, Team& team)
      : AttentionProducts(access, tile),
        instruction_(*kernel_.target().gpu.tensor_instruction(ElementType::f16)),
        matrix_(split_block(builder_, tile.thread, {tiling_.threads() / kWarpThreads, 2, 2, kSide})) {
    std::array<std::vector<PrimExpr>, 2> pairs;
    std::array<PrimExpr, 2> inverses;
    for (int row = 0; row < 2; ++row) {
      const Shape index = tile.index_of(tile.rows[row]);
      PrimExpr largest = loop::real(0);
      for (int first = 0; first < tiling_.depth; first += kSide) {
        Evaluator evaluator(kernel_);
        const auto read = [&](int i) {
          return evaluator.read_or(access.queries, joined(index, {first + 2 * tile.member + i}), loop::real(0));
        };
        pairs[row].push_back(builder_.let(as_vector({read(0), read(1)})));
        largest = builder_.let(loop::maximum(largest, loop::horizontal_max(loop::abs(pairs[row].back()))));
      }
      const auto [factor, inverse] = powers_for(team.reduce(graph::Reduction::max, largest));
      for (PrimExpr& pair : pairs[row]) pair = pair * factor;
      inverses[row] = inverse;
    }
    inverses_ = for_rows(inverses[0], inverses[1], 2);
    for (std::size_t i = 0; i < pairs[0].size(); i += 2)
      queries_.push_back(in_halves({pairs[0][i], pairs[1][i], pairs[0][i + 1], pairs[1][i + 1]}));
  }

  RowRuns multiply_keys() const override {
    const RowRuns products = zero_products();
    for (int step = 0; step < std::ssize(queries_); ++step)
      multiply(queries_[step], tile_.keys, tiling_.key_pitch(), tiling_.is_paged, step, products);
    for (const PrimExpr& run : products) builder_.assign(run, run * inverses_);
    return products;
  }

  void add_values(const RowRuns& weights, const RowRuns& sums, const std::array<KeyRange, 2>& seen,
                  const PrimExpr& are_finite) const override {
    RowRuns scaled;
    for (const PrimExpr& run : weights) scaled.push_back(builder_.let(run * loop::real(scale())));
    const auto add_all = [&] {
      for (int step = 0; step < tiling_.keys / AttentionTiling::kStep; ++step) {
        const auto pair = [&](int run, int row) { return of_row(scaled[2 * step + run], row); };
        multiply(in_halves({pair(0, 0), pair(0, 1), pair(1, 0), pair(1, 1)}), tile_.values, tiling_.value_pitch(), true,
                 step, sums);
      }
    };
    builder_.branch(are_finite, add_all, [&] {
      share(scaled);
      add_seen_values(sums, seen);
    });
  }

  double scale() const override { return 1 << kTopExponent; }

 private:
  /// The side of the matrices that a fragment is made of.
  static constexpr int kSide = 8;
  /// The largest number of a row is scaled to this exponent.
  static constexpr int kTopExponent = 14;

  /// The fragments of the leading halves, and of the remainders.
  using Halves = std::array<std::vector<PrimExpr>, 2>;

  /// The power of two that takes `largest` to kTopExponent, and its inverse.
  std::pair<PrimExpr, PrimExpr> powers_for(const PrimExpr& largest) const {
    constexpr int kBias = 127;
    const auto integer = [](int value) { return loop::integer_literal({ElementType::i32}, value); };
    const PrimExpr biased = loop::shift_right(loop::bit_cast(largest, {ElementType::i32}), integer(23));
    const PrimExpr excess =
        builder_.let(loop::maximum(biased, integer(kTopExponent + 1)) - integer(kBias + kTopExponent));
    const auto power = [&](const PrimExpr& exponent) {
      return builder_.let(loop::bit_cast(loop::shift_left(exponent + integer(kBias), integer(23)), {ElementType::f32}));
    };
    return {power(-excess), power(excess)};
  }

  Halves in_halves(const std::vector<PrimExpr>& pairs) const {
    Halves halves;
    for (PrimExpr rest : pairs) {
      for (std::vector<PrimExpr>& fragment : halves) {
        const PrimExpr exact = builder_.let(rest);
        const PrimExpr rounded = builder_.let(loop::convert(builder_, exact, ElementType::f16));
        fragment.push_back(builder_.let(loop::bit_cast(rounded, {ElementType::u32}), "fragment"));
        rest = exact - loop::convert(builder_, rounded, ElementType::f32);
      }
    }
    return halves;
  }

  /// Adds step number `step` along K of a product whose right operand is in `array`, as [K, N] if `has_rows_of_k`.
  void multiply(const Halves& left, const PrimExpr& array, int pitch, bool has_rows_of_k, int step,
                const RowRuns& sums) const {
    const Dim k = step * AttentionTiling::kStep + matrix_[2] * kSide;
    for (int run = 0; run < std::ssize(sums); run += 2) {
      const Dim n = (run + matrix_[1]) * kSide;
      const Dim place = has_rows_of_k ? (k + matrix_[3]) * pitch + n : (n + matrix_[3]) * pitch + k;
      const std::vector<PrimExpr> right = load_fragments(builder_, loop::address(array, place), has_rows_of_k);
      for (const std::vector<PrimExpr>& half : left) {
        multiply_in_warp(builder_, instruction_, sums[run], half, {right[0], right[1]});
        multiply_in_warp(builder_, instruction_, sums[run + 1], half, {right[2], right[3]});
      }
    }
  }

  const MultiplyInstruction& instruction_;
  Shape matrix_;  ///< This thread's warp, and for `load_fragments` its matrix along N and along K, and its row there.
  std::vector<Halves> queries_;
  PrimExpr inverses_;
};

}  // namespace

std::unique_ptr<AttentionProducts> AttentionProducts::create(const AttentionAccess& access, const AttentionTile& tile,
                                                             Team& team) {
  if (tile.tiling.on_tensor_cores) return std::make_unique<ProductsOnTensorCores>(access, tile, team);
  return std::make_unique<ProductsInFloats>(access, tile);
}

RowRuns AttentionProducts::zero_products() const {
  RowRuns products(tiling_.keys / (AttentionTiling::kTeam * tiling_.key_run()));
  for (PrimExpr& run : products)
    run = builder_.mutable_variable(loop::literal({ElementType::f32, 2 * tiling_.key_run()}, 0), "product");
  return products;
}

void AttentionProducts::share(const RowRuns& weights) const {
  const int length = tiling_.key_run();
  for (int run = 0; run < std::ssize(weights); ++run) {
    for (int row = 0; row < 2; ++row) {
      const Dim place =
          tile_.rows[row] * tiling_.weight_pitch() + (run * AttentionTiling::kTeam + tile_.member) * length;
      builder_.store(tile_.weights, run_at(place, length), of_row(weights[run], row));
    }
  }
  builder_.barrier();
}

PrimExpr AttentionProducts::value_run(const Dim& key, int run) const {
  const int length = tiling_.column_run();
  const Dim place = key * tiling_.value_pitch() + (run * AttentionTiling::kTeam + tile_.member) * length;
  return twice(widened(builder_.let(loop::load(tile_.values, run_at(place, length)))));
}

void AttentionProducts::add_seen_values(const RowRuns& sums, const std::array<KeyRange, 2>& seen) const {
  const int length = tiling_.column_run();
  builder_.for_range("key", min(seen[0].begin, seen[1].begin), max(seen[0].end, seen[1].end), [&](const Dim& key) {
    const auto weight = [&](int row) {
      return builder_.let(loop::load(tile_.weights, tile_.rows[row] * tiling_.weight_pitch() + key));
    };
    const PrimExpr weights = for_rows(weight(0), weight(1), length);
    const PrimExpr sees = for_rows(builder_.let(contains(seen[0], key)), builder_.let(contains(seen[1], key)), length);
    for (int run = 0; run < std::ssize(sums); ++run) {
      builder_.assign(sums[run],
                      loop::select(sees, loop::multiply_add(weights, value_run(key, run), sums[run]), sums[run]));
    }
  });
}

PrimExpr AttentionProducts::for_rows(const PrimExpr& first, const PrimExpr& second, int count) {
  return loop::shuffle({first, second}, 2 * count, [&](int number) { return number / count; });
}

PrimExpr AttentionProducts::twice(const PrimExpr& run) {
  return loop::shuffle({run}, 2 * run.lanes(), [&](int number) { return number % run.lanes(); });
}

PrimExpr AttentionProducts::of_row(const PrimExpr& both, int row) {
  const int count = both.lanes() / 2;
  return loop::shuffle({both}, count, [&](int number) { return row * count + number; });
}

}  // namespace planish::kernels::gpu
