// The code of a stage. Its innermost unrolled and vectorized loops form a register tile, whose accumulators stay in
// registers across the reduction loops directly around it.
#include "api/te/loops.h"
#include "api/te/point.h"
#include "base/text.h"
#include "compiler/kernels/gpu/threads.h"
#include "ir/graph/op.h"

namespace planish::te {
namespace {

constexpr std::int64_t kMostAccumulators = 64;
constexpr std::int64_t kMostCopies = 4096;
/// A parallel loop is cut into no more tasks than this.
constexpr std::int64_t kMostTasks = 256;

/// A point in the loop nest: the values of the enclosing loops, and the guards that are still to be tested.
struct Position {
  Bindings loops;
  kernels::Lanes lanes;
  std::vector<Guard> guards;  ///< In terms of the values in `loops`.
};

using Body = std::function<void(const Position&)>;

class Nest {
 public:
  Nest(StageLowering& lowering, const detail::StagePlan& stage, const TensorBox& region)
      : lowering_(lowering),
        builder_(lowering.builder),
        region_(region),
        loops_(lowering, stage, region),
        operation_(loops_.operation),
        levels_(loops_.levels),
        tile_(levels_.size()) {
    for (std::int64_t registers = 1; tile_ > 0; --tile_) {
      const Loops::Level& level = levels_[tile_ - 1];
      const bool is_spelled_out = level.mark == Mark::unrolled || level.mark == Mark::vectorized;
      if (!is_spelled_out || level.reduces() || !level.extent.is_constant() || !level.attachments.empty()) break;
      const std::int64_t count = ceil_div(level.extent.constant(), level.mark == Mark::vectorized ? lowering.lanes : 1);
      if (count > kMostAccumulators / std::max<std::int64_t>(registers, 1)) break;
      registers *= count;
    }
    for (sums_ = tile_; sums_ > 0 && levels_[sums_ - 1].reduces();) --sums_;
    resumes_ = std::ranges::any_of(std::span(levels_).first(sums_), &Loops::Level::reduces);
    has_barriers_ = std::ranges::any_of(levels_, [](const Loops::Level& level) {
      return std::ranges::any_of(level.attachments, [](const Stage& other) { return other->is_shared; });
    });
  }

  void generate() {
    if (resumes_) {
      clearing_ = true;
      run_loops(0, sums_, {}, [&](const Position& at) { run_tile(at); });
      clearing_ = false;
    }
    run_loops(0, sums_, {}, [&](const Position& at) { run_tile(at); });
  }

 private:
  /// Generates the loops [level, end) around `body`.
  void run_loops(std::size_t level, std::size_t end, const Position& at, const Body& body) {
    while (clearing_ && level < end && levels_[level].reduces()) ++level;
    if (level == end) {
      body(at);
      return;
    }
    const Loops::Level& loop = levels_[level];

    // A guard that rises with the loop variable becomes a shorter trip count, which costs nothing in the body.
    Dim count = loop.extent;
    std::vector<Guard> tests;
    // All threads of a block must reach its barriers, so those beyond an edge are stopped only at the tile.
    const bool postpones = has_barriers_ && !loop.reduces();
    for (const Guard& guard : loop.guards) {
      const Dim value = bound(guard.value, at.loops);
      const std::optional<Dim> stride = value.stride_along(loop.symbol());
      if (!postpones && loop.mark != Mark::unrolled && loop.mark != Mark::bound && stride && stride->is_constant() &&
          stride->constant() > 0) {
        count = min(count, ceil_div(guard.limit - value.substitute(loop.symbol(), 0), *stride));
      } else {
        tests.push_back(guard);
      }
    }
    count = builder_.let_index(max(count, 0), "count");
    const auto iteration = [&](const Dim& value, const kernels::Lanes& lanes = {}) {
      Position inside{at.loops, lanes, at.guards};
      inside.loops.emplace(loop.symbol(), value);
      loop::PrimExpr counts = loop::boolean(true);
      for (const Guard& test : tests) {
        const Guard here{bound(test.value, inside.loops), test.limit};
        if (postpones || loop.mark == Mark::vectorized) {
          inside.guards.push_back(here);
        } else {
          counts = loop::both(counts, loop::less(here.value, here.limit));
        }
      }
      builder_.branch(counts, [&] {
        if (!clearing_) run_attachments(level, inside);
        run_loops(level + 1, end, inside, body);
      });
    };
    run_loop(loop, count, iteration);
  }

