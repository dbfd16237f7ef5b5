// --custom-call: operators of the user's own, as calls that the consumer or the plugin serves.
#include <string.h>

#include "cli/cli.h"

void declare_custom_calls(hlow_graph *graph, const Options *options) {
  for (int i = 0; i < options->custom_call_count; i++) {
    char *given = options->custom_calls[i], *end = given + strcspn(given, "=(");
    hlow_custom_op op = {HLOW_CUSTOM_OP_SIZE, given};
    if (*end == '=') {
      *end = 0;
      op = (hlow_custom_op){HLOW_CUSTOM_OP_SIZE, end + 1, given};
    }
    must(hlow_graph_custom_op(graph, &op));
  }
}
