#include "api/array/moves.h"

#include <cstring>

#include "api/array/threads.h"
#include "ir/graph/arithmetic.h"

namespace planish::lazy {
namespace {

constexpr std::int64_t kBytesWorthAThread = 1 << 20;

/// Threads share the outermost axis that is long enough.
void copy_to(const NodePtr& source, std::byte* to, const Extents& to_strides) {
  const Extents& shape = source->shape;
  const Located from = locate(source);
  const int bytes = size_of(source->dtype);
  const std::int64_t total = element_count(shape) * bytes;
  if (total < 2 * kBytesWorthAThread) {
    copy_strided(shape, bytes, from.data(), from.layout.strides, to, to_strides);
    return;
  }
  const std::int64_t long_enough = std::min<std::int64_t>(std::ranges::max(shape), 64);
  const auto axis = std::ranges::find_if(shape, [&](std::int64_t size) { return size >= long_enough; }) - shape.begin();
  in_shares(shape[axis], ceil_div(kBytesWorthAThread, total / shape[axis]),
            [&](std::int64_t first, std::int64_t count) {
              Extents share = shape;
              share[axis] = count;
              copy_strided(share, bytes, from.data() + first * from.layout.strides[axis] * bytes, from.layout.strides,
                           to + first * to_strides[axis] * bytes, to_strides);
            });
}

/// The elements of an evaluated input, in memory that the caller may write.
Memory writable(const NodePtr& input) { return is_unshared(input) ? input->data : dense_copy(input); }

void place(const NodePtr& part, const Layout& layout, const Memory& whole) {
  if (element_count(part->shape) > 0) copy_to(part, whole.get() + layout.offset * size_of(part->dtype), layout.strides);
}

/// An array [outer, length, inner] as blocks of `inner` elements. The strides are in bytes.
struct Blocks {
  Blocks(std::byte* start, const Extents& shape, const Extents& strides, std::int64_t bytes)
      : data(start),
        length(shape[1]),
        outer_stride(strides[0] * bytes),
        stride(strides[1] * bytes),
        inner_stride(shape[2] > 1 ? strides[2] * bytes : bytes) {}

  Blocks(const Memory& dense, const Extents& shape, std::int64_t bytes)
      : Blocks(dense.get(), shape, row_major_strides(shape), bytes) {
    owner = dense;
  }

