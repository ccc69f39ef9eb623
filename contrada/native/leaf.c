// The module contrada.native._leaf. The Python twin of each function documents it.

#include "leaf.h"

bool has_arguments(const char *name, Py_ssize_t given, Py_ssize_t expected) {
    if (given != expected) {
        PyErr_Format(PyExc_TypeError, "%s() takes %zd arguments, not %zd", name, expected, given);
    }
    return given == expected;
}

static PyObject *plain_twins;

PyObject *leave_to_python(const char *name, PyObject *const *arguments, Py_ssize_t count) {
    PyObject *twin = PyErr_Occurred() ? NULL : PyMapping_GetItemString(plain_twins, name);
    PyObject *result = twin ? PyObject_Vectorcall(twin, arguments, count, NULL) : NULL;
    Py_XDECREF(twin);
    return result;
}

static struct PyModuleDef definition = {
    PyModuleDef_HEAD_INIT,
    .m_name = "contrada.native._leaf",
    .m_size = -1,
};

PyMODINIT_FUNC PyInit__leaf(void) {
    PyObject *package = PyImport_ImportModule("contrada.native");
    plain_twins = package ? PyObject_GetAttrString(package, "PLAIN") : NULL;
    Py_XDECREF(package);
    PyObject *module = plain_twins ? PyModule_Create(&definition) : NULL;
    if (module == NULL || add_fields(module) < 0 || add_mapping(module) < 0 ||
        add_reading(module) < 0 || add_slab(module) < 0 || add_walk(module) < 0 ||
        add_writing(module) < 0) {
        Py_CLEAR(module);
    }
    return module;
}
