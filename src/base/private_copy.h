// A private copy of the parts of files that hold weights, made when they are first needed.
//
// Reading a model only notes where each weight lies, and gives it an address that cannot be read
// yet. Loading copies the weights into a temporary file that has no name, and maps that at those
// addresses. Nobody else can change it, and its pages can be given back and read again, so a weight
// that has been packed for a kernel takes no memory until another variant needs it.
#pragma once

#include "base/byte_range.h"

typedef struct PrivateCopy PrivateCopy;

// It lasts as long as the arena.
PrivateCopy *private_copy_new(Arena *arena);
// Notes a range of a file, and gives the address that it will have. `checksum` may be NULL, or
// covers the range. Both are copied.
Status *private_copy_add(PrivateCopy *copy, ByteRange range, const Checksum *checksum, void **out);
// Notes that `packed`, which is readable by the time of loading, holds `count` 4-bit integers in
// rows of `columns`, as in nibbles.h. Gives the address that they will have as int8.
Status *private_copy_unpack(PrivateCopy *copy, Bytes packed, int64_t count, int64_t columns,
                            void **out);
// Copies memory at once, and gives the address of the copy. NULL if no disk has room for it.
void *private_copy_snapshot(PrivateCopy *copy, Bytes bytes);
void private_copy_end_snapshots(PrivateCopy *copy);  // Gives back their descriptor.
// Whether any of those gave this address.
bool private_copy_holds(const PrivateCopy *copy, const void *address);

// Makes every address readable, and lets go of the files. It refuses a file that has changed or
// fails a checksum. Any thread may call it, and after one success it does nothing.
Status *private_copy_load(PrivateCopy *copy);
// Maps the files themselves instead, unless they have been copied. Each part is then verified, or
// unpacked, only when it is loaded.
Status *private_copy_map(PrivateCopy *copy);
// Loads at least these bytes.
Status *private_copy_load_span(PrivateCopy *copy, Bytes span);

// ---- Before loading

// Reads and verifies one part into memory that the caller frees, and that suits any tensor. It
// gives NULL if the span is no part with a checksum, or if the files have been copied or mapped.
Status *private_copy_read_part(PrivateCopy *copy, Bytes span, void **out);
// Whether two spans, in the copy or in memory, have the same bytes. False if it cannot read them.
bool private_copy_same(PrivateCopy *copy, Arena *scratch, Bytes a, Bytes b);
// Drops the parts that none of these spans needs.
void private_copy_keep_only(PrivateCopy *copy, const Bytes *spans, int count);
// A number that changes with the contents of the parts, or 0 if some have no checksum.
uint64_t private_copy_digest(PrivateCopy *copy);
