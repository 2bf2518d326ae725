// Random numbers, from a generator that is a function of a key and a counter.
#include <bit>
#include <numbers>

#include "import/onnx/ops/families.h"
#include "import/onnx/scope.h"
#include "import/onnx/types.h"
#include "ir/graph/entropy.h"

namespace planish::importer::onnx {
namespace {

Item as_requested(const Call& call, Value x, std::int64_t otherwise) {
  return encoded(x, call.integer("dtype", otherwise));
}

/// With a seed, the bits depend on that and on the run's number, so a new session repeats them. Without one, they
/// depend on the node and on the run's entropy. In a loop, both also depend on the iteration.
Value random_bits(const Call& call, const Shape& shape) {
  Graph& graph = call.graph();
  const bool is_seeded = call.has_attribute("seed");
  const std::int64_t stream =
      is_seeded ? std::bit_cast<std::uint32_t>(static_cast<float>(call.real("seed", 0))) : call.scope().new_stream();
  // A seed has 32 bits, so the bit above them keeps the two kinds apart.
  Value key = size_as(graph, is_seeded ? stream : stream + (std::int64_t{1} << 32), ElementType::u64);
  const Dim run = Dim::symbol(is_seeded ? graph::kRunNumber : graph::kEntropy);
  for (const Dim& count : joined({{run}, call.scope().iterations()}))
    key = threefry(key, size_as(graph, count, ElementType::u64));
  return reshape(threefry(key, cast(iota(graph, product(shape)), ElementType::u64)), shape);
}

/// In [0, 1), from the 24 bits that start at `first`.
Value fraction_of(Value bits, int first) {
  const Value field = shift_right(bits, scalar_like(bits, first)) & scalar_like(bits, 0xffffff);
  return cast(cast(field, ElementType::i32), ElementType::f32) * 0x1p-24;
}

Value uniform(const Call& call, const Shape& shape) {
  const double low = call.real("low", 0);
  return fraction_of(random_bits(call, shape), 0) * (call.real("high", 1) - low) + low;
}

/// By Box and Muller's transform.
Value normal(const Call& call, const Shape& shape) {
  const Value bits = random_bits(call, shape);
  const Value radius = sqrt(log(1 - fraction_of(bits, 0)) * -2);
  return radius * math("cos", {fraction_of(bits, 32) * (2 * std::numbers::pi)}) * call.real("scale", 1) +
         call.real("mean", 0);
}

using Distribution = Value (*)(const Call&, const Shape&);

Importer random_of_shape(Distribution draw) {
  return [draw](const Call& call) {
    return Items{as_requested(call, draw(call, call.required_sizes("shape", 0)), kFloatType)};
  };
}

Importer random_like(Distribution draw) {
  return [draw](const Call& call) {
    return Items{as_requested(call, draw(call, call.input(0).shape()), element_type_of(call.item(0)))};
  };
}

Value bernoulli(const Call& call, const Shape& shape) {
  return less(fraction_of(random_bits(call, shape), 0), cast(call.input(0), ElementType::f32));
}

Items multinomial(const Call& call) {
  const Value logits = cast(call.input(0, 2), ElementType::f32);
  const Value limits = with_axis(cumulative(Reduction::sum, softmax(logits, {1}), 1), 1);
  const Value draws = fraction_of(random_bits(call, {logits.dim(0), call.count("sample_size", 1), 1}), 0) *
                      slice(limits, 2, limits.dim(2) - 1, 1);
  return {as_requested(call, without_axis(sum(cast(at_most(limits, draws), ElementType::i64), {2}), 2), kInt32Type)};
}

}  // namespace

Importers random_importers() {
  return {
      {"Bernoulli", random_like(bernoulli)},       {"Multinomial", multinomial},
      {"RandomNormal", random_of_shape(normal)},   {"RandomNormalLike", random_like(normal)},
      {"RandomUniform", random_of_shape(uniform)}, {"RandomUniformLike", random_like(uniform)},
  };
}

}  // namespace planish::importer::onnx
