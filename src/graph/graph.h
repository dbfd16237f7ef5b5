// A PyTorch program as ATen nodes over values, with its signature and weights.
//
// The graph_ functions are the hlow_graph_ builders of hlow.h without the ARENA_EXHAUSTED guard,
// for callers that have set their own on `graph->arena`. A finished graph never changes.
#pragma once

#include <stdatomic.h>

#include "base/private_copy.h"
#include "base/tensor.h"
#include "size/size.h"

// What is recorded about a value. Sizes belong to the graph's pool.
typedef struct {
  const char *name;
  hlow_kind kind;  // HLOW_KIND_NONE if nothing is.
  DType dtype;
  int rank;
  const Size *shape, *strides;  // `strides` may be NULL.
  Size offset, number;
  bool defined, used;
} GraphValue;
typedef VEC(GraphValue) GraphValues;

typedef struct {
  Origin origin;  // Its `op` is the operator.
  const hlow_arg *args;
  int arg_count;
  const hlow_value *results;
  int result_count;
  DType default_dtype;
} GraphNode;

typedef struct {
  const hlow_value *parameters;
  int parameter_count;
  VEC(GraphNode) nodes;
  VEC(hlow_arg) results;
  int parent;
} Block;

typedef struct {
  hlow_port port;
  hlow_value value;  // HLOW_NO_VALUE if the input is fixed.
  bool is_ignored;   // It is fixed, but nothing records at what, so any value passes.
} GraphInput;

// A range that holds 0 and every element. Threads that scan at once store the same numbers.
typedef struct {
  atomic_bool is_known;
  _Atomic int64_t min, max;
} WeightRange;

typedef struct {
  hlow_port port;  // Its sample holds the data, whose address is NULL if the archive has none.
  hlow_value value;
  int tied_to;      // The first weight that is the very same tensor: itself, if none came before.
  uint64_t serial;  // Of its data, which other weights may share. The process never uses it again.
  Bytes source;  // Where the data was when it was added, which tells whether two weights overlap.
  Bytes mapped;  // Where it is now, if that is in the graph's private copy.
  hlow_port without_data;          // What callers see in place of `port` if that cannot be loaded.
  WeightRange *range;              // Lowering fills it in when it first needs it.
  bool is_transient;               // A buffer that the module's state dict leaves out.
  const struct hlow_graph *donor;  // What holds its data, if that has replaced the graph's own.
} Weight;

typedef struct {
  hlow_value target, source;
} WriteBack;

typedef struct {
  Size size;
  Range range;
} Bound;

// A StableHLO module that another tool wrote. The graph's one node stands for a call to it.
typedef struct {
  Bytes artifact;
  Bytes text;  // Empty if there is none.
} Foreign;

// One of the programs of an archive. They share an arena, a private copy and their references.
typedef struct {
  const char *name;
  struct hlow_graph *graph;
  const Status *failure;  // Why it could not be read, and so has no graph.
} GraphEntry;

// The one that was read first owns the weights that they share, and is first here too.
typedef struct {
  GraphEntry *at;
  int count, own;  // There are none in a graph that was built.
} Entries;

// Weights are numbered from the start of their graph's block, in the same way in every process.
typedef struct {
  uint64_t first, next;
} Serials;
uint64_t serials_new(uint64_t count);  // The first of so many.

// What reads the nodes of a graph that has put that off. Any thread may call it. What it gives has
// the graph's values and blocks, and lasts as long as the graph.
typedef struct NodeSource {
  Status *(*read)(struct NodeSource *source, const struct hlow_graph **out);
} NodeSource;

typedef struct hlow_graph {
  Arena *arena;
  atomic_int *references;  // Apart, as other threads change it while the rest is copied.
  Status *status;
  bool finished;
  int packing;  // As it was saved, or else 0. See graph_packing.

  SizePool *sizes;
  GraphValues values;
  VEC(Block) blocks;  // Block 0 is the program, and its results are the outputs.
  VEC(GraphInput) inputs;
  VEC(Weight) weights;
  PrivateCopy *stored;  // The weights that lie in files. No element may be read until it is loaded.
  VEC(hlow_port) outputs;
  VEC(WriteBack) write_backs;
  VEC(Bound) bounds;
  VEC(const char *) guards;
  const char *trees[2];       // By hlow_side.
  const char *torch_version;  // Of the archive. May be NULL.
  DType default_dtype;        // For nodes that neither give nor show one. May be HLOW_NO_DTYPE.
  Entries entries;
  Serials *serials;
  ByteRange compiled;      // What hlow_program_save added to its directory, unread. May be empty.
  uint64_t checksum;       // Of the file that it was read from, plus 1. Otherwise 0.
  NodeSource *unread;      // If not NULL, it has no blocks. See graph_require_nodes.
  const Foreign *foreign;  // NULL in a graph of PyTorch's operators.

  hlow_world world;                   // Zeroed, unless hlow_graph_place made the graph.
  const struct CustomOp *custom_ops;  // The latest; see custom.h.

  int open_block, node_count;
  Map formulas, traces, weight_identities;  // What has been parsed and added so far.
} Graph;

