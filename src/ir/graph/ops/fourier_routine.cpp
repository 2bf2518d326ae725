// The Fourier primitive on a CPU. All sizes may be unknown until the run, so one kernel serves every length.
//
// A thread gathers lines into its work area, transforms them there, and scatters the bins. A transform that is too long
// for the cache, or that has too few neighbours to fill the lanes, is taken as a matrix [first, second], as in Bailey's
// four-step algorithm: one sweep transforms the columns and multiplies by roots of unity, and a second transforms the
// rows.
#include "ir/graph/ops/fourier_lines.h"

namespace planish::ops::fourier_loops {
namespace {

/// The lines that a thread has in its lanes: number `column` of those that make up the signal [outer, :, inner].
struct Batch {
  PrimExpr outer;
  PrimExpr column;
  PrimExpr inner;
  PrimExpr work;
  LineMover mover;
};

/// A sweep over all points. The first reads the signal, and the last writes the result.
///
/// If a single sweep has a real signal or a real result, and an even length, it is folded: the real points are taken in
/// pairs as complex ones, which halves the work.
class Sweep {
 public:
  /// `between` holds [outer, second, first, inner] from one sweep to the next.
  Sweep(graph::RoutineBuilder& builder, const Access& access, const Dim& number, PrimExpr between)
      : builder_(builder),
        access_(access),
        transform_(access.transform),
        between_(std::move(between)),
        has_real_result_(transform_.options.is_half_given),
        has_real_signal_(transform_.has_real_signal() && !has_real_result_),
        is_first_(builder.let(loop::equal(number, Dim(0)))),
        is_last_(builder.let(loop::equal(number, transform_.is_split()))),
        length_(of_this_sweep(transform_.first, transform_.second)),
        columns_(of_this_sweep(transform_.second, transform_.first)),
        folds_(has_real_result_ || has_real_signal_
                   ? builder.let_index(select(Condition::equal(transform_.is_split() + transform_.first % 2, 0), 1, 0))
                   : 0),
        roots_(builder.let(loop::address(
            access.roots, loop::select(is_first_, 2 * transform_.roots_of_first(), 2 * transform_.roots_of_second())))),
        passes_(builder, length_ / (folds_ + 1), roots_, folds_ + 1) {}

  /// `longest` is the longer sweep's length, in the graph's own sizes.
  void run(const Dim& longest) const {
    // A task has about this many points in each lane, so that short lines do not wait for the thread pool.
    constexpr std::int64_t kTaskPoints = 16384;
    const Dim inner = positive_index(builder_, max(inner_size(), 1));
    const Dim lines = builder_.let_index(transform_.signal.shape[0] * columns_ * inner_size());
    const Dim batches = builder_.let_index(ceil_div(lines, kLanes));
    const Dim per_task = positive_index(builder_, kTaskPoints / length_ + 1);
    builder_.for_threads("task", ceil_div(batches, per_task), [&](const Dim& task, const Dim& worker) {
      const PrimExpr work = builder_.scratch(transform_.part_type(), 4 * kLanes * longest, worker);
      const PrimExpr starts = builder_.scratch(ElementType::i64, kLanes, worker);
      builder_.for_range("batch", task * per_task, min((task + 1) * per_task, batches), [&](const Dim& number) {
        // Lanes beyond the last line repeat it, and store the same numbers in the same places.
        const PrimExpr line = builder_.let(loop::minimum(loop::ramp(number * kLanes, 1, kLanes), lines - 1));
        const PrimExpr row = builder_.let(line / inner);
        const PrimExpr outer = builder_.let(row / columns_);
        transform_batch({outer,
                         builder_.let(row - outer * columns_),
                         builder_.let(line - row * inner),
                         work,
                         {builder_, starts, builder_.let(loop::less(number * kLanes + kLanes - 1, lines))}});
      });
    });
  }

 private:
  Dim of_this_sweep(const Dim& first, const Dim& second) const {
    return transform_.second == 1 ? first : positive_index(builder_, loop::select(is_first_, first, second));
  }
  const Dim& inner_size() const { return transform_.signal.shape[2]; }
  PrimExpr is_folded() const { return loop::holds(Condition::less(0, folds_)); }

