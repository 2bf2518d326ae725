// Each instruction follows its section of the PTX manual. What is asynchronous happens as late as the manual allows.
#include "stand_ins/ptx.h"

#include <fnmatch.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <sstream>

#include "base/half.h"
#include "stand_ins/languages/thread.h"

namespace stand_in {
namespace {

float as_float(std::uint64_t bits) { return std::bit_cast<float>(static_cast<std::uint32_t>(bits)); }
std::uint32_t as_word(float number) { return std::bit_cast<std::uint32_t>(number); }
const char* as_pointer(std::uint64_t bits) { return std::bit_cast<const char*>(bits); }

void do_nothing(const Instruction& /*instruction*/, Thread& /*thread*/) {}

void widen_half(const Instruction& op, Thread& thread) {
  op.set(thread.operands, 0, as_word(op.widen(op.get(thread.operands, 1))));
}

void round_to_half(const Instruction& op, Thread& thread) {
  const float x = as_float(op.get(thread.operands, 1));
  op.set(thread.operands, 0,
         op.name.find("bf16") == std::string::npos ? planish::f32_to_f16(x) : planish::f32_to_bf16(x));
}

/// dp4a.atype.btype d, a, b, c
void dot_of_bytes(const Instruction& op, Thread& thread) {
  const auto byte = [&](std::size_t place, int number) -> int {
    const auto bits = static_cast<std::uint8_t>(op.get(thread.operands, place) >> 8 * number);
    return op.name[1 + 4 * place] == 's' ? static_cast<std::int8_t>(bits) : bits;
  };
  std::uint64_t sum = op.get(thread.operands, 3);
  for (int i = 0; i < 4; ++i) sum += static_cast<std::uint32_t>(byte(1, i) * byte(2, i));
  op.set(thread.operands, 0, sum);
}

/// prmt.b32 d, a, b, c. Each nibble of c names a byte of b and a, and its highest bit asks for that byte's sign.
void permute_bytes(const Instruction& op, Thread& thread) {
  const std::uint64_t bytes = op.get(thread.operands, 2) << 32 | static_cast<std::uint32_t>(op.get(thread.operands, 1));
  std::uint64_t result = 0;
  for (int i = 0; i < 4; ++i) {
    const std::uint64_t choice = op.get(thread.operands, 3) >> 4 * i;
    const std::uint64_t byte = bytes >> 8 * (choice & 7) & 255;
    result |= ((choice & 8) == 0 ? byte : (byte >> 7) * 255) << 8 * i;
  }
  op.set(thread.operands, 0, result);
}

void prefetch(const Instruction& op, Thread& thread) {
  if (!owner_of(as_pointer(op.get(thread.operands, 0)), 1)) fail("a prefetch is outside every allocation");
}

/// cp.async [to], [from], size {, size that is read}
void start_copy(const Instruction& op, Thread& thread) {
  const std::size_t bytes = op.get(thread.operands, 2);
  const std::size_t bytes_read = op.operands.size() > 3 ? op.get(thread.operands, 3) : bytes;
  const std::uint64_t from = op.get(thread.operands, 1);
  char* to = shared_bytes(op.get(thread.operands, 0), bytes);
  if (bytes_read > bytes) fail("cp.async reads more than it copies");
  if (bytes_read > 0) {
    if (from % bytes != 0) fail("the source of cp.async is misaligned");
    if (!owner_of(as_pointer(from), bytes_read)) fail("the source of cp.async is outside every allocation");
    // The source may be read at once, so it must be readable now.
    *to = *static_cast<const volatile char*>(as_pointer(from));
  }
  std::memset(to, 0xff, bytes);
  thread.copies.push_back({to, as_pointer(from), bytes, bytes_read, thread.copy_groups});
}

void await_copies(const Instruction& op, Thread& thread) {
  const int complete = thread.copy_groups - static_cast<int>(op.get(thread.operands, 0));
  for (; !thread.copies.empty() && thread.copies.front().group < complete; thread.copies.pop_front()) {
    const PendingCopy& copy = thread.copies.front();
    if (std::any_of(copy.to, copy.to + copy.bytes, [](char byte) { return byte != '\xff'; }))
      fail("shared memory is written while a cp.async to it is under way");
    std::fill(std::copy_n(copy.from, copy.bytes_read, copy.to), copy.to + copy.bytes, 0);
  }
}

/// shfl.sync.mode.b32 d, a, b, c, members
void shuffle(const Instruction& op, Warp& warp) {
  std::array<std::uint64_t, kWarpThreads> offered;
  offered.fill(~std::uint64_t{0});  // A lane that has ended gives an undefined value.
  for (std::size_t lane = 0; lane < warp.lanes.size(); ++lane) {
    if (warp.lanes[lane].operands) offered[lane] = op.get(warp.lanes[lane].operands, 1);
  }
  const bool is_butterfly = op.name == "shfl.sync.bfly.b32";
  for (std::size_t lane = 0; lane < warp.lanes.size(); ++lane) {
    const unsigned long* values = warp.lanes[lane].operands;
    if (!values) continue;
    if (op.get(values, 4) != 0xffffffff) fail("only shuffles of a whole warp are emulated");
    const std::size_t b = op.get(values, 2) & 31;
    const std::size_t segment = op.get(values, 3) >> 8 & 31;
    const std::size_t last = (lane & segment) | (op.get(values, 3) & 31 & ~segment);
    const std::size_t source = is_butterfly ? lane ^ b : (lane & segment) | (b & ~segment);
    op.set(values, 0, offered[source <= last ? source : lane]);
  }
}

/// ldmatrix {d...}, [row]. Each eight lanes give the rows of a matrix, and each four lanes get one of its rows.
void load_matrices(const Instruction& op, Warp& warp) {
  const std::size_t count = op.operands.size() - 1;
  const bool transposes = op.name.find(".trans") != std::string::npos;
  std::array<std::array<std::uint16_t, 8>, kWarpThreads> rows;
  for (std::size_t row = 0; row < 8 * count; ++row)
    std::memcpy(rows[row].data(), shared_bytes(op.get(warp.lanes[row].operands, count), 16), 16);
  for (std::size_t lane = 0; lane < kWarpThreads; ++lane) {
    for (std::size_t matrix = 0; matrix < count; ++matrix) {
      const auto element = [&](std::size_t column) -> std::uint32_t {
        return transposes ? rows[8 * matrix + column][lane / 4] : rows[8 * matrix + lane / 4][column];
      };
      op.set(warp.lanes[lane].operands, matrix, element(lane % 4 * 2) | element(lane % 4 * 2 + 1) << 16);
    }
  }
}

/// mma {d x 4}, {a x kDepth / 4}, {b x kDepth / 8}, {c x 4}, with the manual's formulas for each fragment's elements.
template <std::size_t kDepth>
void multiply_matrices(const Instruction& op, Warp& warp) {
  constexpr std::size_t kFirstA = 4;
  constexpr std::size_t kFirstB = kFirstA + kDepth / 4;
  constexpr std::size_t kFirstC = kFirstB + kDepth / 8;
  std::array<std::array<float, kDepth>, 16> a;
  std::array<std::array<float, 8>, kDepth> b;
  for (std::size_t lane = 0; lane < kWarpThreads; ++lane) {
    const std::size_t group = lane >> 2;
    const std::size_t member = lane % 4;
    const auto element = [&](std::size_t first, std::size_t i) {
      return op.widen(op.get(warp.lanes[lane].operands, first + i / 2) >> 16 * (i % 2));
    };
    for (std::size_t i = 0; i < kDepth / 2; ++i)
      a[i < 2 || (i >= 4 && i < 6) ? group : group + 8][member * 2 + (i & 1) + (i >= 4 ? 8 : 0)] = element(kFirstA, i);
    for (std::size_t i = 0; i < kDepth / 4; ++i)
      b[member * 2 + (i & 1) + (i >= 2 ? 8 : 0)][group] = element(kFirstB, i);
  }
  for (std::size_t lane = 0; lane < kWarpThreads; ++lane) {
    for (std::size_t i = 0; i < 4; ++i) {
      const std::size_t row = (lane >> 2) + (i >= 2 ? 8 : 0);
      const std::size_t column = lane % 4 * 2 + (i & 1);
      float sum = 0;
      for (std::size_t k = 0; k < kDepth; ++k) sum += a[row][k] * b[k][column];
      op.set(warp.lanes[lane].operands, i, as_word(sum + as_float(op.get(warp.lanes[lane].operands, kFirstC + i))));
    }
  }
}

struct Emulation {
  const char* pattern;  ///< Of the instruction's name, as a shell matches files.
  void (*for_thread)(const Instruction&, Thread&);
  void (*for_warp)(const Instruction&, Warp&) = nullptr;
};

constexpr auto kEmulations = std::to_array<Emulation>({
    {"", do_nothing},
    {"cvt.f32.f16", widen_half},
    {"cvt.rn.f16.f32", round_to_half},
    {"cvt.rn.bf16.f32", round_to_half},
    {"dp4a.[su]32.[su]32", dot_of_bytes},
    {"prmt.b32", permute_bytes},
    {"prefetch.global.L2", prefetch},
    {"griddepcontrol.launch_dependents", do_nothing},
    {"griddepcontrol.wait", [](const Instruction&, Thread&) { await_kernel_ahead(); }},
    {"cp.async.c[ag].shared.global*", start_copy},
    {"cp.async.commit_group", [](const Instruction&, Thread& thread) { ++thread.copy_groups; }},
    {"cp.async.wait_group", await_copies},
    {"fence.proxy.async", [](const Instruction&, Thread&) { fence_async_proxy(); }},
    {"fence.proxy.async.shared::cta", [](const Instruction&, Thread&) { fence_async_proxy(); }},
    {"shfl.sync.bfly.b32", nullptr, shuffle},
    {"shfl.sync.idx.b32", nullptr, shuffle},
    {"ldmatrix.sync.aligned.m8n8.x[124]*.shared.b16", nullptr, load_matrices},
    {"mma.sync.aligned.m16n8k16.row.col.f32.*f16.*f16.f32", nullptr, multiply_matrices<16>},
    {"mma.sync.aligned.m16n8k8.row.col.f32.*f16.*f16.f32", nullptr, multiply_matrices<8>},
    {"wgmma.fence.sync.aligned", nullptr, fence_product_registers},
    {"wgmma.mma_async.sync.aligned.m64n*k16.f32.*f16.*f16", nullptr, issue_product},
    {"wgmma.commit_group.sync.aligned", nullptr, commit_products},
    {"wgmma.wait_group.sync.aligned", nullptr, await_products},
});

Instruction decode(const StandInAsm& statement) {
  std::string text = statement.text;
  require(std::ranges::count(text, ';') <= 1, "only one instruction in a statement is emulated: " + text);
  std::ranges::replace_if(text, [](char c) { return std::strchr("{}[],;", c) != nullptr; }, ' ');
  std::istringstream words(text);
  Instruction made{};
  words >> made.name;
  made.is_bf16 = made.name.find(".bf16") != std::string::npos;
  for (std::string word; words >> word;) {
    if (word[0] != '%') {
      made.operands.push_back({-1, false, 8, static_cast<std::uint64_t>(std::stoll(word, nullptr, 0))});
      continue;
    }
    const int number = std::stoi(word.substr(1));
    const char* constraint = statement.constraints + std::ptrdiff_t{2} * number;
    made.operands.push_back({number, constraint[0] != ' ', constraint[1] == 'h' ? 2U : constraint[1] == 'l' ? 8U : 4U});
  }
  for (const Emulation& emulation : kEmulations) {
    if (fnmatch(emulation.pattern, made.name.c_str(), 0) != 0) continue;
    made.for_thread = emulation.for_thread;
    made.for_warp = emulation.for_warp;
    return made;
  }
  fail("there is no emulation of " + made.name);
}

}  // namespace

void Instruction::run_in_warp(Warp& warp) const {
  const auto is_present = [](const Thread& lane) { return lane.operands != nullptr; };
  if (for_warp != shuffle && std::ranges::count_if(warp.lanes, is_present) != kWarpThreads)
    fail(name + " needs all 32 threads of a warp");
  for_warp(*this, warp);
}

std::uint64_t Instruction::get(const unsigned long* values, std::size_t place) const {
  const Operand& operand = operands.at(place);
  if (operand.number < 0) return operand.immediate;
  const void* from =
      operand.is_output ? static_cast<const void*>(as_pointer(values[operand.number])) : &values[operand.number];
  const auto read = [&](auto bits) -> std::uint64_t {
    std::memcpy(&bits, from, sizeof bits);
    return bits;
  };
  return operand.bytes == 4   ? read(std::uint32_t{})
         : operand.bytes == 2 ? read(std::uint16_t{})
                              : read(std::uint64_t{});
}

void Instruction::set(const unsigned long* values, std::size_t place, std::uint64_t bits) const {
  const Operand& operand = operands.at(place);
  if (!operand.is_output) fail(name + " writes to an input");
  std::memcpy(std::bit_cast<void*>(values[operand.number]), &bits, operand.bytes);
}

float Instruction::widen(std::uint16_t bits) const {
  return is_bf16 ? planish::bf16_to_f32(bits) : planish::f16_to_f32(bits);
}

}  // namespace stand_in

void stand_in_asm(StandInAsm* statement, const unsigned long* operands, const void* caller) {
  if (!statement->decoded) statement->decoded = new stand_in::Instruction(stand_in::decode(*statement));
  const auto& instruction = *static_cast<const stand_in::Instruction*>(statement->decoded);
  stand_in::Thread& thread = stand_in::running_thread();
  thread.operands = operands;
  instruction.for_warp ? stand_in::meet_warp(instruction, caller) : instruction.for_thread(instruction, thread);
}
