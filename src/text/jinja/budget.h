// Templates come with models, so none may take unbounded time, memory or stack. Whatever grows or loops is charged
// here, and throws UserError once the rendering on this thread has used up its share.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

namespace planish::text::jinja {

inline constexpr std::size_t kLongestSource = 250'000;
inline constexpr std::size_t kLongestText = 10'000'000;
inline constexpr std::size_t kLongestList = 250'000;
inline constexpr std::int64_t kMostHeldBytes = 50'000'000;
inline constexpr std::int64_t kMostSteps = 10'000'000;
inline constexpr int kDeepest = 200;

/// The limits for the rendering on this thread, while this object lives. Without a Budget, nothing is refused.
class Budget {
 public:
  /// `characters` is the length of a text that the template may iterate over. Every limit grows with it.
  Budget(std::int64_t steps, std::size_t characters);
  Budget(const Budget&) = delete;
  Budget& operator=(const Budget&) = delete;
  ~Budget();
};

std::size_t longest_list();

/// A step is about the work of one small allocation.
void spend(std::size_t steps);
/// Charges for copying, comparing or searching so many bytes.
inline void spend_on(std::size_t bytes) { spend(1 + bytes / 32); }

void hold_bytes(std::size_t bytes);
void release_bytes(std::size_t bytes) noexcept;

/// Counts one level of recursion against the limit, while this object lives.
class Level {
 public:
  Level();
  Level(const Level&) = delete;
  Level& operator=(const Level&) = delete;
  ~Level();
};

template <class T>
struct Charged {
  using value_type = T;  // NOLINT(readability-identifier-naming)

  Charged() = default;
  template <class Other>
  Charged(const Charged<Other>& /*other*/) {}
  bool operator==(const Charged&) const = default;

  T* allocate(std::size_t count) {
    hold_bytes(count * sizeof(T));
    return std::allocator<T>().allocate(count);
  }
  void deallocate(T* items, std::size_t count) {
    release_bytes(count * sizeof(T));
    std::allocator<T>().deallocate(items, count);
  }
};

/// A string whose memory counts against the budget, and which is never longer than kLongestText.
class BudgetedText {
 public:
  explicit BudgetedText(std::string text = {});
  BudgetedText(const BudgetedText&) = delete;
  BudgetedText& operator=(const BudgetedText&) = delete;
  ~BudgetedText() { release_bytes(text_.size()); }

  BudgetedText& operator+=(std::string_view more);
  const std::string& str() const { return text_; }

 private:
  std::string text_;
};

}  // namespace planish::text::jinja
