#pragma once

#include <map>
#include <set>

#include "base/dtype.h"

namespace planish::passes {

/// Which layers of a model are in int8. A library's description holds its plan, so that other weights are packed for
/// the same code. The defaults describe a library that holds none.
struct Int8Plan {
  /// Activations take their scales from calibrated ranges. Otherwise each run computes them.
  bool is_calibrated = true;
  /// The operands whose products are in f32 or bf16 instead, by their positions in the list of `find_operands`.
  std::map<std::size_t, ElementType> wide_operands = {};
  /// The operands that are scaled at run time although the others are calibrated.
  std::set<std::size_t> dynamic_operands = {};
  /// The lookups that read their table as int8, by their positions in the list of `find_table_lookups`.
  std::set<std::size_t> narrow_tables = {};
  /// Winograd's products may be in words, where that is faster than int8 and f32.
  bool allows_words = false;
  /// The error budget: the least cosine that any output may have with that of f32.
  double min_cosine = 0.9;
};

}  // namespace planish::passes
