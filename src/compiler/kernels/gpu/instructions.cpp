#include "compiler/kernels/gpu/instructions.h"

#include "io/bytes.h"

namespace planish::kernels::gpu {

using loop::PrimExpr;

namespace {

bool is_cuda(const Kernel& kernel) { return kernel.target().gpu.kind == DeviceKind::cuda; }

void call_on_cuda(Kernel& kernel, std::string name, std::vector<PrimExpr> arguments = {}) {
  if (is_cuda(kernel)) kernel.builder().call_on_device({std::move(name), {}, std::move(arguments)});
}

}  // namespace

PrimExpr dot_of_bytes(const PrimExpr& a, const PrimExpr& b, const PrimExpr& sum) {
  return loop::intrinsic("dot_of_bytes", sum.type(), {a, b, sum});
}

PrimExpr look_up_bytes(loop::Builder& builder, std::span<const std::uint8_t> table, const PrimExpr& positions) {
  const auto word = [](std::uint32_t value) { return loop::integer_literal({ElementType::u32}, value); };
  const auto entries = [&](int first) { return word(io::load<std::uint32_t>(&table[first])); };
  const auto permute = [&](const PrimExpr& low, const PrimExpr& high, const PrimExpr& choices) {
    return builder.let(loop::intrinsic("permute_bytes", positions.type(), {low, high, choices}));
  };
  const PrimExpr bytes = builder.let(positions);
  const PrimExpr nibbles = permute(bytes | loop::shift_right(bytes, word(4)), word(0), word(0x4420));
  // A permutation chooses among eight bytes, so the highest bit of a position chooses between two of them.
  const PrimExpr within_half = builder.let(nibbles & word(0x7777));
  const PrimExpr low = permute(entries(0), entries(4), within_half);
  const PrimExpr high = permute(entries(8), entries(12), within_half);
  return permute(low, high, loop::shift_right(nibbles & word(0x8888), word(1)) | word(0x3210));
}

PrimExpr exchange_in_warp(loop::Builder& builder, const PrimExpr& value, int flipped) {
  const loop::Type type = value.type();
  const int bytes = size_of(type.element) * type.lanes;
  const bool is_narrow = bytes < 4;
  const loop::Type words_type{ElementType::u32, std::max(bytes / 4, 1)};
  const PrimExpr own = builder.let(is_narrow ? loop::cast(value, ElementType::u32) : loop::bit_cast(value, words_type));
  std::vector<PrimExpr> words;
  for (int i = 0; i < words_type.lanes; ++i) {
    words.push_back(builder.mutable_variable(loop::shuffle({own}, 1, [&](int) { return i; }), "other"));
    builder.call_on_device({"exchange_in_warp", {words.back()}, {loop::integer_literal({ElementType::i32}, flipped)}});
  }
  const PrimExpr other = loop::shuffle(words, words_type.lanes, [](int lane) { return lane; });
  return builder.let(is_narrow ? loop::cast(other, type.element) : loop::bit_cast(other, type));
}

void release_next_kernel(Kernel& kernel) { call_on_cuda(kernel, "release_next_kernel"); }
void await_earlier_kernels(Kernel& kernel) { call_on_cuda(kernel, "await_earlier_kernels"); }
void prefetch_into_l2(Kernel& kernel, const PrimExpr& address) { call_on_cuda(kernel, "prefetch_into_l2", {address}); }

void prefetch_together(Kernel& kernel, const PrimExpr& start, std::int64_t bytes, const Dim& thread,
                       std::int64_t threads) {
  if (!is_cuda(kernel)) return;
  constexpr std::int64_t kFetchedBytes = 64;
  loop::Builder& builder = kernel.builder();
  const PrimExpr first = builder.let(loop::bit_cast(start, loop::Type::pointer_to(ElementType::u8)), "start");
  builder.for_each("round", ceil_div(bytes, threads * kFetchedBytes), [&](const Dim& round) {
    const Dim byte = (round * threads + thread) * kFetchedBytes;
    builder.branch(loop::less(byte, Dim(bytes)), [&] { prefetch_into_l2(kernel, loop::address(first, byte)); });
  });
}

void copy_async(Kernel& kernel, const PrimExpr& to, const PrimExpr& from, const PrimExpr& reads, bool through_l1) {
  if (is_cuda(kernel)) {
    call_on_cuda(kernel, through_l1 ? "copy_async__ca" : "copy_async__cg", {to, from, reads});
    return;
  }
  const PrimExpr lanes = loop::ramp(Dim(0), 1, loop::kWidestAccess / size_of(to.type().element));
  kernel.builder().store(to, lanes, loop::load(from, lanes, reads));
}

void commit_copies(Kernel& kernel) { call_on_cuda(kernel, "commit_copies"); }
void await_copies(Kernel& kernel, int pending) { call_on_cuda(kernel, fmt::format("await_copies__{}", pending)); }

std::vector<PrimExpr> load_fragments(loop::Builder& builder, const PrimExpr& row, bool transposed) {
  std::vector<PrimExpr> words(4);
  for (PrimExpr& word : words) word = builder.mutable_variable(loop::literal({ElementType::u32}, 0), "fragment");
  builder.call_on_device({transposed ? "load_transposed_fragments" : "load_fragments", words, {row}});
  return words;
}

void multiply_in_warp(loop::Builder& builder, const MultiplyInstruction& instruction, const PrimExpr& sums,
                      const std::vector<PrimExpr>& left, const std::vector<PrimExpr>& right) {
  std::vector<PrimExpr> operands = left;
  operands.insert(operands.end(), right.begin(), right.end());
  builder.call_on_device({std::string(instruction.intrinsic), {sums}, std::move(operands)});
}

}  // namespace planish::kernels::gpu
