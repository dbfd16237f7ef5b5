// A graph lowered for other consumers, from which its text and its signature are written.
#pragma once

#include "compile/plan.h"
#include "files/json.h"

typedef struct {
  const Graph *graph;
  hlow_lower_options options;
  Plan plan;  // All of its ports have names.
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

// ---- save.c

// Writes the directory whole or not at all, with scratch memory from the arena.
Status *export_save(Arena *arena, const Graph *graph, const char *directory,
                    const hlow_save_options *options);
