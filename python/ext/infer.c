// hlow_graph_infer_types, as tuples.
#include "core.h"

typedef PyObject *Wrapper(const void *item);

static PyObject *wrap_all(const void *items, size_t count, size_t size, Wrapper *wrap) {
  PyObject *all = PyTuple_New((Py_ssize_t)count);
  for (size_t i = 0; all && i < count; i++) {
    PyObject *item = wrap((const char *)items + i * size);
    if (!item || PyTuple_SetItem(all, (Py_ssize_t)i, item)) Py_CLEAR(all);
  }
  return all;
}
#define WRAP_ALL(items, count, wrap) wrap_all(items, count, sizeof *(items), wrap)

static PyObject *wrap_index(const void *index) { return PyLong_FromLong(*(const int *)index); }

static PyObject *wrap_size(const void *item) {
  const hlow_ranged_size *size = item;
  if (!size->formula) return PyLong_FromLongLong(size->min);
  return Py_BuildValue("sLL", size->formula, (long long)size->min, (long long)size->max);
}

static PyObject *wrap_inferred(const void *item) {
  const hlow_inferred_result *r = item;
  return Py_BuildValue("iiNNNNiiii", r->kind, r->dtype, WRAP_ALL(r->shape, r->rank, wrap_size),
                       WRAP_ALL(r->strides, r->rank, wrap_size), wrap_size(&r->offset),
                       wrap_size(&r->number), r->conjugate, r->negative, r->nominal_strides,
                       r->alias_of);
}

PyObject *graph_infer(PyObject *Py_UNUSED(module), PyObject *args) {
  PyObject *graph;
  hlow_inferred *found;
  if (!PyArg_ParseTuple(args, "O!", graph_type, &graph) ||
      !succeeded(hlow_graph_infer_types(handle_pointer(graph), &found)))
    return NULL;
  PyObject *all =
      found->needs_values
          ? Py_NewRef(Py_None)
          : Py_BuildValue("NNNN", WRAP_ALL(found->results, found->result_count, wrap_inferred),
                          WRAP_ALL(found->writes, found->write_count, wrap_index),
                          WRAP_ALL(found->symbols, found->symbol_count, wrap_size),
                          PyBool_FromLong(found->random));
  hlow_inferred_free(found);
  return all;
}
