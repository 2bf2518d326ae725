// Language models. A call runs on a thread of its own, so that Python can answer Ctrl-C at any moment.
#include <nanobind/ndarray.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/variant.h>

#include <condition_variable>
#include <deque>
#include <future>

#include "planish/model.h"
#include "python/operands.h"
#include "python/tensor_reader.h"

namespace planish::python {
namespace {

using Tokens = std::vector<std::int32_t>;
using Messages = std::vector<nb::typed<nb::mapping, nb::str, nb::any>>;
using Prompt = std::variant<std::string, Tokens, Messages>;
/// Messages as text, which a call's own thread may hold.
struct JsonMessages {
  std::string text;
};
using Request = std::variant<std::string, Tokens, JsonMessages>;

constexpr std::chrono::milliseconds kPatience(10);

/// A call in progress, and the text that it has made so far. Destroying it cancels the call.
class Call {
 public:
  Call(LanguageModel model, std::function<void(LanguageModel&, const TextCallback&)> body) : model_(std::move(model)) {
    done_ = std::async(std::launch::async, [this, body = std::move(body)] {
      const auto finish = [](Call* call) { call->post([&] { call->is_finished_ = true; }); };
      const std::unique_ptr<Call, decltype(finish)> at_exit(this);
      body(model_, [this](std::string_view piece) {
        post([&] { pieces_.emplace_back(piece); });
        return true;
      });
    });
  }
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;
  ~Call() { close(); }

  void close() {
    // A call that has yet to start would not see one cancellation.
    while (done_.valid() && done_.wait_for(std::chrono::milliseconds(1)) != std::future_status::ready) model_.cancel();
  }

  /// Nothing once the call has ended. Throws what the call threw, or what a signal's handler raised.
  std::optional<std::string> next() {
    while (!without_gil([&] {
      std::unique_lock lock(mutex_);
      return changed_.wait_for(lock, kPatience, [&] { return is_finished_ || !pieces_.empty(); });
    })) {
      check_signals();
    }
    check_signals();
    if (const std::scoped_lock lock(mutex_); !pieces_.empty()) {
      std::string piece = std::move(pieces_.front());
      pieces_.pop_front();
      return piece;
    }
    if (done_.valid()) done_.get();
    return std::nullopt;
  }

 private:
  void post(const std::function<void()>& change) {
    const std::scoped_lock lock(mutex_);
    change();
    changed_.notify_one();
  }

  void check_signals() {
    if (PyErr_CheckSignals() == 0) return;
    close();
    throw nb::python_error();
  }

