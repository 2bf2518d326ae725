#include "text/reply_stream.h"

#include <algorithm>

#include "base/error.h"
#include "text/unicode.h"

namespace planish::text {
namespace {

/// True if `bytes` is the start of a character, which more bytes could complete.
bool is_unfinished(std::string_view bytes) {
  // Some lead bytes need a low second byte and some a high one. Later bytes may be any continuation byte.
  return std::ranges::any_of(std::string_view("\x80\xbf"), [&](char filler) {
    return character_length(std::string(bytes.substr(0, 4)).append(3, filler)) > bytes.size();
  });
}

}  // namespace

ReplyStream::ReplyStream(std::vector<std::string> stops) : stops_(std::move(stops)) {
  for (const std::string& stop : stops_) {
    if (character_length(stop) == 0) throw UserError("a stop string is empty or not UTF-8");
  }
}

std::string ReplyStream::add(std::string_view bytes) {
  bytes_ += bytes;
  return release(false);
}

std::string ReplyStream::finish() { return release(true); }

std::string ReplyStream::release(bool is_last) {
  if (has_stopped_) return {};
  std::string_view rest = bytes_;
  while (!rest.empty() && (is_last || !is_unfinished(rest))) {
    std::size_t length = character_length(rest);
    held_ += length > 0 ? rest.substr(0, length) : "\ufffd";
    // A character that was cut short gives one U+FFFD, however many of its bytes came.
    if (length == 0) {
      for (length = 1; length < rest.size() && is_unfinished(rest.substr(0, length + 1));) ++length;
    }
    rest.remove_prefix(length);
  }
  bytes_ = rest;

  std::size_t certain = held_.size();
  for (const std::string& stop : stops_) certain = std::min(certain, held_.find(stop));
  has_stopped_ = certain < held_.size();
  for (std::size_t at = 0; !has_stopped_ && !is_last && at < certain; ++at) {
    const auto may_start = [&](const std::string& stop) {
      return stop.starts_with(std::string_view(held_).substr(at));
    };
    if (std::ranges::any_of(stops_, may_start)) certain = at;
  }
  std::string released = held_.substr(0, certain);
  held_.erase(0, certain);
  return released;
}

}  // namespace planish::text