// PyTorch packs 4-bit weights to suit the processor, and records that nowhere. This gives the bits
// of the x86 vectors that the graph's were packed for, or PACKED_ELSEWHERE.
enum { PACKED_ELSEWHERE = 1 };
int graph_packing(const Graph *graph);

static inline DType graph_default_dtype(const Graph *graph) {
  return graph->default_dtype ? graph->default_dtype : HLOW_FLOAT32;
}

enum { MOST_RANKS = 1 << 16 };
// The number of ranks that the world has, or else that its groups and the nodes imply.
int graph_world_size(const Graph *graph);

// An empty graph in an arena that holds `references` and `stored`.
Graph *graph_in(Arena *arena, atomic_int *references, PrivateCopy *stored, Serials *serials);
const Graph *graph_retain(const Graph *graph);
void graph_release(void *graph);  // hlow_graph_free, as arena_defer takes it.
// A finished graph that `arena` holds, and that shares all its parts with `original`.
Graph *graph_share(Arena *arena, const Graph *original);
// Records the graph's first error.
__attribute__((format(printf, 3, 4))) void graph_fail(Graph *graph, hlow_code code,
                                                      const char *format, ...);

hlow_value graph_value(Graph *graph, const char *name, const hlow_type *type);
void graph_bound(Graph *graph, const char *symbol, int64_t min, int64_t max);
void graph_guard(Graph *graph, const char *code);
void graph_node(Graph *graph, const hlow_node *node);
void graph_output(Graph *graph, const hlow_arg *output);
void graph_write_back(Graph *graph, hlow_value target, hlow_value source);
void graph_set_tree(Graph *graph, hlow_side side, const char *json);
void graph_begin_block(Graph *graph, const hlow_value *parameters, size_t count);
hlow_block graph_end_block(Graph *graph, const hlow_arg *results, size_t count);
Status *graph_finish(Graph *graph);
Status *graph_check_node_count(int64_t count);
Status *graph_require_finished(const Graph *graph);
// The same, for code that needs the graph's blocks. If it has none yet, `*graph` becomes a copy in
// the arena that does.
Status *graph_require_nodes(Arena *arena, const Graph **graph);
// Makes the weights' elements readable. The second also refuses weights that have only a shape.
Status *graph_load_data(const Graph *graph);
Status *graph_require_data(const Graph *graph);
Status *graph_require_values(const Graph *graph);  // The refusal alone.
Status *graph_load_weight(const Graph *graph, int index);
// The same without loading the others, as the elements may then be in a copy. Free `*owned`.
Status *graph_read_weight(const Graph *graph, int index, hlow_tensor *out, void **owned);

// How the elements of a tensor given to the graph stay alive. Shapes and strides are always copied.
typedef enum {
  DATA_SNAPSHOT,  // The graph copies them.
  DATA_IN_ARENA,  // They last as long as the graph's arena.
} DataOwner;

void graph_input(Graph *graph, const char *name, hlow_value value, const hlow_datum *sample,
                 DataOwner owner);
void graph_weight(Graph *graph, const char *name, hlow_role role, hlow_value value,
                  const hlow_tensor *data, DataOwner owner);

void weight_take_data(Weight *weight, const Weight *from);
void graph_shared_weight(Graph *graph, const char *name, hlow_value value, const Graph *owner,
                         size_t index);

// A copy of a file's name, a source line or a module's path, of at most `length` bytes. Every
// operation and message repeats them, so they are cut at MOST_NAME_BYTES. NULL stays NULL.
const char *origin_text(Arena *arena, const char *text, size_t length);
// The last frame of a Python traceback that is in the user's code, or failing that the last one.
Origin origin_from_trace(Arena *arena, const char *stack_trace);
