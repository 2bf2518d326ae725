// 3x3 convolutions of stride 1 with fewer multiplications. The output is cut into square patches. For a block of
// patches, the input is transformed into planes of [patch, channel]; then, a panel of filters at a time, each plane is
// multiplied by its weights and the sums are transformed back. A block is sized so that all of this stays in L2.
#include "graph/ops.h"
#include "kernels/generators.h"
#include "kernels/panels.h"
#include "kernels/winograd_tile.h"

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

ProductSize size_of_plane(const graph::Node& conv, const WinogradForm& form) {
  return {conv.graph->typical(product(patch_grid(conv, form.patch_size))), conv.inputs[1].dim(3).constant(),
          conv.inputs[1].dim(2).constant()};
}

/// `tuned`, if there is one, has a say in the tile and the block.
Plan make_plan(const graph::Node& conv, const Options& options, const WinogradForm& form, Kernel* tuned = nullptr) {
  const WinogradTransform transform(form.patch_size);
  const Target& target = options.target;
  const ProductSize size = size_of_plane(conv, form);
  const std::int64_t channels = size.depth;
  const std::int64_t filters = size.columns;
  const std::int64_t patches = size.rows;
  const std::int64_t weight_bytes =
      (form.keeps_taps ? WinogradTile::kTaps : transform.planes()) * channels * filters * 4;
  const std::int64_t patch_bytes = transform.planes() * channels * 4;

  const auto choose = [&](const std::string& knob, int usual, const std::vector<int>& others) {
    return tuned ? tuned->choose(knob, usual, others) : usual;
  };
  Plan plan{};
  if (form.keeps_taps) {
    plan.tile = WinogradTile::choose(target, transform, size);
    plan.tile.panel = options.packing_target().float_lanes();
  } else {
    plan.tile = tuned ? tuned_tile(*tuned, size) : choose_tile(options, size);
  }
  plan.shares_blocks = choose("shares_blocks", weight_bytes > 2 * target.l2_bytes ? 1 : 0, {0, 1}) != 0;
  const std::int64_t tiles = ceil_div(patches, plan.tile.rows);
  // Weights that fit in L2 get most of it.
  const int own_share = weight_bytes < target.l2_bytes ? 1 : 2;
  const std::int64_t budget =
      target.l2_bytes / 8 * choose("eighths_of_l2", plan.shares_blocks ? 8 : own_share, {4, 2, 8, 1});
  const std::int64_t blocks = ceil_div(tiles, std::max<std::int64_t>(budget / (patch_bytes * plan.tile.rows), 1));
  plan.tiles_per_block = ceil_div(tiles, blocks);

  constexpr double kTransformCyclesPerVector = 3;
  const std::int64_t vectors = patches * transform.planes() *
                               (ceil_div(channels, target.float_lanes()) + ceil_div(filters, target.float_lanes()));
  const double streaming = static_cast<double>(weight_bytes) / target.memory_bytes_per_cycle;
  plan.cycles = std::max(plan.tile.cycles * (form.keeps_taps ? 1 : transform.planes()), streaming) +
                kTransformCyclesPerVector * static_cast<double>(vectors);
  return plan;
}

