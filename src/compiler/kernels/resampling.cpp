// Resampling along the rows of an image, without gathers.
//
// A thread takes as many rows of the result as a vector has lanes. It blends the input's rows for each of them and
// transposes the outcome, so that a column becomes one vector. Blending columns is then the same work as blending rows
// was, for any scale and any number of taps, and a second transposition gives the result's rows.
#include "compiler/kernels/resampling.h"

#include "compiler/kernels/evaluator.h"
#include "compiler/kernels/generators.h"
#include "compiler/kernels/transposition.h"
#include "compiler/kernels/vector_instructions.h"
#include "ir/graph/resample.h"

namespace planish::kernels {
namespace {

using graph::Value;
using loop::PrimExpr;
using ops::ResampleTaps;

/// Many rows are read at once, so prefetching each needs only a short lead.
constexpr std::int64_t kAheadBytes = 4 * kCacheLineBytes;

/// The taps of as many outputs as a vector has lanes. Both tables are [taps, lanes].
struct BlendTable {
  BlendTable from(const Dim& entry) const {
    return {loop::address(offsets, entry), weights ? loop::address(weights, entry) : PrimExpr(), taps};
  }

  PrimExpr offsets;
  PrimExpr weights;  ///< Missing if the one tap is only copied.
  Dim taps;
};

/// The windows of a copy that stretches its rows. Each vector of a row permutes a window of as many elements.
struct ColumnWindows {
  PrimExpr suffice;  ///< The condition that every vector has such a window.
  PrimExpr starts;
  PrimExpr lanes;
};

/// The operand is seen as [planes, height, width, channels], and a row is a width of channels. If only one axis is
/// resampled, the height is 1.
class ResamplingWriter : KernelWriter {
 public:
  explicit ResamplingWriter(Kernel& kernel)
      : KernelWriter(kernel),
        x_(kernel.anchor()->inputs[0]),
        y_(kernel.anchor()->output()),
        axes_(ResampleTaps::of(*kernel.anchor())),
        across_(axes_.back()),
        down_(axes_.size() > 1 ? &axes_.front() : nullptr),
        rows_(builder_.let_index(product(y_.shape(), 0, across_.axis), "rows")),
        read_length_(builder_.let_index(product(x_.shape(), across_.axis), "length")),
        length_(builder_.let_index(product(y_.shape(), across_.axis), "length")) {
    if (size_of(y_.dtype()) > 4) lanes_ /= 2;
  }

  void write() {
    const View view = kernel_.operand(x_, Kernel::Need::dense);
    const PrimExpr source = builder_.let(loop::address(view.pointer, view.offset));
    builder_.branch(loop::less(Dim(0), rows_ * length_), [&] {
      const BlendTable columns = column_table();
      const ColumnWindows windows = column_windows(columns);
      const Dim groups = ceil_div(rows_, lanes_);
      const std::int64_t per_task = ceil_div(kTaskCycles, 4 * kernel_.typical(row_length(x_) + row_length(y_)));
      for_each_in_tasks(builder_, groups, per_task, [&](const Dim& group, const Dim& worker) {
        const Dim first_row = builder_.let_index(group * lanes_, "first");
        const PrimExpr transposed = kernel_.scratch(round_up(row_length(x_), lanes_) * lanes_, worker, y_.dtype());
        const PrimExpr staged = kernel_.scratch(pitch(row_length(y_)) * lanes_, worker, y_.dtype());
        const BlendTable rows = row_table(first_row, worker);
        const auto stage_rows = [&] {
          builder_.branch(
              is_sparse_copy(), [&] { pick_elements(source, rows, columns, staged); },
              [&] {
                blend_rows(source, rows, transposed);
                blend_columns(transposed, columns, staged, first_row);
              });
          store_rows(
              first_row, [&](const Dim& row) { return loop::address(staged, row * pitch(length_)); },
              [](const PrimExpr& start, const Dim& first, const Lanes& lanes) {
                return loop::load(start, loop::ramp(first, 1, lanes.width), lanes.mask());
              });
        };
        builder_.branch(windows.suffice, [&] { stretch_rows(source, rows, windows, first_row); }, stage_rows);
      });
    });
  }

 private:
  Dim row_length(Value image) const { return product(image.shape(), across_.axis); }
  /// An odd number of vectors, so that the rows do not share a set of the cache.
  Dim pitch(const Dim& length) const { return round_up(length, 2 * lanes_) + lanes_; }

