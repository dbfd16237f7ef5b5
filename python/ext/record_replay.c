// Records a call of a kind that has been seen before, with no Python code in between.
//
// The backend describes a call by a key, the values of its tensors, and the numbers that may be
// data. The first call of a kind goes to Python, which says what to remember of it.
#include "record.h"

// Python.h has to come first.
#include <string.h>

Recorder recorder;

// By the key and the operands' types: which numbers are constants of the node, and a dict that has
// a Call for each of their values.
static PyObject *kinds;
static Py_ssize_t call_count;

// ---- Keys

static PyObject *kind_of(PyObject *key, PyObject *operands) {
  Py_ssize_t count = PyTuple_Size(operands);
  PyObject *kind = PyTuple_New(count + 1);
  if (kind) PyTuple_SetItem(kind, count, Py_NewRef(key));
  for (Py_ssize_t i = 0; kind && i < count; i++)
    PyTuple_SetItem(kind, i, Py_NewRef(((TracedValue *)PyTuple_GetItem(operands, i))->type));
  return kind;
}

// Bytes tell 0.0 from -0.0, and find NaN equal to itself. `is_constant` has a byte for each number.
static PyObject *constants_of(PyObject *numbers, const char *is_constant) {
  Py_ssize_t count = PyTuple_Size(numbers);
  PyObject *bytes = PyBytes_FromStringAndSize(NULL, count * (Py_ssize_t)sizeof(int64_t));
  for (Py_ssize_t i = 0; bytes && i < count; i++) {
    PyObject *number = PyTuple_GetItem(numbers, i);
    union {
      int64_t integer;
      double real;
    } bits = {0};
    if (is_constant[i] && PyFloat_Check(number))
      bits.real = PyFloat_AsDouble(number);
    else if (is_constant[i])
      bits.integer = PyLong_AsLongLong(number);
    memcpy(PyBytes_AsString(bytes) + i * sizeof bits, &bits, sizeof bits);
  }
  return bytes;
}

static PyObject *scalars_of(PyObject *numbers, const char *is_constant) {
  Py_ssize_t count = PyTuple_Size(numbers), kept = 0;
  for (Py_ssize_t i = 0; i < count; i++) kept += !is_constant[i];
  if (kept == count) return Py_NewRef(numbers);
  PyObject *scalars = PyTuple_New(kept);
  for (Py_ssize_t i = count - 1; scalars && i >= 0; i--)
    if (!is_constant[i]) PyTuple_SetItem(scalars, --kept, Py_NewRef(PyTuple_GetItem(numbers, i)));
  return scalars;
}

static bool are_addressable(PyObject *operands) {
  for (Py_ssize_t i = 0; i < PyTuple_Size(operands); i++) {
    PyObject *operand = PyTuple_GetItem(operands, i);
    if (!is_value(operand) || !((TracedValue *)operand)->is_addressable) return false;
  }
  return true;
}

// ---- Replaying

static PyObject *record_in_queue(PyObject *queue, PyObject *call, PyObject *operands,
                                 PyObject *scalars) {
  if (!returned(PyObject_CallNoArgs(recorder.acquire))) return NULL;
  PyObject *trace = Py_XNewRef(PyDict_GetItem(recorder.traces, queue));
  PyObject *values =
      trace ? trace_record((Trace *)trace, call, operands, scalars, Py_None) : Py_NewRef(Py_None);
  Py_XDECREF(trace);
  PyObject *type, *error, *traceback;
  PyErr_Fetch(&type, &error, &traceback);
  returned(PyObject_CallNoArgs(recorder.release));
  PyErr_Restore(type, error, traceback);
  return is_set(values) ? Py_BuildValue("NO", values, PyTuple_GetItem(call, CALL_ALIASES)) : values;
}

