// Worlds and stores, whose callbacks go to hlow._transport.
#include "core.h"

// Python.h must come first.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// Takes over `arguments`, which may be NULL. The caller holds the GIL.
static PyObject *call_transport(const char *name, PyObject *arguments) {
  PyObject *module = arguments ? PyImport_ImportModule("hlow._transport") : NULL;
  PyObject *function = module ? PyObject_GetAttrString(module, name) : NULL;
  PyObject *result = function ? PyObject_CallObject(function, arguments) : NULL;
  Py_XDECREF(function);
  Py_XDECREF(module);
  Py_XDECREF(arguments);
  return result;
}

// No Python frame is there to take the exception. An interrupt is raised again once there is one.
static void report_exception(void) {
  if (!PyErr_ExceptionMatches(PyExc_KeyboardInterrupt)) {
    PyErr_WriteUnraisable(NULL);
    return;
  }
  PyErr_Clear();
  PyErr_SetInterrupt();
}

// ---- Collectives

static PyObject *wrap_memory(const hlow_tensor *tensor) {
  Py_ssize_t size = (Py_ssize_t)(tensor->shape[0] * hlow_dtype_size(tensor->dtype));
  return PyMemoryView_FromMemory(tensor->data, size, PyBUF_WRITE);
}

static PyObject *wrap_counts(const int64_t *counts, size_t size) {
  return wrap_shape(&(hlow_tensor){.rank = counts ? (int)size : 0, counts});
}

static hlow_code communicate(void *Py_UNUSED(context), const hlow_collective *c, char *message,
                             size_t message_size) {
  PyGILState_STATE state = PyGILState_Ensure();
  PyObject *result = call_transport(
      "communicate",
      Py_BuildValue("(isNiNNiiNNO)", c->kind, c->group->name,
                    wrap_counts(c->group->ranks, c->group->size), c->input.dtype,
                    wrap_memory(&c->input), wrap_memory(&c->output), c->reduction, c->root,
                    wrap_counts(c->sent, c->group->size), wrap_counts(c->received, c->group->size),
                    c->failed ? Py_True : Py_False));
  int in_step = false;
  const char *problem = "the collective was interrupted";
  if (!result || !PyArg_ParseTuple(result, "pz", &in_step, &problem)) report_exception();
  if (problem) snprintf(message, message_size, "%s", problem);
  hlow_code code = !in_step ? HLOW_IO : problem ? HLOW_RAISED : HLOW_OK;
  Py_XDECREF(result);
  PyGILState_Release(state);
  return code;
}

static bool read_group(Scratch **scratch, PyObject *object, void *out) {
  hlow_group *group = out;
  PyObject *ranks;
  return PyArg_ParseTuple(object, "sO", &group->name, &ranks) &&
         (group->ranks = read_array(scratch, ranks, read_int64, sizeof(int64_t), &group->size));
}

static void release_graph(void *graph) { hlow_graph_free(graph); }

PyObject *graph_place(PyObject *Py_UNUSED(module), PyObject *args) {
  Scratch *scratch = NULL;
  PyObject *graph, *groups;
  hlow_world world = {HLOW_WORLD_SIZE};
  if (!PyArg_ParseTuple(args, "O!iOi", graph_type, &graph, &world.size, &groups, &world.rank))
    return NULL;
  if (world.rank >= 0) world.communicate = communicate;
  world.groups = read_array(&scratch, groups, read_group, sizeof(hlow_group), &world.group_count);
  hlow_graph *placed;
  bool made = world.groups && succeeded(hlow_graph_place(handle_pointer(graph), &world, &placed));
  scratch_free(scratch);
  return made ? handle_new(graph_type, placed, release_graph) : NULL;
}

// ---- The store

static bool put(void *context, const char *key, size_t key_size, const char *value, size_t size) {
  PyGILState_STATE state = PyGILState_Ensure();
  PyObject *none =
      call_transport("put", Py_BuildValue("(Oy#y#)", context, key, (Py_ssize_t)key_size,
                                          value ? value : "", (Py_ssize_t)size));
  bool done = none;
  if (!done) report_exception();
  Py_XDECREF(none);
  PyGILState_Release(state);
  return done;
}

static char *get(void *context, const char *key, size_t key_size, int milliseconds, size_t *size) {
  PyGILState_STATE state = PyGILState_Ensure();
  PyObject *value = call_transport(
      "get", Py_BuildValue("(Oy#i)", context, key, (Py_ssize_t)key_size, milliseconds));
  char *copy = NULL;
  if (!value) report_exception();
  if (value && PyBytes_Check(value)) {
    *size = PyBytes_Size(value);
    if ((copy = malloc(*size + 1))) memcpy(copy, PyBytes_AsString(value), *size);
  }
  Py_XDECREF(value);
  PyGILState_Release(state);
  return copy;
}

// The plugin may use the store until the process ends, so its reference is never given up.
bool read_store(Scratch **Py_UNUSED(scratch), PyObject *object, void *out) {
  hlow_store *store = out;
  PyObject *context;
  if (!PyArg_ParseTuple(object, "Oiii", &context, &store->rank, &store->size, &store->device))
    return false;
  store->context = Py_NewRef(context);
  store->put = put;
  store->get = get;
  return true;
}
