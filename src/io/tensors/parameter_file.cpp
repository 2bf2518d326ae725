#include "io/tensors/parameter_file.h"

#include <nlohmann/json.hpp>
#include <numeric>

#include "io/bytes.h"
#include "io/read_limits.h"
#include "io/tensors/containers.h"
#include "io/tensors/conversion.h"
#include "io/tensors/json_text.h"
#include "runtime/core/program.h"

namespace planish::io {
namespace {

constexpr std::string_view kDirectoryMagic = "PLANISHD";
/// The directory's length, its version and the magic.
constexpr std::uint64_t kDirectoryFooterBytes = 24;
constexpr Limit kUnpackingSteps{256, "steps of unpacking"};

FormatError bad_directory(const Place& place, std::string_view problem) {
  return bad_file(Cause::malformed, place, "the parameter file's directory is damaged: {}", problem);
}

/// A box of elements in one of the buffers through which a weight is unpacked.
struct BufferView {
  std::size_t buffer;
  std::int64_t offset;
  Extents strides;
};

struct BoxCopy {
  Extents shape;
  BufferView from;
  BufferView to;
  std::vector<BufferView> factors = {};  ///< Of f32. Each element is multiplied by its own in each of them.
};

/// How to undo a packing that only moved and scaled elements. Buffer 0 is the packed tensor, and the last is the
/// weight.
struct Unpacking {
  Extents buffers;  ///< The number of elements in each.
  std::vector<BoxCopy> copies;
};

/// Only a view that `repeats` its elements may have strides of zero.
BufferView read_view(const nlohmann::json& json, const Extents& shape, const Extents& buffers, const Place& place,
                     bool repeats = false) {
  BufferView view{json.at("buffer"), json.at("offset"), json.at("strides")};
  if (view.buffer >= buffers.size() || view.strides.size() != shape.size()) throw bad_directory(place, "a bad copy");
  const std::int64_t size = buffers[view.buffer];
  const auto count = static_cast<std::int64_t>(checked_byte_size(ElementType::u8, shape, place));
  bool is_inside = 0 < count && (count <= size || repeats) && 0 <= view.offset && view.offset < size;
  std::int64_t room = is_inside ? size - 1 - view.offset : 0;
  for (std::size_t axis = 0; is_inside && axis < shape.size(); ++axis) {
    if (shape[axis] == 1 || (repeats && view.strides[axis] == 0)) continue;
    is_inside = 0 < view.strides[axis] && view.strides[axis] <= room / (shape[axis] - 1);
    if (is_inside) room -= view.strides[axis] * (shape[axis] - 1);
  }
  if (!is_inside) throw bad_directory(place, "a copy leaves its buffer");
  return view;
}

Unpacking read_unpacking(const nlohmann::json& entry, ElementType stored, std::int64_t weight_elements,
                         const Place& place) {
  Unpacking steps{entry.at("buffers")};
  kUnpackingSteps.check(std::max(steps.buffers.size(), entry.at("copies").size()), place);
  const auto is_possible = [&](std::int64_t size) { return 0 <= size && size <= steps.buffers[0]; };
  if (steps.buffers.empty() || steps.buffers.back() != weight_elements ||
      !std::ranges::all_of(steps.buffers, is_possible))
    throw bad_directory(place, "the buffers do not fit the shape");
  for (const nlohmann::json& json : entry.at("copies")) {
    const Extents shape = json.at("shape");
    BoxCopy copy{shape, read_view(json.at("from"), shape, steps.buffers, place),
                 read_view(json.at("to"), shape, steps.buffers, place)};
    if (copy.from.buffer >= copy.to.buffer) throw bad_directory(place, "a copy goes backwards");
    for (const nlohmann::json& factors : json.value("times", nlohmann::json::array())) {
      copy.factors.push_back(read_view(factors, shape, steps.buffers, place, true));
      if (stored != ElementType::f32 || copy.factors.size() > 2) throw bad_directory(place, "a copy has bad factors");
    }
    steps.copies.push_back(copy);
  }
  return steps;
}

void move_box(const BoxCopy& copy, std::size_t axis, std::int64_t width, const std::byte* from, std::byte* to) {
  const std::size_t rank = copy.shape.size();
  if (axis == rank || (axis + 1 == rank && copy.from.strides[axis] == 1 && copy.to.strides[axis] == 1)) {
    std::memcpy(to, from, axis == rank ? width : width * copy.shape[axis]);
    return;
  }
  for (std::int64_t i = 0; i < copy.shape[axis]; ++i)
    move_box(copy, axis + 1, width, from + i * copy.from.strides[axis] * width, to + i * copy.to.strides[axis] * width);
}

/// The product is taken in f64, where powers of two neither overflow nor vanish on the way.
void scale_box(const BoxCopy& copy, const std::function<Buffer&(std::size_t)>& buffer) {
  Extents index(copy.shape.size());
  const auto offset_in = [&](const BufferView& view) {
    return std::inner_product(index.begin(), index.end(), view.strides.begin(), view.offset) *
           std::int64_t{sizeof(float)};
  };
  const auto read = [&](const BufferView& view) {
    float number = 0;
    std::memcpy(&number, buffer(view.buffer).data() + offset_in(view), sizeof number);
    return number;
  };
  for (std::int64_t left = element_count(copy.shape); left > 0; --left) {
    double product = read(copy.to);
    for (const BufferView& factors : copy.factors) product *= read(factors);
    const auto rounded = static_cast<float>(product);
    std::memcpy(buffer(copy.to.buffer).mutable_data() + offset_in(copy.to), &rounded, sizeof rounded);
    for (std::size_t axis = index.size(); axis-- > 0;) {
      if (++index[axis] < copy.shape[axis]) break;
      index[axis] = 0;
    }
  }
}

Buffer unpack(const Unpacking& steps, std::int64_t width, Buffer packed) {
  std::vector<Buffer> buffers(steps.buffers.size());
  buffers[0] = std::move(packed);
  const auto buffer = [&](std::size_t number) -> Buffer& {
    if (number > 0 && buffers[number].size() == 0) {
      buffers[number] = Buffer::allocate(steps.buffers[number] * width);
      std::fill_n(buffers[number].mutable_data(), buffers[number].size(), std::byte{0});
    }
    return buffers[number];
  };
  for (const BoxCopy& copy : steps.copies) {
    move_box(copy, 0, width, buffer(copy.from.buffer).data() + copy.from.offset * width,
             buffer(copy.to.buffer).mutable_data() + copy.to.offset * width);
    if (!copy.factors.empty()) scale_box(copy, buffer);
  }
  return buffer(buffers.size() - 1);
}

ElementType directory_type(const std::string& name, const Place& place) {
  const std::optional<ElementType> dtype = parse_dtype(name);
  if (!dtype || is_quantized(*dtype)) throw bad_directory(place, fmt::format("the element type is '{}'", name));
  return *dtype;
}

LazyTensor read_directory_entry(const nlohmann::json& entry, const Source& packed) {
  const Place place = packed.place(entry.at("name").get<std::string>());
  const ElementType dtype = directory_type(entry.at("dtype"), place);
  const ElementType stored = entry.contains("stored") ? directory_type(entry["stored"], place) : dtype;
  const Extents shape = entry.at("shape");
  const std::uint64_t bytes = checked_byte_size(stored, shape, place);
  const std::uint64_t offset = entry.at("offset");
  if (!entry.contains("copies"))
    return cast({place.tensor, stored, shape, packed.slice(offset, bytes, place.tensor)}, dtype, place.file);
  const Unpacking steps = read_unpacking(entry, stored, element_count(shape), place);
  const Source data = packed.slice(offset, checked_byte_size(stored, {steps.buffers[0]}, place), place.tensor);
  const auto produce = [=](const Sink& sink) { sink(unpack(steps, size_of(stored), data.read()).bytes()); };
  return cast({place, stored, shape, produce}, dtype, place.file);
}

TensorFile new_parameter_file(const Source& packed) {
  TensorFile file;
  file.name = packed.name();
  file.container = "planish-params";
  const auto header = Cursor(packed).read<planish_parameters_header>();
  file.version = header.version;
  file.metadata.push_back({"layout", {fmt::format("{:016x}", header.layout)}});
  return file;
}

}  // namespace

std::string directory_trailer(std::string_view directory, std::uint64_t version) {
  std::string trailer(directory);
  append<std::uint64_t>(trailer, directory.size());
  append<std::uint64_t>(trailer, version);
  return trailer.append(kDirectoryMagic);
}

TensorFile read_packed_weights(const Source& packed, std::string_view directory) {
  TensorFile file = new_parameter_file(packed);
  const nlohmann::json parsed = parse_json_object(directory, packed.place());
  try {
    for (const nlohmann::json& entry : parsed.at("tensors")) file.add(read_directory_entry(entry, packed));
  } catch (const nlohmann::json::exception& error) {
    throw bad_directory(packed.place(), error.what());
  }
  return file;
}

bool looks_like_parameter_file(Bytes head) { return as_text(head).starts_with(PLANISH_PARAMETERS_MAGIC); }

TensorFile read_parameter_file(const Input& input) {
  const Place place = input.source.place();
  const auto require_version = [&](std::string_view of, std::uint64_t version, std::uint64_t known) {
    if (1 <= version && version <= known) return;
    throw bad_file(Cause::unknown_version, place, "unknown version {} of {}; expected {}. A newer Planish may read it",
                   version, of, known);
  };
  const auto header = Cursor(input.source).read<planish_parameters_header>();
  require_version("parameter files", header.version, kPlanishParametersVersion);
  if (header.size < sizeof header) throw bad_file(Cause::malformed, place, "its size is given as {}", header.size);
  const Source whole = input.source.slice(0, header.size);

  const std::uint64_t end = header.size - kDirectoryFooterBytes;
  Cursor footer(whole.slice(end, kDirectoryFooterBytes));
  const auto length = footer.read<std::uint64_t>();
  const auto version = footer.read<std::uint64_t>();
  if (footer.text(kDirectoryMagic.size()) != kDirectoryMagic) {
    TensorFile file = new_parameter_file(whole);
    file.add({kWholeParameterFile, ElementType::u8, {static_cast<std::int64_t>(header.size)}, whole});
    file.notes.emplace_back(
        "this parameter file has no directory, so it is one tensor of bytes; load it into its library, and get_params "
        "names the weights");
    return file;
  }
  require_version("a parameter file's directory", version, kDirectoryVersion);
  kHeaderBytes.check(length, place);
  if (length > end) throw bad_directory(place, "it is longer than the file");
  return read_packed_weights(whole.slice(0, end - length), as_text(whole.slice(end - length, length).read().bytes()));
}

}  // namespace planish::io
