// The inputs of a run: those that --inputs and --input name, and generated ones for the rest.
#pragma once

#include "base/tensor.h"
#include "cli/model_arguments.h"

namespace planish::detail {
struct Compilation;
}

namespace planish::cli {

enum class MissingInput : std::uint8_t { is_an_error, is_generated };

struct RunInputs {
  std::vector<NamedTensor> tensors;  ///< In the order of the model's inputs.
  bool has_picture = false;

  std::vector<NDArray> arrays() const;
};

/// Opens MODEL, which is compiled first unless it is a library.
Module open_model(const RunArguments& arguments);

/// Notes the files of the inputs in the InputLog, so that an output that would replace one is refused before compiling.
void foresee_inputs(const RunArguments& arguments);

RunInputs read_inputs(const RunArguments& arguments, const Module& model, MissingInput missing);

/// The same for the commands that judge a compilation, whose `code` this is. If no input is given, a calibrated model
/// gets its first sample, since int8 is right only on inputs like its samples.
std::vector<NamedTensor> inputs_to_judge(const RunArguments& arguments, const detail::Compilation& compilation,
                                         const std::shared_ptr<const planish_api>& code);

}  // namespace planish::cli
