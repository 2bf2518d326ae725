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

/// As an npy file holds it.
struct TensorData {
  std::string data_type;   ///< TOSA's name, such as "FP32".
  std::string numpy_type;  ///< Such as "<f4".
  std::vector<std::int64_t> shape;
  std::vector<std::byte> bytes;
};

/// All texts are JSON, and all failures are Error.
class DataGenerator {
 public:
  /// `library` is another that has tgd_generate_data, to use instead of ours.
  explicit DataGenerator(const std::filesystem::path& library = {});

  /// Whether `description`, the contents of a desc.json, asks for generated data.
  static bool check_config(std::string_view description);
  /// Checks it against the schema, and keeps it.
  void set_config(std::string_view description);

  /// Writes each input that it can, and then throws with the reason for each that it could not.
  void write_numpy_files(const std::filesystem::path& folder) const;
  /// `data_gen` is such an object, to use instead of the description's.
  TensorData get_tensor_data(const std::string& name, std::string_view data_gen = {}) const;

 private:
  struct Description;

  std::shared_ptr<void> library_;
  std::shared_ptr<const Description> description_;
};

}  // namespace planish::tosa
#pragma GCC visibility pop
