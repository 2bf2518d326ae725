// 3x3 convolutions of stride 1 with fewer multiplications. The output is cut into square patches. For a block of
// patches, the input is transformed into planes of [patch, channel]; then, a panel of filters at a time, each plane is
// multiplied by its weights and the sums are transformed back. A block is sized so that all of this stays in L2.
#include "graph/ops.h"
#include "kernels/generators.h"
#include "kernels/panels.h"
#include "kernels/winograd_transform.h"

namespace planish::kernels {

using loop::Expr;

namespace {

Shape patch_grid(const graph::Node& conv, int size) {
  const Shape& shape = conv.types[0].shape;
  return {shape[0], ceil_div(shape[1], size), ceil_div(shape[2], size)};
}

struct Plan {
  TileShape tile;
  std::int64_t tiles_per_block;
  /// Threads work on one block together and share out its panels, so that each reads only part of the weights.
  /// Otherwise each takes whole blocks.
  bool shares_blocks;
  double cycles;
};

Plan make_plan(const Kernel& kernel, const WinogradTransform& transform) {
  const graph::Node& conv = *kernel.anchor();
  const Target& target = kernel.target();
  const std::int64_t channels = conv.inputs[1].dim(2).constant();
  const std::int64_t filters = conv.inputs[1].dim(3).constant();
  const std::int64_t patches = kernel.typical(product(patch_grid(conv, transform.outputs())));
  const std::int64_t weight_bytes = transform.planes() * channels * filters * 4;
  const std::int64_t patch_bytes = transform.planes() * channels * 4;

  Plan plan{.tile = choose_tile(target, {patches, filters, channels})};
  plan.shares_blocks = weight_bytes > 2 * target.l2_bytes;
  const std::int64_t tiles = ceil_div(patches, plan.tile.rows);
  // Weights that fit in L2 get most of it.
  const std::int64_t own_share = target.l2_bytes / (weight_bytes < target.l2_bytes ? 8 : 4);
  const std::int64_t budget = plan.shares_blocks ? target.l2_bytes : own_share;
  const std::int64_t blocks = ceil_div(tiles, std::max<std::int64_t>(budget / (patch_bytes * plan.tile.rows), 1));
  plan.tiles_per_block = ceil_div(tiles, blocks);

  constexpr double kTransformCyclesPerVector = 3;
  const std::int64_t vectors =
      patches * transform.planes() * (ceil_div(channels, kernel.lanes()) + ceil_div(filters, kernel.lanes()));
  const double streaming = static_cast<double>(weight_bytes) / target.memory_bytes_per_cycle;
  plan.cycles = std::max(plan.tile.cycles * transform.planes(), streaming) +
                kTransformCyclesPerVector * static_cast<double>(vectors);
  return plan;
}

class Winograd {
 public:
  Winograd(Kernel& kernel, int patch_size)
      : kernel_(kernel),
        builder_(kernel.builder()),
        conv_(*kernel.anchor()),
        transform_(patch_size),
        plan_(make_plan(kernel, transform_)),
        grid_(patch_grid(conv_, patch_size)),
        channels_(conv_.inputs[1].dim(2).constant()),
        block_(plan_.tiles_per_block * plan_.tile.rows),
        pitch_(conflict_free_pitch(round_up(channels_, kernel.lanes())).constant()),
        plane_(block_ * pitch_ + kCacheLineBytes / 4),
        input_(kernel.operand(conv_.inputs[0], Kernel::Need::contiguous_rows)),
        panels_(kernel, ops::with_rank(transform_.weights(conv_.inputs[1]), 3), plan_.tile.vectors * kernel.lanes()) {}