  /// The steps go back and forth between the halves of the work area. This is the half that step `number` reads.
  Lines stage(const Batch& batch, const Dim& number) const {
    return {access_, builder_.let(loop::address(batch.work, number % 2 * 2 * kLanes * length_))};
  }

  /// The batch's lines as columns of a tensor [outer, extent, inner].
  LineLayout columns_of(const Batch& batch, const Dim& extent) const {
    return {(batch.outer * extent + batch.column) * inner_size() + batch.inner, columns_ * inner_size(), batch.column,
            columns_};
  }

  void transform_batch(const Batch& batch) const {
    builder_.branch(is_first_, [&] { read_signal(batch); }, [&] { read_between(batch); });
    const Dim before = has_real_result_ ? folds_ : 0;
    if (has_real_result_) builder_.branch(is_folded(), [&] { fold_bins(stage(batch, 0), stage(batch, 1)); });
    passes_.run(access_, [&](const Dim& pass) { return stage(batch, before + pass); });
    const Dim done = passes_.count();
    if (has_real_signal_)
      builder_.branch(is_folded(), [&] { unfold_bins(stage(batch, done), stage(batch, done + 1)); });
    const Lines bins = stage(batch, done + folds_);
    builder_.branch(
        is_last_, [&] { write_result(batch, bins); },
        [&] { write_between(batch, bins, stage(batch, done + folds_ + 1)); });
  }

  void read_signal(const Batch& batch) const {
    const Lines to = stage(batch, 0);
    const Dim count = builder_.let_index(ceil_div(transform_.points_read(), columns_));
    const auto read = [&](const SignalPoint& point) {
      const ComplexExpr z = access_.read_signal(point);
      return has_real_signal_ ? ComplexExpr{z.real} : z;
    };
    batch.mover.gather(access_.signal, columns_of(batch, transform_.signal.shape[1]), count, read,
                       [&](const Dim& i, const ComplexExpr& z) {
                         has_real_signal_ ? to.write_part(i * (2 - folds_), z.real) : to.write(i, z);
                       });
    // The points that the signal lacks are zero, and so are the imaginary parts of a real one that is not folded.
    const Dim parts = has_real_signal_ ? 2 - folds_ : 2;
    const Dim end = has_real_result_ ? select(Condition::less(0, folds_), length_ + 2, 2 * length_) : parts * length_;
    builder_.for_range("part", parts * count, end, [&](const Dim& i) { to.write_part(i, number(0)); });
    if (has_real_signal_)
      builder_.for_each("point", count * (1 - folds_), [&](const Dim& i) { to.write_part(2 * i + 1, number(0)); });
  }

  void write_result(const Batch& batch, const Lines& from) const {
    const Dim count = builder_.let_index(min(length_, ceil_div(transform_.options.bins, columns_)));
    batch.mover.scatter(
        access_.result, columns_of(batch, transform_.options.bins), count,
        [&](const Dim& i) { return has_real_result_ ? ComplexExpr{from.read_part(i * (2 - folds_))} : from.read(i); },
        [&](const SignalPoint& point, const ComplexExpr& z) { access_.write_result(point, z); });
  }

  void read_between(const Batch& batch) const {
    const Lines to = stage(batch, 0);
    LineLayout layout = columns_of(batch, transform_.length());
    // This is the same stride, but known not to be 1, which leaves out the code for that case.
    layout.stride = max(layout.stride, 2);
    batch.mover.gather(
        between_, layout, length_, [&](const SignalPoint& point) { return access_.load(between_, point.index); },
        [&](const Dim& i, const ComplexExpr& z) { to.write(i, z); });
  }

  /// Stores column j as row j, with bin k multiplied by the root of unity to the power j * k.
  void write_between(const Batch& batch, const Lines& from, const Lines& spare) const {
    // Looking up a root for each lane is slow, so a block of bins multiplies one by those of the first block.
    constexpr std::int64_t kBlock = 16;
    const auto root_for = [&](const Dim& bin) { return access_.root(batch.column * bin); };
    builder_.for_each("bin", min(length_, kBlock), [&](const Dim& bin) { spare.write(bin, root_for(bin)); });
    builder_.for_each("block", ceil_div(length_, kBlock), [&](const Dim& block) {
      const ComplexExpr root = root_for(block * kBlock);
      builder_.for_each("bin", min(length_ - block * kBlock, kBlock), [&](const Dim& bin) {
        const ComplexExpr twiddle = access_.let(root * spare.read(bin));
        from.write(block * kBlock + bin, from.read(block * kBlock + bin) * twiddle);
      });
    });
    const PrimExpr start = (batch.outer * transform_.length() + batch.column * length_) * inner_size() + batch.inner;
    batch.mover.scatter(
        between_, {start, inner_size(), Dim(0), 1}, length_, [&](const Dim& i) { return from.read(i); },
        [&](const SignalPoint& point, const ComplexExpr& z) { access_.store(between_, point.index, z); });
  }

