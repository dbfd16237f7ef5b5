// What a custom call tells the handler. The rewrite writes it, and the handler reads it.
#pragma once

#include "target/cpu/kernels/levels.h"

// The first handler registered under a name serves the whole process, and cached executables call
// it by that name. So the name holds a digest of this folder's source.
extern const char CALL_TARGET[];

// A sequence is several calls in one. Its first operand lists them, in words of int64. Each has the
// number of its parameters' words, those words, and a place for each operand and for its result. A
// place is two words: the number of one of the sequence's buffers, and an offset in bytes.
extern const char SEQUENCE_TARGET[];
#define SEQUENCE_RESULT(number) (-1 - (number))  // Operands count up from 0.

typedef enum {
  KERNEL_PRODUCT,
  KERNEL_GROUPED,
  KERNEL_WINDOW,
  KERNEL_WINDOW_GRADIENT,
  KERNEL_WINDOW_ARGMAX,
  KERNEL_WINOGRAD,
  KERNEL_WINOGRAD_GRADIENT,
  KERNEL_PACK,
  KERNEL_PACK_LEVELS,
  KERNEL_QUANTIZE,
  KERNEL_LEVEL_WINDOW,
  KERNEL_LEVEL_MAXIMUM,
  KERNEL_LEVEL_PRODUCT,
  KERNEL_ATTENTION,
  KERNEL_NORM,
  KERNEL_GROUP_NORM,
  KERNEL_SOFTMAX,
  KERNEL_ROTARY,
  KERNEL_REDUCE,
  KERNEL_ARGMAX,
  KERNEL_TRANSPOSE,
  KERNEL_COPY,
  KERNEL_CONCAT,
  KERNEL_RESAMPLE,
  KERNEL_RECURRENCE,
  KERNEL_TOP,
  KERNEL_COMPACTION,
  KERNEL_SUPPRESSION,
  KERNEL_UPDATE,  // Its result is its input's memory.
  KERNEL_CLOCK,   // Appends the time to its input.
} Kernel;

// The role of an operand. A call's operands are those that it has, in this order.
typedef enum {
  SLOT_INPUT,
  SLOT_WEIGHTS,
  SLOT_TRANSFORMED,  // The weights for Winograd's algorithm.
  SLOT_ZERO_POINTS,  // Of int8 weights, padded to whole panels.
  SLOT_GROUP_SCALES,
  SLOT_GROUP_ZEROS,
  SLOT_GROUP_OFFSETS,
  SLOT_ROW_PARAMETERS,
  SLOT_OTHER,  // The second factor of a sum of products, or the slices of an update.
  SLOT_INDICES,
  SLOT_KEYS,
  SLOT_VALUES,
  SLOT_H,  // A recurrent layer's first state.
  SLOT_CELL,
  SLOT_HIDDEN_BIAS,
  SLOT_MASK,
  SLOT_COS,
  SLOT_SIN,
  SLOT_SCALAR,  // Attention's scale, a norm's epsilon, or a threshold.
  SLOT_PARTS,
  SLOT_LAST_PART = SLOT_PARTS + MOST_PARTS - 1,
  // A convolution's prologue.
  SLOT_FIRST_WEIGHTS,
  SLOT_FIRST_BIAS,
  SLOT_FIRST_SCALE,
  SLOT_FIRST_SHIFT,
  // The epilogue, in the order of its steps. A norm has only the scale and the shift.
  SLOT_BIAS,
  SLOT_SCALE,
  SLOT_SHIFT,
  SLOT_RESIDUAL,
  SLOT_GATE,
  SLOT_ADDRESSES,  // A table of where the operands in `by_address` lie.
  SLOT_SIZES,      // The PORT_SIZES argument.
  SLOT_AFTER,      // Never read. It makes the call wait for another.
  SLOT_COUNT,
} Slot;

typedef struct {
  int64_t rows, columns;
  int64_t centered;  // For a norm.
  int64_t safe;      // For softmax.
} RowsSpec;

// Sent as an array of int64, without the zeros at its end.
typedef struct {
  int64_t kernel;
  int64_t slots;  // A bit for each operand that is there.
  // A bit for each constant that is not passed. Theirs are the table's entries from this one on.
  int64_t by_address, first_address;
  // The same for inputs whose sizes vary, and whose addresses are among the sizes.
  int64_t among_sizes, first_input;
  int64_t format;  // Of the weights, or of keys and values.
  int64_t flushes_denormals;
  int64_t activation;
  double low, high;
  struct {
    int64_t present, activation;
    double low, high;
  } prologue;
  RoundingSpec rounding;
  union {
    AttentionSpec attention;  // The largest comes first, so that an initializer clears them all.
    ProductSpec product;
    GroupedSpec grouped;
    WindowSpec window;
    LevelPackSpec pack_levels;
    QuantizeSpec quantize;
    LevelWindowSpec level_window;
    LevelProductSpec level_product;
    PackSpec pack;
    ReduceSpec reduce;
    TransposeSpec transpose;
    CopySpec copy;
    ConcatSpec concat;
    ResampleSpec resample;
    RecurrenceSpec recurrence;
    UpdateSpec update;
    TopSpec top;
    CompactionSpec compaction;
    RowsSpec rows;
    GroupNormSpec group_norm;
    RotarySpec rotary;
    int64_t readings;  // How many the clock is given.
  };
} KernelParameters;

_Static_assert(sizeof(LevelWindowSpec) <= sizeof(AttentionSpec), "the largest spec comes first");

enum { PARAMETER_COUNT = sizeof(KernelParameters) / sizeof(int64_t) };

// The high bits of a word that stands for a size that varies. As doubles they are signalling NaNs,
// which no parameter is. The payload is a formula's address, or an index into SLOT_SIZES.
#define WORD_FORMULA (INT64_C(0x7FF4) << 48)
#define WORD_LOOKUP (INT64_C(0x7FF5) << 48)
#define WORD_PAYLOAD ((INT64_C(1) << 48) - 1)

// `operands` has an entry for each slot. False if there is no memory for scratch.
bool call_run(Pool pool, const KernelParameters *parameters, const void *const *operands,
              void *out);
