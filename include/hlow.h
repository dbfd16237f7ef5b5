// hlow lowers PyTorch programs to StableHLO and runs them on a PJRT plugin.
//
//   hlow_graph    a program and its weights, read from an archive or built node by node
//   hlow_engine   a loaded plugin, with its devices and its compilation cache
//   hlow_program  a graph on an engine, ready to be called
//
// Errors. A function that can fail returns a status: NULL on success, otherwise an object that the
// caller frees. Its `out` parameter is then NULL. The library never prints, exits or aborts.
//
// Options. Structs that begin with `struct_size` grow at the end. Set it to the struct's _SIZE
// macro and zero the fields that you do not use. A NULL pointer stands for all defaults.
//
// Ownership. Every _free function accepts NULL. Objects keep alive what they need, so they can be
// freed in any order. Strings are UTF-8.
//
// Threads. Any function may be called on any thread, and any object freed on any, once no call is
// using that reference.
//   - Threads may share a finished graph, an engine, a program, a bundle, a text and a status.
//   - A graph that is being built belongs to one thread at a time, as it does in
//     hlow_graph_custom_op.
//   - Calls to a program that writes to its own weights take turns, with each other, with those of
//     its entries and with whatever else reads or changes its weights. So do calls that use several
//     devices. Others run side by side, and draw from the program's one sequence of random numbers.
//   - Threads may share an input or a buffer that no call writes to.
//
// Processes. After fork(), a child of a process that has opened an engine can read, lower and free.
// Whatever needs the plugin returns HLOW_ENGINE.
#ifndef HLOW_H
#define HLOW_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define HLOW_API __attribute__((visibility("default")))
#define HLOW_SIZE_THROUGH(type, field) (offsetof(type, field) + sizeof(((type *)0)->field))

#define HLOW_VERSION "0.1.0"
#define HLOW_MAX_RANK 16

// The version of the library that is running, which may be newer than HLOW_VERSION.
HLOW_API const char *hlow_version(void);

// ---- Errors

typedef enum {
  HLOW_OK,
  HLOW_INVALID,      // A file, graph or argument is wrong.
  HLOW_UNSUPPORTED,  // It is right, but hlow cannot do it.
  HLOW_RAISED,       // The program failed where PyTorch would, as on an index out of range.
  HLOW_IO,           // A file could not be read or written.
  HLOW_ENGINE,       // The plugin is missing or failed.
  HLOW_OUT_OF_MEMORY,
  HLOW_INTERNAL,     // A bug in hlow.
  HLOW_INTERRUPTED,  // See hlow_engine_options.
} hlow_code;

// Where in the user's program something came from. Any field may be NULL or 0.
typedef struct {
  const char *op, *node;      // "aten.add.Tensor", "add_3"
  const char *file, *source;  // The Python file, and the text of the line.
  int line;
  const char *module;  // Its path in the model: "layer1.0.conv1"
} hlow_origin;

typedef struct hlow_status hlow_status;

HLOW_API hlow_code hlow_status_code(const hlow_status *status);
// The whole message for a person to read, origin included. It lives as long as the status.
HLOW_API const char *hlow_status_message(const hlow_status *status);
HLOW_API const hlow_origin *hlow_status_origin(const hlow_status *status);
HLOW_API void hlow_status_free(hlow_status *status);

// ---- Data

typedef enum {
  HLOW_NO_DTYPE,
  HLOW_BOOL,
  HLOW_UINT8,
  HLOW_UINT16,
  HLOW_UINT32,
  HLOW_UINT64,
  HLOW_INT8,
  HLOW_INT16,
  HLOW_INT32,
  HLOW_INT64,
  HLOW_FLOAT16,
  HLOW_BFLOAT16,
  HLOW_FLOAT32,
  HLOW_FLOAT64,
  HLOW_COMPLEX64,
  HLOW_COMPLEX128,
  HLOW_FLOAT8_E4M3FN,
  HLOW_FLOAT8_E5M2,
  HLOW_FLOAT8_E4M3FNUZ,
  HLOW_FLOAT8_E5M2FNUZ,
} hlow_dtype;

// PyTorch's name, such as "float32". NULL for HLOW_NO_DTYPE and past the last dtype.
HLOW_API const char *hlow_dtype_name(hlow_dtype dtype);
HLOW_API size_t hlow_dtype_size(hlow_dtype dtype);

// A view of host memory. It owns nothing.
typedef struct {
  hlow_dtype dtype;
  int rank;
  const int64_t *shape;
  const int64_t *strides;  // In elements. NULL means row-major and dense.
  void *data;              // The first element.
} hlow_tensor;

// Copies between tensors of one shape, changing the dtype as Tensor.to does. `exact` may be NULL,
// or is set to whether every element kept its value.
HLOW_API hlow_status *hlow_tensor_convert(const hlow_tensor *to, const hlow_tensor *from,
                                          bool *exact);
// The same, but it refuses to change any value, and names the first that would. It also refuses
// floats for integers, complex numbers for real ones, and integers for a float that cannot hold
// every value of their dtype.
HLOW_API hlow_status *hlow_tensor_convert_exactly(const hlow_tensor *to, const hlow_tensor *from);

