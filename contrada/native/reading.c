// Reading CBOR from the network: the twins of `decode` and `decode_batch`.
//
// They read only what our own encoder writes. Anything else is *unusual*, whether it is wrong or
// merely rare. A reader then returns NULL with no exception set, and the Python twin has the say.

#include "cbor.h"

typedef struct {
    const uint8_t *at, *end;
    // How many more values the lists and maps may announce. As each takes a byte, this bounds what
    // is allocated by the size of the input.
    uint64_t room;
} Reader;

typedef struct {
    int kind;
    int width; // The low five bits of the first byte.
    uint64_t number;
} Head;

static bool read_head(Reader *reader, Head *head) {
    if (reader->at == reader->end) {
        return false;
    }
    head->kind = *reader->at >> KIND_SHIFT;
    head->number = head->width = *reader->at++ & WIDTH_MASK;
    if (head->width < ONE_BYTE) {
        return true;
    }
    if (head->width > EIGHT_BYTES || reader->end - reader->at < 1 << (head->width - ONE_BYTE)) {
        return false;
    }
    head->number = 0;
    for (int left = 1 << (head->width - ONE_BYTE); left > 0; left--) {
        head->number = head->number << CHAR_BIT | *reader->at++;
    }
    return true;
}

static bool take_room(Reader *reader, uint64_t count) {
    if (count > reader->room) {
        return false;
    }
    reader->room -= count;
    return true;
}

static PyObject *read_value(Reader *reader, int depth);

static PyObject *read_string(Reader *reader, Head head) {
    if (head.number > (uint64_t)(reader->end - reader->at)) {
        return NULL;
    }
    const char *start = (const char *)reader->at;
    Py_ssize_t size = (Py_ssize_t)head.number;
    reader->at += size;
    if (head.kind == BYTES) {
        return PyBytes_FromStringAndSize(start, size);
    }
    PyObject *text = PyUnicode_DecodeUTF8(start, size, NULL);
    if (text == NULL && PyErr_ExceptionMatches(PyExc_UnicodeDecodeError)) {
        PyErr_Clear();
    }
    return text;
}

static PyObject *read_list(Reader *reader, uint64_t count, int depth) {
    PyObject *list = take_room(reader, count) ? PyList_New((Py_ssize_t)count) : NULL;
    for (Py_ssize_t at = 0; list != NULL && at < (Py_ssize_t)count; at++) {
        PyObject *item = read_value(reader, depth + 1);
        if (item == NULL) {
            Py_CLEAR(list);
        } else {
            PyList_SET_ITEM(list, at, item);
        }
    }
    return list;
}

static PyObject *read_map(Reader *reader, uint64_t count, int depth) {
    PyObject *map = take_room(reader, count) ? PyDict_New() : NULL;
    for (Py_ssize_t at = 0; map != NULL && at < (Py_ssize_t)count; at++) {
        PyObject *key = read_value(reader, depth + 1);
        PyObject *value = key && PyUnicode_CheckExact(key) ? read_value(reader, depth + 1) : NULL;
        // A key that comes twice leaves the map no larger.
        if (value == NULL || PyDict_SetItem(map, key, value) < 0 || PyDict_GET_SIZE(map) == at) {
            Py_CLEAR(map);
        }
        Py_XDECREF(key);
        Py_XDECREF(value);
    }
    return map;
}

static PyObject *read_simple(const Reader *reader, Head head) {
    const char *end = (const char *)reader->at;
    switch (head.width) {
    case SIMPLE_FALSE:
        Py_RETURN_FALSE;
    case SIMPLE_TRUE:
        Py_RETURN_TRUE;
    case SIMPLE_NULL:
        Py_RETURN_NONE;
    case TWO_BYTES:
        return PyFloat_FromDouble(PyFloat_Unpack2(end - sizeof(uint16_t), 0));
    case FOUR_BYTES:
        return PyFloat_FromDouble(PyFloat_Unpack4(end - sizeof(uint32_t), 0));
    case EIGHT_BYTES:
        return PyFloat_FromDouble(PyFloat_Unpack8(end - sizeof(uint64_t), 0));
    default:
        return NULL;
    }
}

static PyObject *read_value(Reader *reader, int depth) {
    Head head;
    if (depth > USUAL_DEPTH || !read_head(reader, &head)) {
        return NULL;
    }
    switch (head.kind) {
    case UNSIGNED:
        return PyLong_FromUnsignedLongLong(head.number);
    case NEGATIVE:
        return head.number <= INT64_MAX ? PyLong_FromLongLong(-1 - (int64_t)head.number) : NULL;
    case BYTES:
    case TEXT:
        return read_string(reader, head);
    case LIST:
        return read_list(reader, head.number, depth);
    case MAP:
        return read_map(reader, head.number, depth);
    case SIMPLE:
        return read_simple(reader, head);
    default:
        return NULL;
    }
}

// Batches

// The length of the list that starts here, or -1 if there is none.
static Py_ssize_t read_length(Reader *reader) {
    Head head;
    bool is_list = read_head(reader, &head) && head.kind == LIST && take_room(reader, head.number);
    return is_list ? (Py_ssize_t)head.number : -1;
}

