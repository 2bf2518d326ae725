#include "io/tensors/ggml_walk.h"

#include "io/read_limits.h"
#include "io/tensors/ggml_types.h"
#include "io/tensors/lazy_tensor.h"

namespace planish::io::ggml {
namespace {

using Kind = Container::Kind;

struct Magic {
  std::string_view bytes;
  std::string_view name;
  std::uint32_t newest_version;
};
// In the order of Container::Kind.
constexpr auto kMagics =
    std::to_array<Magic>({{"lmgg", "ggml", 0}, {"fmgg", "ggmf", 1}, {"tjgg", "ggjt", 3}, {"algg", "ggla", 1}});

// ggml's examples keep the quantisation version in the file type's thousands; llama.cpp raised GGJT's version instead.
std::uint32_t quantization_version(Container container, std::uint32_t file_type) {
  if (file_type >= 1000) return file_type / 1000;
  return container.kind == Kind::ggjt ? container.version - 1 : 0;
}

std::optional<ElementType> element_type(std::uint32_t id, std::uint32_t version) {
  const auto by_version = [&](ElementType v0, ElementType v1, ElementType v2) {
    return version == 0 ? v0 : version == 1 ? v1 : v2;
  };
  switch (id) {
    case 2: return by_version(ElementType::q4_0_v0, ElementType::q4_0_v1, ElementType::q4_0);
    case 3: return by_version(ElementType::q4_1_v0, ElementType::q4_1_v1, ElementType::q4_1);
    case 4: return ElementType::q4_2;
    case 5: return ElementType::q4_3;
    case 6: return by_version(ElementType::q5_0_v0, ElementType::q5_0, ElementType::q5_0);
    case 7: return by_version(ElementType::q5_1_v0, ElementType::q5_1, ElementType::q5_1);
    case 8: return by_version(ElementType::q8_0_v0, ElementType::q8_0_v0, ElementType::q8_0);
    default: return id <= 14 && id != 9 ? dtype_for(kGgufTypes, id) : std::nullopt;
  }
}

// Some early files declare one token more than they hold, so the embedding's record starts where that token should.
bool at_first_record(Cursor cursor) {
  constexpr std::string_view kName = "tok_embeddings.weight";
  constexpr std::size_t kBeforeName = 20;
  return cursor.remaining() >= kBeforeName + kName.size() && cursor.read<std::uint32_t>() == 2 &&
         cursor.text(kBeforeName - 4 + kName.size()).ends_with(kName);
}

}  // namespace

std::string Container::name() const {
  const std::string_view base = kMagics.at(static_cast<std::size_t>(kind)).name;
  return kind == Kind::ggml ? std::string(base) : fmt::format("{}-v{}", base, version);
}

std::optional<Kind> kind_of(Bytes head) {
  const auto magic = std::ranges::find(kMagics, as_text(head).substr(0, 4), &Magic::bytes);
  return magic == kMagics.end() ? std::nullopt : std::optional(static_cast<Kind>(magic - kMagics.begin()));
}

Container read_container(Cursor& cursor) {
  const std::optional<Kind> kind = kind_of(cursor.source().head(4).bytes());
  if (!kind) refuse_unrecognised(cursor.source(), "a GGML model");
  cursor.skip(4);
  if (kind == Kind::ggml) return {*kind};
  const Magic& magic = kMagics.at(static_cast<std::size_t>(*kind));
  const auto version = cursor.read<std::uint32_t>();
  if (version < 1 || version > magic.newest_version) {
    throw bad_file(Cause::unknown_version, cursor.source().place(), "unknown version: {} {}; the last was {}",
                   magic.name, version, magic.newest_version);
  }
  return {*kind, version};
}

Walk::Walk(Cursor cursor, Container container, const LegacyLayout* assumed) : layout(assumed) {
  try {
    pass(cursor, container);
  } catch (const FormatError& error) {
    // Only the right layout can read so many names, so its error is final.
    if (error.cause() == Cause::over_limit && names_read >= kTensorCount.most) throw;
    failure = std::current_exception();
    return;
  }
  keeps_ = true;
  pass(std::move(cursor), container);
}

void Walk::pass(Cursor cursor, Container container) {
  fields.clear();
  tokens_read = names_read = 0;
  if (layout != nullptr) read_header(cursor, container);
  const Place place = cursor.source().place();
  for (std::uint64_t count = 1, names = 0; cursor.remaining() > 0; ++count) {
    kTensorCount.check(count, place);
    LegacyRecord record = read_record(cursor, container);
    kHeaderBytes.check(names += record.name.size(), place);
    has_telltale |= layout != nullptr && record.name.find(layout->telltale) != std::string::npos;
    if (keeps_) records.push_back(std::move(record));
  }
}

std::uint32_t Walk::field(std::string_view key) const {
  return fields.at(std::ranges::find(layout->fields, key) - layout->fields.begin());
}

bool Walk::has_name_with(std::string_view part) const {
  return std::ranges::any_of(records,
                             [&](const LegacyRecord& record) { return record.name.find(part) != std::string::npos; });
}

const LegacyRecord* Walk::find(std::string_view name) const {
  const auto record = std::ranges::find(records, name, &LegacyRecord::name);
  return record == records.end() ? nullptr : &*record;
}

void Walk::read_header(Cursor& cursor, Container container) {
  while (fields.size() < layout->fields.size()) fields.push_back(cursor.read<std::uint32_t>());
  if (layout->preamble == Preamble::mel_filters) {
    const Extents shape{cursor.read<std::int32_t>(), cursor.read<std::int32_t>()};
    mel_filters = {"mel_filters", ElementType::f32, shape,
                   cursor.skip(checked_byte_size(ElementType::f32, shape, cursor.source().place()))};
  }
  const std::uint32_t count = layout->preamble == Preamble::none ? field(kVocabulary) : cursor.read<std::uint32_t>();
  if (count > field(kVocabulary)) {
    throw bad_file(Cause::malformed, cursor.source().place(), "it has {} tokens for a vocabulary of {}", count,
                   field(kVocabulary));
  }
  read_vocabulary(cursor, count, container.kind != Kind::ggml || layout->always_has_scores);
}

void Walk::read_vocabulary(Cursor& cursor, std::uint32_t count, bool has_scores) {
  const Place place = cursor.source().place();
  kValueCount.check(count, place);
  for (; tokens_read < count; ++tokens_read) {
    const bool is_missing = tokens_read + 1 == count && at_first_record(cursor);
    const std::uint32_t size = is_missing ? 0 : cursor.read<std::uint32_t>();
    kNameBytes.check(size, place);
    kHeaderBytes.check(cursor.position(), place);
    const std::string_view token = is_missing ? "<pad>" : cursor.text(size);
    if (keeps_) tokens.emplace_back(token);
    const float score = has_scores && !is_missing ? cursor.read<float>() : 0;
    if (keeps_ && has_scores) scores.push_back(score);
  }
}

LegacyRecord Walk::read_record(Cursor& cursor, Container container) {
  Place place = cursor.source().place();
  const std::uint64_t start = cursor.position();
  const auto rank = cursor.read<std::uint32_t>();
  const auto name_size = cursor.read<std::uint32_t>();
  const auto id = cursor.read<std::uint32_t>();
  if (rank > 4) {
    throw bad_file(Cause::wrong_shape, place, "wrong rank: the tensor at byte {} has {} dimensions, not 4 or fewer",
                   start, rank);
  }
  if (name_size == 0) throw bad_file(Cause::bad_name, place, "the tensor at byte {} has no name", start);
  kNameBytes.check(name_size, place);
  Extents shape(rank);
  for (std::uint32_t i = rank; i-- > 0;) shape[i] = cursor.read<std::int32_t>();
  place.tensor = cursor.text(name_size);
  // A name without control characters tells a true record from bytes that a wrong layout took for one.
  if (std::ranges::none_of(place.tensor, [](unsigned char c) { return c < ' '; })) ++names_read;

  const std::optional<ElementType> dtype =
      element_type(id, layout == nullptr ? 2 : quantization_version(container, field(kFileType)));
  if (!dtype) throw bad_file(Cause::unknown_element_type, place, "unknown element type {}", id);
  const std::uint64_t size = checked_byte_size(*dtype, shape, place);
  const bool padded = container.kind == Kind::ggjt || container.kind == Kind::ggla;
  const std::uint64_t gap = padded ? padding(cursor.position(), 32) : 0;
  return {place.tensor, *dtype, std::move(shape), cursor.skip(gap + size, place.tensor).slice(gap, size)};
}

}  // namespace planish::io::ggml
