// call_timer LIBRARY CALLS: prints the seconds that one call takes through the C interface, for bench/api.py.
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <vector>

#include "planish/runtime.h"

int main(int argc, char** argv) {
  const planish_api* api = argc == 3 ? planish_library_api(planish_library_open(argv[1])) : nullptr;
  planish_model* model = nullptr;
  planish_session* session = nullptr;
  if (!api || api->model_create(nullptr, &model) || api->session_create(model, nullptr, &session)) return 2;
  const planish_tensor_info& info = *api->info->inputs[0];
  std::vector<float> values(info.shape[0]);
  const planish_tensor input{values.data(), {PLANISH_CPU, 0}, 1, info.dtype, info.shape};
  planish_tensor output;
  const long calls = std::strtol(argv[2], nullptr, 10);
  const auto start = std::chrono::steady_clock::now();
  for (long call = 0; call < calls; ++call) {
    if (api->set_input(session, 0, &input) || api->run(session) || api->get_output(session, 0, &output)) return 1;
  }
  std::printf("%g\n", std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / calls);
  return 0;
}