  std::byte* data;
  std::int64_t length;
  std::int64_t outer_stride;
  std::int64_t stride;
  std::int64_t inner_stride;
  Memory owner;
};

/// If `count` blocks are a good part of the node and are not contiguous, a blocked copy of it all is the faster way.
Blocks blocks_of(const NodePtr& node, std::int64_t count) {
  const Located found = locate(node);
  const int bytes = size_of(node->dtype);
  const Blocks in_place(found.data(), node->shape, found.layout.strides, bytes);
  return in_place.inner_stride == bytes || 8 * count < in_place.length ? in_place
                                                                       : Blocks(dense_copy(node), node->shape, bytes);
}

enum class Direction : std::uint8_t { gather, scatter };

/// Moves `bytes` for each of `positions` between `indexed` and `plain`, in order. `kBytes` is that number, or 0.
template <Direction kDirection, class Position, std::size_t kBytes>
void move_blocks(const Blocks& blocks, std::byte* indexed, std::byte* plain, std::int64_t plain_stride,
                 std::span<const Position> positions, std::size_t bytes) {
  constexpr std::size_t kAhead = kBytes == 0 ? 8 : 32;
  constexpr std::size_t kMostPrefetched = 256;
  const std::int64_t stride = blocks.stride;
  const auto length = static_cast<std::uint64_t>(blocks.length);
  for (std::size_t i = 0; i < positions.size(); ++i, plain += plain_stride) {
    // Random positions would otherwise wait for memory a few at a time.
    if (i + kAhead < positions.size() && positions[i + kAhead] < length) {
      const std::byte* later = indexed + static_cast<std::int64_t>(positions[i + kAhead]) * stride;
      for (std::size_t line = 0; line < (kBytes == 0 ? std::min(bytes, kMostPrefetched) : 1); line += 64)
        __builtin_prefetch(later + line, 0, 2);
    }
    const Position position = positions[i];
    if (position >= length) [[unlikely]]
      throw IndexError("an array of indices was written to after it was used, and is now out of range");
    std::byte* block = indexed + static_cast<std::int64_t>(position) * stride;
    const bool gathers = kDirection == Direction::gather;
    std::memcpy(gathers ? plain : block, gathers ? block : plain, kBytes == 0 ? bytes : kBytes);
  }
}

/// Moves `count` blocks from number `first` on, counting through the positions for each outer index. The blocks of
/// `plain` are contiguous, and `block_bytes` long.
template <Direction kDirection, class Position>
void move_range(const Blocks& indexed, const Blocks& plain, const LazyNode& positions, std::int64_t block_bytes,
                std::int64_t first, std::int64_t count) {
  const std::int64_t bytes = indexed.inner_stride == plain.inner_stride ? block_bytes : plain.inner_stride;
  auto move = move_blocks<kDirection, Position, 0>;
  if (bytes == 1) move = move_blocks<kDirection, Position, 1>;
  if (bytes == 2) move = move_blocks<kDirection, Position, 2>;
  if (bytes == 4) move = move_blocks<kDirection, Position, 4>;
  if (bytes == 8) move = move_blocks<kDirection, Position, 8>;
  const std::span all(reinterpret_cast<const Position*>(positions.data.get()), positions.shape[0]);
  for (std::int64_t outer = first / std::ssize(all), start = first % std::ssize(all); count > 0; ++outer, start = 0) {
    const std::int64_t length = std::min(std::ssize(all) - start, count);
    for (std::int64_t piece = 0; piece * bytes < block_bytes; ++piece) {
      move(indexed, indexed.data + outer * indexed.outer_stride + piece * indexed.inner_stride,
           plain.data + outer * plain.outer_stride + start * plain.stride + piece * bytes, plain.stride,
           all.subspan(start, length), bytes);
    }
    count -= length;
  }
}

template <Direction kDirection>
auto mover_for(const LazyNode& positions) {
  return positions.dtype == int64 ? move_range<kDirection, std::uint64_t> : move_range<kDirection, std::uint32_t>;
}

/// Copies a small view of `whole`, which then no longer keeps that from being written in place.
void detach(const NodePtr& view, const NodePtr& whole) {
  if (base_of(view) != whole || view->recipe.kind != Kind::view ||
      2 * element_count(view->shape) > element_count(whole->shape))
    return;
  view->data = dense_copy(view);
  view->base = nullptr;
  view->recipe = {};
}

/// In a graph: the flat position of each element of `shape` under `layout`.
Value flat_positions(graph::Graph& graph, const Extents& shape, const Layout& layout) {
  Value positions = ops::size_as(graph, layout.offset);
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    const Value steps = ops::iota(graph, shape[axis]) * ops::size_as(graph, layout.strides[axis]);
    positions = positions + ops::along(steps, axis, static_cast<int>(shape.size()));
  }
  return positions;
}

Value scatter_flat(Value x, Value positions, Value updates) {
  return ops::reshape(ops::scatter(ops::flatten(x), ops::flatten(positions), ops::flatten(updates)), x.shape());
}

}  // namespace

Memory dense_copy(const NodePtr& source) {
  Memory memory = allocate(byte_size(internal(source->dtype), source->shape));
  copy_to(source, memory.get(), row_major_strides(source->shape));
  return memory;
}

Memory materialize(const NodePtr& view) {
  const Located found = locate(view);
  // A number is copied, so that it does not keep a large array alive.
  const bool shares = !view->shape.empty() && is_row_major(view->shape, found.layout.strides);
  return shares ? Memory(found.base->data, found.data()) : dense_copy(view);
}

