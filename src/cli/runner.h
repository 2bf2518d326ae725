#pragma once

#include <nlohmann/json.hpp>

#include "cli/model_arguments.h"
#include "run/library.h"

namespace planish::cli {

/// What every command that runs a model takes.
struct RunArguments : ModelArguments {
  std::vector<std::string> input_files;
  std::string inputs_file;
  std::string parameters;
  std::int64_t threads = 0;
  std::int64_t device = 0;

  std::vector<Option> run_options_and(std::vector<Option> others);

  int checked_threads() const;
  int checked_device() const;
  Option device_option();
  /// Nothing unless MODEL is a compiled library.
  run::Code open_library() const;
  /// As `compile_options`, for code that is to run here.
  compiler::Options runnable_options(const importer::Model& loaded) const;
};

/// A session of MODEL, which is compiled first unless it is a library, with its inputs set.
class Runner {
 public:
  enum class Missing : std::uint8_t { is_an_error, is_generated };

  /// Given `source`, compiles that rather than loading MODEL, and draws the random numbers that the interpreter does.
  Runner(const RunArguments& arguments, Missing missing, const importer::Model* source = nullptr);

  const run::Library& library() const { return library_; }
  run::Session& session() { return session_; }
  const nlohmann::ordered_json& description() const { return description_; }
  const std::vector<NamedTensor>& inputs() const { return inputs_; }
  bool has_picture() const { return has_picture_; }

 private:
  const nlohmann::ordered_json& input_named(const std::string& name) const;
  /// If the model refuses them, as a short table does a position, they become 0 and 1, and then all 0.
  void make_integers_acceptable(std::span<NamedTensor> generated);
  void read_input(const std::string& argument, const importer::InputShapes& shapes);
  /// The free sizes that --shape or the inputs so far give a value.
  SizeValues chosen_sizes(const importer::InputShapes& shapes) const;
  /// The shape to make an input in: as chosen, or with its free sizes as other inputs have them, or else typical.
  Extents shape_for(const nlohmann::ordered_json& input, const importer::InputShapes& shapes) const;

  run::Library library_;
  nlohmann::ordered_json description_;
  run::Session session_;
  std::vector<NamedTensor> inputs_;
  bool has_picture_ = false;
};

}  // namespace planish::cli
