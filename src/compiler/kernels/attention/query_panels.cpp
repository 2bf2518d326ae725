#include "compiler/kernels/attention/query_panels.h"

#include "compiler/kernels/attention/key_sources.h"
#include "compiler/kernels/attention/online_softmax.h"
#include "compiler/kernels/attention/transposed_modifier.h"
#include "compiler/kernels/attention/word_operands.h"
#include "compiler/kernels/gemm/rounding.h"
#include "compiler/kernels/gemm/tile.h"
#include "compiler/kernels/transposition.h"

namespace planish::kernels {

using loop::PrimExpr;

namespace {

/// The scores of a panel with so many keys stay in L1.
constexpr std::int64_t kMostKeysInBlock = 128;

class QueryPanels : KernelWriter {
 public:
  QueryPanels(const AttentionAccess& access, const View& queries)
      : KernelWriter(access.kernel()),
        access_(access),
        queries_(queries),
        keys_(kernel_.operand(access.keys, Kernel::Need::any_strides)),
        values_(kernel_.operand(access.values, Kernel::Need::any_strides)),
        format_(rounds_to_bf16(access) ? ProductFormat{ElementType::bf16, ElementType::bf16} : ProductFormat()),
        tries_words_(rounds_to_words(access)),
        count_(access.queries.dim(2)),
        length_(access.most_keys()),
        depth_(access.depth().constant()),
        width_(access.width().constant()),
        vectors_(vectors_in_panel()),
        height_(vectors_ == 3 ? 8 : 6),
        pitch_(std::int64_t{vectors_} * lanes_),
        has_long_keys_(4 * kernel_.typical(length_) * (depth_ + width_) * 4 > kernel_.target().l2_bytes) {
    block_length_ = length_.is_constant() ? round_up(even_share(length_.constant(), kMostKeysInBlock), height_)
                                          : round_up(kMostKeysInBlock, height_);
    const auto rows = static_cast<int>(pitch_);
    // The panels of a task share each block of keys and values, but the threads need enough tasks. Sharing is worth
    // more if the block is rounded first.
    const std::int64_t sharing = tries_words_ ? 2 : format_.dot_group();
    const std::int64_t enough_tasks = 24 / sharing;
    const std::int64_t panels = kernel_.typical(product(access.queries.shape(), 0, 2) * ceil_div(count_, pitch_));
    const auto usual = static_cast<int>(std::clamp<std::int64_t>(panels / enough_tasks, 1, 4 * sharing));
    panels_in_task_ = kernel_.choose(kQueryBlockKnob, usual * rows, {rows, 2 * rows, 4 * rows, 8 * rows}) / rows;
  }

  void generate() {
    matrices_ = transposed_captures(access_);
    const Dim all_vectors = builder_.let_index(ceil_div(count_, lanes_), "vectors");
    const Dim panels = builder_.let_index(ceil_div(all_vectors, vectors_), "panels");
    const Shape tasks{access_.queries.dim(0), access_.queries.dim(1), ceil_div(panels, panels_in_task_)};
    builder_.for_threads("task", product(tasks), [&](const Dim& number, const Dim& worker) {
      const Shape task = split_number(builder_, number, tasks);
      const Dim batch = builder_.let_index(task[0], "batch");
      const Dim head = builder_.let_index(task[1], "head");
      const Dim first = builder_.let_index(task[2] * panels_in_task_, "panel");
      const std::int64_t panel_floats = (first_word_row() + (tries_words_ ? depth_ / 2 + 1 : 0)) * pitch_;
      const PrimExpr memory = kernel_.scratch(panels_in_task_ * panel_floats, worker);
      scores_ = kernel_.scratch((block_length_ + 1) * pitch_, worker);
      const auto for_each_panel = [&](const std::function<void(const QueryPanel&)>& body) {
        builder_.for_each("panel", min(panels - first, panels_in_task_), [&](const Dim& own) {
          const Dim start = (first + own) * vectors_;
          const Dim vectors = min(all_vectors - start, vectors_);
          body({batch, head, builder_.let_index(start * lanes_, "query"), builder_.let_index(vectors, "vectors"),
                builder_.let(loop::address(memory, own * panel_floats), "panel")});
        });
      };
      if (tries_words_) coarsest_query_ = builder_.mutable_variable(loop::real(0), "coarsest");
      for_each_panel([&](const QueryPanel& panel) { start(panel); });
      builder_.for_each("block", ceil_div(length_, block_length_), [&](const Dim& number_of_block) {
        const Dim begin = number_of_block * block_length_;
        with_block(batch, head, begin, worker, [&](const KeyBlockOperands& block) {
          for_each_panel([&](const QueryPanel& panel) { attend(panel, block); });
        });
      });
      for_each_panel([&](const QueryPanel& panel) { finish(panel); });
    });
  }

