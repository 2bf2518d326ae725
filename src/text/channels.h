// Some chat formats put a model's reasoning and its answer in one reply, and tell them apart by control tokens.
#pragma once

#include "text/tokenizer.h"

namespace planish::text {

/// Makes control tokens of the channels' markers. llama.cpp's converter calls some of them ordinary added tokens, so
/// that its server sees them, and a message could then spell them.
void mend_channel_markers(Vocabulary& vocabulary);

struct ReplyPart {
  std::string bytes = {};
  bool is_reasoning = false;
};

/// Turns a reply's tokens into the bytes of its text and of its reasoning. Control tokens give no bytes.
///
/// | Format | Reasoning | Text |
/// |---|---|---|
/// | Harmony | `<|channel|>analysis<|message|>` to `<|end|>` | Messages on other channels, and calls of tools |
/// | Named channels | `<|channel>thought`, a line feed, and on to `<channel|>` | The rest |
/// | Tags | `[THINK]` to `[/THINK]`, and `<think>` to `</think>` | The rest |
class ChannelReader {
 public:
  /// For a plain text, all of which is the reply's text. With `starts_text`, the space that a tokenizer puts before a
  /// text is left out. The tokenizer must outlive this object.
  ChannelReader(const Tokenizer& tokenizer, bool starts_text) : tokenizer_(&tokenizer), starts_text_(starts_text) {}
  /// For the reply to a chat. A template may end inside a header or a thought, so `prompt` is read first.
  static ChannelReader after_chat(const Tokenizer& tokenizer, std::span<const Token> prompt);

  ReplyPart add(Token token);
  /// Gives what was held back. If the model itself ended a reply inside a header, it wrote its answer there.
  ReplyPart finish(bool has_ended);

 private:
  enum class Section : std::uint8_t { text, reasoning, header, channel_name };

  void enter(Section section);
  ReplyPart follow_marker(std::string_view spelling);
  ReplyPart close_header();
  ReplyPart part_of(std::string bytes);

  const Tokenizer* tokenizer_;
  bool starts_text_;
  bool is_chat_ = false;
  Section section_ = Section::text;
  std::string header_;
  /// A new message follows an earlier one on its channel after a blank line.
  bool starts_message_ = false;
  bool has_text_ = false;
  bool has_reasoning_ = false;
};

}  // namespace planish::text
