// Writing CBOR, byte for byte as cbor2 does: the twins of `encode` and `encode_row`.
//
// A writer returns false for an *unusual* value, such as one to convert or to refuse. The Python
// twin then has the say. Only built-in types are usual, so no Python code runs while they are read.

#include "cbor.h"

enum {
    FIRST_SIZE = 512,
    // A larger row may be past a limit, which Python finds without copying it.
    USUAL_ROW_SIZE = 64 * 1024,
    USUAL_WIDTH = 256,
};

typedef struct {
    char *start;
    Py_ssize_t size, capacity;
    bool is_row; // An event holds no NaN, which stands for an absent value.
    char first[FIRST_SIZE];
} Writer;

static void begin(Writer *writer, bool is_row) {
    writer->start = writer->first;
    writer->size = 0;
    writer->capacity = FIRST_SIZE;
    writer->is_row = is_row;
}

static PyObject *finish(Writer *writer, bool has_worked) {
    PyObject *data = has_worked ? PyBytes_FromStringAndSize(writer->start, writer->size) : NULL;
    if (writer->start != writer->first) {
        PyMem_Free(writer->start);
    }
    return data;
}

static bool grow(Writer *writer, Py_ssize_t more) {
    Py_ssize_t most = writer->is_row ? USUAL_ROW_SIZE : PY_SSIZE_T_MAX / 2;
    if (more > most - writer->size) {
        return false;
    }
    Py_ssize_t wanted = Py_MAX(2 * writer->size, writer->size + more + FIRST_SIZE);
    Py_ssize_t capacity = Py_MIN(wanted, most);
    bool is_first = writer->start == writer->first;
    char *start = PyMem_Realloc(is_first ? NULL : writer->start, capacity);
    if (start == NULL) {
        PyErr_NoMemory();
        return false;
    }
    if (is_first) {
        memcpy(start, writer->first, writer->size);
    }
    writer->start = start;
    writer->capacity = capacity;
    return true;
}

// Where to put the next bytes, or NULL.
static inline char *reserve(Writer *writer, Py_ssize_t size) {
    if (size > writer->capacity - writer->size && !grow(writer, size)) {
        return NULL;
    }
    writer->size += size;
    return writer->start + writer->size - size;
}

static inline bool write_wide(Writer *writer, int kind, int width, uint64_t number) {
    int size = width < ONE_BYTE ? 0 : 1 << (width - ONE_BYTE);
    char *at = reserve(writer, 1 + size);
    if (at == NULL) {
        return false;
    }
    at[0] = (char)(kind << KIND_SHIFT | width);
    for (; size > 0; size--, number >>= CHAR_BIT) {
        at[size] = (char)number;
    }
    return true;
}

static inline bool write_head(Writer *writer, int kind, uint64_t number) {
    int width = number < ONE_BYTE      ? (int)number
                : number <= UINT8_MAX  ? ONE_BYTE
                : number <= UINT16_MAX ? TWO_BYTES
                : number <= UINT32_MAX ? FOUR_BYTES
                                       : EIGHT_BYTES;
    return write_wide(writer, kind, width, number);
}

static bool write_string(Writer *writer, int kind, const char *start, Py_ssize_t size) {
    char *at = write_head(writer, kind, size) ? reserve(writer, size) : NULL;
    if (at != NULL) {
        memcpy(at, start, size);
    }
    return at != NULL;
}

static bool write_text(Writer *writer, PyObject *text) {
    Py_ssize_t size = 0;
    const char *start = PyUnicode_AsUTF8AndSize(text, &size);
    if (start == NULL && PyErr_ExceptionMatches(PyExc_UnicodeEncodeError)) {
        PyErr_Clear();
    }
    return start != NULL && write_string(writer, TEXT, start, size);
}

static bool write_integer(Writer *writer, PyObject *integer) {
    int overflow = 0;
    long long number = PyLong_AsLongLongAndOverflow(integer, &overflow);
    return !overflow && (number < 0 ? write_head(writer, NEGATIVE, -1 - number)
                                    : write_head(writer, UNSIGNED, number));
}

static bool write_float(Writer *writer, double number) {
    if (!isfinite(number)) {
        return isnan(number) && writer->is_row && write_head(writer, SIMPLE, SIMPLE_NULL);
    }
    uint64_t bits = 0;
    memcpy(&bits, &number, sizeof bits);
    return write_wide(writer, SIMPLE, EIGHT_BYTES, bits);
}

static bool write_value(Writer *writer, PyObject *value, int depth);

static bool write_list(Writer *writer, PyObject *const *items, Py_ssize_t count, int depth) {
    bool is_usual = write_head(writer, LIST, count);
    for (Py_ssize_t at = 0; is_usual && at < count; at++) {
        is_usual = write_value(writer, items[at], depth + 1);
    }
    return is_usual;
}

