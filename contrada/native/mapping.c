// A subscriber's copy of an event: the twin of `row_to_dict`.

#include "leaf.h"

// Only lists and maps are copied, as nothing else in an event can be changed.
static PyObject *copy_of(PyObject *value) {
    bool is_nested = PyList_CheckExact(value) || PyDict_CheckExact(value);
    if (!is_nested) {
        return Py_NewRef(value);
    }
    if (Py_EnterRecursiveCall(" while copying an event")) {
        return NULL;
    }
    bool is_list = PyList_CheckExact(value);
    PyObject *copy = is_list ? PySequence_List(value) : PyDict_Copy(value);
    PyObject *key = NULL;
    PyObject *item = NULL;
    for (Py_ssize_t at = 0; copy && is_list && at < PyList_GET_SIZE(copy); at++) {
        item = copy_of(PyList_GET_ITEM(copy, at));
        if (item == NULL || PyList_SetItem(copy, at, item) < 0) {
            Py_CLEAR(copy);
        }
    }
    for (Py_ssize_t at = 0; copy && !is_list && PyDict_Next(copy, &at, &key, &item);) {
        item = copy_of(item);
        if (item == NULL || PyDict_SetItem(copy, key, item) < 0) {
            Py_CLEAR(copy);
        }
        Py_XDECREF(item);
    }
    Py_LeaveRecursiveCall();
    return copy;
}

// False if there is no such column, or if an exception is set.
static bool put_attribute(PyObject *attributes, PyObject *name, PyObject *column, PyObject *row) {
    Py_ssize_t at = PyLong_CheckExact(column) ? PyLong_AsSsize_t(column) : -1;
    if (!PyUnicode_CheckExact(name) || at < 0 || at >= PyList_GET_SIZE(row)) {
        return false;
    }
    if (PyList_GET_ITEM(row, at) == Py_None) {
        return true;
    }
    PyObject *value = Py_NewRef(PyList_GET_ITEM(row, at));
    Py_INCREF(name);
    Py_SETREF(value, copy_of(value));
    bool is_put = value != NULL && PyDict_SetItem(attributes, name, value) == 0;
    Py_DECREF(name);
    Py_XDECREF(value);
    return is_put;
}

static bool has_every_value(PyObject *row) {
    for (Py_ssize_t at = 0; at < PyList_GET_SIZE(row); at++) {
        if (PyList_GET_ITEM(row, at) == Py_None) {
            return false;
        }
    }
    return true;
}

static PyObject *row_to_dict(PyObject *module, PyObject *const *arguments, Py_ssize_t count) {
    if (!has_arguments("row_to_dict", count, 2)) {
        return NULL;
    }
    PyObject *columns = arguments[0];
    PyObject *row = arguments[1];
    PyObject *attributes = NULL;
    if (PyDict_CheckExact(columns) && PyList_CheckExact(row)) {
        // Copying a dict with the right keys is far quicker than growing one.
        attributes = has_every_value(row) ? PyDict_Copy(columns) : PyDict_New();
    }
    PyObject *name = NULL;
    PyObject *column = NULL;
    for (Py_ssize_t at = 0; attributes && PyDict_Next(columns, &at, &name, &column);) {
        if (!put_attribute(attributes, name, column, row)) {
            Py_CLEAR(attributes);
        }
    }
    return attributes ? attributes : leave_to_python("row_to_dict", arguments, count);
}

int add_mapping(PyObject *module) {
    static PyMethodDef functions[] = {
        {"row_to_dict", METHOD(row_to_dict), METH_FASTCALL, NULL},
        {NULL, NULL, 0, NULL},
    };
    return PyModule_AddFunctions(module, functions);
}
