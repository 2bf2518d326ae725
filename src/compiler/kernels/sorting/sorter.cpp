#include "compiler/kernels/sorting/sorter.h"

namespace planish::kernels {

using loop::PrimExpr;

namespace {

/// Counting takes a quadratic time, and is the faster up to about this many of a CPU's vectors.
constexpr std::int64_t kMostCountedVectors = 12;
constexpr std::int64_t kBuckets = 256;

PrimExpr sign_bit(loop::Type type) {
  return loop::integer_literal(type, size_of(type.element) == 8 ? INT64_MIN : INT32_MIN);
}

}  // namespace

ElementType key_type_of(ElementType dtype) { return size_of(dtype) == 8 ? ElementType::i64 : ElementType::i32; }

PrimExpr last_key(loop::Type type) {
  return loop::integer_literal(type, size_of(type.element) == 8 ? INT64_MAX : INT32_MAX);
}

PrimExpr sort_keys(loop::Builder& builder, const PrimExpr& x, bool is_descending) {
  const ElementType dtype = x.type().element;
  const loop::Type type{key_type_of(dtype), x.lanes()};
  PrimExpr keys;
  if (is_float(dtype)) {
    // Adding zero turns a negative zero into a positive one.
    const PrimExpr number = builder.let(x + loop::literal(x.type(), 0));
    const PrimExpr bits = builder.let(loop::bit_cast(number, type));
    const PrimExpr sign = loop::shift_right(bits, loop::integer_literal(type, 8 * size_of(dtype) - 1));
    keys = loop::select(loop::equal(number, number), bits ^ (sign & last_key(type)), last_key(type));
  } else if (is_signed_integer(dtype) || size_of(dtype) < 4) {
    keys = loop::cast(x, type.element);
  } else {
    keys = loop::bit_cast(x, type) ^ sign_bit(type);
  }
  return builder.let(is_descending ? keys ^ loop::integer_literal(type, -1) : keys, "keys");
}

PrimExpr lane_bits(const PrimExpr& conditions) { return loop::bit_cast(conditions, {ElementType::u16}); }

PrimExpr any_lane(const PrimExpr& conditions) { return loop::cast(lane_bits(conditions), ElementType::boolean); }

void for_each_task(Kernel& kernel, const Dim& tasks, const std::function<void(const Dim&, const TaskScratch&)>& body) {
  loop::Builder& builder = kernel.builder();
  const Dim threads = Dim::symbol(kThreads, {1, Interval::kHighest});
  builder.for_threads("task", tasks, [&](const Dim& task, const Dim& worker) {
    const Dim slot = builder.let_index(select(Condition::at_most(tasks, threads), task, worker), "slot");
    body(task, [&](ElementType dtype, const Dim& count) {
      const Dim pitch = round_up(count, kCacheLineBytes / size_of(dtype));
      const PrimExpr all = kernel.scratch(graph::TensorType{dtype, {min(tasks, threads), pitch}});
      return builder.let(loop::address(all, slot * pitch), "scratch");
    });
  });
}

KeySorter::KeySorter(Kernel& kernel, const TaskScratch& scratch, ElementType key_type, const Dim& capacity)
    : KernelWriter(kernel),
      key_type_(key_type),
      half_size_(builder_.let_index(round_up(capacity, kKeyLanes), "half")),
      items_{scratch(key_type, 2 * round_up(capacity, kKeyLanes)),
             scratch(ElementType::i64, 2 * round_up(capacity, kKeyLanes))},
      ranks_(scratch(key_type, round_up(kMostCountedVectors * lanes_, kKeyLanes))),
      buckets_(scratch(ElementType::i64, size_of(key_type) * kBuckets)) {}

KeyedItems KeySorter::half(const PrimExpr& number) const {
  const PrimExpr start = builder_.let(number * half_size_);
  return {builder_.let(loop::address(items_.keys, start)), builder_.let(loop::address(items_.positions, start))};
}

KeyedItems KeySorter::sort(const Dim& count, bool moves_positions) const {
  const PrimExpr holder = builder_.mutable_variable(Dim(1), "holder");
  builder_.branch(
      loop::holds(Condition::at_most(count, kMostCountedVectors * lanes_)),
      [&] { sort_by_counting(count, moves_positions); }, [&] { sort_by_digits(count, moves_positions, holder); });
  return half(holder);
}

void KeySorter::move(const KeyedItems& from, const Dim& source, const KeyedItems& to, const PrimExpr& place,
                     bool moves_positions) const {
  builder_.store(to.keys, place, loop::load(from.keys, source));
  if (moves_positions) builder_.store(to.positions, place, loop::load(from.positions, source));
}

void KeySorter::sort_by_counting(const Dim& count, bool moves_positions) const {
  const PrimExpr zero = loop::integer_literal({key_type_}, 0);
  builder_.for_each("vector", ceil_div(count, kKeyLanes), [&](const Dim& vector) {
    const Dim first = vector * kKeyLanes;
    const Dim end = builder_.let_index(min(first + kKeyLanes, count));
    const PrimExpr own = builder_.let(loop::load(items_.keys, loop::ramp(first, 1, kKeyLanes)));
    const PrimExpr ranks = builder_.mutable_variable(loop::splat(zero, kKeyLanes), "ranks");
    const auto count_where = [&](const Dim& from, const Dim& to, const auto& precedes) {
      builder_.for_range("other", from, to, [&](const Dim& i) {
        const PrimExpr other = builder_.let(loop::load(items_.keys, i));
        builder_.assign(ranks, ranks + loop::cast(precedes(other, i), key_type_));
      });
    };
    count_where(0, first, [&](const PrimExpr& other, const Dim&) { return loop::logical_not(loop::less(own, other)); });
    count_where(first, end, [&](const PrimExpr& other, const Dim& i) {
      const PrimExpr is_earlier = loop::less(loop::cast(i - first, key_type_), loop::ramp(zero, 1, kKeyLanes));
      return loop::less(other, own) | (loop::equal(other, own) & is_earlier);
    });
    count_where(end, count, [&](const PrimExpr& other, const Dim&) { return loop::less(other, own); });
    builder_.store(ranks_, loop::ramp(first, 1, kKeyLanes), ranks);
  });
  const KeyedItems sorted = half(Dim(1));
  builder_.for_each("item", count, [&](const Dim& i) {
    move(items_, i, sorted, builder_.let(loop::cast(loop::load(ranks_, i), ElementType::i64)), moves_positions);
  });
}

void KeySorter::sort_by_digits(const Dim& count, bool moves_positions, const PrimExpr& holder) const {
  const int digits = size_of(key_type_);
  // A digit is a byte of the key, and each digit has its own buckets.
  const auto bucket_of = [&](const PrimExpr& key, const Dim& digit) {
    const PrimExpr shifted = loop::shift_right(key ^ sign_bit(key.type()), loop::cast(8 * digit, key_type_));
    const PrimExpr byte = loop::cast(loop::cast(shifted, ElementType::u8), ElementType::i64);
    return builder_.let(loop::address(loop::address(buckets_, digit * kBuckets), byte), "bucket");
  };
  const auto post_increment = [&](const PrimExpr& bucket) {
    PrimExpr before = builder_.let(loop::load(bucket, Dim(0)));
    builder_.store(bucket, Dim(0), before + Dim(1));
    return before;
  };
  builder_.for_each("vector", digits * kBuckets / kKeyLanes, [&](const Dim& vector) {
    builder_.store(buckets_, loop::ramp(vector * kKeyLanes, 1, kKeyLanes), Dim(0));
  });
  builder_.for_each("item", count, [&](const Dim& i) {
    const PrimExpr key = builder_.let(loop::load(items_.keys, i));
    for (int digit = 0; digit < digits; ++digit) post_increment(bucket_of(key, digit));
  });

  builder_.assign(holder, Dim(0));
  builder_.for_each("digit", digits, [&](const Dim& digit) {
    // A digit in which all keys agree needs no pass.
    builder_.branch(loop::less(loop::load(bucket_of(loop::load(items_.keys, Dim(0)), digit), Dim(0)), count), [&] {
      const PrimExpr start = builder_.mutable_variable(Dim(0), "start");
      builder_.for_range("bucket", digit * kBuckets, (digit + 1) * kBuckets, [&](const Dim& bucket) {
        const PrimExpr size = builder_.let(loop::load(buckets_, bucket));
        builder_.store(buckets_, bucket, start);
        builder_.assign(start, start + size);
      });
      const KeyedItems from = half(holder);
      builder_.assign(holder, holder ^ Dim(1));
      const KeyedItems to = half(holder);
      builder_.for_each("item", count, [&](const Dim& i) {
        const PrimExpr place = post_increment(bucket_of(loop::load(from.keys, i), digit));
        // The buckets are more streams than the hardware can follow.
        const auto prefetch_next_line = [&](const PrimExpr& stream) {
          builder_.prefetch(loop::address(stream, place + Dim(kCacheLineBytes / size_of(stream.type().element))), true);
        };
        prefetch_next_line(to.keys);
        if (moves_positions) prefetch_next_line(to.positions);
        move(from, i, to, place, moves_positions);
      });
    });
  });
}

}  // namespace planish::kernels
