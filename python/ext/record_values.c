// Value and Recipe: what stands behind a tensor on the device.
#include "record.h"

PyTypeObject *recipe_type, *value_type;

void free_instance(PyObject *self) {
  PyTypeObject *type = Py_TYPE(self);
  ((freefunc)PyType_GetSlot(type, Py_tp_free))(self);
  Py_DECREF(type);
}

// ---- Recipes

PyObject *recipe_new(PyObject *node, PyObject *operands, PyObject *scalars) {
  Recipe *recipe = PyObject_New(Recipe, recipe_type);
  if (recipe)
    *recipe =
        (Recipe){recipe->base, Py_NewRef(node), Py_NewRef(operands), Py_NewRef(scalars), -1, -1};
  return (PyObject *)recipe;
}

static PyObject *make_recipe(PyTypeObject *Py_UNUSED(type), PyObject *args,
                             PyObject *Py_UNUSED(named)) {
  PyObject *node, *operands, *scalars;
  if (!PyArg_ParseTuple(args, "OO!O!", &node, &PyTuple_Type, &operands, &PyTuple_Type, &scalars))
    return NULL;
  return recipe_new(node, operands, scalars);
}

static void free_recipe(PyObject *self) {
  Recipe *recipe = (Recipe *)self;
  Py_DECREF(recipe->node);
  Py_DECREF(recipe->operands);
  Py_DECREF(recipe->scalars);
  free_instance(self);
}

static PyMemberDef recipe_members[] = {{"node", T_OBJECT, offsetof(Recipe, node), READONLY},
                                       {"operands", T_OBJECT, offsetof(Recipe, operands), READONLY},
                                       {"scalars", T_OBJECT, offsetof(Recipe, scalars), READONLY},
                                       {0}};

PyType_Slot recipe_slots[] = {
    {Py_tp_new, make_recipe}, {Py_tp_dealloc, free_recipe}, {Py_tp_members, recipe_members}, {0}};

// ---- Values

static TracedValue *value_of_class(PyTypeObject *class, PyObject *type) {
  TracedValue *value = (TracedValue *)PyType_GenericAlloc(class, 0);
  if (!value) return NULL;
  value->type = Py_NewRef(type);
  value->epoch = value->id = value->changed = -1;
  value->is_addressable = true;
  return value;
}

TracedValue *value_new(PyObject *type) { return value_of_class(recorder.value_class, type); }

TracedValue *value_root(TracedValue *value) {
  while (is_set(value->viewed) && is_value(value->viewed)) value = (TracedValue *)value->viewed;
  return value;
}

// So that a loop such as x = x[1:] builds no endless chain, a deep view is made a view of its root.
PyObject *value_view(TracedValue *base, PyObject *type, PyObject *recipe, Py_ssize_t index,
                     bool is_addressable) {
  enum { DEEPEST = 32 };
  TracedValue *view = value_new(type);
  if (!view) return NULL;
  view->viewed = Py_NewRef(&base->base);
  view->recipe = Py_NewRef(recipe);
  view->index = index;
  view->depth = base->depth + 1;
  view->is_addressable = (char)(is_addressable && base->is_addressable);
  if (view->depth > DEEPEST && !returned(CALL_METHOD(view, "shorten", NULL))) Py_CLEAR(view);
  return (PyObject *)view;
}

static PyObject *make_value(PyTypeObject *class, PyObject *args, PyObject *Py_UNUSED(named)) {
  PyObject *type;
  return PyArg_ParseTuple(args, "O", &type) ? (PyObject *)value_of_class(class, type) : NULL;
}

static void free_value(PyObject *self) {
  TracedValue *value = (TracedValue *)self;
  if (value->weak_references) PyObject_ClearWeakRefs(self);
  Py_XDECREF(value->type);
  Py_XDECREF(value->recipe);
  Py_XDECREF(value->viewed);
  Py_XDECREF(value->buffer);
  Py_XDECREF(value->error);
  free_instance(self);
}

static PyObject *root(PyObject *self, PyObject *Py_UNUSED(unused)) {
  return Py_NewRef(&value_root((TracedValue *)self)->base);
}

static PyObject *view(PyObject *self, PyObject *args) {
  PyObject *type, *recipe;
  if (!PyArg_ParseTuple(args, "OO!", &type, recipe_type, &recipe)) return NULL;
  return value_view((TracedValue *)self, type, recipe, 0, true);
}

#define FIELD(name, kind) \
  { #name, kind, offsetof(TracedValue, name) }

static PyMemberDef value_members[] = {
    {"base", T_OBJECT, offsetof(TracedValue, viewed)},
    {"__weaklistoffset__", T_PYSSIZET, offsetof(TracedValue, weak_references), READONLY},
    FIELD(type, T_OBJECT),
    FIELD(recipe, T_OBJECT),
    FIELD(buffer, T_OBJECT),
    FIELD(error, T_OBJECT),
    FIELD(epoch, T_PYSSIZET),
    FIELD(id, T_PYSSIZET),
    FIELD(index, T_PYSSIZET),
    FIELD(depth, T_PYSSIZET),
    FIELD(changed, T_PYSSIZET),
    FIELD(is_addressable, T_BOOL),
    FIELD(is_untyped, T_BOOL),
    {0}};

static PyMethodDef value_methods[] = {
    {"root", root, METH_NOARGS}, {"view", view, METH_VARARGS}, {0}};

PyType_Slot value_slots[] = {{Py_tp_new, make_value},
                             {Py_tp_dealloc, free_value},
                             {Py_tp_members, value_members},
                             {Py_tp_methods, value_methods},
                             {0}};
