#include "io/tensors/torch_objects.h"

#include <set>

#include "base/text.h"
#include "io/read_limits.h"
#include "io/tensors/layout.h"
#include "io/tensors/type_table.h"

namespace planish::io::torch {
namespace {

using Value = Pickle::Value;
using Kind = Value::Kind;

// Storage classes, then the dtypes that have none and go with an untyped storage.
constexpr auto kTypes = std::to_array<TypeCode<std::string_view>>({
    {"BoolStorage", ElementType::boolean},
    {"CharStorage", ElementType::i8},
    {"ShortStorage", ElementType::i16},
    {"IntStorage", ElementType::i32},
    {"LongStorage", ElementType::i64},
    {"ByteStorage", ElementType::u8},
    {"HalfStorage", ElementType::f16},
    {"BFloat16Storage", ElementType::bf16},
    {"FloatStorage", ElementType::f32},
    {"DoubleStorage", ElementType::f64},
    {"ComplexFloatStorage", ElementType::c64},
    {"ComplexDoubleStorage", ElementType::c128},
    {"UntypedStorage", ElementType::u8},
    {"uint16", ElementType::u16},
    {"uint32", ElementType::u32},
    {"uint64", ElementType::u64},
    {"float8_e4m3fn", ElementType::f8e4m3},
    {"float8_e5m2", ElementType::f8e5m2},
    {"float8_e4m3fnuz", ElementType::f8e4m3fnuz},
    {"float8_e5m2fnuz", ElementType::f8e5m2fnuz},
    {"float8_e8m0fnu", ElementType::f8e8m0},
});

[[noreturn]] void refuse(const Place& place, std::string_view expected) {
  throw bad_file(Cause::malformed, place, "its pickle lacks {}", expected);
}

const Value& item(const Value& sequence, std::size_t index, const Place& place) {
  if (index >= sequence.items.size()) refuse(place, "an argument");
  return *sequence.items[index];
}

std::int64_t integer(const Value& value, const Place& place) {
  if (value.kind != Kind::integer) refuse(place, "an integer");
  return value.integer;
}

Extents integers(const Value& value, const Place& place) {
  // A torch.Size is a call with the tuple as its argument.
  const Value& tuple = value.kind == Kind::call ? item(*value.arguments, 0, place) : value;
  if (tuple.kind != Kind::sequence) refuse(place, "a tuple of integers");
  kRank.check(tuple.items.size(), place);
  Extents extents;
  for (const Value* extent : tuple.items) extents.push_back(integer(*extent, place));
  return extents;
}

ElementType element_type(const Value& global, const Place& place) {
  const std::optional<ElementType> dtype =
      dtype_for(kTypes, std::string_view(global.text).substr(global.text.rfind('.') + 1));
  if (!dtype) throw bad_file(Cause::unknown_element_type, place, "unknown element type {}", global.text);
  return *dtype;
}

// A view may be marked as conjugated or negated, in place of a change to its storage.
LazyTensor with_view_flags(LazyTensor tensor, const Value& flags, const Place& place) {
  const ElementType dtype = tensor.dtype();
  const bool is_complex = info(dtype).kind == ElementKind::complex;
  for (const auto& [key, value] : flags.entries) {
    if (value->integer == 0) continue;
    const bool conjugate = key->text == "conj" && is_complex;
    if (!conjugate && (key->text != "neg" || !(is_complex || is_float(dtype)) || size_of(dtype) == 1)) {
      throw bad_file(Cause::unsupported, place, "a view marked '{}'; save a clone of it instead", key->text);
    }
    const std::size_t step = size_of(dtype) / (is_complex && !conjugate ? 2 : 1);
    tensor = transformed(std::move(tensor), dtype, [step](Bytes in, std::byte* out) {
      std::ranges::copy(in, out);
      for (std::size_t at = step - 1; at < in.size(); at += step) out[at] ^= std::byte{0x80};
    });
  }
  return tensor;
}

std::string key_text(const Value& key, std::size_t position) {
  switch (key.kind) {
    case Kind::string: return key.text;
    case Kind::integer: return std::to_string(key.integer);
    case Kind::real: return fmt::format("{}", key.real);
    case Kind::boolean: return key.integer != 0 ? "True" : "False";
    case Kind::none: return "None";
    default: return std::to_string(position);
  }
}

// One plain value, or a list of them that are all of one kind.
bool is_metadata(const Value& value) {
  const auto is_plain = [](Kind kind) { return kind >= Kind::boolean && kind <= Kind::string; };
  if (value.kind != Kind::sequence) return is_plain(value.kind);
  return !value.items.empty() && is_plain(value.items[0]->kind) &&
         std::ranges::all_of(value.items, [&](const Value* item) { return item->kind == value.items[0]->kind; });
}

MetadataValue as_metadata(const Value& value) {
  const bool is_list = value.kind == Kind::sequence;
  const std::vector<const Value*> items = is_list ? value.items : std::vector{&value};
  const auto gather = [&]<class T>(const T&, auto member) {
    std::vector<T> values;
    values.reserve(items.size());
    for (const Value* item : items) values.push_back(static_cast<T>(item->*member));
    return values;
  };
  const Extents shape = is_list ? Extents{std::ssize(items)} : Extents{};
  switch (items[0]->kind) {
    case Kind::boolean: return {HostTensor::of(ElementType::boolean, shape, gather(std::uint8_t{}, &Value::integer))};
    case Kind::integer: return {HostTensor::of(ElementType::i64, shape, gather(std::int64_t{}, &Value::integer))};
    case Kind::real: return {HostTensor::of(ElementType::f64, shape, gather(double{}, &Value::real))};
    default: return is_list ? MetadataValue{gather(std::string(), &Value::text)} : MetadataValue{value.text};
  }
}

class Collector {
 public:
  /// Without `keeps`, this pass only checks the limits and adds nothing to `file`.
  Collector(const Pickle& pickle, const FindStorage& find_storage, std::endian order, TensorFile& file, bool keeps)
      : most_visits_{std::min(kValueCount.most, kValuesPerPickleByte * pickle.byte_count()), kValueCount.unit},
        find_storage_(find_storage),
        order_(order),
        file_(file),
        place_{file.name},
        keeps_(keeps) {}

