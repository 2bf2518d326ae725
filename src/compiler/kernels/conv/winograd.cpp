// Winograd's convolution, which needs fewer multiplications than the direct one. The output is cut into square patches.
// For a block of patches, the input is transformed into planes of [patch, channel]. Then, a panel of filters at a time,
// each plane is multiplied by its weights, and the accumulators are transformed back into outputs. A block is sized so
// that all of this stays in L2.
#include <cmath>

#include "compiler/kernels/conv/winograd_products.h"
#include "compiler/kernels/conv/winograd_repair.h"
#include "compiler/kernels/generators.h"
#include "ir/graph/ops.h"

namespace planish::kernels {

using loop::PrimExpr;

namespace {

class Winograd : KernelWriter {
 public:
  Winograd(Kernel& kernel, const WinogradForm& form)
      : KernelWriter(kernel),
        layer_(*kernel.anchor(), form),
        transform_(layer_.transform),
        plan_(make_plan(layer_, kernel.options(), &kernel)),
        input_(kernel.operand(layer_.conv.inputs[0], Kernel::Need::contiguous_rows)),
        panels_(kernel, ops::with_rank(layer_.stored_weights(), 3), plan_.tile, 1, transform_.planes()),
        products_(kernel, layer_, plan_, panels_),
        block_(products_.patches_per_block()) {}

  std::string generate() {
    if (plan_.shares_blocks) {
      share_blocks();
    } else {
      builder_.for_threads("block", blocks(), [&](const Dim& number, const Dim& worker) {
        const PatchBlock block = block_at(number, kernel_.scratch(products_.input_floats(), worker));
        transform_alone(block);
        compute_panels(block, 0, panels_.count(), worker);
      });
    }
    return fmt::format("Winograd F({0}x{0}){1}, block {2}, {5}tile {3}x{4}{6}", transform_.outputs(),
                       std::array{"", " from 1D", " from taps"}.at(layer_.run_time_axes), block_, plan_.tile.rows,
                       panels_.width(), plan_.tile.is_paired ? "paired " : "",
                       layer_.takes_words ? fmt::format(" of {}", kInWords) : "");
  }

 private:
  using PatchBlock = WinogradProducts::PatchBlock;

  Dim blocks() const { return ceil_div(product(layer_.grid), block_); }
  PatchBlock block_at(const Dim& number, const PrimExpr& planes) {
    return {number, builder_.let_index(min(product(layer_.grid) - number * block_, block_), "patches"), planes};
  }

  /// Lets several threads work on one block. Fetching transformed inputs from another core costs more than transforming
  /// them again, so if whole blocks or halves of blocks divide evenly among the threads, each thread transforms its
  /// own. Otherwise all threads transform a block together, and then share out its panels. One loop serves both ways,
  /// since the matrix products are most of the code.
  void share_blocks() {
    const Dim threads = Dim::symbol(kThreads, {1, Interval::kHighest});
    const std::int64_t floats = products_.input_floats();
    const bool may_work_apart =
        floats * 4 <= 2 * kernel_.target().l2_bytes && kernel_.choose(kPrivateInputsKnob, true, {false});
    const Condition blocks_divide = Condition::at_most(blocks() % threads, 0);
    const Condition halves_divide = Condition::at_most(2 * blocks() % threads, 0);
    const Condition together = Condition(!may_work_apart) || !halves_divide;
    const std::function<PrimExpr(const Dim&)> planes_of =
        may_work_apart ? kernel_.scratch_of_threads(floats)
                       : [all = kernel_.scratch(floats)](const Dim&) { return all; };
    const auto either = [&](const Dim& if_together, const Dim& if_apart) {
      return builder_.let_index(select(together, if_together, if_apart));
    };
    const Dim pieces = either(panels_.count(), select(blocks_divide, 1, 2));
    builder_.for_each("round", either(blocks(), 1), [&](const Dim& round) {
      builder_.branch(loop::holds(together), [&] {
        const PatchBlock block = block_at(round, planes_of(0));
        builder_.for_threads("patch", block.patches,
                             [&](const Dim& patch, const Dim&) { transform_input(block, patch); });
        builder_.for_threads("plane", products_.planes_to_prepare(),
                             [&](const Dim& plane, const Dim&) { products_.prepare(block, plane); });
      });
      builder_.for_threads("task", either(1, blocks()) * pieces, [&](const Dim& task, const Dim& worker) {
        const Dim number = builder_.let_index(min(round + task / pieces, blocks() - 1), "block");
        const PatchBlock block = block_at(number, planes_of(either(0, worker)));
        builder_.branch(loop::holds(!together), [&] { transform_alone(block); });
        const auto start_of = [&](const Dim& piece) {
          return builder_.let_index(min(piece * panels_.count() / pieces, panels_.count()));
        };
        compute_panels(block, start_of(task % pieces), start_of(task % pieces + 1), worker);
      });
    });
  }