class Winograd {
 public:
  Winograd(Kernel& kernel, const WinogradForm& form)
      : kernel_(kernel),
        builder_(kernel.builder()),
        conv_(*kernel.anchor()),
        keeps_taps_(form.keeps_taps),
        transform_(form.patch_size),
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
        transform_.planes() * (keeps_taps_ ? block_ * round_up(channels_, kPart) : plane_);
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
                       keeps_taps_ ? " from taps" : "", block_, plan_.tile.rows, panels_.width());
  }

 private:
  static constexpr std::int64_t kPart = WinogradTile::kChannels;

  struct Block {
    Dim number;
    Dim patches;
    Expr planes;
  };

  graph::Value weight_matrix() const {
    const graph::Value taps = conv_.inputs[1];
    if (!keeps_taps_) return transform_.weights(taps);
    return ops::reshape(ops::transpose(taps, {2, 0, 1, 3}), {channels_ * WinogradTile::kTaps, taps.dim(3)});
  }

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
      if (keeps_taps_) {
        multiply_by_taps(block, panel, sums);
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

  void multiply_by_taps(const Block& block, const Panel& panel, const Expr& sums) {
    const int lanes = kernel_.lanes();
    builder_.for_each("sum", block.patches * transform_.planes(), [&](const Dim& i) {
      builder_.store(sums, loop::ramp(i * lanes, 1, lanes), loop::literal({DType::f32, lanes}, 0));
    });
    // The rows and tiles of one part share out the fetching of the next.
    const Dim rate = ceil_div(panel.pitch * WinogradTile::kTaps, transform_.inputs() * plan_.tiles_per_block);
    builder_.for_each("part", ceil_div(channels_, kPart), [&](const Dim& part) {
      const Dim channels = builder_.let_index(min(Dim(channels_) - part * kPart, kPart), "channels");
      const Panel weights = panel.advanced(part * kPart * WinogradTile::kTaps);
      const Lookahead next{weights.advanced(kPart * WinogradTile::kTaps).pointer, rate};
      for_each_tile(block, [&](const Dim& number, const Dim& first, int height) {
        const Expr inputs = builder_.let(loop::address(block.planes, input_position(first, 0, part * kPart)), "inputs");
        for (int row = 0; row < transform_.inputs(); ++row) {
          WinogradTile tile(builder_, transform_, lanes, row, height);
          tile.accumulate(
              [&](int patch, int column) {
                return loop::address(inputs, input_position(patch, plane_of(row, column), 0));
              },
              channels, weights, next.advanced((number * transform_.inputs() + row) * kPart));
          tile.add_to([&](int patch, int column) {
            return loop::address(sums, sum_position(first + patch, plane_of(row, column)));
          });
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
            const Shape index{start[0], start[1] + row, start[2] + column, first_filter + filter};
            builder_.branch(loop::both(loop::less(index[1], shape[1]), loop::less(index[2], shape[2])),
                            [&] { Evaluator(kernel_, builder_).finish_anchor(index, value, lanes); });
          });
    });
  }

  std::int64_t plane_of(int row, int column) const { return std::int64_t{row} * transform_.inputs() + column; }
  /// Inputs are [plane, patch, channel], or [part, patch, plane, channel of the part]: the order that they are read in.
  Dim input_position(const Dim& patch, const Dim& plane, const Dim& channel) const {
    if (!keeps_taps_) return plane * plane_ + patch * pitch_ + channel;
    return ((channel / kPart * block_ + patch) * transform_.planes() + plane) * kPart + channel % kPart;
  }
  /// Sums are [patch, plane, filter of the panel].
  Dim sum_position(const Dim& patch, const Dim& plane) const {
    return (patch * transform_.planes() + plane) * panels_.width();
  }

  Kernel& kernel_;
  loop::Builder& builder_;
  const graph::Node& conv_;
  bool keeps_taps_;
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

std::vector<WinogradForm> winograd_forms(const graph::Node& conv, const Options& options) {
  const auto& window = conv.get<graph::Window>("window");
  const graph::Value weights = conv.inputs[1];
  // All the CPUs of a library must agree.
  Options packing = options;
  packing.target = options.packing_target();
  packing.newest.reset();
  const Target& target = packing.target;
  if (options.exact || options.level < 3 || weights.stage() == graph::Stage::run || weights.dtype() != DType::f32)
    return {};
  if (window.kernel != Extents{3, 3} || window.strides != Extents{1, 1} || window.dilations != Extents{1, 1} ||
      conv.get<std::int64_t>("groups") != 1 || weights.dim(2).constant() < target.float_lanes()) {
    return {};
  }
  // A CPU with few registers would transform the taps again for each patch.
  const bool may_keep_taps = options.packing >= 2 && target.oldest().vector_registers == target.vector_registers;
  std::vector<WinogradForm> forms;
  for (WinogradForm form : {WinogradForm{2}, {4}, {4, true}}) {
    if (form.keeps_taps ? !may_keep_taps : options.small) continue;
    form.cycles = make_plan(conv, packing, form).cycles;
    forms.insert(std::ranges::upper_bound(forms, form.cycles, {}, &WinogradForm::cycles), form);
  }
  return forms;
}

std::string generate_winograd(Kernel& kernel, const WinogradForm& form) { return Winograd(kernel, form).generate(); }

}  // namespace planish::kernels
