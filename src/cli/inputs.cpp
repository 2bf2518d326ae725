#include "cli/inputs.h"

#include <cmath>

#include "api/compilation.h"
#include "base/convert.h"
#include "base/input_log.h"
#include "base/random.h"
#include "base/text.h"
#include "cli/report.h"
#include "io/media/image.h"
#include "io/tensors/formats.h"
#include "run/module/types.h"
#include "verify/compare.h"

namespace planish::cli {
namespace {

class InputReader {
 public:
  InputReader(const RunArguments& arguments, const Module& model)
      : model_(model), shapes_(arguments.compile_options().shape), given_(model.inputs().size()) {
    if (!arguments.inputs_file.empty()) set_all(io::load_tensors(arguments.inputs_file));
    for (const std::string& argument : arguments.input_files) read_one(argument);
  }

  bool is_empty() const {
    return std::ranges::none_of(given_, [](const auto& tensor) { return tensor.has_value(); });
  }

  void set_all(const std::vector<NamedTensor>& tensors) {
    // An array that was saved without a name can only be meant for the only input.
    const bool is_unnamed = tensors.size() == 1 && tensors[0].name == "arr_0" && given_.size() == 1;
    for (const auto& [name, tensor] : tensors) given_[is_unnamed ? 0 : model_.input_index(name)] = tensor;
  }

  RunInputs finish(MissingInput missing) {
    RunInputs inputs{.has_picture = has_picture_};
    std::vector<std::size_t> generated_integers;
    Random random(0);
    for (std::size_t i = 0; i < given_.size(); ++i) {
      const TensorInfo& input = model_.inputs()[i];
      if (!given_[i]) {
        if (missing == MissingInput::is_an_error) {
          throw UserError("input '{0}' is missing; give {1} with --input {0}=FILE or --inputs FILE", input.name,
                          input.type());
        }
        given_[i] = verify::random_tensor(random, internal(input.dtype), shape_to_generate(input));
        if (is_integer(input.dtype)) generated_integers.push_back(i);
      }
      // The module cannot check this, since files hold types that an NDArray cannot.
      if (given_[i]->dtype() != internal(input.dtype)) {
        throw UserError("input '{}': expected {}, got {}", input.name, input.type(),
                        describe(given_[i]->dtype(), given_[i]->shape()));
      }
      inputs.tensors.push_back({input.name, *given_[i]});
    }
    if (!generated_integers.empty()) shrink_until_accepted(inputs, generated_integers);
    return inputs;
  }

 private:
  /// The free sizes that --shape or the inputs so far give a value.
  SizeValues known_sizes() const {
    SizeValues sizes;
    for (std::size_t i = 0; i < given_.size(); ++i) {
      const TensorInfo& input = model_.inputs()[i];
      std::vector<SizeOrName> shape;
      if (const auto chosen = shapes_.find(input.name); chosen != shapes_.end()) shape = chosen->second;
      if (given_[i]) shape.assign(given_[i]->shape().begin(), given_[i]->shape().end());
      for (std::size_t axis = 0; axis < std::min(shape.size(), input.shape.size()); ++axis) {
        const auto* size = std::get_if<std::int64_t>(&shape[axis]);
        if (size && input.shape[axis] < 0) sizes[input.dim_names[axis]] = *size;
      }
    }
    return sizes;
  }

  /// `argument` is NAME=FILE, and either side may hold an '=' of its own.
  void read_one(const std::string& argument) {
    std::size_t equals = argument.find('=');
    for (const TensorInfo& input : model_.inputs()) {
      if (argument.starts_with(input.name + "=")) equals = input.name.size();
    }
    if (equals == std::string::npos) {
      throw UsageError("--input: expected NAME=FILE, where NAME is {}",
                       join(model_.inputs(), " or ", &TensorInfo::name));
    }
    const std::string name = argument.substr(0, equals);
    const std::string path = argument.substr(equals + 1);
    std::optional<HostTensor>& tensor = given_[model_.input_index(name)];
    tensor.reset();
    const Buffer contents = map_file(path);
    if (io::is_image(contents.bytes())) {
      tensor = to_tensor(load_picture(model_, name, path, known_sizes()));
      has_picture_ = true;
      return;
    }
    const io::TensorFile file = io::open_tensors(contents, path);
    tensor = (file.tensors().size() == 1 ? file.tensors()[0] : file.at(name)).load();
  }

  /// A free size that is not known yet takes the library's typical value.
  Extents shape_to_generate(const TensorInfo& input) const {
    SizeValues sizes = known_sizes();
    Extents shape = input.shape;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis] >= 0) continue;
      if (!sizes.contains(input.dim_names[axis]))
        sizes.merge(Json::parse(model_.graph_json()).at("typical_sizes").get<SizeValues>());
      shape[axis] = sizes.at(input.dim_names[axis]);
    }
    return shape;
  }

  /// Random integers may be out of range, as positions are for a short table. If the model refuses them, they are
  /// reduced to 0 and 1, and then to 0.
  void shrink_until_accepted(RunInputs& inputs, const std::vector<std::size_t>& generated) const {
    for (const double limit : {2, 1}) {
      try {
        model_(inputs.arrays());
        return;
      } catch (const Error&) {
        for (const std::size_t index : generated) {
          HostTensor& tensor = inputs.tensors[index].tensor;
          HostTensor numbers = convert(tensor, ElementType::f64);
          for (double& number : numbers.mutable_values<double>()) number = std::fmod(number, limit);
          tensor = convert(numbers, tensor.dtype());
        }
      }
    }
  }

  const Module& model_;
  decltype(CompileOptions::shape) shapes_;
  std::vector<std::optional<HostTensor>> given_;  ///< By the input's index.
  bool has_picture_ = false;
};

}  // namespace

std::vector<NDArray> RunInputs::arrays() const {
  std::vector<NDArray> arrays;
  arrays.reserve(tensors.size());
  for (const NamedTensor& input : tensors) arrays.push_back(to_ndarray(input.tensor));
  return arrays;
}

void foresee_inputs(const RunArguments& arguments) {
  InputLog::foresee(arguments.inputs_file);
  for (const std::string& input : arguments.input_files) InputLog::foresee(input.substr(input.find('=') + 1));
}

Module open_model(const RunArguments& arguments) {
  foresee_inputs(arguments);
  return load_model(arguments.model, arguments.compile_options(), arguments.parameters);
}

RunInputs read_inputs(const RunArguments& arguments, const Module& model, MissingInput missing) {
  return InputReader(arguments, model).finish(missing);
}

std::vector<NamedTensor> inputs_to_judge(const RunArguments& arguments, const detail::Compilation& compilation,
                                         const run::Code& code) {
  const Module model(code, {.threads = compilation.threads});
  InputReader reader(arguments, model);
  if (reader.is_empty() && !compilation.samples.empty()) reader.set_all(compilation.samples[0]);
  return reader.finish(MissingInput::is_generated).tensors;
}

}  // namespace planish::cli
