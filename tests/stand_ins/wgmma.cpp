// Hopper's products of a warpgroup, with both operands in shared memory:
//   wgmma.mma_async {d...}, a-desc, b-desc, scale-d, scale-a, scale-b, trans-a, trans-b
// The operands may be read at any time between the instruction and the wait, so they must be the same at both. The
// accumulators change only at the wait.
#include <bit>
#include <cstring>

#include "stand_ins/ptx.h"

namespace stand_in {
namespace {

constexpr std::size_t kDepth = 16;
constexpr std::size_t kWarpRows = 16;

/// Places after the accumulators.
enum Trailing : std::uint8_t { kLeft, kRight, kKeepsSums, kLeftSign, kRightSign, kLeftIsMajor, kRightIsMajor, kCount };

std::size_t count_sums(const Instruction& op) { return op.operands.size() - kCount; }

/// Rows of M or N, each with 16 numbers along K, from the canonical layouts of a matrix descriptor.
std::vector<std::uint16_t> read_matrix(std::uint64_t descriptor, bool is_mn_major, std::size_t first,
                                       std::size_t count) {
  const auto field = [&](int bit) { return (descriptor >> bit & 0x3fff) << 4; };
  const std::uint64_t start = field(0);
  const std::uint64_t leading = field(16);
  const std::uint64_t stride = field(32);
  if ((descriptor & 0x3fff'c000'c000'c000) != 0) fail("a matrix descriptor has a base offset, or a reserved bit set");
  if (descriptor >> 62 == 0) fail("only swizzled matrices are emulated");
  const std::uint64_t width = 256 >> (descriptor >> 62);  // Of the swizzle: 128, 64 or 32 bytes.
  const std::uint64_t swizzled_bits = width - 16;
  if ((start >> 3 & swizzled_bits) != 0) fail("a matrix starts inside its swizzle's pattern, with no base offset");
  std::vector<std::uint16_t> numbers(count * kDepth);
  // Eight numbers along the major axis stay together.
  for (std::size_t row = first; row < first + count; row += is_mn_major ? 8 : 1) {
    for (std::size_t k = 0; k < kDepth; k += is_mn_major ? 1 : 8) {
      std::uint64_t address = start;
      address += is_mn_major ? 2 * row % width + 2 * row / width * leading + k % 8 * width + k / 8 * stride
                             : row % 8 * width + row / 8 * stride + 2 * k;
      address ^= address >> 3 & swizzled_bits;
      std::array<std::uint16_t, 8> eight;
      std::memcpy(eight.data(), shared_bytes(address, sizeof eight), sizeof eight);
      if (std::memcmp(eight.data(), fenced_shared_bytes(address), sizeof eight) != 0)
        fail("an operand of wgmma was written after the last fence.proxy.async, or while the product was under way");
      for (std::size_t i = 0; i < 8; ++i)
        numbers[(row - first) * kDepth + k + (is_mn_major ? i * kDepth : i)] = eight[i];
    }
  }
  return numbers;
}

/// The warp's rows of A, and all of B.
std::pair<std::vector<std::uint16_t>, std::vector<std::uint16_t>> read_operands(const Instruction& op, const Warp& warp,
                                                                                const unsigned long* values) {
  const auto get = [&](Trailing place) { return op.get(values, count_sums(op) + place); };
  return {read_matrix(get(kLeft), get(kLeftIsMajor) != 0, warp.number % 4 * kWarpRows, kWarpRows),
          read_matrix(get(kRight), get(kRightIsMajor) != 0, 0, 2 * count_sums(op))};
}

void complete(const PendingProduct& product, const Warp& warp) {
  const Instruction& op = *product.instruction;
  const auto get = [&](Trailing place) { return op.get(product.operands[0].data(), count_sums(op) + place); };
  const auto [left, right] = read_operands(op, warp, product.operands[0].data());
  if (left != product.left || right != product.right) fail("an operand of wgmma changed before the wait for it");
  const std::size_t columns = 2 * count_sums(op);
  const float sign = get(kLeftSign) == get(kRightSign) ? 1 : -1;
  std::vector<float> b(kDepth * columns);
  for (std::size_t i = 0; i < b.size(); ++i) b[i % kDepth * columns + i / kDepth] = sign * op.widen(right[i]);
  std::vector<float> d(kWarpRows * columns);
  for (std::size_t i = 0; i < left.size(); ++i) {
    const float a = op.widen(left[i]);
    for (std::size_t n = 0; n < columns; ++n) d[i / kDepth * columns + n] += a * b[i % kDepth * columns + n];
  }
  const bool keeps_sums = get(kKeepsSums) != 0;
  for (std::size_t lane = 0; lane < kWarpThreads; ++lane) {
    for (std::size_t i = 0; i < columns / 2; ++i) {
      float& sum = *std::bit_cast<float*>(product.operands[lane][op.operands[i].number]);
      sum = (keeps_sums ? sum : 0) + d[(lane / 4 + i / 2 % 2 * 8) * columns + i / 4 * 8 + lane % 4 * 2 + i % 2];
    }
  }
}

}  // namespace

void fence_product_registers(const Instruction& /*instruction*/, Warp& warp) { warp.has_fenced_registers = true; }

void issue_product(const Instruction& instruction, Warp& warp) {
  if (!warp.has_fenced_registers) fail("no wgmma.fence follows the last time that a warp could use its accumulators");
  const std::size_t sums = count_sums(instruction);
  if (instruction.name.find(fmt::format(".m64n{}k16.", 2 * sums)) == std::string::npos)
    fail("the accumulators do not fit " + instruction.name + ", or A is in registers, which is not emulated");
  int last = 0;
  for (const Operand& operand : instruction.operands) last = std::max(last, operand.number);
  auto [left, right] = read_operands(instruction, warp, warp.lanes[0].operands);
  PendingProduct product{&instruction, {}, std::move(left), std::move(right), warp.product_groups};
  for (const Thread& lane : warp.lanes) product.operands.emplace_back(lane.operands, lane.operands + last + 1);
  for (std::size_t place = sums; place < instruction.operands.size(); ++place) {
    const std::uint64_t value = instruction.get(warp.lanes[0].operands, place);
    for (const Thread& lane : warp.lanes) {
      if (instruction.get(lane.operands, place) != value) fail("the threads of a warp give wgmma different operands");
    }
    warp.issued = (warp.issued + value + 1) * 0x9e3779b97f4a7c15;
  }
  warp.products.push_back(std::move(product));
}

void commit_products(const Instruction& /*instruction*/, Warp& warp) { ++warp.product_groups; }

void await_products(const Instruction& instruction, Warp& warp) {
  const int completed = warp.product_groups - static_cast<int>(instruction.get(warp.lanes[0].operands, 0));
  for (; !warp.products.empty() && warp.products.front().group < completed; warp.products.pop_front())
    complete(warp.products.front(), warp);
  // With nothing under way, the kernel may read or write its accumulators.
  if (warp.products.empty()) warp.has_fenced_registers = false;
}

}  // namespace stand_in