 private:
  /// Consecutive queries of one head. Their memory has rows of `pitch_` floats: the transposed queries, the three rows
  /// of the running softmax, the transposed sums of weighted values, and in words the queries' codes and steps.
  struct QueryPanel {
    Dim batch;
    Dim head;
    Dim first;
    Dim vectors;
    PrimExpr memory;
  };

  /// Consecutive keys of one head with their values, as the microkernel takes them.
  struct KeyBlockOperands {
    Dim begin;
    Dim count;
    ProductFormat format;
    View keys;    ///< [key of the block, depth]
    View values;  ///< [dot group of the block's keys, column]
    std::optional<RowsInWords> key_words = {};
    std::optional<RowsInWords> value_words = {};
  };

  /// What the sums so far and those of a block are multiplied by before they are added.
  struct SumFactors {
    PrimExpr of_earlier;
    PrimExpr of_block;  ///< Only in words: the step of the block's weights.
  };

  using Weigh = std::function<PrimExpr(const Dim& key, int vector)>;

  /// The microkernel fills the registers with 6x2 or 8x3 accumulators, or with 6x4 if that takes all queries at once.
  int vectors_in_panel() const {
    if (kernel_.target().vector_registers < 32) return 2;
    return ceil_div(count_, lanes_) == 4 ? 4 : 3;
  }

  std::int64_t highest_row() const { return depth_; }
  /// The highest score that the total and the sums are relative to, which lags by one block.
  std::int64_t reference_row() const { return depth_ + 1; }
  std::int64_t total_row() const { return depth_ + 2; }
  std::int64_t first_sum_row() const { return depth_ + 3; }
  std::int64_t first_word_row() const { return first_sum_row() + round_up(width_, lanes_); }

  PrimExpr place(const Dim& row, const Dim& vector) const {
    return loop::ramp(row * pitch_ + vector * lanes_, 1, lanes_);
  }
  PrimExpr zeros() const { return loop::literal({ElementType::f32, lanes_}, 0); }

  /// Transposes the queries, and clears the softmax. Copies of the last query fill up the last vector.
  void start(const QueryPanel& panel) const {
    builder_.for_each("vector", panel.vectors, [&](const Dim& vector) {
      const View matrix{builder_.let(queries_.address({panel.batch, panel.head, 0, 0}), "queries"),
                        0,
                        {queries_.strides[2], queries_.strides[3]}};
      Shape rows(lanes_);
      for (int i = 0; i < lanes_; ++i) {
        const Dim query = panel.first + vector * lanes_ + i;
        rows[i] = count_ % lanes_ == 0 ? query : builder_.let_index(min(query, count_ - 1), "query");
      }
      for_each_vector(builder_, depth_, lanes_, [&](const Dim& k, const Lanes& lanes) {
        std::vector<PrimExpr> square(lanes_);
        for (int i = 0; i < lanes_; ++i) square[i] = load_widened(kernel_, matrix, rows[i], k, lanes);
        transpose_vectors(builder_, square);
        const int dot_group = format_.dot_group();
        for (std::int64_t i = 0; i < lanes.active.constant(); i += dot_group) {
          builder_.store(panel.memory, place((k + i) / dot_group, vector),
                         dot_group == 1 ? square[i] : bf16_pairs(kernel_, square[i], square[i + 1]));
        }
      });
      builder_.store(panel.memory, place(highest_row(), vector), loop::real(kNoScore));
      builder_.store(panel.memory, place(reference_row(), vector), loop::real(kNoScore));
      builder_.for_range("row", total_row(), first_word_row(),
                         [&](const Dim& row) { builder_.store(panel.memory, place(row, vector), zeros()); });
      if (!tries_words_) return;
      const PrimExpr coarsest = round_queries(kernel_, {panel.memory, vector * lanes_, {pitch_, 1}}, depth_,
                                              loop::address(panel.memory, first_word_row() * pitch_ + vector * lanes_));
      builder_.assign(coarsest_query_, greater_magnitudes(coarsest_query_, coarsest));
    });
  }

