// Making, reshaping, indexing, reducing and multiplying lazy arrays.
#pragma once

#include "planish/elementwise.h"

#pragma GCC visibility push(default)
namespace planish {

/// One axis or several. By default, all.
struct Axes {
  Axes() = default;
  Axes(int axis) : listed(std::vector{axis}) {}
  Axes(std::initializer_list<int> axes) : listed(axes) {}
  Axes(std::vector<int> axes) : listed(std::move(axes)) {}

  std::optional<std::vector<int>> listed;
};

array full(const Extents& shape, const Operand& value, std::optional<Dtype> dtype = {});
array zeros(const Extents& shape, Dtype dtype = float32);
array ones(const Extents& shape, Dtype dtype = float32);
array zeros_like(const array& x);
array ones_like(const array& x);
/// The arguments must be numbers, not arrays. By default, the type is float32 if any is a float, and otherwise int32.
array arange(const Operand& start, const Operand& stop, const Operand& step = 1, std::optional<Dtype> dtype = {});
inline array arange(const Operand& stop) { return arange(0, stop); }
array linspace(double start, double stop, std::int64_t num = 50, bool endpoint = true, Dtype dtype = float32);
array eye(std::int64_t n, std::optional<std::int64_t> m = {}, std::int64_t k = 0, Dtype dtype = float32);
array tril(const array& x, std::int64_t k = 0);
array triu(const array& x, std::int64_t k = 0);

/// One size may be -1.
array reshape(const array& x, Extents shape);
array flatten(const array& x, int start_axis = 0, int end_axis = -1);
array squeeze(const array& x, const Axes& axes = {});
array expand_dims(const array& x, const Axes& axes);
/// By default, reverses the axes.
array transpose(const array& x, const Axes& axes = {});
array swapaxes(const array& x, int axis1, int axis2);
array moveaxis(const array& x, int source, int destination);
array broadcast_to(const Operand& x, const Extents& shape);
Extents broadcast_shapes(const Extents& a, const Extents& b);
/// The same bytes as another type. The last axis grows or shrinks to fit.
array view(const array& x, Dtype dtype);
array concatenate(const std::vector<array>& arrays, int axis = 0);
array stack(const std::vector<array>& arrays, int axis = 0);
/// Splits `axis` into `sections` equal parts.
std::vector<array> split(const array& x, std::int64_t sections, int axis = 0);
/// Splits `axis` before each of `positions`.
std::vector<array> split_at(const array& x, const Extents& positions, int axis = 0);
/// `widths` has the padding before and after each axis, or one pair for all axes.
array pad(const array& x, const std::vector<std::pair<std::int64_t, std::int64_t>>& widths, const Operand& value = 0);
array flip(const array& x, const Axes& axes = {});
array tile(const array& x, Extents repeats);
/// Here and below, no `axis` means the flattened array.
array repeat(const array& x, std::int64_t repeats, std::optional<int> axis = {});
array roll(const array& x, std::int64_t shift, std::optional<int> axis = {});

/// An index beyond its axis, or too many of them.
class IndexError : public Error {
 public:
  using Error::Error;
};

struct Slice {
  std::optional<std::int64_t> start = {};
  std::optional<std::int64_t> stop = {};
  std::int64_t step = 1;
};
struct NewAxis {};
struct Ellipsis {};
/// An array holds positions or is a boolean mask. It is evaluated at once, to check the positions or count the hits.
using Index = std::variant<std::int64_t, Slice, NewAxis, Ellipsis, array>;

/// NumPy's `x[indices]`.
array get_item(const array& x, const std::vector<Index>& indices);
/// What `x` would be after `x[indices] = value`.
array set_item(const array& x, const std::vector<Index>& indices, const Operand& value);
enum class Update : std::uint8_t { add, subtract, multiply, divide, maximum, minimum };
/// Python's `x.at[indices].add(value)` and its like. Unlike in an assignment, each repetition of an index counts.
array update_at(const array& x, const std::vector<Index>& indices, Update update, const Operand& value);
array take(const array& x, const array& indices, std::optional<int> axis = {});
array take_along_axis(const array& x, const array& indices, std::optional<int> axis = -1);
/// A copy of `x` with `values` where `take_along_axis` would read.
array put_along_axis(const array& x, const array& indices, const Operand& values, std::optional<int> axis = -1);
/// For each axis, the positions of the elements that are not zero. Evaluates `x`, to count them.
std::vector<array> nonzero(const array& x);
array diagonal(const array& x, std::int64_t offset = 0, int axis1 = 0, int axis2 = 1);

array sum(const array& x, const Axes& axes = {}, bool keepdims = false);
array prod(const array& x, const Axes& axes = {}, bool keepdims = false);
array mean(const array& x, const Axes& axes = {}, bool keepdims = false);
array max(const array& x, const Axes& axes = {}, bool keepdims = false);
array min(const array& x, const Axes& axes = {}, bool keepdims = false);
array all(const array& x, const Axes& axes = {}, bool keepdims = false);
array any(const array& x, const Axes& axes = {}, bool keepdims = false);
array logsumexp(const array& x, const Axes& axes = {}, bool keepdims = false);
array var(const array& x, const Axes& axes = {}, bool keepdims = false, int ddof = 0);
/// `std` in Python.
array stddev(const array& x, const Axes& axes = {}, bool keepdims = false, int ddof = 0);
array argmax(const array& x, std::optional<int> axis = {}, bool keepdims = false);
array argmin(const array& x, std::optional<int> axis = {}, bool keepdims = false);
array softmax(const array& x, const Axes& axes = {});
array cumsum(const array& x, std::optional<int> axis = {}, bool reverse = false, bool inclusive = true);
array cumprod(const array& x, std::optional<int> axis = {}, bool reverse = false, bool inclusive = true);
array cummax(const array& x, std::optional<int> axis = {}, bool reverse = false, bool inclusive = true);
array cummin(const array& x, std::optional<int> axis = {}, bool reverse = false, bool inclusive = true);
array array_equal(const Operand& a, const Operand& b, bool equal_nan = false);
array allclose(const Operand& a, const Operand& b, double rtol = 1e-5, double atol = 1e-8, bool equal_nan = false);

// The order is ascending, with NaN last. Positions are uint32, and equal elements keep their order in them.
array sort(const array& x, std::optional<int> axis = -1);
array argsort(const array& x, std::optional<int> axis = -1);
/// Element `kth` is where sorting would put it. No element before it is greater, and none after it is less.
array partition(const array& x, std::int64_t kth, std::optional<int> axis = -1);
array argpartition(const array& x, std::int64_t kth, std::optional<int> axis = -1);
/// The `k` greatest elements, in ascending order.
array topk(const array& x, std::int64_t k, std::optional<int> axis = -1);
array median(const array& x, const Axes& axes = {}, bool keepdims = false);

array matmul(const array& a, const array& b);
array outer(const array& a, const array& b);

/// Each list has one entry for every spatial axis, or one for all.
struct ConvOptions {
  Extents stride = {1};
  Extents padding = {0};
  Extents dilation = {1};
  std::int64_t groups = 1;
};

// `input` is [batch, spatial..., channels], and `weight` is [output channels, kernel..., channels of a group].
array conv1d(const array& input, const array& weight, const ConvOptions& options = {});
array conv2d(const array& input, const array& weight, const ConvOptions& options = {});
array conv3d(const array& input, const array& weight, const ConvOptions& options = {});

}  // namespace planish
#pragma GCC visibility pop
