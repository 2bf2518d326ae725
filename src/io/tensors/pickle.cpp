#include "io/tensors/pickle.h"

#include <bit>
#include <charconv>
#include <unordered_map>

#include "io/read_limits.h"

namespace planish::io {
namespace {

using Value = Pickle::Value;
using Kind = Value::Kind;

/// The operand that follows some opcodes, and how many values running one of them keeps.
struct Syntax {
  std::string_view opcodes;
  int bytes = 0;  ///< Of the operand, or of that operand's length.
  bool is_length = false;
  int lines = 0;
  int values = 1;  ///< 0 for opcodes that write the memo, which is counted separately.
};

constexpr auto kSyntaxes = std::to_array<Syntax>({
    {"N\x88\x89)]\x8f}\x85\x86\x87tl\x91\x90\x93R\x81\x92Q(012aesudb"},
    {"Kh\x80", 1},
    {"M", 2},
    {"Jj", 4},
    {"G\x95", 8},
    {"UC\x8a\x8c", 1, true},
    {"TXB\x8b", 4, true},
    {"\x8d\x8e\x96", 8, true},
    {.opcodes = "ILFg", .lines = 1},
    {.opcodes = "c", .lines = 2},
    {.opcodes = "i", .lines = 2, .values = 3},
    {.opcodes = "o", .values = 2},
    {.opcodes = "\x94", .values = 0},
    {.opcodes = "q", .bytes = 1, .values = 0},
    {.opcodes = "r", .bytes = 4, .values = 0},
    {.opcodes = "p", .lines = 1, .values = 0},
});

constexpr auto kSyntaxByOpcode = [] {
  std::array<const Syntax*, 256> table{};
  for (const Syntax& syntax : kSyntaxes) {
    for (const char opcode : syntax.opcodes) table[static_cast<std::uint8_t>(opcode)] = &syntax;
  }
  return table;
}();

// The stack machine that Python's `pickletools` documents. The comments give its names for the opcodes.
class Machine {
 public:
  Machine(Cursor& cursor, std::deque<Value>& values)
      : cursor_(cursor), values_(values), place_(cursor.source().place()), start_(cursor.position()) {}

  /// Reads the pickle without running it, and throws if it is past a limit.
  void check_limits() {
    std::uint64_t values = 0;
    std::uint64_t remembered = 0;
    while (const Syntax* syntax = kSyntaxByOpcode[cursor_.read<std::uint8_t>()]) {
      kValueCount.check(syntax->values == 0 ? ++remembered : values += syntax->values, place_);
      read_operand(*syntax);
    }
  }

  const Value* run() {
    std::uint8_t opcode = 0;
    while (const Syntax* syntax = kSyntaxByOpcode[opcode = cursor_.read<std::uint8_t>()]) {
      read_operand(*syntax);
      execute(opcode);
    }
    if (opcode == 'S' || opcode == 'V' || opcode == 'P')
      throw bad_file(Cause::unsupported, place_, "pickle protocol 0, which PyTorch cannot load either");
    if (opcode != '.') refuse(fmt::format("unknown opcode {:#04x}", opcode));
    return pop();
  }

 private:
  /// Sets `number_` and `text_`. Two lines are a module and a name, and are joined with a dot.
  void read_operand(const Syntax& syntax) {
    number_ = 0;
    std::ranges::copy(cursor_.text(syntax.bytes), reinterpret_cast<char*>(&number_));
    const std::uint64_t length = syntax.is_length ? number_ : 0;
    kHeaderBytes.check(length, place_);
    kHeaderBytes.check(cursor_.position() - start_ + length, place_);
    text_ = cursor_.text(length);
    if (syntax.lines == 0) return;
    lines_ = read_line();
    if (syntax.lines == 2) lines_ += "." + read_line();
    text_ = lines_;
  }

  std::string read_line() {
    std::string line;
    for (char c = cursor_.read<char>(); c != '\n'; c = cursor_.read<char>()) {
      line += c;
      kNameBytes.check(line.size(), place_);
    }
    return line;
  }

