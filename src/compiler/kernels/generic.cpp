// The generator for any group: plain loops around its tensor expressions. It sees the result as rows and columns, with
// vectors along the columns.
#include <numeric>

#include "compiler/kernels/generators.h"
#include "compiler/kernels/squares.h"
#include "ir/graph/ops.h"

namespace planish::kernels {
namespace {

/// For rows up to this length, copying elements one by one is faster than a vector gather.
constexpr std::int64_t kLongestUnrolledRow = 16;

struct Traversal {
  Shape row_axes;
  Shape column_axes;
  int width;
  /// The columns go in steps of so many vectors, after which the pattern of the lanes' addresses repeats.
  std::int64_t vectors = 1;
  bool is_unrolled = false;  ///< A row is so short that its elements are written out one by one.

  std::int64_t step() const { return vectors * width; }
  Shape index(const Shape& row, const Dim& column) const { return joined(row, unflatten(column, column_axes)); }
};

/// A copy of a reshape goes through the shape before it, whose indices need no division.
StoredValue target_of(const Kernel& kernel) {
  const graph::Value result = kernel.result();
  const View& output = kernel.output();
  if (!kernel.group().nodes.empty() || !result.is(ops::kReshape) || result.stage() != graph::ValueStage::run ||
      output.strides != dense_strides(result.shape()))
    return {result, output};
  const graph::Value source = result.node().inputs[0];
  return {source, {output.pointer, output.offset, dense_strides(source.shape())}};
}

class GenericLoops : KernelWriter {
 public:
  explicit GenericLoops(Kernel& kernel) : KernelWriter(kernel), target_(target_of(kernel)) {}

  std::string generate() {
    const Traversal traversal = choose_traversal();
    const auto write = [&] { write_loops(traversal); };
    if (!kernel_.anchor() && kernel_.options().level > 1 && count_scattered(traversal) > 0 &&
        write_in_squares(kernel_, target_, write))
      return "transposed squares";
    write();
    return "loops";
  }

 private:
  Traversal split_at(std::ptrdiff_t axis, int width) const {
    const Shape& shape = target_.value.shape();
    return {{shape.begin(), shape.begin() + axis}, {shape.begin() + axis, shape.end()}, width};
  }

  /// Generates one step into a builder that is thrown away, to see how it touches memory.
  int count_scattered(const Traversal& traversal, bool is_aligned = true) {
    loop::Builder discarded;
    const Lanes lanes{traversal.width, traversal.width};
    Evaluator evaluator(kernel_, lanes, discarded);
    const Shape row = unflatten(Dim::symbol("row."), traversal.row_axes);
    for (std::int64_t vector = 0; vector < traversal.vectors; ++vector) {
      const Dim first = Dim::symbol("step.") * (is_aligned ? traversal.step() : 1) + vector * traversal.width;
      target_.store(evaluator, traversal.index(row, first + lanes.lane()));
    }
    return evaluator.scattered_accesses();
  }

  /// Lets vectors run across short rows, as of pairs or of a pixel's colours, if their reads are then only shuffled.
  std::optional<Traversal> across_short_rows(const Traversal& plain) {
    constexpr std::int64_t kMostVectors = 4;
    constexpr std::size_t kMostNodes = 24;
    if (kernel_.anchor() || kernel_.group().nodes.size() > kMostNodes) return {};
    std::optional<Traversal> best;
    for (auto axis = std::ssize(plain.row_axes) - 1; axis >= 0; --axis) {
      Traversal wider = split_at(axis, lanes_);
      const Dim period = product(wider.column_axes, 1);
      if (!period.is_constant() || period.constant() > kMostVectors * lanes_) break;
      wider.vectors = std::lcm(period.constant(), lanes_) / lanes_;
      if (wider.vectors > kMostVectors || count_scattered(wider) > 0) break;
      best = wider;
    }
    return best;
  }

