#include <set>

#include "io/bytes.h"
#include "io/read_limits.h"
#include "io/tensors/containers.h"
#include "io/tensors/ggml_types.h"
#include "io/tensors/gguf.h"
#include "io/tensors/layout.h"

namespace planish::io {
namespace {

using gguf::kSplitCountKey, gguf::kSplitIndexKey, gguf::kSplitTensorsKey;

struct GgufRecord {
  std::string name;
  Extents shape;
  std::uint32_t type;
  std::uint64_t offset;
};

// Decides what a type id from 16 to 18 means. Until 2024 they were i8, i16 and i32, and MLX went on writing them so. A
// tensor holds integers if its rows are not whole blocks, or if it takes more room than the blocks and their padding
// would.
ElementType settle_reused_id(const GgufRecord& record, ElementType modern, std::uint64_t room, std::uint64_t alignment,
                             const Place& place) {
  constexpr std::array kIntegers{ElementType::i8, ElementType::i16, ElementType::i32};
  if (record.type < 16 || record.type > 18) return modern;
  const ElementType integer = kIntegers[record.type - 16];
  if (record.shape.empty() || record.shape.back() % info(modern).block_length != 0) return integer;
  const std::uint64_t blocks = checked_byte_size(modern, record.shape, place);
  const bool roomy =
      room > blocks + padding(blocks, alignment) && room >= checked_byte_size(integer, record.shape, place);
  return roomy && blocks > 0 ? integer : modern;
}

class GgufReader {
 public:
  explicit GgufReader(const Input& input)
      : file_(input.new_file("gguf")), cursor_(input.source), place_(input.source.place()) {}

  TensorFile read() && {
    read_version();
    file_.version = version_;
    const std::uint64_t tensor_count = read_count();
    const std::uint64_t key_count = read_count();
    kTensorCount.check(tensor_count, place_);
    count_values(key_count);
    check_limits(key_count, tensor_count);
    read_metadata(key_count);
    std::vector<GgufRecord> records;
    while (records.size() < tensor_count) records.push_back(read_record());
    add_tensors(records);
    file_.declared_file_type = file_type_name(find_integer(file_.metadata, kFileTypeKey).value_or(-1));
    return std::move(file_);
  }

 private:
  void read_version() {
    if (cursor_.text(gguf::kMagic.size()) != gguf::kMagic) refuse_unrecognised(cursor_.source(), "GGUF");
    version_ = cursor_.read<std::uint32_t>();
    if (version_ > 0xffff && byte_swapped(version_) <= 0xffff) {
      version_ = byte_swapped(version_);
      cursor_.set_order(std::endian::big);
    }
    if (version_ < 1 || version_ > 3) {
      throw bad_file(Cause::unknown_version, place_, "unknown version: GGUF {}; 1 to 3 are known", version_);
    }
  }

  std::uint64_t read_count() { return version_ == 1 ? cursor_.read<std::uint32_t>() : cursor_.read<std::uint64_t>(); }

  void count_values(std::uint64_t count) {
    kValueCount.check(count, place_);
    kValueCount.check(values_ += count, place_);
  }

  std::string_view read_bytes(std::uint64_t count, std::uint64_t unit) {
    kHeaderBytes.check(count, place_);
    kHeaderBytes.check(cursor_.position() + count * unit, place_);
    return cursor_.text(count * unit);
  }

  /// Valid until the next read.
  std::string_view read_text() { return read_bytes(read_count(), 1); }
  std::string read_string() { return std::string(read_text()); }

  ElementType number_type(std::uint32_t type, const std::string& key) const {
    if (const std::optional<ElementType> dtype = dtype_for(gguf::kNumberTypes, type)) return *dtype;
    throw bad_file(Cause::unknown_element_type, place_, "unknown type {} of the metadata '{}'", type, key);
  }

  void skip_values(std::uint32_t type, std::uint64_t count, const std::string& key, unsigned depth) {
    if (type != gguf::kString && type != gguf::kArray) {
      read_bytes(count, size_of(number_type(type, key)));
      return;
    }
    if (depth > 0) count_values(count);
    for (std::uint64_t i = 0; i < count; ++i) {
      if (type == gguf::kString) {
        read_text();
      } else {
        kNesting.check(depth + 1, place_);
        const auto inner = cursor_.read<std::uint32_t>();
        skip_values(inner, read_count(), key, depth + 1);
      }
    }
  }

