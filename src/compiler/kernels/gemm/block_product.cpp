// A product with quantised weights. Each run of the activations is first rounded to 8 bits, with a scale of its own.
// A run of a panel is then unpacked once, and multiplied by that run of many rows.
#include <numeric>

#include "compiler/kernels/evaluator.h"
#include "compiler/kernels/gemm/block_layout.h"
#include "compiler/kernels/gemm/tile.h"
#include "compiler/kernels/generators.h"

namespace planish::kernels {
namespace {

using loop::Expr;

/// The rows that pass over an unpacked run. Their sums stay in L1, and their codes in L2.
constexpr std::int64_t kRowsInBand = 64;
/// One row waits for memory, which is fastest when it is read in several places, and asked for this early.
constexpr std::int64_t kWeightStreams = 2;
constexpr std::int64_t kPrefetchBytes = 1024;

constexpr int kLargestCode = 127;
/// Where pairs of products could overflow, two neighbouring codes are rounded so that they add up to no more than this.
constexpr int kLargestPair = 128;

Expr vector_at(const Dim& first, int lanes) { return loop::ramp(first, 1, lanes); }
Expr as_pointer(const Expr& pointer, DType dtype) { return loop::bit_cast(pointer, loop::Type::pointer_to(dtype)); }

class BlockProduct {
 public:
  BlockProduct(Kernel& kernel, graph::Value weights)
      : kernel_(kernel),
        builder_(kernel.builder()),
        target_(kernel.target()),
        layout_(kernel.options().packing_target(), weights),
        lanes_(kernel.lanes()),
        vectors_(static_cast<int>(layout_.width() / lanes_)),
        rows_(kernel.anchor()->inputs[0].dim(0)),
        runs_(layout_.blocks() * layout_.runs_in_block()),
        columns_(weights.dim(0).constant()),
        x_(kernel.operand(kernel.anchor()->inputs[0], Kernel::Need::contiguous_rows)),
        weights_(kernel.operand(layout_.packed(), Kernel::Need::dense)),
        holds_run_(kWordsInRun * vectors_ * 2 <= target_.vector_registers),
        height_(holds_run_ ? 2 : 8 / vectors_),
        record_words_(kWordsInRun + 1 + layout_.groups_in_run()),
        format_{DType::i8, multiplies_signed_bytes(kernel.options().packing_target()) ? DType::i8 : DType::u8,
                DType::i32, 2 * kLargestCode * layout_.largest_level()},
        bounds_pairs_(Multiplier(target_, format_).splits_pairs()) {
    if (bounds_pairs_) format_.largest_pair = kLargestPair * layout_.largest_level();
  }

  std::string generate() {
    const Dim padded = round_up(rows_, height_);
    // Rows of one run lie together, but a lone row's runs do.
    band_rows_ = builder_.let_index(min(min(padded, kRowsInBand), 1 + (rows_ - 1) * kRowsInBand), "band_rows");
    records_ = kernel_.scratch(graph::TensorType{
        DType::i32, {ceil_div(rows_, kRowsInBand) * min(padded, kRowsInBand) * runs_ * record_words_}});
    round_rows(min(padded, 1 + (rows_ - 1) * kRowsInBand));
    builder_.branch(loop::equal(rows_, Dim(1)), [&] { multiply_one_row(); }, [&] { multiply_bands(padded); });
    return fmt::format("{} by 8 bits, {}x{}", name_of(layout_.form().dtype), height_, layout_.width());
  }

 private:
  /// A run of one row: its codes, its scale, and for each group the sum of its elements, times -zero if there is one.
  struct Record {
    Expr words;
    Dim start;

    Expr scale() const { return loop::load(as_pointer(words, DType::f32), start + kWordsInRun); }
    Expr sum(int group) const { return loop::load(as_pointer(words, DType::f32), start + kWordsInRun + 1 + group); }
  };

  /// How to get a vector of an unpacked run.
  struct Run {
    std::function<Expr(int vector, int word)> word;
    std::function<Unpacker::Factors(int vector, int group)> factors;
    int interleave = 1;  ///< Of the words, as the microkernel's instruction wants them.
  };

  Dim record_start(const Dim& band, const Dim& run, const Dim& row) const {
    return ((band * runs_ + run) * band_rows_ + row) * record_words_;
  }