  /// Takes as many trailing axes for columns as leave the accesses contiguous.
  Traversal choose_traversal() {
    const Shape& shape = target_.value.shape();
    Traversal scalar = split_at(std::ssize(shape), 1);
    std::ptrdiff_t axis = std::ssize(shape) - 1;
    while (axis >= 0 && shape[axis] == 1) --axis;
    if (axis < 0) return scalar;
    Traversal best = split_at(axis, lanes_);
    const int scattered = count_scattered(best);
    // Rows are joined only if a vector at any column is contiguous, since otherwise each vector would need a division.
    for (; scattered == 0 && axis > 0 && count_scattered(split_at(axis - 1, lanes_), false) == 0; --axis)
      best = split_at(axis - 1, lanes_);
    if (const std::optional<Traversal> wider = across_short_rows(best)) return *wider;
    if (scattered == 0) {
      if (kernel_.anchor()) best.width = reduction_width(kernel_, product(best.column_axes));
      if (fills_vectors_with_bytes(best)) best.width = kernel_.target().vector_bytes;
    } else if (kernel_.anchor()) {
      // Vectors along a short reduction are mostly empty, which pays only if they need no gather.
      const int left = count_scattered(scalar);
      if (left < scattered && (left == 0 || work_per_element() >= lanes_)) return scalar;
    } else if (kernel_.group().nodes.empty() && shape[axis].is_constant() &&
               shape[axis].constant() <= kLongestUnrolledRow) {
      best.is_unrolled = true;
    }
    return best;
  }

  /// Arithmetic on bytes alone, as on masks, would leave most of a register empty. Narrower vectors than AVX-512's
  /// cannot mask bytes, so the end of a row would cost them too much.
  bool fills_vectors_with_bytes(Traversal traversal) {
    const auto is_byte = [](graph::Value value) { return size_of(value.dtype()) == 1; };
    const auto is_on_bytes = [&](const graph::Node* node) {
      return node->op->kind == graph::OpKind::elementwise && is_byte(node->output()) &&
             std::ranges::all_of(node->inputs, is_byte);
    };
    const std::vector<const graph::Node*>& nodes = kernel_.group().nodes;
    traversal.width = kernel_.target().vector_bytes;
    return traversal.width == 64 && !nodes.empty() && std::ranges::all_of(nodes, is_on_bytes) &&
           kernel_.typical(product(traversal.column_axes)) >= traversal.width && count_scattered(traversal, false) == 0;
  }

  /// How many elements are read for each that is written.
  std::int64_t work_per_element() const {
    const graph::Node* anchor = kernel_.anchor();
    if (!anchor) return 1;
    const std::int64_t read = kernel_.typical(product(anchor->inputs[0].shape()));
    return ceil_div(read, kernel_.typical(product(anchor->types[0].shape)));
  }

  /// Goes through the rows from `first` up to before `end`. The last axes get a loop of their own, which keeps the
  /// divisions for the others away from each row.
  void for_each_row(const Shape& axes, const Dim& first, const Dim& end,
                    const std::function<void(const Shape&)>& body) {
    constexpr std::int64_t kFewestInnerRows = 8;
    auto split = axes.end();
    while (split != axes.begin() && provably_at_most(product({split, axes.end()}), kFewestInnerRows - 1)) --split;
    const Shape outer_axes(axes.begin(), split);
    const Shape inner_axes(split, axes.end());
    if (product(outer_axes) == 1 || end - first == 1) {
      builder_.for_range("row", first, end, [&](const Dim& row) { body(split_number(builder_, row, axes)); });
      return;
    }
    const Dim count = product(inner_axes);
    builder_.for_range("plane", first / count, ceil_div(end, count), [&](const Dim& plane) {
      const Shape outer = split_number(builder_, plane, outer_axes);
      builder_.for_range("row", max(first - plane * count, 0), min(end - plane * count, count),
                         [&](const Dim& row) { body(joined(outer, split_number(builder_, row, inner_axes))); });
    });
  }

  /// A CPU's prefetcher cannot follow lookups within a row. If the result's row is as long as the one that it looks
  /// into, each vector prefetches its own share of the next.
  void prefetch_next_row(const Shape& index) {
    for (const graph::Node* node : kernel_.group().nodes) {
      if (node->op != &ops::kTake || node->get(graph::kAxisAttr) + 1 != std::ssize(index)) continue;
      const graph::Value table = node->inputs[0];
      if (table.shape() != target_.value.shape() || kernel_.computes(table) || !outgrows_l2(kernel_)) continue;
      Shape next = index;
      next.back() += table.dim(-1);
      builder_.prefetch(std::apply(loop::address, kernel_.locate(table, next)), true);
    }
  }

