#include "io/read_limits.h"
#include "io/tensors/pickle.h"

namespace planish::io {
namespace {

/// The operand that follows an opcode, and how many values running the opcode keeps.
struct Opcode {
  std::string_view codes;
  int bytes = 0;  ///< Of its operand, or of that operand's length.
  bool is_length = false;
  int lines = 0;
  int values = 1;  ///< 0 for opcodes that write the memo, which is counted separately.
};

constexpr auto kOpcodes = std::to_array<Opcode>({
    {"N\x88\x89)]\x8f}\x85\x86\x87tl\x91\x90\x93R\x81\x92Q(012aesudb"},
    {"Kh\x80", 1},
    {"M", 2},
    {"Jj", 4},
    {"G\x95", 8},
    {"UC\x8a\x8c", 1, true},
    {"TXB\x8b", 4, true},
    {"\x8d\x8e\x96", 8, true},
    {.codes = "ILFg", .lines = 1},
    {.codes = "c", .lines = 2},
    {.codes = "i", .lines = 2, .values = 3},
    {.codes = "o", .values = 2},
    {.codes = "\x94", .values = 0},
    {.codes = "q", .bytes = 1, .values = 0},
    {.codes = "r", .bytes = 4, .values = 0},
    {.codes = "p", .lines = 1, .values = 0},
});

constexpr auto kOpcodeByByte = [] {
  std::array<const Opcode*, 256> table{};
  for (const Opcode& opcode : kOpcodes) {
    for (const char code : opcode.codes) table[static_cast<std::uint8_t>(code)] = &opcode;
  }
  return table;
}();

}  // namespace

void Pickle::check_limits(Cursor cursor) {
  const Place place = cursor.source().place();
  const std::uint64_t start = cursor.position();
  std::uint64_t values = 0;
  std::uint64_t remembered = 0;
  // The loop ends at STOP, and at any opcode that the pickle machine will refuse.
  while (const Opcode* opcode = kOpcodeByByte[cursor.read<std::uint8_t>()]) {
    kValueCount.check(opcode->values == 0 ? ++remembered : values += opcode->values, place);
    std::uint64_t operand = 0;
    std::ranges::copy(cursor.text(opcode->bytes), reinterpret_cast<char*>(&operand));
    const std::uint64_t length = opcode->is_length ? operand : 0;
    kHeaderBytes.check(length, place);
    kHeaderBytes.check(cursor.position() - start + length, place);
    cursor.text(length);
    for (int line = 0; line < opcode->lines; ++line) {
      for (std::uint64_t size = 1; cursor.read<char>() != '\n'; ++size) kNameBytes.check(size, place);
    }
  }
}

}  // namespace planish::io
