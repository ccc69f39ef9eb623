// The twin of `walk` in covering/matching/walk.py, function for function.
//
// A function that returns a number returns -1 with an exception set if it fails. Python code may
// run at any call, so whatever is in use is held by a reference of our own.

#include "index.h"

enum { FEW_PARTITIONS = 16, MOST_COST = 1 << 24 };

// The attributes and methods that are asked for.
// clang-format off
#define NAMES(X) \
    X(any_will_do) X(cells) X(columns) X(derive) X(dimension) X(enter_hinted) X(enter_unpacked) \
    X(found) X(is_in) X(many) X(memo) X(never_packed) X(note_scan) X(numbers) X(only) \
    X(partitions) X(points) X(reachable) X(root) X(selected) X(shared) X(slab) X(slabs) \
    X(strings) X(unpacked)
// clang-format on
#define AS_FIELD(word) PyObject *word;
#define AS_INTERNED(word) (names.word = PyUnicode_InternFromString(#word)) &&

static struct { NAMES(AS_FIELD) } names;

typedef struct {
    Row row;
    PyObject *root;
    PyObject *memo;
    PyObject *selected;
    PyObject *found;
    PyObject *shared;
    PyObject *below;
    PyObject *hits;
    Py_ssize_t never_packed;
    Py_ssize_t left;
    bool any_will_do;
} Walk;

static PyObject *attribute_of_type(PyObject *object, PyObject *name, PyTypeObject *type) {
    PyObject *value = PyObject_GetAttr(object, name);
    if (value != NULL && !PyObject_TypeCheck(value, type)) {
        PyErr_Format(PyExc_TypeError, "%U must be a %s", name, type->tp_name);
        Py_CLEAR(value);
    }
    return value;
}

// For a call that is made only for its effect.
static int status_of(PyObject *result) {
    Py_XDECREF(result);
    return result == NULL ? -1 : 0;
}

static int truth_of(PyObject *result) {
    int truth = result == NULL ? -1 : PyObject_IsTrue(result);
    Py_XDECREF(result);
    return truth;
}

// For a call that returns what it has cost.
static int spend(Walk *walk, PyObject *result) {
    Py_ssize_t cost = result == NULL ? -1 : PyLong_AsSsize_t(result);
    Py_XDECREF(result);
    walk->left -= Py_MAX(0, Py_MIN(cost, MOST_COST));
    return PyErr_Occurred() ? -1 : 0;
}

static int empty_list(PyObject *list) {
    return PyList_SetSlice(list, 0, PyList_GET_SIZE(list), NULL);
}

PyObject *value_along(const Row *row, PyObject *dimension) {
    PyObject *column = PyDict_GetItemWithError(row->columns, dimension);
    if (column == NULL && PyErr_Occurred()) {
        return NULL;
    }
    if (column == NULL) {
        return PyUnicode_CheckExact(dimension)
                   ? Py_NewRef(Py_None)
                   : PyObject_CallMethodOneArg(row->search, names.derive, dimension);
    }
    Py_ssize_t at = PyLong_AsSsize_t(column);
    if (at < 0 || at >= PySequence_Fast_GET_SIZE(row->cells)) {
        PyErr_SetString(PyExc_IndexError, "a row has fewer cells than its batch has names");
        return NULL;
    }
    return Py_NewRef(PySequence_Fast_GET_ITEM(row->cells, at));
}

// Testing a bucket's own entries

// One of the tests of a `FlatBox`.
static int passes(PyObject *value, PyObject *low, PyObject *high) {
    if (low == Py_None) {
        return PySequence_Contains(high, value);
    }
    if (value_kind(value) != value_kind(low)) {
        return 0;
    }
    int truth = PyObject_RichCompareBool(value, low, high == low ? Py_EQ : Py_GE);
    return truth <= 0 || high == low || high == Py_None
               ? truth
               : PyObject_RichCompareBool(value, high, Py_LT);
}