  /// Calls `body` with the block from `begin` on. One that words cannot hold faithfully stays in f32.
  void with_block(const Dim& batch, const Dim& head, const Dim& begin, const Dim& worker,
                  const std::function<void(const KeyBlockOperands&)>& body) const {
    const Dim count = builder_.let_index(min(length_ - begin, block_length_), "keys");
    const auto rows_of = [&](const View& all, std::int64_t columns) {
      const View rows{builder_.let(all.address({batch, head, begin, 0}), "rows"), 0, {all.strides[2], all.strides[3]}};
      return RowsOfHead{rows, count, block_length_, columns, worker};
    };
    const RowsOfHead keys = rows_of(keys_, depth_);
    const RowsOfHead values = rows_of(values_, width_);
    const auto in_f32 = [&] { body({begin, count, {}, keys.rows, values_together(values)}); };
    if (format_.left == ElementType::bf16) {
      body({begin, count, format_, keys_in_bf16(kernel_, keys), values_in_bf16(kernel_, values)});
    } else if (tries_words_) {
      const RowsInWords key_words = keys_in_words(kernel_, keys);
      const RowsInWords value_words = values_in_words(kernel_, values);
      builder_.branch(
          are_faithful(coarsest_query_, key_words, value_words),
          [&] { body({begin, count, kWordFormat, key_words.codes, value_words.codes, key_words, value_words}); },
          in_f32);
    } else {
      in_f32();
    }
  }

  /// The last panel may be narrower, and each width that can occur has its own microkernel.
  void attend(const QueryPanel& panel, const KeyBlockOperands& block) const {
    const Dim all_vectors = ceil_div(count_, lanes_);
    for (int vectors = 1; vectors <= vectors_; ++vectors) {
      const bool occurs = !all_vectors.is_constant() || all_vectors % vectors_ == vectors ||
                          (vectors == vectors_ && all_vectors.constant() >= vectors);
      builder_.branch(occurs ? loop::equal(panel.vectors, Dim(vectors)) : loop::boolean(false), [&] {
        compute_scores(panel, vectors, block);
        add_values(panel, block, exponentiate(panel, vectors, block));
      });
    }
  }

  /// Each tile passes over all the keys, so rows that lie far apart are first copied together: they would share few
  /// sets of L1, and lie on too many pages.
  View values_together(const RowsOfHead& values) const {
    constexpr std::int64_t kFarApart = 512;
    const View& given = values.rows;
    if (given.strides[1] != 1 || kernel_.typical(given.strides[0]) < kFarApart) return given;
    const std::int64_t pitch = round_up(width_, lanes_);
    const View copy{kernel_.scratch(block_length_ * pitch, values.worker), 0, {pitch, 1}};
    builder_.for_each("key", values.count, [&](const Dim& key) {
      for (std::int64_t column = 0; column < width_; column += lanes_) {
        builder_.store(copy.pointer, loop::ramp(copy.at({key, column}), 1, lanes_),
                       load_widened(kernel_, given, key, column, {lanes_, width_ - column}));
      }
    });
    return copy;
  }

