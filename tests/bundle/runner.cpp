#include "bundle/runner.h"

#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cstring>
#include <numeric>

#include "base/file.h"
#include "base/parallel.h"
#include "compiler/codegen/gpu/nvrtc.h"
#include "compiler/driver/parameters.h"
#include "compiler/driver/recipe.h"
#include "ir/graph/interpreter.h"
#include "run/abi_types.h"
#include "run/description.h"
#include "runtime/gpu/driver.h"

namespace planish::test {
namespace {

/// Follows the library's recipe as `pack` does, but in memory and for many weights at once.
Buffer pack_in_parallel(const graph::Graph& source, const nlohmann::ordered_json& description) {
  const nlohmann::ordered_json& recipe = compiler::recipe_of(description);
  if (recipe.at("model") != compiler::fingerprint_of_model(source))
    throw UserError("the library was compiled from another version of the case; make the bundle again");
  const std::vector<const graph::Node*> tensors = compiler::model_tensors(source);
  graph::Graph nodes;
  const std::vector<graph::Value> weights =
      compiler::read_recipe(recipe, nodes, [&](const nlohmann::ordered_json& leaf) {
        const graph::Value tensor = tensors.at(leaf.at("tensor"))->output();
        return ops::parameter(nodes, "", tensor.dtype(), evaluate(tensor.shape(), {}),
                              [tensor] { return precompute(tensor); });
      });
  const compiler::Parameters layout(weights, compiler::layout_of(recipe));
  Buffer packed = Buffer::allocate(layout.size());
  std::byte* const start = packed.mutable_data();
  std::atomic<std::size_t> next = 0;
  share_out(weights.size(), 1, [&](std::size_t, std::size_t) {
    for (std::size_t i = next++; i < weights.size(); i = next++) {
      const HostTensor weight = precompute(weights[i]);
      std::ranges::copy(weight.buffer().bytes(), start + layout.span_at(i).offset);
    }
  });
  // The weights are in place, so this adds only the header and the padding.
  std::byte* end = start;
  layout.write(
      [&](io::Bytes piece) { end = piece.data() == end ? end + piece.size() : std::ranges::copy(piece, end).out; }, {},
      [&](std::size_t, planish_span span) { return packed.slice(span.offset, span.bytes); });
  return packed;
}

std::string library_path(const Visit& visit, std::size_t number) {
  return fmt::format("{}/{}.so", visit.folder, number);
}

/// A copy of the library that is loaded apart from all others, so that its kernels can be replaced.
run::Code open_copy(const std::string& path) { return run::open_code(map_file(path).bytes()); }

planish_session_options options_for(const Visit& visit, bool on_device) {
  return {.flags = on_device ? std::uint32_t{PLANISH_SESSION_DEVICE_TENSORS} : 0,
          .device = {0, std::stoi(visit.device.substr(visit.device.find(':') + 1))},
          .stream = on_device ? device_stream(visit.device) : nullptr};
}

Extents shape_of(const planish_tensor& tensor) { return {tensor.shape, tensor.shape + tensor.ndim}; }

std::int64_t bytes_of(const planish_tensor& tensor) {
  return static_cast<std::int64_t>(byte_size(run::from_abi(tensor.dtype), shape_of(tensor)));
}

DeviceArray device_bytes(const planish_tensor& tensor) {
  return {tensor.device, tensor.data, tensor.byte_offset, uint8, {bytes_of(tensor)}};
}

}  // namespace

LoadedLibrary::LoadedLibrary(const Visit& visit, std::size_t number, const LoadedLibrary* sibling)
    : description(run::read_description(library_path(visit, number))),
      library(open_copy(library_path(visit, number)),
              sibling && sibling->description.at("layout") == description.at("layout")
                  ? sibling->library.parameters()
                  : pack_in_parallel(*visit.made.graph, description)) {}

void LoadedLibrary::replace_kernels(const std::string& path) {
  // A model starts with a pointer to its program, whose tables the dynamic linker has made read-only.
  const planish_device_code& code = *(*reinterpret_cast<const planish_program* const*>(library.model()))->device;
  auto& image = const_cast<planish_image&>(code.images[code.num_images - 2]);
  const std::string architecture = fmt::format("sm_{}{}", image.architecture, image.architecture == kHopper ? "a" : "");
  cubin_ = codegen::compile_cuda(std::string(io::as_text(map_file(path).bytes())), architecture).cubin;
  char* place = reinterpret_cast<char*>(&image.bytes);
  if (mprotect(place - reinterpret_cast<std::uintptr_t>(place) % getpagesize(), 1, PROT_READ | PROT_WRITE) != 0)
    throw FileError(path, "replace the library's kernels", errno);
  image.bytes = cubin_.data();
}

Runner::Runner(const Visit& visit, const run::Library& library, bool on_device)
    : session(library, options_for(visit, on_device)), library_(library), device_(on_device ? visit.device : "") {}

void Runner::set_inputs(const std::vector<NamedTensor>& inputs) {
  const planish_api& api = library_.api();
  host_inputs_.resize(inputs.size());
  device_inputs_.resize(inputs.size());
  for (const auto& [name, tensor] : inputs) {
    std::int64_t index = 0;
    library_.check(api.find_input(library_.model(), name.c_str(), &index));
    NDArray& host = host_inputs_.at(index);
    const Extents bytes{std::ssize(tensor.buffer().bytes())};
    if (host.shape != bytes) host = NDArray::empty(bytes, uint8);
    std::ranges::copy(tensor.buffer().bytes(), static_cast<std::byte*>(host.data));
    planish_tensor view{host.data, {PLANISH_CPU, 0}, tensor.rank(), run::to_abi(tensor.dtype()), tensor.shape().data()};
    if (!device_.empty()) {
      DeviceArray& array = device_inputs_[index];
      if (array.shape != bytes) array = DeviceArray::empty(device_, bytes, uint8);
      array.copy_from(host);
      view.data = array.data;
      view.device = array.device;
    }
    library_.check(api.set_input(session.handle(), index, &view));
  }
  if (!device_.empty() && device_outputs_.empty()) place_outputs();
}

void Runner::place_outputs() {
  for (std::int64_t i = 0; i < library_.api().info->num_outputs; ++i) {
    planish_tensor planned;
    library_.check(library_.api().plan_output(session.handle(), i, &planned));
    if (std::ranges::any_of(shape_of(planned), [](std::int64_t size) { return size <= 0; })) continue;
    const DeviceArray& array = device_outputs_.emplace_back(DeviceArray::empty(device_, {bytes_of(planned)}, uint8));
    library_.check(library_.api().set_output(session.handle(), i, array.data, array.nbytes()));
  }
}

planish_tensor Runner::output(std::int64_t index) const {
  planish_tensor tensor;
  library_.check(library_.api().get_output(session.handle(), index, &tensor));
  return tensor;
}

void Runner::spoil_outputs() const {
  for (const DeviceArray& array : device_outputs_)
    array.copy_from(NDArray::view(std::vector<std::uint8_t>(array.nbytes(), 0xff), array.shape));
  for (std::int64_t i = 0; device_.empty() && i < library_.api().info->num_outputs; ++i) {
    const planish_tensor tensor = output(i);
    std::fill_n(static_cast<std::uint8_t*>(tensor.data), bytes_of(tensor), 0xff);
  }
}

void Runner::truncate(std::int64_t positions) const {
  library_.check(library_.api().truncate_state(session.handle(), positions));
}

std::vector<NamedTensor> Runner::outputs() const {
  if (device_.empty()) return session.outputs();
  std::vector<NamedTensor> copies;
  for (std::int64_t i = 0; i < library_.api().info->num_outputs; ++i) {
    const planish_tensor tensor = output(i);
    const NDArray bytes = device_bytes(tensor).to_host();
    copies.push_back({library_.api().info->outputs[i]->name,
                      {run::from_abi(tensor.dtype), shape_of(tensor),
                       Buffer::copy_of({static_cast<const std::byte*>(bytes.data), bytes.nbytes()})}});
  }
  return copies;
}

std::span<const float> Runner::extend(const Extents& tokens, std::int64_t wanted) {
  Extents places(wanted);
  std::iota(places.begin(), places.end(), std::ssize(tokens) - wanted);
  set_inputs({{"tokens", HostTensor::of(ElementType::i64, {std::ssize(tokens)}, tokens)},
              {"logits_at", HostTensor::of(ElementType::i64, {wanted}, places)}});
  session.run();
  const planish_tensor logits = output(0);
  return {static_cast<const float*>(logits.data), static_cast<std::size_t>(element_count(shape_of(logits)))};
}

Extents seeded_tokens(const LlamaShape& shape, std::int64_t count) {
  Random random(1);
  Extents tokens(count);
  for (std::int64_t& token : tokens) token = random.below(shape.vocabulary);
  return tokens;
}

}  // namespace planish::test
