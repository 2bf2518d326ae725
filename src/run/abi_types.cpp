#include "run/abi_types.h"

#include "base/error.h"

namespace planish::run {

planish_dtype to_abi(ElementType dtype) {
  std::uint8_t code = PLANISH_BOOL;
  if (is_float(dtype)) code = dtype == ElementType::bf16 ? PLANISH_BFLOAT : PLANISH_FLOAT;
  if (is_integer(dtype)) code = is_signed_integer(dtype) ? PLANISH_INT : PLANISH_UINT;
  if (info(dtype).kind == ElementKind::complex) code = PLANISH_COMPLEX;
  return {code, static_cast<std::uint8_t>(8 * size_of(dtype)), 1};
}

ElementType from_abi(planish_dtype dtype) {
  using enum ElementType;
  for (const ElementType known : {f32, boolean, i8, i16, i32, i64, u8, u16, u32, u64, f16, bf16, f64, c64, c128}) {
    const planish_dtype coded = to_abi(known);
    if (coded.code == dtype.code && coded.bits == dtype.bits && dtype.lanes == 1) return known;
  }
  throw UserError("the element type with DLPack code {} and {} bits is not supported", dtype.code, dtype.bits);
}

}  // namespace planish::run
