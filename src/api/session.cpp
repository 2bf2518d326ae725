#include "planish/session.h"

#include <list>
#include <mutex>

#include "api/compilation.h"
#include "base/fork.h"
#include "base/text.h"
#include "import/model.h"
#include "import/onnx/call.h"
#include "import/onnx/import.h"
#include "run/module/types.h"
#include "run/names.h"

namespace planish {
namespace {

namespace file = io::onnx;
namespace onnx = importer::onnx;
using Value = InferenceSession::Value;
using Feeds = std::map<std::string, Value>;
using Sequence = std::vector<NDArray>;
using Kind = file::TypeProto::Kind;

/// A model that is given as bytes has no name, and no files around it.
importer::ModelSource source_of(const File& model, const CompileOptions& options) {
  if (detail::has_weights(options) || detail::has_language_options(options))
    throw UserError(
        "a session runs an ONNX file, which has its own weights; leave out weights, context, quantize and lora");
  if (options.stateful)
    throw UserError("a session keeps the interface of its ONNX file; leave out stateful, or use compile");
  const auto* path = std::get_if<std::filesystem::path>(&model);
  if (!path) return {{}, importer::ModelKind::onnx};
  importer::ModelSource source = importer::find_model(*path);
  if (source.file.empty()) throw UserError("{} is not an ONNX model; name an ONNX file, or use compile", source.name);
  return source;
}

file::ModelProto read_model(const File& model, const importer::ModelSource& source) {
  if (const auto* bytes = std::get_if<std::span<const std::byte>>(&model))
    return io::read_onnx_model(io::Source("the model's bytes", Buffer::copy_of(*bytes)), "", false);
  return io::read_onnx_model(source.file);
}

std::string type_text(const file::TypeProto& type) {
  if (type.contained.empty()) return fmt::format("tensor({})", file::element_type_name(type.element_type));
  const char* kind = type.kind == Kind::optional ? "optional" : type.kind == Kind::sequence ? "seq" : "map";
  return fmt::format("{}({})", kind, type_text(type.contained[0]));
}

std::vector<NodeArg> described(const std::vector<file::ValueInfo>& values) {
  std::vector<NodeArg> arguments;
  for (const file::ValueInfo& value : values) {
    NodeArg& argument = arguments.emplace_back(NodeArg{value.name, type_text(value.type)});
    for (const file::Dimension& size : value.type.shape.value_or(std::vector<file::Dimension>())) {
      std::optional<SizeOrName>& entry = argument.shape.emplace_back();
      if (!size.name.empty()) entry = size.name;
      if (size.value && *size.value >= 0) entry = *size.value;
    }
  }
  return arguments;
}

/// Packs a sequence as a library takes it: all elements end to end, and a row of sizes for each tensor.
std::pair<NDArray, NDArray> packed(const std::string& name, const Sequence& sequence) {
  std::int64_t count = 0;
  for (const NDArray& tensor : sequence) {
    if (tensor.dtype != sequence[0].dtype || tensor.shape.size() != sequence[0].shape.size()) {
      throw UserError("input '{}': a sequence's tensors must have one type and rank, but it has {} and {}", name,
                      describe(sequence[0]), describe(tensor));
    }
    count += tensor.size();
  }
  const NDArray elements = NDArray::empty({count}, sequence[0].dtype);
  const NDArray shapes = NDArray::empty({std::ssize(sequence), std::ssize(sequence[0].shape)}, int64);
  auto* next = static_cast<std::byte*>(elements.data);
  auto* row = static_cast<std::int64_t*>(shapes.data);
  for (const NDArray& tensor : sequence) {
    NDArray{next, tensor.dtype, tensor.shape}.copy_from(tensor);
    next += tensor.nbytes();
    row = std::ranges::copy(tensor.shape, row).out;
  }
  return {elements, shapes};
}

Sequence unpacked(const NDArray& elements, const NDArray& shapes) {
  Sequence sequence;
  auto* next = static_cast<std::byte*>(elements.data);
  for (std::int64_t i = 0; i < shapes.shape[0]; ++i) {
    const auto* row = static_cast<const std::int64_t*>(shapes.data) + i * shapes.shape[1];
    sequence.push_back({next, elements.dtype, {row, row + shapes.shape[1]}, {}, elements.owner});
    next += sequence.back().nbytes();
  }
  return sequence;
}

/// A text that is equal only for equal specialisations of one model.
std::string key_of(const onnx::Specialisation& known) {
  std::string key = fmt::format("{};{};", join(known.empty), join(known.absent));
  for (const auto& [name, shape] : known.shapes) key += fmt::format("{}[{}]", name, join(shape, ","));
  for (const auto& [name, rank] : known.ranks) key += fmt::format("{}#{}", name, rank);
  for (const auto& [name, tensor] : known.values) {
    key += fmt::format("{}={}", name, describe(tensor.dtype(), tensor.shape()));
    key.append(reinterpret_cast<const char*>(tensor.buffer().data()), tensor.buffer().size());
  }
  return key;
}

bool fails_a_requirement(const graph::Graph& graph, const SizeValues& sizes) {
  for (const graph::Node& node : graph.nodes()) {
    if (std::ranges::any_of(node.regions, [&](const auto& region) { return fails_a_requirement(*region, sizes); }))
      return true;
  }
  return std::ranges::any_of(graph.requirements(), [&](const graph::Requirement& requirement) {
    return !graph.is_data_dependent(requirement.non_negative) && requirement.non_negative.evaluate(sizes) < 0;
  });
}

/// The model, compiled for one specialisation.
struct CompiledVariant {
  std::string key;
  Model model;
  std::vector<onnx::Imported::Output> outputs;

