// What the files of the leaf share.

#ifndef CONTRADA_LEAF_H
#define CONTRADA_LEAF_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdbool.h>
#include <stdint.h>

// For a table of methods, which holds every kind of function as one type.
#define METHOD(function) ((PyCFunction)(void (*)(void))(function))

// False, with a TypeError set, if a function was not given this many arguments.
bool has_arguments(const char *name, Py_ssize_t given, Py_ssize_t expected);

// What the Python twin of this name makes of the arguments. NULL if an exception is set already.
PyObject *leave_to_python(const char *name, PyObject *const *arguments, Py_ssize_t count);

// Each adds its file's functions and types to the module, and returns -1 if it fails.
int add_fields(PyObject *module);
int add_mapping(PyObject *module);
int add_reading(PyObject *module);
int add_slab(PyObject *module);
int add_walk(PyObject *module);
int add_writing(PyObject *module);

#endif
