#include "api/array/sort_rows.h"

#include <hwy/contrib/sort/vqsort.h>

#include <array>
#include <cmath>

#include "api/array/memory.h"
#include "api/array/threads.h"
#include "base/dim.h"
#include "run/module/types.h"

namespace planish::lazy {
namespace {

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

/// As std::reverse, which the compiler does not vectorise.
template <class Bits>
void reverse_in_blocks(Bits* first, Bits* end) {
  constexpr std::ptrdiff_t kBlock = 16;
  for (; end - first >= 2 * kBlock; first += kBlock, end -= kBlock) {
    std::array<Bits, kBlock> front;
    std::array<Bits, kBlock> back;
    std::copy_n(first, kBlock, front.begin());
    std::copy_n(end - kBlock, kBlock, back.begin());
    for (std::ptrdiff_t i = 0; i < kBlock; ++i) first[i] = back[kBlock - 1 - i];
    for (std::ptrdiff_t i = 0; i < kBlock; ++i) end[i - kBlock] = front[kBlock - 1 - i];
  }
  std::reverse(first, end);
}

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

  /// Puts elements in the order of their keys. Sorting them as integers comes close, and spares two passes over them.
  void sort(const hwy::Sorter& sorter, Bits* elements, std::int64_t count) const {
    if (sign_ == 0) return sort_keys(sorter, elements, count);
    sort_keys(sorter, reinterpret_cast<std::make_signed_t<Bits>*>(elements), count);
    if (if_float_ == 0) return;
    Bits* const positive = std::partition_point(elements, elements + count, [](Bits bits) { return bits >= kTop; });
    reverse_in_blocks(elements, positive);
    const auto is_negative_nan = [&](Bits bits) { return static_cast<Bits>(~bits) < nans_; };
    std::rotate(elements, std::partition_point(elements, positive, is_negative_nan), elements + count);
  }

 private:
  static constexpr Bits kTop = Bits{1} << (8 * sizeof(Bits) - 1);
  static Bits spread_top(Bits bits) { return static_cast<std::make_signed_t<Bits>>(bits) >> (8 * sizeof(Bits) - 1); }

  Bits sign_;
  Bits if_float_ = 0;
  Bits nans_ = 0;  ///< The number of NaNs of each sign.
};

/// As `Keys`, for items that are their own keys.
template <class Key>
struct PlainKeys {
  static Key encode(Key key) { return key; }
  static void sort(const hwy::Sorter& sorter, Key* keys, std::int64_t count) { sort_keys(sorter, keys, count); }
};

/// A row as items for `argsort`. An element's position is the low half of its item, which makes the sort stable.
template <class Bits, class Key>
struct KeysWithPositions {
  Key operator[](std::int64_t i) const {
    return Key{keys.compared(row[i])} << 4 * sizeof(Key) | static_cast<std::uint64_t>(i);
  }

  Keys<Bits> keys;
  const Bits* row;
};

/// Orders one thread's rows of items, by the keys that an `Order` gives them.
template <class Item, class Order>
class RowSorter {
 public:
  RowSorter(Order order, std::int64_t length, std::optional<std::int64_t> kth)
      : order_(order), length_(length), kth_(length > kLongestSortedWhole ? kth : std::nullopt) {
    if (kth_) spare_ = allocate(length * sizeof(Item));
  }

  template <class Items>
  void run(const Items items, Item* to) const {
    if (kth_) return partition(items, *kth_, to);
    if constexpr (std::is_pointer_v<Items>) {
      if (items != to) std::copy_n(items, length_, to);
    } else {
      for (std::int64_t i = 0, length = length_; i < length; ++i) to[i] = items[i];
    }
    order_.sort(sorter_, to, length_);
  }

 private:
  static constexpr std::int64_t kLongestSortedWhole = 512;

  /// Returns two keys of a sample that very likely enclose that of item `kth`.
  template <class Items>
  std::pair<Item, Item> enclose(const Items items, std::int64_t kth, Item* sample) const {
    const auto length = static_cast<double>(length_);
    const auto count = static_cast<std::int64_t>(std::cbrt(length * length)) / 2;
    const std::int64_t gap = length_ / count;
    // The offsets within the gaps vary, so that the sample does not fall in step with periodic data.
    for (std::int64_t i = 0; i < count; ++i)
      sample[i] = items[i * gap + static_cast<std::uint32_t>(i * 2654435761U) * gap / (1L << 32)];
    order_.sort(sorter_, sample, count);
    const double share = (static_cast<double>(kth) + 0.5) / length;
    const double expected = share * static_cast<double>(count);
    const double margin = 2.5 * std::sqrt(expected * (1 - share)) + 1;
    const auto lower = static_cast<std::int64_t>(std::floor(expected - margin));
    const auto upper = static_cast<std::int64_t>(expected + margin);
    return {lower < 0 ? 0 : order_.encode(sample[lower]),
            upper >= count ? static_cast<Item>(~Item{0}) : order_.encode(sample[upper])};
  }

