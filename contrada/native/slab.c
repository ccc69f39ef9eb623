// The twin of `Slab` in covering/matching/slabs.py.
//
// Its cuts and bitmaps lie in one block with the object, so that a search among a million filters
// misses the processor's cache as seldom as it can. A bitmap is `width` bytes, lowest first.

#include "index.h"

#include <structmember.h>

enum { MAX_WIDTH = 32, FLAGS = 4, CONFIRMED_PER_UNIT = 4 };

static const double EXACT_INTEGERS = 9007199254740992.0;

// The intervals of one line's numbers, or of its strings.
typedef struct {
    PyObject *cuts; // A tuple, or NULL if they are doubles in the block, just before the bitmaps.
    int32_t count;
    int32_t masks; // Where in the block the `count + 1` bitmaps begin.
} Scale;

typedef struct {
    PyObject *dimension;
    Scale numbers;
    Scale strings; // The bitmaps for the flags follow its own, and then that of the tested.
} Line;

typedef struct {
    PyVarObject header;
    PyObject *boxes;
    PyObject *owners;
    PyObject *confirm;
    int32_t width;
    int32_t line_count;
    Line lines[]; // The block: the lines, the bitmap of the unconfirmed, and the lines' data.
} Slab;

static uint8_t *in_block(Slab *slab, Py_ssize_t offset) {
    return (uint8_t *)slab->lines + offset;
}

static uint8_t *unconfirmed_of(Slab *slab) {
    return (uint8_t *)&slab->lines[slab->line_count];
}

static Py_ssize_t aligned(Py_ssize_t offset) {
    const Py_ssize_t size = sizeof(double);
    return (offset + size - 1) / size * size;
}

// Building

static int write_mask(PyObject *number, Py_ssize_t width, uint8_t *mask) {
    PyObject *bytes =
        PyObject_CallMethod((PyObject *)&PyLong_Type, "to_bytes", "Ons", number, width, "little");
    if (bytes == NULL) {
        return -1;
    }
    for (Py_ssize_t at = 0; at < width; at++) {
        mask[at] = (uint8_t)PyBytes_AS_STRING(bytes)[at];
    }
    Py_DECREF(bytes);
    return 0;
}

static int write_masks(Slab *slab, PyObject *masks, Py_ssize_t *offset) {
    for (Py_ssize_t at = 0; at < PyTuple_GET_SIZE(masks); at++, *offset += slab->width) {
        if (write_mask(PyTuple_GET_ITEM(masks, at), slab->width, in_block(slab, *offset)) < 0) {
            return -1;
        }
    }
    return 0;
}

// It may round, but never across a cut that `are_doubles` has passed.
static double as_double(PyObject *number) {
    if (PyFloat_CheckExact(number)) {
        return PyFloat_AS_DOUBLE(number);
    }
    int overflow = 0;
    long long integer = PyLong_AsLongLongAndOverflow(number, &overflow);
    return overflow ? overflow * EXACT_INTEGERS : (double)integer;
}

static bool are_doubles(PyObject *cuts) {
    for (Py_ssize_t at = 0; at < PyTuple_GET_SIZE(cuts); at++) {
        PyObject *cut = PyTuple_GET_ITEM(cuts, at);
        if (value_kind(cut) != IS_NUMBER ||
            !(fabs(as_double(cut)) < EXACT_INTEGERS || isinf(as_double(cut)))) {
            return false;
        }
    }
    return true;
}

// Where the data of a line ends if it begins at `offset`, or -1 if that is no line.
static Py_ssize_t end_of_line(PyObject *line, Py_ssize_t width, Py_ssize_t offset) {
    PyObject *dimension, *numbers, *by_number, *strings, *by_string, *by_flag, *tested;
    PyTypeObject *tuple = &PyTuple_Type;
    if (!PyTuple_Check(line)) {
        PyErr_SetString(PyExc_TypeError, "a line must be a tuple");
        return -1;
    }
    if (!PyArg_ParseTuple(line, "OO!O!O!O!O!O", &dimension, tuple, &numbers, tuple, &by_number,
                          tuple, &strings, tuple, &by_string, tuple, &by_flag, &tested)) {
        return -1;
    }
    Py_ssize_t number_count = PyTuple_GET_SIZE(numbers), string_count = PyTuple_GET_SIZE(strings);
    if (PyTuple_GET_SIZE(by_number) != number_count + 1 ||
        PyTuple_GET_SIZE(by_string) != string_count + 1 || PyTuple_GET_SIZE(by_flag) != FLAGS ||
        number_count + string_count > UINT16_MAX || offset > INT32_MAX / 2) {
        PyErr_SetString(PyExc_ValueError, "a line has too many cuts, or the wrong bitmaps");
        return -1;
    }
    Py_ssize_t doubles = are_doubles(numbers) ? number_count * (Py_ssize_t)sizeof(double) : 0;
    return aligned(offset) + doubles + (number_count + string_count + 2 + FLAGS + 1) * width;
}

