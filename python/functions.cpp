// The functions of lazy arrays, under MLX's names and arguments.
#include <nanobind/stl/pair.h>

#include "python/operands.h"

namespace planish::python {
namespace {

template <class... Arguments>
using Table = std::initializer_list<std::pair<const char*, array (*)(Arguments...)>>;
using OptionalAxis = std::optional<int>;
using In = const ArrayLike&;

/// As a function of the package, and as a method.
template <class Result, class... Rest, class... Names>
void both(nb::module_& package, nb::class_<array>& methods, const char* name, Result (*function)(const array&, Rest...),
          const Names&... names) {
  package.def(name, [function](In a, Rest... rest) { return function(a.get(), rest...); }, "a"_a, names...);
  methods.def(name, function, names...);
}

std::vector<array> all_arrays(const std::vector<ArrayLike>& given) {
  std::vector<array> arrays;
  arrays.reserve(given.size());
  for (In each : given) arrays.push_back(each.get());
  return arrays;
}

void bind_creation(nb::module_& m) {
  m.def(
      "asarray", [](In a, const DtypeLike& dtype) { return to_array(a, dtype.unless_none()); }, "a"_a,
      "dtype"_a = nb::none());
  m.def(
      "from_dlpack",
      [](const TensorLike& x) {
        const NDArray elements = import_tensor(x, "the array");
        return array(elements, elements.dtype);
      },
      "x"_a, "Copies the elements, and keeps their type.");
  m.def(
      "full",
      [](const Sizes& shape, In value, const DtypeLike& dtype) {
        return full(shape.get(), to_array(value, dtype.unless_none()));
      },
      "shape"_a, "vals"_a, "dtype"_a = nb::none());
  for (const auto& [name, f] : Table<const Extents&, Dtype>{{"zeros", zeros}, {"ones", ones}}) {
    m.def(
        name, [f](const Sizes& shape, const DtypeLike& dtype) { return f(shape.get(), dtype); }, "shape"_a,
        "dtype"_a = nb::none());
  }
  m.def(
      "arange",
      [](In start, const std::optional<ArrayLike>& stop, const std::optional<ArrayLike>& step, const DtypeLike& dtype) {
        return arange(stop ? start.operand() : 0, stop.value_or(start).operand(), step ? step->operand() : 1,
                      dtype.unless_none());
      },
      "start"_a, "stop"_a = nb::none(), "step"_a = nb::none(), "dtype"_a = nb::none());
  m.def(
      "linspace",
      [](double start, double stop, std::int64_t num, bool endpoint, const DtypeLike& dtype) {
        return linspace(start, stop, num, endpoint, dtype);
      },
      "start"_a, "stop"_a, "num"_a = 50, "endpoint"_a = true, "dtype"_a = nb::none());
  m.def(
      "eye",
      [](std::int64_t n, std::optional<std::int64_t> columns, std::int64_t k, const DtypeLike& dtype) {
        return eye(n, columns, k, dtype);
      },
      "n"_a, "m"_a = nb::none(), "k"_a = 0, "dtype"_a = nb::none());
  m.def(
      "identity", [](std::int64_t n, const DtypeLike& dtype) { return eye(n, n, 0, dtype); }, "n"_a,
      "dtype"_a = nb::none());
  for (const auto& [name, f] : Table<const array&, std::int64_t>{{"tril", tril}, {"triu", triu}}) {
    m.def(name, [f](In x, std::int64_t k) { return f(x.get(), k); }, "x"_a, "k"_a = 0);
  }
}

void bind_elementwise(nb::module_& m, nb::class_<array>& methods) {
  const auto unary = [&](const char* name, array (*f)(const array&)) {
    m.def(name, [f](In a) { return f(a.get()); }, "a"_a);
  };
  for (const auto& [name, f] : Table<const array&>{{"abs", abs},
                                                   {"square", square},
                                                   {"reciprocal", reciprocal},
                                                   {"sqrt", sqrt},
                                                   {"rsqrt", rsqrt},
                                                   {"exp", exp},
                                                   {"log", log},
                                                   {"log2", log2},
                                                   {"log10", log10},
                                                   {"log1p", log1p},
                                                   {"sin", sin},
                                                   {"cos", cos},
                                                   {"conj", conjugate}}) {
    unary(name, f);
    methods.def(name, f);
  }
  for (const auto& [name, f] : Table<const array&>{{"negative", negative},
                                                   {"sign", sign},
                                                   {"expm1", expm1},
                                                   {"tan", tan},
                                                   {"arcsin", arcsin},
                                                   {"arccos", arccos},
                                                   {"arctan", arctan},
                                                   {"sinh", sinh},
                                                   {"cosh", cosh},
                                                   {"tanh", tanh},
                                                   {"arcsinh", arcsinh},
                                                   {"arccosh", arccosh},
                                                   {"arctanh", arctanh},
                                                   {"erf", erf},
                                                   {"erfinv", erfinv},
                                                   {"sigmoid", sigmoid},
                                                   {"floor", floor},
                                                   {"ceil", ceil},
                                                   {"trunc", trunc},
                                                   {"degrees", degrees},
                                                   {"radians", radians},
                                                   {"real", real},
                                                   {"imag", imag},
                                                   {"conjugate", conjugate},
                                                   {"isnan", isnan},
                                                   {"isinf", isinf},
                                                   {"isfinite", isfinite},
                                                   {"logical_not", logical_not},
                                                   {"bitwise_invert", bitwise_invert},
                                                   {"zeros_like", zeros_like},
                                                   {"ones_like", ones_like}})
    unary(name, f);
  for (const auto& [name, f] : Table<const Operand&, const Operand&>{{"add", add},
                                                                     {"subtract", subtract},
                                                                     {"multiply", multiply},
                                                                     {"divide", divide},
                                                                     {"floor_divide", floor_divide},
                                                                     {"remainder", remainder},
                                                                     {"power", power},
                                                                     {"maximum", maximum},
                                                                     {"minimum", minimum},
                                                                     {"arctan2", arctan2},
                                                                     {"logaddexp", logaddexp},
                                                                     {"equal", equal},
                                                                     {"not_equal", not_equal},
                                                                     {"less", less},
                                                                     {"less_equal", less_equal},
                                                                     {"greater", greater},
                                                                     {"greater_equal", greater_equal},
                                                                     {"logical_and", logical_and},
                                                                     {"logical_or", logical_or},
                                                                     {"logical_xor", logical_xor},
                                                                     {"bitwise_and", bitwise_and},
                                                                     {"bitwise_or", bitwise_or},
                                                                     {"bitwise_xor", bitwise_xor},
                                                                     {"left_shift", left_shift},
                                                                     {"right_shift", right_shift}}) {
    m.def(name, [f](In a, In b) { return f(a.operand(), b.operand()); }, "a"_a, "b"_a);
  }
  both(m, methods, "astype", +[](const array& a, const DtypeLike& dtype) { return astype(a, dtype); }, "dtype"_a);
  both(m, methods, "round", +[](const array& a, int decimals) { return round(a, decimals); }, "decimals"_a = 0);
  m.def(
      "where", [](In condition, In x, In y) { return where(condition.operand(), x.operand(), y.operand()); },
      "condition"_a, "x"_a, "y"_a);
  m.def(
      "clip",
      [](In a, const std::optional<ArrayLike>& low, const std::optional<ArrayLike>& high) {
        const auto bound = [](const std::optional<ArrayLike>& given) {
          return given ? std::optional(given->operand()) : std::nullopt;
        };
        return clip(a.get(), bound(low), bound(high));
      },
      "a"_a, "a_min"_a = nb::none(), "a_max"_a = nb::none());
  for (const auto& [name, f] :
       Table<const Operand&, const Operand&, double, double, bool>{{"isclose", isclose}, {"allclose", allclose}}) {
    m.def(
        name,
        [f](In a, In b, double rtol, double atol, bool equal_nan) {
          return f(a.operand(), b.operand(), rtol, atol, equal_nan);
        },
        "a"_a, "b"_a, "rtol"_a = 1e-5, "atol"_a = 1e-8, "equal_nan"_a = false);
  }
  m.def(
      "array_equal", [](In a, In b, bool equal_nan) { return array_equal(a.operand(), b.operand(), equal_nan); }, "a"_a,
      "b"_a, "equal_nan"_a = false);
}

void bind_shapes(nb::module_& m, nb::class_<array>& methods) {
  m.def("reshape", [](In a, const Sizes& shape) { return reshape(a.get(), shape.get()); }, "a"_a, "shape"_a);
  m.def(
      "transpose", [](In a, const AxesLike& axes) { return transpose(a.get(), axes.get()); }, "a"_a,
      "axes"_a = nb::none());
  for (const auto& [name, f] :
       Table<const array&, const Axes&>{{"expand_dims", expand_dims}, {"flip", flip}, {"softmax", softmax}}) {
    m.def(name, [f](In a, const AxesLike& axis) { return f(a.get(), axis.get()); }, "a"_a, "axis"_a = nb::none());
  }
  both(
      m, methods, "squeeze", +[](const array& a, const AxesLike& axis) { return squeeze(a, axis.get()); },
      "axis"_a = nb::none());
  both(m, methods, "flatten", flatten, "start_axis"_a = 0, "end_axis"_a = -1);
  both(m, methods, "swapaxes", swapaxes, "axis1"_a, "axis2"_a);
  both(m, methods, "moveaxis", moveaxis, "source"_a, "destination"_a);
  both(m, methods, "diagonal", diagonal, "offset"_a = 0, "axis1"_a = 0, "axis2"_a = 1);
  both(m, methods, "view", +[](const array& a, const DtypeLike& dtype) { return view(a, dtype); }, "dtype"_a);
  both(
      m, methods, "split",
      +[](const array& a, const Sizes& parts, int axis) {
        return PySequence_Check(parts.ptr()) ? split_at(a, parts.get(), axis) : split(a, parts.get()[0], axis);
      },
      "indices_or_sections"_a, "axis"_a = 0);
  m.def("contiguous", [](In a) { return a.get(); }, "a"_a, "Evaluated arrays are always dense, so this is `a`.");
  m.def("broadcast_to", [](In a, const Sizes& shape) { return broadcast_to(a.get(), shape.get()); }, "a"_a, "shape"_a);
  m.def("tile", [](In a, const Sizes& reps) { return tile(a.get(), reps.get()); }, "a"_a, "reps"_a);
  m.def(
      "concatenate",
      [](const std::vector<ArrayLike>& arrays, OptionalAxis axis) {
        std::vector<array> parts = all_arrays(arrays);
        for (array& part : parts) part = axis ? part : flatten(part);
        return concatenate(parts, axis.value_or(0));
      },
      "arrays"_a, "axis"_a.none() = 0);
  m.def(
      "stack", [](const std::vector<ArrayLike>& arrays, int axis) { return stack(all_arrays(arrays), axis); },
      "arrays"_a, "axis"_a = 0);
  m.def(
      "take", [](In a, In indices, OptionalAxis axis) { return take(a.get(), indices.get(), axis); }, "a"_a,
      "indices"_a, "axis"_a = nb::none());
  m.def(
      "take_along_axis",
      [](In a, In indices, OptionalAxis axis) { return take_along_axis(a.get(), indices.get(), axis); }, "a"_a,
      "indices"_a, "axis"_a.none() = -1);
  m.def(
      "put_along_axis",
      [](In a, In indices, In values, OptionalAxis axis) {
        return put_along_axis(a.get(), indices.get(), values.operand(), axis);
      },
      "a"_a, "indices"_a, "values"_a, "axis"_a.none() = -1);
  m.def(
      "nonzero", [](In a) { return nb::tuple(nb::cast(nonzero(a.get()))); }, "a"_a,
      nb::sig("def nonzero(a: array | numpy.typing.ArrayLike) -> tuple[array, ...]"));
}

void bind_sorting(nb::module_& m) {
  for (const auto& [name, f] : Table<const array&, OptionalAxis>{{"sort", sort}, {"argsort", argsort}})
    m.def(name, [f](In a, OptionalAxis axis) { return f(a.get(), axis); }, "a"_a, "axis"_a.none() = -1);
  for (const auto& [name, f] : Table<const array&, std::int64_t, OptionalAxis>{
           {"partition", partition}, {"argpartition", argpartition}, {"topk", topk}}) {
    m.def(
        name, [f](In a, std::int64_t k, OptionalAxis axis) { return f(a.get(), k, axis); }, "a"_a,
        nb::arg(f == topk ? "k" : "kth"), "axis"_a.none() = -1);
  }
}

void bind_reductions(nb::module_& m, nb::class_<array>& methods) {
  for (const auto& [name, f] : Table<const array&, const Axes&, bool>{{"sum", sum},
                                                                      {"prod", prod},
                                                                      {"mean", mean},
                                                                      {"median", median},
                                                                      {"max", max},
                                                                      {"min", min},
                                                                      {"all", all},
                                                                      {"any", any},
                                                                      {"logsumexp", logsumexp}}) {
    const auto reduce = [f](In a, const AxesLike& axis, bool keepdims) { return f(a.get(), axis.get(), keepdims); };
    m.def(name, reduce, "a"_a, "axis"_a = nb::none(), "keepdims"_a = false);
    methods.def(name, reduce, "axis"_a = nb::none(), "keepdims"_a = false);
  }
  for (const auto& [name, f] : Table<const array&, const Axes&, bool, int>{{"var", var}, {"std", stddev}}) {
    const auto reduce = [f](In a, const AxesLike& axis, bool keepdims, int ddof) {
      return f(a.get(), axis.get(), keepdims, ddof);
    };
    m.def(name, reduce, "a"_a, "axis"_a = nb::none(), "keepdims"_a = false, "ddof"_a = 0);
    methods.def(name, reduce, "axis"_a = nb::none(), "keepdims"_a = false, "ddof"_a = 0);
  }
  both(m, methods, "argmax", argmax, "axis"_a = nb::none(), "keepdims"_a = false);
  both(m, methods, "argmin", argmin, "axis"_a = nb::none(), "keepdims"_a = false);
  for (const auto& [name, f] : Table<const array&, OptionalAxis, bool, bool>{
           {"cumsum", cumsum}, {"cumprod", cumprod}, {"cummax", cummax}, {"cummin", cummin}}) {
    both(m, methods, name, f, "axis"_a = nb::none(), "reverse"_a = false, "inclusive"_a = true);
  }
}

void bind_products(nb::module_& m) {
  for (const auto& [name, f] : Table<const array&, const array&>{{"matmul", matmul}, {"outer", outer}}) {
    m.def(name, [f](In a, In b) { return f(a.get(), b.get()); }, "a"_a, "b"_a);
  }
  for (const auto& [name, f] : Table<const array&, const array&, const ConvOptions&>{
           {"conv1d", conv1d}, {"conv2d", conv2d}, {"conv3d", conv3d}}) {
    m.def(
        name,
        [f](In input, In weight, const Sizes& stride, const Sizes& padding, const Sizes& dilation,
            std::int64_t groups) {
          return f(input.get(), weight.get(), {stride.get(), padding.get(), dilation.get(), groups});
        },
        "input"_a, "weight"_a, "stride"_a = 1, "padding"_a = 0, "dilation"_a = 1, "groups"_a = 1,
        "Channels come last in both.");
  }
}

}  // namespace

void bind_functions(nb::module_& package, nb::class_<array>& methods) {
  bind_creation(package);
  bind_elementwise(package, methods);
  bind_shapes(package, methods);
  bind_reductions(package, methods);
  bind_sorting(package);
  bind_products(package);
}

}  // namespace planish::python