  std::vector<NDArray> arguments(const Feeds& feeds) const {
    std::vector<NDArray> tensors;
    while (tensors.size() < model.inputs().size()) {
      const std::string& name = model.inputs()[tensors.size()].name;
      if (const auto* sequence = std::get_if<Sequence>(&feeds.at(name))) {
        const auto [elements, shapes] = packed(name, *sequence);
        tensors.insert(tensors.end(), {elements, shapes});
      } else {
        tensors.push_back(std::get<NDArray>(feeds.at(name)));
      }
    }
    return tensors;
  }

  std::vector<Value> run(const Feeds& feeds) const {
    const std::vector<NDArray> tensors = model(arguments(feeds));
    std::vector<Value> values;
    auto next = tensors.begin();
    for (const onnx::Imported::Output& output : outputs) {
      values.push_back(output.is_sequence ? Value(unpacked(next[0], next[1])) : Value(next[0]));
      next += output.is_sequence ? 2 : 1;
      if (output.is_optional && !next++->values<bool>()[0]) values.back() = {};
    }
    return values;
  }

  /// Tells if the inputs fit the file's fixed sizes, but not what the library assumes of its free ones: that those of
  /// one name are equal, and that none is a 1 that broadcasts.
  bool assumes_too_much(const Feeds& feeds) const {
    const graph::Graph& graph = *model.compilation().graph;
    const std::vector<NDArray> tensors = arguments(feeds);
    SizeValues sizes;
    bool disagree = false;
    for (std::size_t i = 0; i < tensors.size(); ++i) {
      const Shape& declared = graph.inputs()[i].value.shape();
      if (declared.size() != tensors[i].shape.size()) return false;
      for (std::size_t axis = 0; axis < declared.size(); ++axis) {
        const std::int64_t given = tensors[i].shape[axis];
        const std::string* name = declared[axis].symbol_name();
        if (!name && declared[axis] != given) return false;
        disagree |= name && sizes.emplace(*name, given).first->second != given;
      }
    }
    return disagree || fails_a_requirement(graph, sizes);
  }
};

}  // namespace

class InferenceSession::State {
 public:
  State(const File& file, CompileOptions options)
      : source_(source_of(file, options)), model_(read_model(file, source_)), options_(std::move(options)) {
    declared_ = onnx::true_inputs(model_);
    inputs = described(declared_);
    outputs = described(model_.graph.outputs);
    metadata = {
        model_.producer_name, model_.graph.name, model_.doc_string, {model_.metadata.begin(), model_.metadata.end()}};
    try {
      compiled({detail::import_options(options_).shapes});
    } catch (const onnx::NeedsInputs& need) {
      note(need);
    }
  }

  std::vector<Value> run(const Feeds& feeds) {
    for (const auto& [name, value] : feeds) planish::run::index_of("input", inputs, name);
    const CompiledVariant general = variant_for(feeds, false);
    try {
      return general.run(feeds);
    } catch (const Error&) {
      if (!general.assumes_too_much(feeds)) throw;
    }
    return variant_for(feeds, true).run(feeds);
  }

  std::vector<std::string> specialized() {
    const Locked locked(*this);
    return {by_value_.begin(), by_value_.end()};
  }

  std::vector<NodeArg> inputs;
  std::vector<NodeArg> outputs;
  ModelMetadata metadata;

  DeviceKind device_kind() const { return detail::compiler_options(options_).code.target.gpu.kind; }

 private:
  /// Holds the session's lock. Compiling happens under it, so `fork` must wait; a GPU is of no use to a child anyway.
  class Locked {
   public:
    explicit Locked(State& state)
        : delay_(state.is_on_cpu_ ? std::make_optional<ForkDelay>() : std::nullopt), lock_(state.mutex_) {}

   private:
    std::optional<ForkDelay> delay_;
    std::scoped_lock<std::mutex> lock_;
  };

  /// Records which inputs the code must be specialised for, and returns whether that is news. Values are tried before
  /// shapes.
  bool note(const onnx::NeedsInputs& need) {
    const std::size_t before = by_value_.size();
    by_value_.insert(need.values.begin(), need.values.end());
    return by_value_.size() > before || (need.shapes && !std::exchange(by_shape_, true));
  }

