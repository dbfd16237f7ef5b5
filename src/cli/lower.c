// hlow lower: an archive as StableHLO text.
#include "cli/cli.h"

void command_lower(const Options *options) {
  hlow_graph *graph;
  hlow_text *text;
  hlow_lower_options how = {HLOW_LOWER_OPTIONS_SIZE, options->weights, options->shapes};
  progress("lowering");
  must(hlow_graph_read(options->operands[0], &graph));
  must(hlow_lower(graph, &how, &text));
  progress(NULL);
  if (options->output)
    must(hlow_text_save(text, options->output));
  else
    print_text(text);
  hlow_text_free(text);
  hlow_graph_free(graph);
}
