// Engines for programs that run on several devices. Each belongs to the engine that was opened, and
// has compile options, and so cache entries, of its own.
#include "pjrt/engine.h"

static bool same_grid(Grid a, Grid b) {
  return a.replicas == b.replicas && a.partitions == b.partitions &&
         a.spans_processes == b.spans_processes;
}

static Status *check_grid(const Engine *root, Grid grid) {
  int count = grid_local_devices(grid);
  if (grid.spans_processes && (!root->is_joined || root->store.size != grid.replicas))
    return status_new(HLOW_UNSUPPORTED,
                      "collectives among %d processes need the CPU plugin, or the CUDA plugin "
                      "opened after torch.distributed is set up (in C, with an hlow_store)",
                      grid.replicas);
  bool opens_more = root->platform->makes_devices || root->topology;
  size_t most = opens_more ? MOST_DEVICES : root->device_count;
  if ((size_t)count > most)
    return status_new(HLOW_INVALID, "the program needs %d devices, but the %s plugin has %zu",
                      count, root->client_name, most);
  return NULL;
}

// A client that makes its devices has only those that it was made with, and takes
// threads or memory for each. So programs on one device keep the first client, and each grid gets
// its own.
static Status *derive(Arena *arena, Engine *root, Grid grid, Engine **out) {
  if (ARENA_EXHAUSTED(arena)) return status_out_of_memory();
  Engine *engine = NEW(arena, Engine);
  *engine = (Engine){.arena = arena,
                     .root = root,
                     .next = root->next,
                     .grid = grid,
                     .path = root->path,
                     .platform = root->platform,
                     .plugin = root->plugin,
                     .api = root->api,
                     .client = root->client,
                     .model = root->model,
                     .topology = root->topology,
                     .cache = {root->cache.directory, root->cache.limit}};
  TRY(engine_start(engine, (size_t)grid_local_devices(grid) > root->device_count));
  *out = root->next = engine;
  return NULL;
}

static Status *find_or_derive(Engine *root, Grid grid, Engine **out) {
  for (*out = root; *out; *out = (*out)->next)
    if (same_grid((*out)->grid, grid)) return NULL;
  TRY(check_grid(root, grid));
  Arena *arena = arena_new();
  Status *status = arena ? derive(arena, root, grid, out) : status_out_of_memory();
  if (status) arena_free(arena);
  return status;
}

Status *engine_for_grid(Engine *root, Grid grid, Engine **out) {
  *out = root;
  if (same_grid(root->grid, grid)) return NULL;
  TRY(engine_lock(root, &root->devices_lock));
  Status *status = find_or_derive(root, grid, out);
  pthread_mutex_unlock(&root->devices_lock);
  return status;
}