  onnx::Specialisation specialisation(const Feeds& feeds, bool pins_shapes) const {
    onnx::Specialisation known{detail::import_options(options_).shapes};
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const std::string& name = inputs[i].name;
      const auto given = feeds.find(name);
      const NDArray* tensor = given == feeds.end() ? nullptr : std::get_if<NDArray>(&given->second);
      const Sequence* sequence = given == feeds.end() ? nullptr : std::get_if<Sequence>(&given->second);
      if (!tensor && !sequence && declared_[i].type.kind == Kind::optional) {
        known.absent.insert(name);
        continue;
      }
      if (inputs[i].type.find("seq(") == std::string::npos ? !tensor : !sequence)
        throw UserError("input '{}' is {}; expected {}", name, tensor || sequence ? "of another kind" : "missing",
                        inputs[i].type);
      if (sequence && sequence->empty()) {
        known.empty.insert(name);
      } else if (sequence) {
        known.ranks[name] = sequence->front().shape.size();
      } else if (by_value_.contains(name)) {
        known.values.emplace(name, to_tensor(tensor->copy()));
        known.shapes.erase(name);
      } else if (pins_shapes) {
        known.shapes[name] = {tensor->shape.begin(), tensor->shape.end()};
      } else if (!declared_[i].type.shape) {
        known.ranks[name] = tensor->shape.size();
      }
    }
    return known;
  }

  CompiledVariant variant_for(const Feeds& feeds, bool pins_shapes) {
    const Locked locked(*this);
    while (true) {
      try {
        return compiled(specialisation(feeds, pins_shapes || by_shape_));
      } catch (const onnx::NeedsInputs& need) {
        if (!note(need)) throw;
      }
    }
  }

  const CompiledVariant& compiled(const onnx::Specialisation& known) {
    // Few variants are kept, since each has its own copy of the weights.
    constexpr std::size_t kMostVariants = 8;
    const std::string key = key_of(known);
    const auto found = std::ranges::find(variants_, key, &CompiledVariant::key);
    if (found != variants_.end()) {
      variants_.splice(variants_.begin(), variants_, found);
      return variants_.front();
    }
    onnx::Imported imported = onnx::import_model(model_, known);
    importer::ModelGraph model{std::move(imported.graph)};
    if (options_.precision != "f32") model.pictures = picture_settings_for(*model.graph, source_);
    const auto compilation = std::make_shared<detail::Compilation>(std::move(model), options_);
    // Each variant reads the files of samples again, and must be calibrated as the others were.
    if (!variants_.empty() && !std::ranges::equal(compilation->sources, variants_.front().model.compilation().sources,
                                                  &FileStamp::is_same_version, &OpenedFile::stamp, &OpenedFile::stamp))
      throw UserError("a file of `calibrate` changed after the session was made; make the session again");
    variants_.push_front({key, Model(compilation), imported.outputs});
    if (variants_.size() > kMostVariants) variants_.pop_back();
    return variants_.front();
  }

  importer::ModelSource source_;
  file::ModelProto model_;
  CompileOptions options_;
  std::vector<file::ValueInfo> declared_;
  bool is_on_cpu_ = device_kind() == DeviceKind::cpu;

  std::mutex mutex_;  ///< Guards the rest.
  std::set<std::string> by_value_;
  bool by_shape_ = false;
  std::list<CompiledVariant> variants_;  ///< The last used comes first.
};

InferenceSession::InferenceSession(const File& model, const CompileOptions& options)
    : state_(std::make_shared<State>(model, options)) {}

const std::vector<NodeArg>& InferenceSession::get_inputs() const { return state_->inputs; }
const std::vector<NodeArg>& InferenceSession::get_outputs() const { return state_->outputs; }
const ModelMetadata& InferenceSession::get_modelmeta() const { return state_->metadata; }
std::vector<std::string> InferenceSession::get_providers() const {
  constexpr std::array kNames{"CPU", "CUDA", "OpenCL", "Metal"};
  return {fmt::format("{}ExecutionProvider", kNames.at(static_cast<int>(state_->device_kind())))};
}

std::vector<std::string> InferenceSession::specialized_inputs() const { return state_->specialized(); }

std::vector<Value> InferenceSession::run(const std::vector<std::string>& output_names, const Feeds& inputs) const {
  std::vector<std::size_t> positions(output_names.size());
  std::ranges::transform(output_names, positions.begin(), [&](const std::string& name) {
    return planish::run::index_of("output", get_outputs(), name);
  });
  std::vector<Value> all = state_->run(inputs);
  if (positions.empty()) return all;
  std::vector<Value> chosen(positions.size());
  std::ranges::transform(positions, chosen.begin(), [&](std::size_t position) { return all[position]; });
  return chosen;
}

}  // namespace planish