  void round_run(const Expr& elements, const Expr& record) {
    const Expr values = builder_.let(loop::load(elements, vector_at(0, kRunLength)));
    Expr reach = loop::abs(values);
    if (bounds_pairs_) {
      // Rounding may add one to a pair.
      const Expr pairs = loop::abs(values + loop::swap_pairs(values));
      reach = loop::select(loop::less(reach, pairs), pairs, reach);
    }
    // As integers, magnitudes keep their order and NaN is the greatest.
    const Expr largest = builder_.let(
        loop::bit_cast(loop::horizontal_max(loop::bit_cast(reach, {DType::i32, kRunLength})), {DType::f32}));
    // A run too small for its inverse to be finite counts as zero.
    const Expr inverse =
        loop::select(loop::less(loop::real(0x1p-120), largest), loop::real(kLargestCode) / largest, loop::real(0));
    const Expr scale = builder_.let(largest * loop::real(1.0 / kLargestCode));
    // This sum has the rounded integer in its lowest bits.
    const Expr codes =
        loop::bit_cast(loop::multiply_add(values, inverse, loop::real(0x1.8p23)), {DType::i32, kRunLength});
    const Expr bytes = as_pointer(record, DType::i8);
    builder_.store(bytes, vector_at(0, kRunLength), loop::cast(codes, DType::i8));
    const Expr floats = as_pointer(record, DType::f32);
    builder_.store(floats, Dim(kWordsInRun), scale);
    const int length = layout_.form().group;
    for (int group = 0; has_sums() && group < layout_.groups_in_run(); ++group) {
      const Expr stored = loop::load(bytes, vector_at(std::int64_t{group} * length, length));
      const Expr sum = loop::cast(loop::horizontal_add(loop::cast(stored, DType::i16)), DType::f32);
      builder_.store(floats, Dim(kWordsInRun + 1 + group),
                     sum * loop::real(layout_.form().has_offset ? 1 : -layout_.zero()) * scale);
    }
  }

  bool has_sums() const { return layout_.form().has_offset || layout_.zero() != 0; }

  /// Rows beyond the last repeat it.
  void round_rows(const Dim& count) {
    constexpr std::int64_t kRunCycles = 30;
    const std::int64_t share = round_up(ceil_div(kTaskCycles, runs_ * kRunCycles), 8);
    builder_.for_threads("task", ceil_div(count, share), [&](const Dim& task, const Dim& /*worker*/) {
      builder_.for_range("row", task * share, min((task + 1) * share, count), [&](const Dim& row) {
        const Expr elements = builder_.let(x_.address({min(row, rows_ - 1), 0}));
        const Expr first = builder_.let(loop::address(records_, record_start(row / kRowsInBand, 0, row % kRowsInBand)));
        builder_.for_each("run", runs_, [&](const Dim& run) {
          round_run(loop::address(elements, run * kRunLength),
                    builder_.let(loop::address(first, record_start(0, run, 0))));
        });
      });
    });
  }

  /// For each record and vector in turn, the sums of a group's products.
  std::vector<Expr> integer_sums(const Run& run, const std::vector<Record>& records, int group) {
    const int words = layout_.form().group / kWordLength;
    ProductFormat format = format_;
    format.interleave = run.interleave;
    Tile tile(builder_, target_, static_cast<int>(records.size()), layout_.width(), format);
    std::vector<Expr> codes(records.size());
    std::ranges::transform(records, codes.begin(),
                           [](const Record& row) { return loop::address(row.words, row.start); });
    for (int word = group * words; word < (group + 1) * words; word += run.interleave) {
      if (records.size() > 1) builder_.fence();
      std::vector<Expr> levels(static_cast<std::size_t>(vectors_) * run.interleave);
      for (int i = 0; i < std::ssize(levels); ++i) levels[i] = run.word(i / run.interleave, word + i % run.interleave);
      tile.step(codes, word, levels);
    }
    std::vector<Expr> sums;
    tile.drain([&](int, std::int64_t, const Expr& values, const Lanes&) { sums.push_back(values); });
    return sums;
  }

  using Update = std::function<void(std::size_t row, int vector, const std::function<Expr(const Expr&)>& add)>;