  /// The rows of one head may lie far apart, where no CPU prefetches them by itself. The panels therefore take turns to
  /// prefetch the next block of long keys and values, or else all operands of the next head. Returns this panel's share
  /// as views of [row, column].
  std::vector<View> matrices_to_prefetch(const QueryPanel& panel) const {
    std::vector<const View*> all{&keys_, &values_};
    Shape index{panel.batch, panel.head, block_length_, 0};
    if (!has_long_keys_) {
      all.insert(all.end(), {&queries_, &kernel_.output()});
      const Condition is_last = Condition::at_most(access_.kv_heads(), panel.head + 1);
      index = {panel.batch + is_last.as_number(), select(is_last, 0, panel.head + 1), 0, 0};
    }
    const std::int64_t turns = std::clamp<std::int64_t>(ceil_div(kernel_.typical(count_), pitch_), 1, std::ssize(all));
    const Dim turn = builder_.let_index(panel.first / pitch_ % turns, "turn");
    std::vector<View> own;
    for (std::int64_t first = 0; first < std::ssize(all); first += turns) {
      PrimExpr pointer = keys_.address(index);
      Dim stride = 0;
      for (std::int64_t i = first; i < std::min(first + turns, std::ssize(all)); ++i) {
        if (all[i]->strides[3] != 1 || all[i]->pointer.type() != pointer.type()) continue;
        const Condition is_own = Condition::equal(turn, i - first);
        pointer = loop::select(loop::holds(is_own), all[i]->address(index), pointer);
        stride = select(is_own, all[i]->strides[2], stride);
      }
      own.push_back({builder_.let(pointer, "ahead"), 0, {builder_.let_index(stride, "stride"), 1}});
    }
    return own;
  }

  /// The rows from `memory` on as the right operand of a tile, which takes dot groups as i32.
  Panel as_panel(const PrimExpr& memory, std::int64_t vectors, const ProductFormat& format) const {
    return {format.dot_group() > 1 ? as_pointer(memory, ElementType::i32) : memory, pitch_, vectors * lanes_, true};
  }

  /// Multiplies the keys at `rows`, which are in `block`, by the panel's queries. Prefetching is spread
  /// over the depth, since a burst would stall the microkernel.
  void multiply_keys(Tile& tile, const std::vector<PrimExpr>& rows, const KeyBlockOperands& block, const Panel& queries,
                     const std::function<void(const Dim& row)>& prefetch) const {
    const Dim stride = block.keys.strides[1] * block.format.dot_group();
    const auto accumulate = [&](const Dim& first, std::int64_t count) {
      if (count == 0) return;
      std::vector<PrimExpr> starts = rows;
      for (PrimExpr& start : starts) start = loop::address(start, first * stride);
      tile.accumulate(starts, {{count}, {stride}}, queries.advanced(first), {});
    };
    const std::int64_t depth = depth_ / block.format.dot_group();
    const std::int64_t share = depth / height_;
    builder_.for_each("row", height_, [&](const Dim& row) {
      prefetch(row);
      accumulate(row * share, share);
    });
    accumulate(height_ * share, depth % height_);
  }