  /// One pass, after Floyd and Rivest, parts the items into those below two keys, between them and above them. Only the
  /// part that holds item `kth` is sorted, and that is nearly always the small one in the middle.
  template <class Items>
  void partition(const Items items, std::int64_t kth, Item* to) const {
    constexpr std::int64_t kChunk = 32;
    constexpr std::int64_t kAhead = 1024 / sizeof(Item);
    Item* const middle = reinterpret_cast<Item*>(spare_.get());
    const auto [low, high] = enclose(items, kth, middle);
    const Order order = order_;
    const std::int64_t length = length_;
    std::int64_t less = 0;
    std::int64_t last = length - 1;
    std::int64_t between = 0;
    std::array<Item, kChunk> chunk;
    std::array<Item, kChunk> keys;
    for (std::int64_t start = 0; start < length; start += kChunk) {
      __builtin_prefetch(to + std::min(less + kAhead, last), 1);
      __builtin_prefetch(to + std::max(last - kAhead, less), 1);
      const std::int64_t count = std::min(length - start, kChunk);
      for (std::int64_t i = 0; i < count; ++i) keys[i] = order.encode(chunk[i] = items[start + i]);
      // Each item is written to both ends and kept in at most one, since a branch would be mispredicted.
      for (std::int64_t i = 0; i < count; ++i) {
        to[less] = to[last] = chunk[i];
        less += keys[i] < low;
        last -= keys[i] > high;
      }
      for (std::int64_t i = 0; between < start + count - less - (length - 1 - last); ++i) {
        middle[between] = chunk[i];
        between += static_cast<Item>(keys[i] - low) <= static_cast<Item>(high - low);
      }
    }
    std::copy_n(middle, between, to + less);
    if (kth < less) return order.sort(sorter_, to, less);
    if (kth <= last) return order.sort(sorter_, to + less, between);
    order.sort(sorter_, to + last + 1, length - 1 - last);
  }

  hwy::Sorter sorter_;
  Order order_;
  std::int64_t length_;
  std::optional<std::int64_t> kth_;
  Memory spare_;
};

/// Calls `work(bits, first, count)` on shares of the rows, with the matrix's elements as unsigned integers.
template <class Work>
void share_rows(const NDArray& rows, const Work& work) {
  constexpr std::int64_t kElementsWorthAThread = 1 << 15;
  in_shares(rows.shape[0], ceil_div(kElementsWorthAThread, rows.shape[1]), [&](std::int64_t first, std::int64_t count) {
    if (size_of(rows.dtype) == 2) work(static_cast<const std::uint16_t*>(rows.data), first, count);
    if (size_of(rows.dtype) == 4) work(static_cast<const std::uint32_t*>(rows.data), first, count);
    if (size_of(rows.dtype) == 8) work(static_cast<const std::uint64_t*>(rows.data), first, count);
  });
}

}  // namespace

void sort_rows(const NDArray& rows, std::optional<std::int64_t> kth, std::byte* to) {
  share_rows(rows, [&]<class Bits>(const Bits* all, std::int64_t first, std::int64_t count) {
    const std::int64_t length = rows.shape[1];
    const RowSorter<Bits, Keys<Bits>> sorter(Keys<Bits>(rows.dtype), length, kth);
    for (std::int64_t row = first; row < first + count; ++row)
      sorter.run(all + row * length, reinterpret_cast<Bits*>(to) + row * length);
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
    using Key = std::conditional_t<sizeof(Bits) == 8, Wide, std::uint64_t>;
    const std::int64_t length = rows.shape[1];
    const Keys<Bits> keys(rows.dtype);
    const RowSorter<Key, PlainKeys<Key>> sorter({}, length, kth);
    const Memory memory = allocate(length * sizeof(Key));
    Key* const sorted = reinterpret_cast<Key*>(memory.get());
    for (std::int64_t row = first; row < first + count; ++row) {
      sorter.run(KeysWithPositions<Bits, Key>{keys, all + row * length}, sorted);
      std::transform(sorted, sorted + length, to + row * length,
                     [](Key key) { return static_cast<std::uint32_t>(key); });
    }
  });
}

}  // namespace planish::lazy
