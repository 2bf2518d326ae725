#include "text/end_tokens.h"

#include <algorithm>
#include <unordered_map>

namespace planish::text {
namespace {

/// A role that a token may have, such as ending a turn. Its spellings are tried only if none of its keys names a token.
struct Role {
  std::vector<std::string_view> keys;
  bool ends_reply;
  std::vector<std::string_view> spellings;
};

const std::vector<Role>& roles() {
  static const std::vector<Role> kRoles{
      {{},
       true,
       {"<|eot_id|>",
        "<|eot|>",
        "<|im_end|>",
        "<|end|>",
        "<|return|>",
        "<|call|>",
        "<|flush|>",
        "<|calls|>",
        "<end_of_turn>",
        "<|endoftext|>",
        "</s>",
        "<|eom_id|>",
        "<EOT>",
        "_<EOT>",
        "[EOT]",
        "[EOS]",
        "<|end_of_text|>",
        "<end_of_utterance>",
        "<eos>",
        "<turn|>",
        "<|tool_response>",
        "<｜end▁of▁sentence｜>",
        "[e~[",
        "<|ifm|im_end|>"}},
      // A model that fills in the middle of a file goes on to padding, or to the next file or repository.
      {{"ggml.fim_pad_token_id"}, true, {"<|fim_pad|>", "<fim-pad>", "<fim_pad>", "<PAD>", "[PAD]"}},
      {{"ggml.fim_rep_token_id"}, true, {"<|fim_repo|>", "<|repo_name|>", "<fim-repo>", "<REPO>", "<reponame>"}},
      {{"ggml.fim_sep_token_id"}, true, {"<|file_sep|>", "<|plamo:file_separator|>"}},
      {{"ggml.fim_pre_token_id", "ggml.prefix_token_id"},
       false,
       {"<|fim_prefix|>", "<fim-prefix>", "<fim_prefix>", "<｜fim▁begin｜>", "<PRE>", "▁<PRE>", "<|code_prefix|>",
        "<|prefix|>"}},
      {{"ggml.fim_suf_token_id", "ggml.suffix_token_id"},
       false,
       {"<|fim_suffix|>", "<fim-suffix>", "<fim_suffix>", "<｜fim▁hole｜>", "<SUF>", "▁<SUF>", "<|code_suffix|>",
        "<|suffix|>"}},
      {{"ggml.fim_mid_token_id", "ggml.middle_token_id"},
       false,
       {"<|fim_middle|>", "<fim-middle>", "<fim_middle>", "<｜fim▁end｜>", "<MID>", "▁<MID>", "<|code_middle|>",
        "<|middle|>"}},
  };
  return kRoles;
}

/// The tokens that have a spelling of some role.
std::unordered_map<std::string_view, Token> spelt_tokens(const Vocabulary& vocabulary) {
  std::unordered_map<std::string_view, Token> found;
  for (const Role& role : roles()) {
    for (const std::string_view spelling : role.spellings) found[spelling] = kNoToken;
  }
  for (Token token = 0; token < vocabulary.size(); ++token) {
    if (const auto entry = found.find(vocabulary.spellings[token]); entry != found.end()) entry->second = token;
  }
  std::erase_if(found, [](const auto& entry) { return entry.second == kNoToken; });
  if (found.contains("<|tool_response>")) found.erase("</s>");
  return found;
}

/// In a vocabulary with these tokens, they end a turn, and "<|end|>" ends only one message of it.
bool has_turns_of_messages(const std::unordered_map<std::string_view, Token>& spelt) {
  return spelt.contains("<|end|>") && (spelt.contains("<|call|>") || spelt.contains("<|calls|>")) &&
         (spelt.contains("<|return|>") || spelt.contains("<|flush|>"));
}

bool is_never_text(std::string_view spelling) {
  return spelling.starts_with("<|") || spelling.starts_with("<｜") || spelling.starts_with("<end_of_");
}

}  // namespace

bool is_role_key(std::string_view key) {
  return std::ranges::any_of(roles(), [&](const Role& role) { return std::ranges::count(role.keys, key) > 0; });
}

void find_end_tokens(const io::Settings& keys, bool mends_kinds, Vocabulary& vocabulary) {
  const std::unordered_map<std::string_view, Token> spelt = spelt_tokens(vocabulary);
  for (const Role& role : roles()) {
    Tokens players;
    for (const std::string_view key : role.keys) {
      for (const std::int64_t id : keys.integers(key)) {
        if (id >= 0 && id < vocabulary.size()) players.push_back(static_cast<Token>(id));
      }
    }
    const bool is_named = !players.empty();
    for (const std::string_view spelling : role.spellings) {
      if (is_named || !spelt.contains(spelling)) continue;
      const Token token = spelt.at(spelling);
      if (mends_kinds && !vocabulary.is_control(token)) vocabulary.kinds[token] = TokenKind::control;
      if (vocabulary.is_control(token) || is_never_text(spelling)) players.push_back(token);
    }
    if (role.ends_reply) std::ranges::copy(players, std::back_inserter(vocabulary.other_ends));
  }
  if (!has_turns_of_messages(spelt)) return;
  // As in llama.cpp, this holds even where a key names the token.
  std::erase(vocabulary.other_ends, spelt.at("<|end|>"));
}

}  // namespace planish::text
