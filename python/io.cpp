#include "planish/io.h"

#include "python/operands.h"
#include "python/tensor_reader.h"

namespace planish::python {
namespace {

using Arrays = nb::typed<nb::mapping, nb::str, ArrayLike>;

std::string encoded(nb::handle text, std::string_view role) {
  if (!nb::isinstance<nb::str>(text))
    throw Error(std::string(role) + ": expected a string, got " + nb::inst_name(text).c_str());
  const nb::bytes bytes(text.attr("encode")("utf-8", "surrogateescape"));
  return {bytes.c_str(), bytes.size()};
}

/// Python's numbers and complex128 are saved in single precision. Throws if one is too large for that.
void check_range(const std::string& key, nb::handle value, Dtype saved) {
  const nb::object numpy = nb::module_::import_("numpy");
  const nb::object parts = numpy.attr("ascontiguousarray")(value, "complex128").attr("view")("float64");
  constexpr double kRoundsToInfinity = 0x1.ffffffp127;
  const nb::object is_large = numpy.attr("greater_equal")(numpy.attr("abs")(parts), kRoundsToInfinity);
  const nb::object lost = parts[is_large & numpy.attr("isfinite")(parts)];
  if (nb::len(lost) == 0) return;
  throw Error("'" + key + "': the value " + text_of(lost[0]) + " is too large for " +
              (saved == float32 ? "float32" : "complex64") + ", and would become infinity; save float64 arrays");
}

NamedArrays to_arrays(nb::handle given) {
  NamedArrays arrays;
  for (const auto& [name, value] : as_dict(given)) {
    const std::string key = encoded(name, "the name of an array");
    if (!is_array_like(value.ptr()))
      throw Error("'" + key + "': expected an array, got " + nb::inst_name(value).c_str());
    // Saving must not narrow what NumPy or PyTorch holds.
    const nb::object dtype = nb::getattr(value, "dtype", nb::none());
    const std::string type = dtype.is_none() ? "" : text_of(nb::getattr(dtype, "name", dtype));
    const array x = to_array(value, type.ends_with("float64") ? std::optional(float64) : std::nullopt);
    const bool may_be_wider = type == "complex128" || (type.empty() && !nb::hasattr(value, "__dlpack__"));
    if (may_be_wider && (x.dtype() == float32 || x.dtype() == complex64)) check_range(key, value, x.dtype());
    arrays.emplace(key, x);
  }
  return arrays;
}

Metadata to_metadata(nb::handle given) {
  Metadata metadata;
  if (given.is_none()) return metadata;
  if (!nb::hasattr(given, "keys"))
    throw Error(std::string("the metadata must be a dict, not ") + nb::inst_name(given).c_str());
  for (const auto& [name, value] : as_dict(given)) {
    const std::string key = encoded(name, "a key of the metadata");
    const std::string role = "metadata '" + key + "'";
    if (nb::isinstance<nb::list>(value) || nb::isinstance<nb::tuple>(value)) {
      std::vector<std::string> texts;
      for (const nb::handle item : value) texts.push_back(encoded(item, "an item of " + role));
      metadata.emplace(key, std::move(texts));
    } else if (nb::hasattr(value, "dtype") && !nb::isinstance<nb::str>(value)) {
      const NDArray numbers = import_tensor(value, role);
      metadata.emplace(key, array(numbers, numbers.dtype));
    } else {
      metadata.emplace(key, encoded(value, role));
    }
  }
  return metadata;
}

nb::dict from_metadata(const Metadata& metadata) {
  nb::dict result;
  for (const auto& [key, value] : metadata) {
    if (const auto* texts = std::get_if<std::vector<std::string>>(&value)) {
      nb::list list;
      for (const std::string& text : *texts) list.append(decoded(text));
      result[decoded(key)] = list;
    } else {
      result[decoded(key)] =
          value.index() == 0 ? nb::object(decoded(std::get<std::string>(value))) : nb::cast(std::get<array>(value));
    }
  }
  return result;
}

nb::object load_any(FileLike source, const std::optional<std::string>& format, bool return_metadata) {
  const File given = source.file();
  const ArrayFile file = without_gil([&] { return load_file(given); });
  if (format && !file.format.starts_with(*format))
    throw Error("the file's format is " + file.format + ", not " + *format);
  if (return_metadata && file.format.starts_with("np"))
    throw Error(file.format + " files have no metadata; leave out return_metadata");
  if (file.format == "npy") return nb::cast(file.arrays.begin()->second);
  nb::dict arrays;
  for (const auto& [name, x] : file.arrays) arrays[decoded(name)] = x;
  return return_metadata ? nb::object(nb::make_tuple(arrays, from_metadata(file.metadata))) : nb::object(arrays);
}

void write_to(const FileLike& file, const std::function<void(const Destination&)>& save) {
  if (!file.is_path() && !nb::hasattr(file, "write"))
    refuse_type(file, "the file", "a path, or a file opened with 'wb'");
  const auto write = [&](std::span<const std::byte> piece) {
    const nb::gil_scoped_acquire held;
    while (!piece.empty()) {
      // An unbuffered file may take only a part.
      const nb::object taken = file.attr("write")(nb::bytes(piece.data(), piece.size()));
      const std::size_t count = taken.is_none() ? piece.size() : std::min(nb::cast<std::size_t>(taken), piece.size());
      if (count == 0) throw Error("the file takes no more bytes");
      piece = piece.subspan(count);
    }
  };
  const Destination destination = file.is_path() ? Destination(file.path()) : Destination(write);
  without_gil([&] { save(destination); });
}

}  // namespace

void bind_io(nb::module_& package) {
  package.def(
      "load", load_any, "file"_a, "format"_a = nb::none(), "return_metadata"_a = false,
      nb::sig("def load(file: str | os.PathLike[str] | bytes | typing.IO[bytes], format: str | None = None, "
              "return_metadata: bool = False) -> typing.Any"),
      "The array of an npy file, or a dict for any other tensor file. From a path, each is read when it is evaluated.");
  package.def(
      "save",
      [](const FileLike& file, const ArrayLike& value) {
        nb::dict one;
        one["arr"] = value;
        const array x = to_arrays(one).at("arr");
        write_to(file, [&](const Destination& to) { save(to, x); });
      },
      "file"_a, "arr"_a);
  for (const auto& [name, save] : {std::pair("savez", &savez), std::pair("savez_compressed", &savez_compressed)}) {
    package.def(
        name,
        [save](const FileLike& file, const nb::args& unnamed, const nb::kwargs& named) {
          for (std::size_t i = 0; i < unnamed.size(); ++i) {
            const std::string key = "arr_" + std::to_string(i);
            if (named.contains(key.c_str()))
              throw Error("'" + key + "' is the name of an unnamed array too; choose another");
            named[key.c_str()] = unnamed[i];
          }
          const NamedArrays arrays = to_arrays(named);
          write_to(file, [&](const Destination& to) { save(to, arrays); });
        },
        "file"_a, "args"_a, "kwargs"_a);
  }
  for (const auto& [name, save] :
       {std::pair("save_safetensors", &save_safetensors), std::pair("save_gguf", &save_gguf)}) {
    package.def(
        name,
        [save](const FileLike& file, const Arrays& given, nb::handle more) {
          const NamedArrays arrays = to_arrays(given);
          const Metadata metadata = to_metadata(more);
          write_to(file, [&](const Destination& to) { save(to, arrays, metadata); });
        },
        "file"_a, "arrays"_a, "metadata"_a = nb::none());
  }
  package.def(
      "save_tvm_params",
      [](const FileLike& file, const Arrays& given) {
        const NamedArrays arrays = to_arrays(given);
        write_to(file, [&](const Destination& to) { save_tvm_params(to, arrays); });
      },
      "file"_a, "arrays"_a);
}

}  // namespace planish::python