static int is_in_box(const Row *row, PyObject *box) {
    if (!PyTuple_Check(box)) {
        return truth_of(PyObject_CallMethodOneArg(row->search, names.is_in, box));
    }
    int truth = 1;
    for (Py_ssize_t at = 0; truth > 0 && at + 2 < PyTuple_GET_SIZE(box); at += 3) {
        PyObject *value = value_along(row, PyTuple_GET_ITEM(box, at));
        if (value == NULL) {
            return -1;
        }
        truth = passes(value, PyTuple_GET_ITEM(box, at + 1), PyTuple_GET_ITEM(box, at + 2));
        Py_DECREF(value);
    }
    return truth;
}

static int any_wanted(PyObject *hits) {
    for (Py_ssize_t at = 0; at < PyList_GET_SIZE(hits); at++) {
        PyObject *targets = Py_NewRef(PyList_GET_ITEM(hits, at));
        PyObject *many = PyObject_GetAttr(targets, names.many);
        int is_wanted = many == Py_None ? 1 + status_of(many) : truth_of(many);
        Py_DECREF(targets);
        if (is_wanted) {
            return is_wanted;
        }
    }
    return empty_list(hits);
}

static int spend_on_slab(Walk *walk, PyObject *slab, PyObject *found) {
    Py_ssize_t cost = find_in_slab(slab, &walk->row, found);
    walk->left -= Py_MAX(0, cost);
    return cost < 0 ? -1 : 0;
}

// Each of these three returns 1 if any match will do, and it has found one.
static int test_slabs(Walk *walk, PyObject *bucket) {
    PyObject *slabs = attribute_of_type(bucket, names.slabs, &PyTuple_Type);
    int status = slabs == NULL ? -1 : 0;
    for (Py_ssize_t at = 0; status == 0 && at < PyTuple_GET_SIZE(slabs); at++) {
        status = spend_on_slab(walk, PyTuple_GET_ITEM(slabs, at), walk->hits);
        if (status == 0 && walk->any_will_do && PyList_GET_SIZE(walk->hits)) {
            status = any_wanted(walk->hits);
        }
    }
    Py_XDECREF(slabs);
    return status;
}

static int test_unpacked(Walk *walk, PyObject *unpacked) {
    PyObject *box, *owner;
    Py_ssize_t position = 0;
    int status = 0;
    while (status == 0 && PyDict_Next(unpacked, &position, &box, &owner)) {
        Py_INCREF(box);
        Py_INCREF(owner);
        status = is_in_box(&walk->row, box);
        if (status > 0) {
            status = PyList_Append(walk->hits, owner) < 0 ? -1 : walk->any_will_do;
        }
        Py_DECREF(box);
        Py_DECREF(owner);
    }
    return status;
}

static int test_bucket(Walk *walk, PyObject *bucket) {
    PyObject *unpacked = attribute_of_type(bucket, names.unpacked, &PyDict_Type);
    if (unpacked != NULL && PyDict_Size(unpacked) > walk->never_packed) {
        Py_CLEAR(unpacked);
        if (spend(walk, PyObject_CallMethodOneArg(walk->row.search, names.note_scan, bucket)) ==
            0) {
            unpacked = attribute_of_type(bucket, names.unpacked, &PyDict_Type);
        }
    }
    int status = unpacked == NULL ? -1 : test_slabs(walk, bucket);
    if (status == 0) {
        status = test_unpacked(walk, unpacked);
    }
    Py_XDECREF(unpacked);
    return status;
}

// Finding what is below a bucket

static int enter_ranges(Walk *walk, PyObject *partition, PyObject *line, PyObject *value) {
    PyObject *tree = PyObject_GetAttr(partition, line);
    if (tree == NULL || tree == Py_None) {
        return status_of(tree);
    }
    PyObject *slab = PyObject_GetAttr(tree, names.slab);
    int status = -1;
    if (slab == Py_None) {
        status = spend(walk, PyObject_CallMethodObjArgs(walk->row.search, names.enter_unpacked,
                                                        partition, tree, value, walk->below, NULL));
    } else if (slab != NULL) {
        status = PyList_Append(walk->below, slab);
    }
    Py_XDECREF(slab);
    Py_DECREF(tree);
    return status;
}

static int enter_point(Walk *walk, PyObject *partition, PyObject *point) {
    PyObject *points = attribute_of_type(partition, names.points, &PyDict_Type);
    if (points == NULL) {
        return -1;
    }
    PyObject *bucket = PyDict_GetItemWithError(points, point);
    int status = bucket ? PyList_Append(walk->below, bucket) : -(PyErr_Occurred() != NULL);
    Py_DECREF(points);
    return status;
}

