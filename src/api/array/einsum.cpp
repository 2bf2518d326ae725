// Einstein summation, and the products that are cases of it.
#include <numeric>

#include "api/array/node.h"
#include "planish/linalg.h"

namespace planish {

using namespace lazy;

namespace {

/// A letter's code, or for an axis of an ellipsis its position from the right, as a negative number.
using Label = int;
using Labels = std::vector<Label>;

bool has_label(const Labels& labels, Label label) { return std::ranges::count(labels, label) > 0; }

template <class Predicate>
Labels labels_where(const Labels& labels, const Predicate& is_chosen) {
  Labels chosen;
  std::ranges::copy_if(labels, std::back_inserter(chosen), is_chosen);
  return chosen;
}

Labels chained(std::initializer_list<Labels> parts) {
  Labels all;
  for (const Labels& part : parts) all.insert(all.end(), part.begin(), part.end());
  return all;
}

/// An array with a label for each axis.
struct Factor {
  int axis_of(Label label) const { return static_cast<int>(std::ranges::find(labels, label) - labels.begin()); }
  std::vector<int> axes_of(const Labels& chosen) const {
    std::vector<int> axes;
    for (const Label label : chosen) {
      if (has_label(labels, label)) axes.push_back(axis_of(label));
    }
    return axes;
  }
  /// The size along each label, which is 1 where the factor lacks it.
  Extents sizes_of(const Labels& chosen) const {
    Extents sizes;
    for (const Label label : chosen) sizes.push_back(has_label(labels, label) ? x.shape(axis_of(label)) : 1);
    return sizes;
  }
  array arranged(const Labels& order) const { return reshape(transpose(x, axes_of(order)), sizes_of(order)); }
  array as_matrices(const Labels& batch, const Labels& rows, const Labels& columns) const {
    Extents shape = sizes_of(batch);
    shape.insert(shape.end(), {element_count(sizes_of(rows)), element_count(sizes_of(columns))});
    return reshape(arranged(chained({batch, rows, columns})), shape);
  }
  Factor summed_except(const Labels& kept) const {
    const Labels summed = labels_where(labels, [&](Label label) { return !has_label(kept, label); });
    if (summed.empty()) return *this;
    return {astype(sum(x, axes_of(summed)), x.dtype()),
            labels_where(labels, [&](Label label) { return has_label(kept, label); })};
  }

  array x;
  Labels labels;
};

/// Multiplies two factors of one type, and sums over the labels that both have and that are not `kept`.
Factor contract(const Factor& a, const Factor& b, const Labels& kept) {
  const Labels batch =
      labels_where(a.labels, [&](Label each) { return has_label(b.labels, each) && has_label(kept, each); });
  const Labels depth =
      labels_where(a.labels, [&](Label each) { return has_label(b.labels, each) && !has_label(kept, each); });
  const Labels rows = labels_where(a.labels, [&](Label each) { return !has_label(b.labels, each); });
  const Labels columns = labels_where(b.labels, [&](Label each) { return !has_label(a.labels, each); });
  // Outer products and dot products have no operand to reuse, and fuse as element-wise work. That would round each
  // product of half floats, which a matmul does not.
  if (depth.empty() || (rows.empty() && columns.empty() && !is_half(a.x.dtype()))) {
    const Labels all = chained({a.labels, columns});
    return Factor{a.arranged(all) * b.arranged(all), all}.summed_except(chained({batch, rows, columns}));
  }
  Extents shape = a.sizes_of(chained({batch, rows}));
  std::ranges::copy(b.sizes_of(columns), std::back_inserter(shape));
  return {reshape(matmul(a.as_matrices(batch, rows, depth), b.as_matrices(batch, depth, columns)), shape),
          chained({batch, rows, columns})};
}

class Summation {
 public:
  Summation(std::string_view subscripts, const std::vector<array>& operands) : subscripts_(subscripts) {
    std::string text(subscripts);
    std::erase(text, ' ');
    const std::size_t arrow = text.find("->");
    const std::string inputs = text.substr(0, arrow);
    if (const auto terms = std::ranges::count(inputs, ',') + 1; terms != std::ssize(operands))
      refuse(fmt::format("has subscripts for {} operands, but got {}", terms, operands.size()));
    Dtype dtype = bool_;
    for (const array& operand : operands) dtype = promote_types(dtype, operand.dtype());
    std::size_t start = 0;
    for (const array& operand : operands) {
      const std::size_t end = inputs.find(',', start);
      add_operand(inputs.substr(start, end - start), astype(operand, dtype));
      start = end + 1;
    }
    if (arrow != std::string::npos) {
      read_output(text.substr(arrow + 2));
      return;
    }
    for (const auto& [label, size] : sizes_) {
      if (label < 0 || std::ranges::count(inputs, label) == 1) output_.push_back(label);
    }
  }