  std::string generate() {
    const Dim patches = product(grid_);
    const Dim blocks = ceil_div(patches, block_);
    const std::int64_t plane_floats = transform_.planes() * plane_;
    const std::int64_t sum_floats = transform_.planes() * block_ * panels_.width();
    const auto block_at = [&](const Dim& number, const Expr& planes) {
      return Block{number, builder_.let_index(min(patches - number * block_, block_), "patches"), planes};
    };
    if (plan_.shares_blocks) {
      const Expr planes = kernel_.scratch(plane_floats);
      builder_.for_each("block", blocks, [&](const Dim& number) {
        const Block block = block_at(number, planes);
        builder_.for_threads("patch", block.patches,
                             [&](const Dim& patch, const Dim&) { transform_input(block, patch); });
        builder_.for_threads("panel", panels_.count(), [&](const Dim& panel, const Dim& worker) {
          compute_panel(block, panel, kernel_.scratch(sum_floats, worker));
        });
      });
    } else {
      builder_.for_threads("block", blocks, [&](const Dim& number, const Dim& worker) {
        const Block block = block_at(number, kernel_.scratch(plane_floats, worker));
        const Expr sums = kernel_.scratch(sum_floats, worker);
        builder_.for_each("patch", block.patches, [&](const Dim& patch) { transform_input(block, patch); });
        builder_.for_each("panel", panels_.count(), [&](const Dim& panel) { compute_panel(block, panel, sums); });
      });
    }
    return fmt::format("Winograd F({0}x{0}), block {1}, tile {2}x{3}", transform_.outputs(), block_, plan_.tile.rows,
                       panels_.width());
  }

 private:
  struct Block {
    Dim number;
    Dim patches;
    Expr planes;
  };

  /// The batch, row and column of a patch's first output.
  Shape origin(const Block& block, const Dim& patch) {
    Shape index = unflatten(block.number * block_ + patch, grid_);
    for (int axis = 0; axis < 3; ++axis) {
      // Hidden behind the remainder, the range would be lost, and with it the proof that a patch is inside.
      const Dim clamped = min(max(index[axis], 0), grid_[axis] - 1);
      index[axis] = builder_.let_index(clamped) * (axis == 0 ? 1 : transform_.outputs());
    }
    return index;
  }

  void transform_input(const Block& block, const Dim& patch) {
    const auto& window = conv_.get<graph::Window>("window");
    const Shape start = origin(block, patch);
    std::vector<Expr> pixels;
    for (int row = 0; row < transform_.inputs(); ++row) {
      for (int column = 0; column < transform_.inputs(); ++column) {
        const Shape index = window.source({start[0], start[1], start[2], 0}, {row, column});
        const Expr inside = loop::both(loop::in_range(index[1], conv_.inputs[0].dim(1)),
                                       loop::in_range(index[2], conv_.inputs[0].dim(2)));
        pixels.push_back(builder_.let(loop::select(inside, input_.address(index), kernel_.zeros(channels_)), "pixel"));
      }
    }
    const Expr target = builder_.let(loop::address(block.planes, patch * pitch_), "target");
    for_each_vector(builder_, channels_, kernel_.lanes(), [&](const Dim& channel, const Lanes& lanes) {
      transform_.input(
          builder_,
          [&](int row, int column) {
            return loop::load(pixels[plane_of(row, column)], loop::ramp(channel, 1, lanes.width), lanes.mask());
          },
          [&](int row, int column, const Expr& value) {
            builder_.store(target, loop::ramp(channel + plane_of(row, column) * plane_, 1, lanes.width), value);
          });
    });
  }

  void compute_panel(const Block& block, const Dim& number, const Expr& sums) {
    panels_.with_panel(0, number, [&](const Panel& panel) {
      builder_.for_each("plane", transform_.planes(), [&](const Dim& plane) { multiply(block, plane, panel, sums); });
      builder_.for_each("patch", block.patches, [&](const Dim& patch) {
        transform_output(origin(block, patch), number * panels_.width(), panel.columns,
                         builder_.let(loop::address(sums, sum_position(patch, 0))));
      });
    });
  }