static int enter_with(Walk *walk, PyObject *partition, PyObject *dimension, PyObject *value) {
    ValueKind kind = value_kind(value);
    if (kind == IS_NUMBER || kind == IS_STRING) {
        PyObject *line = kind == IS_NUMBER ? names.numbers : names.strings;
        int status = enter_ranges(walk, partition, line, value);
        return status < 0 ? -1 : enter_point(walk, partition, value);
    }
    if (kind == IS_TRUE || kind == IS_FALSE) {
        PyObject *point = PyTuple_Pack(1, value);
        int status = point == NULL ? -1 : enter_point(walk, partition, point);
        Py_XDECREF(point);
        return status;
    }
    if (value != dimension) {
        return 0;
    }
    return status_of(PyObject_CallMethodObjArgs(walk->row.search, names.enter_hinted, partition,
                                                walk->below, NULL));
}

static int enter_partition(Walk *walk, PyObject *partition) {
    Py_INCREF(partition);
    PyObject *dimension = PyObject_GetAttr(partition, names.dimension);
    PyObject *value = dimension == NULL ? NULL : value_along(&walk->row, dimension);
    int status = value == NULL ? -1 : enter_with(walk, partition, dimension, value);
    Py_XDECREF(value);
    Py_XDECREF(dimension);
    Py_DECREF(partition);
    return status;
}

static int enter_partitions(Walk *walk, PyObject *bucket) {
    PyObject *partitions = PyObject_GetAttr(bucket, names.partitions), *partition;
    if (partitions != NULL && PyDict_Check(partitions) &&
        PyDict_Size(partitions) > FEW_PARTITIONS) {
        PyObject *all = partitions;
        partitions = PyObject_CallMethodOneArg(walk->row.search, names.reachable, all);
        Py_DECREF(all);
    }
    Py_ssize_t position = 0;
    int status = partitions == NULL ? -1 : 0;
    // `PyDict_Next` finds nothing in None.
    while (status == 0 && PyDict_Next(partitions, &position, NULL, &partition)) {
        status = enter_partition(walk, partition);
    }
    Py_XDECREF(partitions);
    return status;
}

// Recording a row's matches

static int note_row(PyObject *rows_of, PyObject *key, PyObject *number) {
    PyObject *numbers = PyDict_GetItemWithError(rows_of, key);
    if (numbers != NULL && PyList_Check(numbers) && PyList_GET_SIZE(numbers)) {
        bool is_noted = PyList_GET_ITEM(numbers, PyList_GET_SIZE(numbers) - 1) == number;
        return is_noted ? 0 : PyList_Append(numbers, number);
    }
    numbers = PyErr_Occurred() ? NULL : Py_BuildValue("[O]", number);
    int status = numbers == NULL ? -1 : PyDict_SetItem(rows_of, key, numbers);
    Py_XDECREF(numbers);
    return status;
}

static int record_hit(Walk *walk, PyObject *targets, PyObject *number) {
    PyObject *many = PyObject_GetAttr(targets, names.many);
    if (many != Py_None) {
        return status_of(many) < 0 ? -1 : note_row(walk->shared, targets, number);
    }
    Py_DECREF(many);
    PyObject *only = PyObject_GetAttr(targets, names.only);
    int status = only == NULL ? -1 : note_row(walk->found, only, number);
    Py_XDECREF(only);
    return status;
}

static int record_row(Walk *walk, Py_ssize_t row) {
    PyObject *number = PyLong_FromSsize_t(row);
    if (number == NULL) {
        return -1;
    }
    int status = walk->any_will_do ? PyList_Append(walk->selected, number) : 0;
    for (Py_ssize_t at = 0; !walk->any_will_do && status == 0 && at < PyList_GET_SIZE(walk->hits);
         at++) {
        PyObject *targets = Py_NewRef(PyList_GET_ITEM(walk->hits, at));
        status = record_hit(walk, targets, number);
        Py_DECREF(targets);
    }
    Py_DECREF(number);
    return status < 0 ? -1 : empty_list(walk->hits);
}

// The walk

