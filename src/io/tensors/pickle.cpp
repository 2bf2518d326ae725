#include "io/tensors/pickle.h"

#include <charconv>
#include <unordered_map>

#include "io/read_limits.h"

namespace planish::io {
namespace {

using Value = Pickle::Value;
using Kind = Value::Kind;

// The stack machine that Python's `pickletools` documents. The comments give its names for the opcodes.
class Machine {
 public:
  Machine(Cursor& cursor, std::deque<Value>& values)
      : cursor_(cursor), values_(values), place_(cursor.source().place()), start_(cursor.position()) {}

  const Value* run() {
    while (true) {
      const auto opcode = cursor_.read<std::uint8_t>();
      if (opcode == '.') return pop();
      if (!push_constant(opcode) && !build_container(opcode) && !build_object(opcode) && !keep_books(opcode)) {
        refuse(fmt::format("unknown opcode {:#04x}", opcode));
      }
    }
  }

 private:
  bool push_constant(std::uint8_t opcode) {
    switch (opcode) {
      case 'N': push(Kind::none); break;
      case 0x88: push(Kind::boolean).integer = 1; break;
      case 0x89: push(Kind::boolean); break;
      case 'K': push(Kind::integer).integer = cursor_.read<std::uint8_t>(); break;
      case 'M': push(Kind::integer).integer = cursor_.read<std::uint16_t>(); break;
      case 'J': push(Kind::integer).integer = cursor_.read<std::int32_t>(); break;
      case 0x8a: push_long(counted<std::uint8_t>()); break;
      case 0x8b: push_long(counted<std::uint32_t>()); break;
      case 'I':
      case 'L': push_decimal(line()); break;
      case 'G': push(Kind::real).real = byte_swapped(cursor_.read<double>()); break;
      case 'F': push(Kind::real).real = number<double>(line()); break;
      case 'U':
      case 0x8c: push(Kind::string).text = counted<std::uint8_t>(); break;
      case 'T':
      case 'X': push(Kind::string).text = counted<std::uint32_t>(); break;
      case 0x8d: push(Kind::string).text = counted<std::uint64_t>(); break;
      case 'C': push(Kind::opaque).text = counted<std::uint8_t>(); break;
      case 'B': push(Kind::opaque).text = counted<std::uint32_t>(); break;
      case 0x8e:
      case 0x96: push(Kind::opaque).text = counted<std::uint64_t>(); break;
      case 'S':
      case 'V':
      case 'P': throw FormatError(Cause::unsupported, place_, "pickle protocol 0, which PyTorch cannot load either");
      default: return false;
    }
    return true;
  }

  bool build_container(std::uint8_t opcode) {
    switch (opcode) {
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
      default: return false;
    }
    return true;
  }

  bool build_object(std::uint8_t opcode) {
    switch (opcode) {
      case 'c': push_global_from_lines(); break;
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
        push_global_from_lines();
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
      default: return false;
    }
    return true;
  }

  bool keep_books(std::uint8_t opcode) {
    switch (opcode) {
      case 0x80:
        if (const int protocol = cursor_.read<std::uint8_t>(); protocol > 5) {
          throw FormatError(Cause::unknown_version, place_, "unknown version: pickle protocol {}; 5 is the last known",
                            protocol);
        }
        break;
      case 0x95: cursor_.skip(8); break;  // FRAME
      case '(': marks_.push_back(stack_.size()); break;
      case '0': pop(); break;
      case '1': pop_to_mark(); break;
      case '2': stack_.push_back(&top()); break;
      case 'q': remember(cursor_.read<std::uint8_t>()); break;
      case 'r': remember(cursor_.read<std::uint32_t>()); break;
      case 'p': remember(number<std::uint32_t>(line())); break;
      case 0x94: remember(memo_.size()); break;
      case 'h': recall(cursor_.read<std::uint8_t>()); break;
      case 'j': recall(cursor_.read<std::uint32_t>()); break;
      case 'g': recall(number<std::uint32_t>(line())); break;
      default: return false;
    }
    return true;
  }

  [[noreturn]] void refuse(std::string_view why) const {
    throw FormatError(Cause::malformed, place_, "its pickle is damaged at byte {}: {}", cursor_.position() - start_,
                      why);
  }

  template <class Count>
  std::string_view counted() {
    return cursor_.text(cursor_.read<Count>());
  }

  std::string line() {
    std::string text;
    for (char c = cursor_.read<char>(); c != '\n'; c = cursor_.read<char>()) text += c;
    return text;
  }

  template <class T>
  T number(const std::string& text) const {
    T value{};
    if (std::from_chars(text.data(), text.data() + text.size(), value).ec != std::errc()) refuse("expected a number");
    return value;
  }

  Value& push(Kind kind) {
    stack_.push_back(&values_.emplace_back());
    values_.back().kind = kind;
    return values_.back();
  }

  void push_long(std::string_view bytes) {
    if (bytes.size() > 8) {
      push(Kind::opaque);
      return;
    }
    std::int64_t value = !bytes.empty() && (bytes.back() & 0x80) != 0 ? -1 : 0;
    std::ranges::copy(bytes, reinterpret_cast<char*>(&value));
    push(Kind::integer).integer = value;
  }

  void push_decimal(const std::string& text) {
    Value& value = push(text == "00" || text == "01" ? Kind::boolean : Kind::integer);
    if (std::from_chars(text.data(), text.data() + text.size(), value.integer).ec != std::errc())
      value.kind = Kind::opaque;
  }

  void push_global_from_lines() {
    const std::string module = line();
    push(Kind::global).text = module + "." + line();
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

  void remember(std::uint64_t key) { memo_[key] = &top(); }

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
  std::uint64_t copied_ = 0;
  std::vector<Value*> stack_;
  std::vector<std::size_t> marks_;
  std::unordered_map<std::uint64_t, Value*> memo_;
};

}  // namespace

Pickle::Pickle(Cursor& cursor) {
  const std::uint64_t start = cursor.position();
  check_limits(cursor);
  root_ = Machine(cursor, values_).run();
  byte_count_ = cursor.position() - start;
}

}  // namespace planish::io