  /// Checks the limits on the rest of the header, and then rewinds the cursor.
  void check_limits(std::uint64_t key_count, std::uint64_t tensor_count) {
    const Cursor start = cursor_;
    std::string key;
    for (std::uint64_t i = 0; i < key_count; ++i) {
      key = read_name();
      skip_values(cursor_.read<std::uint32_t>(), 1, key, 0);
    }
    for (std::uint64_t i = 0; i < tensor_count; ++i) read_record();
    cursor_ = start;
  }

  std::string_view read_name() {
    const std::string_view name = read_text();
    kNameBytes.check(name.size(), place_);
    return name;
  }

  HostTensor read_numbers(std::uint32_t type, std::optional<std::uint64_t> count, const std::string& key) {
    const ElementType dtype = number_type(type, key);
    const std::size_t size = size_of(dtype);
    Buffer data = Buffer::copy_of(as_bytes(read_bytes(count.value_or(1), size)));
    for (std::size_t at = 0; cursor_.order() == std::endian::big && at < data.size(); at += size) {
      std::reverse(data.mutable_data() + at, data.mutable_data() + at + size);
    }
    return {dtype, count ? Extents{static_cast<std::int64_t>(*count)} : Extents{}, data};
  }

  MetadataValue read_array(const std::string& key) {
    const auto type = cursor_.read<std::uint32_t>();
    const std::uint64_t count = read_count();
    if (type != gguf::kString && type != gguf::kArray) return {read_numbers(type, count, key)};
    if (type == gguf::kString) {
      std::vector<std::string> strings;
      strings.reserve(count);
      while (strings.size() < count) strings.push_back(read_string());
      return {std::move(strings)};
    }
    std::vector<MetadataValue> arrays;
    while (arrays.size() < count) arrays.push_back(read_array(key));
    return {std::move(arrays)};
  }

  void read_metadata(std::uint64_t count) {
    std::set<std::string> keys;
    while (keys.size() < count) {
      const std::string key = read_string();
      if (!is_utf8(key)) throw bad_file(Cause::bad_name, place_, "the metadata key '{}' is not UTF-8", key);
      if (!keys.insert(key).second)
        throw bad_file(Cause::bad_name, place_, "the metadata key '{}' is there twice", key);
      const auto type = cursor_.read<std::uint32_t>();
      file_.metadata.emplace_back(key, type == gguf::kString  ? MetadataValue{read_string()}
                                       : type == gguf::kArray ? read_array(key)
                                                              : MetadataValue{read_numbers(type, std::nullopt, key)});
    }
  }

  GgufRecord read_record() {
    GgufRecord record{.name = std::string(read_name())};
    const auto rank = cursor_.read<std::uint32_t>();
    kRank.check(rank, {place_.file, record.name});
    record.shape.resize(rank);
    for (std::uint32_t i = rank; i-- > 0;) record.shape[i] = static_cast<std::int64_t>(read_count());
    record.type = cursor_.read<std::uint32_t>();
    record.offset = cursor_.read<std::uint64_t>();
    return record;
  }

  std::uint64_t alignment() const {
    const MetadataValue* value = find_key(file_.metadata, gguf::kAlignmentKey);
    if (value == nullptr) return gguf::kDefaultAlignment;
    const std::int64_t bytes = value->integer().value_or(0);
    if (bytes < 1 || bytes > UINT32_MAX) {
      throw bad_file(Cause::malformed, place_, "{} is {}, not a number from 1 to 2^32", gguf::kAlignmentKey,
                     value->to_json(4));
    }
    return bytes;
  }