typedef enum {
  HLOW_KIND_NONE,
  HLOW_KIND_TENSOR,
  HLOW_KIND_INT,
  HLOW_KIND_FLOAT,
  HLOW_KIND_BOOL,
  HLOW_KIND_STRING,
  HLOW_KIND_BUFFER,  // Only as an input to a call, in place of a tensor.
  HLOW_KIND_UINT,    // An int of 2^63 or more, as a fixed input or a constant output.
} hlow_kind;

typedef struct hlow_buffer hlow_buffer;

// One leaf of a program's arguments or results.
typedef struct {
  hlow_kind kind;
  union {
    hlow_tensor tensor;
    int64_t integer;  // HLOW_KIND_INT and HLOW_KIND_BOOL
    uint64_t unsigned_integer;
    double real;
    const char *string;
    hlow_buffer *buffer;
  };
} hlow_datum;

// Text that the library made.
typedef struct hlow_text hlow_text;

HLOW_API const char *hlow_text_data(const hlow_text *text);  // Ends with a NUL.
HLOW_API size_t hlow_text_size(const hlow_text *text);
// Writes the whole file, or on failure leaves `path` as it was.
HLOW_API hlow_status *hlow_text_save(const hlow_text *text, const char *path);
HLOW_API void hlow_text_free(hlow_text *text);

// The data of a .npy, .npz, .safetensors or torch.save file, in the file's order.
typedef struct hlow_bundle hlow_bundle;

HLOW_API hlow_status *hlow_bundle_read(const char *path, hlow_bundle **out);
HLOW_API size_t hlow_bundle_count(const hlow_bundle *bundle);
// NULL where the file gives the entry no name.
HLOW_API const char *hlow_bundle_name(const hlow_bundle *bundle, size_t index);
// Tensors are private to the process: a program may write to them, and the file does not change.
HLOW_API const hlow_datum *hlow_bundle_datum(const hlow_bundle *bundle, size_t index);
// Named entries that hlow cannot read, such as an array of text, are not among those. This gives
// their names, and NULL past the last. `*reason` lives as long as the bundle.
HLOW_API const char *hlow_bundle_skipped(const hlow_bundle *bundle, size_t index,
                                         const char **reason);
HLOW_API void hlow_bundle_free(hlow_bundle *bundle);

// Writes the whole file, or on failure leaves `path` as it was. The suffix chooses the format:
//   .npz          None is left out, numbers become arrays of rank 0, and floats that NumPy lacks,
//                 such as bfloat16, become float32.
//   .npy          The same, for one datum.
//   .safetensors  None is left out, and numbers become tensors of rank 0.
//   .pt, .pth     A dict, for torch.load.
// That of another well-known format, such as .csv, is refused. Any other name gets an .npz.
HLOW_API hlow_status *hlow_bundle_save(const char *path, const char *const *names,
                                       const hlow_datum *data, size_t count);
// Refuses what that would refuse of these data, whose kinds and dtypes alone are read.
HLOW_API hlow_status *hlow_bundle_check(const char *path, const char *const *names,
                                        const hlow_datum *data, size_t count);
// hlow_bundle_save, for a `path` that gets an .npz. It refuses any other.
HLOW_API hlow_status *hlow_npz_save(const char *path, const char *const *names,
                                    const hlow_datum *data, size_t count);

// ---- Graphs

typedef struct hlow_graph hlow_graph;

// Reads what torch.export.save wrote, from a file, a pipe or the folder that it was unzipped into,
// or a directory in one of the formats of hlow_graph_save. It does not read the weights. They are
// verified and copied by the first function that needs them, such as hlow_program_new, which
// refuses a file that has changed by then. After that, nothing that happens to the file matters.
HLOW_API hlow_status *hlow_graph_read(const char *path, hlow_graph **out);
// The same for one of an archive's programs, which hlow_graph_describe lists. NULL, as above, means
// the only one or the one named "model". "" means that, or failing it the first.
HLOW_API hlow_status *hlow_graph_read_program(const char *path, const char *name, hlow_graph **out);
HLOW_API void hlow_graph_free(hlow_graph *graph);
// Gives the same graph, which then takes one more hlow_graph_free.
HLOW_API hlow_graph *hlow_graph_retain(hlow_graph *graph);

typedef enum {
  HLOW_ROLE_PARAMETER,
  HLOW_ROLE_BUFFER,
  HLOW_ROLE_CONSTANT,  // A tensor attribute or literal; not part of the state dict.
  // For hlow_graph_weight: a buffer that the module's state dict leaves out. Its port says BUFFER.
  HLOW_ROLE_TRANSIENT_BUFFER,
} hlow_role;

// An input, an output or a weight. It lives as long as the graph.
typedef struct {
  const char *name;
  hlow_kind kind;
  hlow_dtype dtype;  // This and the next two describe a tensor.
  int rank;
  const int64_t *shape;      // -1 where a size varies.
  const hlow_datum *sample;  // An input's example or a weight's stored value. May be NULL.
  bool fixed;                // An input that was fixed at export and must equal `sample`.
  hlow_role role;            // Weights only.
} hlow_port;

typedef enum { HLOW_INPUTS, HLOW_OUTPUTS, HLOW_WEIGHTS } hlow_side;

