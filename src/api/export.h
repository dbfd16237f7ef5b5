// A graph lowered for other consumers, from which its text and its signature are written.
#pragma once

#include "files/json.h"
#include "lower/lower.h"

typedef struct {
  const Graph *graph;
  hlow_lower_options options;
  Lowered lowered;  // Its module is ready to print, and all of its ports have names.
} Export;

// ---- export.c

Status *export_new(Arena *arena, const Graph *graph, const hlow_lower_options *options,
                   Export *out);
Status *export_text(const Export *export, Text *text);
// False for a weight that is written into the text.
bool export_takes(const Export *export, const Port *argument);

// ---- signature.c

// `export` is NULL for a program that is saved without text. The arena owns the JSON.
Status *signature_new(Arena *arena, const Graph *graph, const Export *export, json_t **out);