// Its arguments are the key, the operands, the numbers and the queue.
static PyObject *replay(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
  if (count != 4 || !are_addressable(args[1])) return Py_NewRef(Py_None);
  PyObject *kind = kind_of(args[0], args[1]);
  if (!kind) return NULL;
  PyObject *known = Py_XNewRef(PyDict_GetItem(kinds, kind));
  Py_DECREF(kind);
  if (!known) return Py_NewRef(Py_None);
  const char *is_constant = PyBytes_AsString(PyTuple_GetItem(known, 0));
  PyObject *constants = constants_of(args[2], is_constant);
  PyObject *scalars = constants ? scalars_of(args[2], is_constant) : NULL;
  PyObject *call =
      scalars ? Py_XNewRef(PyDict_GetItem(PyTuple_GetItem(known, 1), constants)) : NULL;
  PyObject *result = call      ? record_in_queue(args[3], call, args[1], scalars)
                     : scalars ? Py_NewRef(Py_None)
                               : NULL;
  Py_XDECREF(call);
  Py_XDECREF(scalars);
  Py_XDECREF(constants);
  Py_DECREF(known);
  return result;
}

// The kind's entry, which starts again if other numbers are now the constants.
static PyObject *entry_for(PyObject *kind, PyObject *is_constant) {
  PyObject *known = PyDict_GetItem(kinds, kind);
  if (known && PyObject_RichCompareBool(PyTuple_GetItem(known, 0), is_constant, Py_EQ) == 1)
    return Py_NewRef(known);
  known = Py_BuildValue("O{}", is_constant);
  if (known && PyDict_SetItem(kinds, kind, known)) Py_CLEAR(known);
  return known;
}

static PyObject *remember(PyObject *Py_UNUSED(module), PyObject *args) {
  enum { MOST_CALLS = 1 << 16 };
  PyObject *key, *operands, *numbers, *is_constant, *call;
  if (!PyArg_ParseTuple(args, "SO!O!SO!", &key, &PyTuple_Type, &operands, &PyTuple_Type, &numbers,
                        &is_constant, &PyTuple_Type, &call))
    return NULL;
  if (!are_addressable(operands) || PyBytes_Size(is_constant) != PyTuple_Size(numbers))
    return Py_NewRef(Py_None);
  if (++call_count % MOST_CALLS == 0) PyDict_Clear(kinds);
  PyObject *kind = kind_of(key, operands), *known = kind ? entry_for(kind, is_constant) : NULL;
  PyObject *constants = known ? constants_of(numbers, PyBytes_AsString(is_constant)) : NULL;
  bool ok = constants && !PyDict_SetItem(PyTuple_GetItem(known, 1), constants, call);
  Py_XDECREF(constants);
  Py_XDECREF(known);
  Py_XDECREF(kind);
  return ok ? Py_NewRef(Py_None) : NULL;
}

// ---- The module

// It is called once, and what it is given lasts as long as the process.
static PyObject *configure_recorder(PyObject *Py_UNUSED(module), PyObject *args) {
  if (!PyArg_ParseTuple(args, "O!O!OOOn", &PyType_Type, &recorder.value_class, &PyDict_Type,
                        &recorder.traces, &recorder.acquire, &recorder.release, &recorder.authors,
                        &recorder.most_uploaded))
    return NULL;
  Py_INCREF(args);
  return Py_NewRef(Py_None);
}

static bool add_type(PyObject *module, PyType_Spec spec, PyTypeObject **type) {
  *type = (PyTypeObject *)PyType_FromSpec(&spec);
  return *type && !PyModule_AddType(module, *type);
}

bool add_recorder(PyObject *module) {
  static PyMethodDef functions[] = {{"configure_recorder", configure_recorder, METH_VARARGS},
                                    {"find_caller", find_caller, METH_O},
                                    {"replay", (PyCFunction)(void *)replay, METH_FASTCALL},
                                    {"remember", remember, METH_VARARGS},
                                    {0}};
  enum { FINAL = Py_TPFLAGS_DEFAULT, BASE = FINAL | Py_TPFLAGS_BASETYPE };
  kinds = PyDict_New();
  return kinds && !PyModule_AddFunctions(module, functions) &&
         add_type(module,
                  (PyType_Spec){"hlow._core.Recipe", sizeof(Recipe), 0, FINAL, recipe_slots},
                  &recipe_type) &&
         add_type(module,
                  (PyType_Spec){"hlow._core.Value", sizeof(TracedValue), 0, BASE, value_slots},
                  &value_type) &&
         add_type(module, (PyType_Spec){"hlow._core.Trace", sizeof(Trace), 0, BASE, trace_slots},
                  &trace_type);
}
