// The containers that came before GGUF: GGML, GGMF, GGJT and GGLA.
#include <unistd.h>

#include <set>

#include "base/text.h"
#include "io/tensors/containers.h"
#include "io/tensors/ggml_types.h"
#include "io/tensors/ggml_walk.h"

namespace planish::io {
namespace ggml {
namespace {

template <class Items, class Project>
std::string list_architectures(const Items& items, Project architecture_of) {
  std::set<std::string_view> names;
  for (const auto& item : items) names.insert(std::invoke(architecture_of, item));
  return join(names);
}

Walk choose_layout(const Cursor& cursor, Container container, const std::string& named) {
  const Place place = cursor.source().place();
  std::vector<Walk> walks;
  for (const LegacyLayout& layout : legacy_layouts()) {
    if (named.empty() ? !layout.inferable : layout.architecture != named) continue;
    Walk walk(cursor, container, &layout);
    if (!walk.failure && walk.has_telltale) return walk;
    walks.push_back(std::move(walk));
  }
  if (walks.empty()) {
    throw bad_file(Cause::unknown_architecture, place, "unknown architecture '{}'; the known ones are {}", named,
                   list_architectures(legacy_layouts(), &LegacyLayout::architecture));
  }
  // If no layout fits, the error comes from the one that got furthest, which is likeliest to be the file's own.
  const auto progress = [](const Walk& walk) {
    return std::tuple(walk.names_read, !walk.failure, walk.has_telltale, walk.tokens_read);
  };
  if (const std::exception_ptr failure = std::ranges::max_element(walks, {}, progress)->failure)
    std::rethrow_exception(failure);
  std::erase_if(walks, [](const Walk& walk) { return walk.failure != nullptr; });
  if (walks.size() > 1 && named.empty()) {
    throw bad_file(Cause::unknown_architecture, place,
                   "its tensors do not tell the architecture; open_tensors takes one as `arch`, and `planish convert` "
                   "lets you name one with --arch: {}",
                   list_architectures(walks, [](const Walk& walk) { return walk.layout->architecture; }));
  }
  return std::move(walks.front());
}

std::uint32_t checked_file_type(const Walk& walk, Container container, const Place& place) {
  const std::uint32_t stored = walk.field(kFileType);
  std::uint32_t type = stored % 1000;
  if (stored / 1000 > 2 || type > 18) {
    throw bad_file(Cause::unknown_file_type, place,
                   "unknown file type {}: expected 0 to 18, plus 1000 for each quantisation version up to 2", stored);
  }
  // ggml's own examples number the K types from 10 to 14.
  if (container.kind == Container::Kind::ggml && !walk.layout->has_gguf_file_types && type >= 10 && type <= 14) {
    type = code_for(kUniformFileTypes, *dtype_for(kGgufTypes, type));
  }
  return type;
}

MetadataValue u32(std::int64_t value) {
  return MetadataValue::number(ElementType::u32, static_cast<std::uint32_t>(value));
}

Metadata describe_model(Walk& walk, std::uint32_t file_type) {
  const std::string_view architecture = walk.layout->architecture;
  Metadata metadata{{"general.architecture", {std::string(architecture)}}, {std::string(kFileTypeKey), u32(file_type)}};
  for (const std::string_view key : walk.layout->fields) {
    if (key == kFileType) continue;
    MetadataValue value = u32(walk.field(key));
    if (key == kAlibiBias || key == kClamp) value = MetadataValue::number(ElementType::f32, walk.field(key));
    if (key == kParallelResidual)
      value = MetadataValue::number<std::uint8_t>(ElementType::boolean, walk.field(key) != 0);
    metadata.emplace_back(fmt::format("{}.{}", architecture, key), std::move(value));
  }
  metadata.emplace_back("tokenizer.ggml.tokens", MetadataValue{std::move(walk.tokens)});
  if (!walk.scores.empty()) {
    metadata.emplace_back("tokenizer.ggml.scores",
                          MetadataValue{HostTensor::of(ElementType::f32, {std::ssize(walk.scores)}, walk.scores)});
  }
  return metadata;
}

// Sizes that a header omits are read off the tensors, since no formula gives them for every model.
void derive_sizes(const Walk& walk, TensorFile& file) {
  const LegacyLayout& layout = *walk.layout;
  const auto rows_of = [&](std::string_view name) -> std::int64_t {
    const LazyTensor* tensor = file.find(name);
    return tensor != nullptr && tensor->shape().size() == 2 && tensor->shape()[0] <= INT32_MAX ? tensor->shape()[0] : 0;
  };
  if (const std::int64_t rows = rows_of(layout.hidden_tensor); rows > 0) {
    set_key(file.metadata, fmt::format("{}.feed_forward_length", layout.architecture), u32(rows));
  }
  if (const std::int64_t rows = rows_of(layout.keys_tensor); rows > 0 && walk.field(kEmbedding) > 0) {
    set_key(file.metadata, fmt::format("{}.{}", layout.architecture, kKeyValueHeads),
            u32(walk.field(kHeads) * rows / walk.field(kEmbedding)));
  }
}

// Compares the tensors with the header's sizes, since a file that was cut between two tensors otherwise looks whole.
void check_against_header(const Walk& walk, TensorFile& file) {
  const Extents expected{walk.field(kVocabulary), walk.field(kEmbedding)};
  if (const LazyTensor* embedding = file.find(walk.layout->embedding);
      embedding != nullptr && embedding->shape() != expected) {
    throw bad_file(Cause::wrong_shape, {file.name, embedding->name()},
                   "wrong shape: as {}, the header gives the shape [{}], but it is [{}]", walk.layout->architecture,
                   join(expected, ","), join(embedding->shape(), ","));
  }
  const std::uint32_t layers = walk.field(kLayers);
  if (layers > 0 && !walk.records.empty() &&
      !walk.has_name_with(fmt::format("{}{}", walk.layout->layer_prefix, layers - 1))) {
    file.notes.push_back(fmt::format("the header of this {} model declares {} layers, but the last has no tensors",
                                     walk.layout->architecture, layers));
  }
}

// Multi-part models: each part has a slice of every matrix, and a copy of every vector.

std::int64_t part_count(const Walk& walk) {
  const LegacyRecord* embedding = walk.find(walk.layout->embedding);
  if (walk.layout->split_by_columns.empty() || embedding == nullptr || embedding->shape.size() != 2) return 1;
  const std::int64_t width = embedding->shape[1];
  return width > 0 && walk.field(kEmbedding) % width == 0 ? std::max<std::int64_t>(walk.field(kEmbedding) / width, 1)
                                                          : 1;
}

// Takes `run` bytes from each slice in turn.
void stream_interleaved(const std::vector<Source>& slices, std::uint64_t run, const Sink& sink) {
  for (std::uint64_t at = 0; at < slices.front().size(); at += run) {
    for (const Source& slice : slices) slice.slice(at, run).scan(run, sink);
  }
}

LazyTensor join_slices(const LegacyLayout& layout, const LegacyRecord& first, const std::vector<Source>& slices) {
  if (first.shape.size() != 2 || slices.empty()) return {first.name, first.dtype, first.shape, first.data};
  const bool by_columns =
      std::ranges::any_of(layout.split_by_columns, [&](std::string_view end) { return first.name.ends_with(end); });
  Extents shape = first.shape;
  shape[by_columns ? 1 : 0] *= std::ssize(slices);
  return {first.data.place(first.name), first.dtype, shape, [=](const Sink& sink) {
            if (by_columns) {
              stream_interleaved(slices, first.data.size() / first.shape[0], sink);
            } else {
              for (const Source& slice : slices) LazyTensor(first.name, first.dtype, first.shape, slice).stream(sink);
            }
          }};
}

std::vector<Walk> walk_parts(const Input& input, const Walk& opened, std::int64_t count) {
  if (input.path.empty()) {
    throw bad_file(Cause::missing_shard, input.source.place(), "this is one of {} parts, so it must be opened by path",
                   count);
  }
  std::string base = input.path;
  const std::size_t dot = base.find_last_not_of("0123456789");
  const bool is_numbered = dot != std::string::npos && base[dot] == '.' && dot + 1 < base.size();
  if (is_numbered && ::access((base + ".1").c_str(), F_OK) != 0) base.resize(dot);
  std::vector<Walk> parts;
  for (std::int64_t i = 0; i < count; ++i) {
    Cursor cursor(open_part(input, i == 0 ? base : fmt::format("{}.{}", base, i)));
    const Container container = read_container(cursor);
    const Walk& part = parts.emplace_back(cursor, container, opened.layout);
    if (part.failure) std::rethrow_exception(part.failure);
    const auto same = [](const LegacyRecord& a, const LegacyRecord& b) {
      return a.name == b.name && a.dtype == b.dtype && a.shape == b.shape;
    };
    if (part.fields != opened.fields || !std::ranges::equal(part.records, opened.records, same)) {
      throw bad_file(Cause::missing_shard, cursor.source().place(), "its header or tensors do not match those of {}",
                     input.path);
    }
  }
  return parts;
}

TensorFile read_model(const Input& input, const Cursor& cursor, Container container) {
  Walk walk = choose_layout(cursor, container, input.options.architecture);
  const std::uint32_t file_type = checked_file_type(walk, container, input.source.place());
  const std::int64_t count = part_count(walk);
  const std::vector<Walk> parts = count > 1 ? walk_parts(input, walk, count) : std::vector<Walk>();

  TensorFile file = input.new_file(container.name() + (count > 1 ? "-multipart" : ""));
  file.declared_file_type = file_type_name(file_type);
  file.metadata = describe_model(walk, file_type);
  if (const auto& filters = walk.mel_filters) file.add({filters->name, filters->dtype, filters->shape, filters->data});
  for (std::size_t i = 0; i < walk.records.size(); ++i) {
    std::vector<Source> slices;
    slices.reserve(parts.size());
    for (const Walk& part : parts) slices.push_back(part.records[i].data);
    file.add(join_slices(*walk.layout, parts.empty() ? walk.records[i] : parts.front().records[i], slices));
  }
  check_against_header(walk, file);
  derive_sizes(walk, file);
  return file;
}

TensorFile read_adapter(const Input& input, Cursor& cursor, Container container) {
  TensorFile file = input.new_file(container.name());
  const auto rank = cursor.read<std::uint32_t>();
  const auto alpha = static_cast<float>(cursor.read<std::int32_t>());
  file.metadata = {{"general.type", {"adapter"}},
                   {"adapter.type", {"lora"}},
                   {"adapter.lora.rank", u32(rank)},
                   {"adapter.lora.alpha", MetadataValue::number(ElementType::f32, alpha)}};
  const Walk walk(cursor, container, nullptr);
  if (walk.failure) std::rethrow_exception(walk.failure);
  for (const auto& [name, dtype, shape, data] : walk.records) file.add({name, dtype, shape, data});
  return file;
}

}  // namespace
}  // namespace ggml

bool looks_like_ggml(Bytes head) { return ggml::kind_of(head) || as_text(head).starts_with("nsgg"); }

TensorFile read_ggml(const Input& input) {
  if (as_text(input.source.head(4).bytes()) == "nsgg") {
    throw bad_file(Cause::unknown_file_type, input.source.place(),
                   "this is llama.cpp's saved session state, not weights");
  }
  Cursor cursor(input.source);
  const ggml::Container container = ggml::read_container(cursor);
  TensorFile file = container.kind == ggml::Container::Kind::ggla ? ggml::read_adapter(input, cursor, container)
                                                                  : ggml::read_model(input, cursor, container);
  if (container.kind != ggml::Container::Kind::ggml) file.version = container.version;
  return file;
}

}  // namespace planish::io
