// What torch.save writes: a zip with one pickle, and an entry for each storage.
#pragma once

#include "files/pickle.h"
#include "files/zip.h"

typedef struct {
  Arena *arena;  // Takes the storages that are read or inflated.
  Arena *scratch;
  Zip *zip;
  const char *folder;
  const Pickled *root;
  PrivateCopy *copy;  // If not NULL, it takes the storages that lie in a file.
} Saved;

Status *saved_open(Arena *arena, Arena *scratch, Zip *zip, Saved *out);
// The format of PyTorch before 1.6, which _use_new_zipfile_serialization=False still writes.
Status *saved_open_legacy(Arena *arena, Bytes bytes, Saved *out);

// Whether an object is any sort of tensor, even one that saved_datum refuses.
bool saved_is_tensor(const Pickled *object);
// The attributes of a tensor subclass that only wraps other tensors, as a mapping. Otherwise NULL.
const Pickled *saved_wrapped_tensors(const Pickled *object);
// Reads a tensor, a number, a string or None. Shapes and strings lie in `scratch`. A tensor that
// was saved without its data, as on the meta device, comes back zeroed.
Status *saved_datum(const Saved *saved, const Pickled *object, hlow_datum *out);

// Refuses a PyTorch zip whose tensors are big-endian.
Status *saved_check_byte_order(Arena *scratch, Zip *zip, const char *folder);
