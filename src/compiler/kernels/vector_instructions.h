// Operations on vectors for which some CPUs have a faster instruction than LLVM would find.
#pragma once

#include "ir/loop/builder.h"
#include "target/target.h"

namespace planish::kernels {

/// Rounds `x` to the bits that `loop::convert` gives. Returns no expression unless `x` is a whole vector of f32 and the
/// target has an instruction for it.
loop::PrimExpr narrow_to_f16(const Target& target, const loop::PrimExpr& x);

/// As `loop::load` at a vector of i64 `positions`. Where those fit in 32 bits, one instruction may do the work of two.
loop::PrimExpr gather(const Target& target, loop::Builder& builder, const loop::PrimExpr& pointer,
                      const loop::PrimExpr& positions, const loop::PrimExpr& mask);

/// True if `permute_lanes` takes whole vectors of `dtype`.
bool permutes_lanes(const Target& target, ElementType dtype);
/// The lanes of `values` that the i32 `positions` name.
loop::PrimExpr permute_lanes(const loop::PrimExpr& values, const loop::PrimExpr& positions);

/// The upper half of the product of each u16 of `words` with `factor`.
loop::PrimExpr high_products(const Target& target, const loop::PrimExpr& words, std::uint16_t factor);

/// True if `look_up_words` takes so many positions.
bool permutes_words(const Target& target, int lanes);
/// The entries of a table of u16 at the u16 `positions`. It has `entries`, a power of two that is at least 64, and the
/// cost grows with those.
loop::PrimExpr look_up_words(loop::Builder& builder, const loop::PrimExpr& table, std::int64_t entries,
                             const loop::PrimExpr& positions);

/// `count` consecutive lanes of `vector`.
inline loop::PrimExpr lanes_from(const loop::PrimExpr& vector, int first, int count) {
  return loop::shuffle({vector}, count, [&](int lane) { return first + lane; });
}

/// Combines the lanes of each of `vectors`, whose number is a power of two and at most their lanes, and returns the
/// results as one vector. Folding two vectors into one at each step takes a third of the instructions of separate
/// reductions.
loop::PrimExpr reduce_each(loop::Builder& builder, std::vector<loop::PrimExpr> vectors,
                           const std::function<loop::PrimExpr(const loop::PrimExpr&, const loop::PrimExpr&)>& combine);

}  // namespace planish::kernels
