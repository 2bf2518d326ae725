// Products of narrow numbers. Those that follow each other along the depth share a word of 32 bits, which is one lane.
#pragma once

#include "ir/graph/graph.h"
#include "ir/loop/expr.h"
#include "target/target.h"

namespace planish::kernels {

/// What a lane of a product's operands holds.
enum class Factors : std::uint8_t {
  plain,
  bf16,
  bytes,        ///< u8 on the left, i8 on the right.
  short_bytes,  ///< The same, with 7 bits on the right.
};

Factors factors_of(const graph::Node& product);
std::int64_t numbers_in_word(Factors factors);

/// Turns the rows of narrow weights into fewer rows of i32. Zeros fill the last word.
graph::Value as_words(graph::Value weights);

/// `sum` plus the products of each lane, on any target. Bytes are exact.
loop::Expr add_products(const Target& target, Factors factors, const loop::Expr& left, const loop::Expr& right,
                        const loop::Expr& sum);

/// Where only signed bytes are multiplied, `add_products` takes 128 off each on the left. Subtracting what zeros give
/// puts that right.
bool needs_row_of_zeros(const Target& target, Factors factors);

/// What a tile needs beside the sums of its rows.
int other_registers(const Target& target, Factors factors, int vectors);

}  // namespace planish::kernels
