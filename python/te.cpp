// planish.te and planish.contrib.
#include <nanobind/stl/pair.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>

#include "planish/contrib.h"
#include "python/operands.h"

namespace planish::python {
namespace {

using te::Axis;
using te::Expr;
using te::Stage;
using te::Tensor;
using ExprOperator = Expr (*)(const Expr&, const Expr&);

bool is_scalar(PyObject* object) {
  return nb::isinstance<Expr>(object) || (PyNumber_Check(object) && !PySequence_Check(object));
}

Expr to_expr(nb::handle value) {
  if (nb::isinstance<Expr>(value)) return nb::cast<const Expr&>(value);
  if (PyBool_Check(value.ptr())) return te::cast(value.ptr() == Py_True, bool_);
  if (std::int64_t number = 0; PyIndex_Check(value.ptr()) && nb::try_cast(value, number)) return number;
  if (double number = 0; is_scalar(value.ptr()) && nb::try_cast(value, number)) return number;
  refuse_type(value, "a scalar", "a number, a size, or an expression such as A[i]");
}

struct Scalar : nb::object {
  NB_OBJECT_DEFAULT(Scalar, object, "Expr | float", is_scalar)
  operator Expr() const { return to_expr(*this); }
};

/// Calls `convert` on each item of a list or tuple, or on what is neither.
template <class Convert>
auto one_or_many(nb::handle given, const Convert& convert) {
  std::vector<decltype(convert(given))> all;
  if (!nb::isinstance<nb::list>(given) && !nb::isinstance<nb::tuple>(given)) return std::vector{convert(given)};
  for (const nb::handle item : given) all.push_back(convert(item));
  return all;
}

template <class T>
std::vector<T> list_of(nb::handle given) {
  return one_or_many(given, [](nb::handle item) {
    if (!nb::isinstance<T>(item)) refuse_type(item, "an argument", nb::type_name(nb::type<T>()).c_str());
    return nb::cast<T>(item);
  });
}

struct Scalars : nb::object {
  NB_OBJECT_DEFAULT(Scalars, object, "Expr | int | collections.abc.Sequence[Expr | int]", is_anything)
  std::vector<Expr> get() const { return one_or_many(*this, to_expr); }
};

nb::object number_or_expr(const Expr& size) { return size.constant() ? nb::cast(*size.constant()) : nb::cast(size); }

Tensor compute(const Scalars& sizes, const nb::callable& element, const std::string& name) {
  std::vector<std::string> axis_names;
  if (const nb::object code = nb::getattr(element, "__code__", nb::none());
      !code.is_none() && !nb::hasattr(element, "__self__")) {
    for (int i = 0; i < nb::cast<int>(code.attr("co_argcount")); ++i)
      axis_names.push_back(text_of(code.attr("co_varnames")[i]));
  }
  return te::compute_indexed(
      sizes.get(), [&](const std::vector<Expr>& index) { return to_expr(element(*to_tuple(index))); }, name,
      axis_names);
}

Tensor make_extern(const Scalars& shape, const std::vector<Tensor>& inputs, const nb::callable& calls,
                   const std::string& name, const DtypeLike& dtype) {
  const auto body = [&](const std::vector<Tensor>& ins, const Tensor& out) {
    return list_of<Expr>(calls(ins, std::vector{out}));
  };
  return te::extern_(shape.get(), inputs, body,
                     dtype.unless_none().value_or(inputs.empty() ? float32 : inputs[0].dtype()), name);
}

void bind_expressions(nb::module_& m) {
  nb::class_<Expr> expr(m, "Expr", "A scalar.");
  expr.def_prop_ro("dtype", &Expr::dtype);
  expr.def("__repr__", &Expr::str);
  expr.def("astype", [](const Expr& x, const DtypeLike& dtype) { return te::cast(x, dtype); }, "dtype"_a);
  expr.def("__bool__", [](const Expr& x) -> bool {
    throw Error(x.str() + " has no value until the kernel runs; use te.if_then_else, and & or | between conditions");
  });
  const std::pair<std::string, ExprOperator> operators[]{
      {"add", te::operator+ },
       {"sub", te::operator- },
        {"mul", te::operator* },
         {"truediv", te::operator/ }, {"floordiv", te::floordiv}, {"mod", te::operator% }, {"pow", te::power}};
  const std::pair<const char*, ExprOperator> comparisons[]{
      {"__lt__", te::operator<},
       {"__le__", te::operator<= },
        {"__gt__", te::operator> },
         {"__ge__", te::operator>= }, {"__eq__", te::operator== }, {"__ne__", te::operator!= } };
  const auto method = [&](const std::string& name, ExprOperator f, bool is_reflected = false) {
    expr.def(
        name.c_str(), [=](const Expr& a, const Scalar& b) { return is_reflected ? f(b, a) : f(a, b); },
        nb::is_operator());
  };
  for (const auto& [name, f] : operators) {
    method("__" + name + "__", f);
    method("__r" + name + "__", f, true);
  }
  for (const auto& [name, f] : comparisons) method(name, f);
  // In Python these spellings mean bits for integers, which a kernel does not offer.
  static constexpr auto kCondition = [](const Expr& x) {
    return x.dtype() == bool_ ? x
                              : throw Error("&, | and ~ join conditions, and " + x.str() +
                                            " is not one; put comparisons in parentheses");
  };
  method("__and__", [](const Expr& a, const Expr& b) { return kCondition(a) && kCondition(b); });
  method("__or__", [](const Expr& a, const Expr& b) { return kCondition(a) || kCondition(b); });
  expr.def("__invert__", [](const Expr& x) { return !kCondition(x); });
  expr.def("__neg__", [](const Expr& x) { return -x; });
  expr.def("__abs__", te::abs);
  nb::class_<Axis, Expr>(m, "Axis", "A loop, and the index that it runs through.")
      .def_prop_ro("name", &Axis::name)
      .def_prop_ro(
          "extent", [](const Axis& axis) { return number_or_expr(axis.extent()); },
          nb::sig("def extent(self) -> typing.Any"));

  m.def("var", te::var, "name"_a = "", "A size that each call takes from its inputs.");
  m.def(
      "const",
      [](const Scalar& x, const DtypeLike& dtype) {
        return te::cast(x, dtype.unless_none().value_or(to_expr(x).dtype()));
      },
      "value"_a, "dtype"_a = nb::none());
  m.def(
      "if_then_else",
      [](const Scalar& condition, const Scalar& a, const Scalar& b) { return te::if_then_else(condition, a, b); },
      "condition"_a, "then"_a, "otherwise"_a);
  const std::pair<const char*, Expr (*)(const Expr&)> functions[]{
      {"abs", te::abs},   {"sqrt", te::sqrt},       {"exp", te::exp},  {"log", te::log},
      {"tanh", te::tanh}, {"sigmoid", te::sigmoid}, {"erf", te::erf},  {"sin", te::sin},
      {"cos", te::cos},   {"floor", te::floor},     {"ceil", te::ceil}};
  for (const auto& [name, f] : functions) m.def(name, [f](const Scalar& x) { return f(x); }, "x"_a);
  for (const auto& [name, f] : {std::pair("max", &te::max), std::pair("min", &te::min)}) {
    m.def(
        name, [f](const Scalar& term, const Scalars& axis) { return f(term, list_of<Axis>(axis)); }, "term"_a,
        nb::kw_only(), "axis"_a);
  }
  for (const auto& [name, f] :
       {std::pair("max", &te::maximum), std::pair("min", &te::minimum), std::pair("power", &te::power)}) {
    m.def(name, [f](const Scalar& a, const Scalar& b) { return f(a, b); }, "a"_a, "b"_a);
  }
  m.def(
      "sum", [](const Scalar& term, const Scalars& axis) { return te::sum(term, list_of<Axis>(axis)); }, "term"_a,
      "axis"_a);
  m.def(
      "reduce_axis",
      [](const std::pair<Scalar, Scalar>& range, const std::string& name) {
        return te::reduce_axis(range.first, range.second, name);
      },
      "dom"_a, "name"_a = "k");
}

void bind_tensors(nb::module_& m) {
  nb::class_<Tensor>(m, "Tensor")
      .def_prop_ro("name", &Tensor::name)
      .def_prop_ro("dtype", &Tensor::dtype)
      .def_prop_ro(
          "shape",
          [](const Tensor& tensor) {
            nb::list sizes;
            for (const Expr& size : tensor.shape()) sizes.append(number_or_expr(size));
            return nb::tuple(sizes);
          },
          nb::sig("def shape(self) -> tuple[typing.Any, ...]"))
      .def_prop_ro(
          "op", [](const Tensor& tensor) { return tensor; },
          "An operation has one result, so the tensor stands for it.")
      .def_prop_ro("axis", &Tensor::axis, nb::rv_policy::copy)
      .def_prop_ro("reduce_axis", &Tensor::reduce_axis, nb::rv_policy::copy)
      .def("__getitem__", [](const Tensor& tensor, const Scalars& indices) { return tensor.at(indices.get()); })
      .def("__call__",
           [](const Tensor& tensor, const nb::args& indices) { return tensor.at(one_or_many(indices, to_expr)); })
      .def("__iter__",
           [](const Tensor& tensor) {
             throw nb::type_error(
                 ("'" + tensor.name() + "' has no elements yet, so it cannot be iterated; put it in a list").c_str());
           })
      .def("__eq__", &Tensor::operator==, nb::is_operator())
      .def("__hash__", [](const Tensor& tensor) { return std::hash<const void*>()(&*tensor); })
      .def("__repr__", [](const Tensor& tensor) { return "Tensor(" + tensor.name() + ")"; });
  m.def(
      "placeholder",
      [](const Scalars& shape, const DtypeLike& dtype, const std::string& name) {
        return te::placeholder(shape.get(), dtype, name);
      },
      "shape"_a, "dtype"_a = nb::none(), "name"_a = "placeholder");
  m.def("compute", compute, "shape"_a, "fcompute"_a, "name"_a = "compute");
  m.def("extern", make_extern, "shape"_a, "inputs"_a, "fcompute"_a, "name"_a = "extern", "dtype"_a = nb::none(),
        "`fcompute(ins, outs)` gives the call_extern, or a list of them, that fills outs[0].");
  m.def(
      "call_extern",
      [](const std::string& symbol, const nb::args& arguments, const std::string& library) {
        using Argument = std::variant<Tensor, Expr>;
        return te::call_extern(symbol,
                               one_or_many(arguments,
                                           [](nb::handle item) {
                                             return nb::isinstance<Tensor>(item) ? Argument(nb::cast<Tensor>(item))
                                                                                 : Argument(to_expr(item));
                                           }),
                               library);
      },
      "symbol"_a, "arguments"_a, "library"_a = "",
      "A tensor is passed as its address, an integer in 64 bits, and a float as te.const typed it.");
}

void bind_schedules(nb::module_& m) {
  nb::class_<te::ThreadAxis>(m, "ThreadAxis").def_ro("tag", &te::ThreadAxis::tag);
  m.def("thread_axis", te::thread_axis, "tag"_a);
  nb::class_<Stage> stage(m, "Stage", "The loops of one tensor.");
  stage.def_prop_ro("op", &Stage::op, nb::rv_policy::copy)
      .def_prop_ro("loops", &Stage::loops, nb::rv_policy::copy, "Outermost first.")
      .def(
          "split",
          [](const Stage& self, const Axis& axis, std::optional<std::int64_t> factor,
             std::optional<std::int64_t> parts) {
            if (factor.has_value() == parts.has_value()) throw Error("split: give either factor or nparts");
            return factor ? self.split(axis, *factor) : self.split_into(axis, *parts);
          },
          "parent"_a, "factor"_a = nb::none(), "nparts"_a = nb::none())
      .def("tile", &Stage::tile, "x_parent"_a, "y_parent"_a, "x_factor"_a, "y_factor"_a)
      .def("fuse", [](const Stage& self, const nb::args& axes) { return self.fuse(list_of<Axis>(axes)); })
      .def("reorder", [](const Stage& self, const nb::args& axes) { self.reorder(list_of<Axis>(axes)); })
      .def("unroll", &Stage::unroll, "var"_a)
      .def("vectorize", &Stage::vectorize, "var"_a)
      .def("parallel", &Stage::parallel, "var"_a)
      .def("bind", &Stage::bind, "ivar"_a, "thread_ivar"_a)
      .def("set_scope", &Stage::set_scope, "scope"_a)
      .def("compute_at", &Stage::compute_at, "parent"_a, "scope"_a)
      .def("compute_inline", &Stage::compute_inline)
      .def("compute_root", &Stage::compute_root);
  nb::class_<te::Schedule>(m, "Schedule")
      .def("__getitem__", &te::Schedule::operator[])
      .def_prop_ro("stages", &te::Schedule::stages, nb::rv_policy::copy);
  m.def("create_schedule", [](const Tensor& output) { return te::create_schedule({output}); }, "ops"_a);
  m.def("create_schedule", te::create_schedule, "ops"_a);

  m.def(
      "build",
      [](const te::Schedule& schedule, const std::vector<Tensor>& arguments, const std::string& target,
         const std::string& name, int threads, int device) {
        return te::build(schedule, arguments, {.target = target, .name = name, .threads = threads, .device = device});
      },
      "schedule"_a, "args"_a, "target"_a = "native", "name"_a = "", "threads"_a = 0, "device"_a = 0,
      "`args` are the placeholders, then the tensors that the function gives.");
  m.def("lower", te::lower, "schedule"_a, "args"_a, "target"_a = "native", "The loops that build would compile.");
  nb::class_<te::VectorUnit>(m, "VectorUnit")
      .def_ro("lanes", &te::VectorUnit::lanes, "Of float32.")
      .def_ro("registers", &te::VectorUnit::registers);
  m.def("vector_unit", te::vector_unit, "target"_a = "native");
}

template <auto kMatmul>
void bind_matmul(nb::module_ vendor) {
  vendor.def("matmul", kMatmul, "lhs"_a, "rhs"_a, "transa"_a = false, "transb"_a = false, "name"_a = "matmul");
}

template <auto kConv2d>
void bind_conv2d(nb::module_ vendor) {
  vendor.def(
      "conv2d",
      [](const Tensor& data, const Tensor& weight, const std::string& padding, const Sizes& stride,
         const std::string& name) { return kConv2d(data, weight, padding, stride.get(), name); },
      "data"_a, "weight"_a, "padding"_a = "SAME", "stride"_a = 1, "name"_a = "conv2d",
      "`data` is NHWC and `weight` is OHWI.");
}

}  // namespace

void bind_te(nb::module_& package) {
  nb::module_ m = package.def_submodule("te", "Custom kernels: tensor expressions and their schedules.");
  bind_expressions(m);
  bind_tensors(m);
  bind_schedules(m);

  nb::module_ vendors = package.def_submodule("contrib", "Vendors' libraries as tensors of te.");
  bind_matmul<contrib::cblas::matmul>(vendors.def_submodule("cblas", "OpenBLAS."));
  bind_conv2d<contrib::dnnl::conv2d>(vendors.def_submodule("dnnl", "oneDNN."));
  bind_matmul<contrib::cublas::matmul>(vendors.def_submodule("cublas", "cuBLAS, for the target cuda."));
  bind_conv2d<contrib::cudnn::conv2d>(vendors.def_submodule("cudnn", "cuDNN, for the target cuda."));
  const nb::module_ clblast = vendors.def_submodule("clblast", "CLBlast, for the target opencl.");
  bind_matmul<contrib::clblast::matmul>(clblast);
  bind_conv2d<contrib::clblast::conv2d>(clblast);
  const nb::module_ shaders = vendors.def_submodule("mps", "Metal Performance Shaders, for the target metal.");
  bind_matmul<contrib::mps::matmul>(shaders);
  bind_conv2d<contrib::mps::conv2d>(shaders);
}

}  // namespace planish::python
