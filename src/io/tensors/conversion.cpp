#include "io/tensors/conversion.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "base/convert.h"
#include "base/minifloat.h"
#include "base/text.h"
#include "io/bytes.h"
#include "io/quant/quant.h"
#include "io/tensors/ggml_types.h"

namespace planish::io {
namespace {

bool holds_reals(const LazyTensor& tensor) { return is_float(tensor.dtype()) || is_quantized(tensor.dtype()); }
bool is_real_matrix(const LazyTensor& tensor) { return holds_reals(tensor) && tensor.shape().size() >= 2; }

// Wraps `transform` so that its errors name the tensor, which the code for blocks does not know.
template <class Transform>
auto blaming(Place place, Transform transform) {
  return [place = std::move(place), transform](Bytes in, std::byte* out) {
    try {
      transform(in, out);
    } catch (const UserError& error) {
      throw bad_file(Cause::unsupported, place, "{}", error.what());
    }
  };
}

template <class Word>
bool has_full_exponent(Bytes floats, Word exponent) {
  Word found = 0;
  for (std::size_t at = 0; at < floats.size(); at += sizeof(Word))
    found |= (load<Word>(&floats[at]) & exponent) == exponent ? 1 : 0;
  return found != 0;
}

/// A quick scan of a cast's result. Only if this finds something is the result compared with its source.
bool has_infinity_or_nan(ElementType dtype, Bytes values) {
  switch (dtype) {
    case ElementType::f16: return has_full_exponent<std::uint16_t>(values, 0x7c00);
    case ElementType::bf16: return has_full_exponent<std::uint16_t>(values, 0x7f80);
    case ElementType::f32: return has_full_exponent<std::uint32_t>(values, 0x7f800000);
    default: break;
  }
  std::array<bool, 256> is_used{};
  for (const std::byte code : values) is_used[static_cast<std::size_t>(code)] = true;
  const Minifloat type(dtype);
  for (std::size_t code = 0; code < is_used.size(); ++code) {
    if (is_used[code] && !std::isfinite(type.decode(static_cast<std::uint8_t>(code)))) return true;
  }
  return false;
}

/// Throws if casting `in` to `out` made infinity or NaN of a number, or NaN of an infinity.
void check_range(ElementType from, Bytes in, ElementType to, const std::byte* out) {
  if (from == ElementType::c128 && to == ElementType::c64) check_range(ElementType::f64, in, ElementType::f32, out);
  if (!is_float(to) || (size_of(to) >= 4 && size_of(to) >= size_of(from))) return;
  const std::size_t count = in.size() / size_of(from);
  if (!has_infinity_or_nan(to, {out, count * size_of(to)})) return;
  std::vector<double> before(count);
  std::vector<double> after(count);
  convert_elements(from, in.data(), ElementType::f64, reinterpret_cast<std::byte*>(before.data()), count);
  convert_elements(to, out, ElementType::f64, reinterpret_cast<std::byte*>(after.data()), count);
  for (std::size_t i = 0; i < count; ++i) {
    if (std::isfinite(after[i]) || std::isnan(before[i]) || before[i] == after[i]) continue;
    throw UserError("the value {:.9g} is too large for {}, and would become {}; choose a type with a wider range",
                    before[i], name_of(to), std::isnan(after[i]) ? "NaN" : "infinity");
  }
}

ElementType type_that_fits(Format format, ElementType dtype) {
  if (can_hold(format, dtype)) return dtype;
  if (const std::optional<ElementType> successor = successor_of(dtype); successor && can_hold(format, *successor))
    return *successor;
  switch (dtype) {
    case ElementType::boolean: return ElementType::i8;
    case ElementType::u8: return ElementType::i16;
    case ElementType::u16: return ElementType::i32;
    case ElementType::u32: return ElementType::i64;
    default: return is_float(dtype) || is_quantized(dtype) ? ElementType::f32 : dtype;
  }
}

std::string some_of(const std::vector<std::string>& names) {
  constexpr std::size_t kShown = 3;
  if (names.size() <= kShown) return join(names);
  return fmt::format("{} and {} more", join(std::span(names).first(kShown)), names.size() - kShown);
}

// A note for the user on what happened to a tensor beyond what was asked for. Empty if there is nothing to say.
std::string remark_on(Format format, ElementType wanted, ElementType written) {
  if (wanted == written) {
    const bool opaque = written == ElementType::bf16 && (format == Format::npy || format == Format::npz);
    return opaque ? "wrote bf16 as MLX does, which NumPy sees as opaque bytes (--dtype f32 widens it)" : "";
  }
  const bool rounded = is_quantized(written) && info(written).block_bytes != info(wanted).block_bytes;
  return fmt::format("wrote {} as {}, which {} can hold, {}", name_of(wanted), name_of(written), name_of(format),
                     rounded ? "with its scales rounded to f16 (--dtype f32 is exact)" : "with the same values");
}

void update_file_type(TensorFile& file) {
  if (find_key(file.metadata, kFileTypeKey) == nullptr) return;
  const std::optional<ElementType> dominant = parse_dtype(file.file_type());
  if (dominant && has_code(kUniformFileTypes, *dominant)) {
    set_key(file.metadata, kFileTypeKey,
            MetadataValue::number(ElementType::u32, code_for(kUniformFileTypes, *dominant)));
  } else {
    erase_key(file.metadata, kFileTypeKey);
    file.notes.push_back(fmt::format("dropped metadata, as it no longer applies: {}", kFileTypeKey));
  }
}

}  // namespace

LazyTensor cast(LazyTensor tensor, ElementType dtype, const std::string& file) {
  const ElementType from = tensor.dtype();
  const Place place{file, tensor.name()};
  if (from == dtype) return tensor;
  checked_byte_size(dtype, tensor.shape(), place);
  if (successor_of(from) == dtype) {
    return transformed(std::move(tensor), dtype,
                       blaming(place, [=](Bytes in, std::byte* out) { upgrade_blocks(from, in, out); }));
  }
  if (is_quantized(from)) {
    const auto decode = [=](Bytes in, std::byte* out) { dequantize_blocks(from, in, reinterpret_cast<float*>(out)); };
    return cast(transformed(std::move(tensor), ElementType::f32, decode), dtype, file);
  }
  if (is_quantized(dtype)) {
    return transformed(
        cast(std::move(tensor), ElementType::f32, file), dtype, blaming(place, [=](Bytes in, std::byte* out) {
          quantize_blocks(dtype, {reinterpret_cast<const float*>(in.data()), in.size() / sizeof(float)}, out);
        }));
  }
  return transformed(std::move(tensor), dtype, blaming(place, [=](Bytes in, std::byte* out) {
                       convert_elements(from, in.data(), dtype, out, in.size() / size_of(from));
                       check_range(from, in, dtype, out);
                     }));
}

TensorFile convert_for(Format format, const TensorFile& file, const Conversion& conversion) {
  const std::optional<ElementType> blocks = conversion.quantized_type;
  if (blocks && !can_hold(format, *blocks)) {
    throw bad_file(Cause::unsupported, {}, "{} cannot hold {}; only GGUF can", name_of(format), name_of(*blocks));
  }
  const bool has_matrix = std::ranges::any_of(file.tensors(), is_real_matrix);
  TensorFile result = file.without_tensors();
  std::map<std::string, std::vector<std::string>> remarks;
  bool mix_changed = false;
  for (const LazyTensor& tensor : file.tensors()) {
    ElementType wanted = holds_reals(tensor) ? conversion.float_type.value_or(tensor.dtype()) : tensor.dtype();
    if (blocks && holds_reals(tensor) && tensor.shape().size() >= (has_matrix ? 2 : 1)) {
      const int length = info(*blocks).block_length;
      if (tensor.shape().back() % length == 0) {
        wanted = *blocks;
      } else {
        remarks[fmt::format("did not quantise rows that are not a multiple of {} long", length)].push_back(
            tensor.name());
      }
    }
    const ElementType written = type_that_fits(format, wanted);
    if (const std::string remark = remark_on(format, wanted, written); !remark.empty())
      remarks[remark].push_back(tensor.name());
    mix_changed |= holds_reals(tensor) && written != tensor.dtype() && written != successor_of(tensor.dtype());
    result.add(cast(tensor, written, file.name));
  }
  for (const auto& [remark, names] : remarks) result.notes.push_back(fmt::format("{}: {}", remark, some_of(names)));
  if (mix_changed) {
    update_file_type(result);
  } else {
    result.declared_file_type = file.declared_file_type;
  }
  return result;
}

}  // namespace planish::io
