#include "planish/random.h"

#include <cmath>
#include <mutex>
#include <numbers>
#include <random>

#include "api/array/node.h"
#include "base/fork.h"
#include "base/text.h"
#include "ir/graph/arithmetic.h"

namespace planish::random {

using namespace lazy;

namespace {

std::mutex sequence_mutex;
Key sequence;

array next_key() {
  const ForkDelay delay;
  const std::scoped_lock lock(sequence_mutex);
  const array keys = split(sequence ? *sequence : key(std::random_device()()));
  sequence = get_item(keys, {0});
  return get_item(keys, {1});
}

/// One Threefry hash gives word i and word i + half; with an odd count, the missing counter is zero. Each word computes
/// the hash for itself, which is faster than storing hashes and taking them apart.
Value build_words(Values operands) {
  graph::Graph& graph = operands[0].graph();
  const Dim count = operands[1].dim(1);
  const auto pair = [](Value low, Value high) {
    const Value wide = ops::cast(high, ElementType::u64);
    return ops::cast(low, ElementType::u64) | ops::shift_left(wide, ops::scalar_like(wide, 32));
  };
  const Value word = ops::cast(ops::iota(graph, count), ElementType::u32);
  const Value half = ops::size_as(graph, (count + 1) / 2, ElementType::u32);
  const Value is_low = ops::less(word, half);
  const Value first = ops::select(is_low, word, word - half);
  const Value second = ops::select(ops::less(first, ops::size_as(graph, count / 2, ElementType::u32)), first + half, 0);
  const Value hash =
      ops::threefry(pair(ops::pick(operands[0], 0, 0), ops::pick(operands[0], 0, 1)), pair(first, second));
  return ops::select(is_low, ops::cast(hash, ElementType::u32),
                     ops::cast(ops::shift_right(hash, ops::scalar_like(hash, 32)), ElementType::u32));
}

/// Random 32-bit words.
array bits(const Extents& shape, const Key& given) {
  const array key = given ? *given : next_key();
  if (key.dtype() != uint32 || key.shape() != Extents{2})
    throw UserError("a key is u32[2], as random.key makes it, not {}", describe(key));
  const std::int64_t count = element_count(shape);
  if (count > UINT32_MAX) throw UserError("one key gives fewer than 2^32 numbers; split it");
  return reshape(compiled("random words", uint32, {count}, {key, size_carrier({count})},
                          {{2}, {0, Dim::symbol("count")}}, build_words),
                 shape);
}

/// Uniform numbers in [0, 1), as float32 or float64, that stay below 1 when they are rounded to `dtype`.
array fractions(const Extents& shape, Dtype dtype, const Key& key) {
  if (!is_float(dtype)) throw UserError("random floats cannot be {}; use randint for integers", name_of(dtype));
  const int digits = dtype == bfloat16 ? 8 : dtype == float16 ? 11 : dtype == float32 ? 24 : 53;
  return minimum(astype(bits(shape, key), working_type(dtype)) * 0x1p-32, 1 - std::ldexp(1.0, -digits));
}

/// Uniform numbers in (-1, 1), in the working type of `dtype`.
array signed_fractions(const Extents& shape, Dtype dtype, const Key& key) {
  return uniform(std::nextafter(-1.0F, 0.0F), 1, shape, is_half(dtype) ? float32 : dtype, key);
}

/// Samples of one distribution, by bisecting its running totals. That takes no memory for each pair of a sample and a
/// category, as Gumbel noise would.
array by_running_totals(const array& logits, const Extents& shape, const Key& key) {
  const array x = astype(flatten(logits), float32);
  const array peak = max(x);
  const array weights = astype(where(isfinite(peak), exp(x - peak), x == peak || isnan(x)), float64);
  const array totals = cumsum(weights);
  const array targets = flatten(fractions(shape, float32, key) * get_item(totals, {-1}));
  // The steps are rounded up, so that few kernels serve all numbers of categories.
  const std::int64_t steps = round_up(std::bit_width<std::uint64_t>(x.size()), 8);
  const auto count_passed = [steps](Values v) {
    Value passed = ops::filled(v[0].graph(), ElementType::i64, v[1].shape(), 0);
    for (std::int64_t step = steps - 1; step >= 0; --step) {
      // A position beyond the end reads the last total, which is above every target.
      const Value tried = passed + std::ldexp(1, static_cast<int>(step));
      passed = ops::select(ops::less(v[1], ops::gather(v[0], tried - 1)), passed, tried);
    }
    return ops::cast(passed, ElementType::u32);
  };
  return reshape(compiled(fmt::format("bisect {}", steps), uint32, targets.shape(), {totals, targets},
                          {{Dim::symbol("categories")}, {Dim::symbol("samples")}}, count_passed),
                 shape);
}

}  // namespace

void seed(std::uint64_t seed) {
  const ForkDelay delay;
  const std::scoped_lock lock(sequence_mutex);
  sequence = key(seed);
}

array key(std::uint64_t seed) {
  return array({static_cast<std::uint32_t>(seed >> 32), static_cast<std::uint32_t>(seed)});
}

array split(const array& key, std::int64_t num) { return bits({num, 2}, key); }

array uniform(const Operand& low, const Operand& high, const Extents& shape, Dtype dtype, const Key& key) {
  const array unit = fractions(shape, dtype, key);
  const array start = asarray(low, unit.dtype());
  return broadcast_to(astype((asarray(high, unit.dtype()) - start) * unit + start, dtype), shape);
}

array normal(const Extents& shape, Dtype dtype, const Operand& loc, const Operand& scale, const Key& key) {
  if (dtype == complex64) {
    Extents both = shape;
    both.insert(both.begin(), 2);
    const array parts = normal(both, float32, 0, std::sqrt(0.5), key);
    return broadcast_to(make_complex(get_item(parts, {0}), get_item(parts, {1})) * scale + loc, shape);
  }
  const array standard = erfinv(signed_fractions(shape, dtype, key)) * std::numbers::sqrt2;
  return broadcast_to(astype(standard * scale + loc, dtype), shape);
}

array randint(const Operand& low, const Operand& high, const Extents& shape, Dtype dtype, const Key& key) {
  if (dtype >= float16) throw UserError("random integers cannot be {}; use uniform for floats", name_of(dtype));
  const auto bound = [dtype](const Operand& given) {
    const array* values = std::get_if<array>(&given.value);
    const double* real = std::get_if<double>(&given.value);
    const Dtype wide = dtype == uint64 ? uint64 : int64;
    return values ? astype(is_float(values->dtype()) ? ceil(*values) : *values, wide)
                  : asarray(real ? std::ceil(*real) : given, wide);
  };
  const array start = bound(low);
  const array span = astype(maximum(bound(high), start) - start, uint64);
  // The offset is the span times a random fraction, in fixed point. A span beyond 32 bits takes a second word of it.
  const array own = key ? *key : next_key();
  const array first = astype(bits(shape, own), uint64);
  array offsets = first * (span >> 32) + ((first * (span & UINT32_MAX)) >> 32);
  if (size_of(dtype) == 8)
    offsets = offsets + ((astype(bits(shape, get_item(split(own), {1})), uint64) * (span >> 32)) >> 32);
  return broadcast_to(astype(astype(start, uint64) + offsets, dtype), shape);
}

array bernoulli(const Operand& p, const std::optional<Extents>& shape, const Key& key) {
  const array chance = asarray(p, float64);
  return broadcast_to(fractions(shape.value_or(chance.shape()), float64, key) < chance, shape.value_or(chance.shape()));
}

array truncated_normal(const Operand& lower, const Operand& upper, const std::optional<Extents>& shape, Dtype dtype,
                       const Key& key) {
  if (!is_float(dtype)) throw UserError("truncated_normal gives real floats, not {}", name_of(dtype));
  const array low = asarray(lower, dtype);
  const array high = asarray(upper, dtype);
  const array shares = uniform(erf(low / std::numbers::sqrt2), erf(high / std::numbers::sqrt2),
                               shape ? *shape : broadcast_shapes(low.shape(), high.shape()), dtype, key);
  return maximum(minimum(erfinv(shares) * std::numbers::sqrt2, high), low);
}

array gumbel(const Extents& shape, Dtype dtype, const Key& key) {
  return -log(-log(astype(fractions(shape, dtype, key), dtype)));
}

array laplace(const Extents& shape, Dtype dtype, const Operand& loc, const Operand& scale, const Key& key) {
  const array shares = signed_fractions(shape, dtype, key);
  return broadcast_to(astype(sign(shares) * log1p(-abs(shares)) * scale + loc, dtype), shape);
}

array categorical(const array& logits, int axis, const std::optional<Extents>& shape, const Key& key) {
  const int along = checked_axis(axis, logits.ndim());
  Extents others = logits.shape();
  others.erase(others.begin() + along);
  Extents noise = shape.value_or(others);
  if (broadcast_shapes(noise, others) != noise) {
    throw UserError("cannot draw [{}] from {}; its axes other than {} must broadcast to that shape", join(noise, ","),
                    describe(logits), axis);
  }
  if (logits.shape(along) == 0) throw UserError("axis {} of {} has no categories to draw from", axis, describe(logits));
  require_real("categorical", logits);
  if (element_count(others) == 1 && !noise.empty()) return by_running_totals(logits, noise, key);
  // The greatest of the logits plus Gumbel noise is at each position with that position's probability.
  const int from_end = along - logits.ndim();
  noise.insert(noise.end() + from_end + 1, logits.shape(along));
  return argmax(gumbel(noise, float32, key) + logits, from_end);
}

array categorical_samples(const array& logits, std::int64_t count, int axis, const Key& key) {
  const int along = checked_axis(axis, logits.ndim());
  Extents shape = logits.shape();
  shape.erase(shape.begin() + along);
  shape.push_back(count);
  return categorical(expand_dims(logits, -1), along, shape, key);
}

array permutation(std::int64_t count, const Key& key) { return argsort(bits({count}, key)); }

array permutation(const array& x, int axis, const Key& key) { return take(x, permutation(x.shape(axis), key), axis); }

}  // namespace planish::random
