// Turning an archive's JSON into a graph. The schema is PyTorch's torch/_export/serde/schema.py.
//
// Errors stick to the graph. After one, these functions return harmless values, so callers check
// only where they would otherwise do needless work.
#pragma once

#include "graph/graph.h"
#include "pt2/archive.h"
#include "pt2/condense.h"

typedef struct {
  Graph *graph;
  Arena *scratch;
  Archive archive;
  Document document;
  struct Tensors *stores[STORE_COUNT];  // Each is opened when it is first needed.
} Reader;

// The names of one graph or subgraph. A subgraph sees none of its parent's.
typedef struct {
  Reader *reader;
  json_t *graph;
  Map values;    // From a name to its hlow_value.
  Map wrappers;  // From a name to the tensor subclass that it stands for.
} Scope;

// ---- fields.c: values of the expected JSON type

bool reader_failed(const Reader *r);
void reader_damaged(Reader *r, const char *expected);
// Takes over a status, which may be NULL, and returns whether all is still well.
bool reader_check(Reader *r, Status *status);

const char *read_string(Reader *r, const json_t *json);
bool is_wide_integer(const json_t *json);  // One that json_quote_wide_integers made a string.
int64_t read_int(Reader *r, const json_t *json);
double read_float(Reader *r, const json_t *json);
bool read_bool(Reader *r, const json_t *json);
json_t *read_array(Reader *r, json_t *object, const char *key);

// One of the schema's unions: an object with a single key.
typedef struct {
  const char *tag;
  json_t *value;
} TaggedValue;
TaggedValue read_variant(Reader *r, json_t *json);
bool variant_is(TaggedValue variant, const char *tag);

// ---- types.c

DType read_dtype(Reader *r, const json_t *json);
const char *read_layout(Reader *r, const json_t *json);
const char *read_memory_format(Reader *r, const json_t *json);
hlow_type read_tensor_type(Reader *r, json_t *meta);
hlow_type read_number_type(Reader *r, hlow_kind kind, json_t *symbolic);
// Refuses an input or weight that is not strided.
void require_strided(Reader *r, json_t *meta, const char *name);
// Whether a tensor has the dtype and the fixed sizes of a value.
bool tensor_fits(const hlow_tensor *tensor, const GraphValue *value);

// ---- nodes.c

Scope scope_new(Reader *r, json_t *graph);
json_t *scope_tensor_meta(const Scope *scope, const char *name);
// Declares the value that an Argument names, and gives its name. Constants give HLOW_NO_VALUE.
hlow_value scope_declare(Scope *scope, json_t *argument, const char **name);
hlow_value scope_declare_tensor(Scope *scope, const char *name);
// An effect token orders nodes, which run in order anyway. Its uses read as None.
void scope_declare_token(Scope *scope, const char *name);
hlow_value scope_find(Scope *scope, const char *name);

hlow_arg read_argument(Scope *scope, json_t *argument);
void read_nodes(Scope *scope);

// ---- weights.c

// Adds the tensor stored under `name` as a weight, and defines `value_name` in the scope. For a
// subclass that only wraps other tensors, that waits until the graph asks for them.
void read_weight(Scope *scope, Store store, const char *name, hlow_role role,
                 const char *value_name);
// The value of such a tensor, which `result_name` declares if it is new. If it is itself a wrapper,
// `result_name` stands for that.
hlow_value read_inner_tensor(Scope *scope, const char *wrapper_name, const char *attribute,
                             const char *result_name);
// Fails if the name stands for a wrapper.
void refuse_wrapper(Scope *scope, const char *name);

// ---- samples.c

// One sample for each of the `count` inputs, NULL where none can be read.
const hlow_datum **read_samples(Reader *r, const json_t *in_spec, size_t count);

// ---- signature.c

// Reads inputs, weights, nodes and outputs.
void read_graph_module(Reader *r, json_t *module);
