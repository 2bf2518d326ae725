// What the readers of all quantisation methods share.
#pragma once

#include <set>

#include "import/models/config_keys.h"
#include "import/models/quantized/coded_matrix.h"
#include "import/models/quantized/folder.h"

namespace planish::importer::models {

/// A checkpoint's tensors, from which a method takes each layer's parts, and to which it gives back one matrix. Every
/// error is a FormatError that names a part.
class LayerParts {
 public:
  /// `weights` must outlive this. `model` is for messages.
  LayerParts(const io::TensorFile& weights, std::string model) : weights_(weights), model_(std::move(model)) {}

  /// What comes before `ending` in each name that has it.
  std::vector<std::string> stems(std::string_view ending) const;
  bool has(const std::string& name) const { return weights_.find(name) != nullptr; }
  /// The part must have one of these types, and from `least_rank` to `most_rank` axes, none of them empty.
  const io::LazyTensor& take(const std::string& name, const std::vector<ElementType>& types, std::size_t least_rank = 0,
                             std::size_t most_rank = 4);
  const io::LazyTensor& take_shaped(const std::string& name, const std::vector<ElementType>& types,
                                    const Extents& shape);
  [[noreturn]] void refuse(const std::string& name, std::string_view expected) const;

  /// The tile for which the last two axes of `scales` cover a matrix of `shape`: the first of `usual` that does, or
  /// else the whole matrix, or a row.
  ScaleTile tile_of(const io::LazyTensor& scales, const Extents& shape, std::vector<ScaleTile> usual) const;

  io::Place place(const std::string& name) const { return {model_, name}; }
  /// `scale` is f32, and has one factor for the whole matrix or for each of a stack.
  void add(const CodedMatrix& matrix, const std::optional<io::LazyTensor>& scale = {});
  /// The matrices that were added, and the tensors that were not taken.
  FolderWeights finish() const;

 private:
  const io::TensorFile& weights_;
  std::string model_;
  std::set<std::string> taken_;
  FolderWeights joined_;
};

inline const std::vector<ElementType> kScaleTypes{ElementType::f16, ElementType::bf16, ElementType::f32};

/// The same bytes as another type.
io::LazyTensor reinterpreted(const io::LazyTensor& tensor, ElementType dtype);
/// Unsigned bytes [rows, groups] from `packed`, which has a row of such codes for each group, and `added` to each.
io::LazyTensor zero_points_by_row(const io::LazyTensor& packed, std::int64_t rows, int bits, int added = 0);
/// The tile of each of `columns` columns, from the tensor of that name. Empty if there is none.
Extents take_column_tiles(LayerParts& parts, const std::string& name, std::int64_t columns, std::int64_t tiles);

// A function for each method. `keys` are its settings.
void join_gptq(ConfigKeys& keys, LayerParts& parts);
void join_awq(ConfigKeys& keys, LayerParts& parts);
void join_fp8(ConfigKeys& keys, LayerParts& parts);
void join_mxfp4(ConfigKeys& keys, LayerParts& parts);
void join_compressed_tensors(ConfigKeys& keys, LayerParts& parts);
void join_modelopt(ConfigKeys& keys, LayerParts& parts);
void join_mlx(ConfigKeys& keys, LayerParts& parts);

}  // namespace planish::importer::models