// Inputs and outputs are the leaves of the Python arguments and results, in pytree order.
HLOW_API size_t hlow_graph_port_count(const hlow_graph *graph, hlow_side side);
// Asking for a weight loads the weights. If that fails, its `sample` is NULL.
HLOW_API const hlow_port *hlow_graph_port(const hlow_graph *graph, hlow_side side, size_t index);
// How the inputs or outputs nest, in the JSON of PyTorch's treespec_dumps. May be NULL.
HLOW_API const char *hlow_graph_tree(const hlow_graph *graph, hlow_side side);
// JSON with the signature, the weights, the parameters and FLOPs of each module, the operators, and
// everything that is unsupported.
HLOW_API hlow_status *hlow_graph_describe(const hlow_graph *graph, hlow_text **out);

// ---- Building a graph node by node
//
// These calls copy what they are given. The first error sticks, later calls do nothing, and
// hlow_graph_finish returns it. Only a finished graph can be inspected, lowered or run.

typedef int32_t hlow_value;  // A tensor or number in a graph.
typedef int32_t hlow_block;  // A subgraph, as a higher-order operator takes.
#define HLOW_NO_VALUE (-1)

typedef struct {
  int64_t value;
  const char *formula;  // If not NULL, replaces `value`: a SymPy expression as srepr writes it.
} hlow_size;

typedef struct {
  hlow_kind kind;  // A tensor, or an int, float or bool that the program computes.
  hlow_dtype dtype;
  int rank;
  const hlow_size *shape;
  const hlow_size *strides;  // NULL leaves them to PyTorch's rules.
  hlow_size offset;          // A tensor's storage offset.
  hlow_size number;          // An int's value.
} hlow_type;

typedef enum {
  HLOW_ARG_NONE,
  HLOW_ARG_VALUE,
  HLOW_ARG_INT,
  HLOW_ARG_FLOAT,
  HLOW_ARG_BOOL,
  HLOW_ARG_COMPLEX,
  HLOW_ARG_STRING,  // Also devices ("cpu"), layouts ("strided"), memory formats
                    // ("channels_last") and operators ("aten.add.Tensor").
  HLOW_ARG_DTYPE,
  HLOW_ARG_LIST,
  HLOW_ARG_BLOCK,
  HLOW_ARG_UINT,  // An int of 2^63 or more.
} hlow_arg_kind;

typedef struct hlow_arg {
  hlow_arg_kind kind;
  const char *name;  // The name in the operator's schema, or NULL to go by position.
  union {
    hlow_value value;
    int64_t integer;  // HLOW_ARG_INT and HLOW_ARG_BOOL
    uint64_t unsigned_integer;
    double real;
    double parts[2];  // Real and imaginary.
    const char *string;
    hlow_dtype dtype;
    struct {
      const struct hlow_arg *items;
      size_t count;
    } list;
    hlow_block block;
  };
} hlow_arg;

typedef struct {
  size_t struct_size;
  const char *op;  // "aten.add.Tensor", "higher_order.cond", "_operator.mul"
  const char *name;
  const hlow_arg *args;  // Those left out take their defaults.
  size_t arg_count;
  const hlow_value *results;  // Lists flattened. HLOW_NO_VALUE for one that is unused or None.
  size_t result_count;
  const char *stack_trace;   // A Python traceback, for error messages. May be NULL.
  hlow_dtype default_dtype;  // torch.get_default_dtype(). HLOW_NO_DTYPE infers it from the results.
  const char *module;        // The path of the module that made the node. May be NULL.
} hlow_node;
#define HLOW_NODE_SIZE HLOW_SIZE_THROUGH(hlow_node, module)

HLOW_API hlow_status *hlow_graph_new(hlow_graph **out);

// Declares a value, which an input, a weight, a block or a node then defines. Inputs need a type.
// For a node's result it is optional: hlow infers it, and checks it if it is given.
HLOW_API hlow_value hlow_graph_value(hlow_graph *graph, const char *name, const hlow_type *type);
// Bounds a symbol or a formula, both ends included. INT64_MIN and INT64_MAX stand for no bound.
HLOW_API void hlow_graph_bound(hlow_graph *graph, const char *symbol, int64_t min, int64_t max);
// Adds a condition on the inputs' sizes, in the Python of an ExportedProgram's guards.
HLOW_API void hlow_graph_guard(hlow_graph *graph, const char *code);

// `sample` may be NULL. With HLOW_NO_VALUE, the input is fixed: callers must pass `sample`.
HLOW_API void hlow_graph_input(hlow_graph *graph, const char *name, hlow_value value,
                               const hlow_datum *sample);
// Takes a snapshot of `data`. Weights given the same memory, shape and strides stay tied, so keep
// each one's memory alive until the graph is finished.
HLOW_API void hlow_graph_weight(hlow_graph *graph, const char *name, hlow_role role,
                                hlow_value value, const hlow_tensor *data);
// Takes weight `index` of a finished graph, with no copy. Programs of the two graphs on one engine
// also share its folded and packed forms. A program that writes to it changes only its own copy.
HLOW_API void hlow_graph_shared_weight(hlow_graph *graph, const char *name, hlow_value value,
                                       const hlow_graph *owner, size_t index);
