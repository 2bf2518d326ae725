/* Loads a GGML model with a progress bar, describes it, and prints the start of one tensor. Ctrl-C cancels the load.
 * Any other tensor file works too, and LLVM is not needed.
 *
 *   cc load_ggml.c -I include -L lib -lplanish_tensors -o load_ggml
 *   ./load_ggml ggml-model-q4_0.bin norm.weight
 */
#include <inttypes.h>
#include <planish/tensors.h>
#include <signal.h>
#include <stdio.h>

static volatile sig_atomic_t is_interrupted;

static void interrupt(int number) { is_interrupted = number; }

static int draw_bar(void* stream, const planish_progress* event) {
  static const char bar[] = "##############################";
  const int width = sizeof bar - 1;
  const double share = event->bytes_total == 0 ? 1 : (double)event->bytes_done / (double)event->bytes_total;
  fprintf(stream, "\r[%-*.*s] %zu of %zu tensors", width, (int)(share * width), bar, event->tensors_done,
          event->tensor_count);
  if (event->stage == PLANISH_DONE) fprintf(stream, ", %" PRIu64 " bytes\n", event->bytes_done);
  return is_interrupted;
}

static planish_status describe(const planish_tensors* file) {
  const planish_tensors_info* info = planish_tensors_describe(file);
  printf("container: %s\narchitecture: %s\nfile type: %s\n", info->container, info->architecture, info->file_type);

  const planish_value* values = NULL;
  size_t count = 0;
  planish_status status = planish_tensors_hyperparameters(file, &values, &count);
  if (status != PLANISH_OK) return status;
  for (size_t i = 0; i < count; ++i) {
    if (values[i].kind == PLANISH_VALUE_INTEGER) printf("%s: %" PRId64 "\n", values[i].key, values[i].integer);
    if (values[i].kind == PLANISH_VALUE_REAL) printf("%s: %g\n", values[i].key, values[i].real);
  }

  const planish_token* tokens = NULL;
  status = planish_tensors_vocabulary(file, &tokens, &count);
  if (count > 0) printf("last token: '%s', with the score %g\n", tokens[count - 1].text, tokens[count - 1].score);
  return status;
}

static planish_status print_start(const planish_tensors* file, const char* name) {
  const planish_tensor* tensor = NULL;
  const planish_status status = planish_tensors_get(file, name, PLANISH_ANY_RANK, NULL, PLANISH_AS_VALUES, &tensor);
  if (status != PLANISH_OK) return status;
  int64_t count = 1;
  for (int32_t axis = 0; axis < tensor->ndim; ++axis) count *= tensor->shape[axis];
  printf("%s: %" PRId64 " values", name, count);
  /* Quantised blocks come as f32, and other tensors keep their type. */
  if (tensor->dtype.code == PLANISH_FLOAT && tensor->dtype.bits == 32) {
    for (int64_t i = 0; i < count && i < 4; ++i) printf(" %.9g", ((const float*)tensor->data)[i]);
  }
  putchar('\n');
  planish_tensors_release(tensor);
  return PLANISH_OK;
}

int main(int argc, char** argv) {
  if (argc != 2 && argc != 3) {
    fputs("usage: load_ggml FILE [TENSOR]\n", stderr);
    return 2;
  }
  signal(SIGINT, interrupt);
  planish_tensors_options options = PLANISH_TENSORS_DEFAULTS;
  options.progress = draw_bar;
  options.user = stderr;

  planish_tensors* file = NULL;
  planish_status status = planish_tensors_open(argv[1], &options, &file);
  if (status == PLANISH_OK) status = describe(file);
  if (status == PLANISH_OK && argc == 3) status = print_start(file, argv[2]);
  planish_tensors_close(file);
  if (status == PLANISH_OK) return 0;

  const planish_tensors_error* error = planish_tensors_last_error();
  fprintf(stderr, "\n%s\n", error->message);
  if (error->cause == PLANISH_CAUSE_TRUNCATED) fputs("The download may have been cut short.\n", stderr);
  return 1;
}
