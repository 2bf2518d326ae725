/* Classifies an image with a compiled ResNet-18:
 *
 *   planish compile hf:timm/resnet18.a1_in1k -o resnet18.so
 *   cc classify.c -I. ./resnet18.so -o classify
 *   ./classify [image.f32]
 *
 * image.f32 holds 3 x 224 x 224 normalised floats, channel by channel. Without it, the image is a test pattern. */
#include <stdio.h>
#include <stdlib.h>

#include "resnet18.h"

enum { kChannels = 3, kSide = 224, kValues = kChannels * kSide * kSide };

static float image[kValues];

static void check(planish_status status) {
  if (status == PLANISH_OK) return;
  fprintf(stderr, "classify: %s\n", resnet18_api()->last_error());
  exit(EXIT_FAILURE);
}

static void read_image(const char* path) {
  FILE* file = fopen(path, "rb");
  if (!file || fread(image, sizeof *image, kValues, file) != kValues) {
    fprintf(stderr, "classify: cannot read %d floats from %s\n", kValues, path);
    exit(EXIT_FAILURE);
  }
  fclose(file);
}

int main(int argc, char** argv) {
  for (int i = 0; i < kValues; ++i) image[i] = (float)(i % 251) / 125 - 1;
  if (argc > 1) read_image(argv[1]);

  /* One model serves the whole program. Each thread that runs it has a session of its own. */
  const planish_api* api = resnet18_api();
  planish_model* model = NULL;
  planish_session* session = NULL;
  check(api->model_create(NULL, &model));
  check(api->session_create(model, NULL, &session));

  const int64_t shape[] = {1, kChannels, kSide, kSide};
  const planish_tensor input = {
      .data = image, .device = {PLANISH_CPU, 0}, .ndim = 4, .dtype = {PLANISH_FLOAT, 32, 1}, .shape = shape};
  int64_t index = 0;
  check(api->find_input(model, "data", &index));
  check(api->set_input(session, index, &input));
  check(api->run(session));

  planish_tensor output;
  check(api->get_output(session, 0, &output));
  const float* scores = output.data;
  int best = 0;
  for (int i = 1; i < output.shape[1]; ++i) {
    if (scores[i] > scores[best]) best = i;
  }
  printf("class %d of %d, score %.4f\n", best, (int)output.shape[1], scores[best]);

  api->session_destroy(session);
  api->model_destroy(model);
  return EXIT_SUCCESS;
}
