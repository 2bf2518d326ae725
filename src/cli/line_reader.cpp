#include "cli/line_reader.h"

#include <histedit.h>
#include <termios.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <clocale>
#include <csignal>
#include <cstring>
#include <iostream>

#include "base/error.h"

namespace planish::cli {
namespace {

/// The signals that end or stop the program, after which the shell needs its terminal back.
constexpr std::array kLeavingSignals{SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGPIPE, SIGTSTP};

termios& original_terminal() {
  static termios modes;
  return modes;
}

/// A signal handler: restores the terminal's settings, lets the signal act, and if it only stopped us, sets ours again.
void leave_terminal(int signal) {
  const int error = errno;
  termios ours{};
  tcgetattr(STDIN_FILENO, &ours);
  tcsetattr(STDIN_FILENO, TCSANOW, &original_terminal());
  struct sigaction usual{};
  struct sigaction own{};
  usual.sa_handler = SIG_DFL;
  sigaction(signal, &usual, &own);
  sigset_t only{};
  sigemptyset(&only);
  sigaddset(&only, signal);
  pthread_sigmask(SIG_UNBLOCK, &only, nullptr);
  raise(signal);
  sigaction(signal, &own, nullptr);
  tcsetattr(STDIN_FILENO, TCSANOW, &ours);
  errno = error;
}

/// Replaces the handler `from` by `to` for each of kLeavingSignals. A signal that is ignored stays ignored.
void change_handlers(void (*from)(int), void (*to)(int)) {
  for (const int signal : kLeavingSignals) {
    struct sigaction action{};
    sigaction(signal, nullptr, &action);
    if (action.sa_handler != from) continue;
    action.sa_handler = to;
    action.sa_flags = SA_RESTART;
    sigaction(signal, &action, nullptr);
  }
}

const char* chat_prompt_text(EditLine* /*line*/) { return "> "; }

}  // namespace

class LineReader::Editor {
 public:
  Editor() {
    // In any other locale, libedit drops the bytes that it cannot decode.
    if (!std::setlocale(LC_CTYPE, "C.UTF-8")) throw UserError("chat needs the locale C.UTF-8 on a terminal");
    // Typing is shown on the terminal itself, wherever the replies and errors go.
    const char* name = ttyname(STDIN_FILENO);
    screen_.reset(isatty(STDERR_FILENO) != 0 || !name ? fdopen(dup(STDERR_FILENO), "w") : std::fopen(name, "we"));
    if (!screen_ || tcgetattr(STDIN_FILENO, &original_terminal()) != 0)
      throw UserError("cannot use the terminal: {}", std::strerror(errno));
    change_handlers(SIG_DFL, leave_terminal);
    line_.reset(el_init("planish", stdin, screen_.get(), stderr));
    if (!line_ || !history_) throw std::bad_alloc();
    constexpr int kRecalledLines = 1000;
    HistEvent event;
    history(history_.get(), &event, H_SETSIZE, kRecalledLines);
    el_set(line_.get(), EL_HIST, history, history_.get());
    el_set(line_.get(), EL_EDITOR, "emacs");
    el_set(line_.get(), EL_PROMPT, chat_prompt_text);
    el_set(line_.get(), EL_BIND, "^I", "ed-insert", nullptr);
    // A Ctrl-D that was typed before the terminal's own editing was turned off arrives as a zero byte.
    el_set(line_.get(), EL_BIND, "^@", "em-delete-or-list", nullptr);
    el_set(line_.get(), EL_SETTY, "-x", "-icanon", "-echo", nullptr);
  }
  Editor(const Editor&) = delete;
  Editor& operator=(const Editor&) = delete;
  ~Editor() {
    line_.reset();
    tcsetattr(STDIN_FILENO, TCSANOW, &original_terminal());
    change_handlers(leave_terminal, SIG_DFL);
  }

  std::optional<std::string> read() {
    int count = 0;
    el_resize(line_.get());
    const char* text = el_gets(line_.get(), &count);
    if (!text || count <= 0) {
      std::fputc('\n', screen_.get());
      return std::nullopt;
    }
    std::string line(text);
    if (line.ends_with('\n')) line.pop_back();
    HistEvent event;
    if (!line.empty()) history(history_.get(), &event, H_ENTER, line.c_str());
    return line;
  }

 private:
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> screen_{nullptr, std::fclose};
  std::unique_ptr<History, void (*)(History*)> history_{history_init(), history_end};
  std::unique_ptr<EditLine, void (*)(EditLine*)> line_{nullptr, el_end};
};

LineReader::LineReader() : editor_(isatty(STDIN_FILENO) != 0 ? std::make_unique<Editor>() : nullptr) {}

LineReader::~LineReader() = default;

std::optional<std::string> LineReader::read() {
  if (editor_) return editor_->read();
  std::string line;
  if (!std::getline(std::cin, line)) return std::nullopt;
  if (line.ends_with('\r')) line.pop_back();
  return line;
}

}  // namespace planish::cli