  LanguageModel model_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::string> pieces_;
  bool is_finished_ = false;
  std::future<void> done_;
};

template <class Body>
auto interruptibly(const LanguageModel& model, const Body& body) {
  std::optional<std::invoke_result_t<Body, LanguageModel&>> result;
  Call(model, [&](LanguageModel& own, const TextCallback&) { result = body(own); }).next();
  return std::move(result).value();  // NOLINT(bugprone-unchecked-optional-access)
}

JsonMessages to_json(const Messages& messages) {
  // json knows only dicts among mappings.
  const nb::object as_dict = nb::cpp_function([](const nb::handle& value) {
    const nb::object mapping = nb::module_::import_("collections.abc").attr("Mapping");
    if (!nb::isinstance(value, mapping))
      throw nb::type_error(nb::str("a message holds {!r}; expected what JSON can hold").format(value).c_str());
    return nb::module_::import_("builtins").attr("dict")(value);
  });
  return {nb::cast<std::string>(nb::module_::import_("json").attr("dumps")(messages, "default"_a = as_dict))};
}

Request to_request(const Prompt& prompt) {
  if (const auto* text = std::get_if<std::string>(&prompt)) return *text;
  if (const auto* tokens = std::get_if<Tokens>(&prompt)) return *tokens;
  return to_json(std::get<Messages>(prompt));
}

Reply answer(LanguageModel& model, const Request& prompt, const GenerateOptions& options, const TextCallback& on_text) {
  if (const auto* text = std::get_if<std::string>(&prompt)) return model.generate(*text, options, on_text);
  if (const auto* tokens = std::get_if<Tokens>(&prompt)) return model.generate(*tokens, options, on_text);
  return model.chat_json(std::get<JsonMessages>(prompt).text, options, on_text);
}

/// An option that is None is left to the model.
template <class Input, class Body>
void def_sampling(nb::class_<LanguageModel>& type, const char* name, const char* input, const char* help, Body body) {
  using Count = std::optional<std::int64_t>;
  using Real = std::optional<double>;
  type.def(
      name,
      [body](const LanguageModel& self, const Input& prompt, Count max_tokens, Real temperature, Count top_k,
             Real top_p, Real min_p, Real repeat_penalty, Count repeat_window, std::optional<std::uint64_t> seed,
             const OneOrMore& stop, bool ignore_model_settings) {
        return body(
            self, to_request(prompt),
            {max_tokens.value_or(kModelDefault), temperature.value_or(kModelDefault), top_k.value_or(kModelDefault),
             top_p.value_or(kModelDefault), min_p.value_or(kModelDefault), repeat_penalty.value_or(kModelDefault),
             repeat_window.value_or(kModelDefault), seed, as_list(stop), ignore_model_settings});
      },
      nb::arg(input), nb::kw_only(), "max_tokens"_a = nb::none(), "temperature"_a = nb::none(), "top_k"_a = nb::none(),
      "top_p"_a = nb::none(), "min_p"_a = nb::none(), "repeat_penalty"_a = nb::none(), "repeat_window"_a = nb::none(),
      "seed"_a = nb::none(), "stop"_a = nb::tuple(), "ignore_model_settings"_a = false, help);
}

void bind_results(nb::module_& package) {
  nb::class_<Reply>(package, "Reply")
      .def_ro("text", &Reply::text)
      .def_ro("reasoning", &Reply::reasoning, "What a chat's model thought first, if control tokens mark that.")
      .def_ro("tokens", &Reply::tokens)
      .def_ro("finish_reason", &Reply::finish_reason, "'end', 'stop', 'length', 'context' or 'cancelled'.")
      .def_ro("prompt_tokens", &Reply::prompt_tokens)
      .def_ro("reused_tokens", &Reply::reused_tokens, "Those of the prompt that were in the cache already.")
      .def("__str__", [](const Reply& self) { return self.text; })
      .def("__repr__", [](const Reply& self) {
        return nb::str("Reply({!r}, finish_reason={!r})").format(self.text, self.finish_reason);
      });
  nb::class_<Call>(package, "TextStream", "The pieces of a reply, as they come. Closing or dropping it ends the reply.")
      .def(
          "__iter__", [](Call& self) { return &self; }, nb::rv_policy::none)
      .def("__next__",
           [](Call& self) {
             std::optional<std::string> piece = self.next();
             if (!piece) throw nb::stop_iteration();
             return *piece;
           })
      .def("close", &Call::close);
}

}  // namespace

void bind_language(nb::module_& package) {
  bind_results(package);
  nb::class_<LanguageModel> type(package, "LanguageModel", "A compiled language model, its tokenizer and one cache.");
  type.def_prop_ro("context_length", &LanguageModel::context_length)
      .def(
          "tokenize", [](const LanguageModel& self, const std::string& text) { return self.tokenize(text); }, "text"_a,
          "Adds no token of its own.")
      .def(
          "detokenize",
          [](const LanguageModel& self, const Tokens& tokens) {
            const std::string bytes = self.detokenize(tokens);
            return nb::str(nb::bytes(bytes.data(), bytes.size()).attr("decode")("utf-8", "replace"));
          },
          "tokens"_a)
      .def(
          "chat_prompt",
          [](const LanguageModel& self, const Messages& messages) {
            return self.chat_prompt_json(to_json(messages).text);
          },
          "messages"_a, "What the model's template makes of them, up to the start of its reply.")
      .def(
          "logits",
          [](const LanguageModel& self, const Tokens& tokens) {
            const std::vector<float> logits =
                interruptibly(self, [&](LanguageModel& own) { return own.logits(tokens); });
            return nb::ndarray<nb::numpy, const float>(logits.data(), {logits.size()}).cast(nb::rv_policy::copy);
          },
          "tokens"_a, "The score of each token of the vocabulary for following these.")
      .def(
          "perplexity",
          [](const LanguageModel& self, const std::string& text, std::int64_t window) {
            return interruptibly(self, [&](LanguageModel& own) { return own.perplexity(text, window).value; });
          },
          "text"_a, "window"_a = 512, "Cuts the text into windows, and scores the second half of each.")
      .def("cancel", &LanguageModel::cancel, "Ends the call in progress, from another thread.");
  const auto whole = [](const LanguageModel& self, const Request& prompt, const GenerateOptions& options) {
    return interruptibly(self, [&](LanguageModel& own) { return answer(own, prompt, options, {}); });
  };
  def_sampling<Prompt>(type, "generate", "prompt", "Continues a text or a list of tokens.", whole);
  def_sampling<Messages>(type, "chat", "messages", "Answers a list of dicts with 'role', 'content' and any other keys.",
                         whole);
  def_sampling<Prompt>(type, "stream", "prompt", "As generate or chat, but gives the text piece by piece.",
                       [](const LanguageModel& self, const Request& prompt, const GenerateOptions& options) {
                         return new Call(self, [=](LanguageModel& own, const TextCallback& on_text) {
                           answer(own, prompt, options, on_text);
                         });
                       });
  package.def(
      "load_language_model",
      [](const std::filesystem::path& source, std::int64_t context, bool exact, int threads, const WeightsLike& params,
         const std::string& target, const std::string& optimize, const OneOrMore& libs, int opt_level,
         const ProgressLike& progress, const std::optional<std::string>& quantize, const std::string& precision,
         const std::optional<std::filesystem::path>& lora) {
        LanguageOptions options{context,       exact,     threads,       {}, target, optimize,
                                as_list(libs), opt_level, progress.get()};
        options.quantize = quantize.value_or("");
        options.precision = precision;
        options.lora = lora.value_or("");
        if (is_mapping(params)) {
          options.weight_values = import_weights(params);
        } else if (!params.is_none()) {
          options.params = nb::borrow<FileLike>(params).path();
        }
        return without_gil([&] { return load_language_model(source, options); });
      },
      "source"_a, nb::kw_only(), "context"_a = 0, "exact"_a = false, "threads"_a = 0, "params"_a = nb::none(),
      "target"_a = "native", "optimize"_a = "speed", "libs"_a = nb::tuple(), "opt_level"_a = 3,
      "progress"_a = nb::none(), "quantize"_a = nb::none(), "precision"_a = "f32", "lora"_a = nb::none(),
      "Opens a GGUF or GGML file, a Hugging Face folder, hf:OWNER/NAME[/FILE] or a compiled library.");
}

}  // namespace planish::python
