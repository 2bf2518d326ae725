// What a GPU's thread can do beyond the loop language's expressions. codegen/gpu/device_functions.cpp spells each.
#pragma once

#include <span>

#include "compiler/kernels/kernel.h"

namespace planish::kernels::gpu {

constexpr int kWarpThreads = 32;

/// Adds the four products of the signed bytes of `a` and `b` to `sum`. All three are i32.
loop::PrimExpr dot_of_bytes(const loop::PrimExpr& a, const loop::PrimExpr& b, const loop::PrimExpr& sum);

/// Replaces each byte of the u32 `positions`, which must be below 16, with that entry of `table`.
loop::PrimExpr look_up_bytes(loop::Builder& builder, std::span<const std::uint8_t> table,
                             const loop::PrimExpr& positions);

/// The `value` of the thread whose number differs from this one's in the bits of `flipped`, which is below 32. It needs
/// Gpu::has_warps, and the whole warp must reach it.
loop::PrimExpr exchange_in_warp(loop::Builder& builder, const loop::PrimExpr& value, int flipped);

// On Hopper and later, a kernel starts while those before it still run. Each of the next two happens at the start of a
// launch, unless its body calls the function outside any loop or branch. On other GPUs they do nothing.

/// Lets the next kernel start, once every block of this one has come here.
void release_next_kernel(Kernel& kernel);
/// Waits until the earlier kernels have ended. Before it, a thread may read only weights, and write only its arrays.
void await_earlier_kernels(Kernel& kernel);

/// A hint, for an address inside a buffer.
void prefetch_into_l2(Kernel& kernel, const loop::PrimExpr& address);
/// The same for `bytes` from `start` on, which `threads` threads share out.
void prefetch_together(Kernel& kernel, const loop::PrimExpr& start, std::int64_t bytes, const Dim& thread,
                       std::int64_t threads);

/// Starts to copy loop::kWidestAccess aligned bytes from a buffer to a block's array, or zeros unless `reads`. Where a
/// GPU cannot copy in the background, the copy is done at once, and the next two functions do nothing.
void copy_async(Kernel& kernel, const loop::PrimExpr& to, const loop::PrimExpr& from, const loop::PrimExpr& reads,
                bool through_l1);
/// Makes a group of this thread's copies since the last call.
void commit_copies(Kernel& kernel);
/// Waits until no more than `pending` of this thread's groups are unfinished. Other threads need a barrier after it.
void await_copies(Kernel& kernel, int pending);

/// A warp loads four 8x8 matrices of 16-bit numbers from a block's array. Thread 8m + r gives the aligned address of
/// row r of matrix m. Thread 4g + t gets a u32 of each matrix: numbers 2t and 2t + 1 of row g, or if `transposed` of
/// column g.
std::vector<loop::PrimExpr> load_fragments(loop::Builder& builder, const loop::PrimExpr& row, bool transposed);

/// A warp adds a 16x16 by 16x8 product to f32 accumulators. Thread 4g + t holds rows g and g + 8 of the left operand
/// and of the accumulators, and column g of the right. Each u32 holds two numbers along K, from 2t or from 2t + 8.
///
/// `sums` is a mutable vector: columns 2t and 2t + 1 of the first row, then of the second. `left` has both rows at the
/// first depth, then at the second, and `right` the two depths.
void multiply_in_warp(loop::Builder& builder, const MultiplyInstruction& instruction, const loop::PrimExpr& sums,
                      const std::vector<loop::PrimExpr>& left, const std::vector<loop::PrimExpr>& right);

}  // namespace planish::kernels::gpu
