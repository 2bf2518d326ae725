// From what belongs to a checkpoint's matrix to the terms of GGUF's, whose rows and columns the family may have moved,
// cut apart or stacked.
#pragma once

#include <map>

#include "import/models/names.h"

namespace planish::importer::models {

/// Where GGUF has a checkpoint's matrix, or some rows of it.
struct MatrixPlace {
  std::string matrix;        ///< Such as "blk.0.attn_q" or "blk.0.ffn_up_exps".
  std::int64_t expert = -1;  ///< Its number in that stack, if the checkpoint has the experts one by one.
  Extents shape;
  /// Each reads a little, and gives the checkpoint's number for each of these rows or columns.
  std::function<Extents()> rows;
  std::function<Extents()> columns;

  /// `values` is f32, and starts with the axes of the checkpoint's rows.
  io::LazyTensor by_row(const io::LazyTensor& values) const;
  /// `values` is f32, and ends with the axis of the checkpoint's columns.
  io::LazyTensor by_column(const io::LazyTensor& values) const;
};

/// Follows a checkpoint's tensors into a model that has GGUF's keys, wherever that model came from.
class CheckpointMap {
 public:
  /// `checkpoint` is for messages.
  CheckpointMap(const io::TensorFile& model, std::string checkpoint);

  const CheckpointFormat& format() const { return family_.folder; }
  /// GGUF's name for a tensor, before any is cut or stacked. Empty for one that text does not need.
  std::string name_of(const io::LazyTensor& tensor) const;
  /// The tensor under GGUF's names and in its layout.
  std::vector<io::LazyTensor> parts_of(const io::LazyTensor& tensor) const;
  /// `shape` is [outputs, inputs] or [experts, outputs, inputs], whichever way the checkpoint stores the matrix.
  std::vector<MatrixPlace> places_of(const std::string& name, const Extents& shape) const;

 private:
  io::Settings keys() const;

  io::Metadata metadata_;
  const Family& family_;
  std::string checkpoint_;
};

/// Collects terms, and stacks those of single experts.
class PlacedTerms {
 public:
  /// `kind` is such as ".lora_a".
  void add(const MatrixPlace& place, std::string_view kind, const io::LazyTensor& term);
  /// The model must have each matrix. An expert that was given no term gets one that changes nothing.
  std::vector<io::LazyTensor> finish(const io::TensorFile& model) const;

 private:
  std::map<std::string, std::map<std::int64_t, io::LazyTensor>> terms_;
};

}  // namespace planish::importer::models