  void run_loop(const Loops::Level& loop, const Dim& count,
                const std::function<void(const Dim&, const kernels::Lanes&)>& iteration) {
    const std::string hint = c_identifier(loop.axis.name());
    const auto scalar = [&](const Dim& value) { iteration(value, {}); };
    if (loop.mark == Mark::vectorized) {
      kernels::for_each_vector(builder_, count, lowering_.lanes, [&](const Dim& first, const kernels::Lanes& lanes) {
        iteration(first + lanes.lane(), lanes);
      });
    } else if (loop.mark == Mark::unrolled) {
      const std::int64_t outside = lowering_.copies;
      if (count.constant() > kMostCopies / outside) {
        throw UserError(
            "unroll: the loop '{}' of '{}' would make more than {} copies of its body; split it, and unroll the inner "
            "loop",
            loop.axis.name(), operation_.name, kMostCopies);
      }
      lowering_.copies *= count.constant();
      for (std::int64_t value = 0; value < count.constant(); ++value) scalar(value);
      lowering_.copies = outside;
    } else if (loop.mark == Mark::bound) {
      run_bound_loop(loop, scalar);
    } else if (loop.mark == Mark::parallel) {
      lowering_.parallel_loop = loop.axis.name();
      const Dim share =
          provably_at_most(count, kMostTasks) ? 1 : builder_.let_index(max(ceil_div(count, kMostTasks), 1), "share");
      builder_.for_threads("task", ceil_div(count, share), [&](const Dim& task, const Dim& worker) {
        lowering_.worker = worker;
        builder_.for_range(hint, task * share, share == 1 ? task + 1 : min(task * share + share, count), scalar);
      });
      lowering_.parallel_loop.clear();
      lowering_.worker = 0;
    } else {
      builder_.for_each(hint, count, scalar);
    }
  }

  /// Emits a loop that is bound to threads. In a shared stage, its extent may differ from the size of the block.
  void run_bound_loop(const Loops::Level& loop, const std::function<void(const Dim&)>& iteration) {
    const Dim threads = lowering_.grid.extents[loop.binding];
    const Dim own = lowering_.grid.position[loop.binding];
    if (loop.extent == threads) {
      iteration(own);
      return;
    }
    builder_.for_each("round", ceil_div(loop.extent, max(threads, 1)), [&](const Dim& round) {
      kernels::gpu::if_below(builder_, round * threads + own, loop.extent, iteration);
    });
  }

  void run_attachments(std::size_t level, const Position& at) {
    for (const Stage& stage : levels_[level].attachments) {
      TensorBox region = loops_.region_read(lowering_, stage.op(), level, at.loops);
      if (lowering_.is_for_gpu) {
        generate_in_launch(lowering_, *stage, region);
        continue;
      }
      region.pointer = builder_.scratch(internal(stage.op().dtype()), product(region.extents), lowering_.worker);
      lowering_.regions[&*stage.op()] = region;
      generate_stage(lowering_, *stage, region);
    }
  }

  /// The position of each accumulator of the tile.
  std::vector<Position> tile_positions(const Position& origin) const {
    std::vector positions{origin};
    for (const Loops::Level& level : std::span(levels_).subspan(tile_)) {
      const std::int64_t step = level.mark == Mark::vectorized ? lowering_.lanes : 1;
      std::vector<Position> inner;
      for (const Position& outer : positions) {
        for (std::int64_t first = 0; first < level.extent.constant(); first += step) {
          Position& position = inner.emplace_back(outer);
          const auto width = static_cast<int>(std::min(step, level.extent.constant() - first));
          position.lanes = {width, width};
          position.loops.emplace(level.symbol(), first + position.lanes.lane());
          for (const Guard& guard : level.guards)
            position.guards.push_back({bound(guard.value, position.loops), guard.limit});
        }
      }
      positions = std::move(inner);
    }
    return positions;
  }

  /// The value of an index in one lane. Gives nothing unless the index is known not to decrease from lane to lane.
  static std::optional<Dim> in_lane(const Dim& value, const kernels::Lanes& lanes, int lane) {
    if (lanes.width == 1) return value;
    const std::string symbol = *lanes.lane().symbol_name();
    const std::optional<Dim> stride = value.stride_along(symbol);
    return stride && provably_at_most(0, *stride) ? std::optional(value.substitute(symbol, lane)) : std::nullopt;
  }

  /// Emits the tile twice: without guards for whole tiles, and with them for tiles at an edge.
  void run_tile(const Position& origin) {
    std::vector<Position> positions = tile_positions(origin);
    if (has_barriers_) {
      compute_tile(origin, positions);
      return;
    }
    Shape slacks;
    for (const Position& position : positions) {
      for (const Guard& guard : position.guards) {
        const std::optional<Dim> last = in_lane(guard.value, position.lanes, position.lanes.width - 1);
        const Dim slack = last ? guard.limit - *last : 0;
        const auto alike =
            std::ranges::find_if(slacks, [&](const Dim& other) { return (other - slack).is_constant(); });
        if (alike == slacks.end()) {
          slacks.push_back(slack);
        } else {
          *alike = min(*alike, slack);
        }
      }
    }
    loop::PrimExpr is_whole = loop::boolean(true);
    for (const Dim& slack : slacks) is_whole = loop::both(is_whole, loop::less(Dim(0), slack));
    std::vector<Position> unguarded = positions;
    for (Position& position : unguarded) position.guards.clear();
    builder_.branch(is_whole, [&] { compute_tile(origin, unguarded); }, [&] { compute_tile(origin, positions); });
  }