  /// Copies of the block's last key fill up the last tile, and leave the highest score as it is.
  void compute_scores(const QueryPanel& panel, int vectors, const KeyBlockOperands& block) const {
    const Dim& begin = block.begin;
    const Panel queries = as_panel(loop::address(panel.memory, Dim(block.key_words ? first_word_row() * pitch_ : 0)),
                                   vectors, block.format);
    const std::vector<View> ahead = matrices_to_prefetch(panel);
    builder_.for_each("tile", ceil_div(block.count, height_), [&](const Dim& number) {
      const Dim first = number * height_;
      Shape positions(height_);
      std::vector<PrimExpr> rows(height_);
      for (int row = 0; row < height_; ++row) {
        const Dim key = begin + first + row;
        positions[row] = length_ % height_ == 0 ? key : builder_.let_index(min(key, length_ - 1), "key");
        rows[row] = builder_.let(block.keys.address({positions[row] - begin, 0}), "key");
      }
      Tile tile(kernel_, height_, vectors * lanes_, block.format);
      multiply_keys(tile, rows, block, queries, [&](const Dim& row) {
        for (const View& matrix : ahead) {
          for (std::int64_t k = 0; k < depth_; k += kCacheLineBytes / 4)
            builder_.prefetch(matrix.address({begin + first + row, k}));
        }
      });
      std::vector<PrimExpr> highest(vectors);
      for (int vector = 0; vector < vectors; ++vector)
        highest[vector] = builder_.let(loop::load(panel.memory, place(highest_row(), vector)), "highest");
      tile.drain([&](int row, std::int64_t column, const PrimExpr& sums, const Lanes& /*lanes*/) {
        PrimExpr products = sums;
        if (block.key_words) {
          const PrimExpr of_query = loop::load(panel.memory, place(first_word_row() + depth_ / 2, column / lanes_));
          const PrimExpr of_key = loop::load(block.key_words->steps, positions[row] - begin);
          products = builder_.let(loop::cast(sums, ElementType::f32) * (of_query * of_key));
        }
        const Dim query = panel.first + column;
        const bool is_full = count_ % lanes_ == 0 || column / lanes_ + 1 < vectors;
        const Lanes lanes{lanes_, is_full ? lanes_ : count_ - query};
        const PrimExpr score = builder_.let(access_.modified(
            {panel.batch, panel.head, query + lanes.lane(), positions[row]}, lanes, products, matrices_));
        builder_.store(scores_, place(first + row, column / lanes_), score);
        // A NaN is passed over here, and spoils the total later.
        PrimExpr& most = highest[column / lanes_];
        most = builder_.let(loop::select(loop::less(most, score), score, most), "highest");
      });
      for (int vector = 0; vector < vectors; ++vector)
        builder_.store(panel.memory, place(highest_row(), vector), highest[vector]);
    });
  }

  /// Turns the scores into weights. Returns the factors of each vector.
  std::vector<SumFactors> exponentiate(const QueryPanel& panel, int vectors, const KeyBlockOperands& block) const {
    std::vector<PrimExpr> highest(vectors);
    std::vector<PrimExpr> totals(vectors);
    for (int vector = 0; vector < vectors; ++vector) {
      highest[vector] = builder_.let(loop::load(panel.memory, place(highest_row(), vector)), "highest");
      totals[vector] = builder_.mutable_variable(zeros(), "total");
    }
    const Weigh weigh = [&](const Dim& key, int vector) {
      const PrimExpr weight = softmax_weight(kernel_, loop::load(scores_, place(key, vector)) - highest[vector],
                                             block.value_words.has_value());
      builder_.assign(totals[vector], totals[vector] + weight);
      return access_.effective(weight);
    };
    std::vector<SumFactors> factors(vectors);
    if (block.value_words) {
      weigh_in_words(block, weigh, factors);
    } else if (block.format.dot_group() > 1) {
      pair_keys(block, vectors, -INFINITY, [&](const Dim& key, int vector) {
        const PrimExpr first = weigh(key, vector);
        return bf16_pairs(kernel_, first, weigh(key + 1, vector));
      });
    } else {
      builder_.for_each("key", block.count, [&](const Dim& key) {
        for (int vector = 0; vector < vectors; ++vector)
          builder_.store(scores_, place(key, vector), weigh(key, vector));
      });
    }
    for (int vector = 0; vector < vectors; ++vector)
      factors[vector].of_earlier = advance_softmax(panel, vector, highest[vector], totals[vector]);
    return factors;
  }

