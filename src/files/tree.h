// PyTorch's pytrees, as treespec_dumps writes them: [1, spec], where a spec is
// {"type": ..., "context": ..., "children_spec": [...]} and a leaf has no type.
#pragma once

#include "files/json.h"

// The keys of a spec's children, in order, if it has any.
const json_t *tree_child_keys(Arena *arena, const json_t *spec);

// For each leaf, the way to it, such as "hidden.0", or NULL if no step of that has a name. A tree
// that is NULL or cannot be read has no leaves.
typedef VEC(const char *) TreePaths;
TreePaths tree_paths(Arena *arena, const char *tree);
