// Emulates the PTX instructions that kernels spell out, from their text.
#pragma once

#include <string>

#include "stand_ins/block.h"

namespace stand_in {

struct Operand {
  int number;  ///< Among those of the `asm` statement, or -1 for an immediate.
  bool is_output;
  std::size_t bytes;
  std::uint64_t immediate;
};

struct Instruction {
  std::string name;               ///< With its modifiers.
  std::vector<Operand> operands;  ///< As they are written, with each register of a vector counted as one.
  bool is_bf16;
  /// One of the two is set.
  void (*for_thread)(const Instruction&, Thread&);
  void (*for_warp)(const Instruction&, Warp&);

  void run_in_warp(Warp& warp) const;

  /// `values` are a thread's operands of the `asm` statement.
  std::uint64_t get(const unsigned long* values, std::size_t place) const;
  void set(const unsigned long* values, std::size_t place, std::uint64_t bits) const;
  /// An element of a matrix that it multiplies.
  float widen(std::uint16_t bits) const;
};

void fence_product_registers(const Instruction& instruction, Warp& warp);
void issue_product(const Instruction& instruction, Warp& warp);
void commit_products(const Instruction& instruction, Warp& warp);
void await_products(const Instruction& instruction, Warp& warp);

}  // namespace stand_in