  array result() && {
    // As in MLX, the sum of a single operand widens narrow integers, as `sum` does.
    if (Factor& only = factors_[0]; factors_.size() == 1 && only.labels.size() > output_.size())
      only.x = astype(only.x, sum(only.x).dtype());
    for (Factor& factor : factors_) drop_broadcast_axes(factor);
    for (std::size_t i = 0; i < factors_.size(); ++i) factors_[i] = factors_[i].summed_except(needed_without(i, i));
    while (factors_.size() > 1) {
      const auto [i, j] = best_pair();
      factors_[i] = contract(factors_[i], factors_[j], needed_without(i, j));
      factors_.erase(factors_.begin() + static_cast<std::ptrdiff_t>(j));
    }
    return factors_[0].arranged(output_);
  }

 private:
  [[noreturn]] void refuse(const std::string& reason) const { throw UserError("einsum '{}' {}", subscripts_, reason); }

  static std::string name_of(Label label) {
    return label < 0 ? fmt::format("axis {} of the ellipsis", label) : fmt::format("'{}'", static_cast<char>(label));
  }

  Labels parse(const std::string& term, int ellipsis_rank) const {
    Labels labels;
    const std::size_t ellipsis = term.find("...");
    for (std::size_t i = 0; i < term.size(); ++i) {
      if (i == ellipsis) {
        for (Label label = -ellipsis_rank; label < 0; ++label) labels.push_back(label);
        i += 2;
      } else if ((term[i] >= 'a' && term[i] <= 'z') || (term[i] >= 'A' && term[i] <= 'Z')) {
        labels.push_back(term[i]);
      } else {
        refuse("has a term that is not the letters a to z and A to Z, with at most one '...'");
      }
    }
    return labels;
  }

  void add_operand(const std::string& term, const array& x) {
    Factor factor{x, parse(term, x.ndim() - static_cast<int>(parse(term, 0).size()))};
    if (std::ssize(factor.labels) != x.ndim())
      refuse(fmt::format("labels {} axes with '{}', but that operand is {}", factor.labels.size(), term, describe(x)));
    for (const Label label : Labels(factor.labels)) take_diagonals(factor, label);
    for (const Label label : factor.labels) {
      const std::int64_t own = factor.x.shape(factor.axis_of(label));
      std::int64_t& size = sizes_.try_emplace(label, 1).first->second;
      if (size == 1) size = own;
      if (own != 1 && own != size)
        refuse(fmt::format("gives {} the sizes {} and {}; they must be equal or 1", name_of(label), size, own));
    }
    factors_.push_back(std::move(factor));
  }

  /// Leaves one axis with the label.
  void take_diagonals(Factor& factor, Label label) const {
    while (std::ranges::count(factor.labels, label) > 1) {
      const int first = factor.axis_of(label);
      factor.labels.erase(factor.labels.begin() + first);
      const int second = factor.axis_of(label) + 1;
      factor.labels.erase(factor.labels.begin() + second - 1);
      if (factor.x.shape(first) != factor.x.shape(second))
        refuse(fmt::format("repeats {} on axes of {} that differ in size", name_of(label), describe(factor.x)));
      factor.x = diagonal(factor.x, 0, first, second);
      factor.labels.push_back(label);
    }
  }

