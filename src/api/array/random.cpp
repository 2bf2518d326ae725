#include "planish/random.h"

#include <cmath>
#include <mutex>
#include <numbers>
#include <random>

#include "api/array/node.h"
#include "base/fork.h"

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

/// Random 32-bit words. One Threefry hash gives word i and word i + half; with an odd count, the missing counter is
/// zero.
array bits(const Extents& shape, const Key& given) {
  const array key = given ? *given : next_key();
  if (key.dtype() != uint32 || key.shape() != Extents{2})
    throw UserError("a key is u32[2], as random.key makes it, not {}", describe(key));
  const std::int64_t count = element_count(shape);
  if (count > UINT32_MAX) throw UserError("one key gives fewer than 2^32 numbers; split it");
  const std::int64_t half = (count + 1) / 2;
  const auto pair = [](const array& low, const array& high) {
    return astype(low, uint64) | (astype(high, uint64) << 32);
  };
  const array first = iota({half}, uint32);
  const array second = first + half;
  const array hashes = elementwise(
      "threefry", uint64, {pair(get_item(key, {0}), get_item(key, {1})), pair(first, where(second < count, second, 0))},
      [](Values v) { return ops::threefry(v[0], v[1]); });
  const array words = key.node()->is_traced ? stack({astype(hashes, uint32), astype(hashes >> 32, uint32)})
                                            : transpose(reshape(view(hashes, uint32), {half, 2}));
  return reshape(slice(flatten(words), 0, 0, count), shape);
}

/// Uniform numbers in [0, 1), as float32 or float64, that stay below 1 when they are rounded to `dtype`.
array fractions(const Extents& shape, Dtype dtype, const Key& key) {
  if (!is_float(dtype)) throw UserError("random floats cannot be {}; use randint for integers", name_of(dtype));
  const int digits = dtype == bfloat16 ? 8 : dtype == float16 ? 11 : dtype == float32 ? 24 : 53;
  return minimum(astype(bits(shape, key), working_type(dtype)) * 0x1p-32, 1 - std::ldexp(1.0, -digits));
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
  const array standard = erfinv(uniform(std::nextafter(-1.0F, 0.0F), 1, shape, is_half(dtype) ? float32 : dtype, key)) *
                         std::numbers::sqrt2;
  return broadcast_to(astype(standard * scale + loc, dtype), shape);
}

array randint(const Operand& low, const Operand& high, const Extents& shape, Dtype dtype, const Key& key) {
  if (dtype >= float16) throw UserError("random integers cannot be {}; use uniform for floats", name_of(dtype));
  const array start = asarray(low, int64);
  const array offsets = astype(fractions(shape, float64, key) * (asarray(high, float64) - start), int64);
  return broadcast_to(astype(start + offsets, dtype), shape);
}

array bernoulli(const Operand& p, const std::optional<Extents>& shape, const Key& key) {
  const array chance = asarray(p, float64);
  return broadcast_to(fractions(shape.value_or(chance.shape()), float64, key) < chance, shape.value_or(chance.shape()));
}

}  // namespace planish::random
