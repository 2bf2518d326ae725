// Compiled libraries, loaded and called through their C interface like any user's program does.
#pragma once

#include <map>
#include <memory>

#include "base/tensor.h"
#include "run/code.h"

namespace planish::run {

/// An empty path gives an empty buffer.
Buffer map_parameters(const std::string& path);

class Library {
 public:
  /// Empty `parameters` stand for the library's own weights.
  explicit Library(Code code, Buffer parameters = {}, const planish_host* host = nullptr);
  explicit Library(const std::string& path, const std::string& parameters = {}, const planish_host* host = nullptr)
      : Library(open_code(path), map_parameters(parameters), host) {}

  const planish_api& api() const { return *api_; }
  const planish_model* model() const { return model_.get(); }
  const Buffer& parameters() const { return parameters_; }
  /// Throws UserError with the library's message unless `status` is PLANISH_OK.
  void check(planish_status status) const;

 private:
  Code api_;
  Buffer parameters_;
  std::function<void()> check_weights_ = weights_check(api_, parameters_);
  std::unique_ptr<planish_model, void (*)(planish_model*)> model_;
};

/// A planish_session, which must not outlive its library.
class Session {
 public:
  explicit Session(const Library& library, int threads = 0, std::uint32_t flags = 0)
      : Session(library, planish_session_options{.threads = threads, .flags = flags}) {}
  /// This sets the options' size.
  Session(const Library& library, planish_session_options options);

  /// This and `states` need a library that lists its entries, which those of release 0.1.0 do not.
  void select_entry(const std::string& name);
  void set_inputs(const std::vector<NamedTensor>& inputs);
  void run() { library_.check(library_.api().run(session_.get())); }
  /// Runs, and returns each step's seconds.
  std::vector<double> run_profiled();
  /// Copies of the last run's outputs.
  std::vector<NamedTensor> outputs() const;

  /// A copy of each state, with the pages or slots on its first axis.
  std::vector<NamedTensor> states() const;

  planish_session* handle() const { return session_.get(); }

 private:
  const Library& library_;
  std::unique_ptr<planish_session, void (*)(planish_session*)> session_;
  planish_entry_info entry_;
  std::map<std::int64_t, HostTensor> inputs_;  ///< Kept alive, since the session reads them in place.
};

}  // namespace planish::run
