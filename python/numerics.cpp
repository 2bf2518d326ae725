// The functions of lazy arrays that contract, transform, pad and draw random numbers, under MLX's names and arguments.
#include "planish/numerics.h"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/variant.h>

#include "planish/fft.h"
#include "planish/linalg.h"
#include "planish/padding.h"
#include "planish/random.h"
#include "python/operands.h"

namespace planish::python {
namespace {

template <class Value>
using Named = std::initializer_list<std::pair<const char*, Value>>;
using Given = const ArrayLike&;

/// The choice that has the name `given`. `others` lists names that the caller has dealt with.
template <class Value>
Value choice_named(const char* argument, const std::string& given, Named<Value> choices, std::string others = "") {
  for (const auto& [name, value] : choices) {
    if (given == name) return value;
    others += (others.empty() ? "" : ", ") + std::string(name);
  }
  throw Error("the " + std::string(argument) + " is '" + given + "'; expected one of " + others);
}

std::vector<array> arrays_of(const nb::args& given) {
  std::vector<array> arrays;
  for (const nb::handle each : given) arrays.push_back(to_array(each));
  return arrays;
}

nb::tuple as_tuple(const std::vector<array>& arrays) { return nb::tuple(nb::cast(arrays)); }

std::optional<Extents> sizes_or_none(const std::optional<Sizes>& given) {
  return given ? std::optional(given->get()) : std::nullopt;
}

array norm_of(Given a, const std::optional<std::variant<double, std::string>>& order, const AxesLike& axis,
              bool keepdims) {
  const array x = a.get();
  const Axes axes = axis.get();
  if (!order) return linalg::norm(x, axes, keepdims);
  if (const double* number = std::get_if<double>(&*order)) return linalg::norm(x, *number, axes, keepdims);
  const auto& name = std::get<std::string>(*order);
  if (name != "fro" && name != "f") throw Error("the order is '" + name + "'; expected a number or 'fro'");
  if ((axes.listed ? std::ssize(*axes.listed) : x.ndim()) != 2)
    throw Error("the Frobenius norm runs along two axes; name them, or leave out the order");
  return linalg::norm(x, axes, keepdims);
}

void bind_linalg(nb::module_& m) {
  m.def(
      "einsum",
      [](const std::string& subscripts, const nb::args& operands) { return einsum(subscripts, arrays_of(operands)); },
      "subscripts"_a, "operands"_a);
  m.def(
      "tensordot",
      [](Given a, Given b, const std::variant<int, std::pair<AxesLike, AxesLike>>& axes) {
        if (const int* count = std::get_if<int>(&axes)) return tensordot(a.get(), b.get(), *count);
        const auto listed = [](const AxesLike& given) { return given.get().listed.value_or(std::vector<int>()); };
        return tensordot(a.get(), b.get(), listed(std::get<1>(axes).first), listed(std::get<1>(axes).second));
      },
      "a"_a, "b"_a, "axes"_a = 2);
  for (const auto& [name, f] : Named<decltype(&kron)>{{"inner", inner}, {"kron", kron}})
    m.def(name, [f](Given a, Given b) { return f(a.get(), b.get()); }, "a"_a, "b"_a);
  m.def(
      "trace",
      [](Given a, std::int64_t offset, int axis1, int axis2, const DtypeLike& dtype) {
        return trace(a.get(), offset, axis1, axis2, dtype.unless_none());
      },
      "a"_a, "offset"_a = 0, "axis1"_a = 0, "axis2"_a = 1, "dtype"_a = nb::none());
  m.def(
      "addmm",
      [](Given c, Given a, Given b, double alpha, double beta) {
        return addmm(c.get(), a.get(), b.get(), alpha, beta);
      },
      "c"_a, "a"_a, "b"_a, "alpha"_a = 1.0, "beta"_a = 1.0);
  m.def_submodule("linalg", "Norms of vectors and matrices.")
      .def("norm", norm_of, "a"_a, "ord"_a = nb::none(), "axis"_a = nb::none(), "keepdims"_a = false);
}

fft::Norm norm_named(const std::optional<std::string>& name) {
  using enum fft::Norm;
  return choice_named<fft::Norm>("norm", name.value_or("backward"),
                                 {{"backward", backward}, {"ortho", ortho}, {"forward", forward}});
}

void bind_fft(nb::module_ m) {
  using namespace fft;
  using NormName = const std::optional<std::string>&;
  for (const auto& [name, f] :
       Named<decltype(&ifft)>{{"fft", fft::fft}, {"ifft", ifft}, {"rfft", rfft}, {"irfft", irfft}}) {
    m.def(
        name,
        [f](Given a, std::optional<std::int64_t> n, int axis, NormName norm) {
          return f(a.get(), n, axis, norm_named(norm));
        },
        "a"_a, "n"_a = nb::none(), "axis"_a = -1, "norm"_a.none() = "backward");
  }
  for (const auto& [stem, f] :
       Named<decltype(&fftn)>{{"fft", fftn}, {"ifft", ifftn}, {"rfft", rfftn}, {"irfft", irfftn}}) {
    for (const auto& [suffix, default_axes] : Named<nb::object>{{"n", nb::none()}, {"2", nb::make_tuple(-2, -1)}}) {
      m.def((std::string(stem) + suffix).c_str(),
            [f](Given a, const std::optional<Sizes>& s, const AxesLike& axes, NormName norm) {
              return f(a.get(), sizes_or_none(s), axes.get(), norm_named(norm));
            },
            "a"_a, "s"_a = nb::none(), "axes"_a.none() = default_axes, "norm"_a.none() = "backward");
    }
  }
  for (const auto& [name, f] : Named<decltype(&fftshift)>{{"fftshift", fftshift}, {"ifftshift", ifftshift}})
    m.def(name, [f](Given a, const AxesLike& axes) { return f(a.get(), axes.get()); }, "a"_a, "axes"_a = nb::none());
  m.def("fftfreq", fftfreq, "n"_a, "d"_a = 1.0);
  m.def("rfftfreq", rfftfreq, "n"_a, "d"_a = 1.0);
}

/// An int, a pair, or a pair for each axis.
std::vector<std::pair<std::int64_t, std::int64_t>> pad_widths(nb::handle given) {
  if (std::vector<std::pair<std::int64_t, std::int64_t>> pairs; nb::try_cast(given, pairs)) return pairs;
  const Extents widths = nb::borrow<Sizes>(given).get();
  if (widths.size() > 2) throw Error("pad_width must be an int, a pair, or a pair for each axis");
  return {{widths.at(0), widths.back()}};
}

void bind_padding(nb::module_& m) {
  m.def(
      "pad",
      [](Given a, nb::handle widths, const std::string& mode, Given value) {
        using enum PadMode;
        if (mode == "constant") return pad(a.get(), pad_widths(widths), value.operand());
        return pad(a.get(), pad_widths(widths),
                   choice_named<PadMode>(
                       "mode", mode, {{"edge", edge}, {"reflect", reflect}, {"symmetric", symmetric}, {"wrap", wrap}},
                       "constant"));
      },
      "a"_a, "pad_width"_a, "mode"_a = "constant", "constant_values"_a = 0);
  m.def(
      "repeat",
      [](Given a, Given repeats, std::optional<int> axis) {
        const array x = a.get();
        const array counts = repeats.get();
        return without_gil([&] { return repeat(x, counts, axis); });
      },
      "array"_a, "repeats"_a, "axis"_a = nb::none());
  m.def(
      "roll", [](Given a, const Sizes& shift, const AxesLike& axis) { return roll(a.get(), shift.get(), axis.get()); },
      "a"_a, "shift"_a, "axis"_a = nb::none());
  m.def(
      "tri",
      [](std::int64_t n, std::optional<std::int64_t> columns, std::int64_t k, const DtypeLike& dtype) {
        return tri(n, columns, k, dtype);
      },
      "n"_a, "m"_a = nb::none(), "k"_a = 0, "dtype"_a = nb::none());
  m.def("diag", [](Given a, std::int64_t k) { return diag(a.get(), k); }, "a"_a, "k"_a = 0);
  m.def(
      "meshgrid",
      [](const nb::args& arrays, bool sparse, const std::string& indexing) {
        using enum GridIndexing;
        return as_tuple(meshgrid(arrays_of(arrays), sparse,
                                 choice_named<GridIndexing>("indexing", indexing, {{"xy", xy}, {"ij", ij}})));
      },
      "arrays"_a, "sparse"_a = false, "indexing"_a = "xy");
  m.def(
      "broadcast_arrays", [](const nb::args& arrays) { return as_tuple(broadcast_arrays(arrays_of(arrays))); },
      "arrays"_a);
  m.def(
      "unflatten", [](Given a, int axis, const Sizes& shape) { return unflatten(a.get(), axis, shape.get()); }, "a"_a,
      "axis"_a, "shape"_a);
  for (const auto& [name, f] : Named<decltype(&atleast_1d)>{
           {"atleast_1d", atleast_1d}, {"atleast_2d", atleast_2d}, {"atleast_3d", atleast_3d}}) {
    m.def(
        name,
        [f](const nb::args& given) -> std::variant<array, std::vector<array>> {
          std::vector<array> arrays = arrays_of(given);
          for (array& x : arrays) x = f(x);
          if (arrays.size() == 1) return arrays[0];
          return arrays;
        },
        "arys"_a);
  }
}

void bind_arithmetic(nb::module_& m, nb::class_<array>& methods) {
  m.def(
      "diff", [](Given a, std::int64_t n, int axis) { return diff(a.get(), n, axis); }, "a"_a, "n"_a = 1,
      "axis"_a = -1);
  m.def("divmod", [](Given a, Given b) { return divmod(a.operand(), b.operand()); }, "a"_a, "b"_a);
  methods.def("__divmod__", [](const array& a, Given b) { return divmod(a, b.operand()); }, nb::is_operator());
  methods.def("__rdivmod__", [](const array& b, Given a) { return divmod(a.operand(), b); }, nb::is_operator());
  m.def(
      "count_nonzero",
      [](Given a, const AxesLike& axis, bool keepdims) { return count_nonzero(a.get(), axis.get(), keepdims); }, "a"_a,
      "axis"_a = nb::none(), "keepdims"_a = false);
  for (const auto& [name, f] : Named<decltype(&isposinf)>{{"isposinf", isposinf}, {"isneginf", isneginf}})
    m.def(name, [f](Given a) { return f(a.get()); }, "a"_a);
  m.def(
      "nan_to_num",
      [](Given a, double nan, std::optional<double> posinf, std::optional<double> neginf) {
        return nan_to_num(a.get(), nan, posinf, neginf);
      },
      "a"_a, "nan"_a = 0.0, "posinf"_a = nb::none(), "neginf"_a = nb::none());
}

void bind_random(nb::module_ m) {
  using random::Key;
  m.def("seed", random::seed, "seed"_a);
  m.def("key", random::key, "seed"_a);
  m.def("split", random::split, "key"_a, "num"_a = 2);
  m.def(
      "uniform",
      [](Given low, Given high, const Sizes& shape, const DtypeLike& dtype, const Key& key) {
        return random::uniform(low.operand(), high.operand(), shape.get(), dtype, key);
      },
      "low"_a = 0, "high"_a = 1, "shape"_a = nb::tuple(), "dtype"_a = nb::none(), "key"_a = nb::none());
  m.def(
      "normal",
      [](const Sizes& shape, const DtypeLike& dtype, const std::optional<ArrayLike>& loc,
         const std::optional<ArrayLike>& scale, const Key& key) {
        return random::normal(shape.get(), dtype, loc ? loc->operand() : 0, scale ? scale->operand() : 1, key);
      },
      "shape"_a = nb::tuple(), "dtype"_a = nb::none(), "loc"_a = nb::none(), "scale"_a = nb::none(),
      "key"_a = nb::none());
  m.def(
      "randint",
      [](Given low, Given high, const Sizes& shape, const DtypeLike& dtype, const Key& key) {
        return random::randint(low.operand(), high.operand(), shape.get(), dtype.unless_none().value_or(int32), key);
      },
      "low"_a, "high"_a, "shape"_a = nb::tuple(), "dtype"_a = nb::none(), "key"_a = nb::none());
  m.def(
      "bernoulli",
      [](Given p, const std::optional<Sizes>& shape, const Key& key) {
        return random::bernoulli(p.operand(), sizes_or_none(shape), key);
      },
      "p"_a = 0.5, "shape"_a = nb::none(), "key"_a = nb::none());
  m.def(
      "truncated_normal",
      [](Given lower, Given upper, const std::optional<Sizes>& shape, const DtypeLike& dtype, const Key& key) {
        return random::truncated_normal(lower.operand(), upper.operand(), sizes_or_none(shape), dtype, key);
      },
      "lower"_a, "upper"_a, "shape"_a = nb::none(), "dtype"_a = nb::none(), "key"_a = nb::none());
  m.def(
      "gumbel",
      [](const Sizes& shape, const DtypeLike& dtype, const Key& key) {
        return random::gumbel(shape.get(), dtype, key);
      },
      "shape"_a = nb::tuple(), "dtype"_a = nb::none(), "key"_a = nb::none());
  m.def(
      "laplace",
      [](const Sizes& shape, const DtypeLike& dtype, Given loc, Given scale, const Key& key) {
        return random::laplace(shape.get(), dtype, loc.operand(), scale.operand(), key);
      },
      "shape"_a = nb::tuple(), "dtype"_a = nb::none(), "loc"_a = 0.0, "scale"_a = 1.0, "key"_a = nb::none());
  m.def(
      "categorical",
      [](Given logits, int axis, const std::optional<Sizes>& shape, std::optional<std::int64_t> num_samples,
         const Key& key) {
        if (shape && num_samples) throw Error("categorical takes a shape or num_samples, not both");
        return num_samples ? random::categorical_samples(logits.get(), *num_samples, axis, key)
                           : random::categorical(logits.get(), axis, sizes_or_none(shape), key);
      },
      "logits"_a, "axis"_a = -1, "shape"_a = nb::none(), "num_samples"_a = nb::none(), "key"_a = nb::none());
  m.def(
      "permutation",
      [](Given x, int axis, const Key& key) {
        const Operand given = x.operand();
        const auto* count = std::get_if<std::int64_t>(&given.value);
        return count ? random::permutation(*count, key) : random::permutation(asarray(given), axis, key);
      },
      "x"_a, "axis"_a = 0, "key"_a = nb::none());
}

}  // namespace

void bind_numerics(nb::module_& package, nb::class_<array>& methods) {
  bind_linalg(package);
  bind_padding(package);
  bind_arithmetic(package, methods);
  bind_fft(package.def_submodule("fft", "Discrete Fourier transforms, at any length."));
  bind_random(package.def_submodule("random", "Seeded random arrays. A key gives the bits that it gives in MLX."));
}

}  // namespace planish::python