  BlendTable new_table(const ResampleTaps* axis, const Dim& vectors, const Dim& worker) const {
    const Dim taps = axis ? axis->count : 1;
    const Dim entries = vectors * taps * lanes_;
    return {kernel_.scratch(entries, worker, ElementType::i64),
            axis && axis->weights ? kernel_.scratch(entries, worker, y_.dtype()) : PrimExpr(), taps};
  }

  /// Fills one lane of `table` with the taps of `output`. Position i of the axis is at `start + i * stride`.
  void fill_lane(const BlendTable& table, const Dim& lane, const ResampleTaps& axis, const Dim& output,
                 const Dim& start, const Dim& stride) const {
    builder_.for_each("tap", axis.count, [&](const Dim& tap) {
      Evaluator evaluator(kernel_);
      const Shape entry = axis.entry(tap, output);
      const Dim position = evaluator.read_position(axis.positions, entry, x_.dim(axis.axis));
      builder_.store(table.offsets, tap * lanes_ + lane, start + position * stride);
      if (table.weights) builder_.store(table.weights, tap * lanes_ + lane, evaluator.read(axis.weights, entry));
    });
  }

  /// A table for each vector of a row. Lanes beyond the row repeat its last element.
  BlendTable column_table() const {
    const Dim channels = product(y_.shape(), across_.axis + 1);
    const BlendTable table = new_table(&across_, ceil_div(row_length(y_), lanes_), 0);
    builder_.for_each("column", round_up(length_, lanes_), [&](const Dim& column) {
      const Dim own = builder_.let_index(min(column, length_ - 1));
      fill_lane(table.from(column / lanes_ * lanes_ * table.taps), column % lanes_, across_,
                builder_.let_index(own / channels), builder_.let_index(own % channels * lanes_), channels * lanes_);
    });
    return table;
  }

  ColumnWindows column_windows(const BlendTable& columns) const {
    if (across_.weights || (down_ && down_->weights) || x_.dtype() != y_.dtype() ||
        !permutes_lanes(kernel_.target(), y_.dtype()))
      return {loop::boolean(false)};
    const Dim vectors = ceil_div(row_length(y_), lanes_);
    const PrimExpr starts = kernel_.scratch(vectors, 0, ElementType::i64);
    const PrimExpr lanes = kernel_.scratch(vectors * lanes_, 0, ElementType::i32);
    const PrimExpr suffice = builder_.mutable_variable(loop::less(Dim(lanes_ - 1), read_length_), "suffice");
    builder_.for_each("vector", vectors, [&](const Dim& vector) {
      const PrimExpr place = loop::ramp(vector * lanes_, 1, lanes_);
      const PrimExpr positions = builder_.let(loop::load(columns.offsets, place) / Dim(lanes_));
      // A window ends with the row at the latest, so it needs no mask.
      const PrimExpr start = builder_.let(loop::minimum(-loop::horizontal_max(-positions), read_length_ - lanes_));
      builder_.store(starts, vector, start);
      builder_.store(lanes, place, loop::cast(positions - start, ElementType::i32));
      builder_.assign(suffice, suffice & loop::less(loop::horizontal_max(positions) - start, Dim(lanes_)));
    });
    return {builder_.let(suffice), starts, lanes};
  }

  void stretch_rows(const PrimExpr& source, const BlendTable& rows, const ColumnWindows& windows,
                    const Dim& first_row) const {
    store_rows(
        first_row, [&](const Dim& row) { return loop::address(source, loop::load(rows.offsets, row)); },
        [&](const PrimExpr& start, const Dim& first, const Lanes& /*lanes*/) {
          const PrimExpr window = loop::load(windows.starts, first / lanes_);
          return permute_lanes(loop::load(start, loop::ramp(window, 1, lanes_)),
                               loop::load(windows.lanes, loop::ramp(first, 1, lanes_)));
        });
  }

