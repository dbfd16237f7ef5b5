// Python's pickles, read as data. A call is recorded and never made.
#pragma once

#include "base/file.h"

typedef enum {
  PY_NONE,
  PY_BOOL,
  PY_INT,
  PY_UINT,  // From 2^63 to 2^64 - 1, in the bits of `integer`.
  PY_FLOAT,
  PY_STRING,
  PY_BYTES,
  PY_SEQUENCE,    // A tuple, list or set.
  PY_DICT,        // Its items are keys and values in turn.
  PY_GLOBAL,      // A class or function, by name: "collections.OrderedDict".
  PY_CALL,        // What calling the global `text` with `arguments` would give.
  PY_PERSISTENT,  // Something stored outside the pickle, identified by `arguments`.
} PyKind;

// Objects may be shared and may form cycles, so whoever walks them bounds the walk.
typedef struct Pickled {
  PyKind kind;
  bool is_new;  // The call is to a class's __new__.
  union {
    int64_t integer;
    double real;
    const char *text;
  };
  VEC(struct Pickled *) items;  // Also what was added to a call's result, as to an OrderedDict.
  const struct Pickled *arguments, *state;
} Pickled;

Status *pickle_read(Arena *arena, Bytes bytes, const Pickled **out);

// Reads the first of several pickles, and leaves what follows it in `rest`.
typedef struct {
  const Pickled *root;
  VEC(const Pickled *) persistent;  // Every PY_PERSISTENT in it.
} Pickle;
Status *pickle_take(Arena *arena, Bytes *rest, Pickle *out);

// These take NULL, and give NULL or false where an object is not of the kind asked for.
bool pickled_is(const Pickled *object, PyKind kind);
bool pickled_calls(const Pickled *object, const char *name);
const Pickled *pickled_item(const Pickled *sequence, int index);
// The object seen as a mapping (a dict, an OrderedDict, an instance's attributes), whose items are
// keys and values in turn, or as a sequence (a tuple, a list, a namedtuple).
const Pickled *pickled_mapping(const Pickled *object);
const Pickled *pickled_sequence(const Pickled *object);
