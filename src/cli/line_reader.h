#pragma once

#include <memory>
#include <optional>
#include <string>

namespace planish::cli {

/// Reads lines of any length from standard input. On a terminal it prompts, and lines can be edited and recalled.
/// The terminal's own line editing drops all past 4,096 bytes, so that is off for as long as this lives: text may be
/// pasted at any moment. Only one may live at a time.
class LineReader {
 public:
  LineReader();
  LineReader(const LineReader&) = delete;
  LineReader& operator=(const LineReader&) = delete;
  ~LineReader();

  bool is_terminal() const { return editor_ != nullptr; }
  /// The next line, without its line ending, or nothing at the end of the input.
  std::optional<std::string> read();

 private:
  class Editor;
  std::unique_ptr<Editor> editor_;
};

}  // namespace planish::cli
