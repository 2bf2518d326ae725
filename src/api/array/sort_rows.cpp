#include "api/array/sort_rows.h"

#include <hwy/contrib/sort/vqsort.h>

#include <cmath>

#include "api/array/memory.h"
#include "base/dim.h"
#include "base/parallel.h"
#include "run/module/types.h"

namespace planish::lazy {
namespace {

/// Maps the bits of any real type, one to one, to unsigned keys of the same order.
template <class Bits>
class Keys {
 public:
  explicit Keys(Dtype dtype) : sign_(is_float(dtype) || is_signed_integer(dtype) ? kTop : 0) {
    if (!is_float(dtype)) return;
    const int fraction_bits = dtype == bfloat16 ? 7 : dtype == float16 ? 10 : dtype == float32 ? 23 : 52;
    if_float_ = ~Bits{0};
    nans_ = (Bits{1} << fraction_bits) - 1;
  }

  /// Negative floats count downwards, so their bits are inverted. The subtraction wraps negative NaNs around to the
  /// end.
  Bits encode(Bits bits) const { return (bits ^ (sign_ | (if_float_ & spread_top(bits)))) - nans_; }
  Bits decode(Bits key) const {
    const Bits ordered = key + nans_;
    return ordered ^ (sign_ | (if_float_ & ~spread_top(ordered)));
  }
  /// As `encode`, but both zeros have one key, and so have all NaNs.
  Bits compared(Bits bits) const {
    const Bits first_nan = ~Bits{0} - (if_float_ & (2 * nans_ - 1));
    return std::min(encode(bits == (kTop & if_float_) ? 0 : bits), first_nan);
  }

 private:
  static constexpr Bits kTop = Bits{1} << (8 * sizeof(Bits) - 1);
  static Bits spread_top(Bits bits) { return static_cast<std::make_signed_t<Bits>>(bits) >> (8 * sizeof(Bits) - 1); }

  Bits sign_;
  Bits if_float_ = 0;
  Bits nans_ = 0;  ///< The number of NaNs of each sign.
};

using Wide = unsigned __int128;

template <class Key>
void sort_keys(const hwy::Sorter& sorter, Key* keys, std::int64_t count) {
  // A call of Highway's costs as much as some hundred exchanges without branches.
  constexpr std::int64_t kLongestByInsertion = 20;
  if (count <= kLongestByInsertion) {
    for (std::int64_t next = 1; next < count; ++next) {
      Key carried = keys[next];
      for (std::int64_t i = 0; i < next; ++i) {
        const Key met = keys[i];
        keys[i] = std::min(met, carried);
        carried = std::max(met, carried);
      }
      keys[next] = carried;
    }
    return;
  }
  // Highway's 128-bit key has the layout of the compiler's.
  using Native = std::conditional_t<std::is_same_v<Key, Wide>, hwy::uint128_t, Key>;
  sorter(reinterpret_cast<Native*>(keys), count, hwy::SortAscending());
}

/// Partitions in one pass, after Floyd and Rivest. A sample gives two keys that very likely enclose the wanted one, and
/// only the few keys between those are sorted. `spare` is as long as `to`.
template <class Key, class KeyAt>
void partition_keys(const hwy::Sorter& sorter, const KeyAt key_at, std::int64_t count, std::int64_t kth, Key* to,
                    Key* spare) {
  const auto samples =
      static_cast<std::int64_t>(std::cbrt(static_cast<double>(count) * static_cast<double>(count))) / 2;
  const std::int64_t gap = count / samples;
  // The offsets within the gaps vary, so that the sample does not fall in step with periodic data.
  for (std::int64_t i = 0; i < samples; ++i)
    spare[i] = key_at(i * gap + static_cast<std::uint32_t>(i * 2654435761U) * gap / (1L << 32));
  sort_keys(sorter, spare, samples);
  const double share = (static_cast<double>(kth) + 0.5) / static_cast<double>(count);
  const double expected = share * static_cast<double>(samples);
  const double margin = 2.5 * std::sqrt(expected * (1 - share)) + 1;
  const auto lower = static_cast<std::int64_t>(std::floor(expected - margin));
  const auto upper = static_cast<std::int64_t>(expected + margin);
  const Key low = lower < 0 ? 0 : spare[lower];
  const Key high = upper >= samples ? static_cast<Key>(~Key{0}) : spare[upper];

  // Each key is written to all three parts and kept in one, since a branch would be mispredicted.
  std::int64_t less = 0;
  std::int64_t greater = 0;
  for (std::int64_t i = 0; i < count; ++i) {
    const Key key = key_at(i);
    to[less] = to[count - 1 - greater] = spare[i - less - greater] = key;
    less += key < low;
    greater += key > high;
  }
  const std::int64_t end = count - greater;
  std::copy_n(spare, end - less, to + less);
  if (kth < less) {
    sort_keys(sorter, to, less);
  } else if (kth < end) {
    sort_keys(sorter, to + less, end - less);
  } else {
    sort_keys(sorter, to + end, greater);
  }
}

/// Orders one thread's rows, as keys.
template <class Key>
class RowSorter {
 public:
  RowSorter(std::int64_t length, std::optional<std::int64_t> kth)
      : length_(length), kth_(length > kLongestSortedWhole ? kth : std::nullopt) {
    if (kth_) spare_ = allocate(length * sizeof(Key));
  }