  /// The batch, row and column of a patch's first output.
  Shape origin(const PatchBlock& block, const Dim& patch) {
    Shape index = unflatten(block.number * block_ + patch, layer_.grid);
    for (int axis = 0; axis < 3; ++axis) {
      // Clamping changes no value, but gives the index the bounds that prove a patch to be inside the image.
      const Dim clamped = min(max(index[axis], 0), layer_.grid[axis] - 1);
      const Dim place = builder_.let_index(clamped);
      const std::int64_t apart = axis == 0 ? 1 : layer_.window.dilations[axis - 1];
      index[axis] = axis == 0
                        ? place
                        : place / apart * (apart * transform_.outputs()) + place % apart - products_.shift(axis - 1);
    }
    return index;
  }

  void transform_alone(const PatchBlock& block) {
    builder_.for_each("patch", block.patches, [&](const Dim& patch) { transform_input(block, patch); });
    builder_.for_each("plane", products_.planes_to_prepare(),
                      [&](const Dim& plane) { products_.prepare(block, plane); });
  }

  void transform_input(const PatchBlock& block, const Dim& patch) {
    const Shape start = origin(block, patch);
    std::vector<PrimExpr> pixels;
    for (int row = 0; row < transform_.inputs(); ++row) {
      for (int column = 0; column < transform_.inputs(); ++column) {
        const Shape index = layer_.window.source({start[0], start[1], start[2], 0}, {row, column});
        const PrimExpr inside = is_in_image(index, layer_.conv.inputs[0]);
        pixels.push_back(
            builder_.let(loop::select(inside, input_.address(index), kernel_.zeros(layer_.channels)), "pixel"));
      }
    }
    const PrimExpr target = builder_.let(loop::address(block.planes, products_.input_position(patch, 0, 0)), "target");
    for_each_vector(builder_, layer_.channels, lanes_, [&](const Dim& channel, const Lanes& lanes) {
      transform_.input(
          builder_,
          [&](int row, int column) {
            return loop::load(pixels[transform_.plane(row, column)], loop::ramp(channel, 1, lanes.width), lanes.mask());
          },
          [&](int row, int column, const PrimExpr& value) {
            const double scale = products_.input_scale(row, column);
            builder_.store(
                target, loop::ramp(products_.input_position(0, transform_.plane(row, column), channel), 1, lanes.width),
                scale == 1 ? value : value * loop::literal(value.type(), scale));
          });
    });
  }

  void compute_panels(const PatchBlock& block, const Dim& first, const Dim& end, const Dim& worker) {
    const PrimExpr accumulators = kernel_.scratch(products_.accumulator_floats(), worker);
    builder_.for_range("panel", first, end, [&](const Dim& panel) { compute_panel(block, panel, accumulators); });
  }

