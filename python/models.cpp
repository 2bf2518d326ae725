#include <nanobind/eval.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/variant.h>

#include "planish/trace.h"
#include "python/operands.h"

namespace planish::python {
namespace {

using Path = std::filesystem::path;
using Shapes = decltype(CompileOptions::shape);
using FreeSizes = std::map<std::string, std::int64_t>;

struct Source : nb::object {
  NB_OBJECT_DEFAULT(Source, object, "str | os.PathLike[str] | collections.abc.Callable[..., typing.Any]", is_anything)
  bool is_function() const { return PyCallable_Check(ptr()); }
  std::string path() const { return nb::borrow<FileLike>(*this).path(); }
};

struct Calibration : nb::object {
  NB_OBJECT_DEFAULT(Calibration, object,
                    "str | os.PathLike[str] | collections.abc.Mapping[str, numpy.typing.ArrayLike] | "
                    "collections.abc.Iterable[collections.abc.Mapping[str, numpy.typing.ArrayLike]]",
                    is_anything)

  decltype(CompileOptions::calibrate) read() const {
    if (is_none()) return {};
    if (nb::borrow<FileLike>(*this).is_path()) return nb::borrow<FileLike>(*this).path();
    const auto refuse = [](nb::handle given) {
      refuse_type(given, "calibrate", "a path, or dicts of arrays by input");
    };
    if (!nb::hasattr(*this, "__iter__")) refuse(*this);
    std::vector<Sample> samples;
    for (const nb::handle arrays : nb::hasattr(*this, "keys") ? nb::object(nb::make_tuple(*this)) : nb::borrow(*this)) {
      if (!nb::hasattr(arrays, "keys")) refuse(arrays);
      Sample& sample = samples.emplace_back();
      for (const auto& [name, value] : as_dict(arrays)) sample[text_of(name)] = import_tensor(value, "a sample").copy();
    }
    return samples;
  }
};

/// Sets the file of weights, or the arrays.
CompileOptions with_weights(CompileOptions options, const WeightsLike& weights) {
  if (is_mapping(weights)) {
    options.weight_values = import_weights(weights);
    if (options.weight_values.empty()) throw Error("weights is empty; leave it out to keep the model's own");
  } else if (!weights.is_none()) {
    if (!nb::borrow<FileLike>(weights).is_path()) refuse_type(weights, "weights", "a path, or a dict of arrays");
    options.weights = nb::borrow<FileLike>(weights).path();
  }
  return options;
}

bool is_from_pytorch(nb::handle object) {
  const std::string module = text_of(nb::getattr(object, "__module__", nb::none()));
  return module == "torch" || module.starts_with("torch.");
}

/// Refuses a module of PyTorch, one of its methods, or one of PyTorch's functions.
void refuse_pytorch(nb::handle function) {
  bool found = is_from_pytorch(function);
  for (const nb::object& object : {nb::borrow(function), nb::getattr(function, "__self__", nb::none())}) {
    for (const nb::handle type : object.type().attr("__mro__")) found |= is_from_pytorch(type);
  }
  if (!found) return;
  throw Error(
      "Planish cannot compile a PyTorch module or function; export it with torch.onnx.export(module, inputs, "
      "'model.onnx'), and compile that file");
}

/// Another library's array among a function's results shows that the function did not run in Planish.
void refuse_foreign_arrays(nb::handle result) {
  if (nb::isinstance<nb::dict>(result)) {
    for (const auto& [name, value] : nb::borrow<nb::dict>(result)) refuse_foreign_arrays(value);
  } else if (nb::isinstance<nb::tuple>(result) || nb::isinstance<nb::list>(result)) {
    for (const nb::handle value : result) refuse_foreign_arrays(value);
  } else if (!nb::isinstance<array>(result) &&
             (nb::hasattr(result, "__dlpack__") || nb::hasattr(result, "__array__"))) {
    throw Error(std::string("the function gave an array of the type ") + nb::inst_name(result).c_str() +
                ", so Planish did not compile it; compute with planish's arrays, or export the model to ONNX");
  }
}

/// The attribute in which the result of `compile_lazily` keeps its function.
constexpr const char* kLazilyCompiled = "_planish_function";

/// Lazy arrays fuse by themselves, so all that is left to do is to see that the function uses them.
nb::object compile_lazily(const nb::callable& function) {
  refuse_pytorch(function);
  if (nb::isinstance<Module>(function)) return function;
  const nb::object checked = nb::cpp_function(
      [](nb::handle result) {
        refuse_foreign_arrays(result);
        return nb::borrow(result);
      },
      "result"_a.none());
  // Only a function of Python's own can take another's name and signature, and serve as a method.
  const nb::object wrapper =
      nb::eval("lambda call, checked: lambda *args, **kwargs: checked(call(*args, **kwargs))", nb::dict());
  nb::object wrapped = nb::module_::import_("functools").attr("update_wrapper")(wrapper(function, checked), function);
  wrapped.attr(kLazilyCompiled) = function;
  return wrapped;
}

/// A dict names them. Otherwise they are called as the function's parameters are.
ArrayList example_inputs(nb::handle function, nb::handle given) {
  ArrayList inputs;
  if (nb::isinstance<nb::dict>(given)) {
    for (const auto& [name, value] : nb::borrow<nb::dict>(given)) inputs.emplace_back(text_of(name), to_array(value));
    return inputs;
  }
  if (given.is_none()) throw Error("a function needs example inputs");
  const nb::tuple values = nb::isinstance<nb::list>(given) || nb::isinstance<nb::tuple>(given)
                               ? nb::tuple(given)
                               : nb::tuple(nb::make_tuple(given));
  const nb::object inner = nb::getattr(function, kLazilyCompiled, function);
  const nb::object code = nb::getattr(inner, "__code__", nb::none());
  const std::size_t skipped = nb::hasattr(function, "__self__") || nb::hasattr(inner, "__self__") ? 1 : 0;
  const std::size_t named = code.is_none() ? 0 : nb::cast<std::size_t>(code.attr("co_argcount"));
  for (const nb::handle value : values) {
    const std::size_t position = inputs.size() + skipped;
    inputs.emplace_back(
        position < named ? text_of(code.attr("co_varnames")[position]) : "input_" + std::to_string(inputs.size()),
        to_array(value));
  }
  return inputs;
}

ArrayList named_outputs(nb::handle returned) {
  ArrayList outputs;
  const auto add = [&](const std::string& name, nb::handle value) {
    if (!nb::isinstance<array>(value))
      refuse_type(value, "the function's result", "an array, or a tuple, list or dict of arrays");
    outputs.emplace_back(name, nb::cast<array>(value));
  };
  if (nb::isinstance<nb::dict>(returned)) {
    for (const auto& [name, value] : nb::borrow<nb::dict>(returned)) add(text_of(name), value);
  } else if (nb::isinstance<nb::tuple>(returned) || nb::isinstance<nb::list>(returned)) {
    for (const nb::handle value : returned) add("output_" + std::to_string(outputs.size()), value);
  } else {
    add("output", returned);
  }
  return outputs;
}

/// Calls `use` with the function and its inputs as C++ takes them, and without the GIL.
template <class Use>
auto with_function(nb::handle function, nb::handle given, const Use& use) {
  refuse_pytorch(function);
  const ArrayList inputs = example_inputs(function, given);
  const ArrayFunction traced = [&](const std::vector<array>& stand_ins) {
    const nb::gil_scoped_acquire held;
    if (!nb::isinstance<nb::dict>(given)) return named_outputs(function(*to_tuple(stand_ins)));
    nb::dict keywords;
    for (std::size_t i = 0; i < inputs.size(); ++i) keywords[inputs[i].first.c_str()] = stand_ins[i];
    return named_outputs(function(**keywords));
  };
  return without_gil([&] { return use(traced, inputs); });
}

/// Defines a function whose parameters are `Leading`, which `names` describe, and then the keywords of CompileOptions.
template <class... Leading, class Body, class... Names>
void def_compiling(nb::module_& package, const char* function, const char* help, Body body, const Names&... names) {
  package.def(
      function,
      [body](Leading... leading, const std::optional<Shapes>& shape, const WeightsLike& weights,
             const std::string& target, const std::string& precision, const std::string& optimize, bool exact,
             const OneOrMore& libs, int opt_level, const std::string& name, int threads, std::int64_t context,
             int device, const Calibration& calibrate, bool untuned, bool stateful, std::optional<double> min_cosine,
             const std::optional<std::string>& quantize, const std::optional<Path>& lora) {
        return body(leading..., with_weights({shape.value_or(Shapes()),
                                              "",
                                              target,
                                              precision,
                                              optimize,
                                              exact,
                                              as_list(libs),
                                              opt_level,
                                              name,
                                              threads,
                                              context,
                                              device,
                                              calibrate.read(),
                                              untuned,
                                              stateful,
                                              {},
                                              min_cosine,
                                              quantize.value_or(""),
                                              lora.value_or("")},
                                             weights));
      },
      names..., "shape"_a = nb::none(), "weights"_a = nb::none(), "target"_a = "native", "precision"_a = "f32",
      "optimize"_a = "speed", "exact"_a = false, "libs"_a = nb::tuple(), "opt_level"_a = 3, "name"_a = "",
      "threads"_a = 0, "context"_a = 0, "device"_a = 0, "calibrate"_a = nb::none(), "untuned"_a = false,
      "stateful"_a = false, "min_cosine"_a = nb::none(), "quantize"_a = nb::none(), "lora"_a = nb::none(), help);
}

Model compile_any(const Source& source, nb::handle inputs, const CompileOptions& options) {
  if (source.is_function())
    return with_function(source, inputs, [&](const ArrayFunction& function, const ArrayList& examples) {
      return compile(function, examples, options);
    });
  if (!inputs.is_none()) throw Error("example inputs are for functions; pin a model's sizes with shape={name: sizes}");
  return without_gil([&, path = source.path()] { return compile(path, options); });
}

struct PackSource : nb::object {
  NB_OBJECT_DEFAULT(PackSource, object,
                    "str | os.PathLike[str] | collections.abc.Callable[..., typing.Any] | "
                    "collections.abc.Mapping[str, numpy.typing.ArrayLike]",
                    is_anything)
};

void pack_any(const PackSource& given, const Path& library, const Path& params, nb::handle inputs,
              const std::optional<Shapes>& shape, const WeightsLike& weights, const Calibration& calibrate,
              std::int64_t context, bool stateful, std::optional<double> min_cosine,
              const std::optional<std::string>& quantize, const std::optional<Path>& lora) {
  if (is_mapping(given)) {
    if (!inputs.is_none() || shape || !weights.is_none() || !calibrate.is_none() || context != 0 || stateful ||
        min_cosine || quantize || lora)
      throw Error("a dict holds only weights, so no option applies; give the model, and the dict as `weights`");
    const WeightMap arrays = import_weights(given);
    without_gil([&] { pack(arrays, library, params); });
    return;
  }
  const auto source = nb::borrow<Source>(given);
  const CompileOptions options = with_weights({.shape = shape.value_or(Shapes()),
                                               .context = context,
                                               .calibrate = calibrate.read(),
                                               .stateful = stateful,
                                               .min_cosine = min_cosine,
                                               .quantize = quantize.value_or(""),
                                               .lora = lora.value_or("")},
                                              weights);
  if (source.is_function()) {
    with_function(source, inputs, [&](const ArrayFunction& function, const ArrayList& examples) {
      pack(function, examples, library, params, options);
    });
  } else {
    without_gil([&, path = source.path()] { pack(path, library, params, options); });
  }
}

void bind_reports(nb::module_& package) {
  nb::class_<OutputError>(package, "OutputError", "An output against the same in f32, in the sample where it is worst.")
      .def_ro("name", &OutputError::name)
      .def_ro("cosine", &OutputError::cosine)
      .def_ro("largest_error", &OutputError::largest_error, "As a share of the output's largest value.")
      .def("__repr__", [](const OutputError& self) {
        return nb::str("OutputError({!r}, cosine={:.6f}, largest_error={:.2g})")
            .format(self.name, self.cosine, self.largest_error);
      });
  nb::class_<WideLayer>(package, "WideLayer", "A product or a table that int8 left wider, to keep to its error budget.")
      .def_ro("name", &WideLayer::name, "Of the model's own node.")
      .def_ro("precision", &WideLayer::precision)
      .def("__repr__",
           [](const WideLayer& self) { return nb::str("WideLayer({!r}, {!r})").format(self.name, self.precision); });
  nb::class_<PrecisionReport>(package, "PrecisionReport", "What bf16 or int8 did to a model.")
      .def_ro("products", &PrecisionReport::products)
      .def_ro("low_precision_products", &PrecisionReport::low_precision_products)
      .def_ro("samples", &PrecisionReport::samples, "With 0, the errors were measured on generated inputs.")
      .def_ro("outputs", &PrecisionReport::outputs)
      .def_ro("unmeasured", &PrecisionReport::unmeasured, "Why `outputs` is empty, if the measurement failed.")
      .def_ro("min_cosine", &PrecisionReport::min_cosine)
      .def_ro("is_calibrated", &PrecisionReport::is_calibrated, "False if int8 scales its activations at run time.")
      .def_ro("held_out_samples", &PrecisionReport::held_out_samples,
              "How many samples were checked but not calibrated on.")
      .def_ro("narrow_tables", &PrecisionReport::narrow_tables)
      .def_ro("wide_layers", &PrecisionReport::wide_layers);
  nb::class_<LibraryReport>(package, "LibraryReport", "What compile_library wrote.")
      .def_ro("header", &LibraryReport::header)
      .def_ro("bytes", &LibraryReport::bytes)
      .def_ro("graph_json", &LibraryReport::graph_json)
      .def_ro("tuned_layers", &LibraryReport::tuned_layers)
      .def_ro("precision", &LibraryReport::precision, "None for f32.");
}

}  // namespace

void bind_models(nb::module_& package) {
  bind_reports(package);
  nb::class_<Model, Module>(package, "Model", "A Module that still knows what it was compiled from.")
      .def("measure_error", &Model::measure_error, nb::call_guard<nb::gil_scoped_release>(),
           "What the precision costs, on the samples of `calibrate`, or without those on generated inputs.")
      .def("wide_layers", &Model::wide_layers, "The layers that int8 left wider, to keep to `min_cosine`.")
      .def(
          "export",
          [](const Model& self, const Path& path, const std::optional<Path>& graph, const std::optional<Path>& params,
             const std::string& name, bool system_lib) {
            self.export_library(path, {graph.value_or(""), params.value_or(""), name, system_lib});
          },
          "path"_a, nb::kw_only(), "graph"_a = nb::none(), "params"_a = nb::none(), "name"_a = "",
          "system_lib"_a = false, nb::call_guard<nb::gil_scoped_release>(),
          "Writes a .so, .a or .o, and a header beside it. With `params`, the weights go to that file.")
      .def(
          "__call__",
          [eager = nb::object(nb::type<Module>().attr("__call__")).release()](nb::handle self,
                                                                              const nb::args& arguments) -> nb::object {
            const auto& model = nb::cast<const Model&>(self);
            bool is_lazy = false;
            for (const nb::handle argument : arguments) is_lazy |= nb::isinstance<array>(argument);
            if (!is_lazy || arguments.size() != model.inputs().size()) return eager(self, *arguments);
            std::vector<array> inputs;
            for (const nb::handle argument : arguments) inputs.push_back(to_array(argument));
            const std::vector<array> outputs = call(model, inputs);
            return outputs.size() == 1 ? nb::cast(outputs[0]) : nb::object(to_tuple(outputs));
          },
          nb::sig("def __call__(self, *arrays: array | numpy.typing.ArrayLike | DeviceArray) -> typing.Any"),
          "As for a Module, but on lazy arrays it is a lazy operation.");

  package.def("compile", compile_lazily, "source"_a,
              "Without example inputs, a function of lazy arrays runs as it is, since those fuse anyway.");
  def_compiling<const Source&, nb::handle>(
      package, "compile", "Compiles a model, or a function of lazy arrays for the shapes of its example inputs.",
      compile_any, "source"_a, "inputs"_a = nb::none(), nb::kw_only());
  def_compiling<const Path&, const Path&, const std::optional<Path>&, const std::optional<Path>&, bool>(
      package, "compile_library", "Compiles a model straight into a .so, .a or .o and its header, and loads nothing.",
      [](const Path& source, const Path& path, const std::optional<Path>& graph, const std::optional<Path>& params,
         bool system_lib, const CompileOptions& options) {
        const ExportOptions files{.graph = graph.value_or(""), .params = params.value_or(""), .system_lib = system_lib};
        return without_gil([&] { return compile_library(source, path, options, files); });
      },
      "source"_a, "path"_a, nb::kw_only(), "graph"_a = nb::none(), "params"_a = nb::none(), "system_lib"_a = false);
  def_compiling<const Path&, const WeightsLike&>(
      package, "load_model", "Opens a compiled library, or compiles any other model to run here.",
      [](const Path& source, const WeightsLike& params, const CompileOptions& options) {
        const WeightMap weights = is_mapping(params) ? import_weights(params) : WeightMap();
        const Path file = params.is_none() || is_mapping(params) ? Path() : nb::borrow<FileLike>(params).path();
        return without_gil([&] { return load_model(source, options, file, weights); });
      },
      "source"_a, nb::kw_only(), "params"_a = nb::none());
  package.def(
      "load_picture",
      [](const Module& model, const std::string& input, const Path& path, const std::optional<FreeSizes>& sizes) {
        return to_numpy(without_gil([&] { return load_picture(model, input, path, sizes.value_or(FreeSizes())); }));
      },
      "model"_a, "input"_a, "path"_a, "sizes"_a = nb::none(),
      "A picture, prepared for the named input as the model's files said. `sizes` gives values to its free sizes.");
  package.def("pack", pack_any, "source"_a, "library"_a, "params"_a, nb::kw_only(), "inputs"_a = nb::none(),
              "shape"_a = nb::none(), "weights"_a = nb::none(), "calibrate"_a = nb::none(), "context"_a = 0,
              "stateful"_a = false, "min_cosine"_a = nb::none(), "quantize"_a = nb::none(), "lora"_a = nb::none(),
              "Writes the weights of `source` to `params`, for the library or graph JSON that was compiled from the "
              "same graph. `source` may also be just the weights, as a dict or a tensor file.");
  package.def("is_available", is_available, "name"_a,
              "Whether a target runs here, a device is here, or a vendor's library can be loaded.");
}

}  // namespace planish::python
