#include "fuzz/protobuf_mutator.h"

#include <algorithm>
#include <array>
#include <protozero/buffer_string.hpp>
#include <protozero/pbf_reader.hpp>
#include <protozero/varint.hpp>
#include <random>
#include <string>
#include <vector>

extern "C" std::size_t LLVMFuzzerMutate(std::uint8_t* data, std::size_t size, std::size_t room);

namespace planish::fuzz {
namespace {

using Dice = std::minstd_rand;
using enum protozero::pbf_wire_type;

struct Field {
  std::uint32_t key;
  std::string bytes;  ///< Without their length.

  bool is(protozero::pbf_wire_type type) const { return (key & 7) == static_cast<std::uint32_t>(type); }
};

/// None if it is no message.
std::vector<Field> fields_of(const std::string& message) {
  std::vector<Field> fields;
  try {
    for (protozero::pbf_reader reader(message); reader.next();) {
      Field& field = fields.emplace_back(Field{reader.tag_and_type()});
      const char* start = reader.data().data();
      if (field.is(length_delimited)) {
        field.bytes = reader.get_string();
      } else {
        reader.skip();
        field.bytes.assign(start, reader.data().data());
      }
    }
  } catch (const protozero::exception&) {
    return {};
  }
  return fields;
}

std::int64_t awkward_number(Dice& dice) {
  constexpr auto kEdges = std::to_array<std::int64_t>(
      {64, 65, 1000, 1 << 16, INT32_MAX, INT32_MIN, 1LL << 32, 1LL << 40, 1LL << 62, INT64_MAX, INT64_MIN, -INT64_MAX});
  return dice() % 3 == 0 ? kEdges[dice() % kEdges.size()] : static_cast<std::int64_t>(dice() % 32) - 4;
}

void mutate_bytes(std::string& bytes, Dice& dice) {
  const std::size_t size = bytes.size();
  // It may be the raw data of a shape.
  if (size >= 8 && size % 8 == 0 && dice() % 2 == 0) {
    const std::int64_t number = awkward_number(dice);
    std::copy_n(reinterpret_cast<const char*>(&number), 8, &bytes[dice() % (size / 8) * 8]);
    return;
  }
  bytes.resize(size == 0 || dice() % 2 == 0 ? size + 32 : size);
  bytes.resize(LLVMFuzzerMutate(reinterpret_cast<std::uint8_t*>(bytes.data()), size, bytes.size()));
}

void mutate_message(std::string& message, Dice& dice) {
  std::vector<Field> fields = fields_of(message);
  if (fields.empty()) {
    mutate_bytes(message, dice);
    return;
  }
  // Longer fields are likelier, as they hold more.
  auto chosen = fields.begin() + static_cast<std::ptrdiff_t>(dice() % fields.size());
  for (int draw = 0; draw < 2 && dice() % 2 == 0; ++draw) {
    const auto other = fields.begin() + static_cast<std::ptrdiff_t>(dice() % fields.size());
    if (other->bytes.size() > chosen->bytes.size()) chosen = other;
  }
  if (const auto action = dice() % 16; action == 0) {
    fields.erase(chosen);
  } else if (action == 1) {
    fields.insert(chosen, Field(*chosen));
  } else if (chosen->is(varint)) {
    chosen->bytes.clear();
    protozero::add_varint_to_buffer(&chosen->bytes, awkward_number(dice));
  } else if (chosen->is(length_delimited)) {
    mutate_message(chosen->bytes, dice);
  } else {
    LLVMFuzzerMutate(reinterpret_cast<std::uint8_t*>(chosen->bytes.data()), chosen->bytes.size(), chosen->bytes.size());
  }
  message.clear();
  for (const Field& field : fields) {
    protozero::add_varint_to_buffer(&message, field.key);
    if (field.is(length_delimited)) protozero::add_varint_to_buffer(&message, field.bytes.size());
    message += field.bytes;
  }
}

}  // namespace

std::size_t mutate_protobuf(std::uint8_t* data, std::size_t size, std::size_t room, unsigned seed) {
  Dice dice(seed);
  std::string message(data, data + size);
  if (dice() % 8 == 0) return LLVMFuzzerMutate(data, size, room);
  mutate_message(message, dice);
  if (message.size() > room) return LLVMFuzzerMutate(data, size, room);
  std::ranges::copy(message, data);
  return message.size();
}

}  // namespace planish::fuzz
