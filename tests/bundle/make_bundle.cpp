// make_bundle FOLDER [CASE...]
#include <filesystem>

#include "bundle/folder.h"
#include "compiler/driver/pipeline.h"

int main(int argc, char** argv) {
  using namespace planish;
  namespace fs = std::filesystem;
  if (argc < 2) return 2;
  setenv("PLANISH_NVRTC", PLANISH_NVRTC, 0);
  for (const DeviceKind kind : {DeviceKind::cuda, DeviceKind::opencl}) {
    for (const test::GpuCase& each : test::bundled_cases({argv + 2, argv + argc})) {
      const compiler::Options options{.code = {find_target(name_of(kind)), each.is_exact}, .separate_parameters = true};
      const fs::path path = test::library_path(argv[1], kind, each);
      fs::create_directories(path.parent_path());
      fs::copy_file(compiler::compile(*each.make(kind).graph, options).library, path,
                    fs::copy_options::overwrite_existing);
    }
  }
}
