// Writes a file whole or not at all. It is filled while it has no name, so that a process that is
// killed leaves nothing behind, and then renamed into place.
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/draft.h"
#include "base/file.h"
#include "base/os/files.h"

enum { MOST_LINKS = 40 };

typedef struct {
  const char *path;  // As the caller gave it.
  FileWriter *write;
  const void *context;
  int fd, error;  // What is being filled, and the first errno from that.
} Output;

static Status *cannot_write(const Output *out) { return file_error("write", out->path); }

// ---- Filling

static bool write_all(int fd, const char *data, size_t size) {
  for (ssize_t written; size; data += written, size -= written) {
    written = TEMP_FAILURE_RETRY(write(fd, data, size));
    if (written < 0) return false;
  }
  return true;
}

static ssize_t put(void *output, const char *data, size_t size) {
  Output *out = output;
  if (!out->error && !write_all(out->fd, data, size)) out->error = errno;
  return out->error ? 0 : (ssize_t)size;
}

static int seek(void *output, off64_t *offset, int whence) {
  *offset = lseek64(((Output *)output)->fd, *offset, whence);
  return *offset < 0 ? -1 : 0;
}

static Status *fill(Output *out) {
  FILE *file = fopencookie(out, "w", (cookie_io_functions_t){.write = put, .seek = seek});
  if (!file) return status_out_of_memory();
  Status *status = out->write(file, out->context);
  fclose(file);
  if (!out->error) return status;
  hlow_status_free(status);
  errno = out->error;
  return cannot_write(out);
}

// ---- Regular files

static int open_nameless(const char *target, mode_t mode) {
  char folder[PATH_MAX];
  snprintf(folder, sizeof folder, "%s", target);
  return os_open_nameless(dirname(folder), mode);
}

static bool give_name(int fd, const char *target, char draft[PATH_MAX]) {
  return draft_name(target, draft) && os_give_name(fd, draft);
}

// Only root can keep the owner, and only a member the group.
static void inherit(int fd, const struct stat *old) {
  bool has_group = !fchown(fd, old->st_uid, old->st_gid) || !fchown(fd, -1, old->st_gid);
  fchmod(fd, old->st_mode & (has_group ? 0777 : 0707));
}

// A network file system reports a full disk when a descriptor is closed.
static bool reaches_disk(int fd) { return !close(fcntl(fd, F_DUPFD_CLOEXEC, 0)); }

static Status *replace(Output *out, const char *target, mode_t mode, const struct stat *old) {
  char draft[PATH_MAX] = "";
  out->fd = open_nameless(target, mode);
  if (out->fd < 0) out->fd = draft_create(target, mode, draft);
  if (out->fd < 0) return cannot_write(out);
  if (old) inherit(out->fd, old);
  Status *status = fill(out);
  if (!status && !(reaches_disk(out->fd) && (*draft || give_name(out->fd, target, draft)) &&
                   !rename(draft, target)))
    status = cannot_write(out);
  if (status && *draft) unlink(draft);
  close(out->fd);
  return status;
}

// ---- Devices, pipes and open descriptors

static Status *pour(Output *out, int stream) {
  off_t size = lseek(out->fd, 0, SEEK_END);
  if (!size) return NULL;
  char *data = mmap(NULL, size, PROT_READ, MAP_SHARED, out->fd, 0);
  if (data == MAP_FAILED) return cannot_write(out);
  Status *status = write_all(stream, data, size) ? NULL : cannot_write(out);
  munmap(data, size);
  return status;
}

// By way of memory, since the writer of a zip goes back to fill in sizes. Takes over `stream`.
static Status *write_to_stream(Output *out, int stream) {
  if (stream < 0) return cannot_write(out);
  out->fd = os_open_in_memory();
  Status *status = out->fd < 0 ? cannot_write(out) : fill(out);
  if (!status) status = pour(out, stream);
  if (out->fd >= 0) close(out->fd);
  close(stream);
  return status;
}

// ---- Where a path leads

// The descriptor that a link such as /proc/self/fd/1 stands for, or -1.
static int descriptor_of(const char *link) {
  const char *name = strrchr(link, '/');
  char *end = NULL;
  int fd = name ? (int)strtol(name + 1, &end, 10) : -1;
  struct stat named, open;
  bool same = name && end > name + 1 && !*end && !stat(link, &named) && !fstat(fd, &open) &&
              named.st_dev == open.st_dev && named.st_ino == open.st_ino;
  return same ? fd : -1;
}

// Renaming onto a symbolic link would replace the link and not its file, which need not exist. It
// stops at a descriptor.
static bool follow_links(char path[PATH_MAX], int *descriptor) {
  char next[PATH_MAX];
  for (int i = 0; i < MOST_LINKS; i++) {
    ssize_t length = readlink(path, next, sizeof next - 1);
    if (length < 0 || (*descriptor = descriptor_of(path)) >= 0) return true;
    next[length] = '\0';
    const char *slash = strrchr(path, '/');
    size_t kept = slash && *next != '/' ? slash + 1 - path : 0;
    if (kept + length >= PATH_MAX) break;
    memcpy(path + kept, next, length + 1);
  }
  errno = ELOOP;
  return false;
}

Status *file_replace(const char *path, FileWriter *write, const void *context) {
  Output out = {path, write, context};
  struct stat old;
  // This also fails for a link that the kernel forbids following, such as a stranger's in /tmp.
  bool exists = !stat(path, &old);
  if (!exists && errno != ENOENT) return cannot_write(&out);
  char target[PATH_MAX];
  snprintf(target, sizeof target, "%s", path);
  int descriptor = -1;
  if (!follow_links(target, &descriptor)) return cannot_write(&out);
  if (descriptor >= 0) return write_to_stream(&out, fcntl(descriptor, F_DUPFD_CLOEXEC, 0));
  if (!exists) return replace(&out, target, 0666, NULL);
  if (!S_ISREG(old.st_mode)) return write_to_stream(&out, open(path, O_WRONLY | O_CLOEXEC));
  // Renaming would get past the protection of a file that is read-only.
  if (faccessat(AT_FDCWD, path, W_OK, AT_EACCESS)) return cannot_write(&out);
  return replace(&out, target, 0600, &old);
}

Status *file_install(const char *path, FileWriter *write, const void *context) {
  return replace(&(Output){path, write, context}, path, 0644, NULL);
}