static int visit_node(Walk *walk, PyObject *node) {
    if (Py_IS_TYPE(node, &SlabType)) {
        return spend_on_slab(walk, node, walk->below);
    }
    int status = test_bucket(walk, node);
    return status == 0 ? enter_partitions(walk, node) : status;
}

static int walk_row(Walk *walk, Py_ssize_t number) {
    int status = PyObject_SetAttr(walk->row.search, names.cells, walk->row.cells);
    if (status == 0) {
        status = visit_node(walk, walk->root);
    }
    for (Py_ssize_t at = 0; status == 0 && at < PyList_GET_SIZE(walk->below); at++) {
        PyObject *node = Py_NewRef(PyList_GET_ITEM(walk->below, at));
        status = visit_node(walk, node);
        Py_DECREF(node);
    }
    if (status < 0 || empty_list(walk->below) < 0) {
        return -1;
    }
    walk->left -= 1 + PyDict_Size(walk->memo) + PyList_GET_SIZE(walk->hits);
    PyDict_Clear(walk->memo);
    return PyList_GET_SIZE(walk->hits) ? record_row(walk, number) : 0;
}

// Returns the number of the next row.
static Py_ssize_t walk_rows(Walk *walk, PyObject *rows, Py_ssize_t number) {
    Py_ssize_t count = PySequence_Size(rows);
    for (; number < count; number++) {
        PyObject *row = PySequence_GetItem(rows, number);
        walk->row.cells = row == NULL ? NULL : PySequence_Fast(row, "a row must be a sequence");
        int status = walk->row.cells == NULL ? -1 : walk_row(walk, number);
        Py_CLEAR(walk->row.cells);
        Py_XDECREF(row);
        if (status < 0 || walk->left < 0) {
            return status < 0 ? -1 : number + 1;
        }
    }
    return count;
}

static bool begin_walk(Walk *walk) {
    PyObject *search = walk->row.search, *never_packed = NULL;
    int any_will_do = truth_of(PyObject_GetAttr(search, names.any_will_do));
    bool is_ready = any_will_do >= 0 &&
                    (walk->row.columns = attribute_of_type(search, names.columns, &PyDict_Type)) &&
                    (walk->memo = attribute_of_type(search, names.memo, &PyDict_Type)) &&
                    (walk->found = attribute_of_type(search, names.found, &PyDict_Type)) &&
                    (walk->shared = attribute_of_type(search, names.shared, &PyDict_Type)) &&
                    (walk->selected = attribute_of_type(search, names.selected, &PyList_Type)) &&
                    (walk->below = PyList_New(0)) && (walk->hits = PyList_New(0)) &&
                    (walk->root = PyObject_GetAttr(search, names.root)) &&
                    (never_packed = PyObject_GetAttr(walk->root, names.never_packed));
    walk->any_will_do = any_will_do > 0;
    walk->never_packed = is_ready ? PyLong_AsSsize_t(never_packed) : 0;
    Py_XDECREF(never_packed);
    return !PyErr_Occurred();
}

static void end_walk(Walk *walk) {
    PyObject *held[] = {walk->row.columns, walk->memo,  walk->found, walk->shared,
                        walk->selected,    walk->below, walk->hits,  walk->root};
    for (size_t at = 0; at < Py_ARRAY_LENGTH(held); at++) {
        Py_XDECREF(held[at]);
    }
}

static PyObject *walk_batch(PyObject *module, PyObject *arguments) {
    Walk walk = {0};
    PyObject *rows;
    Py_ssize_t number;
    if (!PyArg_ParseTuple(arguments, "OOnn:walk", &walk.row.search, &rows, &number, &walk.left)) {
        return NULL;
    }
    if (number < 0 || walk.left < PY_SSIZE_T_MIN / 2) {
        return PyErr_Format(PyExc_ValueError, "the first row or the budget is out of range");
    }
    number = begin_walk(&walk) ? walk_rows(&walk, rows, number) : -1;
    end_walk(&walk);
    return number < 0 ? NULL : Py_BuildValue("nn", number, walk.left);
}

static PyMethodDef walk_functions[] = {
    {"walk", walk_batch, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

int add_walk(PyObject *module) {
    return NAMES(AS_INTERNED) true ? PyModule_AddFunctions(module, walk_functions) : -1;
}
