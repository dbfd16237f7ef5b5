// Files that have no name, and swapping names. Each of these sets errno when it fails.
#pragma once

#include <stdbool.h>
#include <sys/types.h>

// A descriptor to write to, or -1 where the folder's file system has no such files.
int os_open_nameless(const char *folder, mode_t mode);
bool os_give_name(int nameless, const char *path);
int os_open_in_memory(void);
// Swaps two paths in one step. errno is EINVAL where the file system cannot.
bool os_exchange(const char *a, const char *b);
