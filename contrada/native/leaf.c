// The module contrada.native._leaf. The Python twin of each function documents it.

#include "leaf.h"

bool has_arguments(const char *name, Py_ssize_t given, Py_ssize_t expected) {
    if (given != expected) {
        PyErr_Format(PyExc_TypeError, "%s() takes %zd arguments, not %zd", name, expected, given);
    }
    return given == expected;
}

static struct PyModuleDef definition = {
    PyModuleDef_HEAD_INIT,
    .m_name = "contrada.native._leaf",
    .m_size = -1,
};

PyMODINIT_FUNC PyInit__leaf(void) {
    PyObject *module = PyModule_Create(&definition);
    if (module == NULL) {
        return NULL;
    }
    return module;
}
