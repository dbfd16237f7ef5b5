// The process's memory: how much more it can have, and advice to the kernel and to malloc.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { LARGE_PAGE_BYTES = 2 << 20 };

// The memory and swap of the machine or the container, less what the process holds. What others
// hold is not counted: much of it is caches that the kernel would give up, and no figure says how
// much.
int64_t os_memory_room(void);
// Whether the process's limits allow so much more address space, or so much more that is writable.
bool os_can_reserve(int64_t bytes);
bool os_can_allocate(int64_t bytes);
// The address space that malloc reserves when so many new threads first allocate.
int64_t os_thread_heap_bytes(int threads);

void os_trim_heap(void);  // Gives what malloc has free back to the system.
size_t os_block_size(void *from_malloc);
// Whether other libraries get the same malloc as this code, and os_block_size can measure its
// blocks. A replacement for malloc may leave that function to libc.
bool os_allocator_is_shared(void);

// For the whole large pages within the range.
void os_prefer_large_pages(void *data, size_t size);
// Gives back the memory behind part of a mapping of a file, which can still be read afterwards.
void os_release_pages(void *data, size_t size);
// Enlarges anonymous pages without copying, or with `size` 0 makes them. NULL on failure.
void *os_grow_pages(void *data, size_t size, size_t new_size);