  PrimExpr number(double value) const { return loop::literal({transform_.part_type(), kLanes}, value); }

  /// Bin k of the even points and bin k of the odd ones are half the sum and half the difference of `z` and the
  /// conjugate of `mirror`. Returns the first, and the second times -i and the root of unity to the power k.
  std::pair<ComplexExpr, ComplexExpr> even_and_odd(const ComplexExpr& z, const ComplexExpr& mirror, const Dim& k,
                                                   const PrimExpr& half) const {
    const ComplexExpr a = access_.let({z.real * half, z.imaginary * half});
    const ComplexExpr b = access_.let({mirror.real * half, -(mirror.imaginary * half)});
    const ComplexExpr difference = access_.let(a - b);
    return {access_.let(a + b), access_.let(times_minus_i(difference * access_.load(roots_, k)))};
  }

  /// Turns the first half of a real result's spectrum into the spectrum of its pairs.
  void fold_bins(const Lines& from, const Lines& to) const {
    builder_.for_each("bin", length_ / 2, [&](const Dim& k) {
      // Reading the signal has doubled all bins but the first and the last.
      const PrimExpr half = builder_.let(loop::select(loop::equal(k, Dim(0)), number(1), number(0.5)));
      const ComplexExpr z = from.read(k);
      const auto [even, odd] = even_and_odd(z, from.read(length_ / 2 - k), k, half);
      to.write(k, even - odd);
    });
  }

  /// Turns the spectrum of a real signal's pairs into the signal's own.
  void unfold_bins(const Lines& from, const Lines& to) const {
    const Dim pairs = builder_.let_index(length_ / 2);
    builder_.for_each("bin", pairs, [&](const Dim& k) {
      const ComplexExpr z = from.read(k);
      const auto [even, odd] = even_and_odd(z, from.read(select(Condition::less(0, k), pairs - k, 0)), k, number(0.5));
      to.write(k, even + odd);
      to.write(k + pairs, even - odd);
    });
  }

  graph::RoutineBuilder& builder_;
  const Access& access_;
  const Transform& transform_;
  PrimExpr between_;
  bool has_real_result_;
  bool has_real_signal_;
  PrimExpr is_first_;
  PrimExpr is_last_;
  Dim length_;      ///< Of a line.
  Dim columns_;     ///< The lines that one signal is split into.
  Dim folds_;       ///< 1 if the sweep is folded, and otherwise 0.
  PrimExpr roots_;  ///< All those of the line's length.
  StockhamPasses passes_;
};

}  // namespace

graph::Value add_transform(const Transform& transform, graph::Value signal, graph::Value roots, graph::Value scale) {
  graph::RoutineBuilder builder(signal.graph(), "Stockham", transform.result());
  // A free length's factors have long formulas, which each index would otherwise repeat.
  Transform named = transform;
  named.first = builder.let_index(transform.first, "first");
  named.second = builder.let_index(transform.second, "second");
  named.signal.shape[1] = builder.let_index(signal.dim(1), "given");
  named.options.bins = builder.let_index(transform.options.bins, "bins");
  const Access access{builder,         named, builder.input(signal), builder.input(roots), builder.input(scale),
                      builder.result()};
  const Dim longest = max(transform.first, transform.second);
  const Dim points = transform.is_split() * signal.dim(0) * transform.length() * signal.dim(2);
  const PrimExpr between = transform.part_type() == ElementType::f32 ? builder.scratch(ElementType::c64, points)
                                                                     : builder.scratch(ElementType::f64, 2 * points);
  builder.for_each("sweep", named.is_split() + 1,
                   [&](const Dim& number) { Sweep(builder, access, number, between).run(longest); });
  return builder.add_node(&kFourier, transform.attributes());
}

}  // namespace planish::ops::fourier_loops
