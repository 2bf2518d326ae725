// TOSA's configs: the schema, then data for each small input and a verdict on each output.
#include <nlohmann/json.hpp>

#include "base/convert.h"
#include "base/error.h"
#include "planish/datagen.h"
#include "tosa/comply.h"
#include "tosa/generate.h"

namespace planish::tosa {
namespace {

/// The indices of SCATTER take as long as their range, whatever their own number.
bool is_small(const Request& request) {
  const Config range = request.entry["pseudo_random_info"]["range"];
  const auto is_long = [](const Config& end) { return end.text().size() > 3; };
  return request.count <= 1000 && !(request.is_for("SCATTER") && range && std::ranges::any_of(range.items(), is_long));
}

void generate_input(const Config& entry, const std::string& name, const DataGenerator* described) {
  const Request request(entry);
  if (!is_small(request)) return;
  if (described) {
    described->get_tensor_data(name);
  } else {
    std::vector<std::byte> data(request.bytes());
    generate(request, data.data());
  }
}

void judge_output(const Config& entry) {
  const TosaType& type = entry["data_type"].type();
  const auto tensor = [](ElementType dtype, const std::vector<double>& values) {
    return convert(HostTensor::of(ElementType::f64, {std::ssize(values)}, values), dtype);
  };
  const ElementType exact = type.is_float() ? ElementType::f64 : type.dtype;
  const std::vector<double> expected{0, 1e-40, -1, 0.1, 100.3, -7e4, 1e39, INFINITY, NAN};
  const HostTensor bounds = tensor(exact, {0, 1, 2, 0.5, 200, 1e5, 1e300, INFINITY, NAN});
  judge(entry, tensor(exact, expected), &bounds, tensor(type.dtype, expected));
  judge(entry, tensor(exact, expected), nullptr, tensor(type.dtype, {-0.0, 0, -1, NAN, 99, -INFINITY, 1, 1, 1}));
}

/// Carries on after a refusal, since the C interface takes configs that the schema would not.
template <class Step>
bool succeeds(const Step& step) {
  try {
    step();
    return true;
  } catch (const Error&) {
    return false;
  }
}

void exercise(std::string_view text) {
  const Config root = Config::parse(text);
  DataGenerator generator;
  const bool is_described = root["meta"] && succeeds([&] { generator.set_config(text); });
  for (const Config& tensors :
       {root["tensors"], root["meta"]["data_gen"]["tensors"], root["meta"]["compliance"]["tensors"]}) {
    if (!tensors) continue;
    for (const auto& item : tensors.json().items()) {
      const Config entry = tensors[item.key()];
      const bool is_input = is_described && !root["meta"]["compliance"]["tensors"][item.key()];
      succeeds([&] {
        entry["mode"] ? judge_output(entry) : generate_input(entry, item.key(), is_input ? &generator : nullptr);
      });
    }
  }
}

}  // namespace
}  // namespace planish::tosa

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  planish::tosa::succeeds([&] { planish::tosa::exercise({reinterpret_cast<const char*>(data), size}); });
  return 0;
}