  void execute(std::uint8_t opcode) {
    switch (opcode) {
      // Constants.
      case 'N': push(Kind::none); break;
      case 0x88: push(Kind::boolean).integer = 1; break;
      case 0x89: push(Kind::boolean); break;
      case 'K':
      case 'M': push(Kind::integer).integer = static_cast<std::int64_t>(number_); break;
      case 'J': push(Kind::integer).integer = static_cast<std::int32_t>(number_); break;
      case 0x8a:
      case 0x8b: push_long(); break;
      case 'I':
      case 'L': push_decimal(); break;
      case 'G': push(Kind::real).real = std::bit_cast<double>(byte_swapped(number_)); break;
      case 'F': push(Kind::real).real = decimal<double>(); break;
      case 'U':
      case 'T':
      case 'X':
      case 0x8c:
      case 0x8d: push(Kind::string).text = text_; break;
      case 'B':
      case 'C':
      case 0x8e:
      case 0x96: push(Kind::opaque).text = text_; break;

      // Containers.
      case ')':
      case ']':
      case 0x8f: push(Kind::sequence); break;  // EMPTY_TUPLE, EMPTY_LIST, EMPTY_SET
      case '}': push(Kind::dict); break;
      case 0x85:
      case 0x86:
      case 0x87: push_sequence(pop_many(opcode - 0x84)); break;  // TUPLE1 to TUPLE3
      case 't':
      case 'l':
      case 0x91: push_sequence(pop_to_mark()); break;  // TUPLE, LIST, FROZENSET
      case 'a': append_items(pop_many(1)); break;
      case 'e':
      case 0x90: append_items(pop_to_mark()); break;  // APPENDS, ADDITEMS
      case 's': set_items(pop_many(2)); break;
      case 'u': set_items(pop_to_mark()); break;
      case 'd': {
        const std::vector<const Value*> items = pop_to_mark();
        push(Kind::dict);
        set_items(items);
        break;
      }

      // Objects.
      case 'c': push(Kind::global).text = text_; break;
      case 0x93: {  // STACK_GLOBAL
        const std::vector<const Value*> names = pop_many(2);
        kNameBytes.check(names[0]->text.size() + names[1]->text.size(), place_);
        push(Kind::global).text = names[0]->text + "." + names[1]->text;
        // Two bytes can fetch a long string from the memo, so this copy counts as if it had been read.
        kHeaderBytes.check(copied_ += top().text.size(), place_);
        break;
      }
      case 'R': push_object(Kind::call, pop_many(2)); break;
      case 0x81: push_object(Kind::instance, pop_many(2)); break;  // NEWOBJ
      case 0x92: push_object(Kind::instance, pop_many(3)); break;  // NEWOBJ_EX
      case 'i': {                                                  // INST
        push_sequence(pop_to_mark());
        const Value* arguments = pop();
        push(Kind::global).text = text_;
        push_object(Kind::call, {pop(), arguments});
        break;
      }
      case 'o': {  // OBJ
        const std::vector<const Value*> items = pop_to_mark();
        if (items.empty()) refuse("an object has no class");
        push_sequence({items.begin() + 1, items.end()});
        push_object(Kind::call, {items.front(), pop()});
        break;
      }
      case 'b': {  // BUILD
        const Value* state = pop();
        top().state = state;
        break;
      }
      case 'Q': push_object(Kind::persistent, {nullptr, pop()}); break;

      // The protocol, the stack and the memo.
      case 0x80:
        if (number_ <= 5) break;
        throw bad_file(Cause::unknown_version, place_, "unknown version: pickle protocol {}; 5 is the last known",
                       number_);
      case 0x95: break;  // FRAME
      case '(': marks_.push_back(stack_.size()); break;
      case '0': pop(); break;
      case '1': pop_to_mark(); break;
      case '2': stack_.push_back(&top()); break;
      case 'q':
      case 'r': memo_[number_] = &top(); break;
      case 'p': memo_[decimal<std::uint32_t>()] = &top(); break;
      case 0x94: memo_[memo_.size()] = &top(); break;
      case 'h':
      case 'j': recall(number_); break;
      case 'g': recall(decimal<std::uint32_t>()); break;
      default: throw InternalError("the pickle opcode {:#04x} has a syntax but no meaning", opcode);
    }
  }

