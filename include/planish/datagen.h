// The inputs of a TOSA test, from its desc.json. This needs only libplanish_tosa; see docs/accuracy.md.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "planish/error.h"

#pragma GCC visibility push(default)
namespace planish::tosa {

/// A tensor's type and bytes, as an npy file holds them.
struct TensorData {
  std::string data_type;   ///< TOSA's name, such as "FP32".
  std::string numpy_type;  ///< Such as "<f4".
  std::vector<std::int64_t> shape;
  std::vector<std::byte> bytes;
};

/// Generates the inputs of a test. Descriptions are JSON text, and every failure throws Error.
class DataGenerator {
 public:
  /// If `library` is given, its tgd_generate_data is used instead of ours.
  explicit DataGenerator(const std::filesystem::path& library = {});

  /// Whether `description`, the contents of a desc.json, asks for generated data.
  static bool check_config(std::string_view description);
  /// Checks the contents of a desc.json against the schema, and keeps them for the calls below.
  void set_config(std::string_view description);

  /// Writes an npy file for each input. If some cannot be generated, it writes the others and then throws with the
  /// reasons.
  void write_numpy_files(const std::filesystem::path& folder) const;
  /// Generates one input. If `data_gen` is given, it replaces the description's "data_gen" object.
  TensorData get_tensor_data(const std::string& name, std::string_view data_gen = {}) const;

 private:
  struct Description;

  std::shared_ptr<void> library_;
  std::shared_ptr<const Description> description_;
};

}  // namespace planish::tosa
#pragma GCC visibility pop
