// Lazy arrays and a scheduled kernel, from C++.
//   c++ -std=c++20 custom_kernel.cpp -I include -L build/lib -lplanish -lplanish_runtime -Wl,-rpath,build/lib
#include <planish/planish.h>

#include <iostream>

namespace pl = planish;
namespace te = planish::te;

namespace {

/// The length of each row, for any number of rows and columns.
pl::Model build_row_norms() {
  const te::Expr rows = te::var("rows");
  const te::Expr columns = te::var("columns");
  const te::Tensor x = te::placeholder({rows, columns}, pl::float32, "x");
  const te::Axis k = te::reduce_axis(0, columns);
  const te::Tensor squares =
      te::compute({rows}, [&](const te::Expr& i) { return te::sum(x(i, k) * x(i, k), {k}); }, "squares");
  const te::Tensor norms = te::compute({rows}, [&](const te::Expr& i) { return te::sqrt(squares(i)); }, "norms");

  const te::Schedule s = te::create_schedule({norms});
  const auto [outer, inner] = s[norms].split(norms.axis()[0], 16);
  s[norms].parallel(outer);
  s[norms].vectorize(inner);
  s[squares].compute_at(s[norms], outer);
  return te::build(s, {x, norms});
}

}  // namespace

int main() {
  const pl::Model row_norms = build_row_norms();
  const pl::array x = pl::random::normal({37, 5}, pl::float32, 0, 1, pl::random::key(0));

  // As a lazy operation...
  const pl::array unit = x / pl::expand_dims(pl::call(row_norms, {x})[0], 1);
  const pl::array lengths = pl::sum(unit * unit, 1);
  std::cout << lengths << '\n';

  // ...and on the program's own memory.
  const std::vector<float> sides{3, 4, 5, 12};
  const pl::NDArray result = row_norms.run({{"x", pl::NDArray::view(sides, {2, 2})}}).at("norms");
  const std::span<float> hypotenuses = result.values<float>();
  std::cout << hypotenuses[0] << ' ' << hypotenuses[1] << '\n';

  return pl::allclose(lengths, 1).item<bool>() && hypotenuses[0] == 5 && hypotenuses[1] == 13 ? 0 : 1;
}