  /// Lanes beyond the last row repeat it.
  BlendTable row_table(const Dim& first_row, const Dim& worker) const {
    const BlendTable table = new_table(down_, 1, worker);
    if (!down_) {
      builder_.for_each("lane", lanes_, [&](const Dim& lane) {
        builder_.store(table.offsets, lane, min(first_row + lane, rows_ - 1) * read_length_);
      });
      return table;
    }
    const Dim height = builder_.let_index(down_->outputs, "height");
    // Most tasks lie in one plane, where no row waits for the one before.
    const Dim first_plane = builder_.let_index(first_row / height, "plane");
    const Dim first_output = builder_.let_index(first_row - first_plane * height, "output");
    const auto in_one_plane = [&] {
      const Dim start = builder_.let_index(first_plane * x_.dim(down_->axis) * read_length_);
      builder_.for_each("lane", lanes_, [&](const Dim& lane) {
        fill_lane(table, lane, *down_, first_output + lane, start, read_length_);
      });
    };
    builder_.branch(loop::less(first_output + (lanes_ - 1), height), in_one_plane,
                    [&] { fill_across_planes(table, first_row, height); });
    return table;
  }

  void fill_across_planes(const BlendTable& table, const Dim& first_row, const Dim& height) const {
    // Counting the planes saves a division for each row, which narrow images would notice.
    const PrimExpr plane = builder_.mutable_variable(first_row / height, "plane");
    builder_.for_each("lane", lanes_, [&](const Dim& lane) {
      const Dim row = builder_.let_index(min(first_row + lane, rows_ - 1));
      builder_.assign(plane, plane + loop::cast(loop::equal((plane + Dim(1)) * height, row), ElementType::i64));
      const Dim own = as_index(builder_, plane);
      fill_lane(table, lane, *down_, builder_.let_index(row - own * height),
                builder_.let_index(own * x_.dim(down_->axis) * read_length_), read_length_);
    });
  }

  /// Blends a vector for each lane of `table`, and returns the transposed square. `read` gets an offset of the table.
  std::vector<PrimExpr> blended_square(const BlendTable& table, const std::function<PrimExpr(const Dim&)>& read) const {
    const auto value_of = [&](const Dim& entry) { return read(as_index(builder_, loop::load(table.offsets, entry))); };
    std::vector<PrimExpr> square(lanes_);
    for (int lane = 0; lane < lanes_; ++lane) {
      const PrimExpr value = value_of(lane);
      square[lane] =
          table.weights ? builder_.mutable_variable(value * loop::load(table.weights, Dim(lane))) : builder_.let(value);
    }
    builder_.for_range("tap", 1, table.taps, [&](const Dim& tap) {
      for (int lane = 0; lane < lanes_; ++lane) {
        const Dim entry = tap * lanes_ + lane;
        const PrimExpr value = value_of(entry);
        builder_.assign(square[lane], square[lane] + value * loop::load(table.weights, entry));
      }
    });
    transpose_vectors(builder_, square);
    return square;
  }

  void blend_rows(const PrimExpr& source, const BlendTable& table, const PrimExpr& transposed) const {
    for_each_vector(builder_, read_length_, lanes_, [&](const Dim& first, const Lanes& lanes) {
      const PrimExpr columns = builder_.let(loop::address(source, first));
      const PrimExpr mask = lanes.mask() ? builder_.let(lanes.mask()) : PrimExpr();
      const std::vector<PrimExpr> square = blended_square(table, [&](const Dim& offset) {
        builder_.prefetch(loop::address(columns, offset + kAheadBytes / size_of(x_.dtype())), true);
        return loop::cast(loop::load(columns, loop::ramp(offset, 1, lanes_), mask), y_.dtype());
      });
      for (int i = 0; i < lanes_; ++i)
        builder_.store(transposed, loop::ramp((first + i) * lanes_, 1, lanes_), square[i]);
    });
  }

  void blend_columns(const PrimExpr& transposed, const BlendTable& tables, const PrimExpr& staged,
                     const Dim& first_row) const {
    const View& output = kernel_.output();
    const bool prefetches = output.strides == dense_strides(y_.shape());
    const Dim row_pitch = builder_.let_index(pitch(length_), "pitch");
    builder_.for_each("vector", ceil_div(length_, lanes_), [&](const Dim& vector) {
      // The result's memory arrives while the squares are computed, and not only when the rows are stored.
      const std::int64_t line = kCacheLineBytes / size_of(kernel_.result().dtype());
      for (std::int64_t i = 0; prefetches && i < std::int64_t{lanes_} * lanes_; i += line)
        builder_.prefetch(loop::address(output.pointer, first_row * length_ + vector * lanes_ * lanes_ + i));
      const std::vector<PrimExpr> square =
          blended_square(tables.from(vector * lanes_ * tables.taps),
                         [&](const Dim& offset) { return loop::load(transposed, loop::ramp(offset, 1, lanes_)); });
      for (int i = 0; i < lanes_; ++i)
        builder_.store(staged, loop::ramp(i * row_pitch + vector * lanes_, 1, lanes_), square[i]);
    });
  }

