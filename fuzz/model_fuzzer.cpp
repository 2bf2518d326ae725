// The small parsers around a model: config.json, shard indexes and the hyperparameters of GGUF and GGML files, up to a
// graph; and EXIF data and --shape.
#include <filesystem>

#include "base/error.h"
#include "fuzz/packed_folder.h"
#include "import/model.h"
#include "io/media/exif.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace planish;
  io::exif_orientation(std::as_bytes(std::span(data, size)));
  const std::string input(data, data + size);
  const fuzz::PackedFolder folder(input);
  std::string source = fuzz::PackedFolder::path();
  for (const char* name : {"model.gguf", "model.bin"}) {
    if (std::filesystem::exists(fuzz::PackedFolder::path(name))) source = fuzz::PackedFolder::path(name);
  }
  try {
    if (folder.empty()) {
      importer::parse_input_shape(input.substr(0, 100));
    } else {
      verify(*importer::import_graph(importer::find_model(source)).graph);
    }
  } catch (const Error&) {
    return 0;
  }
  return 0;
}
