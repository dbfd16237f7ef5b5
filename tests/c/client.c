// Opens files through hlow.h alone, for tests/support/ways.py.
//
//   client MODEL PROGRAM                  prints the text, with its weights
//   client MODEL PROGRAM INPUT OUT.npz    runs a model that has one input and one output
//
// An empty PROGRAM chooses none.
#include <hlow.h>
#include <stdio.h>
#include <stdlib.h>

static void check(hlow_status *status) {
  if (!status) return;
  fprintf(stderr, "%s\n", hlow_status_message(status));
  exit(1);
}

static void lower(const hlow_graph *graph) {
  hlow_text *text;
  check(hlow_lower(graph,
                   &(hlow_lower_options){HLOW_LOWER_OPTIONS_SIZE, .weights = HLOW_WEIGHTS_INLINE},
                   &text));
  fputs(hlow_text_data(text), stdout);
  hlow_text_free(text);
}

static void run(const hlow_graph *graph, const char *input, const char *output) {
  hlow_bundle *bundle;
  hlow_engine *engine;
  hlow_program *program;
  hlow_result *result;
  check(hlow_bundle_read(input, &bundle));
  check(hlow_engine_open(NULL, &engine));
  check(hlow_program_new(engine, graph, NULL, &program));
  check(hlow_program_run(program, hlow_bundle_datum(bundle, 0), hlow_bundle_count(bundle), &result,
                         1));
  check(hlow_npz_save(output, (const char *[]){"out_0"}, hlow_result_datum(result), 1));
  hlow_result_free(result);
  hlow_program_free(program);
  hlow_engine_free(engine);
  hlow_bundle_free(bundle);
}

int main(int argc, char **argv) {
  if (argc != 3 && argc != 5) return 2;
  hlow_graph *graph;
  check(*argv[2] ? hlow_graph_read_program(argv[1], argv[2], &graph)
                 : hlow_graph_read(argv[1], &graph));
  if (argc == 3)
    lower(graph);
  else
    run(graph, argv[3], argv[4]);
  hlow_graph_free(graph);
  return 0;
}