  /// Transposing whole rows does not pay if only a few of their elements are copied.
  PrimExpr is_sparse_copy() const {
    return across_.weights ? loop::boolean(false) : loop::less(3 * row_length(y_), row_length(x_));
  }

  /// Copies the elements one by one, from several rows in step.
  void pick_elements(const PrimExpr& source, const BlendTable& rows, const BlendTable& columns,
                     const PrimExpr& staged) const {
    const int together = std::min(lanes_, 4);
    const Dim row_pitch = pitch(row_length(y_));
    builder_.for_each("rows", lanes_ / together, [&](const Dim& group) {
      std::vector<std::pair<PrimExpr, PrimExpr>> starts;
      for (int i = 0; i < together; ++i) {
        const Dim row = group * together + i;
        starts.emplace_back(builder_.let(loop::address(source, loop::load(rows.offsets, row))),
                            builder_.let(loop::address(staged, row * row_pitch)));
      }
      builder_.for_each("column", length_, [&](const Dim& column) {
        const Dim offset = builder_.let_index(as_index(builder_, loop::load(columns.offsets, column)) / lanes_);
        for (const auto& [from, to] : starts) {
          builder_.prefetch(loop::address(from, offset + 2 * kAheadBytes / size_of(x_.dtype())), true);
          builder_.store(to, column, loop::load(from, offset));
        }
      });
    });
  }

  /// Applies the epilogue. `start_of` gives the memory for a row of the task, and `values_at` a vector from there.
  void store_rows(
      const Dim& first_row, const std::function<PrimExpr(const Dim& row)>& start_of,
      const std::function<PrimExpr(const PrimExpr& start, const Dim& first, const Lanes&)>& values_at) const {
    const Shape row_axes(y_.shape().begin(), y_.shape().begin() + across_.axis);
    const Shape column_axes(y_.shape().begin() + across_.axis, y_.shape().end());
    builder_.for_range("row", first_row, min(first_row + lanes_, rows_), [&](const Dim& number) {
      // Without an epilogue, the divisions cancel in the result's address.
      const Shape row = kernel_.result() == y_ ? unflatten(number, row_axes) : split_number(builder_, number, row_axes);
      const PrimExpr start = builder_.let(start_of(number - first_row), "row");
      for_each_vector(builder_, length_, kernel_.lanes(), [&](const Dim& first, const Lanes& lanes) {
        const Dim column = first + lanes.lane();
        kernel_.substitutes[y_] = [values = builder_.let(values_at(start, first, lanes))](Evaluator&, const Shape&) {
          return values;
        };
        Evaluator(kernel_, lanes).store_result(joined(row, unflatten(column, column_axes)));
        kernel_.substitutes.erase(y_);
      });
    });
  }

  Value x_;
  Value y_;
  std::vector<ResampleTaps> axes_;
  const ResampleTaps& across_;
  const ResampleTaps* down_;  ///< Null if the height is not resampled.
  Dim rows_;                  ///< Of the result, in all planes.
  Dim read_length_;           ///< Of a row of the operand.
  Dim length_;                ///< Of a row of the result.
};

}  // namespace

bool resamples_within_rows(const Kernel& kernel) {
  const graph::Node* node = kernel.anchor();
  if (!node || node->op != &ops::kResample) return false;
  const Value y = node->output();
  if (y.dtype() == ElementType::boolean || y.dtype() == ElementType::c64 || product(node->inputs[0].shape()) == 0)
    return false;
  const std::vector<ResampleTaps> axes = ResampleTaps::of(*node);
  const int last = axes.back().axis;
  const Dim channels = product(y.shape(), last + 1);
  if (!channels.is_constant() || channels.constant() >= kernel.lanes()) return false;
  if (axes.size() > 1) return axes.size() == 2 && axes[0].axis + 1 == last;
  // A few long signals would leave most lanes idle, and need scratch memory of many times their size.
  const Dim rows = product(y.shape(), 0, last).substitute([](const std::string&) { return Dim(1); });
  return 4 * rows.constant() >= kernel.lanes();
}

std::string generate_resampling(Kernel& kernel) {
  ResamplingWriter(kernel).write();
  return "transposed rows";
}

}  // namespace planish::kernels
