#include <cstdio>

#include "base/error.h"
#include "base/text.h"
#include "planish/tosa.h"
#include "tosa/comply.h"
#include "tosa/generate.h"

namespace planish::tosa {
namespace {

std::string& last_error() {
  thread_local std::string message;
  return message;
}

template <class Body>
bool succeeds(const char* function, const Body& body) noexcept {
  try {
    body();
    return true;
  } catch (const std::exception& error) {
    last_error() = error.what();
    std::fprintf(stderr, "%s: %s\n", function, printable(last_error()).c_str());
    return false;
  }
}

Config entry_for(const char* config, const char* name) {
  if (!config || !name) throw UserError("the config or the tensor's name is null");
  Config entry = Config::parse(config)["tensors"][name];
  entry.json();
  return entry;
}

Extents shape_of(const tosa_tensor_t& tensor) {
  if (tensor.num_dims < 0 || (tensor.num_dims > 0 && !tensor.shape)) throw UserError("a tensor has no shape");
  Extents shape(tensor.shape, tensor.shape + tensor.num_dims);
  if (std::ranges::any_of(shape, [](std::int64_t size) { return size < 0; }))
    throw UserError("a tensor has a negative size");
  return shape;
}

HostTensor copy_of(const tosa_tensor_t& tensor, ElementType dtype, const Extents& shape) {
  if (!tensor.data) throw UserError("a tensor's data is null");
  return {dtype, shape, Buffer::copy_of({reinterpret_cast<const std::byte*>(tensor.data), byte_size(dtype, shape)})};
}

/// Reads the type as an int, since a C caller may have stored a number that is no enumerator.
int code_of(const tosa_tensor_t& tensor) {
  int code = 0;
  std::memcpy(&code, &tensor.data_type, sizeof code);
  return code;
}

void verify(const tosa_tensor_t& reference, const tosa_tensor_t* bounds, const tosa_tensor_t& actual,
            const char* config) {
  const Config entry = entry_for(config, reference.name);
  const TosaType& type = entry["data_type"].type();
  if (code_of(actual) != type.code || type.name.starts_with("UINT"))
    entry["data_type"].refuse("the type of the result");
  if (code_of(reference) != (type.is_float() ? tosa_datatype_fp64_t : type.code))
    throw UserError("the reference must be {}", type.is_float() ? "FP64" : type.name);
  const Extents shape = shape_of(reference);
  if (shape != shape_of(actual))
    throw UserError("the result's shape is [{}], and the reference's [{}]", join(shape_of(actual)), join(shape));
  const ElementType exact = type.is_float() ? ElementType::f64 : type.dtype;
  const std::string mode = entry["mode"].text();
  const bool reads_bounds =
      bounds && (mode == "ABS_ERROR" || mode == "DOT_PRODUCT" || mode == "FP_SPECIAL" || mode == "RESCALE_INEXACT");
  const HostTensor limits = reads_bounds ? copy_of(*bounds, exact, shape) : HostTensor();
  const Verdict verdict = judge(entry, copy_of(reference, exact, shape), reads_bounds ? &limits : nullptr,
                                copy_of(actual, type.dtype, shape));
  if (!verdict.objection.empty()) throw UserError("{}: {}", reference.name, verdict.objection);
}

}  // namespace
}  // namespace planish::tosa

using namespace planish;

bool tgd_generate_data(const char* config_json, const char* tensor_name, void* data, size_t size) {
  return tosa::succeeds("tgd_generate_data", [&] {
    const tosa::Request request(tosa::entry_for(config_json, tensor_name));
    if (!data || size < request.bytes())
      throw UserError("{} needs {} bytes, and has {}", tensor_name, request.bytes(), data ? size : 0);
    std::memset(data, 0, size);
    tosa::generate(request, static_cast<std::byte*>(data));
  });
}

bool tvf_verify_data(const tosa_tensor_t* ref, const tosa_tensor_t* ref_bnd, const tosa_tensor_t* imp,
                     const char* config_json) {
  return tosa::succeeds("tvf_verify_data", [&] {
    if (!ref || !imp) throw UserError("the reference or the result is null");
    tosa::verify(*ref, ref_bnd, *imp, config_json);
  });
}

const char* planish_tosa_last_error() { return tosa::last_error().c_str(); }
