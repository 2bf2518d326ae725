#pragma once

#include <map>
#include <set>
#include <string>
#include <string_view>

#include "import/models/family.h"
#include "io/tensors/tensor_file.h"

namespace planish::importer::models {

/// Gives a checkpoint's tensors GGUF's names, and remembers their own for messages. By default the two are the same.
class TensorNames {
 public:
  TensorNames() = default;
  TensorNames(std::string_view architecture, const CheckpointFormat& format)
      : architecture_(architecture), format_(&format) {}

  /// False for the masks and tables that follow from the configuration, and for what the format skips.
  bool is_needed(std::string_view own_name) const;
  /// `tensor` under GGUF's name. Throws FormatError, naming `file`, if the architecture has no such tensor.
  io::LazyTensor adopt(const io::LazyTensor& tensor, const std::string& file);
  /// An adopted tensor, with its rows and columns where GGUF has them. `keys` are the architecture's.
  io::LazyTensor in_gguf_layout(const io::LazyTensor& tensor, const io::Settings& keys) const;
  /// Records that the tensor `gguf` is a part of the adopted tensor `source`, or a stack that starts with it.
  void derive(const std::string& gguf, const std::string& source);
  /// What the checkpoint calls the tensor, or would if it had it.
  std::string own(const std::string& gguf) const;

  /// Each throws FormatError under the tensor's own name.
  const io::LazyTensor& at(const io::TensorFile& model, const std::string& gguf) const;
  const io::LazyTensor& at(const io::TensorFile& model, const std::string& gguf, const Extents& shape) const;
  [[noreturn]] void refuse(const io::TensorFile& model, const std::string& gguf, io::Cause cause,
                           std::string_view problem) const;

  /// The settings that decide which tensors there are, if the messages should end with them.
  std::string deciding_keys;

 private:
  bool is_transposed(const io::LazyTensor& tensor) const;

  std::string_view architecture_;
  const CheckpointFormat* format_ = nullptr;
  std::string root_;    ///< What the checkpoint's names start with: "model."
  std::string layers_;  ///< What comes between that and a layer's number: "layers."
  std::map<std::string, std::string> own_;
  std::map<std::string, std::string> stems_seen_;
  /// For each kind of a layer's tensors, "ffn_up.*.weight", the checkpoint's name after the layer's number.
  std::map<std::string, std::string> kinds_seen_;
  std::set<std::string> derived_;
};

/// The part of a GGUF name between the layer and the kind: "attn_q" of "blk.0.attn_q.bias".
std::string stem_of(const std::string& gguf);
/// The 3 of "blk.3.attn_q.bias", or -1 for a tensor outside the layers.
std::int64_t layer_of(const std::string& gguf);

}  // namespace planish::importer::models