static int write_line(Slab *slab, Line *line, PyObject *source, Py_ssize_t *offset) {
    PyObject *numbers = PyTuple_GET_ITEM(source, 1), *strings = PyTuple_GET_ITEM(source, 3);
    line->dimension = Py_NewRef(PyTuple_GET_ITEM(source, 0));
    line->numbers.count = (int32_t)PyTuple_GET_SIZE(numbers);
    line->strings.count = (int32_t)PyTuple_GET_SIZE(strings);
    line->numbers.cuts = are_doubles(numbers) ? NULL : Py_NewRef(numbers);
    line->strings.cuts = Py_NewRef(strings);
    *offset = aligned(*offset);
    for (Py_ssize_t at = 0; line->numbers.cuts == NULL && at < line->numbers.count; at++) {
        *(double *)in_block(slab, *offset) = as_double(PyTuple_GET_ITEM(numbers, at));
        *offset += sizeof(double);
    }
    line->numbers.masks = (int32_t)*offset;
    if (write_masks(slab, PyTuple_GET_ITEM(source, 2), offset) < 0) {
        return -1;
    }
    line->strings.masks = (int32_t)*offset;
    if (write_masks(slab, PyTuple_GET_ITEM(source, 4), offset) < 0 ||
        write_masks(slab, PyTuple_GET_ITEM(source, 5), offset) < 0) {
        return -1;
    }
    *offset += slab->width;
    return write_mask(PyTuple_GET_ITEM(source, 6), slab->width,
                      in_block(slab, *offset - slab->width));
}

static PyObject *new_slab(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
    PyObject *lines, *boxes, *owners, *unconfirmed, *confirm;
    PyTypeObject *tuple = &PyTuple_Type;
    if (!PyArg_ParseTuple(arguments, "O!O!O!OO:Slab", tuple, &lines, tuple, &boxes, tuple, &owners,
                          &unconfirmed, &confirm)) {
        return NULL;
    }
    Py_ssize_t width = (PyTuple_GET_SIZE(owners) + 7) / 8, line_count = PyTuple_GET_SIZE(lines);
    if (width > MAX_WIDTH) {
        return PyErr_Format(PyExc_ValueError, "a slab has at most %d entries", 8 * MAX_WIDTH);
    }
    Py_ssize_t offset = line_count * (Py_ssize_t)sizeof(Line) + width, size = offset;
    for (Py_ssize_t at = 0; at < line_count && size >= 0; at++) {
        size = end_of_line(PyTuple_GET_ITEM(lines, at), width, size);
    }
    Slab *slab = size < 0 ? NULL : (Slab *)type->tp_alloc(type, size);
    if (slab == NULL) {
        return NULL;
    }
    slab->width = (int32_t)width;
    slab->line_count = (int32_t)line_count;
    int status = write_mask(unconfirmed, width, unconfirmed_of(slab));
    for (Py_ssize_t at = 0; at < line_count && status == 0; at++) {
        status = write_line(slab, &slab->lines[at], PyTuple_GET_ITEM(lines, at), &offset);
    }
    if (status < 0) {
        Py_DECREF(slab);
        return NULL;
    }
    slab->boxes = Py_NewRef(boxes);
    slab->owners = Py_NewRef(owners);
    slab->confirm = Py_NewRef(confirm);
    return (PyObject *)slab;
}

// Like a tuple it never changes, so it leaves the breaking of cycles to the others in them.
static int traverse_slab(PyObject *self, visitproc visit, void *arg) {
    Slab *slab = (Slab *)self;
    Py_VISIT(slab->boxes);
    Py_VISIT(slab->owners);
    Py_VISIT(slab->confirm);
    for (int at = 0; at < slab->line_count; at++) {
        Py_VISIT(slab->lines[at].dimension);
    }
    return 0;
}

static void free_slab(PyObject *self) {
    Slab *slab = (Slab *)self;
    PyObject_GC_UnTrack(self);
    Py_XDECREF(slab->boxes);
    Py_XDECREF(slab->owners);
    Py_XDECREF(slab->confirm);
    for (int at = 0; at < slab->line_count; at++) {
        Py_XDECREF(slab->lines[at].dimension);
        Py_XDECREF(slab->lines[at].numbers.cuts);
        Py_XDECREF(slab->lines[at].strings.cuts);
    }
    Py_TYPE(self)->tp_free(self);
}

// Searching

// As `bisect_right`, or -1 with an exception set.
static Py_ssize_t interval_of(Slab *slab, const Scale *scale, PyObject *value) {
    Py_ssize_t low = 0, count = scale->count;
    if (scale->cuts == NULL) {
        const double *cuts = (const double *)in_block(slab, scale->masks) - count;
        const double number = as_double(value);
        // With no branch on the outcome, which the processor could not guess.
        for (; count > 1; count -= count / 2) {
            low += cuts[low + count / 2] <= number ? count / 2 : 0;
        }
        return low + (count && cuts[low] <= number);
    }
    while (count) {
        PyObject *cut = PyTuple_GET_ITEM(scale->cuts, low + count / 2);
        int is_below = PyObject_RichCompareBool(value, cut, Py_LT);
        if (is_below < 0) {
            return -1;
        }
        low += is_below ? 0 : count / 2 + 1;
        count = is_below ? count / 2 : (count - 1) / 2;
    }
    return low;
}

