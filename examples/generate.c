// Generates tokens from the archive that `generate.py --save` writes. The key-value cache is in the
// program's buffers, so each call after the first takes only the newest token.
//
//   ./generate smollm2.pt2 24 504 3575 282 4649 314
#include <hlow.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum { MAX_TOKENS = 4096 };

static void fail(const char *message) {
  fprintf(stderr, "generate: %s\n", message);
  exit(1);
}

static void check(hlow_status *status) {
  if (status) fail(hlow_status_message(status));
}

static int64_t next_token(hlow_program *program, int64_t *tokens, int64_t *positions,
                          int64_t count) {
  hlow_datum inputs[] = {
      {HLOW_KIND_TENSOR, .tensor = {HLOW_INT64, 1, &count, NULL, tokens}},
      {HLOW_KIND_TENSOR, .tensor = {HLOW_INT64, 1, &count, NULL, positions}},
  };
  hlow_result *result;
  check(hlow_program_run(program, inputs, 2, &result, 1));
  int64_t token = *(int64_t *)hlow_result_datum(result)->tensor.data;
  hlow_result_free(result);
  return token;
}

int main(int argc, char **argv) {
  if (argc < 4) fail("usage: generate model.pt2 COUNT TOKEN...");
  long known = argc - 3, total = known + strtol(argv[2], NULL, 10);
  if (total < known || total > MAX_TOKENS) fail("COUNT is out of range");
  static int64_t tokens[MAX_TOKENS], positions[MAX_TOKENS];
  for (long i = 0; i < known; i++) tokens[i] = strtoll(argv[i + 3], NULL, 10);
  for (long i = 0; i < total; i++) positions[i] = i;

  hlow_graph *graph;
  hlow_engine *engine;
  hlow_program *program;
  check(hlow_graph_read(argv[1], &graph));
  check(hlow_engine_open(NULL, &engine));
  check(hlow_program_new(engine, graph, NULL, &program));
  for (long seen = 0; known < total; seen = known++) {
    tokens[known] = next_token(program, tokens + seen, positions + seen, known - seen);
    printf("%" PRId64 "%c", tokens[known], known + 1 < total ? ' ' : '\n');
    fflush(stdout);
  }
  hlow_program_free(program);
  hlow_engine_free(engine);
  hlow_graph_free(graph);
  return 0;
}