static bool holds_only(PyObject *list, PyTypeObject *type, PyTypeObject *or_type) {
    bool does = PyList_CheckExact(list);
    for (Py_ssize_t at = 0; does && at < PyList_GET_SIZE(list); at++) {
        PyObject *item = PyList_GET_ITEM(list, at);
        does = Py_IS_TYPE(item, type) || Py_IS_TYPE(item, or_type);
    }
    return does;
}

static PyObject *read_names(Reader *reader) {
    PyObject *list = read_value(reader, 1);
    bool are_texts = list && holds_only(list, &PyUnicode_Type, NULL);
    PyObject *distinct = are_texts ? PySet_New(list) : NULL;
    bool are_sound = distinct && PySet_GET_SIZE(distinct) == PyList_GET_SIZE(list);
    PyObject *names = are_sound ? PyList_AsTuple(list) : NULL;
    Py_XDECREF(distinct);
    Py_XDECREF(list);
    return names;
}

// Many columns repeat one text. It is then shared with the row above, instead of being made again.
static PyObject *read_cell(Reader *reader, PyObject *above) {
    if (above && PyUnicode_CheckExact(above) && PyUnicode_IS_ASCII(above)) {
        Py_ssize_t size = PyUnicode_GET_LENGTH(above);
        if (size < ONE_BYTE && size < reader->end - reader->at &&
            *reader->at == (TEXT << KIND_SHIFT | size) &&
            memcmp(reader->at + 1, PyUnicode_DATA(above), size) == 0) {
            reader->at += 1 + size;
            return Py_NewRef(above);
        }
    }
    return read_value(reader, 3);
}

static PyObject *read_row(Reader *reader, Py_ssize_t width, PyObject *above) {
    PyObject *row = read_length(reader) == width ? PyList_New(width) : NULL;
    if (row != NULL) {
        // Nobody changes a row, so it is in no cycle, and the collector need not visit it.
        PyObject_GC_UnTrack(row);
    }
    for (Py_ssize_t at = 0; row != NULL && at < width; at++) {
        PyObject *cell = read_cell(reader, above ? PyList_GET_ITEM(above, at) : NULL);
        if (cell == NULL) {
            Py_CLEAR(row);
        } else {
            PyList_SET_ITEM(row, at, cell);
        }
    }
    return row;
}

static PyObject *read_rows(Reader *reader, Py_ssize_t width) {
    Py_ssize_t count = read_length(reader);
    PyObject *rows = count >= 0 ? PyList_New(count) : NULL;
    PyObject *row = NULL;
    for (Py_ssize_t at = 0; rows != NULL && at < count; at++) {
        row = read_row(reader, width, row);
        if (row == NULL) {
            Py_CLEAR(rows);
        } else {
            PyList_SET_ITEM(rows, at, row);
        }
    }
    return rows;
}

static PyObject *read_payloads(Reader *reader, Py_ssize_t count) {
    PyObject *payloads = read_value(reader, 1);
    if (payloads != NULL && payloads != Py_None &&
        !(holds_only(payloads, &PyBytes_Type, Py_TYPE(Py_None)) &&
          PyList_GET_SIZE(payloads) == count)) {
        Py_CLEAR(payloads);
    }
    return payloads;
}

static PyObject *read_batch(Reader *reader, int depth) {
    PyObject *names = read_length(reader) == 3 ? read_names(reader) : NULL;
    PyObject *rows = names ? read_rows(reader, PyTuple_GET_SIZE(names)) : NULL;
    PyObject *payloads = rows ? read_payloads(reader, PyList_GET_SIZE(rows)) : NULL;
    PyObject *batch = payloads ? PyTuple_Pack(3, names, rows, payloads) : NULL;
    Py_XDECREF(names);
    Py_XDECREF(rows);
    Py_XDECREF(payloads);
    return batch;
}

static PyObject *read_whole(const char *name, PyObject *(*read)(Reader *, int), PyObject *data) {
    PyObject *value = NULL;
    if (PyBytes_CheckExact(data)) {
        const uint8_t *start = (const uint8_t *)PyBytes_AS_STRING(data);
        Reader reader = {start, start + PyBytes_GET_SIZE(data), PyBytes_GET_SIZE(data)};
        value = read(&reader, 0);
        if (reader.at != reader.end) {
            Py_CLEAR(value);
        }
    }
    return value ? value : leave_to_python(name, &data, 1);
}

static PyObject *decode(PyObject *module, PyObject *data) {
    return read_whole("decode", read_value, data);
}

static PyObject *decode_batch(PyObject *module, PyObject *body) {
    return read_whole("decode_batch", read_batch, body);
}

int add_reading(PyObject *module) {
    static PyMethodDef functions[] = {
        {"decode", decode, METH_O, NULL},
        {"decode_batch", decode_batch, METH_O, NULL},
        {NULL, NULL, 0, NULL},
    };
    return PyModule_AddFunctions(module, functions);
}
