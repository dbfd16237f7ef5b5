// hlow run: one call, summarised and perhaps saved.
#include <stdlib.h>

#include "cli/cli.h"

void command_run(const Options *options) {
  Session s = session_open(options);
  session_call(&s);
  progress(NULL);

  const char **names = allocate(s.result_count, sizeof *names);
  hlow_datum *data = allocate(s.result_count, sizeof *data);
  for (size_t i = 0; i < s.result_count; i++) {
    names[i] = hlow_graph_port(s.graph, HLOW_OUTPUTS, i)->name;
    data[i] = *hlow_result_datum(s.results[i]);
    print_summary(names[i], &data[i]);
  }
  // The file comes last, so that no failure follows its replacement.
  finish_output();
  if (options->output) must(hlow_npz_save(options->output, names, data, s.result_count));
  free(data);
  free(names);
  session_close(&s);
}
