#include "cli/inspect_tensors.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/text.h"
#include "io/tensors/json_text.h"

namespace planish::cli {
namespace {

using io::escape_invalid_utf8;
using Row = std::vector<std::string>;

bool starts_character(char byte) { return (byte & 0xc0) != 0x80; }

std::string preview(const io::MetadataValue& value) {
  constexpr std::size_t kWidth = 72;
  // An item takes at least three columns, so a list that is shortened here is too wide, and gets its ellipsis below.
  std::string text = one_line(value.to_json(kWidth / 3 + 1));
  if (text.size() <= kWidth) return text;
  std::size_t end = kWidth - 3;
  while (!starts_character(text[end])) --end;
  return text.substr(0, end) + "...";
}

void print_columns(const std::vector<Row>& rows) {
  constexpr std::size_t kWidestColumn = 80;
  const auto width = [](const std::string& cell) -> std::size_t {
    return std::ranges::count_if(cell, starts_character);
  };
  std::vector<std::size_t> widths(rows.front().size());
  for (const Row& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i)
      widths[i] = std::min(std::max(widths[i], width(row[i])), kWidestColumn);
  }
  for (const Row& row : rows) {
    std::string line;
    for (std::size_t i = 0; i + 1 < row.size(); ++i) {
      line.append(row[i]).append(2 + widths[i] - std::min(widths[i], width(row[i])), ' ');
    }
    fmt::print("{}{}\n", line, row.back());
  }
}

std::uint64_t parameter_count(const io::TensorFile& file) {
  std::uint64_t count = 0;
  for (const io::LazyTensor& tensor : file.tensors()) count += element_count(tensor.shape());
  return count;
}

}  // namespace

std::string one_line(std::string_view text) { return join(split(printable(escape_invalid_utf8(text)), '\n'), "\\n"); }

void print_tensor_report(const io::TensorFile& file, const nlohmann::ordered_json& more) {
  using io::json_string;
  nlohmann::ordered_json summary = {{"file", escape_invalid_utf8(file.name)}, {"container", file.container},
                                    {"file_type", file.file_type()},          {"tensor_count", file.tensors().size()},
                                    {"element_count", parameter_count(file)}, {"total_bytes", file.byte_count()}};
  summary.update(more);
  fmt::print("{{\n");
  for (const auto& [key, value] : summary.items()) {
    fmt::print("  \"{}\": {},\n", key, value.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace));
  }
  // The JSON is printed directly, since building a tree for a vocabulary would cost ten times as much as reading it.
  const auto print_lines = [](std::string_view opening, const auto& items, const auto& line, std::string_view closing) {
    fmt::print("  {}", opening);
    for (std::size_t i = 0; i < items.size(); ++i) fmt::print("{}\n    {}", i > 0 ? "," : "", line(items[i]));
    fmt::print("\n  {}\n", closing);
  };
  print_lines(
      R"("metadata": {)", file.metadata,
      [](const auto& entry) { return json_string(entry.first) + ": " + entry.second.to_json(); }, "},");
  print_lines(
      R"("metadata_types": {)", file.metadata,
      [](const auto& entry) { return json_string(entry.first) + ": " + json_string(entry.second.type_name()); }, "},");
  print_lines(
      R"("tensors": [)", file.tensors(),
      [](const io::LazyTensor& tensor) {
        return fmt::format(R"({{"name": {}, "dtype": "{}", "shape": [{}], "bytes": {}}})", json_string(tensor.name()),
                           name_of(tensor.dtype()), join(tensor.shape()), tensor.byte_count());
      },
      "]");
  fmt::print("}}\n");
}

void print_tensor_table(const io::TensorFile& file) {
  print_columns({{"file", one_line(file.name)},
                 {"container", file.container},
                 {"file type", file.file_type()},
                 {"tensors", std::to_string(file.tensors().size())},
                 {"elements", std::to_string(parameter_count(file))},
                 {"total size", human_bytes(file.byte_count())}});
  if (!file.metadata.empty()) {
    std::vector<Row> rows{{"KEY", "TYPE", "VALUE"}};
    for (const auto& [key, value] : file.metadata) rows.push_back({one_line(key), value.type_name(), preview(value)});
    fmt::print("\n");
    print_columns(rows);
  }
  if (!file.tensors().empty()) {
    std::vector<Row> rows{{"TENSOR", "TYPE", "SHAPE", "SIZE"}};
    for (const io::LazyTensor& tensor : file.tensors()) {
      rows.push_back({one_line(tensor.name()), std::string(name_of(tensor.dtype())), "[" + join(tensor.shape()) + "]",
                      human_bytes(tensor.byte_count())});
    }
    fmt::print("\n");
    print_columns(rows);
  }
}

void print_notes(const std::vector<std::string>& notes) {
  for (const std::string& note : notes) fmt::print(stderr, "planish: note: {}\n", one_line(note));
}

}  // namespace planish::cli
