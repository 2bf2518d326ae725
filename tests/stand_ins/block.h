// The block that the stand-in device is running, as the emulated instructions see it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <span>
#include <vector>

#include "stand_ins/device.h"

namespace stand_in {

constexpr unsigned kWarpThreads = 32;

struct Instruction;

/// A cp.async that has not landed.
struct PendingCopy {
  char* to;
  const char* from;
  std::size_t bytes;
  std::size_t bytes_read;  ///< The rest become zeros.
  int group;
};

struct Thread {
  /// The operands of the `asm` statement that the thread is in, or null once it has ended.
  const unsigned long* operands;
  std::deque<PendingCopy> copies;
  int copy_groups;  ///< How many it has committed.
};

/// A warp's quarter of a wgmma.mma_async that has not completed.
struct PendingProduct {
  const Instruction* instruction;
  std::vector<std::vector<unsigned long>> operands;  ///< Of each lane.
  std::vector<std::uint16_t> left;                   ///< As they were when it was issued.
  std::vector<std::uint16_t> right;
  int group;
};

struct Warp {
  unsigned number;
  std::span<Thread> lanes;
  std::deque<PendingProduct> products;
  int product_groups = 0;  ///< How many it has committed.
  bool has_fenced_registers = false;
  std::uint64_t issued = 0;  ///< A hash of its wgmma instructions, in which the warps of a warpgroup must agree.
};

Thread& running_thread();

/// Suspends the thread until its whole warp is at the same instruction, which then runs once.
void meet_warp(const Instruction& instruction, const void* caller);
/// griddepcontrol.wait
void await_kernel_ahead();
/// fence.proxy.async
void fence_async_proxy();

/// The bytes at an address of the shared state space, which must be the block's and aligned to their number.
char* shared_bytes(std::uint64_t address, std::size_t bytes);
/// The same bytes as they were at the last fence.proxy.async.
const char* fenced_shared_bytes(std::uint64_t address);

}  // namespace stand_in
