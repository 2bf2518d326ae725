#include <dlfcn.h>

#include <nlohmann/json.hpp>

#include "base/input_log.h"
#include "base/text.h"
#include "io/tensors/containers.h"
#include "planish/datagen.h"
#include "planish/tosa.h"
#include "tosa/generate.h"
#include "tosa/schema.h"

namespace planish::tosa {
namespace {

namespace fs = std::filesystem;

constexpr const char* kEntry = "tgd_generate_data";

/// Gives INT4, INT48 and SHAPE elements of NumPy's sizes.
std::vector<std::byte> widened(const Request& request, const std::vector<std::byte>& packed) {
  const int bits = request.type.bits;
  const int size = size_of(request.type.dtype);
  std::vector<std::byte> wide(request.count * size);
  for (std::int64_t t = 0; t < request.count; ++t) {
    std::uint64_t pattern = 0;
    std::memcpy(&pattern, &packed[t * bits / 8], (bits + 7) / 8);
    const std::int64_t value = static_cast<std::int64_t>(pattern << (64 - bits - t * bits % 8)) >> (64 - bits);
    std::memcpy(&wide[t * size], &value, size);
  }
  return wide;
}

/// Links are followed first, since one in a downloaded test could point anywhere.
fs::path path_in(const fs::path& folder, const std::string& name) {
  const fs::path home = fs::canonical(folder);
  const fs::path path = fs::weakly_canonical(home / (name.ends_with(".npy") ? name : name + ".npy"));
  if (name.find('\0') != std::string::npos || *path.lexically_relative(home).begin() == ".." || fs::is_symlink(path))
    throw UserError("the file '{}' would not be in the test's folder; name one that is", name);
  return path;
}

/// Refuses to replace anything but an npy file, since the description that names the file may be a stranger's.
void check_replaceable(const fs::path& path, const std::vector<fs::path>& others) {
  if (std::ranges::any_of(others, [&](const fs::path& other) { return name_one_file(path, other); }))
    throw OverwriteError("{} is named twice, and would be overwritten; give each tensor a file of its own",
                         path.string());
  std::error_code absent;
  if (!fs::is_regular_file(path, absent)) return;
  const InputFile file(path);
  std::vector<std::byte> start(std::min<std::uint64_t>(file.size(), 16));
  file.read_at(0, start);
  if (!start.empty() && !io::looks_like_npy(start))
    throw OverwriteError("{} would be overwritten, but Planish did not write it; move it", path.string());
}

}  // namespace

struct DataGenerator::Description {
  Config root;
};

DataGenerator::DataGenerator(const fs::path& library) {
  if (library.empty()) return;
  InputLog::foresee(library);
  void* handle = dlopen(fs::absolute(library).c_str(), RTLD_NOW | RTLD_LOCAL);
  if (!handle) throw UserError("cannot open the library: {}", dlerror());  // NOLINT(concurrency-mt-unsafe)
  library_.reset(handle, dlclose);
  if (!dlsym(handle, kEntry)) throw UserError("{}: the library has no {}", library.string(), kEntry);
}

bool DataGenerator::check_config(std::string_view description) {
  const Config meta = Config::parse(description)["meta"];
  return meta && meta.json().contains("data_gen");
}

void DataGenerator::set_config(std::string_view description) {
  description_.reset();
  const Config root = Config::parse(description);
  if (!check_config(description)) throw UserError("$.meta.data_gen is missing, so there is no data to generate");
  validate_description(root);
  if (root["ifm_name"].json().size() != root["ifm_file"].json().size())
    root["ifm_file"].refuse("a file for each of ifm_name");
  description_ = std::make_shared<const Description>(Description{root});
}

TensorData DataGenerator::get_tensor_data(const std::string& name, std::string_view data_gen) const {
  if (data_gen.empty() && !description_) throw UserError("there is no config; call set_config first");
  const Config config = data_gen.empty() ? description_->root["meta"]["data_gen"] : Config::parse(data_gen);
  if (!data_gen.empty()) validate_data_gen(config);
  const Config entry = config["tensors"][name];
  if (!entry) entry.refuse("an entry for each input");
  const Request request(entry);
  std::vector<std::byte> bytes(request.bytes());
  if (library_) {
    const auto theirs = reinterpret_cast<decltype(&tgd_generate_data)>(dlsym(library_.get(), kEntry));
    if (!theirs(config.json().dump().c_str(), name.c_str(), bytes.data(), bytes.size()))
      throw UserError("the library refused it");
  } else {
    generate(request, bytes.data());
  }
  if (request.type.bits != 8 * size_of(request.type.dtype)) bytes = widened(request, bytes);
  // Unsigned data is saved as signed.
  const TosaType& named = entry["data_type"].type();
  return {std::string(named.name), std::string(named.numpy_type), request.shape, std::move(bytes)};
}

void DataGenerator::write_numpy_files(const fs::path& folder) const {
  if (!description_) throw UserError("there is no config; call set_config first");
  const std::vector<Config> names = description_->root["ifm_name"].items();
  const std::vector<Config> files = description_->root["ifm_file"].items();
  std::vector<fs::path> taken;
  for (const Config& result : description_->root["ofm_file"].items()) taken.push_back(folder / result.text());
  std::vector<std::string> failures;
  for (std::size_t i = 0; i < names.size(); ++i) {
    try {
      const fs::path path = path_in(folder, files[i].text());
      check_replaceable(path, taken);
      taken.push_back(path);
      OutputFile file(path);
      const TensorData data = get_tensor_data(names[i].text());
      file.write(io::npy_header(data.numpy_type, data.shape));
      file.write(data.bytes);
      file.commit();
    } catch (const std::bad_alloc&) {
      failures.push_back(fmt::format("{}: it does not fit in memory", names[i].text()));
    } catch (const std::runtime_error& error) {
      failures.push_back(fmt::format("{}: {}", names[i].text(), error.what()));
    }
  }
  if (!failures.empty())
    throw UserError("{} of {} inputs were not written\n{}", failures.size(), names.size(), join(failures, "\n"));
}

}  // namespace planish::tosa
