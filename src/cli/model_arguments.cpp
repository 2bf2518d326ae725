#include "cli/model_arguments.h"

#include <algorithm>

#include "base/text.h"
#include "import/input_shapes.h"
#include "import/models/source.h"
#include "target/target.h"

namespace planish::cli {

std::vector<Option> ModelArguments::options_and(const std::vector<Option>& others) {
  std::vector<Option> options{
      {"MODEL", &model,
       "An ONNX, GGUF or GGML file, a compiled library, a model folder, hf:OWNER/NAME[@REVISION][/FILE] or zoo:NAME",
       "", true}};
  options.insert(options.end(), others.begin(), others.end());
  options.insert(
      options.end(),
      {{"--shape", &shapes, "Pins an input's sizes, or frees those given as names", "NAME=1x3xHxW"},
       {"--weights", &given.weights, "Weights in place of the model's own, by name", "FILE"},
       {"--context", &given.context, "The most tokens that a language model holds (default: its own)", "N"},
       {"--quantize", &given.quantize,
        "Quantises a language model as it loads, to one of " + join(importer::models::quantization_names()), "TYPE"},
       {"--lora", &given.lora, "A LoRA adapter for a language model: a GGUF file, or PEFT's folder or hf:OWNER/NAME",
        "FILE"},
       {"--stateful", &given.stateful, "Keeps an ONNX decoder's KV cache in the session, in place of past and present"},
       {"--target", &given.target, "One of " + target_names() + "; or several CPUs, or CPU,GPU (default: native)",
        "TARGET[,...]"},
       {"--precision",
        &given.precision,
        "Of the products with weights (default: f32)",
        "TYPE",
        false,
        {"f32", "bf16", "int8"}},
       {"--calibrate", &calibrate,
        "Typical inputs: a tensor file, or a folder of those or of pictures. Without any, int8 scales at run time",
        "DATA"},
       {"--min-cosine", &given.min_cosine,
        "int8 leaves layers wider until each output has this cosine with f32 (default: 0.99)", "X"},
       {"--untuned", &given.untuned, "Ignore what `planish tune` has found"},
       {"--optimize",
        &given.optimize,
        "size keeps the weights as small as the model's own",
        "GOAL",
        false,
        {"speed", "size"}},
       {"--exact", &given.exact,
        "No rewrite that rounds differently, such as Winograd; language models compute in f32"},
       {"--libs", &libs,
        "Hands matrix products to cblas (OpenBLAS) or cublas, convolutions to cudnn, or both to clblast or mps",
        "NAME[,...]"},
       {"--opt-level",
        &given.opt_level,
        "Lower levels help to find a miscompile (default: 3)",
        "N",
        false,
        {"0", "1", "2", "3"}},
       {"--json", &json, "Print JSON"}});
  return options;
}

CompileOptions ModelArguments::compile_options() const {
  CompileOptions options = given;
  for (const std::string& text : shapes) {
    const auto [name, sizes] = as_usage("--shape: ", [&] { return importer::parse_input_shape(text); });
    options.shape[name] = sizes;
  }
  if (!libs.empty()) options.libs = split(libs, ',');
  options.calibrate = calibrate;
  return options;
}

Option RunArguments::device_option() {
  return {"--device", &given.device, "Which GPU of the target's kind (default: 0)", "N"};
}

std::vector<Option> RunArguments::run_options_and(std::vector<Option> others) {
  others.insert(others.end(), {{"--inputs", &inputs_file, "A tensor file with the inputs under their names", "FILE"},
                               {"--input", &input_files, "One input, from a tensor file or a picture", "NAME=FILE"},
                               {"--params", &parameters, "The parameter file of a library that has no weights", "FILE"},
                               {"--threads", &given.threads, "How many threads to run on (default: all CPUs)", "N"}});
  return options_and(others);
}

std::vector<Option> only(std::vector<Option> options, const std::vector<std::string_view>& names) {
  std::erase_if(options, [&](const Option& option) { return std::ranges::count(names, option.names) == 0; });
  return options;
}

}  // namespace planish::cli