HLOW_API void hlow_graph_node(hlow_graph *graph, const hlow_node *node);
// `output` is a value, a number, a string or None.
HLOW_API void hlow_graph_output(hlow_graph *graph, const hlow_arg *output);
// Ends each call by copying `source` into `target`, an input or a weight.
HLOW_API void hlow_graph_write_back(hlow_graph *graph, hlow_value target, hlow_value source);
HLOW_API void hlow_graph_set_tree(hlow_graph *graph, hlow_side side, const char *json);

// Nodes added between these two calls form a block. Blocks nest.
HLOW_API void hlow_graph_begin_block(hlow_graph *graph, const hlow_value *parameters, size_t count);
HLOW_API hlow_block hlow_graph_end_block(hlow_graph *graph, const hlow_arg *results, size_t count);

HLOW_API hlow_status *hlow_graph_finish(hlow_graph *graph);

// An archive does not record torch.get_default_dtype(). Where none of a graph's results shows it,
// as in `integers > 1.5`, this one is taken in place of float32. Call it before making a program.
HLOW_API hlow_status *hlow_graph_assume_default_dtype(hlow_graph *graph, hlow_dtype dtype);

// ---- Inference, for a tracer that must know types before anything runs

typedef struct {
  const char *formula;  // NULL for a constant, which is then both ends of the range.
  int64_t min, max;
} hlow_ranged_size;

typedef struct {
  hlow_kind kind;
  hlow_dtype dtype;
  int rank;
  const hlow_ranged_size *shape, *strides;
  hlow_ranged_size offset;
  hlow_ranged_size number;  // An int's value.
  bool conjugate, negative;
  bool nominal_strides;  // It is a view that no strides can describe.
  int alias_of;          // The input whose storage it shares, or -1.
} hlow_inferred_result;

typedef struct {
  bool needs_values;  // The types depend on data, beyond sizes that have bounds. Ignore the rest.
  bool random;
  const hlow_inferred_result *results;
  size_t result_count;
  const int *writes;  // The inputs that are written to.
  size_t write_count;
  const hlow_ranged_size *symbols;  // New sizes that depend on data.
  size_t symbol_count;
} hlow_inferred;

// What the last node of a finished graph gives, whatever results it declares.
HLOW_API hlow_status *hlow_graph_infer_types(const hlow_graph *graph, hlow_inferred **out);
HLOW_API void hlow_inferred_free(hlow_inferred *inferred);

// ---- Ranks: replicas in this process, or one process each

// Several groups with one name run its collectives side by side. No rank may be in two of them.
typedef struct {
  const char *name;  // As PyTorch's process group has it: "0" for the default group.
  const int64_t *ranks;
  size_t size;
} hlow_group;

typedef enum {
  HLOW_ALL_REDUCE,
  HLOW_ALL_GATHER,
  HLOW_REDUCE_SCATTER,
  HLOW_ALL_TO_ALL,
  HLOW_BROADCAST,
} hlow_collective_kind;

typedef enum {
  HLOW_SUM,
  HLOW_PRODUCT,
  HLOW_MIN,
  HLOW_MAX,
  HLOW_BIT_AND,
  HLOW_BIT_OR,
  HLOW_BIT_XOR,
} hlow_reduction;

// One collective, as a running program asks for it. Both tensors are dense and have rank 1. For an
// all-reduce and a broadcast, `output` starts as a copy of `input`.
typedef struct {
  hlow_collective_kind kind;
  const hlow_group *group;
  hlow_tensor input, output;
  hlow_reduction reduction;
  int root;                        // A broadcast's source, as a position in the group.
  const int64_t *sent, *received;  // An all-to-all's elements to and from each rank of the group.
  bool failed;                     // The call has failed, so `input` is worthless to the others.
} hlow_collective;

// Carries out a collective, on any thread. It returns HLOW_OK; HLOW_RAISED, on all of the group's
// ranks, if one had failed but they are still in step, after which the call asks for no more among
// them; or else HLOW_IO, after which it asks for none at all. With an error it may write a message.
typedef hlow_code hlow_communicate(void *context, const hlow_collective *collective, char *message,
                                   size_t message_size);

typedef struct {
  size_t struct_size;
  int size;  // The number of ranks. For text, 0 means as many as the graph and the groups name.
  const hlow_group *groups;
  size_t group_count;
  // If this is NULL, every rank is a replica in this process, on a device of its own. Otherwise
  // this process is `rank`. Its collectives on the CPU plugin go to this function, and on other
  // plugins need an engine that has an hlow_store.
  hlow_communicate *communicate;
  void *context;
  int rank;
} hlow_world;
#define HLOW_WORLD_SIZE HLOW_SIZE_THROUGH(hlow_world, rank)

// Gives a finished graph that is the same, and shares its memory, but belongs to `world`.
HLOW_API hlow_status *hlow_graph_place(const hlow_graph *graph, const hlow_world *world,
                                       hlow_graph **out);

// ---- Operators

// Whether hlow lowers an overload, such as "aten.add.Tensor".
HLOW_API bool hlow_op_supported(const char *name);
// Lists them: start `*cursor` at 0 and call until the result is NULL.
HLOW_API const char *hlow_op_next(size_t *cursor);

typedef enum {
  HLOW_AUTOCAST_NONE,
  HLOW_AUTOCAST_NARROW,  // To the region's dtype.
  HLOW_AUTOCAST_FLOAT32,
  HLOW_AUTOCAST_WIDEST,  // To float32 if any operand has it.
} hlow_autocast;

