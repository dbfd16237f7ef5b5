// PyTorch's rules about strides.
#pragma once

#include "size/shape.h"

// Dense strides for dimensions that lie in memory in `order`, outermost first.
Shape layout_strides(Shape shape, Axes order);
// The dimensions by falling stride. Ties and unknowns keep their order.
Axes layout_order(Shape shape, Shape strides);
Axes layout_channels_last(int rank);
// Whether the strides are those of layout_strides, apart from dimensions of size 1.
bool layout_matches(Shape shape, Shape strides, Axes order);
// False only if no two elements can have one address. Sizes that are formulas get the benefit of
// the doubt.
bool layout_may_overlap(Shape shape, Shape strides);
// Whether PyTorch takes the strides, which may have gaps, for channels-last.
bool layout_suggests_channels_last(Shape shape, Shape strides);
// Whether each address of a view, counted from a tensor's first, is that of one of its elements.
// False also where that would take too long to tell.
bool layout_contains(Shape shape, Shape strides, Shape view_shape, Shape view_strides, Size first);
// How far the last element lies from the first.
Size layout_reach(Shape shape, Shape strides);

// The strides with which `to` views the same elements in the same order. False if there are none.
bool layout_reshape(Shape from, Shape strides, Shape to, Shape *out);