array assembled(const Extents& shape, const std::vector<Placed>& parts, const std::vector<array>& others, Build build) {
  std::vector<array> inputs;
  std::vector<Layout> layouts;
  for (const auto& [part, layout] : parts) {
    inputs.push_back(part);
    layouts.push_back(layout);
  }
  inputs.insert(inputs.end(), others.begin(), others.end());
  const auto compute = [layouts = std::move(layouts)](const LazyNode& node) {
    Memory memory = allocate(byte_size(internal(node.dtype), node.shape));
    for (std::size_t i = 0; i < layouts.size(); ++i) place(node.inputs[i], layouts[i], memory);
    return memory;
  };
  return make(inputs[0].dtype(), shape, inputs,
              {.build = std::move(build), .compute = compute, .strided_inputs = kAllInputs});
}

array overwritten(const array& x, const Placed& placed) {
  if (placed.part.size() == 0) return x;
  if (placed.part.size() == x.size() && is_row_major(placed.part.shape(), placed.layout.strides))
    return reshape(placed.part, x.shape());
  const auto build = [layout = placed.layout](Values v) {
    return scatter_flat(v[1], flat_positions(v[0].graph(), evaluate(v[0].shape(), {}), layout), v[0]);
  };
  const auto compute = [layout = placed.layout](const LazyNode& node) {
    detach(node.inputs[0], node.inputs[1]);
    Memory memory = writable(node.inputs[1]);
    place(node.inputs[0], layout, memory);
    return memory;
  };
  return make(x.dtype(), x.shape(), {placed.part, x}, {.build = build, .compute = compute, .strided_inputs = 1});
}

array gathered(const array& x, const array& positions) {
  const auto compute = [](const LazyNode& node) {
    const std::int64_t bytes = node.shape[2] * size_of(node.dtype);
    Memory memory = allocate(node.shape[0] * node.shape[1] * bytes);
    const Blocks from = blocks_of(node.inputs[0], node.shape[1]);
    const Blocks to(memory, node.shape, size_of(node.dtype));
    constexpr std::int64_t kLeastCost = 16;
    in_shares(node.shape[0] * node.shape[1], ceil_div(kBytesWorthAThread, std::max(bytes, kLeastCost)),
              [&](std::int64_t first, std::int64_t count) {
                mover_for<Direction::gather> (*node.inputs[1])(from, to, *node.inputs[1], bytes, first, count);
              });
    return memory;
  };
  return make(x.dtype(), {x.shape(0), positions.size(), x.shape(2)}, {x, positions},
              {.build = [](Values v) { return ops::gather(v[0], ops::cast(v[1], ElementType::i64), 1); },
               .compute = compute,
               .strided_inputs = 1});
}

array scattered(const array& x, std::int64_t length, const array& positions, const array& updates) {
  if (updates.size() == 0) return x;
  const std::int64_t outer = updates.shape(0);
  const std::int64_t inner = updates.shape(2);
  const auto build = [=](Values v) {
    graph::Graph& graph = v[0].graph();
    const Value starts = ops::along(ops::cast(v[1], ElementType::i64) * ops::size_as(graph, inner), 1, 3);
    return scatter_flat(v[2], starts + flat_positions(graph, {outer, 1, inner}, {0, {length * inner, 0, 1}}), v[0]);
  };
  const auto compute = [=](const LazyNode& node) {
    const LazyNode& places = *node.inputs[1];
    const std::int64_t bytes = inner * size_of(node.dtype);
    detach(node.inputs[0], node.inputs[2]);
    Memory memory = writable(node.inputs[2]);
    mover_for<Direction::scatter>(places)({memory, {outer, length, inner}, size_of(node.dtype)},
                                          blocks_of(node.inputs[0], places.shape[0]), places, bytes, 0,
                                          outer * places.shape[0]);
    return memory;
  };
  return make(x.dtype(), x.shape(), {updates, positions, x}, {.build = build, .compute = compute, .strided_inputs = 1});
}

}  // namespace planish::lazy
