// The values at which operators go wrong, as tables with a column for each operand.
#include <array>
#include <charconv>
#include <functional>
#include <map>
#include <utility>

#include "base/error.h"
#include "base/text.h"
#include "tosa/generate.h"
#include "tosa/random.h"

namespace planish::tosa {
namespace {

using Engine = std::mt19937;
/// Gives an element's bits.
using Cell = std::function<std::int64_t(Engine&)>;

/// Rows end with a semicolon. `a:b` is drawn from that range, and `~` negates what follows.
struct Table {
  std::string_view names;  ///< Of operators or test sets.
  std::string_view rows;
};

constexpr std::string_view kUsualFloats = "0;~0;Inf;~Inf;Least;~Least;Max;~Max;Sub;~Sub;1;~1;NaN";
constexpr auto kFloatTables = std::to_array<Table>({
    {"EQUAL GREATER GREATER_EQUAL",
     "Inf Inf;~Inf ~Inf;Inf ~Inf;~Inf Inf;~0 0;0 ~0;NaN 1:Max;1:Max NaN;NaN Inf;Inf NaN;NaN ~Inf;~Inf NaN;NaN NaN"},
    {"ADD",
     "Ulp:Max Max;~Max ~Ulp:Max;Max Ulp;~Ulp ~Max;Inf ~Inf;Inf Inf;~Inf ~Inf;Inf 1:Max;1:Max ~Inf;NaN 1:Max;1:Max NaN"},
    {"SUB",
     "Max ~Ulp:Max;~Max Ulp:Max;Max ~Ulp;~Ulp Max;Inf Inf;~Inf ~Inf;Inf ~Inf;~Inf Inf;Inf 1:Max;~Inf 1:Max;1:Max Inf;"
     "1:Max ~Inf;NaN 1:Max;1:Max NaN"},
    {"MUL",
     "Max 2:Max;~Max ~2:Max;~Max 2:10;Max ~2:10;Inf 0;~Inf 0;Inf ~0;~Inf ~0;Inf Inf;~Inf ~Inf;Inf ~Inf;~Inf Inf;"
     "NaN 1:Max;1:Max NaN"},
    {"POW",
     "Least:Max 2.71828;Least:Max ~2.71828;Least:Max 1.41421;Least:Max ~1.41421;Max 2:Max;Max Odd;Max Even;0 1;0 2;"
     "0 Max;10 0;Max 0"},
    {"MAXIMUM MINIMUM", "0 ~0;Inf ~Inf;Least ~Least;Max ~Max;1:Max NaN;NaN ~1:Max"},
    {"CONV2D CONV3D DEPTHWISE_CONV2D TRANSPOSE_CONV2D AVG_POOL2D MATMUL REDUCE_SUM REDUCE_PRODUCT",
     "0 ~0 0;Inf ~Inf 1;NaN 1 1;Least Least 0;1 Least Least"},
});
constexpr auto kFloatSets = std::to_array<Table>({
    {"CAST_FP_TO_INT",
     "0;~0;0.5;~0.5;1.5;~1.5;Inf;~Inf;Least;~Least;Max;~Max;Over8;Over16;Over32;~Beyond8;~Beyond16;~Beyond32"},
});

constexpr std::string_view kUsualIntegers = "0;lo;hi;~hi;1;~1;lo:hi";
constexpr auto kIntegerTables = std::to_array<Table>({
    {"EQUAL GREATER GREATER_EQUAL BITWISE_AND BITWISE_OR BITWISE_XOR MAXIMUM MINIMUM",
     "hi 0;0 hi;lo 0;0 lo;0 lo:hi;lo:hi 0;hi lo:hi;lo:hi hi;lo lo:hi;lo:hi lo;0 0"},
    {"LOGICAL_LEFT_SHIFT LOGICAL_RIGHT_SHIFT ARITHMETIC_RIGHT_SHIFT",
     "hi 0:shift;hi 0;hi shift;0 0:shift;0 0;0 shift;lo 0:shift;lo 0;lo shift;lo:hi 0;lo:hi shift"},
    {"MUL",
     "hi 0;hi 1;hi ~1;lo 0;lo 1;0 hi;0 lo;0 lo:hi;1 hi;1 lo;1 lo:hi;~1 hi;~1 0:hi;~1 ~0:hi;lo:hi 0;lo:hi 1;0:hi ~1;"
     "~0:hi ~1"},
    {"ADD", "hi lo;hi ~hi;~hi hi;hi 0;hi lo:0;lo hi;lo 0;lo 0:hi;0 hi;0 lo;lo:0 hi;0:hi lo"},
    {"SUB", "hi hi;hi 0;hi 0:hi;0 hi;~1 lo;0:hi hi;lo:0 lo;lo lo;lo 0;lo ~1;lo lo:0"},
    {"INTDIV", "0 hi;0 lo;0 lo:hi;hi 1;hi 1:hi;hi ~1:hi;lo 1:hi;lo 1;~hi ~1:hi;lo:hi hi;lo:hi lo"},
    {"ABS NEGATE", "0;hi;~hi;1;~1;mirror:hi"},
    {"RESCALE", "~2 0 2 0 0;~2 hi 2 0 0;1 0 2 0 0;1 hi 2 0 0;lo 0 62 0 0;lo hi 62 0 0;hi 0 62 0 0;hi hi 62 0 0"},
});
constexpr auto kIntegerSets = std::to_array<Table>({
    {"ALL_MAX_VALUES", "hi"},
    {"ALL_LOWEST_VALUES", "lo"},
    {"ALL_ZEROES", "0"},
    {"ALL_SMALL_VALUES", "small:2"},
    {"FIRST_MAX_THEN_ZEROES", "hi;0"},
    {"FIRST_LOWEST_THEN_ZEROES", "lo;0"},
    {"FIRST_MAX_THEN_MINUS_ONES", "hi;~1"},
    {"FIRST_LOWEST_THEN_PLUS_ONES", "lo;1"},
});

const Table* find_table(std::span<const Table> tables, const std::string& name) {
  for (const Table& table : tables) {
    if (std::ranges::count(split(table.names, ' '), name) > 0) return &table;
  }
  return nullptr;
}

double float_named(const TosaType& type, const std::string& name) {
  const bool is_finest = type.dtype == ElementType::f8e4m3;
  std::map<std::string, double> values{{"Max", type.largest},
                                       {"Least", type.least_normal},
                                       {"NaN", NAN},
                                       {"Inf", is_finest ? 0 : INFINITY},
                                       {"Sub", type.is_fp8() ? std::ldexp(type.least_normal, -type.fraction_bits) : 0},
                                       {"Ulp", is_finest ? 0 : (type.largest > 65504 ? 0x1p104 : 0x1p-8)}};
  for (const int bits : {8, 16, 32}) {
    const double power = std::ldexp(1, bits);
    values[fmt::format("Over{}", bits)] = type.largest >= power - 2 ? 2 * type.narrow(power / 2 - 1) : type.largest;
    values[fmt::format("Beyond{}", bits)] = std::min(power, type.largest);
  }
  double number = 0;
  std::from_chars(name.data(), name.data() + name.size(), number);
  return type.narrow(values.contains(name) ? values[name] : number);
}

Cell float_cell(const TosaType& type, const std::vector<std::string>& ends, bool negates) {
  const std::uint32_t sign = negates ? 1U << (type.bits - 1) : 0;
  const auto bits = [&type, sign](double value) { return type.encode(static_cast<float>(value)) ^ sign; };
  const auto draw = [&type](Engine& engine, double low, double high) {
    return type.narrow(unit_double(engine) * (high - low) + low);
  };
  if (ends[0] == "Even")
    return [=](Engine& engine) { return bits(2 * std::round(std::round(draw(engine, 2, 10)) / 2)); };
  if (ends[0] == "Odd") {
    return [=, &type](Engine& engine) {
      const double odd = type.narrow(2 * std::round(std::round(draw(engine, 1, type.narrow(9))) / 2) + 1);
      return bits(std::fmod(odd, 2) == 1 ? odd : 3);
    };
  }
  const double low = float_named(type, ends[0]);
  if (ends.size() == 1) return [constant = bits(low)](Engine&) { return constant; };
  return [=, high = float_named(type, ends[1])](Engine& engine) { return bits(draw(engine, low, high)); };
}

std::int64_t integer_named(const TosaType& type, const std::string& name) {
  const bool stays_positive = type.name.starts_with("UINT");
  if (name == "lo") return type.lowest;
  if (name == "hi") return type.highest;
  if (name == "shift") return 8 * size_of(type.dtype) - 1;
  if (name == "small") return stays_positive ? 0 : -2;
  if (name == "mirror") return stays_positive ? 0 : -static_cast<std::int64_t>(static_cast<float>(type.highest));
  return std::stoi(name);
}

Cell integer_cell(const TosaType& type, const std::vector<std::string>& ends, bool negates) {
  const std::int64_t sign = negates ? -1 : 1;
  const std::int64_t low = integer_named(type, ends[0]);
  if (ends.size() == 1)
    return [constant = negates && type.is_unsigned() ? 0 : sign * low](Engine&) { return constant; };
  return [=, high = integer_named(type, ends[1])](Engine& engine) { return sign * draw_integer(engine, low, high); };
}

std::vector<Cell> column_of(const Request& request, const Config& set) {
  const TosaType& type = request.type;
  const std::array<std::span<const Table>, 2> sets{kIntegerSets, kFloatSets};
  const std::string set_name = set ? set.text() : "DEFAULT";
  if (find_table(sets[!type.is_float()], set_name)) set.refuse(fmt::format("a set for {}", type.name));
  const Table* named = find_table(sets[type.is_float()], set_name);
  const Table* of_operator =
      find_table(type.is_float() ? std::span<const Table>(kFloatTables) : kIntegerTables, request.entry["op"].text());
  const Table* table = named ? named : of_operator;
  const std::string_view usual = type.is_float() ? kUsualFloats : kUsualIntegers;
  std::vector<Cell> cells;
  for (const std::string& row : split(table ? table->rows : usual, ';')) {
    const std::vector<std::string> columns = split(row, ' ');
    const std::string& cell =
        columns[of_operator && !named ? request.entry["input_pos"].integer(0, std::ssize(columns) - 1) : 0];
    const bool negates = cell[0] == '~';
    cells.push_back(
        (type.is_float() ? float_cell : integer_cell)(type, split(cell.substr(negates ? 1 : 0), ':'), negates));
  }
  return cells;
}

}  // namespace

void generate_special(const Request& request, std::byte* data) {
  if (request.type.name == "SHAPE") request.entry["data_type"].refuse("any other type for SPECIAL");
  const Config info = request.entry.either("special_info", "fp_special_info");
  const Config set = info["special_test_set"];
  const std::vector<Cell> cells = column_of(request, set);
  if (request.count == 0) return;
  const auto start = static_cast<std::int64_t>(info["start_idx"] ? info["start_idx"].bits() % 256 : 0) % request.count;
  Engine engine(static_cast<std::uint32_t>(info["rng_seed"] ? info["rng_seed"].bits() : 0));
  if (set && set.text().starts_with("FIRST_") && find_table(kIntegerSets, set.text())) {
    fill(request, data, [&](std::int64_t t) { return cells[t == start ? 0 : 1](engine); });
    return;
  }
  std::size_t row = start % cells.size();
  fill(request, data,
       [&](std::int64_t) { return cells[std::exchange(row, row + 1 == cells.size() ? 0 : row + 1)](engine); });
}

}  // namespace planish::tosa
