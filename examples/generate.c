/* Continues a text with a compiled language model. Neither LLVM nor the model's file is needed.
 *
 *   planish compile model.gguf -o model.so
 *   cc generate.c -I include -L lib -lplanish_text -o generate
 *   ./generate model.so "Once upon a time"
 */
#include <planish/text.h>
#include <stdio.h>

static int print_piece(void* stream, const char* piece, size_t length) {
  return fwrite(piece, 1, length, stream) != length || fflush(stream) != 0;
}

int main(int argc, char** argv) {
  if (argc != 3) {
    fputs("usage: generate LIBRARY PROMPT\n", stderr);
    return 2;
  }
  planish_text_options options = PLANISH_TEXT_DEFAULTS;
  options.max_tokens = 32;
  options.temperature = 0;

  planish_text_model* model = NULL;
  planish_status status = planish_text_open(argv[1], NULL, 0, &model);
  if (status == PLANISH_OK) status = planish_text_generate(model, argv[2], &options, print_piece, stdout);
  if (status == PLANISH_OK) {
    putchar('\n');
  } else {
    fprintf(stderr, "%s\n", planish_text_last_error());
  }
  planish_text_close(model);
  return status == PLANISH_OK ? 0 : 1;
}
