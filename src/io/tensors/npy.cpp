// NumPy's npy, and npz, which is a zip of them.
#include <charconv>

#include "base/text.h"
#include "io/bytes.h"
#include "io/read_limits.h"
#include "io/tensors/containers.h"
#include "io/tensors/layout.h"
#include "io/tensors/type_table.h"
#include "io/tensors/zip.h"

namespace planish::io {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr std::string_view kExtension = ".npy";

// NumPy has no bf16. MLX and ml_dtypes both save it as two opaque bytes.
constexpr auto kNumpyTypes = std::to_array<TypeCode<std::string_view>>({
    {"b1", ElementType::boolean},
    {"i1", ElementType::i8},
    {"i2", ElementType::i16},
    {"i4", ElementType::i32},
    {"i8", ElementType::i64},
    {"u1", ElementType::u8},
    {"u2", ElementType::u16},
    {"u4", ElementType::u32},
    {"u8", ElementType::u64},
    {"f2", ElementType::f16},
    {"V2", ElementType::bf16},
    {"f4", ElementType::f32},
    {"f8", ElementType::f64},
    {"c8", ElementType::c64},
    {"c16", ElementType::c128},
    {"?", ElementType::boolean},
});

struct Header {
  std::string type;
  bool fortran_order = false;
  Extents shape;
};

// Parses the one Python literal that a header holds: {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }
class HeaderParser {
 public:
  HeaderParser(std::string_view text, const Place& place) : rest_(text), place_(place) {}

  Header parse() {
    std::optional<std::string> type;
    std::optional<bool> fortran_order;
    std::optional<Extents> shape;
    parse_list("{", "}", [&] {
      const std::string key = parse_string();
      expect(":");
      if (key == "descr") {
        if (accept("[")) throw bad_file(Cause::unknown_element_type, place_, "unknown element type: it holds records");
        type = parse_string();
      } else if (key == "fortran_order") {
        fortran_order = accept("True");
        if (!*fortran_order) expect("False");
      } else if (key == "shape") {
        shape = parse_shape();
      } else {
        refuse("no key but descr, fortran_order and shape");
      }
    });
    if (!type || !fortran_order || !shape) refuse("all of descr, fortran_order and shape");
    return {*type, *fortran_order, *shape};
  }

 private:
  [[noreturn]] void refuse(std::string_view expected) const {
    throw bad_file(Cause::malformed, place_, "the npy header is damaged: expected {} at '{}'", expected,
                   rest_.substr(0, std::min<std::size_t>(20, rest_.find('\n'))));
  }

  bool accept(std::string_view token) {
    rest_.remove_prefix(std::min(rest_.size(), rest_.find_first_not_of(" \t\r\n")));
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token)) refuse(token);
  }

  template <class ParseItem>
  void parse_list(std::string_view open, std::string_view close, ParseItem parse_item) {
    expect(open);
    while (!accept(close)) {
      parse_item();
      if (!accept(",")) {
        expect(close);
        return;
      }
    }
  }

  std::string parse_string() {
    accept("u");  // Python 2.
    const char quote = accept("\"") ? '"' : (expect("'"), '\'');
    const std::size_t end = rest_.find(quote);
    if (end == std::string_view::npos) refuse("a closing quote");
    std::string text(rest_.substr(0, end));
    rest_.remove_prefix(end + 1);
    return text;
  }

  Extents parse_shape() {
    Extents shape;
    parse_list("(", ")", [&] {
      kRank.check(shape.size() + 1, place_);
      const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), shape.emplace_back());
      if (error != std::errc()) refuse("an extent below 2^63");
      rest_.remove_prefix(end - rest_.data());
      accept("L");  // Python 2.
    });
    return shape;
  }

  std::string_view rest_;
  const Place& place_;
};

