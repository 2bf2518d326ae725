#include "text/jinja/budget.h"

#include "base/error.h"

namespace planish::text::jinja {
namespace {

struct Account {
  bool is_open = false;
  std::int64_t most_steps = 0;
  std::int64_t most_bytes = 0;
  std::size_t longest_list = kLongestList;
  std::int64_t steps = 0;
  std::int64_t bytes = 0;
  int levels = 0;
};

Account& account() {
  thread_local Account current;
  return current;
}

void check_length(std::size_t bytes) {
  if (bytes > kLongestText) throw UserError("a string is longer than {} bytes", kLongestText);
}

}  // namespace

Budget::Budget(std::int64_t steps, std::size_t characters) {
  constexpr std::size_t kMostCharacters = 1 << 20;
  constexpr std::int64_t kStepsEach = 64;
  constexpr std::int64_t kBytesEach = 256;
  const auto count = static_cast<std::int64_t>(std::min(characters, kMostCharacters));
  account() = {.is_open = true,
               .most_steps = steps + kStepsEach * count,
               .most_bytes = kMostHeldBytes + kBytesEach * count,
               .longest_list = std::max<std::size_t>(kLongestList, count)};
}
Budget::~Budget() { account() = {}; }

std::size_t longest_list() { return account().longest_list; }

void spend(std::size_t steps) {
  Account& used = account();
  used.steps += static_cast<std::int64_t>(steps);
  if (used.is_open && used.steps > used.most_steps)
    throw UserError("rendering takes more than {} steps", used.most_steps);
}

void hold_bytes(std::size_t bytes) {
  spend_on(bytes);
  Account& used = account();
  used.bytes += static_cast<std::int64_t>(bytes);
  if (used.is_open && used.bytes > used.most_bytes)
    throw UserError("rendering takes more than {} bytes of memory", used.most_bytes);
}

void release_bytes(std::size_t bytes) noexcept { account().bytes -= static_cast<std::int64_t>(bytes); }

Level::Level() {
  constexpr int kMostLevels = 1000;
  spend(1);
  if (++account().levels > kMostLevels) throw UserError("evaluation goes more than {} levels deep", kMostLevels);
}

Level::~Level() { --account().levels; }

BudgetedText::BudgetedText(std::string text) : text_(std::move(text)) {
  check_length(text_.size());
  hold_bytes(text_.size());
}

BudgetedText& BudgetedText::operator+=(std::string_view more) {
  check_length(text_.size() + more.size());
  hold_bytes(more.size());
  text_ += more;
  return *this;
}

}  // namespace planish::text::jinja