  void read_output(const std::string& term) {
    const int ellipsis_rank = sizes_.empty() ? 0 : std::max(-sizes_.begin()->first, 0);
    output_ = parse(term, ellipsis_rank);
    if (ellipsis_rank > 0 && !has_label(output_, -1)) refuse("needs '...' in its output, since the operands' has axes");
    for (const Label label : output_) {
      if (!sizes_.contains(label)) refuse(fmt::format("has {} in its output, but in no operand", name_of(label)));
      if (std::ranges::count(output_, label) > 1) refuse(fmt::format("has {} twice in its output", name_of(label)));
    }
  }

  /// A factor that is broadcast along a label does not depend on it.
  void drop_broadcast_axes(Factor& factor) const {
    const Labels spanned = labels_where(
        factor.labels, [&](Label each) { return factor.x.shape(factor.axis_of(each)) == sizes_.at(each); });
    factor = {reshape(factor.x, factor.sizes_of(spanned)), spanned};
  }

  /// The labels of the output, and of all factors but two.
  Labels needed_without(std::size_t first, std::size_t second) const {
    Labels needed = output_;
    for (std::size_t i = 0; i < factors_.size(); ++i) {
      if (i != first && i != second) std::ranges::copy(factors_[i].labels, std::back_inserter(needed));
    }
    return needed;
  }

  /// Prefers a pair that shares a label, then the one whose product frees the most elements, then the least work.
  std::pair<std::size_t, std::size_t> best_pair() const {
    const auto count = [&](const Labels& labels) {
      double elements = 1;
      for (const Label label : labels) elements *= static_cast<double>(sizes_.at(label));
      return elements;
    };
    std::vector<std::tuple<bool, double, double, std::size_t, std::size_t>> costs;
    for (std::size_t j = 1; j < factors_.size(); ++j) {
      for (std::size_t i = 0; i < j; ++i) {
        const Labels& a = factors_[i].labels;
        const Labels& b = factors_[j].labels;
        const Labels all = chained({a, labels_where(b, [&](Label each) { return !has_label(a, each); })});
        const Labels needed = needed_without(i, j);
        const double left = count(labels_where(all, [&](Label each) { return has_label(needed, each); }));
        costs.emplace_back(all.size() == a.size() + b.size(), left - count(a) - count(b), count(all), i, j);
      }
    }
    const auto best = std::ranges::min(costs);
    return {std::get<3>(best), std::get<4>(best)};
  }

  std::string_view subscripts_;
  std::vector<Factor> factors_;
  std::map<Label, std::int64_t> sizes_;
  Labels output_;
};

}  // namespace

array einsum(std::string_view subscripts, const std::vector<array>& operands) {
  return Summation(subscripts, operands).result();
}

array tensordot(const array& a, const array& b, const std::vector<int>& a_axes, const std::vector<int>& b_axes) {
  const Extents left = checked_axes(a_axes, a.ndim());
  const Extents right = checked_axes(b_axes, b.ndim());
  if (left.size() != right.size())
    throw UserError("tensordot needs as many axes of one operand as of the other, not {} and {}", left.size(),
                    right.size());
  const auto [x, y] = promoted(a, b);
  Factor first{x, Labels(a.ndim())};
  Factor second{y, Labels(b.ndim())};
  std::iota(first.labels.begin(), first.labels.end(), 0);
  std::iota(second.labels.begin(), second.labels.end(), a.ndim());
  for (std::size_t i = 0; i < left.size(); ++i) {
    if (a.shape()[left[i]] != b.shape()[right[i]]) {
      throw UserError("cannot contract axis {} of {} with axis {} of {}; their sizes must be equal", left[i],
                      describe(a), right[i], describe(b));
    }
    second.labels[right[i]] = first.labels[left[i]];
  }
  return contract(first, second, {}).x;
}

array tensordot(const array& a, const array& b, int count) {
  if (count < 0 || count > std::min(a.ndim(), b.ndim()))
    throw UserError("cannot contract {} axes of {} and {}; both must have that many", count, describe(a), describe(b));
  std::vector<int> last(count);
  std::vector<int> first(count);
  std::iota(last.begin(), last.end(), -count);
  std::iota(first.begin(), first.end(), 0);
  return tensordot(a, b, last, first);
}

array inner(const array& a, const array& b) {
  return a.ndim() == 0 || b.ndim() == 0 ? a * b : tensordot(a, b, {-1}, {-1});
}

}  // namespace planish
