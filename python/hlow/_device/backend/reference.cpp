// References to Python's objects that PyTorch's threads may drop.
#include <atomic>
#include <thread>

#include "backend.h"

namespace hlow {

// A thread that waits for the GIL while Python shuts down is ended, which a destructor cannot bear.
static std::atomic<bool> is_stopped;
static std::atomic<int> releasing;

Reference::~Reference() {
  if (!object_) return;
  releasing++;
  if (!is_stopped) {
    PyGILState_STATE state = PyGILState_Ensure();
    Py_DECREF(object_);
    PyGILState_Release(state);
  }
  releasing--;
}

void Reference::set(PyObject *object) { Py_XDECREF(std::exchange(object_, Py_NewRef(object))); }

PyObject *Reference::new_reference() const { return Py_NewRef(object_ ? object_ : Py_None); }

int64_t to_int(PyObject *object) {
  int64_t number = object ? PyLong_AsLongLong(object) : -1;
  if (number == -1 && PyErr_Occurred()) throw PythonError();
  return number;
}

Object attribute(PyObject *object, PyObject *name) {
  Object found(PyObject_GetAttr(object, name));
  if (!found) throw PythonError();
  return found;
}

void stop_releasing() {
  is_stopped = true;
  PyThreadState *state = PyEval_SaveThread();
  while (releasing) std::this_thread::yield();
  PyEval_RestoreThread(state);
}

}  // namespace hlow