  [[noreturn]] void refuse(std::string_view why) const {
    throw bad_file(Cause::malformed, place_, "its pickle is damaged at byte {}: {}", cursor_.position() - start_, why);
  }

  template <class T>
  T decimal() const {
    T value{};
    if (std::from_chars(text_.begin(), text_.end(), value).ec != std::errc()) refuse("expected a number");
    return value;
  }

  Value& push(Kind kind) {
    stack_.push_back(&values_.emplace_back());
    values_.back().kind = kind;
    return values_.back();
  }

  void push_long() {
    if (text_.size() > 8) {
      push(Kind::opaque);
      return;
    }
    std::int64_t value = !text_.empty() && (text_.back() & 0x80) != 0 ? -1 : 0;
    std::ranges::copy(text_, reinterpret_cast<char*>(&value));
    push(Kind::integer).integer = value;
  }

  void push_decimal() {
    Value& value = push(text_ == "00" || text_ == "01" ? Kind::boolean : Kind::integer);
    if (std::from_chars(text_.begin(), text_.end(), value.integer).ec != std::errc()) value.kind = Kind::opaque;
  }

  void push_sequence(std::vector<const Value*> items) { push(Kind::sequence).items = std::move(items); }

  void push_object(Kind kind, const std::vector<const Value*>& parts) {
    Value& object = push(kind);
    object.callee = parts[0];
    object.arguments = parts[1];
  }

  void append_items(const std::vector<const Value*>& items) {
    top().items.insert(top().items.end(), items.begin(), items.end());
  }

  void set_items(const std::vector<const Value*>& items) {
    if (items.size() % 2 != 0) refuse("a key has no value");
    for (std::size_t i = 0; i < items.size(); i += 2) top().entries.emplace_back(items[i], items[i + 1]);
  }

  void recall(std::uint64_t key) {
    const auto entry = memo_.find(key);
    if (entry == memo_.end()) refuse("it refers to a value that it has not defined");
    stack_.push_back(entry->second);
  }

  Value& top() {
    if (stack_.empty()) refuse("its stack is empty");
    return *stack_.back();
  }

  const Value* pop() { return pop_many(1).front(); }

  std::vector<const Value*> pop_many(std::size_t count) {
    if (count > stack_.size()) refuse("its stack is empty");
    std::vector<const Value*> items(stack_.end() - static_cast<std::ptrdiff_t>(count), stack_.end());
    stack_.resize(stack_.size() - count);
    return items;
  }

  std::vector<const Value*> pop_to_mark() {
    if (marks_.empty() || marks_.back() > stack_.size()) refuse("a list has no start");
    const std::size_t count = stack_.size() - marks_.back();
    marks_.pop_back();
    return pop_many(count);
  }

  Cursor& cursor_;
  std::deque<Value>& values_;
  Place place_;
  std::uint64_t start_;
  std::uint64_t number_ = 0;
  std::string_view text_;  ///< Valid until the next read.
  std::string lines_;
  std::uint64_t copied_ = 0;
  std::vector<Value*> stack_;
  std::vector<std::size_t> marks_;
  std::unordered_map<std::uint64_t, Value*> memo_;
};

}  // namespace

Pickle::Pickle(Cursor& cursor) {
  const std::uint64_t start = cursor.position();
  Cursor ahead = cursor;
  Machine(ahead, values_).check_limits();
  root_ = Machine(cursor, values_).run();
  byte_count_ = cursor.position() - start;
}

}  // namespace planish::io
