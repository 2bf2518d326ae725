// open_tensors, with its progress events and its errors.
#include "python/tensor_reader.h"

#include <nanobind/stl/string_view.h>

#include "planish/tensor_reader.h"
#include "python/operands.h"

namespace planish::python {
namespace {

using Cause = FormatError::Cause;
using Values = nb::typed<nb::dict, nb::str, nb::any>;

/// A reader that can be closed before Python collects it.
struct OpenReader {
  std::optional<TensorReader> reader;

  /// A copy, which stays open even if another thread closes this one.
  TensorReader get() const {
    if (!reader) throw Error("the tensor file is closed");
    return *reader;
  }
};

/// Makes the members print as their strings, as a StrEnum's do. nanobind would put the type's name first.
void print_as_strings(nb::handle enumeration) {
  enumeration.attr("__str__") = nb::handle(reinterpret_cast<PyObject*>(&PyUnicode_Type)).attr("__str__");
}

void raise_format_error(const std::exception_ptr& thrown, void* type) {
  try {
    std::rethrow_exception(thrown);
  } catch (const FormatError& error) {
    const std::string message = error.what();
    const nb::object raised = nb::handle(static_cast<PyObject*>(type))(
        nb::steal(PyUnicode_DecodeUTF8(message.data(), std::ssize(message), "backslashreplace")));
    // Pickle keeps an exception's arguments and its __dict__.
    raised.attr("cause") = error.cause();
    raised.attr("path") = decoded(error.path());
    raised.attr("tensor") = error.tensor().empty() ? nb::none() : nb::object(decoded(error.tensor()));
    PyErr_SetObject(static_cast<PyObject*>(type), raised.ptr());
  }
}

void bind_errors(nb::module_& package) {
  const nb::tuple bases = nb::make_tuple(package.attr("Error"));
  add_exception<Cancelled>(package, "Cancelled", bases).attr("__doc__") = "A progress callback returned False.";
  const nb::object type = nb::steal(PyErr_NewExceptionWithDoc(
      "planish.FormatError", "A file is absent, damaged, or not what was asked for.", bases.ptr(), nullptr));
  package.attr("FormatError") = type;
  nb::enum_<Cause> causes(type, "Cause", nb::is_str());
  for (int number = 1; number <= static_cast<int>(Cause::unsupported); ++number) {
    const auto cause = static_cast<Cause>(number);
    const std::string name(name_of(cause));
    causes.str_value(name.c_str(), cause, name.c_str());
  }
  print_as_strings(causes);
  for (const char* name : {"cause", "path", "tensor"}) type.attr(name) = nb::none();
  nb::register_exception_translator(raise_format_error, type.inc_ref().ptr());
}

void bind_progress(nb::module_& package) {
  using enum Progress::Stage;
  nb::class_<Progress> type(package, "Progress",
                            "An event of loading. A callback that returns False cancels the load.");
  nb::enum_<Progress::Stage> stages(type, "Stage", nb::is_str());
  for (const auto& [name, stage] :
       {std::pair("header_read", header_read), std::pair("memory_reserved", memory_reserved),
        std::pair("tensor_part", tensor_part), std::pair("tensor_loaded", tensor_loaded), std::pair("done", done)})
    stages.str_value(name, stage, name);
  print_as_strings(stages);
  type.def_ro("stage", &Progress::stage)
      .def_prop_ro(
          "tensor",
          [](const Progress& self) {
            const bool has_one = self.stage == tensor_part || self.stage == tensor_loaded;
            return has_one ? std::optional(self.tensor) : std::nullopt;
          },
          "The name as the file spells it, in the two stages about a tensor.")
      .def_ro("tensors_done", &Progress::tensors_done)
      .def_ro("tensor_count", &Progress::tensor_count)
      .def_ro("bytes_done", &Progress::bytes_done)
      .def_ro("bytes_total", &Progress::bytes_total)
      .def("__repr__", [](nb::pointer_and_handle<Progress> self) {
        const nb::object tensor = self.h.attr("tensor");
        return nb::str("Progress({}{}: {} of {} tensors, {} of {} bytes)")
            .format(self.h.attr("stage"), tensor.is_none() ? nb::str("") : nb::str(" {!r}").format(tensor),
                    self.p->tensors_done, self.p->tensor_count, self.p->bytes_done, self.p->bytes_total);
      });
}

nb::object to_python(const HeaderValue& value) {
  return std::visit(
      []<class T>(const T& content) -> nb::object {
        if constexpr (std::is_same_v<T, std::string>) {
          return decoded(content);
        } else if constexpr (std::is_arithmetic_v<T>) {
          return nb::cast(content);
        } else {
          nb::list items;
          for (const HeaderValue& item : content) items.append(to_python(item));
          return items;
        }
      },
      value.content);
}

Values to_dict(const HeaderValues& values) {
  nb::dict result;
  for (const auto& [key, value] : values) result[decoded(key)] = to_python(value);
  return Values(result);
}

auto vocabulary(const OpenReader& self) {
  nb::list entries;
  for (const auto& [text, score] : self.get().vocabulary())
    entries.append(nb::make_tuple(nb::bytes(text.data(), text.size()), score));
  return nb::typed<nb::list, nb::typed<nb::tuple, nb::bytes, std::optional<float>>>(entries);
}

std::vector<std::string> names(const OpenReader& self) {
  const TensorReader reader = self.get();
  std::vector<std::string> all;
  for (const StoredTensor& tensor : reader.tensors()) all.push_back(tensor.name);
  return all;
}

auto stored_tensors(const OpenReader& self) {
  const TensorReader reader = self.get();
  nb::dict all;
  for (const StoredTensor& tensor : reader.tensors()) all[decoded(tensor.name)] = nb::cast(tensor, nb::rv_policy::copy);
  return nb::typed<nb::dict, nb::str, StoredTensor>(all);
}

array fetch(const OpenReader& self, const std::string& name, const std::optional<Sizes>& shape, bool dequantize) {
  const TensorReader reader = self.get();
  const GetOptions options{shape ? std::optional(shape->get()) : std::nullopt, dequantize};
  return without_gil([&] { return reader.get(name, options); });
}

/// Makes `name` a property that is computed once, since a loop may index a large one at each turn.
template <class Getter>
void def_cached(nb::class_<OpenReader>& type, const char* name, Getter getter, const char* help) {
  using Result = std::invoke_result_t<Getter, const OpenReader&>;
  type.def_prop_ro(
      name,
      [=](nb::pointer_and_handle<OpenReader> self) {
        const nb::dict cache = self.h.attr("__dict__");
        if (!cache.contains(name)) cache[name] = getter(*self.p);
        return nb::borrow<Result>(nb::object(cache[name]));
      },
      help);
}

void bind_reader(nb::module_& package) {
  nb::class_<StoredTensor>(package, "StoredTensor", "What a file says of a tensor.")
      .def_ro("name", &StoredTensor::name)
      .def_ro("type", &StoredTensor::type, "As `planish inspect` prints it: 'f16', 'q4_k'.")
      .def_ro("dtype", &StoredTensor::dtype, "Of its values.")
      .def_prop_ro(
          "shape", [](const StoredTensor& self) { return to_tuple(self.shape); },
          nb::sig("def shape(self) -> tuple[int, ...]"))
      .def_ro("nbytes", &StoredTensor::nbytes, "In the stored type.")
      .def("__repr__", [](const StoredTensor& self) {
        return nb::str("StoredTensor({!r}, {}{})").format(self.name, self.type, self.shape);
      });

  nb::class_<OpenReader> type(package, "TensorReader", "An open tensor file.", nb::dynamic_attr());
  type.def_prop_ro("path", [](const OpenReader& self) { return decoded(self.get().path()); })
      .def_prop_ro(
          "container", [](const OpenReader& self) { return self.get().container(); }, "'npz', 'gguf', 'ggjt-v3'...")
      .def_prop_ro(
          "version", [](const OpenReader& self) { return self.get().version(); }, "The container's, if it states one.")
      .def_prop_ro(
          "file_type", [](const OpenReader& self) { return self.get().file_type(); },
          "The mix of types that the file declares, or else the type that holds most elements.")
      .def_prop_ro("architecture",
                   [](const OpenReader& self) {
                     const std::string name = self.get().architecture();
                     return name.empty() ? std::nullopt : std::optional(decoded(name));
                   })
      .def_prop_ro(
          "notes",
          [](const OpenReader& self) {
            const TensorReader reader = self.get();
            std::vector<nb::str> notes;
            for (const std::string& note : reader.notes()) notes.push_back(decoded(note));
            return notes;
          },
          "What the reader left out or found suspect.")
      .def("get", fetch, "name"_a, "shape"_a = nb::none(), nb::kw_only(), "dequantize"_a = true,
           "Reads a tensor, which must have `shape`; -1 there matches any size. Without `dequantize`, a type that "
           "arrays lack comes as uint8, with the stored bytes of each row along the last axis.")
      .def("__getitem__", [](const OpenReader& self, const std::string& name) { return fetch(self, name, {}, true); })
      .def("__contains__",
           [](const OpenReader& self, std::string_view name) { return self.get().find(name) != nullptr; })
      .def("__len__", [](const OpenReader& self) { return self.get().tensors().size(); })
      .def("keys", names, "The tensors' names, in the order of the file.")
      .def(
          "__iter__", [](const OpenReader& self) { return nb::iter(nb::cast(names(self))); },
          nb::sig("def __iter__(self) -> collections.abc.Iterator[str]"))
      .def(
          "close", [](OpenReader& self) { self.reader.reset(); }, "Lets go of the file. Arrays from it stay valid.")
      .def(
          "__enter__", [](OpenReader& self) { return &self; }, nb::rv_policy::none)
      .def("__exit__", [](OpenReader& self, const nb::args&) { self.reader.reset(); })
      .def("__repr__", [](const OpenReader& self) {
        if (!self.reader) return nb::str("TensorReader(closed)");
        return nb::str("TensorReader({!r}, {}, {} tensors)")
            .format(decoded(self.reader->path()), self.reader->container(), self.reader->tensors().size());
      });
  def_cached(type, "tensors", stored_tensors, "By name, in the order of the file.");
  def_cached(type, "vocabulary", vocabulary, "Each token's bytes and its score, if the file has scores.");
  def_cached(
      type, "metadata", [](const OpenReader& self) { return to_dict(self.get().metadata()); },
      "Numbers, strings and lists of them.");
  def_cached(
      type, "hyperparameters", [](const OpenReader& self) { return to_dict(self.get().hyperparameters()); },
      "The metadata under the architecture's name, without that prefix.");
}

}  // namespace

nb::str decoded(const std::string& text) {
  return nb::steal<nb::str>(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "surrogateescape"));
}

