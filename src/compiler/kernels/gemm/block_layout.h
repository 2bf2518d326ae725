// How quantised weights lie in memory: the packing, and the code that reads it.
#pragma once

#include "compiler/kernels/kernel.h"
#include "io/quant/integer_form.h"

namespace planish::kernels {

using io::kRunLength;

/// Four codes make a word, which one instruction multiplies by four activations.
inline constexpr int kWordLength = 4;
inline constexpr int kWordsInRun = kRunLength / kWordLength;

/// A panel holds `width` rows of the weights, which are columns of the result, as one stream with about the file's
/// bits for each weight. Everything in it is an array with an element for each column, so that a lane is a column.
///
/// It is a row of blocks. A block is its scales, its offsets if any, and its runs. A run is its steps if any, and then
/// its codes in planes of 8, 4, 2 and 1 bits.
class BlockLayout {
 public:
  /// `weights` must have an integer form.
  BlockLayout(const Target& target, graph::Value weights);

  const io::IntegerForm& form() const { return *form_; }
  std::int64_t width() const { return width_; }
  std::int64_t panels() const { return ceil_div(weights_.dim(0).constant(), width_); }
  std::int64_t blocks() const { return weights_.dim(1).constant() / info(form_->dtype).block_length; }
  std::int64_t runs_in_block() const { return info(form_->dtype).block_length / kRunLength; }
  int groups_in_run() const { return kRunLength / form_->group; }
  std::int64_t run_bytes() const { return width_ * (step_bytes() + kWordLength * form_->bits); }
  std::int64_t block_bytes() const { return header_bytes() + runs_in_block() * run_bytes(); }
  std::int64_t panel_bytes() const { return blocks() * block_bytes(); }

  /// Levels as `Unpacker` gives them are `zero` too high, and no further from 0 than `largest_level`.
  int zero() const { return form_->zero - lowering_; }
  int largest_level() const { return lowering_ > 0 ? lowering_ : form_->highest_level(); }

  /// u8[panels, panel_bytes]
  graph::Value packed() const;
  /// The layout of a node that `packed` made, and that node's result.
  static BlockLayout of(const graph::Node& packing);
  Tensor pack(const Tensor& weights) const;

 private:
  friend class Unpacker;

  BlockLayout(graph::Value weights, std::int64_t width, int lowering);
  std::int64_t header_bytes() const { return width_ * (form_->has_offset ? 4 : 2); }
  int step_fields() const { return groups_in_run() * (form_->has_offset ? 2 : 1); }
  std::int64_t step_bytes() const { return ceil_div(step_fields() * form_->step_bits, 8); }
  void pack_block(const io::BlockParts& parts, std::int64_t column, std::byte* block) const;

  graph::Value weights_;
  const io::IntegerForm* form_;
  std::int64_t width_;
  int lowering_;  ///< Taken off whole-byte levels where the target's products want them signed.
};

/// Reads `lanes` columns of one block, from `column` on.
class Unpacker {
 public:
  /// What a group's levels, less the zero, are multiplied by, and what is then added if the form has an offset.
  struct Factors {
    loop::Expr scale;
    loop::Expr offset;
  };

  Unpacker(Kernel& kernel, const BlockLayout& layout, loop::Expr block, Dim column, int lanes);

  /// An i32 for each lane, which holds the levels of four elements.
  loop::Expr word(const Dim& run, int number) const;
  Factors factors(const Dim& run, int group) const;

 private:
  loop::Expr read(DType dtype, const Dim& byte) const;
  loop::Expr levels_of(const loop::Expr& codes) const;
  Dim run_start(const Dim& run) const { return layout_.header_bytes() + run * layout_.run_bytes(); }

  Kernel& kernel_;
  const BlockLayout& layout_;
  loop::Expr block_;
  Dim column_;
  int lanes_;
  Factors whole_;
};

}  // namespace planish::kernels
