#include "cli/runner.h"

#include <cmath>

#include "base/convert.h"
#include "base/input_log.h"
#include "base/text.h"
#include "cli/json.h"
#include "compiler/driver/cache.h"
#include "io/tensors/formats.h"
#include "run/description.h"
#include "runtime/core/program.h"
#include "target/gpus.h"
#include "verify/compare.h"

namespace planish::cli {

namespace {

std::string name_of_input(const Json& input) { return input.at("name"); }

DType dtype_of(const Json& input) {
  const std::optional<DType> dtype = parse_dtype(input.at("dtype").get<std::string>());
  if (!dtype) throw UserError("input '{}' has a type that needs a newer Planish", name_of_input(input));
  return *dtype;
}

run::Code open_or_compile(const RunArguments& arguments, const importer::Model* source) {
  // An output that is one of these is refused now, and not after compiling.
  InputLog::foresee(arguments.inputs_file);
  for (const std::string& input : arguments.input_files) InputLog::foresee(input.substr(input.find('=') + 1));
  if (run::Code library = source ? nullptr : arguments.open_library()) return library;
  const importer::Model loaded = source ? importer::Model() : arguments.load();
  const importer::Model& model = source ? *source : loaded;
  return compiler::load_compiled(*model.graph, arguments.runnable_options(model));
}

}  // namespace

int RunArguments::checked_threads() const {
  if (threads < 0 || threads > 4096)
    throw UsageError("--threads: expected 1 to 4096, or 0 for all CPUs; got {}", threads);
  return static_cast<int>(threads);
}

int RunArguments::checked_device() const {
  if (device < 0 || device > INT32_MAX)
    throw UsageError("--device: expected a number from `planish devices`; got {}", device);
  return static_cast<int>(device);
}

Option RunArguments::device_option() {
  return {"--device", &device, "Which GPU of the target's kind (default: 0)", "N"};
}

run::Code RunArguments::open_library() const {
  const std::optional<std::string> path = file();
  if (!path || !run::is_machine_code(*path)) return nullptr;
  if (has_compile_options()) {
    throw UsageError(
        "{} is compiled already, so --target, --precision, --calibrate, --untuned, --optimize, --opt-level, --libs, "
        "--exact, --context and --weights cannot apply",
        *path);
  }
  return run::open_code(*path);
}

compiler::Options RunArguments::runnable_options(const importer::Model& loaded) const {
  compiler::Options options = compile_options(loaded);
  const Target& machine = options.code.target;
  if (!machine.loads_here()) {
    throw UserError("code for {} cannot run on this {} machine; use `planish compile`", machine.name,
                    name_of(host_architecture()));
  }
  if (machine.has_gpu() && !machine.runs_here()) throw UserError("{}", survey(machine.gpu.kind).why_none);
  return options;
}

std::vector<Option> RunArguments::run_options_and(std::vector<Option> others) {
  others.insert(others.end(), {{"--inputs", &inputs_file, "A tensor file with the inputs under their names", "FILE"},
                               {"--input", &input_files, "One input, from a tensor file or a picture", "NAME=FILE"},
                               {"--params", &parameters, "The parameter file of a library that has no weights", "FILE"},
                               {"--threads", &threads, "How many threads to run on (default: all CPUs)", "N"}});
  return options_and(others);
}

Runner::Runner(const RunArguments& arguments, Missing missing, const importer::Model* source)
    : library_(open_or_compile(arguments, source), run::map_parameters(arguments.parameters)),
      description_(Json::parse(library_.api().info->description)),
      session_(library_, {.threads = arguments.checked_threads(),
                          .flags = source ? kPlanishSessionRepeatable : 0U,
                          .device = {0, arguments.checked_device()}}) {
  const importer::InputShapes shapes = arguments.input_shapes();
  for (const auto& [name, shape] : shapes) input_named(name);
  if (!arguments.inputs_file.empty()) inputs_ = io::load_tensors(arguments.inputs_file);
  // An array that was saved without a name can only be meant for the only input.
  const Json& expected = description_.at("inputs");
  if (inputs_.size() == 1 && inputs_[0].name == "arr_0" && expected.size() == 1)
    inputs_[0].name = name_of_input(expected[0]);
  for (const std::string& argument : arguments.input_files) read_input(argument, shapes);
  // A calibrated model is right only on inputs like its samples.
  if (source && inputs_.empty() && !arguments.calibrate.empty()) inputs_ = arguments.samples(*source).at(0);
  session_.set_inputs(inputs_);

  const std::size_t given = inputs_.size();
  Random random(0);
  for (const Json& input : expected) {
    const std::string name = name_of_input(input);
    if (std::ranges::count(inputs_, name, &NamedTensor::name) > 0) continue;
    if (missing == Missing::is_an_error) {
      throw UserError("input '{0}' is missing; give {1} with --input {0}=FILE or --inputs FILE", name,
                      input.at("type").get<std::string>());
    }
    inputs_.push_back({name, verify::random_tensor(random, dtype_of(input), shape_for(input, shapes))});
    session_.set_inputs({inputs_.back()});
  }
  make_integers_acceptable(std::span(inputs_).subspan(given));
}

void Runner::make_integers_acceptable(std::span<NamedTensor> generated) {
  const auto holds_integers = [](const NamedTensor& input) { return is_integer(input.tensor.dtype()); };
  if (std::ranges::none_of(generated, holds_integers)) return;
  for (const double limit : {2, 1}) {
    try {
      run::Session trial(library_);
      trial.set_inputs(inputs_);
      trial.run();
      return;
    } catch (const UserError&) {
      for (NamedTensor& input : generated) {
        if (!holds_integers(input)) continue;
        Tensor numbers = convert(input.tensor, DType::f64);
        for (double& number : numbers.mutable_values<double>()) number = std::fmod(number, limit);
        input.tensor = convert(numbers, input.tensor.dtype());
      }
      session_.set_inputs(inputs_);
    }
  }
}

const Json& Runner::input_named(const std::string& name) const {
  std::int64_t index = 0;
  library_.check(library_.api().find_input(library_.model(), name.c_str(), &index));
  return description_.at("inputs").at(index);
}

void Runner::read_input(const std::string& argument, const importer::InputShapes& shapes) {
  // Either side may hold an '=' of its own.
  std::size_t equals = argument.find('=');
  for (const Json& input : description_.at("inputs")) {
    if (argument.starts_with(name_of_input(input) + "=")) equals = name_of_input(input).size();
  }
  if (equals == std::string::npos) {
    throw UsageError("--input: expected NAME=FILE, where NAME is {}",
                     join(description_.at("inputs"), " or ", name_of_input));
  }
  const std::string name = argument.substr(0, equals);
  const std::string path = argument.substr(equals + 1);
  const Json& input = input_named(name);
  std::erase_if(inputs_, [&](const NamedTensor& earlier) { return earlier.name == name; });

  const Buffer contents = map_file(path);
  if (io::is_image(contents.bytes())) {
    const Extents extents = shape_for(input, shapes);
    const SizeValues chosen = chosen_sizes(shapes);
    graph::TensorType type{dtype_of(input), {extents.begin(), extents.end()}};
    for (std::size_t axis = 0; axis < extents.size(); ++axis) {
      const Json& size = input.at("shape")[axis];
      if (size.is_string() && !chosen.contains(size)) type.shape[axis] = Dim::symbol(size);
    }
    inputs_.push_back({name, compiler::read_picture(path, description_.at("annotations"), name, type)});
    has_picture_ = true;
    return;
  }
  const io::TensorFile file = io::open_tensors(contents, path);
  inputs_.push_back({name, (file.tensors().size() == 1 ? file.tensors()[0] : file.at(name)).load()});
}

SizeValues Runner::chosen_sizes(const importer::InputShapes& shapes) const {
  SizeValues sizes;
  const auto learn = [&](const std::string& name, const Shape& shape) {
    const Json& declared = input_named(name).at("shape");
    for (std::size_t axis = 0; axis < std::min(shape.size(), declared.size()); ++axis) {
      if (declared[axis].is_string() && shape[axis].is_constant()) sizes[declared[axis]] = shape[axis].constant();
    }
  };
  for (const auto& [name, shape] : shapes) learn(name, shape);
  for (const auto& [name, tensor] : inputs_) learn(name, {tensor.shape().begin(), tensor.shape().end()});
  return sizes;
}

Extents Runner::shape_for(const Json& input, const importer::InputShapes& shapes) const {
  SizeValues sizes = chosen_sizes(shapes);
  sizes.merge(description_.at("typical_sizes").get<SizeValues>());
  Extents extents;
  for (const Json& size : input.at("shape"))
    extents.push_back(size.is_string() ? sizes.at(size) : size.get<std::int64_t>());
  const auto chosen = shapes.find(name_of_input(input));
  const auto agrees = [](const Dim& wanted, std::int64_t extent) { return !wanted.is_constant() || wanted == extent; };
  if (chosen != shapes.end() && !std::ranges::equal(chosen->second, extents, agrees)) {
    throw UserError("--shape: input '{}' was compiled as {}", chosen->first, input.at("type").get<std::string>());
  }
  return extents;
}

}  // namespace planish::cli
