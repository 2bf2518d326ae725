// Runs each of a block's threads as a fibre. One warp runs as far as it can before the next starts, so that a missing
// barrier shows.
#include "stand_ins/block.h"

#include <sys/mman.h>
#include <ucontext.h>

#include <algorithm>
#include <csetjmp>
#include <csignal>
#include <cstring>
#include <utility>

#include "stand_ins/languages/thread.h"
#include "stand_ins/ptx.h"

uint3 stand_in_block;
uint3 stand_in_thread;

namespace stand_in {
namespace {

constexpr std::size_t kMostThreads = 1024;
constexpr std::size_t kStackBytes = 1 << 20;
constexpr std::size_t kGuardBytes = 1 << 16;
/// The addresses that a matrix descriptor can hold. Dynamic shared memory lies at their end, against a guard page.
constexpr std::size_t kSharedSpace = 1 << 18;
/// Declared arrays start here, with no more alignment than they ask for.
constexpr std::size_t kFirstArray = 1024 + 16;

enum class Pause : std::uint8_t { none, for_warp, for_block, for_kernel_ahead, ended };

struct Fibre {
  std::jmp_buf registers;
  bool exists = false;
  uint3 index;
  Pause pause;
  int barrier;
  const Instruction* instruction;
  const void* caller;
  bool has_awaited;
  std::size_t next_array;
};

char* map_between_guards(std::size_t bytes) {
  void* pages = mmap(nullptr, bytes + 2 * kGuardBytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  require(pages != MAP_FAILED, "no memory for a block");
  mprotect(static_cast<char*>(pages) + kGuardBytes, bytes, PROT_READ | PROT_WRITE);
  return static_cast<char*>(pages) + kGuardBytes;
}

struct Block {
  Program::Kernel kernel;
  void* const* arguments;
  const LaunchExtras* extras;
  std::jmp_buf scheduler;
  std::vector<Fibre> fibres = std::vector<Fibre>(kMostThreads);
  std::vector<Thread> threads = std::vector<Thread>(kMostThreads);
  std::size_t current;
  bool is_kernel_ahead_running;

  char* shared = map_between_guards(kSharedSpace);
  std::vector<char> fenced = std::vector<char>(kSharedSpace);
  std::size_t arrays_end;
  std::size_t dynamic_start;
  bool is_fence_due;
};

Block& block() {
  static auto* const kRunning = new Block();
  return *kRunning;
}

Fibre& running_fibre() { return block().fibres[block().current]; }

// Fibres switch with _longjmp, since swapcontext makes a system call.
// NOLINTBEGIN(modernize-avoid-setjmp-longjmp)

void suspend(Pause pause) {
  running_fibre().pause = pause;
  if (_setjmp(running_fibre().registers) == 0) _longjmp(block().scheduler, 1);
}

void run_kernels_forever() {
  for (;;) {
    block().kernel(block().arguments);
    if (block().extras->overlaps && !running_fibre().has_awaited) fail("a thread ends without griddepcontrol.wait");
    running_thread().operands = nullptr;
    suspend(Pause::ended);
  }
}

[[noreturn]] __attribute__((noinline)) void start_fibre(std::size_t number) {
  static ucontext_t start;
  getcontext(&start);
  // Stacks of different lengths keep their tops out of each other's sets of the cache.
  start.uc_stack.ss_sp = map_between_guards(kStackBytes);
  start.uc_stack.ss_size = kStackBytes - number % 128 * 448;
  makecontext(&start, run_kernels_forever, 0);
  setcontext(&start);
  fail("cannot start a fibre");
}

void resume(std::size_t number) {
  block().current = number;
  stand_in_thread = running_fibre().index;
  if (_setjmp(block().scheduler) != 0) return;
  if (std::exchange(running_fibre().exists, true)) _longjmp(running_fibre().registers, 1);
  start_fibre(number);
}

// NOLINTEND(modernize-avoid-setjmp-longjmp)

/// Hides or shows the buffers that the kernel ahead may still use.
void set_kernel_ahead_running(bool is_running) {
  static struct sigaction usual;
  struct sigaction explain = {};
  explain.sa_handler = [](int) { fail("a kernel touches a buffer before griddepcontrol.wait, or leaves one"); };
  sigaction(SIGSEGV, is_running ? &explain : &usual, is_running ? &usual : nullptr);
  for (const void* buffer : block().extras->busy) hide(buffer, is_running);
  block().is_kernel_ahead_running = is_running;
}

/// Returns when each lane has ended or waits for something outside the warp.
void run_warp(Warp& warp, bool backwards) {
  const std::size_t first = std::size_t{warp.number} * kWarpThreads;
  const std::span<Fibre> lanes(&block().fibres[first], warp.lanes.size());
  for (;;) {
    for (std::size_t i = 0; i < lanes.size(); ++i) {
      const std::size_t lane = backwards ? lanes.size() - 1 - i : i;
      if (lanes[lane].pause == Pause::none) resume(first + lane);
    }
    if (std::exchange(block().is_fence_due, false)) {
      for (const auto& [start, end] :
           {std::pair{kFirstArray, block().arrays_end}, std::pair{block().dynamic_start, kSharedSpace}})
        std::copy(block().shared + start, block().shared + end, block().fenced.data() + start);
    }
    if (std::ranges::count(lanes, Pause::none, &Fibre::pause) > 0) continue;
    const auto leader = std::ranges::find(lanes, Pause::for_warp, &Fibre::pause);
    if (leader == lanes.end()) return;
    for (Fibre& lane : lanes) {
      if (lane.pause == Pause::ended) continue;
      if (lane.pause != Pause::for_warp || lane.instruction != leader->instruction || lane.caller != leader->caller)
        fail("a warp's threads are not at the same " + leader->instruction->name);
      lane.pause = Pause::none;
    }
    leader->instruction->run_in_warp(warp);
  }
}

void check_products_are_complete(const std::vector<Warp>& warps) {
  for (std::size_t i = 0; i < warps.size(); ++i) {
    if (!warps[i].products.empty()) fail("a warp ends without waiting for its wgmma");
    if (warps[i].issued != ((i | 3) < warps.size() ? warps[i | 3].issued : 0))
      fail("the four warps of a warpgroup do not issue the same wgmma");
  }
}

/// Every other block goes backwards, so that a missing barrier shows whichever way the data flows.
void run_block(Size size, bool backwards) {
  const unsigned count = size[0] * size[1] * size[2];
  const std::span<Fibre> fibres(block().fibres.data(), count);
  std::vector<Warp> warps;
  for (unsigned i = 0; i < count; ++i) {
    fibres[i].index = {i % size[0], i / size[0] % size[1], i / size[0] / size[1]};
    fibres[i].pause = Pause::none;
    fibres[i].has_awaited = false;
    fibres[i].next_array = kFirstArray;
    block().threads[i].copies.clear();
    block().threads[i].copy_groups = 0;
    if (i % kWarpThreads == 0)
      warps.push_back({i / kWarpThreads, {&block().threads[i], std::min(kWarpThreads, count - i)}});
  }
  block().arrays_end = kFirstArray;
  block().dynamic_start = kSharedSpace;
  for (;;) {
    for (std::size_t i = 0; i < warps.size(); ++i) run_warp(warps[backwards ? warps.size() - 1 - i : i], backwards);
    const bool awaits = std::ranges::count(fibres, Pause::for_kernel_ahead, &Fibre::pause) > 0;
    if (awaits) set_kernel_ahead_running(false);
    const Pause released = awaits ? Pause::for_kernel_ahead : Pause::for_block;
    if (std::ranges::count(fibres, Pause::ended, &Fibre::pause) == count) break;
    for (Fibre& fibre : fibres) {
      if (!awaits && (fibre.pause != released || fibre.barrier != fibres[0].barrier))
        fail("a block's threads are not at the same barrier");
      if (fibre.pause == released) fibre.pause = Pause::none;
    }
  }
  check_products_are_complete(warps);
}

/// Fills new shared memory with NaN.
void spoil_shared(std::size_t start, std::size_t end) {
  std::memset(block().shared + start, 0xff, end - start);
  std::memset(block().fenced.data() + start, 0xff, end - start);
}

}  // namespace

void launch(Program::Kernel kernel, void* const* arguments, Size blocks, Size threads, const LaunchExtras& extras) {
  const std::uint64_t count = std::uint64_t{blocks[0]} * blocks[1] * blocks[2];
  const std::uint64_t size = std::uint64_t{threads[0]} * threads[1] * threads[2];
  require(count > 0 && size > 0 && size <= kMostThreads, "a launch is empty, or its blocks are too large");
  block().kernel = kernel;
  block().arguments = arguments;
  block().extras = &extras;
  with_memory([&] {
    for (unsigned i = 0; i < count; ++i) {
      stand_in_block = {i % blocks[0], i / blocks[0] % blocks[1], i / blocks[0] / blocks[1]};
      // Hiding costs system calls, so only two blocks start early.
      if (extras.overlaps && (i == 0 || i + 1 == count)) set_kernel_ahead_running(true);
      run_block(threads, i % 2 == 1);
    }
  });
}

Thread& running_thread() { return block().threads[block().current]; }

void meet_warp(const Instruction& instruction, const void* caller) {
  running_fibre().instruction = &instruction;
  running_fibre().caller = caller;
  suspend(Pause::for_warp);
}

void await_kernel_ahead() {
  running_fibre().has_awaited = true;
  if (block().is_kernel_ahead_running) suspend(Pause::for_kernel_ahead);
}

/// Nothing records which thread wrote a byte, so the fence publishes all that is written when the warp has reached it.
void fence_async_proxy() {
  block().is_fence_due = true;
  suspend(Pause::none);
}

char* shared_bytes(std::uint64_t address, std::size_t bytes) {
  const bool is_declared = address >= kFirstArray && address + bytes <= block().arrays_end;
  const bool is_dynamic = address >= block().dynamic_start && address < kSharedSpace &&
                          address + bytes <= block().dynamic_start + block().extras->dynamic_shared_bytes;
  if (!is_declared && !is_dynamic) fail("an address is outside the block's shared memory");
  if ((address & (bytes - 1)) != 0) fail(fmt::format("an address in shared memory is not a multiple of {}", bytes));
  return block().shared + address;
}

const char* fenced_shared_bytes(std::uint64_t address) { return &block().fenced[address]; }

}  // namespace stand_in

void stand_in_barrier(int line) {
  stand_in::running_fibre().barrier = line;
  stand_in::suspend(stand_in::Pause::for_block);
}

void* stand_in_shared_array(unsigned long bytes) {
  stand_in::Block& block = stand_in::block();
  std::size_t& next = stand_in::running_fibre().next_array;
  const std::size_t start = std::exchange(next, next + (bytes + 15) / 16 * 16);
  if (next - stand_in::kFirstArray > std::size_t{48} * 1024) stand_in::fail("a kernel declares more than 48 KB");
  if (next > block.arrays_end) stand_in::spoil_shared(std::exchange(block.arrays_end, next), next);
  return block.shared + start;
}

void* stand_in_dynamic_shared(unsigned long alignment) {
  stand_in::Block& block = stand_in::block();
  if (block.dynamic_start == stand_in::kSharedSpace) {
    block.dynamic_start = (stand_in::kSharedSpace - block.extras->dynamic_shared_bytes) / alignment * alignment;
    stand_in::spoil_shared(block.dynamic_start, stand_in::kSharedSpace);
  }
  return block.shared + block.dynamic_start;
}

unsigned long stand_in_shared_address(const void* pointer) {
  const auto address =
      reinterpret_cast<std::uintptr_t>(pointer) - reinterpret_cast<std::uintptr_t>(stand_in::block().shared);
  if (address > stand_in::kSharedSpace) stand_in::fail("__cvta_generic_to_shared gets a pointer to other memory");
  return address;
}
