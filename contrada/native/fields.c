// Checking a frame's fields against its layout: the twin of `read_fields`.

#include "leaf.h"

// The places in a `Field`.
enum { NAME, KINDS, LIMIT, READ, FIELD_SIZE };

// Whether it is of a type that the field takes as it is, and within the field's limit.
static bool is_sound(PyObject *value, PyObject *kinds, PyObject *limit) {
    bool is_listed = false;
    for (Py_ssize_t at = 0; at < PyTuple_GET_SIZE(kinds); at++) {
        is_listed |= PyTuple_GET_ITEM(kinds, at) == (PyObject *)Py_TYPE(value);
    }
    if (!is_listed || !(PyLong_CheckExact(value) || PyUnicode_CheckExact(value))) {
        return is_listed;
    }
    // Either is -1 if it overflows.
    int overflow = 0;
    long long most = PyLong_AsLongLongAndOverflow(limit, &overflow);
    long long size = PyLong_CheckExact(value) ? PyLong_AsLongLongAndOverflow(value, &overflow)
                                              : PyUnicode_GET_LENGTH(value);
    return size >= 0 && size <= most;
}

static PyObject *read_field(PyObject *field, PyObject *value) {
    if (!PyTuple_Check(field) || PyTuple_GET_SIZE(field) != FIELD_SIZE ||
        !PyTuple_CheckExact(PyTuple_GET_ITEM(field, KINDS)) ||
        !PyLong_CheckExact(PyTuple_GET_ITEM(field, LIMIT))) {
        return NULL;
    }
    if (is_sound(value, PyTuple_GET_ITEM(field, KINDS), PyTuple_GET_ITEM(field, LIMIT))) {
        return Py_NewRef(value);
    }
    PyObject *read = PyObject_CallOneArg(PyTuple_GET_ITEM(field, READ), value);
    if (read == NULL && PyErr_ExceptionMatches(PyExc_Exception)) {
        PyErr_Clear(); // Python will meet it again, and name the field.
    }
    return read;
}

static PyObject *read_fields(PyObject *module, PyObject *const *arguments, Py_ssize_t count) {
    if (!has_arguments("read_fields", count, 2)) {
        return NULL;
    }
    PyObject *fields = arguments[0];
    PyObject *values = NULL;
    if (PyTuple_CheckExact(fields) && PyList_CheckExact(arguments[1])) {
        values = PyList_GetSlice(arguments[1], 0, PyTuple_GET_SIZE(fields));
    }
    for (Py_ssize_t at = 0; values && at < PyList_GET_SIZE(values); at++) {
        PyObject *read = read_field(PyTuple_GET_ITEM(fields, at), PyList_GET_ITEM(values, at));
        if (read == NULL || PyList_SetItem(values, at, read) < 0) {
            Py_CLEAR(values);
        }
    }
    return values ? values : leave_to_python("read_fields", arguments, count);
}

int add_fields(PyObject *module) {
    static PyMethodDef functions[] = {
        {"read_fields", METHOD(read_fields), METH_FASTCALL, NULL},
        {NULL, NULL, 0, NULL},
    };
    return PyModule_AddFunctions(module, functions);
}
