// Shortens an archive's JSON before it is parsed.
//
// Four fifths of a graph's text is metadata that nothing here uses, which is dropped, and stacks
// and tensor types that repeat. Each of those is replaced by its index in a table of the
// distinct ones, so that it is parsed once.
#pragma once

#include "files/json.h"

typedef struct {
  json_t *root;
  VEC(json_t *) shared;
} Document;

// `what` names the text in the message if it is not JSON.
Status *document_parse(Arena *arena, Bytes text, const char *what, Document *out);
// The stack or tensor type that `json` stands for. Any other value is returned as it is.
json_t *document_shared(const Document *document, json_t *json);