// How torch.autocast("cpu") casts the float operands of an overload.
HLOW_API hlow_autocast hlow_op_autocast(const char *name);

// ---- Custom operators

// Gives the graph that one call of an operator stands for. `args` are named and in the schema's
// order. An HLOW_ARG_VALUE among them is an index into `operands`: a tensor, or a number that the
// program computes. A size that varies has a formula, and equal formulas mean equal sizes.
//
// `*body` is a finished graph, which hlow frees. It has one tensor input for each operand, of rank
// 0 for a number, and may write to them. The function returns NULL, or a message that is copied at
// once. It is called whenever the program is lowered, on the thread that needs that.
typedef const char *(*hlow_decomposition)(void *context, const hlow_arg *args, size_t arg_count,
                                          const hlow_type *operands, size_t operand_count,
                                          hlow_graph **body);

typedef struct {
  size_t struct_size;
  // As PyTorch prints it: "mylib::scale_(Tensor(a!) x, float by=2.) -> ()". An archive lacks this.
  const char *schema;
  // The name of a stablehlo.custom_call. If this and `decompose` are NULL, it is the operator's
  // name, "mylib.scale_.default". With both, text has the call and programs run the decomposition.
  const char *target;
  hlow_decomposition decompose;
  void *context;
} hlow_custom_op;
#define HLOW_CUSTOM_OP_SIZE HLOW_SIZE_THROUGH(hlow_custom_op, context)

// Says how to lower an operator. The graph may be finished, but no program may be made from it yet
// and no other thread may be using it.
HLOW_API hlow_status *hlow_graph_custom_op(hlow_graph *graph, const hlow_custom_op *op);

// What a custom call gives its handler. Tensors are dense and row-major.
typedef struct {
  // The operator's tensors and computed numbers in order, with lists flattened and None left out.
  const hlow_tensor *operands;
  size_t operand_count;
  // To be filled in: what it returns. Then those operands that it writes to, in the same memory.
  const hlow_tensor *results;
  size_t result_count;
  const hlow_arg *attributes;  // Its other arguments, by name. None is left out.
  size_t attribute_count;
} hlow_call;

// Returns NULL, or a message that fails the program's call. It may run on several threads at once.
typedef const char *(*hlow_handler)(void *context, const hlow_call *call);

// NULL if there is none of that name.
HLOW_API const hlow_arg *hlow_call_attribute(const hlow_call *call, const char *name);

// ---- Lowering

// How exactly an accelerator multiplies float32, as in torch.set_float32_matmul_precision.
typedef enum {
  HLOW_PRECISION_HIGHEST,
  HLOW_PRECISION_HIGH,    // TF32 on a GPU.
  HLOW_PRECISION_MEDIUM,  // TF32 on a GPU, and bfloat16 on a TPU.
  HLOW_PRECISION_TF32,    // TF32 on the CUDA target, and the highest on any other.
} hlow_precision;

// PyTorch's settings that change an accelerator's results. The CPU plugin needs none of them: it
// always has the highest precision, and is deterministic.
typedef struct {
  hlow_precision matmul, convolution;
  // Equal calls give equal bits, and the last of several writes to one element wins.
  bool deterministic;
} hlow_numerics;

typedef enum { HLOW_WEIGHTS_ARGUMENTS, HLOW_WEIGHTS_INLINE } hlow_weights;

typedef enum {
  HLOW_SHAPES_DYNAMIC,  // A size that varies stays unknown.
  HLOW_SHAPES_BOUNDED,  // It is padded to its upper bound.
  HLOW_SHAPES_SAMPLE,   // It is fixed at that of the sample inputs.
} hlow_shapes;

typedef struct {
  size_t struct_size;
  hlow_weights weights;
  hlow_shapes shapes;
  // If not NULL, one datum for each input, whose sizes the module is made for, whatever `shapes`
  // says. Tensors need no data.
  const hlow_datum *inputs;
  bool without_locations;  // Leave out source lines and module paths.
  bool outputs_only;       // Leave out the results that are not the program's outputs.
  // What stays whole, as stablehlo.composite. NULL or "marked": what the program marks. "all": also
  // attention, norms, activations and softmax. "aten.gelu,aten.linear": also these operators.
  // "none": nothing.
  const char *composites;
  // Quantize and dequantize with StableHLO's quantized types, and not with plain arithmetic.
  bool quantized_types;
  // Leave out what keeps XLA, under its default options, from dropping NaN or regrouping floats.
  bool without_guards;
  // NULL or "generic" for plain StableHLO. "cuda" for the text that hlow gives XLA's CUDA plugin.
  const char *target;
  hlow_numerics numerics;
  // Keep 4-bit weights as int8: the text has no i4, and a saved program does not pack them.
  bool without_int4;
} hlow_lower_options;
#define HLOW_LOWER_OPTIONS_SIZE HLOW_SIZE_THROUGH(hlow_lower_options, without_int4)

// Writes a StableHLO module. It needs no plugin.
HLOW_API hlow_status *hlow_lower(const hlow_graph *graph, const hlow_lower_options *options,
                                 hlow_text **out);