  void compute_tile(const Position& origin, const std::vector<Position>& positions) {
    const auto for_each_point = [&](const Bindings& reductions, const auto& body) {
      for (std::size_t i = 0; i < positions.size(); ++i)
        visit(positions[i], reductions, [&](Point& point, const Bindings& axes) { body(i, point, axes); });
    };
    if (clearing_ || operation_.reduction.empty()) {
      for_each_point({}, [&](std::size_t, Point& point, const Bindings& axes) {
        point.store(region_, index_of(axes),
                    clearing_ ? identity() : point.evaluate(operation_, *operation_.term, axes));
      });
      return;
    }
    std::vector<loop::PrimExpr> totals;
    totals.reserve(positions.size());
    for (const Position& position : positions)
      totals.push_back(builder_.mutable_variable(loop::splat(identity(), position.lanes.width), "total"));
    if (resumes_)
      for_each_point({}, [&](std::size_t i, Point& point, const Bindings& axes) {
        builder_.assign(totals[i], point.load(region_, index_of(axes)));
      });
    run_loops(sums_, tile_, origin, [&](const Position& at) {
      for_each_point(at.loops, [&](std::size_t i, Point& point, const Bindings& axes) {
        builder_.assign(totals[i], accumulate(totals[i], point, axes));
      });
    });
    for_each_point({}, [&](std::size_t i, Point& point, const Bindings& axes) {
      point.store(region_, index_of(axes), totals[i]);
    });
  }

  /// Calls `body` with the operation's axes at `position`, under its guards.
  void visit(const Position& position, const Bindings& reductions,
             const std::function<void(Point&, const Bindings&)>& body) {
    loop::PrimExpr first_counts = loop::boolean(true);
    for (const Guard& guard : position.guards) {
      if (const std::optional<Dim> first = in_lane(guard.value, position.lanes, 0))
        first_counts = loop::both(first_counts, loop::less(*first, guard.limit));
    }
    builder_.branch(first_counts, [&] {
      Point point(lowering_, position.lanes.lane(), position.lanes.width);
      if (const loop::PrimExpr tail = position.lanes.mask()) point.restrict_lanes(tail, true);
      for (const Guard& guard : position.guards) {
        const loop::PrimExpr value = point.number(guard.value);
        if (value.lanes() > 1)
          point.restrict_lanes(loop::less(value, guard.limit), in_lane(guard.value, position.lanes, 0).has_value());
      }
      Bindings loops = position.loops;
      loops.insert(reductions.begin(), reductions.end());
      Bindings axes;
      for (const Axis& axis : operation_.all_axes())
        axes.emplace(symbol_of(axis), bound(loops_.axes.at(symbol_of(axis)), loops));
      body(point, axes);
    });
  }

  Shape index_of(const Bindings& axes) const {
    Shape index;
    for (const Axis& axis : operation_.axes) index.push_back(axes.at(symbol_of(axis)));
    return index;
  }

  loop::PrimExpr identity() const {
    const loop::Type type{internal(operation_.dtype)};
    if (operation_.reduction == "sum") return loop::literal(type, 0);
    loop::PrimExpr lowest = identity_of(graph::Reduction::max, type);
    if (operation_.reduction == "max") return lowest;
    return is_float(type.element) ? -lowest : lowest ^ loop::integer_literal(type, -1);
  }

  loop::PrimExpr accumulate(const loop::PrimExpr& total, Point& point, const Bindings& axes) const {
    const Expr& term = *operation_.term;
    const auto value_of = [&](const Expr& expr) { return point.evaluate(operation_, expr, axes); };
    if (operation_.reduction != "sum")
      return (operation_.reduction == "max" ? loop::maximum : loop::minimum)(total, value_of(term));
    if (term->kind != Kind::apply || term->name != "multiply") return total + value_of(term);
    const loop::PrimExpr factor = value_of(term->operands[0]);
    return loop::multiply_add(factor, value_of(term->operands[1]), total);
  }

  StageLowering& lowering_;
  graph::RoutineBuilder& builder_;
  const TensorBox& region_;
  Loops loops_;
  const Operation& operation_;
  const std::vector<Loops::Level>& levels_;
  std::size_t tile_;  ///< The first level of the tile.
  std::size_t sums_;  ///< The first of the reduction levels directly outside the tile.
  bool resumes_;      ///< Further reductions lie outside those, so the accumulators pass through memory.
  bool has_barriers_;
  bool clearing_ = false;  ///< This pass over the loops only sets that memory to the reduction's identity.
};

}  // namespace

void generate_stage(StageLowering& lowering, const detail::StagePlan& stage, const TensorBox& region) {
  Nest(lowering, stage, region).generate();
}

}  // namespace planish::te