// The bitmap of the entries that accept the row on this line, or NULL with an exception set.
static const uint8_t *accepting(Slab *slab, const Line *line, const Row *row) {
    PyObject *value = value_along(row, line->dimension);
    if (value == NULL) {
        return NULL;
    }
    ValueKind kind = value_kind(value);
    const Scale *scale = kind == IS_NUMBER ? &line->numbers : &line->strings;
    Py_ssize_t at = kind < IS_NUMBER ? (Py_ssize_t)scale->count + 1 + (Py_ssize_t)kind
                                     : interval_of(slab, scale, value);
    Py_DECREF(value);
    return at < 0 ? NULL : in_block(slab, scale->masks + at * slab->width);
}

static bool tests_any(Slab *slab, const Line *line, const uint8_t *mask) {
    Py_ssize_t place = (Py_ssize_t)line->strings.count + 1 + FLAGS;
    const uint8_t *tested = in_block(slab, line->strings.masks + place * slab->width);
    for (int at = 0; at < slab->width; at++) {
        if (mask[at] & tested[at]) {
            return true;
        }
    }
    return false;
}

// Returns what it adds to the cost.
static Py_ssize_t confirm_mask(Slab *slab, const Row *row, uint8_t *mask) {
    Py_ssize_t count = 0, width = slab->width;
    for (Py_ssize_t at = 0; at < width; at++) {
        for (unsigned bits = mask[at] & unconfirmed_of(slab)[at]; bits; bits &= bits - 1) {
            count++;
        }
    }
    if (count == 0) {
        return 0;
    }
    PyObject *before =
        PyObject_CallMethod((PyObject *)&PyLong_Type, "from_bytes", "y#s", mask, width, "little");
    PyObject *after =
        before ? PyObject_CallFunctionObjArgs(slab->confirm, row->search, before, NULL) : NULL;
    int status = after ? write_mask(after, width, mask) : -1;
    Py_XDECREF(before);
    Py_XDECREF(after);
    return status < 0 ? -1 : count / CONFIRMED_PER_UNIT;
}

static int add_owners(PyObject *owners, const uint8_t *mask, PyObject *found) {
    for (Py_ssize_t position = PyTuple_GET_SIZE(owners) - 1; position >= 0; position--) {
        if (mask[position / 8] == 0) {
            position -= position % 8;
        } else if (mask[position / 8] >> (position % 8) & 1 &&
                   PyList_Append(found, PyTuple_GET_ITEM(owners, position)) < 0) {
            return -1;
        }
    }
    return 0;
}

Py_ssize_t find_in_slab(PyObject *object, const Row *row, PyObject *found) {
    Slab *slab = (Slab *)object;
    if (!Py_IS_TYPE(object, &SlabType) || slab->owners == NULL) {
        PyErr_SetString(PyExc_TypeError, "expected a Slab");
        return -1;
    }
    uint8_t mask[MAX_WIDTH];
    for (int at = 0; at < MAX_WIDTH; at++) {
        mask[at] = UINT8_MAX;
    }
    for (int line = 0; line < slab->line_count; line++) {
        if (!tests_any(slab, &slab->lines[line], mask)) {
            continue;
        }
        const uint8_t *accepted = accepting(slab, &slab->lines[line], row);
        if (accepted == NULL) {
            return -1;
        }
        uint8_t any = 0;
        for (int at = 0; at < slab->width; at++) {
            any |= mask[at] &= accepted[at];
        }
        if (!any) {
            return 1;
        }
    }
    Py_ssize_t cost = slab->confirm == Py_None ? 0 : confirm_mask(slab, row, mask);
    return cost < 0 || add_owners(slab->owners, mask, found) < 0 ? -1 : 1 + cost;
}

static PyMemberDef slab_members[] = {
    {"boxes", T_OBJECT_EX, offsetof(Slab, boxes), READONLY, NULL},
    {"owners", T_OBJECT_EX, offsetof(Slab, owners), READONLY, NULL},
    {NULL, 0, 0, 0, NULL},
};

PyTypeObject SlabType = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "contrada.native._leaf.Slab",
    .tp_basicsize = offsetof(Slab, lines),
    .tp_itemsize = 1,
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC,
    .tp_new = new_slab,
    .tp_traverse = traverse_slab,
    .tp_dealloc = free_slab,
    .tp_members = slab_members,
};

int add_slab(PyObject *module) {
    return PyModule_AddType(module, &SlabType);
}
