// Element-wise primitives on the bits of their operands.
#include <array>

#include "ir/graph/ops/elementwise.h"

namespace planish::ops {

using namespace elementwise;
using enum Domain;
using loop::Builder;

namespace {

/// The reference is instantiated for floats too, which the type rule keeps out.
template <class T>
auto as_integer(T value) {
  return static_cast<std::conditional_t<std::is_signed_v<T>, std::int64_t, std::uint64_t>>(value);
}

PrimExpr highest_shift(const PrimExpr& amount) {
  return loop::integer_literal(amount.type(), 8 * size_of(amount.type().element) - 1);
}
PrimExpr is_short_shift(const PrimExpr& amount) { return loop::equal(amount & highest_shift(amount), amount); }

PrimExpr generate_shift_right(Builder& /*builder*/, Operands x) {
  const PrimExpr top = highest_shift(x[1]);
  // Two steps, since one by the whole width is undefined.
  const PrimExpr emptied = loop::shift_right(loop::shift_right(x[0], top), loop::integer_literal(x[1].type(), 1));
  return loop::select(is_short_shift(x[1]), loop::shift_right(x[0], x[1] & top), emptied);
}

/// Twenty rounds, as Salmon et al. give them in "Parallel random numbers: as easy as 1, 2, 3". `keep` may name a value.
template <class Word>
std::array<Word, 2> threefry_rounds(const std::array<Word, 2>& key, std::array<Word, 2> x, const auto& number,
                                    const auto& rotate, const auto& keep) {
  constexpr std::array kRotations{13, 15, 26, 6, 17, 29, 16, 24};
  const std::array<Word, 3> keys{key[0], key[1], keep(key[0] ^ key[1] ^ number(0x1bd11bda))};
  for (int round = 0;; ++round) {
    if (const int step = round / 4; round % 4 == 0) {
      x = {keep(x[0] + keys[step % 3]), keep(x[1] + keys[(step + 1) % 3] + number(step))};
    }
    if (round == 20) return x;
    x[0] = keep(x[0] + x[1]);
    x[1] = keep(rotate(x[1], kRotations[round % 8]) ^ x[0]);
  }
}

std::uint64_t compute_threefry(std::uint64_t key, std::uint64_t counter) {
  using Words = std::array<std::uint32_t, 2>;
  const auto same = [](std::uint32_t word) { return word; };
  return std::bit_cast<std::uint64_t>(
      threefry_rounds(std::bit_cast<Words>(key), std::bit_cast<Words>(counter), same, std::rotl<std::uint32_t>, same));
}

PrimExpr generate_threefry(Builder& builder, Operands x) {
  const PrimExpr half = loop::integer_literal({ElementType::u64}, 32);
  const auto number = [](std::int64_t value) { return loop::integer_literal({ElementType::u32}, value); };
  const auto words = [&](const PrimExpr& pair) {
    return std::array{loop::cast(pair, ElementType::u32), loop::cast(loop::shift_right(pair, half), ElementType::u32)};
  };
  const auto rotate = [&](const PrimExpr& word, int bits) {
    return loop::shift_left(word, number(bits)) | loop::shift_right(word, number(32 - bits));
  };
  const auto [low, high] = threefry_rounds(words(x[0]), words(x[1]), number, rotate,
                                           [&](const PrimExpr& word) { return builder.let(word); });
  return loop::cast(low, ElementType::u64) | loop::shift_left(loop::cast(high, ElementType::u64), half);
}

/// Applies `kCombine` to sizes that are 0 or 1.
template <auto kCombine>
std::optional<Dim> on_truths(const Shape& x) {
  const auto is_truth = [](const Dim& size) { return size.bounds().low >= 0 && size.bounds().high <= 1; };
  return std::ranges::all_of(x, is_truth) ? std::optional<Dim>(kCombine(x[0], x[1])) : std::nullopt;
}
Dim both_true(const Dim& a, const Dim& b) { return min(a, b); }
Dim either_true(const Dim& a, const Dim& b) { return max(a, b); }
Dim one_true(const Dim& a, const Dim& b) { return b == 1 ? 1 - a : max(a, b) - min(a, b); }

}  // namespace

// clang-format off
const OpDef kAnd = define<bits,
    [](auto a, auto b) { return as_integer(a) & as_integer(b); },
    [](Builder&, Operands x) { return x[0] & x[1]; }>("and", on_truths<both_true>);
const OpDef kOr = define<bits,
    [](auto a, auto b) { return as_integer(a) | as_integer(b); },
    [](Builder&, Operands x) { return x[0] | x[1]; }>("or", on_truths<either_true>);
const OpDef kXor = define<bits,
    [](auto a, auto b) { return as_integer(a) ^ as_integer(b); },
    [](Builder&, Operands x) { return x[0] ^ x[1]; }>("xor", on_truths<one_true>);
const OpDef kShiftLeft = define<integers,
    [](auto a, auto b) { return b >= 0 && b < 64 ? static_cast<std::uint64_t>(a) << as_integer(b) : 0; },
    [](Builder&, Operands x) {
      return loop::select(is_short_shift(x[1]), loop::shift_left(x[0], x[1] & highest_shift(x[1])),
                          loop::literal(x[0].type(), 0));
    }>("shift_left");
const OpDef kShiftRight = define<integers,
    [](auto a, auto b) { return b >= 0 && b < 64 ? as_integer(a) >> as_integer(b) : as_integer(a) >> 63 >> 1; },
    generate_shift_right>("shift_right");
const OpDef kThreefry = define<integers,
    [](auto key, auto counter) { return compute_threefry(as_integer(key), as_integer(counter)); },
    generate_threefry>("threefry");
// clang-format on

const OpDef kBitCast{
    .name = "bit_cast",
    .kind = OpKind::elementwise,
    .treats_axes_alike = true,
    .infer = [](const Node& node) -> std::vector<TensorType> {
      const ElementType from = node.inputs[0].dtype();
      const auto to = node.get(kToAttr);
      PLANISH_CHECK(size_of(from) == size_of(to) && from != ElementType::boolean && to != ElementType::boolean);
      return {{to, node.inputs[0].shape()}};
    },
    .reference =
        [](const ReferenceCall& call) {
          const HostTensor declared = convert(call.inputs[0], call.node.inputs[0].dtype());
          return std::vector{HostTensor(call.dtype(), call.shape(), declared.buffer())};
        },
    .element =
        [](const Node& node, Elements& elements, const Shape& index) {
          const PrimExpr x = elements.read(node.inputs[0], index);
          return loop::bit_cast(x, {node.types[0].dtype, x.lanes()});
        },
};

Value bit_and(Value a, Value b) { return apply(kAnd, {a, b}); }
Value bit_or(Value a, Value b) { return apply(kOr, {a, b}); }
Value bit_xor(Value a, Value b) { return apply(kXor, {a, b}); }
Value shift_left(Value a, Value bits) { return apply(kShiftLeft, {a, bits}); }
Value shift_right(Value a, Value bits) { return apply(kShiftRight, {a, bits}); }
Value bit_cast(Value x, ElementType to) { return x.dtype() == to ? x : apply(kBitCast, {x}, {{kToAttr, to}}); }

Value threefry(Value key, Value counter) {
  PLANISH_CHECK(key.dtype() == ElementType::u64);
  return apply(kThreefry, {key, counter});
}

}  // namespace planish::ops
