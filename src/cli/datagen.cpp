#include "planish/datagen.h"

#include "base/file.h"
#include "cli/command.h"
#include "io/source.h"

namespace planish::cli {
namespace {

struct DatagenArguments {
  std::string folder;
  std::string library;
};

/// The exit statuses are those of Arm's datagenerator.py.
int generate_inputs(const DatagenArguments& arguments) {
  const std::string path = std::filesystem::path(arguments.folder) / "desc.json";
  const Buffer file = as_usage("", [&] { return map_file(path); });
  const std::string_view text = io::as_text(file.bytes());
  if (!as_usage(path + ": ", [&] { return tosa::DataGenerator::check_config(text); }))
    throw UsageError("{}: $.meta.data_gen is missing, so there is no data to generate", path);
  tosa::DataGenerator generator(arguments.library);
  try {
    generator.set_config(text);
    generator.write_numpy_files(arguments.folder);
  } catch (const Error& error) {
    throw UserError("{}: {}", path, error.what());
  }
  return 0;
}

}  // namespace

Subcommand datagen_command() {
  const auto arguments = std::make_shared<DatagenArguments>();
  return {
      "datagen",
      "Write the inputs of a TOSA test as npy files",
      "planish datagen tests/conv2d_3x3",
      {{"DIR", &arguments->folder, "The folder that has the test's desc.json", "", true},
       {"--generate-lib-path", &arguments->library, "Use this library's tgd_generate_data instead of ours", "FILE"}},
      [arguments] { return generate_inputs(*arguments); }};
}

}  // namespace planish::cli