static bool write_map(Writer *writer, PyObject *map, int depth) {
    bool is_usual = write_head(writer, MAP, PyDict_GET_SIZE(map));
    PyObject *key = NULL;
    PyObject *value = NULL;
    for (Py_ssize_t at = 0; is_usual && PyDict_Next(map, &at, &key, &value);) {
        is_usual = PyUnicode_CheckExact(key) && write_text(writer, key) &&
                   write_value(writer, value, depth + 1);
    }
    return is_usual;
}

static bool write_value(Writer *writer, PyObject *value, int depth) {
    if (PyUnicode_CheckExact(value)) {
        return write_text(writer, value);
    }
    if (PyLong_CheckExact(value)) {
        return write_integer(writer, value);
    }
    if (PyFloat_CheckExact(value)) {
        return write_float(writer, PyFloat_AS_DOUBLE(value));
    }
    if (value == Py_None) {
        return write_head(writer, SIMPLE, SIMPLE_NULL);
    }
    if (PyBool_Check(value)) {
        return write_head(writer, SIMPLE, value == Py_True ? SIMPLE_TRUE : SIMPLE_FALSE);
    }
    if (PyBytes_CheckExact(value)) {
        return write_string(writer, BYTES, PyBytes_AS_STRING(value), PyBytes_GET_SIZE(value));
    }
    if (depth == USUAL_DEPTH) {
        return false;
    }
    // Frames hold named tuples. A user's subclass of tuple may stand for something else.
    if (PyList_CheckExact(value) ||
        (writer->is_row ? PyTuple_CheckExact(value) : PyTuple_Check(value))) {
        return write_list(writer, PySequence_Fast_ITEMS(value), Py_SIZE(value), depth);
    }
    return PyDict_CheckExact(value) && write_map(writer, value, depth);
}

static PyObject *encode(PyObject *module, PyObject *value) {
    Writer writer;
    begin(&writer, false);
    PyObject *data = finish(&writer, write_value(&writer, value, 0));
    return data ? data : leave_to_python("encode", &value, 1);
}

typedef enum { FILLED, HAS_NEW_NAME, UNUSUAL } Filling;

// Put each of an event's values in its column. The cells own them, as a look-up can run Python.
static Filling fill_cells(PyObject **cells, Py_ssize_t width, PyObject *event, PyObject *columns) {
    PyObject *name = NULL;
    PyObject *value = NULL;
    for (Py_ssize_t at = 0; PyDict_Next(event, &at, &name, &value);) {
        if (!PyUnicode_CheckExact(name)) {
            return UNUSUAL;
        }
        Py_INCREF(name);
        Py_INCREF(value);
        PyObject *found = PyDict_GetItemWithError(columns, name);
        Py_ssize_t column = found && PyLong_CheckExact(found) ? PyLong_AsSsize_t(found) : -1;
        Py_DECREF(name);
        if (column < 0 || column >= width) {
            Py_DECREF(value);
            return found || PyErr_Occurred() ? UNUSUAL : HAS_NEW_NAME;
        }
        Py_SETREF(cells[column], value);
    }
    return FILLED;
}

static PyObject *write_row(PyObject *event, PyObject *columns, Py_ssize_t width) {
    PyObject *cells[USUAL_WIDTH];
    for (Py_ssize_t at = 0; at < width; at++) {
        cells[at] = Py_NewRef(Py_None);
    }
    Writer writer;
    begin(&writer, true);
    Filling filling = fill_cells(cells, width, event, columns);
    PyObject *row = finish(&writer, filling == FILLED && write_list(&writer, cells, width, 0));
    for (Py_ssize_t at = 0; at < width; at++) {
        Py_DECREF(cells[at]);
    }
    return filling == HAS_NEW_NAME ? Py_NewRef(Py_None) : row;
}

static PyObject *encode_row(PyObject *module, PyObject *const *arguments, Py_ssize_t count) {
    if (!has_arguments("encode_row", count, 4)) {
        return NULL;
    }
    PyObject *names = arguments[0];
    PyObject *columns = arguments[1];
    PyObject *fewest = arguments[2];
    PyObject *event = arguments[3];
    PyObject *row = NULL;
    if (PyTuple_CheckExact(names) && PyTuple_GET_SIZE(names) <= USUAL_WIDTH &&
        PyDict_CheckExact(columns) && PyDict_CheckExact(event) && PyLong_CheckExact(fewest) &&
        PyDict_GET_SIZE(event) >= PyLong_AsSsize_t(fewest) && !PyErr_Occurred()) {
        row = write_row(event, columns, PyTuple_GET_SIZE(names));
    }
    return row ? row : leave_to_python("encode_row", arguments, count);
}

int add_writing(PyObject *module) {
    static PyMethodDef functions[] = {
        {"encode", encode, METH_O, NULL},
        {"encode_row", METHOD(encode_row), METH_FASTCALL, NULL},
        {NULL, NULL, 0, NULL},
    };
    return PyModule_AddFunctions(module, functions);
}
