// Reading what torch.export.save wrote.
#pragma once

#include "graph/graph.h"

// Fills and finishes a new graph. The caller guards both arenas.
Status *pt2_read(Graph *graph, Arena *scratch, const char *path);
