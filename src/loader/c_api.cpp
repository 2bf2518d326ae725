#include "io/tensors/formats.h"
#include "loader/c_views.h"
#include "run/c_calls.h"

struct planish_tensors {
  explicit planish_tensors(planish::io::TensorFile opened) : file(std::move(opened)), info(file) {}

  planish::io::TensorFile file;
  planish::loader::InfoView info;
  mutable planish::loader::LazyViews views;
};

namespace planish::loader {
namespace {

using run::given;

static_assert(static_cast<int>(io::Cause::unsupported) == PLANISH_CAUSE_UNSUPPORTED);

struct LastError {
  std::exception_ptr thrown;  ///< Owns the strings, so that recording an error needs no memory.
  planish_tensors_error fields{sizeof fields, "", PLANISH_CAUSE_NONE, "", "", ""};
};

LastError& last_error() {
  thread_local LastError error;
  return error;
}

/// Records the exception that is being handled.
planish_status fail(planish_status status, const char* message) {
  last_error() = {.thrown = std::current_exception()};
  last_error().fields.message = message;
  return status;
}

template <class Body>
planish_status guarded(const Body& body) noexcept {
  try {
    body();
    return PLANISH_OK;
  } catch (const FormatError& error) {
    fail(PLANISH_INVALID_ARGUMENT, error.what());
    planish_tensors_error& fields = last_error().fields;
    fields.cause = static_cast<planish_cause>(error.cause());
    fields.cause_name = name_of(error.cause()).data();
    fields.path = error.path().c_str();
    fields.tensor = error.tensor().c_str();
    return PLANISH_INVALID_ARGUMENT;
  } catch (const Cancelled& error) {
    return fail(PLANISH_CANCELLED, error.what());
  } catch (const std::bad_alloc&) {
    return fail(PLANISH_OUT_OF_MEMORY, "out of memory");
  } catch (const std::exception& error) {
    return fail(PLANISH_INVALID_ARGUMENT, error.what());
  } catch (...) {
    return fail(PLANISH_CANCELLED, "the progress callback threw an exception");
  }
}

template <class Open>
planish_status open_with(const planish_tensors_options* options, planish_tensors** file, const Open& open) {
  return guarded([&] {
    *given(file, "file") = nullptr;
    const planish_tensors_options defaults = PLANISH_TENSORS_DEFAULTS;
    if (options && options->size != sizeof defaults) {
      throw UserError("planish_tensors_options.size is {}; start from this version's PLANISH_TENSORS_DEFAULTS",
                      options->size);
    }
    const planish_tensors_options& chosen = options ? *options : defaults;
    io::TensorFile opened = open(io::ReadOptions{chosen.mmap != 0, chosen.arch ? chosen.arch : ""});
    if (chosen.preload != 0 || chosen.progress) opened.preload(run::from_c(chosen.progress, chosen.user));
    *file = new planish_tensors(std::move(opened));
  });
}

/// Hands out the items of one of the file's views, which `read` fills at the first call.
template <class View, class Read, class Item>
planish_status list(const planish_tensors* file, std::optional<View> LazyViews::* member, Read read, const Item** items,
                    std::size_t* count) {
  return guarded([&] {
    *given(items, "the pointer to the array") = nullptr;
    *given(count, "count") = 0;
    const std::scoped_lock lock(given(file, "file")->views.mutex);
    std::optional<View>& view = file->views.*member;
    if (!view) view.emplace(read(file->file));
    *items = view->get().data();
    *count = view->get().size();
  });
}

const io::LazyTensor& checked(const io::TensorFile& file, const char* name, std::int32_t ndim,
                              const std::int64_t* shape) {
  if (ndim == PLANISH_ANY_RANK) return file.at(name);
  if (ndim < 0) throw UserError("ndim is {}; expected the number of axes, or PLANISH_ANY_RANK", ndim);
  if (ndim > 0) given(shape, "shape");
  return file.at(name, Extents(shape, shape + ndim));
}

}  // namespace
}  // namespace planish::loader

namespace io = planish::io;
namespace loader = planish::loader;
using planish::run::given;

const planish_tensors_error* planish_tensors_last_error() { return &loader::last_error().fields; }

planish_status planish_tensors_open(const char* path, const planish_tensors_options* options, planish_tensors** file) {
  return loader::open_with(
      options, file, [&](const io::ReadOptions& reading) { return io::open_tensors(given(path, "path"), reading); });
}

planish_status planish_tensors_open_bytes(const void* bytes, size_t size, const planish_tensors_options* options,
                                          planish_tensors** file) {
  return loader::open_with(options, file, [&](const io::ReadOptions& reading) {
    const io::Bytes contents(static_cast<const std::byte*>(size == 0 ? bytes : given(bytes, "bytes")), size);
    return io::open_tensors(planish::Buffer::copy_of(contents), "the file's bytes", reading);
  });
}

void planish_tensors_close(planish_tensors* file) { delete file; }

const planish_tensors_info* planish_tensors_describe(const planish_tensors* file) {
  return file ? &file->info.get() : nullptr;
}

planish_status planish_tensors_metadata(const planish_tensors* file, const planish_value** values, size_t* count) {
  return loader::list(file, &loader::LazyViews::metadata, io::metadata_of, values, count);
}

planish_status planish_tensors_hyperparameters(const planish_tensors* file, const planish_value** values,
                                               size_t* count) {
  return loader::list(file, &loader::LazyViews::hyperparameters, io::hyperparameters_of, values, count);
}

planish_status planish_tensors_vocabulary(const planish_tensors* file, const planish_token** tokens, size_t* count) {
  return loader::list(file, &loader::LazyViews::vocabulary, io::vocabulary_of, tokens, count);
}

planish_status planish_tensors_get(const planish_tensors* file, const char* name, int32_t ndim, const int64_t* shape,
                                   planish_form form, const planish_tensor** tensor) {
  return loader::guarded([&] {
    *given(tensor, "tensor") = nullptr;
    const io::LazyTensor& stored = loader::checked(given(file, "file")->file, given(name, "name"), ndim, shape);
    *tensor = new loader::TensorView(form == PLANISH_AS_STORED ? stored : io::as_values(stored, file->file.name));
  });
}

void planish_tensors_release(const planish_tensor* tensor) { delete static_cast<const loader::TensorView*>(tensor); }
