// What a tokenizer does to text before and after BPE, as the stages of the tokenizers package.
#pragma once

#include <functional>
#include <optional>

#include "io/tensors/json_fields.h"
#include "text/character_map.h"
#include "text/pattern.h"
#include "text/vocabulary.h"

namespace planish::text {

struct RuleStep {
  enum class Kind : std::uint8_t {
    nfc,
    nfd,
    nfkc,
    nfkd,
    lowercase,
    map_characters,  ///< Applies `characters`.
    strip_left,
    strip_right,
    prepend,       ///< Puts `text` in front.
    prefix,        ///< The same, unless it is there already.
    prefix_first,  ///< As `prefix`, but only at the very start of the input.
    replace,       ///< Puts `text` in place of each match of `pattern`.
    surround,      ///< Puts `text` on both sides of each match.
    split,
    spell_bytes,
    // The rest, and `replace`, turn tokens into text.
    unspell_bytes,
    parse_byte,      ///< "<0x0A>" becomes that byte.
    fuse,            ///< The tokens become one text, which later steps see whole.
    erase_in_first,  ///< Removes `text` from the first token.
    strip_start,     ///< Removes `text` from the start, up to `count` times.
  };

  Kind kind;
  std::string text = {};
  Pattern pattern = {};
  Delimiter delimiter = Delimiter::isolated;
  bool invert = false;
  std::int64_t count = 0;
  CharacterMap characters = {};
};

struct Rules {
  std::vector<RuleStep> normalizer;
  std::vector<RuleStep> pretokenizer;
  /// Without a decoder, decoding undoes what encoding did.
  std::optional<std::vector<RuleStep>> decoder;

  bool ignores_merges = false;     ///< A word that is a token is not built up by merging.
  bool takes_lines_whole = false;  ///< The same, but only for a run of line feeds.
  bool falls_back_on_bytes = false;
  bool fuses_unknown = false;
  /// What stands for a character that has no token. With none, such a character is dropped.
  std::optional<std::string> unknown;

  /// Reads "normalizer", "pre_tokenizer", "decoder" and the options of "model" from a tokenizer.json, and refuses by
  /// name whatever it cannot follow in them.
  static Rules read(io::JsonFields& tokenizer);
  static Rules parse(std::string_view json, const std::string& source);
  /// The vocabulary's own rules, or those that GGUF's keys stand for. Throws UserError, naming `source`.
  static Rules of(const Vocabulary& vocabulary, const std::string& source);

  bool is_byte_level() const;
  /// True if a space of the text can still be a space when BPE sees it.
  bool keeps_spaces() const;
  /// GGUF's name for the way in which these rules cut words, if it has one.
  std::optional<std::string_view> gguf_name() const;
  /// How these rules put a space before a text, as nearly as GGUF's keys can say it.
  Vocabulary::Prefix prefix() const;

  std::string normalize(std::string_view text) const;
  /// Calls `use` with each word of normalised text. `is_first` says that the text starts the input.
  void cut(std::string_view text, bool is_first, const std::function<void(std::string_view word)>& use) const;
  /// Runs the decoder. Unless `is_start`, the spellings continue a text, so nothing is stripped before them.
  std::string decode(std::vector<std::string> spellings, bool is_start) const;
};

/// The byte that a spelling such as "<0x0A>" stands for.
std::optional<char> spelt_byte(std::string_view spelling);

}  // namespace planish::text