// Versioned JSON that says what each argument and result of that module is.
HLOW_API hlow_status *hlow_signature(const hlow_graph *graph, const hlow_lower_options *options,
                                     hlow_text **out);

// ---- Saving

typedef enum {
  HLOW_FORMAT_HLOW,       // The text, its signature, the weights as safetensors, and the graph.
  HLOW_FORMAT_TORCH_XLA,  // What torch_xla's StableHLOGraphModule saves and loads.
} hlow_format;

typedef struct {
  size_t struct_size;
  hlow_format format;
  const hlow_lower_options *lowering;  // How the text is written.
  bool without_text, without_weights;
  // HLOW_FORMAT_TORCH_XLA needs the text as a StableHLO portable artifact, which hlow does not
  // make. Serialize what hlow_lower gives for `lowering` with `outputs_only` set. The format has no
  // writes, so a program that has some is refused unless `lowering` itself sets that.
  const void *artifact;
  size_t artifact_size;
  // For hlow_program_save: add the command, this library and its header, the plugin, and the
  // libraries that they need, so that the directory runs where nothing but glibc is installed.
  bool bundle;
} hlow_save_options;
#define HLOW_SAVE_OPTIONS_SIZE HLOW_SIZE_THROUGH(hlow_save_options, bundle)

// Writes the whole directory, or on failure leaves it as it was. One that exists must be empty, or
// hold nothing but a program in the same format.
HLOW_API hlow_status *hlow_graph_save(const hlow_graph *graph, const char *directory,
                                      const hlow_save_options *options);

// ---- Engines

typedef struct hlow_engine hlow_engine;

// Keys and values that all ranks share, through which the CUDA plugin's processes find each other.
// The functions are called on any thread, for as long as the engine lives.
typedef struct {
  int rank, size;
  int device;  // Which of this machine's GPUs is this rank's.
  void *context;
  bool (*put)(void *context, const char *key, size_t key_size, const char *value, size_t size);
  // Gives memory from malloc, or NULL if the key has not come within the time, which may be 0.
  char *(*get)(void *context, const char *key, size_t key_size, int milliseconds, size_t *size);
} hlow_store;

typedef struct {
  size_t struct_size;
  // A path, or "cpu", "cuda" or "tpu". NULL means $HLOW_PLUGIN, then "cpu".
  const char *plugin;
  // Directories that hold Python packages, separated by colons. A plugin given by name is sought
  // there, and then in the site-packages beside the library.
  const char *search_path;
  // NULL means $HLOW_CACHE_DIR, then hlow in the user's cache directory. "" turns the cache off.
  const char *cache_dir;
  // May be NULL. With one, opening waits until every rank is opening its engine.
  const hlow_store *store;
  // May be NULL. A call that is compiling, waiting for its turn or, on the CPU plugin, running a
  // while_loop asks it on the caller's thread, every 20 ms. True ends the call with
  // HLOW_INTERRUPTED. A compilation then finishes in the background, and the caller's thread and
  // the process wait for that as they exit.
  bool (*interrupted)(void *context);
  void *interrupted_context;
  // The number of the GPU to use, such as "1". NULL means the store's, then $HLOW_DEVICE, then "0".
  // Or a model, such as "h100", which need not be present: then it can only be compiled for.
  // For the CPU, "x86-64-v3" or "x86-64-v4" is what hlow_program_save compiles for.
  const char *device;
  // How many threads the CPU plugin computes with. 0 means hlow_available_threads, or
  // $OMP_NUM_THREADS if that is fewer.
  int threads;
} hlow_engine_options;
#define HLOW_ENGINE_OPTIONS_SIZE HLOW_SIZE_THROUGH(hlow_engine_options, threads)

// The cores that this thread may run on, as far as a container's CPU quota pays for them.
HLOW_API int hlow_available_threads(void);

// What a plugin's name or path, as in hlow_engine_options, suggests before it is loaded: "cpu",
// "cuda", "tpu" or "generic", and whether it has a use for a store.
HLOW_API const char *hlow_plugin_target(const char *plugin);
HLOW_API bool hlow_plugin_takes_store(const char *plugin);
HLOW_API hlow_status *hlow_engine_open(const hlow_engine_options *options, hlow_engine **out);
// JSON with the plugin's path, platform and versions, which of hlow's patches to it are active, its
// devices, and the bytes that each device holds of tensors that are sharded or replicated.
HLOW_API hlow_status *hlow_engine_describe(const hlow_engine *engine, hlow_text **out);
HLOW_API void hlow_engine_free(hlow_engine *engine);
// Makes `handler` serve the custom calls to `target`, on the CPU plugin. A target has one handler
// in the whole process, the latest.
HLOW_API hlow_status *hlow_engine_handle(hlow_engine *engine, const char *target,
                                         hlow_handler handler, void *context);

typedef struct {
  size_t struct_size;
  int64_t compiles, cache_hits, executions;  // Preparing weights counts only in the times.
  double compile_seconds, execute_seconds;
  int64_t lowerings, uploads, downloads;  // Memory that is shared with the host is no transfer.
  double lower_seconds, upload_seconds, download_seconds;
} hlow_metrics;
#define HLOW_METRICS_SIZE HLOW_SIZE_THROUGH(hlow_metrics, download_seconds)