  void multiply(const Block& block, const Dim& plane, const Panel& panel, const Expr& sums) {
    const Panel weights = panel.advanced(plane * channels_);
    const Dim first_tile = block.number * plan_.tiles_per_block;
    builder_.for_each("tile", ceil_div(block.patches, plan_.tile.rows), [&](const Dim& number) {
      const Lookahead lookahead = panels_.lookahead(weights, channels_, number, plan_.tiles_per_block);
      with_tile_rows(builder_, first_tile + number, product(grid_), plan_.tile.rows, [&](const Dim& first, int height) {
        const Dim patch = first - block.number * block_;
        std::vector<Expr> rows(height);
        for (int row = 0; row < height; ++row) {
          rows[row] = builder_.let(loop::address(block.planes, plane * plane_ + (patch + row) * pitch_), "row");
        }
        Tile tile(builder_, kernel_.target(), height, panel.columns);
        tile.accumulate(rows, {{channels_}, {1}}, weights, lookahead);
        tile.drain([&](int row, std::int64_t column, const Expr& value, const Lanes& lanes) {
          builder_.store(sums, loop::ramp(sum_position(patch + row, plane) + column, 1, lanes.width), value);
        });
      });
    });
  }

  void transform_output(const Shape& start, const Dim& first_filter, const Dim& filters, const Expr& sums) {
    const Shape& shape = conv_.types[0].shape;
    for_each_vector(builder_, filters, kernel_.lanes(), [&](const Dim& filter, const Lanes& lanes) {
      transform_.output(
          builder_,
          [&](int row, int column) {
            return loop::load(sums, loop::ramp(sum_position(0, plane_of(row, column)) + filter, 1, lanes.width));
          },
          [&](int row, int column, const Expr& value) {
            const Shape index{start[0], start[1] + row, start[2] + column, first_filter + filter};
            builder_.branch(loop::both(loop::less(index[1], shape[1]), loop::less(index[2], shape[2])),
                            [&] { Evaluator(kernel_, builder_).finish_anchor(index, value, lanes); });
          });
    });
  }

  std::int64_t plane_of(int row, int column) const { return std::int64_t{row} * transform_.inputs() + column; }
  /// Sums are [patch, plane, filter of the panel].
  Dim sum_position(const Dim& patch, const Dim& plane) const {
    return (patch * transform_.planes() + plane) * panels_.width();
  }

  Kernel& kernel_;
  loop::Builder& builder_;
  const graph::Node& conv_;
  WinogradTransform transform_;
  Plan plan_;
  Shape grid_;
  std::int64_t channels_;
  std::int64_t block_;  ///< Patches in a whole block.
  std::int64_t pitch_;  ///< Floats from one patch to the next in a plane.
  std::int64_t plane_;  ///< Floats from one plane to the next. A line extra keeps planes in different cache sets.
  View input_;
  Panels panels_;
};

}  // namespace

std::optional<int> choose_winograd(const Kernel& kernel) {
  const graph::Node& conv = *kernel.anchor();
  const auto& window = conv.get<graph::Window>("window");
  const graph::Value weights = conv.inputs[1];
  const Options& options = kernel.options();
  if (options.exact || options.small || options.level < 3 || weights.stage() == graph::Stage::run) return std::nullopt;
  if (window.kernel != Extents{3, 3} || window.strides != Extents{1, 1} || window.dilations != Extents{1, 1} ||
      conv.get<std::int64_t>("groups") != 1 || weights.dim(2).constant() < kernel.lanes()) {
    return std::nullopt;
  }
  const ProductSize direct{kernel.typical(product(conv.types[0].shape, 0, 3)), weights.dim(3).constant(),
                           9 * weights.dim(2).constant()};
  double fewest = choose_tile(kernel.target(), direct).cycles;
  std::optional<int> best;
  for (const int size : {2, 4}) {
    const double cycles = make_plan(kernel, WinogradTransform(size)).cycles;
    if (cycles < fewest) std::tie(best, fewest) = std::pair(size, cycles);
  }
  return best;
}

std::string generate_winograd(Kernel& kernel, int tile_size) { return Winograd(kernel, tile_size).generate(); }

}  // namespace planish::kernels
