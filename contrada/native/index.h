// What the two files of the match index share: the row that is being searched for.

#ifndef CONTRADA_INDEX_H
#define CONTRADA_INDEX_H

#include "leaf.h"

typedef struct {
    PyObject *search;  // The Python `Search`, whose `cells` are this row's.
    PyObject *columns; // A dict.
    PyObject *cells;   // A list or a tuple.
} Row;

// The first four are in the order of a line's bitmaps for flags.
typedef enum { IS_TRUE, IS_FALSE, IS_OTHER, IS_ABSENT, IS_NUMBER, IS_STRING } ValueKind;

static inline ValueKind value_kind(PyObject *value) {
    if (PyUnicode_CheckExact(value)) {
        return IS_STRING;
    }
    if (PyFloat_CheckExact(value)) {
        return isnan(PyFloat_AS_DOUBLE(value)) ? IS_ABSENT : IS_NUMBER;
    }
    if (PyBool_Check(value)) {
        return value == Py_True ? IS_TRUE : IS_FALSE;
    }
    if (PyLong_CheckExact(value)) {
        return IS_NUMBER;
    }
    return value == Py_None ? IS_ABSENT : IS_OTHER;
}

// A new reference to the row's value there, or NULL with an exception set.
PyObject *value_along(const Row *row, PyObject *dimension);

extern PyTypeObject SlabType;

// `Slab._find`. Returns the cost, or -1 with an exception set.
Py_ssize_t find_in_slab(PyObject *object, const Row *row, PyObject *found);

#endif
