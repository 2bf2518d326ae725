// Changes of element type.
#include "import/onnx/ops/families.h"
#include "import/onnx/types.h"

namespace planish::importer::onnx {
namespace {

Items cast_to(const Call& call, std::int64_t element_type) {
  if (element_type == element_type_of(call.item(0))) return {call.item(0)};
  const Rounding rounding{call.flag("saturate", true), call.choice("round_mode", {"up", "down", "nearest"})};
  return {encoded(decoded(call.item(0)), element_type, rounding)};
}

Items reinterpret(const Call& call) {
  const std::int64_t to = call.integer("to");
  const Value x = call.input(0);
  if (size_of(x.dtype()) != size_of(storage_type(to)))
    throw UserError("cannot reinterpret {} as {}, which has another width", x.type().str(), name_of(storage_type(to)));
  if (narrow_type(to) && integer_range(to)) return {encoded(cast(x, ElementType::i32), to)};
  if (x.dtype() == ElementType::boolean || storage_type(to) == ElementType::boolean)
    return {Item(cast(x, storage_type(to)), narrow_type(to))};
  const std::optional<Interval> source = integer_range(element_type_of(call.item(0)));
  const bool is_extended = source && call.item(0).narrow_type;
  const Value bits = is_extended ? x & size_as(call.graph(), source->high - source->low, x.dtype()) : x;
  return {Item(bit_cast(bits, storage_type(to)), narrow_type(to))};
}

}  // namespace

Importers casts_importers() {
  return {
      {"BitCast", reinterpret},
      {"Cast", [](const Call& call) { return cast_to(call, call.integer("to")); }},
      {"CastLike", [](const Call& call) { return cast_to(call, element_type_of(call.item(1))); }},
  };
}

}  // namespace planish::importer::onnx
