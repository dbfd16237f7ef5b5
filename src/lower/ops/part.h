// Positions along a dimension, as Python counts them.
#pragma once

#include "size/size.h"

// Counts from the end if `position` is negative.
Size position_from_end(Size position, Size length);
// The same, clamped to [0, length] as the end of a slice is.
Size position_clamped(Size position, Size length);
