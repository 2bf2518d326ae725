// GPTQ and AWQ, which both store a layer as qweight, qzeros and scales.
#include "base/dim.h"
#include "base/parallel.h"
#include "base/text.h"
#include "import/models/computed_tensor.h"
#include "import/models/family.h"
#include "import/models/quantized/layer_parts.h"
#include "import/models/rows.h"

namespace planish::importer::models {
namespace {

using io::LazyTensor;
using enum ElementType;

constexpr int kWordBits = 32;
constexpr int kAwqBits = 4;
constexpr int kAwqCodesInWord = kWordBits / kAwqBits;

/// The length of a group under this key, where -1 stands for a whole row.
std::int64_t group_length(ConfigKeys& keys, const std::string& key) {
  return keys.value(key) == -1 ? INT32_MAX : keys.count(key, 128);
}

/// Symmetric layers store the middle of the codes' range for every group, so their blocks need no zero points. Reading
/// the result checks that.
LazyTensor with_centred_zero_points(const LazyTensor& scales, const LazyTensor& zero_points, int bits,
                                    const io::Place& place) {
  return {place, scales.dtype(), scales.shape(), [=](const io::Sink& sink) {
            const HostTensor stored = read_through(zero_points);
            for (const int zero : stored.values<std::uint8_t>()) {
              if (zero == 1 << (bits - 1)) continue;
              throw io::bad_file(io::Cause::malformed, place,
                                 "it has the zero point {}, but sym calls for {}; check checkpoint_format, or set sym "
                                 "to false if the zero points are right",
                                 zero, 1 << (bits - 1));
            }
            scales.stream(sink);
          }};
}

/// The first format stores each zero point less one. Up to its release 7.7, GPTQModel subtracts those ones from a whole
/// word, so that a zero point of 0 borrows from its neighbour.
bool borrows_between_zero_points(ConfigKeys& keys) {
  ConfigKeys meta = keys.nested("meta");
  const nlohmann::json& makers = meta.value("quantizer");
  return std::ranges::any_of(makers, [](const nlohmann::json& maker) {
    const std::vector<std::string> parts = split(maker.is_string() ? maker.get<std::string>() : "", ':');
    return parts.size() == 2 && parts[0] == "gptqmodel" && release_of(parts[1]) <= std::pair(7, 7);
  });
}

LazyTensor with_ones_added(const LazyTensor& words, std::int64_t bits) {
  return computed(words.name(), u32, words.shape(), [=](HostTensor& result) {
    result = read_through(reinterpreted(words, u32));
    for (std::uint32_t& word : result.mutable_values<std::uint32_t>()) word += UINT32_MAX / ((1U << bits) - 1);
  });
}

/// An AWQ word holds the codes of eight outputs, the even ones first.
constexpr int awq_shift(std::int64_t output) { return static_cast<int>(output % 2 * 4 + output % 8 / 2) * kAwqBits; }

/// From words [inputs, outputs / 8] to words [outputs, inputs / 8] whose codes are in order.
LazyTensor awq_rows(const LazyTensor& packed) {
  const std::int64_t inputs = packed.shape()[0];
  const std::int64_t width = packed.shape()[1];
  const std::int64_t length = ceil_div(inputs, kAwqCodesInWord);
  return computed(packed.name(), u32, {width * kAwqCodesInWord, length}, [=](HostTensor& result) {
    const HostTensor columns = read_through(transposed(packed));
    const std::span<std::uint32_t> out = result.mutable_values<std::uint32_t>();
    std::ranges::fill(out, 0);
    share_out(width * kAwqCodesInWord, 1024, [&](std::size_t first, std::size_t count) {
      for (auto output = static_cast<std::int64_t>(first); std::cmp_less(output, first + count); ++output) {
        const std::uint32_t* words = &columns.values<std::uint32_t>()[output / kAwqCodesInWord * inputs];
        for (std::int64_t i = 0; i < inputs; ++i)
          out[output * length + i / kAwqCodesInWord] |= (words[i] >> awq_shift(output) & 0xf) << i % 8 * kAwqBits;
      }
    });
  });
}

/// Unsigned bytes [rows, groups] from rows of AWQ's codes, which may be padded.
LazyTensor awq_zero_points(const LazyTensor& packed, std::int64_t groups) {
  const std::int64_t rows = packed.shape()[0];
  return computed(packed.name(), u8, {rows, groups}, [=](HostTensor& result) {
    const HostTensor codes = read_through(packed);
    std::uint8_t* out = result.mutable_values<std::uint8_t>().data();
    for (std::int64_t row = 0; row < rows; ++row) {
      for (std::int64_t group = 0; group < groups; ++group)
        *out++ = code_at(bytes_of(codes) + row * (packed.byte_count() / rows), group, kAwqBits);
    }
  });
}

void join_awq_gemm(LayerParts& parts, const std::string& layer, std::int64_t group) {
  const LazyTensor& codes = parts.take(layer + ".qweight", {i32}, 2, 2);
  const std::int64_t inputs = codes.shape()[0];
  const std::int64_t outputs = codes.shape()[1] * kAwqCodesInWord;
  const std::int64_t groups = ceil_div(inputs, group);
  const LazyTensor& zeros = parts.take_shaped(layer + ".qzeros", {i32}, {groups, codes.shape()[1]});
  parts.add({.place = parts.place(layer + ".weight"),
             .shape = {outputs, inputs},
             .kind = CodeKind::unsigned_integer,
             .bits = kAwqBits,
             .codes = awq_rows(codes),
             .scales = transposed(parts.take_shaped(layer + ".scales", kScaleTypes, {groups, outputs})),
             .tile = {1, std::min(group, inputs)},
             .zero_points = awq_zero_points(awq_rows(zeros), groups)});
}

/// This version has a row for each output, and pads the rows of its scales and zero points.
void join_awq_gemv(LayerParts& parts, const std::string& layer, std::int64_t group) {
  const LazyTensor& codes = parts.take(layer + ".qweight", {i32}, 2, 2);
  const std::int64_t outputs = codes.shape()[0];
  const std::int64_t inputs = codes.shape()[1] * kAwqCodesInWord;
  const std::int64_t groups = ceil_div(inputs, group);
  const LazyTensor& zeros = parts.take(layer + ".qzeros", {i32}, 2, 2);
  const std::int64_t padded = zeros.shape()[1] * kAwqCodesInWord;
  if (zeros.shape()[0] != outputs || padded < groups || padded >= groups + 4L * kAwqCodesInWord)
    parts.refuse(zeros.name(), fmt::format("{} rows of {} zero points", outputs, groups));
  const LazyTensor& scales = parts.take_shaped(layer + ".scales", kScaleTypes, {outputs, padded});
  parts.add({.place = parts.place(layer + ".weight"),
             .shape = {outputs, inputs},
             .kind = CodeKind::unsigned_integer,
             .bits = kAwqBits,
             .codes = codes,
             .scales = transposed(with_rows(transposed(scales), row_range(0, groups))),
             .tile = {1, std::min(group, inputs)},
             .zero_points = awq_zero_points(zeros, groups)});
}

}  // namespace

void join_gptq(ConfigKeys& keys, LayerParts& parts) {
  const std::string format_key = keys.value("checkpoint_format").is_null() ? "format" : "checkpoint_format";
  const std::string format = lower_case(keys.text(format_key, "gptq"));
  if (!lists("gptq gptq_v2", format)) keys.refuse(format_key, "gptq or gptq_v2");
  keys.require("is_marlin_format", false, "weights that are packed for Marlin");
  if (!keys.value("rotation").is_null()) keys.refuse("rotation", "none, as rotated activations cannot be run");
  // Under this key, layers have settings of their own. Their shapes tell the widths and the groups.
  const bool is_uniform = keys.value("dynamic").empty();
  const auto sets_symmetry = [](const nlohmann::json& own) { return own.contains("sym"); };
  const bool is_symmetric = keys.flag("sym", false) && std::ranges::none_of(keys.value("dynamic"), sets_symmetry);
  const bool borrows = format == "gptq" && borrows_between_zero_points(keys);
  const std::int64_t usual_bits = keys.count("bits");
  const std::int64_t usual_group = group_length(keys, "group_size");
  for (const std::string& layer : parts.stems(".qweight")) {
    const LazyTensor& codes = parts.take(layer + ".qweight", {i32}, 2, 2);
    const LazyTensor& zeros = parts.take(layer + ".qzeros", {i32}, 2, 2);
    const std::int64_t outputs = codes.shape()[1];
    const std::int64_t groups = zeros.shape()[0];
    const std::int64_t bits = is_uniform ? usual_bits : zeros.shape()[1] * kWordBits / outputs;
    if (bits != 2 && bits != 3 && bits != 4 && bits != 8)
      keys.refuse(is_uniform ? "bits" : "dynamic", "2, 3, 4 or 8 bits");
    parts.take_shaped(zeros.name(), {i32}, {groups, ceil_div(outputs * bits, kWordBits)});
    const std::int64_t inputs = codes.shape()[0] * kWordBits / bits;
    const bool has_own_group = !is_uniform && inputs % groups == 0 && ceil_div(inputs, usual_group) != groups;
    const std::int64_t group = has_own_group ? inputs / groups : std::min(usual_group, inputs);
    const LazyTensor& scales = parts.take_shaped(layer + ".scales", kScaleTypes, {ceil_div(inputs, group), outputs});
    if (scales.shape()[0] != groups) parts.refuse(zeros.name(), "a row for each row of the scales");
    const bool adds_to_words = borrows && bits != 3;
    CodedMatrix matrix{
        .place = parts.place(layer + ".weight"),
        .shape = {outputs, inputs},
        .kind = CodeKind::unsigned_integer,
        .bits = static_cast<int>(bits),
        .codes = transposed(codes),
        .scales = transposed(scales),
        .tile = {1, group},
        .zero_points = zero_points_by_row(adds_to_words ? with_ones_added(zeros, bits) : zeros, outputs,
                                          static_cast<int>(bits), format == "gptq" && !adds_to_words ? 1 : 0),
        .column_tiles = take_column_tiles(parts, layer + ".g_idx", inputs, groups)};
    if (is_symmetric) {
      matrix.scales =
          with_centred_zero_points(matrix.scales, *matrix.zero_points, matrix.bits, parts.place(zeros.name()));
      matrix.zero_points.reset();
    }
    parts.add(matrix);
  }
}

void join_awq(ConfigKeys& keys, LayerParts& parts) {
  const std::string version_key = keys.value("version").is_null() ? "format" : "version";
  const std::string version = lower_case(keys.text(version_key, "gemm"));
  if (!lists("gemm gemv", version)) keys.refuse(version_key, "gemm or gemv");
  if (keys.value("backend") == "llm-awq") keys.refuse("backend", "AutoAWQ's gemm or gemv");
  // The second spelling of each is that of quant_config.json.
  keys.require(keys.has("bits") ? "bits" : "w_bit", kAwqBits, "AWQ of another width");
  const std::int64_t group = group_length(keys, keys.has("group_size") ? "group_size" : "q_group_size");
  for (const std::string& layer : parts.stems(".qweight"))
    (version == "gemm" ? join_awq_gemm : join_awq_gemv)(parts, layer, group);
}

}  // namespace planish::importer::models
