#include "compiler/kernels/conv/winograd_products.h"

#include "compiler/kernels/gemm/rounding.h"

namespace planish::kernels {

using loop::PrimExpr;

namespace {

constexpr std::int64_t kPart = WinogradTile::kChannels;

}  // namespace

WinogradProducts::WinogradProducts(Kernel& kernel, const WinogradLayer& layer, const WinogradPlan& plan,
                                   const Panels& panels)
    : KernelWriter(kernel),
      layer_(layer),
      transform_(layer.transform),
      plan_(plan),
      panels_(panels),
      block_(plan.tiles_per_block * plan.tile.rows),
      pitch_(conflict_free_pitch(round_up(layer_.channels, kernel.lanes())).constant()),
      plane_(block_ * pitch_ +
             round_up((planes_to_prepare() > 0 ? PairedProduct::kNotesPerRow * block_ : 0) + 1, kCacheLineBytes / 4)) {
  if (ceil_div(product(layer_.grid), block_) == 1) overhang_ = WinogradOverhang::of(layer);
  if (layer.takes_words) word_factors_ = kernel.operand(layer.word_weights().factors, Kernel::Need::contiguous_rows);
}

std::int64_t WinogradProducts::input_floats() const {
  return transform_.planes() * (layer_.run_time_axes > 0 ? block_ * round_up(layer_.channels, kPart) : plane_);
}

std::int64_t WinogradProducts::accumulator_floats() const {
  return (transform_.planes() * block_ + (plan_.is_staged ? transform_.inputs() * kPart : 0)) * panels_.width();
}

Dim WinogradProducts::input_position(const Dim& patch, const Dim& plane, const Dim& channel) const {
  if (layer_.run_time_axes == 0) return plane * plane_ + patch * pitch_ + channel;
  return ((channel / kPart * block_ + patch) * transform_.planes() + plane) * kPart + channel % kPart;
}

PrimExpr WinogradProducts::notes(const PatchBlock& block, const Dim& plane) const {
  return builder_.let(loop::address(block.planes, input_position(block_, plane, 0)), "notes");
}

PrimExpr WinogradProducts::word_scales(const Dim& plane, const Dim& filter) const {
  const WordFactorLayout layout(layer_.channels, layer_.conv.inputs[1].dim(3).constant());
  return builder_.let(loop::load(word_factors_.pointer,
                                 loop::ramp(word_factors_.at({plane, layout.column_scales + filter}), 1, lanes_)),
                      "scales");
}

PairedProduct WinogradProducts::paired(const PatchBlock& block, const Dim& plane) const {
  return panels_.paired(plane, notes(block, plane), block_);
}

void WinogradProducts::prepare(const PatchBlock& block, const Dim& plane) const {
  // The last tile may reach past the patches, into rows of the block that no product reads.
  builder_.for_each("tile", ceil_div(block.patches, plan_.tile.rows), [&](const Dim& tile) {
    const Dim first = tile * plan_.tile.rows;
    std::vector<PrimExpr> rows(plan_.tile.rows);
    for (int row = 0; row < plan_.tile.rows; ++row)
      rows[row] = builder_.let(loop::address(block.planes, input_position(first + row, plane, 0)), "row");
    if (layer_.takes_words) {
      round_rows(kernel_, {layer_.channels, rows, loop::address(notes(block, plane), first),
                           builder_.let(word_factors_.address({plane, 0}), "factors")});
    } else {
      paired(block, plane).prepare(1, [&](const Dim& /*run*/) { return rows; }, rows, first);
    }
  });
}

void WinogradProducts::multiply(const PatchBlock& block, const Panel& panel, const Dim& first_filter,
                                const PrimExpr& accumulators, const TileFootprints& footprints) const {
  const Operands operands{block, panel, accumulators, first_filter, footprints};
  if (plan_.is_staged) {
    multiply_staged(operands);
  } else if (layer_.run_time_axes == 2) {
    multiply_from_taps(operands);
  } else if (layer_.run_time_axes == 1) {
    for (int row = 0; row < transform_.inputs(); ++row) multiply_from_1d(operands, row);
  } else {
    multiply_planes(operands);
  }
}

void WinogradProducts::multiply_planes(const Operands& operands) const {
  builder_.for_each_index("point", {transform_.inputs(), transform_.inputs()}, [&](const Shape& point) {
    Operands own = operands;
    own.weights = operands.weights.advanced((point[0] * transform_.inputs() + point[1]) * layer_.depth());
    multiply_plane(own, point[0], point[1], 0, layer_.depth(), [&](const Dim& number, std::int64_t tiles) {
      return panels_.lookahead(own.weights, layer_.depth(), number, tiles);
    });
  });
}

void WinogradProducts::multiply_staged(const Operands& operands) const {
  const int side = transform_.inputs();
  const std::int64_t taps = layer_.stored_numbers();
  const PrimExpr stage = builder_.let(loop::address(operands.accumulators, accumulator_position(block_, 0)), "stage");
  clear_accumulators(operands);
  builder_.for_each_index("part", {ceil_div(layer_.channels, kPart), side}, [&](const Shape& index) {
    const Dim& part = index[0];
    const Dim& row = index[1];
    const Dim channels = builder_.let_index(min(layer_.channels - part * kPart, kPart), "channels");
    const Panel stored = operands.weights.advanced(part * kPart * taps);
    for (int each = 0; each < side; ++each)
      builder_.branch(loop::equal(row, Dim(each)), [&] { stage_row(stored, channels, each, stage); });
    builder_.for_each("column", side, [&](const Dim& column) {
      const Panel weights = Panel{stage, panels_.width(), stored.columns, true}.advanced(column * kPart);
      // Each plane and tile of one part prefetches a share of the next part.
      const Dim share = ceil_div(stored.pitch * taps, transform_.planes());
      const PrimExpr next = loop::address(stored.advanced(kPart * taps).pointer, (row * side + column) * kPart * share);
      multiply_plane({operands.block, weights, operands.accumulators}, row, column, part * kPart, channels,
                     [&](const Dim& number, std::int64_t tiles) {
                       return Lookahead{next, ceil_div(share, tiles)}.advanced(number * kPart);
                     });
    });
  });
}

void WinogradProducts::stage_row(const Panel& taps, const Dim& channels, int row, const PrimExpr& stage) const {
  builder_.for_each("channel", channels, [&](const Dim& channel) {
    for (std::int64_t filter = 0; filter < taps.columns.bounds().high; filter += lanes_) {
      Dim position = channel * panels_.width() + filter;
      for (const PrimExpr& weight : layer_.finish_weights(kernel_, taps, row, channel, filter)) {
        builder_.store(stage, loop::ramp(position, 1, lanes_), weight);
        position += kPart * panels_.width();
      }
    }
  });
}

void WinogradProducts::clear_accumulators(const Operands& operands) const {
  builder_.for_each("sum", accumulator_position(operands.block.patches, 0) / lanes_, [&](const Dim& i) {
    builder_.store(operands.accumulators, loop::ramp(i * lanes_, 1, lanes_), loop::real(0));
  });
}

void WinogradProducts::for_each_plane_tile(const PatchBlock& block, const Dim& row, const Dim& column,
                                           const PlaneTile& body) const {
  if (!overhang_) {
    for_each_tile(block, 0, [&](const Dim& number, const Dim& first, int height) {
      Shape patches(height);
      for (int i = 0; i < height; ++i) patches[i] = first + i;
      body(number, plan_.tiles_per_block, patches);
    });
    return;
  }
  // A point is needed by all the patches of its axis, or by all but the first or the last.
  const auto with_patches = [&](int axis, const Dim& point, const auto& body) {
    const int last = transform_.inputs() - 1;
    const std::int64_t all = overhang_->patches(axis);
    const auto spares = [&](int end) {
      return overhang_->needing(axis, end).count < all ? loop::in_range(point - end, 1) : loop::boolean(false);
    };
    builder_.branch(
        spares(0) | spares(last), [&] { body(builder_.let_index(max(shift(axis) - point, 0)), all - 1); },
        [&] { body(0, all); });
  };
  with_patches(0, row, [&](const Dim& top, std::int64_t rows) {
    with_patches(1, column, [&](const Dim& left, std::int64_t columns) {
      const std::int64_t count = rows * columns;
      if (count == 0) return;
      const std::int64_t tiles = ceil_div(count, plan_.tile.rows);
      builder_.for_each("tile", tiles, [&](const Dim& number) {
        const auto height = static_cast<int>(ceil_div(count, tiles));
        with_tile_rows(builder_, number, count, height, [&](const Dim& first, int own_height) {
          Shape patches(own_height);
          for (int i = 0; i < own_height; ++i)
            patches[i] = builder_.let_index(
                (top + (first + i) / columns) * layer_.grid[2] + left + (first + i) % columns, "patch");
          body(number, tiles, patches);
        });
      });
    });
  });
}

/// The operands' weights are those of this plane, from `first_channel` on. Staged weights come in parts of the
/// channels, so their products are added to the accumulators.
void WinogradProducts::multiply_plane(const Operands& operands, const Dim& row, const Dim& column,
                                      const Dim& first_channel, const Dim& depth,
                                      const TileLookahead& lookahead) const {
  const Dim plane = row * transform_.inputs() + column;
  for_each_plane_tile(operands.block, row, column, [&](const Dim& number, std::int64_t tiles, const Shape& patches) {
    Tile tile(kernel_, static_cast<int>(patches.size()), operands.weights.columns, layer_.format());
    if (operands.footprints) tile.footprints = operands.footprints(patches[0], row, column);
    std::vector<PrimExpr> rows;
    for (const Dim& patch : patches)
      rows.push_back(
          builder_.let(loop::address(operands.block.planes, input_position(patch, plane, first_channel)), "row"));
    const Lookahead ahead = lookahead(number, tiles);
    if (plan_.tile.is_paired) {
      paired(operands.block, plane).multiply(tile, rows, patches, operands.weights, operands.first_filter, ahead);
    } else {
      for (PrimExpr& start : rows) start = as_pointer(start, layer_.format().left);
      tile.accumulate(rows, {{depth}, {layer_.format().dot_group()}}, operands.weights, ahead);
    }
    std::vector<PrimExpr> of_filters;
    std::vector<PrimExpr> of_patches;
    if (layer_.takes_words) {
      for (int vector = 0; vector < tile.vectors(); ++vector)
        of_filters.push_back(word_scales(plane, operands.first_filter + vector * lanes_));
      const PrimExpr scales = notes(operands.block, plane);
      for (const Dim& patch : patches) of_patches.push_back(builder_.let(loop::load(scales, patch), "scale"));
    }
    tile.drain([&](int patch, std::int64_t filter, PrimExpr value, const Lanes& lanes) {
      if (layer_.takes_words)
        value = loop::cast(value, ElementType::f32) * of_filters[filter / lanes_] * of_patches[patch];
      const PrimExpr place = loop::ramp(accumulator_position(patches[patch], plane) + filter, 1, lanes.width);
      builder_.store(operands.accumulators, place,
                     plan_.is_staged ? loop::load(operands.accumulators, place) + value : value);
    });
  });
}

void WinogradProducts::multiply_from_1d(const Operands& operands, int row) const {
  if (tiles_of_row(row) == 0) return;
  const Operands own{operands.block, operands.weights.advanced(layer_.stored_row(row, 0, 0)), operands.accumulators};
  // Each tile of one row prefetches a share of the next row.
  const Lookahead next{own.weights.advanced(layer_.channels * 3).pointer,
                       ceil_div(own.weights.pitch * 3, tiles_of_row(row))};
  for_each_tile(own.block, row, [&](const Dim& number, const Dim& first, int height) {
    WinogradTile tile(kernel_, layer_, row, accumulators_of_tile(height));
    builder_.for_each("part", ceil_div(layer_.channels, kPart), [&](const Dim& part) {
      accumulate_part(tile, own, row, first, part, next.advanced(number * layer_.channels + part * kPart));
    });
    write(tile, own.accumulators, row, first);
  });
}

void WinogradProducts::multiply_from_taps(const Operands& operands) const {
  clear_accumulators(operands);
  // Each pass over one part prefetches a share of the next part.
  std::int64_t passes = 0;
  for (int row = 0; row < transform_.inputs(); ++row) passes += tiles_of_row(row);
  const std::int64_t taps = layer_.stored_numbers();
  builder_.for_each("part", ceil_div(layer_.channels, kPart), [&](const Dim& part) {
    Lookahead next{operands.weights.advanced((part + 1) * kPart * taps).pointer,
                   ceil_div(operands.weights.pitch * taps, passes)};
    for (int row = 0; row < transform_.inputs(); ++row) {
      for_each_tile(operands.block, row, [&](const Dim& number, const Dim& first, int height) {
        WinogradTile tile(kernel_, layer_, row, accumulators_of_tile(height));
        accumulate_part(tile, operands, row, first, part, next.advanced(number * kPart));
        write(tile, operands.accumulators, row, first);
      });
      next = next.advanced(tiles_of_row(row) * kPart);
    }
  });
}

std::vector<WinogradTile::Accumulator> WinogradProducts::accumulators_of_tile(int height) const {
  // All tiles leave out the same accumulators only if each starts at the image's left edge.
  const bool spares = overhang_ && (plan_.tile.rows % overhang_->patches(1) == 0 || plan_.tiles_per_block == 1);
  std::vector<WinogradTile::Accumulator> accumulators;
  for (int column = 0; column < transform_.inputs(); ++column) {
    for (int patch = 0; patch < height; ++patch) {
      if (!spares || overhang_->needing(1, column).holds(patch % overhang_->patches(1)))
        accumulators.push_back({patch, column});
    }
  }
  return accumulators;
}

void WinogradProducts::accumulate_part(WinogradTile& tile, const Operands& operands, int row, const Dim& first,
                                       const Dim& part, const Lookahead& lookahead) const {
  const Dim channels = builder_.let_index(min(layer_.channels - part * kPart, kPart), "channels");
  const PrimExpr inputs =
      builder_.let(loop::address(operands.block.planes, input_position(first, 0, part * kPart)), "inputs");
  const auto input_of = [&](const WinogradTile::Accumulator& accumulator) {
    return loop::address(inputs, input_position(accumulator.patch, transform_.plane(row, accumulator.column), 0));
  };
  tile.accumulate(input_of, channels, operands.weights.advanced(layer_.stored_row(0, 0, part * kPart)), lookahead);
}

void WinogradProducts::write(const WinogradTile& tile, const PrimExpr& accumulators, int row, const Dim& first) const {
  tile.write_to([&](const WinogradTile::Accumulator& accumulator) {
    return loop::address(accumulators,
                         accumulator_position(first + accumulator.patch, transform_.plane(row, accumulator.column)));
  });
}

std::int64_t WinogradProducts::tiles_of_row(int row) const {
  if (!overhang_) return plan_.tiles_per_block;
  return ceil_div(overhang_->needing(0, row).count * overhang_->patches(1), plan_.tile.rows);
}

void WinogradProducts::for_each_tile(const PatchBlock& block, int row, const TileBody& body) const {
  if (overhang_) {
    const WinogradOverhang::PatchRange rows = overhang_->needing(0, row);
    builder_.for_each("tile", tiles_of_row(row), [&](const Dim& number) {
      with_tile_rows(builder_, number, rows.count * layer_.grid[2], plan_.tile.rows,
                     [&](const Dim& first, int height) { body(number, rows.first * layer_.grid[2] + first, height); });
    });
    return;
  }
  builder_.for_each("tile", ceil_div(block.patches, plan_.tile.rows), [&](const Dim& number) {
    with_tile_rows(builder_, block.number * plan_.tiles_per_block + number, product(layer_.grid), plan_.tile.rows,
                   [&](const Dim& first, int height) { body(number, first - block.number * block_, height); });
  });
}

}  // namespace planish::kernels