  void multiply_run(const Run& run, const std::vector<Record>& records, const Update& update) {
    for (int group = 0; group < layout_.groups_in_run(); ++group) {
      const std::vector<Expr> sums = integer_sums(run, records, group);
      std::vector<Unpacker::Factors> factors(vectors_);
      for (int vector = 0; vector < vectors_; ++vector) factors[vector] = run.factors(vector, group);
      for (std::size_t row = 0; row < records.size(); ++row) {
        const Expr scale = builder_.let(loop::splat(records[row].scale(), lanes_));
        const Expr sum = has_sums() ? builder_.let(loop::splat(records[row].sum(group), lanes_)) : Expr();
        for (int vector = 0; vector < vectors_; ++vector) {
          const Expr products = loop::cast(sums[row * vectors_ + vector], DType::f32);
          const Unpacker::Factors& by = factors[vector];
          update(row, vector, [&](const Expr& total) {
            if (by.offset)
              return loop::multiply_add(products * scale, by.scale, loop::multiply_add(sum, by.offset, total));
            return loop::multiply_add(sum ? loop::multiply_add(products, scale, sum) : products * scale, by.scale,
                                      total);
          });
        }
      }
    }
  }

  /// Calls `body` for each run of each of the panels that start at `starts`.
  void for_each_run(const std::vector<Expr>& starts,
                    const std::function<void(std::size_t panel, const Dim& number, const Run&)>& body) {
    builder_.for_each("block", layout_.blocks(), [&](const Dim& block) {
      std::vector<Expr> blocks;
      std::vector<Unpacker> unpackers;
      for (const Expr& start : starts) {
        blocks.push_back(builder_.let(loop::address(start, block * layout_.block_bytes()), "block"));
        for (int vector = 0; vector < vectors_; ++vector)
          unpackers.emplace_back(kernel_, layout_, blocks.back(), vector * lanes_, lanes_);
      }
      const std::int64_t pace = ceil_div(layout_.block_bytes(), layout_.runs_in_block());
      builder_.for_each("run", layout_.runs_in_block(), [&](const Dim& run) {
        for (std::size_t panel = 0; panel < starts.size(); ++panel) {
          for (std::int64_t byte = 0; byte < pace; byte += kCacheLineBytes)
            builder_.prefetch(loop::address(blocks[panel], run * pace + byte + kPrefetchBytes));
          const Unpacker* own = &unpackers[panel * vectors_];
          body(panel, block * layout_.runs_in_block() + run,
               {[&](int vector, int word) { return own[vector].word(run, word); },
                [&](int vector, int group) { return own[vector].factors(run, group); }});
        }
      });
    });
  }

  Expr panel_start(const Dim& panel) { return builder_.let(weights_.address({panel, 0}), "panel"); }

  void finish(const Dim& row, const Dim& first_column, const Expr& totals) {
    const Dim column = builder_.let_index(first_column, "column");
    const auto store = [&](const Dim& active) {
      Evaluator(kernel_, builder_).finish_anchor({row, column}, totals, {lanes_, active});
    };
    if (columns_ % layout_.width() == 0) {
      store(lanes_);
    } else {
      builder_.branch(loop::less(column, Dim(columns_)),
                      [&] { store(columns_ % lanes_ == 0 ? lanes_ : columns_ - column); });
    }
  }

  void multiply_one_row() {
    // Long streams, since each one's start is not prefetched, but enough tasks for threads to even out.
    constexpr std::int64_t kFewestTasks = 12;
    constexpr std::int64_t kTaskBytes = 256 << 10;
    const std::int64_t panels = layout_.panels();
    const std::int64_t streams = std::gcd(panels, kWeightStreams);
    const std::int64_t length = panels / streams;
    const std::int64_t share =
        std::max<std::int64_t>(std::min(kTaskBytes / (streams * layout_.panel_bytes()), length / kFewestTasks), 1);
    builder_.for_threads("task", ceil_div(length, share), [&](const Dim& task, const Dim& /*worker*/) {
      builder_.for_range("panel", task * share, min((task + 1) * share, length), [&](const Dim& first) {
        std::vector<Expr> starts;
        std::vector<Expr> totals;
        for (std::int64_t stream = 0; stream < streams; ++stream) {
          starts.push_back(panel_start(first + stream * length));
          for (int vector = 0; vector < vectors_; ++vector)
            totals.push_back(builder_.mutable_variable(loop::literal({DType::f32, lanes_}, 0), "total"));
        }
        for_each_run(starts, [&](std::size_t stream, const Dim& number, const Run& run) {
          builder_.fence();
          multiply_run(run, {{records_, number * record_words_}}, [&](std::size_t, int vector, const auto& add) {
            const Expr& total = totals[stream * vectors_ + vector];
            builder_.assign(total, add(total));
          });
        });
        for (int i = 0; i < std::ssize(totals); ++i)
          finish(0, (first + i / vectors_ * length) * layout_.width() + i % vectors_ * lanes_, totals[i]);
      });
    });
  }

