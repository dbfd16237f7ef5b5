// The operations of the IR. Unless noted, operands and results are those of the StableHLO
// operation.
#pragma once

// X(opcode, StableHLO name, C function, the dtypes it takes)
#define IR_UNARY_OPS(X)                                    \
  X(IR_NEG, "negate", ir_neg, NUMBERS)                     \
  X(IR_NOT, "not", ir_not, EXACT)                          \
  X(IR_SIGN, "sign", ir_sign, SIGNED | INEXACT)            \
  X(IR_CLZ, "count_leading_zeros", ir_clz, INTEGERS)       \
  X(IR_FLOOR, "floor", ir_floor, FLOATS)                   \
  X(IR_CEIL, "ceil", ir_ceil, FLOATS)                      \
  X(IR_ROUND_EVEN, "round_nearest_even", ir_round, FLOATS) \
  X(IR_SQRT, "sqrt", ir_sqrt, INEXACT)                     \
  X(IR_RSQRT, "rsqrt", ir_rsqrt, INEXACT)                  \
  X(IR_CBRT, "cbrt", ir_cbrt, FLOATS)                      \
  X(IR_EXP, "exponential", ir_exp, INEXACT)                \
  X(IR_EXPM1, "exponential_minus_one", ir_expm1, INEXACT)  \
  X(IR_LOG, "log", ir_log, INEXACT)                        \
  X(IR_LOG1P, "log_plus_one", ir_log1p, INEXACT)           \
  X(IR_LOGISTIC, "logistic", ir_logistic, INEXACT)         \
  X(IR_SIN, "sine", ir_sin, INEXACT)                       \
  X(IR_COS, "cosine", ir_cos, INEXACT)                     \
  X(IR_TAN, "tan", ir_tan, INEXACT)                        \
  X(IR_TANH, "tanh", ir_tanh, INEXACT)

#define IR_BINARY_OPS(X)                                             \
  X(IR_ADD, "add", ir_add, ANY_DTYPE)                                \
  X(IR_SUB, "subtract", ir_sub, NUMBERS)                             \
  X(IR_MUL, "multiply", ir_mul, ANY_DTYPE)                           \
  X(IR_DIV, "divide", ir_div, NUMBERS)                               \
  X(IR_REM, "remainder", ir_rem, REALS)                              \
  X(IR_POW, "power", ir_pow, INEXACT)                                \
  X(IR_ATAN2, "atan2", ir_atan2, FLOATS)                             \
  X(IR_MAX, "maximum", ir_max, ORDERED)                              \
  X(IR_MIN, "minimum", ir_min, ORDERED)                              \
  X(IR_AND, "and", ir_and, EXACT)                                    \
  X(IR_OR, "or", ir_or, EXACT)                                       \
  X(IR_XOR, "xor", ir_xor, EXACT)                                    \
  X(IR_SHIFT_LEFT, "shift_left", ir_shift_left, INTEGERS)            \
  X(IR_SHIFT_RIGHT, "shift_right_logical", ir_shift_right, INTEGERS) \
  X(IR_SHIFT_RIGHT_SIGNED, "shift_right_arithmetic", ir_shift_right_signed, INTEGERS)

// X(opcode, comparison direction, C function, the dtypes it takes)
#define IR_COMPARE_OPS(X)          \
  X(IR_EQ, "EQ", ir_eq, ANY_DTYPE) \
  X(IR_NE, "NE", ir_ne, ANY_DTYPE) \
  X(IR_LT, "LT", ir_lt, ORDERED)   \
  X(IR_LE, "LE", ir_le, ORDERED)   \
  X(IR_GT, "GT", ir_gt, ORDERED)   \
  X(IR_GE, "GE", ir_ge, ORDERED)

#define IR_OPCODE(opcode, ...) opcode,

// Comments list a node's attributes in order, and its `detail`.
typedef enum {
  IR_POISON,
  IR_ABSENT,
  IR_PARAMETER,  // Of the module or of a region.
  IR_TUPLE,
  IR_RESULT,    // index
  IR_CONSTANT,  // detail: the elements, row-major
  IR_IOTA,      // dimension
  IR_SIZE,      // a formula, whose value it is
  IR_EXTENT,    // dimension: its size in the operand, an argument of the module, as int32
  IR_DEFINE,    // a symbol, which takes the operand's value

  // Elementwise operations, whose operands all have the result's shape.
  // clang-format off
  IR_UNARY_OPS(IR_OPCODE)
  IR_BINARY_OPS(IR_OPCODE)
  IR_COMPARE_OPS(IR_OPCODE)
  IR_ABS,
  // clang-format on
  IR_REAL,
  IR_IMAG,
  IR_COMPLEX,
  IR_IS_FINITE,
  IR_SELECT,
  IR_CONVERT,

  IR_BITCAST,
  IR_BARRIER,
  IR_RESHAPE,
  IR_TRANSPOSE,  // permutation
  IR_BROADCAST,  // the result dimension of each operand dimension
  IR_SLICE,      // starts, limits, steps
  IR_CONCAT,     // dimension
  IR_PAD,        // low, high, interior
  IR_REVERSE,    // dimensions
  IR_DYNAMIC_SLICE,
  IR_DYNAMIC_UPDATE,
  IR_GATHER,   // the indexed dimensions; see ir_gather
  IR_SCATTER,  // the same

  IR_REDUCE,         // dimensions; detail: the Monoid, or NULL with a body of the caller's
  IR_REDUCE_WINDOW,  // the fields of Window, in order; detail: the same
  IR_SORT,           // dimension
  IR_DOT,          // lhs batch, rhs batch, lhs contracting, rhs contracting; see ir_with_precision
  IR_CONVOLUTION,  // see ir_convolution_of
  IR_FFT,          // FftKind, lengths
  IR_RANDOM_BITS,
  IR_WHILE,
  IR_IF,

  // These involve other devices, so they are never frozen. See collective.h.
  IR_REPLICA_ID,
  IR_ALL_REDUCE,  // the rows of ReplicaGroups, their width; the same for the next four
  IR_ALL_GATHER,
  IR_REDUCE_SCATTER,
  IR_ALL_TO_ALL,
  IR_PERMUTE,
  IR_SHARD,  // detail: the Sharding

  // The same as their namesakes, with sizes as operands. Only the printer takes these.
  IR_SIZED_IOTA,
  IR_SIZED_BROADCAST,
  IR_SIZED_RESHAPE,
  IR_SIZED_SLICE,
  IR_SIZED_PAD,
  IR_SIZED_GATHER,

  IR_COMPOSITE,    // the composite's own; detail: the Composite
  IR_CUSTOM_CALL,  // parameters; detail: the target's name
  IR_PREPARE,      // parameters; detail: the Preparer
  IR_MARK,         // an input's position, or none for results; detail: the Boundary. See call.h.
  IR_CALL,         // detail: its form
  IR_OPCODE_COUNT,
} Opcode;

static inline int ir_involves_devices(Opcode op) { return op >= IR_REPLICA_ID && op <= IR_SHARD; }
static inline int ir_is_elementwise(Opcode op) { return op >= IR_NEG && op <= IR_CONVERT; }
