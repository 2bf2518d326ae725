#include "text/channels.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/text.h"
#include "text/unicode.h"

namespace planish::text {
namespace {

constexpr std::string_view kStartMarker = "<|start|>";
constexpr std::string_view kChannelMarker = "<|channel|>";
constexpr std::string_view kMessageMarker = "<|message|>";
constexpr std::string_view kNamedChannelOpener = "<|channel>";
constexpr std::string_view kNamedChannelCloser = "<channel|>";

}  // namespace

void mend_channel_markers(Vocabulary& vocabulary) {
  constexpr auto kMarkers = std::to_array<std::string_view>(
      {kStartMarker, kChannelMarker, kMessageMarker, "<|constrain|>", kNamedChannelOpener, kNamedChannelCloser,
       "<|tool_call>", "<tool_call|>", "<tool_response|>", "<|\"|>"});
  for (Token token = 0; token < vocabulary.size(); ++token) {
    if (vocabulary.kinds[token] == TokenKind::user_defined &&
        std::ranges::count(kMarkers, vocabulary.spellings[token]) > 0)
      vocabulary.kinds[token] = TokenKind::control;
  }
}

ChannelReader ChannelReader::after_chat(const Tokenizer& tokenizer, std::span<const Token> prompt) {
  ChannelReader reader(tokenizer, false);
  reader.is_chat_ = true;
  for (const Token token : prompt) {
    // A thought does not outlast its turn, even if a template leaves it open.
    if (tokenizer.ends_reply(token)) reader.enter(Section::text);
    reader.add(token);
  }
  // Other formats use "<|start|>" too, without Harmony's channels.
  if (reader.section_ == Section::header && tokenizer.vocabulary().find(kMessageMarker) == kNoToken)
    reader.enter(Section::text);
  reader.starts_text_ = true;
  reader.has_text_ = reader.has_reasoning_ = false;
  if (reader.header_ == "assistant") reader.header_.clear();
  return reader;
}

ReplyPart ChannelReader::add(Token token) {
  if (tokenizer_->is_control(token))
    return is_chat_ ? follow_marker(tokenizer_->vocabulary().spellings[token]) : ReplyPart();
  std::string bytes = std::exchange(starts_text_, false) ? tokenizer_->decode({&token, 1}) : tokenizer_->piece(token);
  if (section_ == Section::header) {
    header_ += bytes;
    return {};
  }
  if (section_ == Section::channel_name) {
    const std::size_t end = bytes.find('\n');
    if (end == std::string::npos) return {};
    enter(Section::reasoning);
    bytes.erase(0, end + 1);
  }
  return part_of(std::move(bytes));
}

ReplyPart ChannelReader::finish(bool has_ended) {
  if (section_ != Section::header || !has_ended || has_text_) return {};
  section_ = Section::text;
  return part_of(std::string(strip_left(header_)));
}

void ChannelReader::enter(Section section) {
  section_ = section;
  header_.clear();
  starts_message_ = true;
}

ReplyPart ChannelReader::follow_marker(std::string_view spelling) {
  if (section_ == Section::header && spelling == kMessageMarker) return close_header();
  if (section_ == Section::header && spelling != kStartMarker) {
    header_ += ' ';
  } else if (spelling == kStartMarker || spelling == kChannelMarker) {
    enter(Section::header);
  } else if (spelling == kNamedChannelOpener) {
    enter(Section::channel_name);
  } else if (spelling == "[THINK]" || spelling == "<think>") {
    enter(Section::reasoning);
  } else if (spelling == kNamedChannelCloser || spelling == "[/THINK]" || spelling == "</think>") {
    enter(Section::text);
  }
  return {};
}

ReplyPart ChannelReader::close_header() {
  const std::vector<std::string> words = split(header_, ' ');
  const auto recipient = std::ranges::find_if(words, [](const std::string& word) { return word.starts_with("to="); });
  const bool is_call = recipient != words.end() && *recipient != "to=user";
  enter(!is_call && std::ranges::count(words, "analysis") > 0 ? Section::reasoning : Section::text);
  // A call's arguments would mean nothing without the name of its tool.
  return is_call ? part_of(*recipient + " ") : ReplyPart();
}

ReplyPart ChannelReader::part_of(std::string bytes) {
  const bool is_reasoning = section_ == Section::reasoning;
  if (bytes.empty()) return {};
  const bool follows_another = std::exchange(is_reasoning ? has_reasoning_ : has_text_, true);
  if (std::exchange(starts_message_, false) && follows_another) bytes.insert(0, "\n\n");
  return {std::move(bytes), is_reasoning};
}

}  // namespace planish::text