  /// Unpacks all of `run` now: into registers if there are enough, and otherwise into `memory`.
  Run held(const Run& run, const Expr& memory) {
    std::int64_t used = 0;
    const auto hold = [&](const Expr& value) {
      if (holds_run_ || !value) return value;
      const Expr pointer = as_pointer(memory, value.type().element);
      const Expr place = vector_at(used++ * lanes_, lanes_);
      builder_.store(pointer, place, value);
      return loop::load(pointer, place);
    };
    const int interleave = fastest_interleave(target_, format_, height_, layout_.form().group / kWordLength);
    std::vector<std::vector<Expr>> words(vectors_);
    std::vector<std::vector<Unpacker::Factors>> factors(vectors_);
    for (int vector = 0; vector < vectors_; ++vector) {
      for (int word = 0; word < kWordsInRun; word += interleave) {
        std::vector<Expr> neighbours(interleave);
        for (int i = 0; i < interleave; ++i) neighbours[i] = run.word(vector, word + i);
        for (const Expr& levels : interleaved(neighbours)) words[vector].push_back(hold(builder_.let(levels)));
      }
      for (int group = 0; group < layout_.groups_in_run(); ++group) {
        const Unpacker::Factors each = run.factors(vector, group);
        factors[vector].push_back({hold(each.scale), hold(each.offset)});
      }
    }
    const auto once = [this](const Expr& value) { return value ? builder_.let(value) : value; };
    return {[=](int vector, int word) { return once(words[vector][word]); },
            [=](int vector, int group) {
              return Unpacker::Factors{once(factors[vector][group].scale), once(factors[vector][group].offset)};
            },
            interleave};
  }

  void multiply_bands(const Dim& padded) {
    const std::int64_t width = layout_.width();
    const std::int64_t panels = layout_.panels();
    builder_.for_threads("task", ceil_div(rows_, kRowsInBand) * panels, [&](const Dim& task, const Dim& worker) {
      const Dim band = builder_.let_index(task / panels, "band");
      const Dim panel = builder_.let_index(task % panels, "panel");
      const Dim tiles = builder_.let_index(min(padded - band * kRowsInBand, kRowsInBand) / height_, "tiles");
      const Expr totals = kernel_.scratch(kRowsInBand * width, worker);
      const Expr unpacked = kernel_.scratch((kWordsInRun + 2 * layout_.groups_in_run()) * width, worker);
      builder_.for_each("vector", tiles * height_ * vectors_, [&](const Dim& vector) {
        builder_.store(totals, vector_at(vector * lanes_, lanes_), loop::real(0));
      });
      for_each_run({panel_start(panel)}, [&](std::size_t, const Dim& number, const Run& packed) {
        const Run run = held(packed, unpacked);
        const Expr first = builder_.let(loop::address(records_, record_start(band, number, 0)), "records");
        builder_.for_each("tile", tiles, [&](const Dim& tile) {
          std::vector<Record> records;
          records.reserve(height_);
          for (std::int64_t row = 0; row < height_; ++row)
            records.push_back({first, (tile * height_ + row) * record_words_});
          multiply_run(run, records, [&](std::size_t row, int vector, const auto& add) {
            const Dim start = (tile * height_ + static_cast<std::int64_t>(row)) * width + vector * lanes_;
            builder_.store(totals, vector_at(start, lanes_), add(loop::load(totals, vector_at(start, lanes_))));
          });
        });
      });
      builder_.for_each("row", min(rows_ - band * kRowsInBand, kRowsInBand), [&](const Dim& row) {
        for (int vector = 0; vector < vectors_; ++vector) {
          finish(band * kRowsInBand + row, panel * width + vector * lanes_,
                 builder_.let(loop::load(totals, vector_at(row * width + vector * lanes_, lanes_))));
        }
      });
    });
  }

  Kernel& kernel_;
  loop::Builder& builder_;
  const Target& target_;
  BlockLayout layout_;
  int lanes_;
  int vectors_;
  Dim rows_;
  std::int64_t runs_;
  std::int64_t columns_;
  View x_;
  View weights_;
  bool holds_run_;  ///< In registers.
  std::int64_t height_;
  std::int64_t record_words_;
  ProductFormat format_;  ///< Codes on the left, levels on the right.
  bool bounds_pairs_;
  Dim band_rows_;
  Expr records_;
};

}  // namespace

std::string generate_block_product(Kernel& kernel, graph::Value weights) {
  return BlockProduct(kernel, weights).generate();
}

}  // namespace planish::kernels