// Fills in the totals since the engine was opened, as far as `metrics->struct_size` reaches.
HLOW_API void hlow_engine_metrics(const hlow_engine *engine, hlow_metrics *metrics);

// JSON with the cache's directory, entries and bytes. `cache_dir` is as in hlow_engine_options.
HLOW_API hlow_status *hlow_cache_describe(const char *cache_dir, hlow_text **out);
// Removes the cache's entries and nothing else.
HLOW_API hlow_status *hlow_cache_clear(const char *cache_dir);

// ---- Buffers: tensors that stay on an engine's device from one call to the next

HLOW_API hlow_status *hlow_buffer_new(hlow_engine *engine, const hlow_tensor *from,
                                      hlow_buffer **out);
// Its dtype and shape, with no data. It lives as long as the buffer.
HLOW_API const hlow_tensor *hlow_buffer_type(const hlow_buffer *buffer);
// JSON: null for a buffer on one device. Otherwise the arguments that the operator hlow.shard takes
// after its tensor, as a list.
HLOW_API hlow_status *hlow_buffer_sharding(const hlow_buffer *buffer, hlow_text **out);
// Copies the elements into a tensor of that dtype and shape.
HLOW_API hlow_status *hlow_buffer_read(const hlow_buffer *buffer, const hlow_tensor *to);
HLOW_API void hlow_buffer_free(hlow_buffer *buffer);

// On CUDA, buffers cross to and from other libraries by DLPack, with no copy.
struct DLManagedTensor;

// The CUDA stream that must wait for the work that produces a tensor, before it is borrowed.
HLOW_API hlow_status *hlow_engine_stream(hlow_engine *engine, intptr_t *out);
// Takes over `from`, even on failure. It must be row-major and aligned to 64 bytes. A program that
// writes to the buffer moves it to new memory, and leaves the lender's as it was. If `from` is a
// copy that was made to be row-major, give the original's `strides`, which a program may depend on.
HLOW_API hlow_status *hlow_buffer_from_dlpack(hlow_engine *engine, struct DLManagedTensor *from,
                                              const int64_t *strides, hlow_buffer **out);
// Makes `stream` wait for the tensor. The host waits too if a check on the device could still spoil
// it. Once the buffer is freed and the deleter called, the memory is reused at once, so work that
// reads it must have finished by then.
HLOW_API hlow_status *hlow_buffer_to_dlpack(const hlow_buffer *buffer, intptr_t stream,
                                            struct DLManagedTensor **out);

// ---- Programs

typedef struct hlow_program hlow_program;
typedef struct hlow_result hlow_result;

// The sizes that one dimension of an input is padded to.
typedef struct {
  const char *input;
  int dim;
  const int64_t *sizes;
  size_t count;
} hlow_buckets;

typedef struct {
  size_t struct_size;
  // Called on the caller's thread as each slow step begins, with a word such as "compiling".
  void (*progress)(void *context, const char *step);
  void *progress_context;
  // By default the first sizes get their own executable, and a few more serve all others. With
  // `bounded`, sizes that vary are padded to their upper bounds, and one executable serves them
  // all.
  bool bounded;
  // With either of these they are padded only to the next power of two, or to the next of
  // `buckets`.
  bool power_of_two_buckets;
  const int64_t *buckets;
  size_t bucket_count;
  // Called like `progress`, with the reason, when a call cannot use an earlier call's executable.
  void (*recompiling)(void *context, const char *reason);
  bool profile;  // Calls run one step at a time, and time each. It needs the CPU plugin.
  hlow_numerics numerics;
  const hlow_buckets *input_buckets;  // They come before `buckets`.
  size_t input_bucket_count;
  bool specialised;  // Sizes are padded only as far as the fields above ask.
  bool sizes_vary;   // The caller has seen them do so. Even the first ones are then padded.
  // If not NULL, each call asks it how many of the engine's threads the CPU kernels may use.
  int (*most_threads)(void);
  // Use the executables that hlow_program_save left in the graph's directory. They are machine
  // code, so ask for this only if you would run a program from the same source. The directory's
  // files are then read as they are needed, and writing into one makes that fail.
  bool trusts_executables;
  // The same, and a call that needs any other executable fails, unless the cache has it.
  bool never_compiles;
  // Read the weights where they lie in their files, so that processes share them. Those files may
  // be renamed, deleted or saved over by hlow, but nothing may write into them.
  bool maps_weights;
} hlow_program_options;
#define HLOW_PROGRAM_OPTIONS_SIZE HLOW_SIZE_THROUGH(hlow_program_options, maps_weights)

// Refuses a graph that cannot be lowered. Compiling waits for the first call with given sizes.
HLOW_API hlow_status *hlow_program_new(hlow_engine *engine, const hlow_graph *graph,
                                       const hlow_program_options *options, hlow_program **out);
HLOW_API void hlow_program_free(hlow_program *program);
// The graph that says what its ports are. It lives as long as the program.
HLOW_API const hlow_graph *hlow_program_graph(const hlow_program *program);

// Another program of the same archive, on this one's weights and buffers. Two weights are one if
// they have the same name and either the same stored value or a program that writes to them.
HLOW_API hlow_status *hlow_program_entry(hlow_program *program, const char *name,
                                         hlow_program **out);
