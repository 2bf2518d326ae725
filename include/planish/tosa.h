/* The C interface of libplanish_tosa: TOSA's test data and its verdicts, in place of the two libraries of Arm's
 * reference model. See docs/accuracy.md. Both functions are safe in any thread. When one returns false, it prints why
 * on stderr. */
#ifndef PLANISH_TOSA_H
#define PLANISH_TOSA_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

/* NOLINTBEGIN(modernize-*,performance-enum-size,readability-*) */

typedef enum tosa_datatype_t {
  tosa_datatype_bf16_t = 0,
  tosa_datatype_bool_t = 1,
  tosa_datatype_fp16_t = 2,
  tosa_datatype_fp32_t = 3,
  tosa_datatype_int16_t = 4,
  tosa_datatype_int32_t = 5,
  tosa_datatype_int48_t = 6,
  tosa_datatype_int4_t = 7,
  tosa_datatype_int8_t = 8,
  tosa_datatype_uint16_t = 9,
  tosa_datatype_uint8_t = 10,
  tosa_datatype_shape_t = 11,
  tosa_datatype_fp8e4m3_t = 12,
  tosa_datatype_fp8e5m2_t = 13,
  tosa_datatype_fp64_t = 99
} tosa_datatype_t;

/* An element of INT4 takes a byte here, and one of INT48 or SHAPE takes eight. */
typedef struct tosa_tensor_t {
  const char* name;
  int32_t* shape;
  int32_t num_dims;
  tosa_datatype_t data_type;
  uint8_t* data;
  size_t size; /* Never read. */
} tosa_tensor_t;

/* `config_json` is a test's "data_gen" object. What the tensor leaves of the `size` bytes is zeroed. */
bool tgd_generate_data(const char* config_json, const char* tensor_name, void* data, size_t size);

/* Whether `imp` complies. `config_json` is a test's "compliance" object, in which the name of `ref` is looked up.
 * `ref_bnd` may be NULL for a mode that needs no bounds. */
bool tvf_verify_data(const tosa_tensor_t* ref, const tosa_tensor_t* ref_bnd, const tosa_tensor_t* imp,
                     const char* config_json);

/* Why this thread's last call returned false. */
const char* planish_tosa_last_error(void);

/* NOLINTEND(modernize-*,performance-enum-size,readability-*) */

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif /* PLANISH_TOSA_H */