  /// Loads the positions and conditions that a whole row shares. LLVM cannot move those loads, and what follows from
  /// them, out of a loop that stores.
  std::map<graph::Value, loop::PrimExpr> read_row_integers(const Traversal& traversal, const Shape& row) {
    const Shape shared = joined(traversal.row_axes, Shape(traversal.column_axes.size(), 1));
    const auto is_shared = [&](graph::Value value) {
      return std::ranges::equal(value.shape(), shared,
                                [](const Dim& own, const Dim& axis) { return own == 1 || own == axis; });
    };
    std::map<graph::Value, loop::PrimExpr> known;
    if (kernel_.anchor() || product(traversal.column_axes) == 1) return known;
    for (const graph::Node* node : kernel_.group().nodes) {
      for (const graph::Value input : node->inputs) {
        const bool is_integral = input.dtype() == ElementType::i64 || input.dtype() == ElementType::boolean;
        if (is_integral && !kernel_.computes(input) && !known.contains(input) && is_shared(input))
          known.emplace(input, Evaluator(kernel_).read(input, traversal.index(row, 0)));
      }
    }
    return known;
  }

  void write_row(const Traversal& traversal, const Shape& row, const Dim& first_column, const Dim& length) {
    const std::map<graph::Value, loop::PrimExpr> of_row = read_row_integers(traversal, row);
    const auto write = [&](const Dim& first, const Lanes& lanes) {
      if (lanes.width > 1) prefetch_next_row(traversal.index(row, first_column + first));
      Evaluator evaluator(kernel_, lanes);
      for (const auto& [value, element] : of_row) evaluator.assume(value, traversal.index(row, 0), element);
      target_.store(evaluator, traversal.index(row, first_column + first + lanes.lane()));
    };
    if (traversal.is_unrolled) {
      for (std::int64_t column = 0; column < length.constant(); ++column) write(column, {});
      return;
    }
    const int width = traversal.width;
    const std::int64_t step = traversal.step();
    builder_.for_each("vector", length / step, [&](const Dim& number) {
      for (std::int64_t first = 0; first < step; first += width) write(number * step + first, {width, width});
    });
    if (product(traversal.column_axes) % step == 0) return;
    for (std::int64_t first = 0; first < step; first += width) {
      const Dim rest = length % step - first;
      builder_.branch(loop::less(Dim(0), rest), [&] { write(length / step * step + first, {width, rest}); });
    }
  }

  void write_loops(const Traversal& traversal) {
    const Dim rows = product(traversal.row_axes);
    const Dim columns = product(traversal.column_axes);

    constexpr std::int64_t kElementsPerCycle = 2;
    const std::int64_t per_task = ceil_div(kTaskCycles * kElementsPerCycle, work_per_element());
    const std::int64_t strip = round_up(per_task, traversal.step());
    const bool one_strip = provably_at_most(columns, strip);
    const Dim strips = one_strip ? 1 : ceil_div(columns, strip);
    const std::int64_t rows_per_task = ceil_div(per_task, kernel_.typical(columns));

    builder_.for_threads("task", ceil_div(rows, rows_per_task) * strips, [&](const Dim& task, const Dim& /*worker*/) {
      const Dim first_row = builder_.let_index(task / strips) * rows_per_task;
      const Dim first_column = builder_.let_index(task % strips) * strip;
      const Dim length = one_strip ? columns : builder_.let_index(min(columns - first_column, strip), "length");
      const Dim end_row = rows_per_task == 1 ? first_row + 1 : builder_.let_index(min(first_row + rows_per_task, rows));
      for_each_row(traversal.row_axes, first_row, end_row,
                   [&](const Shape& row) { write_row(traversal, row, first_column, length); });
    });
  }

  StoredValue target_;
};

}  // namespace

std::string generate_generic(Kernel& kernel) { return GenericLoops(kernel).generate(); }

}  // namespace planish::kernels