LazyTensor read_array(const Source& source, const std::string& name) {
  const Place place = source.place(name);
  Cursor cursor(source);
  if (cursor.text(kMagic.size()) != kMagic) throw bad_file(Cause::bad_magic, place, "bad magic: not an npy array");
  const int major = cursor.read<std::uint8_t>();
  const int minor = cursor.read<std::uint8_t>();
  if (major < 1 || major > 3 || minor != 0) {
    throw bad_file(Cause::unknown_version, place, "unknown version: npy {}.{}; 1.0 to 3.0 are known", major, minor);
  }
  const std::uint32_t header_size = major == 1 ? cursor.read<std::uint16_t>() : cursor.read<std::uint32_t>();
  kHeaderBytes.check(header_size, place);
  const Header header = HeaderParser(cursor.text(header_size), place).parse();

  const bool has_order = header.type.find_first_of("<>|=") == 0;
  const std::optional<ElementType> dtype =
      dtype_for(kNumpyTypes, std::string_view(header.type).substr(has_order ? 1 : 0));
  if (!dtype) {
    throw bad_file(Cause::unknown_element_type, place,
                   "unknown element type '{}'; only bool, integers, floats and complex numbers can be read",
                   header.type);
  }
  const Source data = cursor.skip(checked_byte_size(*dtype, header.shape, place), name);
  LazyTensor tensor = header.fortran_order
                          ? strided(name, *dtype, header.shape, column_major_strides(header.shape), 0, data)
                          : LazyTensor(name, *dtype, header.shape, data);
  return header.type.starts_with('>') ? with_bytes_swapped(std::move(tensor), source.name()) : tensor;
}

std::string make_header(const LazyTensor& tensor) {
  return npy_header(
      fmt::format("{}{}", size_of(tensor.dtype()) == 1 ? '|' : '<', code_for(kNumpyTypes, tensor.dtype())),
      tensor.shape());
}

}  // namespace

bool looks_like_npy(Bytes head) { return as_text(head).starts_with(kMagic); }

std::string npy_header(std::string_view type, const Extents& shape) {
  // The header matches NumPy's byte for byte: that leaves room for the first size to grow, and always pads.
  constexpr std::size_t kMostDigits = 21;
  std::string text = fmt::format("{{'descr': '{}', 'fortran_order': False, 'shape': ({}{}), }}", type, join(shape),
                                 shape.size() == 1 ? "," : "");
  text.append(shape.empty() ? 1 : 1 + kMostDigits - std::to_string(shape[0]).size(), ' ');
  std::string header = std::string(kMagic) + '\1' + '\0';
  text.append(padding(header.size() + 2 + text.size() + 1, 64), ' ') += '\n';
  append<std::uint16_t>(header, text.size());
  return header + text;
}

bool npy_can_hold(ElementType dtype) { return has_code(kNumpyTypes, dtype); }

TensorFile read_npy(const Input& input) {
  TensorFile file = input.new_file("npy");
  file.add(read_array(input.source, "arr_0"));
  file.version = Cursor(input.source.slice(kMagic.size(), 1)).read<std::uint8_t>();
  return file;
}

TensorFile read_npz(const Input& input, const ZipArchive& archive) {
  TensorFile file = input.new_file("npz");
  std::vector<std::string> others;
  for (const ZipArchive::Member& member : archive.members()) {
    if (member.name.ends_with('/')) continue;
    const Source source = archive.open(member, ZipArchive::Checksum::verify);
    // macOS adds a "__MACOSX/._NAME.npy" of its own for each file that it zips.
    const bool named_npy = member.name.ends_with(kExtension) && !member.name.starts_with("__MACOSX/");
    if (named_npy || looks_like_npy(source.head(kMagic.size()).bytes())) {
      const std::size_t suffix = member.name.ends_with(kExtension) ? kExtension.size() : 0;
      file.add(read_array(source, member.name.substr(0, member.name.size() - suffix)));
    } else {
      others.push_back(member.name);
    }
  }
  if (others.empty()) return file;
  if (file.tensors().empty()) {
    throw bad_file(Cause::unknown_file_type, input.source.place(),
                   "unknown file type: a zip that holds '{}', but neither NumPy arrays nor a PyTorch checkpoint",
                   others[0]);
  }
  file.notes.push_back("left out zip members that are not arrays: " + join(others));
  return file;
}

void write_npy(const TensorFile& file, const Output& output) {
  if (file.tensors().size() != 1) {
    throw bad_file(Cause::unsupported, {output.name}, "npy holds one tensor, not {}; npz holds any number",
                   file.tensors().size());
  }
  output.write(make_header(file.tensors().front()));
  output.write(file.tensors().front());
}

void write_npz(const TensorFile& file, const Output& output) {
  ZipWriter archive(output.sink, output.options.compress);
  for (const LazyTensor& tensor : file.tensors()) {
    if (tensor.name().find('\0') != std::string::npos) {
      throw bad_file(Cause::bad_name, {output.name, tensor.name()}, "a name in an npz cannot hold a NUL");
    }
    const std::string header = make_header(tensor);
    archive.add(tensor.name() + std::string(kExtension), header.size() + tensor.byte_count(), [&](const Sink& sink) {
      sink(as_bytes(header));
      output.metered(tensor, sink);
    });
  }
  archive.finish();
}

}  // namespace planish::io
