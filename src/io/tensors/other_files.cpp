// Says what a file is, when it is not what was wanted.
#include <algorithm>
#include <array>

#include "base/text.h"
#include "io/tensors/containers.h"

namespace planish::io {
namespace {

struct OtherKind {
  std::size_t offset;
  std::string_view magic;
  std::string_view name;
  std::string_view advice;
};

constexpr std::string_view kExportOriginal = "export the model that it came from to ONNX";
constexpr std::string_view kUnpack = "unpack it first";

// A FlatBuffer has its identifier at byte 4.
constexpr auto kOtherKinds = std::to_array<OtherKind>({
    {4, "TFL3", "a TensorFlow Lite (TFLite, LiteRT) model", "convert it to ONNX with tf2onnx"},
    {0, "LITERTLM", "a LiteRT-LM model", "use the model's GGUF file or Hugging Face folder"},
    {4, "ORTM", "a model in ONNX Runtime's own .ort format", "use the .onnx file that it was made from"},
    {4, "ET12", "an ExecuTorch program", kExportOriginal},
    {4, "TOSA", "a TOSA FlatBuffer", kExportOriginal},
    {0, "\x89HDF\r\n\x1a\n", "an HDF5 file, as Keras writes", "export the model to ONNX"},
    {0, "ftrt", "a TensorRT engine", kExportOriginal},
    {0, "ptrt", "a TensorRT engine", kExportOriginal},
    {0, "7767517", "an ncnn model", kExportOriginal},
    {0, "\177ELF", "a program or a compiled library", "give the model that it came from"},
    {0, "\x1f\x8b\x08", "compressed with gzip", kUnpack},
    {0, "\x28\xb5\x2f\xfd", "compressed with Zstandard", kUnpack},
    {0, "\3757zXZ", "compressed with xz", kUnpack},
    {257, "ustar", "a tar archive", kUnpack},
});

std::optional<OtherKind> kind_of(Bytes head) {
  const std::string_view text = as_text(head);
  for (const OtherKind& kind : kOtherKinds) {
    if (text.substr(std::min(kind.offset, text.size())).starts_with(kind.magic)) return kind;
  }
  if (text.starts_with("<?xml") && text.find("<net ") != std::string_view::npos)
    return OtherKind{.name = "an OpenVINO model", .advice = kExportOriginal};
  // Tensor files reach here only where a graph was wanted.
  if (looks_like_safetensors(head))
    return OtherKind{.name = "a safetensors file, which holds only weights",
                     .advice = "give the model's folder, or export the model to ONNX"};
  if (text.starts_with("PK\3\4"))
    return OtherKind{.name = "a zip archive, as PyTorch, Keras and NumPy write", .advice = "export the model to ONNX"};
  return std::nullopt;
}

}  // namespace

void refuse_placeholder(const Source& source) {
  std::string text(as_text(source.head(1024).bytes()));
  if (text.starts_with("version https://git-lfs")) {
    throw bad_file(Cause::git_lfs_pointer, source.place(),
                   "this is a Git LFS pointer, not the file itself; fetch that with `git lfs pull`");
  }
  text = lower_case(text);
  text.erase(0, text.find_first_not_of(" \t\r\n\xef\xbb\xbf"));
  if (text.starts_with('<') &&
      (text.find("<!doctype html") != std::string::npos || text.find("<html") != std::string::npos)) {
    throw bad_file(Cause::html_page, source.place(),
                   "this is an HTML page, not a model; download from the link to the raw file, not to its web page");
  }
}

void refuse_unrecognised(const Source& source, std::string_view expected) {
  if (source.size() == 0) throw bad_file(Cause::truncated, source.place(), "the file is empty");
  refuse_placeholder(source);
  if (const std::optional<OtherKind> kind = kind_of(source.head(1024).bytes())) {
    throw bad_file(Cause::unknown_file_type, source.place(), "this is {}, not {}; {}", kind->name, expected,
                   kind->advice);
  }
  throw bad_file(
      Cause::bad_magic, source.place(), "bad magic: a file that starts with {} is not {}",
      join(source.head(8).bytes(), " ", [](std::byte b) { return fmt::format("{:02x}", static_cast<unsigned>(b)); }),
      expected);
}

}  // namespace planish::io