  /// In 16 bits the weights of two keys share a row. An odd last key is paired with one that holds `nothing`.
  void pair_keys(const KeyBlockOperands& block, int vectors, double nothing, const Weigh& pair_from) const {
    for (int vector = 0; vector < vectors; ++vector)
      builder_.store(scores_, place(block.count, vector), loop::real(nothing));
    builder_.for_each("row", ceil_div(block.count, 2), [&](const Dim& row) {
      for (int vector = 0; vector < vectors; ++vector)
        builder_.store(scores_, place(row, vector), pair_from(2 * row, vector));
    });
  }

  /// A weight times its value's step is rounded beside the query's largest such product in the block.
  void weigh_in_words(const KeyBlockOperands& block, const Weigh& weigh, std::span<SumFactors> factors) const {
    const auto vectors = static_cast<int>(factors.size());
    std::vector<PrimExpr> sizes(vectors);
    for (PrimExpr& size : sizes) size = builder_.mutable_variable(zeros(), "size");
    builder_.for_each("key", block.count, [&](const Dim& key) {
      const PrimExpr step = builder_.let(loop::load(block.value_words->steps, key), "step");
      for (int vector = 0; vector < vectors; ++vector) {
        const PrimExpr weight = builder_.let(weigh(key, vector) * step, "weight");
        builder_.assign(sizes[vector], greater_magnitudes(sizes[vector], weight));
        builder_.store(scores_, place(key, vector), weight);
      }
    });
    // With this code, a block's sums just fit 32 bits.
    const auto largest =
        static_cast<double>(std::min<std::int64_t>(INT32_MAX / (kLargestValueWord * block_length_), INT16_MAX));
    std::vector<PrimExpr> to_codes(vectors);
    for (int vector = 0; vector < vectors; ++vector) {
      to_codes[vector] = builder_.let(factor_to_code(sizes[vector], largest), "factor");
      factors[vector].of_block = builder_.let(sizes[vector] * loop::real(1 / largest), "step");
    }
    pair_keys(block, vectors, 0, [&](const Dim& key, int vector) {
      return word_pairs(loop::load(scores_, place(key, vector)), loop::load(scores_, place(key + 1, vector)),
                        to_codes[vector]);
    });
  }

  /// Adds the `total` of a block's weights, which are relative to `highest`. Returns the factor of the earlier sums.
  PrimExpr advance_softmax(const QueryPanel& panel, int vector, const PrimExpr& highest, const PrimExpr& total) const {
    const PrimExpr factor = softmax_weight(kernel_, loop::load(panel.memory, place(reference_row(), vector)) - highest);
    const PrimExpr where = place(total_row(), vector);
    builder_.store(panel.memory, place(reference_row(), vector), highest);
    builder_.store(panel.memory, where, loop::multiply_add(loop::load(panel.memory, where), factor, total));
    return builder_.let(access_.effective(factor), "factor");
  }

  void add_values(const QueryPanel& panel, const KeyBlockOperands& block,
                  const std::vector<SumFactors>& factors) const {
    const View& values = block.values;
    const int dot_group = block.format.dot_group();
    const std::int64_t columns = std::ssize(factors) * lanes_;
    // The microkernel unrolls a loop whose length it knows a factor of.
    constexpr std::int64_t kUnrolled = 4;
    const std::int64_t keys_at_once = dot_group * kUnrolled;
    const Dim unrolled = builder_.let_index(block.count / keys_at_once) * kUnrolled;
    builder_.for_each("tile", ceil_div(width_, height_), [&](const Dim& number) {
      with_tile_rows(builder_, number, width_, height_, [&](const Dim& first, int height) {
        Tile tile(kernel_, height, columns, block.format);
        const auto accumulate = [&](const Dim& key, const Dim& count) {
          const PrimExpr start = builder_.let(values.address({key, first}), "values");
          std::vector<PrimExpr> rows(height);
          for (int row = 0; row < height; ++row) rows[row] = loop::address(start, row * values.strides[1]);
          tile.accumulate(rows, {{count}, {values.strides[0]}},
                          as_panel(scores_, std::ssize(factors), block.format).advanced(key), {});
        };
        accumulate(0, unrolled);
        if (length_ % keys_at_once != 0 || block_length_ % keys_at_once != 0)
          accumulate(unrolled, builder_.let_index(ceil_div(block.count, dot_group) - unrolled));
        tile.drain([&](int row, std::int64_t column, const PrimExpr& sums, const Lanes& /*lanes*/) {
          const PrimExpr where = place(first_sum_row() + first + row, column / lanes_);
          const SumFactors& by = factors[column / lanes_];
          const PrimExpr added = block.value_words ? loop::cast(sums, ElementType::f32) * by.of_block *
                                                         loop::load(block.value_words->column_shares, first + row)
                                                   : sums;
          builder_.store(panel.memory, where,
                         loop::multiply_add(loop::load(panel.memory, where), by.of_earlier, added));
        });
      });
    });
  }

