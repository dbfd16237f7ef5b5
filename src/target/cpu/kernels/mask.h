// Which keys an attention's mask shows.
#pragma once

#include "target/cpu/kernels/window.h"

// The keys, from the first to the last, that have any weight for `count` queries of one head.
Span shown_keys(const AttentionSpec *spec, const float *bias, int64_t head, int64_t first,
                int64_t count);
// One past the last key that has any weight at all.
int64_t shown_end(const AttentionSpec *spec, const float *bias);