  void visit(const Value& value, const std::string& name) {
    if (std::ranges::find(ancestors_, &value) != ancestors_.end()) return;
    kNesting.check(ancestors_.size(), place_);
    charge(value, name);
    ancestors_.push_back(&value);
    if (value.kind == Kind::call || value.kind == Kind::instance) {
      visit_object(value, name);
    } else if (value.kind == Kind::persistent && as_storage(value, tensor_place(name))) {
      if (count_tensor()) add_storage(value, tensor_place(name));
    } else if (is_metadata(value)) {
      const bool wanted = keeps_ && !name.empty() && muted_ == 0 && keys_.insert(name).second;
      if (wanted) file_.metadata.emplace_back(name, as_metadata(value));
    } else {
      visit_contents(value, name);
    }
    ancestors_.pop_back();
  }

  void finish() {
    if (skipped_calls_.empty()) return;
    const std::string calls = join(skipped_calls_);
    if (file_.tensors().empty()) {
      throw bad_file(Cause::unsupported, place_, "it holds no tensors, only calls that are never made here: {}", calls);
    }
    file_.notes.push_back("left out objects that only running their code could make: " + calls);
  }

 private:
  static std::string extended(const std::string& name, const std::string& part) {
    return name.empty() ? part : name + "." + part;
  }
  Place tensor_place(const std::string& name) const { return {place_.file, name.empty() ? "arr_0" : name}; }

  /// Counts a tensor against the limit, and returns whether this pass keeps tensors.
  bool count_tensor() {
    kTensorCount.check(++tensors_, place_);
    return keeps_;
  }

  // Shared parts are visited once for each path to them, so a small pickle can unfold into a huge tree.
  void charge(const Value& value, const std::string& name) {
    kNameBytes.check(name.size(), place_);
    most_visits_.check(visits_ += 1 + value.items.size() + value.entries.size(), place_);
    text_bytes_ += name.size() + value.text.size();
    for (const Value* item : value.items) text_bytes_ += item->text.size();
    kHeaderBytes.check(text_bytes_, place_);
  }

  void visit_contents(const Value& value, const std::string& name) {
    for (std::size_t i = 0; i < value.items.size(); ++i) visit(*value.items[i], extended(name, std::to_string(i)));
    for (std::size_t i = 0; i < value.entries.size(); ++i) {
      visit(*value.entries[i].second, extended(name, key_text(*value.entries[i].first, i)));
    }
  }

  void visit_object(const Value& object, const std::string& name) {
    const Place place = tensor_place(name);
    const Value* callee = object.callee;
    const Value* arguments = object.arguments;
    // A subclass of Tensor, or a tensor with attributes, wraps the call that makes the plain one.
    if (callee->text.starts_with("torch._tensor._rebuild_from_type")) {
      callee = &item(*arguments, 0, place);
      arguments = &item(*arguments, 2, place);
    }
    const std::string& function = callee->text;
    if (function == "torch._utils._rebuild_tensor" || function.starts_with("torch._utils._rebuild_tensor_v")) {
      if (count_tensor()) add_tensor(*arguments, function.ends_with("v3"), place);
    } else if (function.starts_with("torch._utils._rebuild_parameter") || function == "torch.nn.parameter.Parameter") {
      visit(item(*arguments, 0, place), name);
    } else if (function.starts_with("torch._utils._rebuild_")) {
      throw bad_file(Cause::unsupported, place, "only dense tensors can be read, not one from {}", function);
    } else if (function.starts_with("collections.") && function.ends_with("Dict")) {
      // Python 2 passed the entries as an argument. The state is a state_dict's version numbers.
      for (const Value* pair : arguments->items.empty() ? arguments->items : arguments->items[0]->items) {
        visit(item(*pair, 1, place), extended(name, key_text(item(*pair, 0, place), 0)));
      }
      visit_contents(object, name);
    } else {
      visit_foreign(object, name);
    }
  }