  /// Divides the sums, transposes them back, and hands them to the kernel's epilogue.
  void finish(const QueryPanel& panel) const {
    builder_.for_each("vector", panel.vectors, [&](const Dim& vector) {
      const auto row_of = [&](const Dim& row) { return loop::load(panel.memory, place(row, vector)); };
      const PrimExpr divisor = access_.divisor(panel.head, {0, length_}, row_of(highest_row()), row_of(total_row()));
      const PrimExpr reciprocal = builder_.let(loop::real(1) / divisor);
      const Dim first = panel.first + vector * lanes_;
      for_each_vector(builder_, width_, lanes_, [&](const Dim& column, const Lanes& lanes) {
        std::vector<PrimExpr> square(lanes_);
        for (int i = 0; i < lanes_; ++i) square[i] = builder_.let(row_of(first_sum_row() + column + i) * reciprocal);
        transpose_vectors(builder_, square);
        for (int i = 0; i < lanes_; ++i) {
          builder_.branch(count_ % lanes_ == 0 ? loop::boolean(true) : loop::less(first + i, count_), [&] {
            Evaluator(kernel_).finish_anchor({panel.batch, panel.head, first + i, column}, square[i], lanes);
          });
        }
      });
    });
  }

  const AttentionAccess& access_;
  const View& queries_;
  View keys_;
  View values_;
  ProductFormat format_;  ///< Of the queries in a panel's memory.
  bool tries_words_;
  AttentionAccess::CapturedViews matrices_;
  Dim count_;   ///< Of queries.
  Dim length_;  ///< Of keys.
  std::int64_t depth_;
  std::int64_t width_;
  int vectors_;  ///< Of a whole panel.
  int height_;   ///< Of the microkernel.
  std::int64_t pitch_;
  bool has_long_keys_;  ///< A head's keys and values outgrow the cache.
  std::int64_t block_length_ = 0;
  std::int64_t panels_in_task_ = 0;
  PrimExpr scores_;          ///< [key of the block, query of the panel]
  PrimExpr coarsest_query_;  ///< In words, the coarsest step among a task's queries.
};

}  // namespace

bool suits_query_panels(const AttentionAccess& access) {
  const Kernel& kernel = access.kernel();
  if (kernel.options().exact || !access.is_dense() || access.past_keys || access.begin || access.end ||
      access.gqa_group() != 1 || access.keys.dtype() != ElementType::f32 || access.values.dtype() != ElementType::f32)
    return false;
  if (!access.depth().is_constant() || !access.width().is_constant() || access.depth() == 0 ||
      access.most_keys() == 0 || provably_at_most(4 * access.queries.dim(2), 3L * kernel.lanes() - 1))
    return false;
  return suits_queries_in_lanes(access);
}

void attend_query_panels(const AttentionAccess& access, const View& queries) {
  QueryPanels(access, queries).generate();
}

}  // namespace planish::kernels