  void add_tensors(const std::vector<GgufRecord>& records) {
    const Source& source = cursor_.source();
    const std::uint64_t step = alignment();
    const std::uint64_t start = cursor_.position() + padding(cursor_.position(), step);
    std::set<std::uint64_t> boundaries{source.size() - std::min(start, source.size())};
    for (const GgufRecord& record : records) boundaries.insert(record.offset);

    std::vector<std::pair<ElementType, std::uint64_t>> types_and_sizes;
    std::pair<std::uint64_t, std::string_view> furthest;
    for (const GgufRecord& record : records) {
      const Place place = source.place(record.name);
      const std::optional<ElementType> modern =
          record.type == kGgufE4m3 ? ElementType::f8e4m3 : dtype_for(kGgufTypes, record.type);
      if (!modern) throw bad_file(Cause::unknown_element_type, place, "unknown element type {}", record.type);
      if (record.offset > INT64_MAX) throw bad_file(Cause::wrong_size, place, "its offset {} overflows", record.offset);
      const auto next = boundaries.upper_bound(record.offset);
      const ElementType dtype =
          settle_reused_id(record, *modern, next == boundaries.end() ? 0 : *next - record.offset, step, place);
      const std::uint64_t size = checked_byte_size(dtype, record.shape, place);
      types_and_sizes.emplace_back(dtype, size);
      if (size > 0) furthest = std::max(furthest, {record.offset + size, record.name});
    }
    // The tensor that ends last is checked first, so that the error for a cut file counts all the missing bytes.
    const Source data = furthest.first > 0 ? source.slice(start, furthest.first, furthest.second) : source;
    for (std::size_t i = 0; i < records.size(); ++i) {
      const auto [dtype, size] = types_and_sizes[i];
      LazyTensor tensor(records[i].name, dtype, records[i].shape, data.slice(size > 0 ? records[i].offset : 0, size));
      file_.add(cursor_.order() == std::endian::big ? with_bytes_swapped(std::move(tensor), source.name())
                                                    : std::move(tensor));
    }
  }

  TensorFile file_;
  Cursor cursor_;
  Place place_;
  std::uint32_t version_ = 0;
  std::uint64_t values_ = 0;
};

std::string split_suffix(std::int64_t index, std::int64_t count) {
  return fmt::format("-{:05}-of-{:05}.gguf", static_cast<std::uint64_t>(index) + 1, count);
}

// The other parts are named after the one that was opened, which need not be the first.
TensorFile join_split(const Input& input, std::int64_t opened, std::int64_t count) {
  const std::string suffix = split_suffix(opened, count);
  if (!input.path.ends_with(suffix)) {
    throw bad_file(Cause::missing_shard, input.source.place(),
                   "this is one of {} parts; to find the others it must be opened by a path that ends in {}", count,
                   suffix);
  }
  TensorFile whole;
  for (std::int64_t index = 0; index < count; ++index) {
    const std::string path = input.path.substr(0, input.path.size() - suffix.size()) + split_suffix(index, count);
    const TensorFile part = GgufReader({open_part(input, path), path, input.options}).read();
    if (find_integer(part.metadata, kSplitIndexKey) != index || find_integer(part.metadata, kSplitCountKey) != count) {
      throw bad_file(Cause::missing_shard, {path}, "this is not part {} of {}", index + 1, count);
    }
    if (index == 0) {
      whole = part;
    } else {
      for (const LazyTensor& tensor : part.tensors()) whole.add(tensor);
    }
  }
  const std::int64_t expected = find_integer(whole.metadata, kSplitTensorsKey).value_or(std::ssize(whole.tensors()));
  if (expected != std::ssize(whole.tensors())) {
    throw bad_file(Cause::missing_shard, {whole.name}, "its parts hold {} tensors, not the {} it declares",
                   whole.tensors().size(), expected);
  }
  for (const std::string_view key : {kSplitIndexKey, kSplitCountKey, kSplitTensorsKey}) erase_key(whole.metadata, key);
  whole.container = "gguf-split";
  return whole;
}

}  // namespace

bool looks_like_gguf(Bytes head) { return as_text(head).starts_with(gguf::kMagic); }

TensorFile read_gguf(const Input& input) {
  TensorFile file = GgufReader(input).read();
  const std::int64_t parts = find_integer(file.metadata, kSplitCountKey).value_or(1);
  if (parts <= 1) return file;
  return join_split(input, find_integer(file.metadata, kSplitIndexKey).value_or(0), parts);
}

}  // namespace planish::io
