// NumPy's format for one array.
#pragma once

#include "base/text.h"
#include "files/storage.h"

// The tensor is a view of `bytes`, which must be writable: big-endian data is swapped in place.
Status *npy_read(Arena *arena, Bytes bytes, hlow_tensor *out);
// The same for a file, whose elements go where storage_fetch puts them. The shape lies in
// `scratch`.
Status *npy_fetch(Arena *arena, Arena *scratch, PrivateCopy *copy, ByteRange bytes,
                  hlow_tensor *out);

// The letter by which NumPy knows a dtype's class, as 'f' in "<f4". 0 if NumPy lacks the dtype.
char npy_class(DType dtype);
// Writes all that precedes the elements of a row-major array. `descr` is its type, such as "<f4".
void npy_write_header(Text *text, const char *descr, int rank, const int64_t *shape);
// Writes a whole file. NumPy must have the dtype.
Status *npy_save(Arena *arena, const char *path, const hlow_tensor *tensor);
// "<f4"
const char *npy_descr(Arena *arena, DType dtype);
