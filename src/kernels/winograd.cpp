// Small convolutions with fewer multiplications. The output is cut into square patches. For a block of
// patches, the input is transformed into planes of [patch, channel]; then, a panel of filters at a time, each plane is
// multiplied by its weights and the sums are transformed back. A block is sized so that all of this stays in L2.
#include "graph/ops.h"
#include "kernels/generators.h"
#include "kernels/panels.h"
#include "kernels/winograd_plan.h"
#include "kernels/winograd_tile.h"

namespace planish::kernels {

using loop::Expr;

namespace {

class Winograd {
 public:
  Winograd(Kernel& kernel, const WinogradForm& form)
      : kernel_(kernel),
        builder_(kernel.builder()),
        conv_(*kernel.anchor()),
        late_axes_(form.late_axes),
        transform_(transform_for(conv_, form)),
        plan_(make_plan(conv_, kernel.options(), form, &kernel)),
        grid_(patch_grid(conv_, form.patch_size)),
        channels_(conv_.inputs[1].dim(2).constant()),
        block_(plan_.tiles_per_block * plan_.tile.rows),
        pitch_(conflict_free_pitch(round_up(channels_, kernel.lanes())).constant()),
        plane_(block_ * pitch_ + kCacheLineBytes / 4),
        input_(kernel.operand(conv_.inputs[0], Kernel::Need::contiguous_rows)),
        panels_(kernel, ops::with_rank(weight_matrix(), 3), plan_.tile) {}

  std::string generate() {
    const Dim patches = product(grid_);
    const Dim blocks = ceil_div(patches, block_);
    const std::int64_t plane_floats =
        transform_.planes() * (late_axes_ > 0 ? block_ * round_up(channels_, kPart) : plane_);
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
    return fmt::format("Winograd F({0}x{0}){1}, block {2}, tile {3}x{4}", transform_.outputs(),
                       std::array{"", " from lines", " from taps"}.at(late_axes_), block_, plan_.tile.rows,
                       panels_.width());
  }

 private:
  static constexpr std::int64_t kPart = WinogradTile::kChannels;

  struct Block {
    Dim number;
    Dim patches;
    Expr planes;
  };

  std::int64_t stored() const { return WinogradTile::stored(transform_, late_axes_); }

  graph::Value weight_matrix() const {
    const graph::Value taps = conv_.inputs[1];
    if (late_axes_ == 0) return transform_.weights(taps, kernel_.options().packing >= 3);
    const graph::Value ordered =
        late_axes_ == 2 ? ops::transpose(taps, {2, 0, 1, 3}) : ops::transpose(transform_.lines(taps), {0, 2, 1, 3});
    return ops::reshape(ordered, {channels_ * stored(), taps.dim(3)});
  }

  /// The batch, row and column of a patch's first output.
  Shape origin(const Block& block, const Dim& patch) {
    Shape index = unflatten(block.number * block_ + patch, grid_);
    for (int axis = 0; axis < 3; ++axis) {
      // Hidden behind the remainder, the range would be lost, and with it the proof that a patch is inside.
      const Dim clamped = min(max(index[axis], 0), grid_[axis] - 1);
      const Dim place = builder_.let_index(clamped);
      const std::int64_t apart = axis == 0 ? 1 : window_of(conv_).dilations[axis - 1];
      index[axis] = axis == 0 ? place : place / apart * (apart * transform_.outputs()) + place % apart;
    }
    return index;
  }

  void transform_input(const Block& block, const Dim& patch) {
    const graph::Window& window = window_of(conv_);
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
    const Expr target = builder_.let(loop::address(block.planes, input_position(patch, 0, 0)), "target");
    for_each_vector(builder_, channels_, kernel_.lanes(), [&](const Dim& channel, const Lanes& lanes) {
      transform_.input(
          builder_,
          [&](int row, int column) {
            return loop::load(pixels[plane_of(row, column)], loop::ramp(channel, 1, lanes.width), lanes.mask());
          },
          [&](int row, int column, const Expr& value) {
            builder_.store(target, loop::ramp(input_position(0, plane_of(row, column), channel), 1, lanes.width),
                           value);
          });
    });
  }

  void compute_panel(const Block& block, const Dim& number, const Expr& sums) {
    panels_.with_panel(0, number, [&](const Panel& panel) {
      if (late_axes_ == 2) {
        multiply_by_taps(block, panel, sums);
      } else if (late_axes_ == 1) {
        for (int row = 0; row < transform_.inputs(); ++row) multiply_by_lines(block, row, panel, sums);
      } else {
        builder_.for_each("plane", transform_.planes(), [&](const Dim& plane) { multiply(block, plane, panel, sums); });
      }
      builder_.for_each("patch", block.patches, [&](const Dim& patch) {
        transform_output(origin(block, patch), number * panels_.width(), panel.columns,
                         builder_.let(loop::address(sums, sum_position(patch, 0))));
      });
    });
  }

  void multiply(const Block& block, const Dim& plane, const Panel& panel, const Expr& sums) {
    const Panel weights = panel.advanced(plane * channels_);
    for_each_tile(block, [&](const Dim& number, const Dim& patch, int height) {
      std::vector<Expr> rows(height);
      for (int row = 0; row < height; ++row) {
        rows[row] = builder_.let(loop::address(block.planes, input_position(patch + row, plane, 0)), "row");
      }
      Tile tile(builder_, kernel_.target(), height, panel.columns);
      tile.accumulate(rows, {{channels_}, {1}}, weights,
                      panels_.lookahead(weights, channels_, number, plan_.tiles_per_block));
      tile.drain([&](int row, std::int64_t column, const Expr& value, const Lanes& lanes) {
        builder_.store(sums, loop::ramp(sum_position(patch + row, plane) + column, 1, lanes.width), value);
      });
    });
  }

