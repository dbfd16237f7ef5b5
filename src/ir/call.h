// Calls to what the consumer of a module knows by name, and the marks that stand for some of them
// until the last pass.
//
// A mark hands its operands on unchanged. Passes see the plain operations between the marks and
// need to know nothing of them; pass_outline then turns what lies between into one call.
#pragma once

#include "ir/ops.h"

typedef enum {
  BOUNDARY_COMPOSITE,  // What its body uses besides its inputs becomes further operands.
  BOUNDARY_OPERATOR,   // A composite with a fixed signature. It is dropped if it would need more.
  BOUNDARY_QUANTIZE,   // From floats to the integers of a quantized type.
  BOUNDARY_DEQUANTIZE,
  BOUNDARY_NIBBLES,  // What ir_call_nibbles does.
} BoundaryKind;

// One use of a composite. It is compared by address.
typedef struct {
  BoundaryKind kind;
  const char *name;        // To quantize or dequantize, the quantized type as MLIR writes it.
  const char *attributes;  // What goes between the braces of a dictionary.
} Boundary;

Value ir_mark_input(Value x, const Boundary *boundary, int position);
// Read the results with ir_result. `inputs` are what ir_mark_input gave.
Value ir_mark_results(const Boundary *boundary, Values results, Values inputs);
bool ir_is_input_mark(Value x);

// `form` is the whole operation, with $* for its operands and $T for its type. Calls are never
// shared, nor computed ahead.
Value ir_call(Builder *b, const char *form, Values operands, const Type *const *types, int count);

// An operation on x alone. Unless `element` is NULL, the result's elements are spelled so, and only
// another call may take it.
Value ir_call_conversion(const char *operation, Value x, const Type *type, const char *element);
// The two i4 in each uint8, low half first, as int8 along a new last dimension.
Value ir_call_nibbles(Value bytes);

// A custom call with any number of results, to a target that takes its configuration as a string.
// Operands are row-major. A result's layout goes from minor to major, or is empty for row-major.
Value ir_configured_call(const char *target, const char *configuration, Values operands,
                         const Type *const *types, const Axes *layouts, int count);

// ---- The parts of a form

void ir_form_string(Text *form, const char *string);
void ir_form_name(Text *form, const char *name);  // In quotes only if it needs them.
// A custom call's two attributes, as in ir_configured_call. `layouts` may be NULL.
void ir_form_layouts(Text *form, Values operands, const Type *const *types, const Axes *layouts,
                     int count);
// What goes inside dense<...>, or before the colon of a number. `count` is -1 for a scalar.
void ir_form_numbers(Text *form, DType dtype, const void *data, int64_t count);