  /// While the tile of a plane multiplies, it prefetches the pixel at that plane's place in each of its patches: of the
  /// output in this block, and of the input in the next.
  std::vector<Footprint> footprints(const PatchBlock& block, const Dim& panel, const Dim& patch, const Dim& row,
                                    const Dim& column) {
    // Prefetching costs a few percent where the image lies in L3, and one of a free size may be far above the typical.
    const Dim size = product(kernel_.result().shape());
    const std::int64_t bytes = kernel_.typical(size) * 4 * (product(layer_.grid, 1).is_constant() ? 1 : 8);
    if (!kernel_.target().drops_prefetch_bursts || bytes <= 4 * kernel_.target().l2_bytes) return {};
    const Extents& apart = layer_.window.dilations;
    const int side = transform_.outputs();
    const Shape start = origin(block, patch);
    const auto output = [&](std::int64_t later) {
      return Shape{start[0], start[1] + min(row, side - 1) * apart[0],
                   start[2] + (min(column, side - 1) + later * side) * apart[1], panel * panels_.width()};
    };
    std::vector<Footprint> all = epilogue_footprints(kernel_, output(0), output(1), panels_.width());
    const Shape next = origin(block, patch + block_);
    const Shape input = layer_.window.source({next[0], next[1], next[2], 0}, {row, column});
    const Footprint pixels{builder_.let(input_.address(input), "later"),
                           input_.strides[2] * (side * layer_.window.strides[1]), layer_.channels};
    all.push_back(piece_of(pixels, panel, panels_.count().constant()));
    return all;
  }

  void compute_panel(const PatchBlock& block, const Dim& number, const PrimExpr& accumulators) {
    panels_.with_panel(0, number, [&](const Panel& panel) {
      products_.multiply(block, panel, number * panels_.width(), accumulators,
                         std::bind_front(&Winograd::footprints, this, block, number));
      builder_.for_each("patch", block.patches, [&](const Dim& patch) {
        const Shape start = origin(block, patch);
        const PrimExpr own = builder_.let(loop::address(accumulators, products_.accumulator_position(patch, 0)));
        const PrimExpr total = builder_.let(transform_output(start, number * panels_.width(), panel.columns, own));
        builder_.branch(
            loop::less(loop::abs(total), loop::real(INFINITY)), [] {},
            [&] { repair_patch(kernel_, layer_, input_, start, panels_, panel, number * panels_.width(), own); });
      });
    });
  }

  /// Returns the total of the patch's outputs before the epilogue, which is finite only if they all are.
  PrimExpr transform_output(const Shape& start, const Dim& first_filter, const Dim& filters,
                            const PrimExpr& accumulators) {
    const PrimExpr zero = loop::literal({ElementType::f32, lanes_}, 0);
    const PrimExpr total = builder_.mutable_variable(zero, "total");
    for_each_vector(builder_, filters, lanes_, [&](const Dim& filter, const Lanes& lanes) {
      transform_.output(
          builder_,
          [&](int row, int column) {
            return loop::load(
                accumulators,
                loop::ramp(products_.accumulator_position(0, transform_.plane(row, column)) + filter, 1, lanes.width));
          },
          [&](int row, int column, const PrimExpr& value) {
            const Extents& apart = layer_.window.dilations;
            const Shape index{start[0], start[1] + row * apart[0], start[2] + column * apart[1], first_filter + filter};
            builder_.branch(is_in_image(index, layer_.conv.output()), [&] {
              builder_.assign(total, total + (lanes.mask() ? loop::select(lanes.mask(), value, zero) : value));
              Evaluator(kernel_).finish_anchor(index, value, lanes);
            });
          });
    });
    return loop::horizontal_add(total);
  }

  WinogradLayer layer_;
  const WinogradTransform& transform_;
  WinogradPlan plan_;
  View input_;
  Panels panels_;
  WinogradProducts products_;
  std::int64_t block_;
};

}  // namespace

std::string generate_winograd(Kernel& kernel, const WinogradForm& form) { return Winograd(kernel, form).generate(); }

}  // namespace planish::kernels