// A program with its own copy of the weights that calls write to, as they are now. It shares all
// other weights, and the executables.
HLOW_API hlow_status *hlow_program_clone(hlow_program *program, hlow_program **out);
// Gives weights new values, converted to their dtypes, in this program and its entries but not in
// its clones. With `strict`, the names must be those of the module's state dict. On failure nothing
// changes.
HLOW_API hlow_status *hlow_program_load_state_dict(hlow_program *program, const char *const *names,
                                                   const hlow_tensor *tensors, size_t count,
                                                   bool strict);

// Takes one datum for each input, and gives one result for each output, which the caller frees.
// Dense tensors aligned to 64 bytes are read in place. One of another dtype that is only read goes
// through hlow_tensor_convert_exactly. Inputs that the program writes to are updated, as in
// PyTorch. A buffer is updated in its own memory, so no other thread may be using
// it, and it loses its elements if the plugin fails. With several replicas, the arrays hold all the
// data of the first, then all those of the next, and so on.
HLOW_API hlow_status *hlow_program_run(hlow_program *program, const hlow_datum *inputs,
                                       size_t input_count, hlow_result **outputs,
                                       size_t output_count);

// Calls member(data) on this thread and on others at once, and returns when all have returned, as
// an OpenMP parallel region does.
typedef void (*hlow_team)(void (*member)(void *data), void *data);

typedef struct {
  size_t struct_size;
  // With `has_seed`, the call's random numbers come from `seed`, as the first call's would after
  // hlow_program_seed. The program's own stream, which other threads may share, does not move.
  bool has_seed;
  uint64_t seed;
  const hlow_numerics *numerics;  // If not NULL, in place of the program's.
  // If not NULL, a long call's CPU kernels borrow these threads. Give those of a pool that would
  // otherwise spin on the same cores.
  hlow_team team;
} hlow_run_options;
#define HLOW_RUN_OPTIONS_SIZE HLOW_SIZE_THROUGH(hlow_run_options, team)

// The same with options, which may be NULL.
HLOW_API hlow_status *hlow_program_run_with(hlow_program *program, const hlow_run_options *options,
                                            const hlow_datum *inputs, size_t input_count,
                                            hlow_result **outputs, size_t output_count);

// Like hlow_program_run, but leaves the outputs on the device. A number has rank 0, and None and
// strings are NULL. After HLOW_RAISED the caller may have outputs to free too: those made before
// the node that raised are right.
HLOW_API hlow_status *hlow_program_run_on_device(hlow_program *program, const hlow_datum *inputs,
                                                 size_t input_count, hlow_buffer **outputs,
                                                 size_t output_count);

// Like hlow_program_run_on_device, but it does not wait for an accelerator unless something has to
// come to the host. With `others`, outputs that are no tensors go there.
//
// An error on the device then comes late. It is returned by whatever reads a tensor that depends on
// it, and once to this thread, by its next read, call or hlow_engine_wait on the engine.
HLOW_API hlow_status *hlow_program_launch(hlow_program *program, const hlow_run_options *options,
                                          const hlow_datum *inputs, size_t input_count,
                                          hlow_buffer **tensors, hlow_result **others,
                                          size_t output_count);
// Waits for all that this thread has launched.
HLOW_API hlow_status *hlow_engine_wait(hlow_engine *engine);

// Compiles what a call with these inputs would, without running it. Tensors need no data. The JSON
// has the device, and the bytes that each executable needs on it.
HLOW_API hlow_status *hlow_program_compile(hlow_program *program, const hlow_datum *inputs,
                                           size_t input_count, hlow_text **out);

// Saves the program and its entries as hlow_graph_save would, with their executables and prepared
// weights. They are compiled for these inputs, or with NULL for all sizes. `out` may be NULL, or
// gets JSON as above.
HLOW_API hlow_status *hlow_program_save(hlow_program *program, const char *directory,
                                        const hlow_save_options *options, const hlow_datum *inputs,
                                        size_t input_count, hlow_text **out);

// Whether calls write to an input. Its memory must then be writable.
HLOW_API bool hlow_program_writes(const hlow_program *program, size_t input);
// Whether calls draw random numbers.
HLOW_API bool hlow_program_is_random(const hlow_program *program);
// Restarts the program's random numbers. A new program has seed 0.
HLOW_API void hlow_program_seed(hlow_program *program, uint64_t seed);
// The steps of the latest call of a program that has the option `profile`, as JSON in Chrome's
// trace event format, which Perfetto opens. Each event names its operator and its source line.
HLOW_API hlow_status *hlow_program_profile(hlow_program *program, hlow_text **out);
// A copy of a weight as it is now. The indices of each replica's weights follow those of the last.
HLOW_API hlow_status *hlow_program_weight(hlow_program *program, size_t index, hlow_result **out);
// The program's graph with its weights as they are now, to lower or to save. The caller frees it.
HLOW_API hlow_status *hlow_program_snapshot(hlow_program *program, hlow_graph **out);

// A tensor here is dense, row-major and the caller's to change. It lives as long as the result.
HLOW_API const hlow_datum *hlow_result_datum(const hlow_result *result);
HLOW_API void hlow_result_free(hlow_result *result);

#ifdef __cplusplus
}
#endif
#endif
