// The parameter blobs of Apache TVM.
#include "io/bytes.h"
#include "io/read_limits.h"
#include "io/tensors/containers.h"
#include "io/tensors/type_table.h"

namespace planish::io {
namespace {

constexpr std::uint64_t kListMagic = 0xf7e58d4f05049cb7;
constexpr std::uint64_t kTensorMagic = 0xdd5e40f096b4a13f;

struct TvmType {
  std::uint8_t code;
  std::uint8_t bits;
  bool operator==(const TvmType&) const = default;
};

// bool is written in its older form, the only one that releases with the graph executor read.
constexpr TvmType kOldBool{1, 1};
constexpr TvmType kOldE5m2{7, 8};
constexpr TvmType kNewBoolOrOldE4m3{6, 8};
constexpr auto kTvmTypes = std::to_array<TypeCode<TvmType>>({
    {{0, 8}, ElementType::i8},       {{0, 16}, ElementType::i16},
    {{0, 32}, ElementType::i32},     {{0, 64}, ElementType::i64},
    {{1, 8}, ElementType::u8},       {{1, 16}, ElementType::u16},
    {{1, 32}, ElementType::u32},     {{1, 64}, ElementType::u64},
    {{2, 16}, ElementType::f16},     {{2, 32}, ElementType::f32},
    {{2, 64}, ElementType::f64},     {{4, 16}, ElementType::bf16},
    {{5, 64}, ElementType::c64},     {{5, 128}, ElementType::c128},
    {{10, 8}, ElementType::f8e4m3},  {{11, 8}, ElementType::f8e4m3fnuz},
    {{12, 8}, ElementType::f8e5m2},  {{13, 8}, ElementType::f8e5m2fnuz},
    {{14, 8}, ElementType::f8e8m0},  {kOldBool, ElementType::boolean},
    {kOldE5m2, ElementType::f8e5m2}, {kNewBoolOrOldE4m3, ElementType::boolean},
});

struct TvmRecord {
  std::string name;
  TvmType type;
  Extents shape;
  Source data;
};

TvmRecord read_record(Cursor& cursor, const std::string& name) {
  const Place place = cursor.source().place(name);
  if (cursor.read<std::uint64_t>() != kTensorMagic)
    throw bad_file(Cause::bad_magic, place, "bad magic: not a TVM tensor");
  cursor.skip(16, name);  // Reserved, and the device.
  const auto rank = cursor.read<std::uint32_t>();
  kRank.check(rank, place);
  const TvmType type{cursor.read<std::uint8_t>(), cursor.read<std::uint8_t>()};
  const auto lanes = cursor.read<std::uint16_t>();
  if (lanes != 1 || !dtype_for(kTvmTypes, type)) {
    throw bad_file(Cause::unknown_element_type, place, "unknown element type: code {}, {} bits, {} lanes", type.code,
                   type.bits, lanes);
  }
  Extents shape(rank);
  for (std::int64_t& extent : shape) extent = cursor.read<std::int64_t>();
  const auto size = cursor.read<std::uint64_t>();
  return {name, type, std::move(shape), cursor.skip(size, name)};
}

// True if the blob uses the old type code for e4m3, which bool has since taken. A blob has no version, so this goes by
// the other tensors' types, and failing that by whether all the bytes are 0 or 1.
bool holds_old_e4m3(const std::vector<TvmRecord>& records) {
  return std::ranges::any_of(records, [](const TvmRecord& record) {
    if (record.type != kNewBoolOrOldE4m3) return record.type == kOldBool || record.type == kOldE5m2;
    const Buffer sample = record.data.head(kPieceBytes);
    return std::ranges::any_of(sample.bytes(), [](std::byte byte) { return byte > std::byte{1}; });
  });
}

}  // namespace

bool looks_like_tvm_params(Bytes head) { return head.size() >= 8 && load<std::uint64_t>(head.data()) == kListMagic; }

bool tvm_params_can_hold(ElementType dtype) { return has_code(kTvmTypes, dtype); }

TensorFile read_tvm_params(const Input& input) {
  const Place place = input.source.place();
  Cursor cursor(input.source);
  cursor.skip(16);
  const auto count = cursor.read<std::uint64_t>();
  kTensorCount.check(count, place);
  Cursor ahead = cursor;
  for (std::uint64_t i = 0; i < count; ++i) {
    const auto size = ahead.read<std::uint64_t>();
    kNameBytes.check(size, place);
    kHeaderBytes.check(ahead.position(), place);
    ahead.skip(size);
  }
  std::vector<std::string> names;
  while (names.size() < count) names.emplace_back(cursor.text(cursor.read<std::uint64_t>()));
  if (const auto tensors = cursor.read<std::uint64_t>(); tensors != count) {
    throw bad_file(Cause::malformed, place, "it has {} names for {} tensors", count, tensors);
  }
  std::vector<TvmRecord> records;
  records.reserve(count);
  for (const std::string& name : names) records.push_back(read_record(cursor, name));

  TensorFile file = input.new_file("tvm-params");
  const bool is_old = holds_old_e4m3(records);
  for (const auto& [name, type, shape, data] : records) {
    file.add(
        {name, is_old && type == kNewBoolOrOldE4m3 ? ElementType::f8e4m3 : *dtype_for(kTvmTypes, type), shape, data});
  }
  return file;
}

void write_tvm_params(const TensorFile& file, const Output& output) {
  std::string header;
  for (const std::uint64_t field : {kListMagic, std::uint64_t{0}, std::uint64_t{file.tensors().size()}}) {
    append<std::uint64_t>(header, field);
  }
  for (const LazyTensor& tensor : file.tensors()) {
    append<std::uint64_t>(header, tensor.name().size());
    header += tensor.name();
  }
  append<std::uint64_t>(header, file.tensors().size());
  output.write(header);
  for (const LazyTensor& tensor : file.tensors()) {
    header.clear();
    append<std::uint64_t>(header, kTensorMagic);
    append<std::uint64_t>(header, 0);
    append<std::int32_t>(header, 1);  // The CPU,
    append<std::int32_t>(header, 0);  // number 0.
    append<std::uint32_t>(header, tensor.shape().size());
    append<TvmType>(header, code_for(kTvmTypes, tensor.dtype()));
    append<std::uint16_t>(header, 1);
    for (const std::int64_t extent : tensor.shape()) append<std::int64_t>(header, extent);
    append<std::uint64_t>(header, tensor.byte_count());
    output.write(header);
    output.write(tensor);
  }
}

}  // namespace planish::io