  WinogradTile::Place inputs_of(const Expr& inputs, int row) const {
    return [=, this](int patch, int column) {
      return loop::address(inputs, input_position(patch, plane_of(row, column), 0));
    };
  }
  WinogradTile::Place sums_of(const Expr& sums, const Dim& first, int row) const {
    return [=, this](int patch, int column) {
      return loop::address(sums, sum_position(first + patch, plane_of(row, column)));
    };
  }

  void multiply_by_lines(const Block& block, int row, const Panel& panel, const Expr& sums) {
    const Panel weights = panel.advanced(row * channels_ * 3);
    // The tiles of one row share out the fetching of the next.
    const Lookahead next{weights.advanced(channels_ * 3).pointer, ceil_div(panel.pitch * 3, plan_.tiles_per_block)};
    for_each_tile(block, [&](const Dim& number, const Dim& first, int height) {
      WinogradTile tile(kernel_, transform_, late_axes_, row, height);
      builder_.for_each("part", ceil_div(channels_, kPart), [&](const Dim& part) {
        const Dim channels = builder_.let_index(min(Dim(channels_) - part * kPart, kPart), "channels");
        const Expr inputs = builder_.let(loop::address(block.planes, input_position(first, 0, part * kPart)), "inputs");
        tile.accumulate(inputs_of(inputs, row), channels, weights.advanced(part * kPart * 3),
                        next.advanced(number * channels_ + part * kPart));
      });
      tile.write_to(sums_of(sums, first, row));
    });
  }

  void multiply_by_taps(const Block& block, const Panel& panel, const Expr& sums) {
    const int lanes = kernel_.lanes();
    builder_.for_each("sum", block.patches * transform_.planes(), [&](const Dim& i) {
      builder_.store(sums, loop::ramp(i * lanes, 1, lanes), loop::literal({DType::f32, lanes}, 0));
    });
    // The rows and tiles of one part share out the fetching of the next.
    const Dim rate = ceil_div(panel.pitch * stored(), transform_.inputs() * plan_.tiles_per_block);
    builder_.for_each("part", ceil_div(channels_, kPart), [&](const Dim& part) {
      const Dim channels = builder_.let_index(min(Dim(channels_) - part * kPart, kPart), "channels");
      const Panel weights = panel.advanced(part * kPart * stored());
      const Lookahead next{weights.advanced(kPart * stored()).pointer, rate};
      for_each_tile(block, [&](const Dim& number, const Dim& first, int height) {
        const Expr inputs = builder_.let(loop::address(block.planes, input_position(first, 0, part * kPart)), "inputs");
        for (int row = 0; row < transform_.inputs(); ++row) {
          WinogradTile tile(kernel_, transform_, late_axes_, row, height);
          tile.accumulate(inputs_of(inputs, row), channels, weights,
                          next.advanced((number * transform_.inputs() + row) * kPart));
          tile.write_to(sums_of(sums, first, row));
        }
      });
    });
  }

  /// `body` gets the tile's number in the block, its first patch there, and its height.
  void for_each_tile(const Block& block, const std::function<void(const Dim&, const Dim&, int)>& body) {
    builder_.for_each("tile", ceil_div(block.patches, plan_.tile.rows), [&](const Dim& number) {
      with_tile_rows(builder_, block.number * plan_.tiles_per_block + number, product(grid_), plan_.tile.rows,
                     [&](const Dim& first, int height) { body(number, first - block.number * block_, height); });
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
            const Extents& apart = window_of(conv_).dilations;
            const Shape index{start[0], start[1] + row * apart[0], start[2] + column * apart[1], first_filter + filter};
            builder_.branch(loop::both(loop::less(index[1], shape[1]), loop::less(index[2], shape[2])),
                            [&] { Evaluator(kernel_, builder_).finish_anchor(index, value, lanes); });
          });
    });
  }

  std::int64_t plane_of(int row, int column) const { return std::int64_t{row} * transform_.inputs() + column; }
  /// Inputs are [plane, patch, channel], or [part, patch, plane, channel of the part]: the order that they are read in.
  Dim input_position(const Dim& patch, const Dim& plane, const Dim& channel) const {
    if (late_axes_ == 0) return plane * plane_ + patch * pitch_ + channel;
    return ((channel / kPart * block_ + patch) * transform_.planes() + plane) * kPart + channel % kPart;
  }
  /// Sums are [patch, plane, filter of the panel].
  Dim sum_position(const Dim& patch, const Dim& plane) const {
    return (patch * transform_.planes() + plane) * panels_.width();
  }

  Kernel& kernel_;
  loop::Builder& builder_;
  const graph::Node& conv_;
  int late_axes_;
  WinogradTransform transform_;
  WinogradPlan plan_;
  Shape grid_;
  std::int64_t channels_;
  std::int64_t block_;  ///< Patches in a whole block.
  std::int64_t pitch_;  ///< Floats from one patch to the next in a plane.
  std::int64_t plane_;  ///< Floats from one plane to the next. A line extra keeps planes in different cache sets.
  View input_;
  Panels panels_;
};

}  // namespace

std::string generate_winograd(Kernel& kernel, const WinogradForm& form) { return Winograd(kernel, form).generate(); }

}  // namespace planish::kernels
