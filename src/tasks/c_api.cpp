#include <cstring>

#include "base/error.h"
#include "planish/text.h"
#include "run/c_calls.h"
#include "run/load_progress.h"
#include "tasks/state.h"

struct planish_text_model {
  planish::LanguageModel model;
  std::string finish_reason;
  std::string reasoning;
};

namespace planish {
namespace {

using run::given;

std::string& last_error() {
  thread_local std::string message;
  return message;
}

template <class Body>
planish_status guarded(const Body& body) noexcept {
  try {
    return body();
  } catch (const std::bad_alloc&) {
    last_error() = "out of memory";
    return PLANISH_OUT_OF_MEMORY;
  } catch (const Cancelled& error) {
    last_error() = error.what();
    return PLANISH_CANCELLED;
  } catch (const std::exception& error) {
    last_error() = error.what();
    return PLANISH_INVALID_ARGUMENT;
  } catch (...) {
    last_error() = "a callback threw an exception";
    return PLANISH_CANCELLED;
  }
}

GenerateOptions read_options(const planish_text_options* options) {
  if (!options) return {};
  static_assert(PLANISH_TEXT_MODEL_DEFAULT == kModelDefault);
  // A program that was compiled before a member was added has a shorter struct.
  const bool is_whole = options->size == sizeof *options;
  if (!is_whole && options->size != offsetof(planish_text_options, ignore_model_settings)) {
    throw UserError("planish_text_options.size is {}; start from this version's PLANISH_TEXT_DEFAULTS", options->size);
  }
  GenerateOptions read{options->max_tokens, options->temperature,    options->top_k,        options->top_p,
                       options->min_p,      options->repeat_penalty, options->repeat_window};
  if (options->seed >= 0) read.seed = options->seed;
  for (const char* const* stop = options->stop; stop && *stop; ++stop) read.stop.emplace_back(*stop);
  read.ignore_model_settings = is_whole && options->ignore_model_settings != 0;
  return read;
}

TextCallback forwarding(planish_text_callback callback, void* user) {
  given(callback, "callback");
  return [=](std::string_view piece) { return callback(user, piece.data(), piece.size()) == 0; };
}

planish_status conclude(planish_text_model& model, const Reply& reply) {
  model.finish_reason = reply.finish_reason;
  model.reasoning = reply.reasoning;
  if (reply.finish_reason != "cancelled") return PLANISH_OK;
  last_error() = "the reply was cancelled";
  return PLANISH_CANCELLED;
}

}  // namespace
}  // namespace planish

using planish::guarded;
using planish::run::given;

const char* planish_text_last_error() { return planish::last_error().c_str(); }

planish_status planish_text_open(const char* library, const char* parameters, int32_t threads,
                                 planish_text_model** model) {
  return planish_text_open_with_progress(library, parameters, threads, nullptr, nullptr, model);
}

planish_status planish_text_open_with_progress(const char* library, const char* parameters, int32_t threads,
                                               planish_progress_callback progress, void* user,
                                               planish_text_model** model) {
  return guarded([&] {
    *given(model, "model") = nullptr;
    const planish::run::Code code = planish::run::open_code(std::string(given(library, "library")));
    const planish::Buffer weights = planish::run::map_parameters(parameters ? parameters : "");
    planish::io::ProgressMeter meter = planish::run::report_weights(*code->info, planish::run::from_c(progress, user));
    planish::LanguageModel opened = planish::detail::make_language_model(code, weights, threads, library, nullptr);
    meter.finish();
    *model = new planish_text_model{std::move(opened)};
    return PLANISH_OK;
  });
}

planish_status planish_text_attach(const planish_api* api, const char* parameters, int32_t threads,
                                   planish_text_model** model) {
  return guarded([&] {
    *given(model, "model") = nullptr;
    const char* name = given(api, "api")->info->name;
    *model = new planish_text_model{planish::detail::make_language_model(
        planish::run::hold_code(api), planish::run::map_parameters(parameters ? parameters : ""), threads, name,
        nullptr)};
    return PLANISH_OK;
  });
}

void planish_text_close(planish_text_model* model) { delete model; }

planish_status planish_text_tokenize(const planish_text_model* model, const char* text, int32_t* tokens,
                                     size_t capacity, size_t* count) {
  return guarded([&] {
    const std::vector<int32_t> all = given(model, "model")->model.tokenize(given(text, "text"));
    *given(count, "count") = all.size();
    if (capacity > 0) std::copy_n(all.begin(), std::min(all.size(), capacity), given(tokens, "tokens"));
    return PLANISH_OK;
  });
}

planish_status planish_text_generate(planish_text_model* model, const char* prompt, const planish_text_options* options,
                                     planish_text_callback callback, void* user) {
  return guarded([&] {
    planish_text_model& own = *given(model, "model");
    return planish::conclude(own, own.model.generate(given(prompt, "prompt"), planish::read_options(options),
                                                     planish::forwarding(callback, user)));
  });
}

planish_status planish_text_chat(planish_text_model* model, const planish_text_message* messages, size_t count,
                                 const planish_text_options* options, planish_text_callback callback, void* user) {
  return guarded([&] {
    planish_text_model& own = *given(model, "model");
    std::vector<planish::Message> read;
    for (const planish_text_message& message : std::span(given(messages, "messages"), count))
      read.push_back({given(message.role, "a message's role"), given(message.content, "a message's content")});
    return planish::conclude(own,
                             own.model.chat(read, planish::read_options(options), planish::forwarding(callback, user)));
  });
}

planish_status planish_text_chat_json(planish_text_model* model, const char* messages,
                                      const planish_text_options* options, planish_text_callback callback, void* user) {
  return guarded([&] {
    planish_text_model& own = *given(model, "model");
    return planish::conclude(own, own.model.chat_json(given(messages, "messages"), planish::read_options(options),
                                                      planish::forwarding(callback, user)));
  });
}

const char* planish_text_finish_reason(const planish_text_model* model) {
  return model ? model->finish_reason.c_str() : "";
}

const char* planish_text_reasoning(const planish_text_model* model) { return model ? model->reasoning.c_str() : ""; }

void planish_text_cancel(const planish_text_model* model) {
  if (model) model->model.cancel();
}
