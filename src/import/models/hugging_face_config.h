// From config.json to GGUF's keys, as transformers 5 reads the file for each family.
#pragma once

#include "import/models/config_keys.h"
#include "io/tensors/tensor_file.h"

namespace planish::importer::models {

/// What a configuration says of the checkpoint's tensors, beyond their shapes. Names are GGUF's.
struct ExpectedTensors {
  bool is_tied = false;
  std::string biased;          ///< The layers that may have a bias, with spaces between: "attn_q attn_k".
  bool has_two_norms = false;  ///< Falcon's, for attention and the feed-forward network side by side.
  std::string deciding_keys;   ///< For messages: "hidden_size 64, attention_bias false".
};

/// Sets the architecture and its keys, and adds the tensors that GGUF keeps rope's factors in. Throws UserError for a
/// key that is unknown, or that asks for what cannot be run.
ExpectedTensors import_config(const nlohmann::json& config, io::TensorFile& model);

/// Sets a model's keys under the name of its architecture.
class KeyWriter {
 public:
  KeyWriter(io::TensorFile& model, std::string_view architecture) : model_(model), architecture_(architecture) {}

  std::string_view architecture() const { return architecture_; }
  void set(std::string_view key, io::MetadataValue value) const {
    set_key(model_.metadata, fmt::format("{}.{}", architecture_, key), std::move(value));
  }
  void real(std::string_view key, double value) const {
    set(key, io::MetadataValue::number(DType::f32, static_cast<float>(value)));
  }
  void count(std::string_view key, std::int64_t value) const {
    set(key, io::MetadataValue::number(DType::u32, static_cast<std::uint32_t>(value)));
  }
  void flag(std::string_view key, bool value) const {
    set(key, io::MetadataValue::number(DType::boolean, value ? '\1' : '\0'));
  }
  void tensor(const std::string& name, const std::vector<float>& values) const {
    model_.add({name, Tensor::of(DType::f32, {std::ssize(values)}, values)});
  }

 private:
  io::TensorFile& model_;
  std::string_view architecture_;
};

/// The part of `import_config` for rotary positions.
void import_rope(ConfigKeys& config, std::int64_t head_length, std::int64_t context, const KeyWriter& out);

}  // namespace planish::importer::models
