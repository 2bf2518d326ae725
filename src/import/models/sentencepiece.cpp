// SentencePiece's tokenizer.model. The numbers of the fields are those of its sentencepiece_model.proto.
#include <protozero/pbf_reader.hpp>

#include "import/models/tokenizer_import.h"
#include "io/source.h"

namespace planish::importer::models {
namespace {

using protozero::pbf_wire_type;
using protozero::tag_and_type;

[[noreturn]] void refuse_spec(const TokenizerFile& file, std::string_view what) {
  throw io::bad_file(io::Cause::unsupported, {file.path},
                     "unknown kind of tokenizer: a SentencePiece model {}; it needs a tokenizer.json", what);
}

void read_piece(std::int64_t id, protozero::pbf_reader piece, TokenizerFile& file) {
  std::string spelling;
  float score = 0;
  auto kind = text::TokenKind::normal;
  while (piece.next()) {
    switch (piece.tag_and_type()) {
      case tag_and_type(1, pbf_wire_type::length_delimited): spelling = piece.get_string(); break;
      case tag_and_type(2, pbf_wire_type::fixed32): score = piece.get_float(); break;
      case tag_and_type(3, pbf_wire_type::varint):
        kind = static_cast<text::TokenKind>(std::clamp(piece.get_enum(), 1, 6));
        break;
      default: piece.skip();
    }
  }
  if (!file.put(id, spelling, kind)) return;
  file.vocabulary.scores[id] = score;
  if (kind == text::TokenKind::unknown) file.vocabulary.unknown = static_cast<text::Token>(id);
  // SentencePiece finds these after it has marked the spaces, so no space goes after them.
  if (kind == text::TokenKind::user_defined) file.vocabulary.normalized.push_back(static_cast<text::Token>(id));
}

/// Checks the model type and where spaces go. The other fields only steer training.
void read_trainer_spec(protozero::pbf_reader spec, const TokenizerFile& file) {
  constexpr std::int32_t kBpe = 2;
  bool is_bpe = false;
  while (spec.next()) {
    switch (spec.tag_and_type()) {
      case tag_and_type(3, pbf_wire_type::varint): is_bpe = spec.get_enum() == kBpe; break;
      case tag_and_type(24, pbf_wire_type::varint):
        if (spec.get_uint64() != 0) refuse_spec(file, "with treat_whitespace_as_suffix");
        break;
      default: spec.skip();
    }
  }
  if (!is_bpe) refuse_spec(file, "that is not BPE");
}

void read_normalizer_spec(protozero::pbf_reader spec, std::string_view name, TokenizerFile& file) {
  const bool is_for_text = name == "normalizer_spec";
  while (spec.next()) {
    if (spec.tag_and_type() == tag_and_type(2, pbf_wire_type::length_delimited)) {
      if (!spec.get_view().empty()) refuse_spec(file, fmt::format("with a precompiled_charsmap in its {}", name));
    } else if (spec.wire_type() == pbf_wire_type::varint && is_for_text) {
      const protozero::pbf_tag_type tag = spec.tag();
      const bool is_on = spec.get_uint64() != 0;
      if (tag == 3 && !is_on) file.vocabulary.prefix = text::Vocabulary::Prefix::none;
      if (tag == 4) file.vocabulary.collapses_spaces = is_on;
      if (tag == 5 && !is_on) refuse_spec(file, "without escape_whitespaces");
    } else {
      spec.skip();
    }
  }
}

}  // namespace

void read_sentencepiece(TokenizerFile& file, io::JsonFields& settings) {
  using enum text::Vocabulary::Prefix;
  const io::Source source = io::Source::open(file.path);
  refuse_placeholder(source);
  const Buffer bytes = source.read();
  text::Vocabulary& vocabulary = file.vocabulary;
  vocabulary.prefix = each;
  vocabulary.collapses_spaces = true;
  try {
    std::int64_t next = 0;
    for (protozero::pbf_reader model(reinterpret_cast<const char*>(bytes.data()), bytes.size()); model.next();) {
      switch (model.wire_type() == pbf_wire_type::length_delimited ? model.tag() : 0) {
        case 1: read_piece(next++, model.get_message(), file); break;
        case 2: read_trainer_spec(model.get_message(), file); break;
        case 3: read_normalizer_spec(model.get_message(), "normalizer_spec", file); break;
        case 5: read_normalizer_spec(model.get_message(), "denormalizer_spec", file); break;
        default: model.skip();
      }
    }
  } catch (const protozero::exception& error) {
    throw io::bad_file(io::Cause::malformed, {file.path}, "not a SentencePiece model: {}", error.what());
  }
  if (vocabulary.prefix == each && !settings.flag("legacy", true)) vocabulary.prefix = first_unless_spaced;
  if (!settings.flag("add_prefix_space", true)) vocabulary.prefix = none;
  vocabulary.adds_begin = settings.flag("add_bos_token", true);
  vocabulary.begin = vocabulary.find("<s>");
  vocabulary.end = vocabulary.find("</s>");
}

}  // namespace planish::importer::models