  template <class KeyAt>
  void order(const KeyAt key_at, Key* to) const {
    if (kth_) return partition_keys(sorter_, key_at, length_, *kth_, to, reinterpret_cast<Key*>(spare_.get()));
    for (std::int64_t i = 0, length = length_; i < length; ++i) to[i] = key_at(i);
    sort_keys(sorter_, to, length_);
  }

 private:
  static constexpr std::int64_t kLongestSortedWhole = 512;

  hwy::Sorter sorter_;
  std::int64_t length_;
  std::optional<std::int64_t> kth_;
  Memory spare_;
};

/// Calls `work(bits, first, count)` on shares of the rows, with the matrix's elements as unsigned integers.
template <class Work>
void share_rows(const NDArray& rows, const Work& work) {
  constexpr std::int64_t kElementsWorthAThread = 1 << 15;
  share_out(rows.shape[0], ceil_div(kElementsWorthAThread, rows.shape[1]), [&](std::int64_t first, std::int64_t count) {
    if (size_of(rows.dtype) == 2) work(static_cast<const std::uint16_t*>(rows.data), first, count);
    if (size_of(rows.dtype) == 4) work(static_cast<const std::uint32_t*>(rows.data), first, count);
    if (size_of(rows.dtype) == 8) work(static_cast<const std::uint64_t*>(rows.data), first, count);
  });
}

}  // namespace

void sort_rows(const NDArray& rows, std::optional<std::int64_t> kth, std::byte* to) {
  share_rows(rows, [&]<class Bits>(const Bits* all, std::int64_t first, std::int64_t count) {
    const std::int64_t length = rows.shape[1];
    const Keys<Bits> keys(rows.dtype);
    const RowSorter<Bits> sorter(length, kth);
    for (std::int64_t row = first; row < first + count; ++row) {
      Bits* const sorted = reinterpret_cast<Bits*>(to) + row * length;
      sorter.order([keys, from = all + row * length](std::int64_t i) { return keys.encode(from[i]); }, sorted);
      std::transform(sorted, sorted + length, sorted, [keys](Bits key) { return keys.decode(key); });
    }
  });
}

void greatest_in_rows(const NDArray& rows, std::int64_t k, std::byte* to) {
  share_rows(rows, [&]<class Bits>(const Bits* all, std::int64_t first, std::int64_t count) {
    constexpr std::int64_t kChunk = 32;
    const std::int64_t length = rows.shape[1];
    const Keys<Bits> keys(rows.dtype);
    const hwy::Sorter sorter;
    const std::int64_t enough = std::min(2 * k + 2 * kChunk, length);
    std::vector<Bits> kept(enough + kChunk);
    for (std::int64_t row = first; row < first + count; ++row) {
      // Only keys above the k-th greatest so far are kept, so most chunks need just a vectorised test.
      std::int64_t size = 0;
      Bits threshold = 0;
      const auto prune = [&] {
        sort_keys(sorter, kept.data(), size);
        std::shift_left(kept.begin(), kept.begin() + size, size - k);
        size = k;
        threshold = kept[0];
      };
      for (; size < k; ++size) kept[size] = keys.encode(all[row * length + size]);
      for (std::int64_t start = k; start < length; start += kChunk) {
        const std::span chunk(all + row * length + start, std::min(length - start, kChunk));
        Bits any = 0;
        for (const Bits bits : chunk) any |= keys.encode(bits) > threshold;
        if (any == 0) continue;
        for (const Bits bits : chunk) {
          kept[size] = keys.encode(bits);
          size += kept[size] > threshold;
        }
        if (size >= enough) prune();
      }
      prune();
      std::transform(kept.begin(), kept.begin() + k, reinterpret_cast<Bits*>(to) + row * k,
                     [keys](Bits key) { return keys.decode(key); });
    }
  });
}

void argsort_rows(const NDArray& rows, std::optional<std::int64_t> kth, std::uint32_t* to) {
  share_rows(rows, [&]<class Bits>(const Bits* all, std::int64_t first, std::int64_t count) {
    // An element's position is the low half of its key, which makes the sort stable.
    using Key = std::conditional_t<sizeof(Bits) == 8, Wide, std::uint64_t>;
    const std::int64_t length = rows.shape[1];
    const Keys<Bits> keys(rows.dtype);
    const RowSorter<Key> sorter(length, kth);
    const Memory memory = allocate(length * sizeof(Key));
    Key* const sorted = reinterpret_cast<Key*>(memory.get());
    for (std::int64_t row = first; row < first + count; ++row) {
      const auto key_at = [keys, from = all + row * length](std::int64_t i) {
        return Key{keys.compared(from[i])} << 4 * sizeof(Key) | static_cast<std::uint64_t>(i);
      };
      sorter.order(key_at, sorted);
      std::transform(sorted, sorted + length, to + row * length,
                     [](Key key) { return static_cast<std::uint32_t>(key); });
    }
  });
}

}  // namespace planish::lazy
