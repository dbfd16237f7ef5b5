// Finds an operator's row among the families' tables.
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "lower/lowering.h"

// The build writes families.inc, with FAMILY(name) for each src/lower/ops/name.c.
#define FAMILY(name) extern const Op name##_ops[];
#include "families.inc"
#undef FAMILY
#define FAMILY(name) name##_ops,
static const Op *const families[] = {
#include "families.inc"
};

typedef struct {
  char name[96];
  const Op *op;
} Entry;

// Every overload that has a row, sorted on first use. A test holds the tables against its size.
static Entry entries[MOST_OVERLOADS];
static size_t entry_count;

static int compare(const void *name, const void *entry) { return strcmp(name, entry); }

static void build_index(void) {
  for (int f = 0; f < COUNT_OF(families); f++) {
    for (const Op *op = families[f]; op->names; op++) {
      for (const char *at = op->names; *at && entry_count < COUNT_OF(entries); at += *at == ' ') {
        size_t length = strcspn(at, " ");
        Entry *entry = &entries[entry_count++];
        memcpy(entry->name, at, length < sizeof entry->name ? length : 0);
        entry->op = op;
        at += length;
      }
    }
  }
  qsort(entries, entry_count, sizeof *entries, compare);
}

static size_t indexed(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, build_index);
  return entry_count;
}

const Op *op_find(const char *name) {
  const Entry *entry = bsearch(name, entries, indexed(), sizeof *entries, compare);
  return entry ? entry->op : NULL;
}

bool hlow_op_supported(const char *name) {
  if (op_find(name)) return true;
  const Schema *schema = schema_find(name);
  return schema && schema->twin && hlow_op_supported(schema->twin);
}

// The overloads with rows come first, and then the derived ones.
const char *hlow_op_next(size_t *cursor) {
  if (*cursor < indexed()) return entries[(*cursor)++].name;
  for (const Schema *schema; (schema = schema_at(*cursor - entry_count));) {
    ++*cursor;
    if (!op_find(schema->name) && hlow_op_supported(schema->name)) return schema->name;
  }
  return NULL;
}