ProgressCallback ProgressLike::get() const {
  if (is_none()) return {};
  return [callback = nb::handle(*this)](const Progress& progress) {
    const nb::gil_scoped_acquire held;
    // A callback that is written in C would leave Ctrl-C unanswered.
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
    // Only False cancels, Python's or NumPy's, since `print` returns None and a file's `write` may return 0.
    const nb::object answer = callback(nb::cast(progress, nb::rv_policy::copy));
    return answer.ptr() != Py_False && !answer.is(nb::module_::import_("numpy").attr("False_"));
  };
}

void bind_tensor_reader(nb::module_& package) {
  bind_errors(package);
  bind_progress(package);
  bind_reader(package);
  package.def(
      "open_tensors",
      [](FileLike path, bool mmap, const std::optional<std::string>& arch, const ProgressLike& progress, bool preload) {
        const File file = path.file();
        const OpenOptions options{mmap, arch.value_or(""), preload, progress.get()};
        return OpenReader{without_gil([&] { return open_tensors(file, options); })};
      },
      "path"_a, "mmap"_a = true, "arch"_a = nb::none(), "progress"_a = nb::none(), nb::kw_only(), "preload"_a = false,
      "Reads the header of any tensor file. With `preload` or a `progress` callback, it loads every tensor too. `arch` "
      "names the architecture of a file older than GGUF.");
}

}  // namespace planish::python
