#include "compiler/kernels/vector_instructions.h"

namespace planish::kernels {

using loop::PrimExpr;

PrimExpr narrow_to_f16(const Target& target, const PrimExpr& x) {
  if (target.has_gpu() || !target.has("f16c") || x.lanes() < 8 ||
      x.type() != loop::Type{ElementType::f32, target.float_lanes()})
    return {};
  // The instruction would keep a part of a NaN's payload.
  const loop::Type words{ElementType::u32, x.lanes()};
  const PrimExpr sign = loop::bit_cast(x, words) & loop::integer_literal(words, 0x80000000);
  const PrimExpr plain_nan = loop::bit_cast(sign | loop::integer_literal(words, 0x7fc00000), x.type());
  const PrimExpr wide = loop::select(loop::equal(x, x), x, plain_nan);
  const PrimExpr to_nearest = loop::integer_literal({ElementType::i32}, 0);
  const loop::Type halves{ElementType::f16, x.lanes()};
  if (x.lanes() == 8) return loop::intrinsic("llvm.x86.vcvtps2ph.256", halves, {wide, to_nearest});
  return loop::intrinsic("llvm.x86.avx512.mask.vcvtps2ph.512", halves,
                         {wide, to_nearest, loop::integer_literal({ElementType::u16, x.lanes()}, 0),
                          loop::integer_literal({ElementType::u16}, UINT16_MAX)});
}

PrimExpr gather(const Target& target, loop::Builder& builder, const PrimExpr& pointer, const PrimExpr& positions,
                const PrimExpr& mask) {
  constexpr loop::Type kFloats{ElementType::f32, 16};
  if (target.has_gpu() || !target.has("avx512f") || pointer.type().with_lanes(positions.lanes()) != kFloats)
    return loop::load(pointer, positions, mask);
  const PrimExpr wide = builder.let(positions);
  const PrimExpr is_far =
      loop::less(loop::integer_literal({ElementType::u64}, INT32_MAX), loop::cast(wide, ElementType::u64));
  const PrimExpr zeros = loop::literal(kFloats, 0);
  const PrimExpr values = builder.mutable_variable(zeros, "gathered");
  builder.branch(
      loop::horizontal_max(is_far), [&] { builder.assign(values, loop::load(pointer, wide, mask)); },
      [&] {
        builder.assign(values, loop::intrinsic("llvm.x86.avx512.mask.gather.dps.512", kFloats,
                                               {zeros, pointer, loop::cast(wide, ElementType::i32),
                                                loop::splat(mask, kFloats.lanes),
                                                loop::integer_literal({ElementType::i32}, sizeof(float))}));
      });
  return values;
}

bool permutes_lanes(const Target& target, ElementType dtype) {
  return dtype == ElementType::f32 && !target.has_gpu() && target.has("avx512f") && target.float_lanes() == 16;
}

PrimExpr permute_lanes(const PrimExpr& values, const PrimExpr& positions) {
  return loop::intrinsic("llvm.x86.avx512.permvar.sf.512", values.type(), {values, positions});
}

PrimExpr high_products(const Target& target, const PrimExpr& words, std::uint16_t factor) {
  if (!target.has_gpu() && target.platform.architecture == Architecture::x86_64 &&
      2 * words.lanes() == target.vector_bytes) {
    const char* name = words.lanes() == 32   ? "llvm.x86.avx512.pmulhu.w.512"
                       : words.lanes() == 16 ? "llvm.x86.avx2.pmulhu.w"
                                             : "llvm.x86.sse2.pmulhu.w";
    return loop::intrinsic(name, words.type(), {words, loop::integer_literal(words.type(), factor)});
  }
  const PrimExpr wide = loop::cast(words, ElementType::u32) * loop::integer_literal({ElementType::u32}, factor);
  return loop::cast(loop::shift_right(wide, loop::integer_literal({ElementType::u32}, 16)), ElementType::u16);
}

bool permutes_words(const Target& target, int lanes) {
  return !target.has_gpu() && target.has("avx512bw") && lanes == 32;
}

PrimExpr look_up_words(loop::Builder& builder, const PrimExpr& table, std::int64_t entries, const PrimExpr& positions) {
  const int lanes = positions.lanes();
  const std::int64_t half = entries / 2;
  if (half == lanes) {
    const auto vector_at = [&](const Dim& first) { return loop::load(table, loop::ramp(first, 1, lanes)); };
    return builder.let(loop::intrinsic("llvm.x86.avx512.vpermi2var.hi.512", positions.type(),
                                       {vector_at(0), positions, vector_at(half)}));
  }
  const PrimExpr lower = look_up_words(builder, table, half, positions);
  const PrimExpr upper = look_up_words(builder, loop::address(table, Dim(half)), half, positions);
  const auto word = [](std::int64_t value) { return loop::integer_literal({ElementType::u16}, value); };
  return builder.let(loop::select(loop::equal(positions & word(half), word(0)), lower, upper));
}

PrimExpr reduce_each(loop::Builder& builder, std::vector<PrimExpr> vectors,
                     const std::function<PrimExpr(const PrimExpr&, const PrimExpr&)>& combine) {
  const auto fold = [&](const std::vector<PrimExpr>& sources, int lanes, int part) {
    const auto half = [&](int offset) {
      return loop::shuffle(sources, lanes, [&](int lane) { return lane / part * 2 * part + lane % part + offset; });
    };
    return builder.let(combine(half(0), half(part)), "folded");
  };
  const int lanes = vectors[0].lanes();
  int part = lanes / 2;
  for (; vectors.size() > 1; part /= 2) {
    for (std::size_t i = 0; i < vectors.size() / 2; ++i)
      vectors[i] = fold({vectors[2 * i], vectors[2 * i + 1]}, lanes, part);
    vectors.resize(vectors.size() / 2);
  }
  for (; part > 0; part /= 2) vectors[0] = fold(vectors, vectors[0].lanes() / 2, part);
  return vectors[0];
}

}  // namespace planish::kernels
