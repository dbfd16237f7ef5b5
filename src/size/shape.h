// Short lists of sizes and of dimension numbers, passed by value.
#pragma once

#include "size/size.h"

// Twice HLOW_MAX_RANK, as some rules split every dimension in two. A full list ignores additions,
// and the IR refuses a full shape.
enum { SHAPE_CAPACITY = 32 };

// A tensor's sizes, or anything else with one size for each dimension, such as strides or padding.
typedef struct {
  int rank;
  Size dims[SHAPE_CAPACITY];
} Shape;

typedef struct {
  int count;
  int at[SHAPE_CAPACITY];
} Axes;

// SHAPE(n, size_of(3)) and AXES(0, 2). The empty ones are (Shape){0} and (Axes){0}.
#define SHAPE(...) ((Shape){sizeof((Size[]){__VA_ARGS__}) / sizeof(Size), {__VA_ARGS__}})
#define AXES(...) ((Axes){sizeof((int[]){__VA_ARGS__}) / sizeof(int), {__VA_ARGS__}})

Shape shape_of(const int64_t *dims, int rank);
Shape shape_filled(int rank, int64_t value);
void shape_push(Shape *shape, Size size);
Shape shape_join(Shape a, Shape b);
Shape shape_range(Shape shape, int begin, int end);  // Dimensions begin to end - 1.
Shape shape_with(Shape shape, int dim, Size size);
Shape shape_insert(Shape shape, int dim, Size size);
Shape shape_pick(Shape shape, Axes axes);  // In the order of `axes`.
Shape shape_drop(Shape shape, Axes axes);

Size shape_numel(Shape shape);
bool shape_is_empty(Shape shape);  // Some size is certainly 0.
bool shape_is_constant(Shape shape);
Truth shape_eq(Shape a, Shape b);
// NumPy's broadcasting. False if the shapes certainly clash.
bool shape_broadcast(Shape a, Shape b, Shape *out);
Shape shape_dense_strides(Shape shape);             // Row-major, in elements.
const char *shape_text(Arena *arena, Shape shape);  // "[2, s0]"

Axes axes_range(int begin, int end);
void axes_push(Axes *axes, int axis);
Axes axes_join(Axes a, Axes b);
int axes_find(Axes axes, int axis);  // Its position, or -1.
bool axes_has(Axes axes, int axis);
Axes axes_others(Axes axes, int rank);  // Those below `rank` that are not in `axes`, ascending.
Axes axes_inverse(Axes permutation);
bool axes_equal(Axes a, Axes b);
bool axes_valid(Axes axes, int rank);  // All are distinct dimensions of a tensor of that rank.
