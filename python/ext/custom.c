// Custom operators, whose decompositions are Python's to trace.
#include <stdio.h>

#include "core.h"

// ---- A call, in the forms of _core.pyi

typedef PyObject *Wrapper(const void *item);

static PyObject *wrap_array(const void *items, size_t count, size_t size, Wrapper *wrap) {
  PyObject *list = PyList_New((Py_ssize_t)count);
  for (size_t i = 0; list && i < count; i++) {
    PyObject *item = wrap((const char *)items + i * size);
    if (!item || PyList_SetItem(list, (Py_ssize_t)i, item)) Py_CLEAR(list);
  }
  return list;
}

static PyObject *wrap_size(const void *item) {
  const hlow_size *size = item;
  return size->formula ? wrap_string(size->formula) : PyLong_FromLongLong(size->value);
}

static PyObject *wrap_type(const void *item) {
  const hlow_type *type = item;
  PyObject *shape = wrap_array(type->shape, type->rank, sizeof(hlow_size), wrap_size);
  return Py_BuildValue("(iiN()iN)", type->kind, type->dtype, shape, 0, wrap_size(&type->number));
}

static PyObject *wrap_arg(const void *item) {
  const hlow_arg *arg = item;
  // clang-format off
  switch (arg->kind) {
    case HLOW_ARG_NONE: return Py_NewRef(Py_None);
    case HLOW_ARG_INT: return PyLong_FromLongLong(arg->integer);
    case HLOW_ARG_BOOL: return PyBool_FromLong((long)arg->integer);
    case HLOW_ARG_FLOAT: return PyFloat_FromDouble(arg->real);
    case HLOW_ARG_COMPLEX: return PyComplex_FromDoubles(arg->parts[0], arg->parts[1]);
    case HLOW_ARG_STRING: return wrap_string(arg->string);
    case HLOW_ARG_LIST: return wrap_array(arg->list.items, arg->list.count, sizeof *arg, wrap_arg);
    default: return Py_BuildValue("(ii)", arg->kind, arg->value);
  }
  // clang-format on
}

// ---- Calling back

// `function` gives a Graph, or else says what went wrong.
static const char *decompose(void *function, const hlow_arg *args, size_t arg_count,
                             const hlow_type *operands, size_t operand_count, hlow_graph **body) {
  static _Thread_local char message[2048];
  PyGILState_STATE state = PyGILState_Ensure();
  PyObject *answer =
      PyObject_CallFunction(function, "NN", wrap_array(args, arg_count, sizeof *args, wrap_arg),
                            wrap_array(operands, operand_count, sizeof *operands, wrap_type));
  if (answer && Py_TYPE(answer) == graph_type) {
    *body = hlow_graph_retain(handle_pointer(answer));
  } else {
    const char *text = answer ? PyUnicode_AsUTF8AndSize(answer, NULL) : NULL;
    snprintf(message, sizeof message, "%s", text ? text : "it was interrupted");
    PyErr_Clear();
  }
  Py_XDECREF(answer);
  PyGILState_Release(state);
  return *body ? NULL : message;
}

PyObject *graph_custom_op(PyObject *Py_UNUSED(module), PyObject *args) {
  PyObject *graph, *function;
  hlow_custom_op op = {HLOW_CUSTOM_OP_SIZE};
  if (!PyArg_ParseTuple(args, "O!szO", graph_type, &graph, &op.schema, &op.target, &function))
    return NULL;
  if (function != Py_None) {
    op.decompose = decompose;
    op.context = Py_NewRef(function);  // Programs may outlive any object that could hold it.
  }
  return succeeded(hlow_graph_custom_op(handle_pointer(graph), &op)) ? Py_NewRef(Py_None) : NULL;
}