  // Whatever the class, tensors may be among its arguments (a named tuple), contents or attributes (a module).
  void visit_foreign(const Value& object, const std::string& name) {
    const std::size_t before = file_.tensors().size();
    visit_contents(object, name);
    const bool is_call = object.kind == Kind::call;
    muted_ += is_call ? 1 : 0;
    visit(*object.arguments, name);
    if (object.state != nullptr) visit_state(*object.state, name);
    muted_ -= is_call ? 1 : 0;
    const bool is_plain = object.callee->text.ends_with("__builtin__.set") || object.callee->text == "builtins.set";
    if (keeps_ && is_call && !is_plain && file_.tensors().size() == before && object.entries.empty() &&
        object.items.empty()) {
      skipped_calls_.insert(object.callee->text.empty() ? "(computed)" : object.callee->text);
    }
  }

  // A module keeps its parameters, buffers and children in three dictionaries. As in state_dict, names skip that level.
  void visit_state(const Value& state, const std::string& name) {
    const auto is_registry = [](const auto& entry) {
      return entry.first->text == "_parameters" || entry.first->text == "_buffers" || entry.first->text == "_modules";
    };
    charge(state, name);
    if (std::ranges::none_of(state.entries, is_registry)) {
      visit(state, name);
      return;
    }
    ++muted_;
    for (const auto& entry : state.entries)
      visit(*entry.second, is_registry(entry) ? name : extended(name, entry.first->text));
    --muted_;
  }

  Source bytes_of(const StorageRef& storage, const Place& place) const {
    if (const std::optional<Source> bytes = find_storage_(storage.key)) return *bytes;
    throw bad_file(Cause::malformed, place, "its storage '{}' is not in the file", storage.key);
  }

  void add_storage(const Value& value, const Place& place) {
    const StorageRef storage = *as_storage(value, place);
    const Source data = bytes_of(storage, place);
    const auto count = static_cast<std::int64_t>(data.size() / size_of(storage.dtype));
    file_.add(in_host_order({place.tensor, storage.dtype, {count}, data}));
  }

  // (storage, offset, shape, strides, requires_grad, hooks, then for version 3 the dtype, then perhaps flags)
  void add_tensor(const Value& arguments, bool has_dtype, const Place& place) {
    const std::optional<StorageRef> storage = as_storage(item(arguments, 0, place), place);
    if (!storage) refuse(place, "a storage");
    const ElementType dtype = has_dtype ? element_type(item(arguments, 6, place), place) : storage->dtype;
    std::int64_t offset = 0;
    if (__builtin_add_overflow(storage->offset, integer(item(arguments, 1, place), place), &offset)) offset = -1;
    LazyTensor tensor =
        in_host_order(strided(place.tensor, dtype, integers(item(arguments, 2, place), place),
                              integers(item(arguments, 3, place), place), offset, bytes_of(*storage, place)));
    if (const std::size_t flags = has_dtype ? 7 : 6; flags < arguments.items.size()) {
      if (arguments.items[flags]->entries.size() > 2) refuse(place, "a view's flags");
      tensor = with_view_flags(std::move(tensor), *arguments.items[flags], place);
    }
    file_.add(std::move(tensor));
  }

  LazyTensor in_host_order(LazyTensor tensor) const {
    return order_ == std::endian::native ? tensor : with_bytes_swapped(std::move(tensor), place_.file);
  }

  Limit most_visits_;
  const FindStorage& find_storage_;
  std::endian order_;
  TensorFile& file_;
  Place place_;
  bool keeps_;
  std::vector<const Value*> ancestors_;
  std::set<std::string> keys_;
  std::set<std::string> skipped_calls_;
  int muted_ = 0;  ///< Above 0 inside modules and calls, whose plain values are internals and not metadata.
  std::uint64_t visits_ = 0;
  std::uint64_t tensors_ = 0;
  std::uint64_t text_bytes_ = 0;
};

}  // namespace

// ("storage", class, key, device, length), and before zip also the view (key, offset, length) or None.
std::optional<StorageRef> as_storage(const Value& value, const Place& place) {
  if (value.kind != Kind::persistent || item(*value.arguments, 0, place).text != "storage") return std::nullopt;
  const Value& id = *value.arguments;
  kNameBytes.check(item(id, 2, place).text.size(), place);
  StorageRef storage{key_text(item(id, 2, place), 0), element_type(item(id, 1, place), place)};
  if (id.items.size() > 5 && id.items[5]->kind != Kind::none)
    storage.offset = integer(item(*id.items[5], 1, place), place);
  return storage;
}

void collect(const Pickle& pickle, const FindStorage& find_storage, std::endian order, TensorFile& file) {
  Collector(pickle, find_storage, order, file, false).visit(pickle.root(), "");
  Collector collector(pickle, find_storage, order, file, true);
  collector.visit(pickle.root(), "");
  collector.finish();
}

}  // namespace planish::io::torch
