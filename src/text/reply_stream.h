#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace planish::text {

/// Turns the bytes of tokens into text that can be shown at once. It holds back what may be the start of a character
/// or of a stop string, and gives U+FFFD for bytes that are no character.
class ReplyStream {
 public:
  /// Throws UserError for an empty stop string.
  explicit ReplyStream(std::vector<std::string> stops = {});

  /// Both return the text that can now be shown.
  std::string add(std::string_view bytes);
  std::string finish();

  /// True once a stop string has come. Neither the stop string nor what follows is returned.
  bool has_stopped() const { return has_stopped_; }

 private:
  std::string release(bool is_last);

  std::vector<std::string> stops_;
  std::string bytes_;
  std::string held_;
  bool has_stopped_ = false;
};

}  // namespace planish::text
