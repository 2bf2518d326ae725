// Properties that hold for any file. The Python tests beside this one check the formats against other libraries.
#include <gtest/gtest.h>

#include <random>

#include "io/bytes.h"
#include "io/quant/block_parts.h"
#include "io/quant/quant.h"
#include "io/tensors/compare.h"
#include "io/tensors/conversion.h"
#include "io/tensors/zip.h"

namespace planish::io {
namespace {

using namespace std::string_literals;

constexpr std::array kFormats{Format::npy, Format::npz, Format::safetensors, Format::gguf, Format::tvm_params};

TensorFile random_file(std::mt19937& random, Format format) {
  TensorFile file;
  const std::size_t count = format == Format::npy ? 1 : random() % 5;
  while (file.tensors().size() < count) {
    const auto dtype = static_cast<ElementType>(random() % (static_cast<unsigned>(ElementType::q8_0_v0) + 1));
    if (!can_hold(format, dtype)) continue;
    Extents shape(random() % 4);
    for (std::int64_t& extent : shape) extent = std::array{0, 1, 1, 2, 3, 3, 7}[random() % 7];
    const bool is_packed = dtype == ElementType::f4e2m1 || dtype == ElementType::f6e2m3 || dtype == ElementType::f6e3m2;
    if (is_packed || is_quantized(dtype)) shape.push_back(is_packed ? 4 : info(dtype).block_length);
    HostTensor tensor(dtype, shape);
    const unsigned values = dtype == ElementType::boolean ? 2 : is_packed ? 16 : 256;
    std::generate_n(tensor.mutable_data(), tensor.buffer().size(),
                    [&] { return static_cast<std::byte>(random() % values); });
    file.add({fmt::format("arr_{}", file.tensors().size()), tensor});
  }
  file.metadata = {
      {"text", {"a\"\0ü"s}},
      {"number", MetadataValue::number<std::int16_t>(ElementType::i16, -7)},
      {"nested",
       {std::vector<MetadataValue>{{std::vector<std::string>{"a", ""}}, {HostTensor(ElementType::f64, {0})}}}}};
  return file;
}

std::string bytes_of(Format format, const TensorFile& file, bool compress = false) {
  std::string bytes;
  write_tensors([&](Bytes piece) { bytes += as_text(piece); }, format, file, {.compress = compress});
  return bytes;
}

TEST(RoundTrip, EveryWriterIsReadBackExactly) {
  for (unsigned seed = 0; seed < 500; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const Format format = kFormats[seed % kFormats.size()];
    const TensorFile file = random_file(random, format);
    const std::string bytes = bytes_of(format, file, seed % 2 == 0);
    const TensorFile copy = open_tensors(Buffer::copy_of(as_bytes(bytes)), "copy");
    ASSERT_EQ(copy.tensors().size(), file.tensors().size());
    for (std::size_t i = 0; i < file.tensors().size(); ++i) {
      const HostTensor expected = file.tensors()[i].load();
      const HostTensor got = copy.tensors()[i].load();
      EXPECT_EQ(copy.tensors()[i].name(), file.tensors()[i].name());
      EXPECT_EQ(describe(got.dtype(), got.shape()), describe(expected.dtype(), expected.shape()));
      EXPECT_EQ(as_text(got.buffer().bytes()), as_text(expected.buffer().bytes()));
    }
    if (format == Format::gguf) EXPECT_EQ(bytes_of(format, copy), bytes);
  }
}

TEST(RoundTrip, CastsDoNotDependOnHowTheStreamIsCut) {
  std::mt19937 random(0);
  std::vector<float> values(3 * 256 * 5);
  std::ranges::generate(values, [&] { return static_cast<float>(random() % 2001) / 1000 - 1; });
  const HostTensor whole = HostTensor::of(ElementType::f32, {3, 256 * 5}, values);
  const LazyTensor ragged({"file", "x"}, ElementType::f32, whole.shape(), [&](const Sink& sink) {
    for (Bytes rest = whole.buffer().bytes(); !rest.empty();) {
      const std::size_t size = std::min<std::size_t>(rest.size(), random() % 700 * 4);
      sink(rest.first(size));
      rest = rest.subspan(size);
    }
  });
  for (const ElementType dtype : quantization_targets()) {
    EXPECT_EQ(as_text(cast(ragged, dtype).load().buffer().bytes()), as_text(quantize(whole, dtype).buffer().bytes()));
    EXPECT_LT(compare(cast(ragged, dtype), ragged).rms_error, 0.15) << name_of(dtype);
  }
}

TEST(RoundTrip, ABlocksPartsHoldEachOfItsBits) {
  using enum ElementType;
  std::mt19937 random(0);
  for (const ElementType dtype : {q4_0, q4_1, q5_0, q5_1, q8_0, q2_k, q3_k, q4_k, q5_k, q6_k, iq4_nl, iq4_xs}) {
    for (int trial = 0; trial < 8; ++trial) {
      std::vector<std::uint8_t> block(info(dtype).block_bytes);
      std::ranges::generate(block, std::ref(random));
      BlockParts parts{};
      gguf_codec(dtype).split(block.data(), parts);
      std::vector<std::uint8_t> again(block.size());
      gguf_codec(dtype).assemble(parts, again.data());
      EXPECT_EQ(again, block) << name_of(dtype);
    }
  }
}

// One small file for each parser that has no writer.
std::vector<std::string> handmade_files() {
  std::string ggjt = "tjgg";
  for (const int field : {1, /* header */ 1, 32, 1, 1, 0, 1, 2, /* token */ 0, 0, /* record */ 2, 12, 2, 32, 1})
    append<int>(ggjt, field);
  ggjt += "attention.wq";
  ggjt.append(padding(ggjt.size(), 32) + 20, '\1');

  const std::string pickle =
      "\x80\x02}U\x01wctorch._utils\n_rebuild_tensor_v2\nq\x00((U\x07storagectorch\nByteStorage\nU\x01kU\x03"
      "cpuK\x04NtQK\x00K\x02K\x02\x86K\x01K\x02\x86\x89}tRs."s;
  const std::string legacy = "L119547037146038801333356L\n.M\xe9\x03.}."s + pickle + "]U\x01ka.\4\0\0\0\0\0\0\0data"s;
  std::string zipped;
  ZipWriter archive([&](Bytes piece) { zipped += as_text(piece); }, false);
  archive.add("a/data.pkl", pickle.size(), [&](const Sink& sink) { sink(as_bytes(pickle)); });
  archive.add("a/data/k", 4, [&](const Sink& sink) { sink(as_bytes("data")); });
  archive.finish();

  const std::string onnx = "\x08\x09\x3a\x0d\x2a\x0b\x08\x02\x10\x03\x42\x01w\x2a\x02\x05\x06";
  return {ggjt, legacy, zipped, onnx};
}

void open_and_decode(std::string_view bytes) {
  const TensorFile file = open_tensors(Buffer::copy_of(as_bytes(bytes)), "input");
  for (const LazyTensor& tensor : file.tensors()) {
    if (element_count(tensor.shape()) < 100'000) cast(tensor, ElementType::f32).load();
  }
}

// The sanitisers make this a check on memory safety too.
TEST(DamagedFiles, GiveNothingWorseThanAFormatErrorThatNamesThem) {
  std::mt19937 random(1);
  std::vector<std::string> files = handmade_files();
  for (const std::string& bytes : files)
    EXPECT_NO_THROW(open_tensors(Buffer::copy_of(as_bytes(bytes)), "whole").tensors().at(0).load());
  for (std::size_t i = 0; i < 2 * kFormats.size(); ++i) {
    const Format format = kFormats[i % kFormats.size()];
    files.push_back(bytes_of(format, random_file(random, format), i % 2 == 0));
  }
  for (const std::string& bytes : files) {
    int refused = 0;
    for (int trial = 0; trial < 300; ++trial) {
      std::string damaged = bytes;
      const std::size_t at = random() % bytes.size();
      if (trial % 4 == 0) {
        damaged.resize(at);
      } else {
        damaged[at] = static_cast<char>(trial % 4 == 1 ? 0xff : random());
      }
      try {
        open_and_decode(damaged);
      } catch (const FormatError& error) {
        EXPECT_EQ(error.path(), "input") << error.what();
        ++refused;
      }
    }
    EXPECT_GT(refused, 30);
  }
}

}  // namespace
}  // namespace planish::io
