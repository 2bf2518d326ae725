#pragma once

#include <exception>
#include <optional>

#include "io/bytes.h"
#include "io/known_models.h"
#include "io/tensors/metadata.h"

namespace planish::io::ggml {

struct Container {
  enum class Kind : std::uint8_t { ggml, ggmf, ggjt, ggla };
  Kind kind;
  std::uint32_t version = 0;

  std::string name() const;
};

std::optional<Container::Kind> kind_of(Bytes head);
/// Reads the magic number and the version.
Container read_container(Cursor& cursor);

struct LegacyRecord {
  std::string name;
  ElementType dtype;
  Extents shape;
  Source data;
};

/// One pass through a file on the assumption that it has a given layout. These files have no index and do not name
/// their architecture, so the right layout is one under which the last tensor ends exactly where the file does.
struct Walk {
  /// `cursor` is just past the version. `assumed` is null for an adapter, which has only tensors from there on.
  Walk(Cursor cursor, Container container, const LegacyLayout* assumed);

  std::uint32_t field(std::string_view key) const;
  bool has_name_with(std::string_view part) const;
  const LegacyRecord* find(std::string_view name) const;

  const LegacyLayout* layout;
  std::vector<std::uint32_t> fields;
  std::vector<std::string> tokens;
  std::vector<float> scores;
  std::optional<LegacyRecord> mel_filters;
  std::vector<LegacyRecord> records;

  // How far the walk got. One that fails keeps these counts, but no tokens or records.
  std::size_t tokens_read = 0;
  bool has_telltale = false;
  std::size_t names_read = 0;  ///< Counts a record that failed after its name.
  std::exception_ptr failure;  ///< Why the walk stopped early.

 private:
  void pass(Cursor cursor, Container container);
  void read_header(Cursor& cursor, Container container);
  void read_vocabulary(Cursor& cursor, std::uint32_t count, bool has_scores);
  LegacyRecord read_record(Cursor& cursor, Container container);

  bool keeps_ = false;
};

}  // namespace planish::io::ggml
