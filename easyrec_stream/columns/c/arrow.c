/* The Arrow C data interface: one call into pyarrow moves all the columns of a batch.
 * https://arrow.apache.org/docs/format/CDataInterface.html */
#include "core.h"

struct ArrowSchema {
    const char *format, *name, *metadata;
    int64_t flags, n_children;
    struct ArrowSchema **children, *dictionary;
    void (*release)(struct ArrowSchema *);
    void *private_data;
};

struct ArrowArray {
    int64_t length, null_count, offset, n_buffers, n_children;
    const void **buffers;
    struct ArrowArray **children, *dictionary;
    void (*release)(struct ArrowArray *);
    void *private_data;
};

static bool open_column(Column *column, struct ArrowSchema *schema, struct ArrowArray *array,
                        bool takes_dictionaries) {
    const char *format = schema->format;
    if (schema->dictionary && takes_dictionaries && !strcmp(format, "i")) {
        if (!open_column(column, schema->dictionary, array->dictionary, false)) return false;
        if (!is_text(column->type)) {
            PyErr_SetString(PyExc_TypeError, "The core reads only dictionaries of text.");
            return false;
        }
        column->values = (const int32_t *)column->values + column->first;
        column->valid_entries = column->valid, column->first_entry = column->first;
        column->indices = array->buffers[1];
        column->entries = array->dictionary->length;
    } else if (strlen(format) != 1 || !strchr("uzilfgb", format[0]) || schema->dictionary) {
        PyErr_Format(PyExc_TypeError, "The core cannot read the Arrow format '%s'.", format);
        return false;
    } else {
        column->type = format[0];
        column->values = array->buffers[1];
        column->bytes = array->n_buffers > 2 && array->buffers[2] ? array->buffers[2] : "";
    }
    column->first = array->offset;
    column->valid = array->null_count ? array->buffers[0] : NULL;
    return true;
}

bool table_open(Table *table, PyObject *batch, bool takes_dictionaries) {
    PyObject *schema_capsule, *array_capsule;
    struct ArrowSchema *schema;
    struct ArrowArray *array;
    *table = (Table){.capsules = PyObject_CallMethod(batch, "__arrow_c_array__", NULL)};
    bool ok = table->capsules &&
              PyArg_ParseTuple(table->capsules, "OO", &schema_capsule, &array_capsule) &&
              (schema = PyCapsule_GetPointer(schema_capsule, "arrow_schema")) &&
              (array = PyCapsule_GetPointer(array_capsule, "arrow_array"));
    if (ok) {
        bool nested = !strcmp(schema->format, "+s");
        table->rows = array->length;
        table->width = nested ? array->n_children : 1;
        table->columns = calloc(table->width + 1, sizeof(Column));
        ok = table->columns || PyErr_NoMemory();
        for (Py_ssize_t i = 0; ok && i < table->width; i++) {
            ok = open_column(&table->columns[i], nested ? schema->children[i] : schema,
                             nested ? array->children[i] : array, takes_dictionaries);
            if (nested) table->columns[i].first += array->offset;
        }
    }
    if (!ok) table_close(table);
    return ok;
}

void table_close(Table *table) {
    free(table->columns);
    Py_XDECREF(table->capsules);
    *table = (Table){0};
}

/* What the pyarrow column will own. It may be released in any thread, without the GIL. */
typedef struct {
    const void *buffers[3];
    void *allocations[3];
} Owned;

static void release_column(struct ArrowArray *array) {
    for (int i = 0; i < 3; i++) free(((Owned *)array->private_data)->allocations[i]);
    free(array->private_data);
    array->release = NULL;
}

static void release_batch(struct ArrowArray *batch) {
    for (int64_t i = 0; i < batch->n_children; i++)
        if (batch->children[i]->release) batch->children[i]->release(batch->children[i]);
    free(batch->children);
    batch->release = NULL;
}

static bool export_column(Builder *builder, struct ArrowArray *array) {
    if (builder->bytes.size > INT32_MAX) {
        PyErr_SetString(PyExc_OverflowError, "A column holds over 2 GB of text. Lower batch_size.");
        return false;
    }
    Owned *owned = malloc(sizeof(Owned));
    if (!owned) return PyErr_NoMemory();
    buffer_trim(&builder->bytes);
    const Buffer *buffers[] = {&builder->valid, &builder->values, &builder->bytes};
    for (int i = 0; i < 3; i++) {
        owned->buffers[i] = buffers[i]->data;
        owned->allocations[i] = buffer_allocation(buffers[i]);
    }
    *array = (struct ArrowArray){.length = builder->rows, .null_count = builder->nulls,
                                 .n_buffers = is_text(builder->type) ? 3 : 2, .buffers = owned->buffers,
                                 .release = release_column, .private_data = owned};
    *builder = (Builder){0};
    return true;
}

PyObject *builders_to_python(Builder *builders, Py_ssize_t count, int64_t rows, PyObject *schema) {
    static const void *no_nulls[1];
    /* One allocation holds the pointers to the children, and then the children. */
    struct ArrowArray **children = malloc(count * (sizeof(void *) + sizeof(struct ArrowArray)) + 1);
    if (!children) return PyErr_NoMemory();
    struct ArrowArray batch = {
        .length = rows, .n_buffers = 1, .buffers = no_nulls, .children = children, .release = release_batch};
    for (Py_ssize_t i = 0; i < count; i++, batch.n_children++) {
        children[i] = (struct ArrowArray *)(children + count) + i;
        if (!export_column(&builders[i], children[i])) break;
    }
    PyObject *result = NULL, *type = NULL, *arrow = NULL;
    if (batch.n_children == count && (arrow = PyImport_ImportModule("pyarrow")) &&
        (type = PyObject_GetAttrString(arrow, "RecordBatch")))
        /* Unlike the capsule interface, this does not copy the schema for each batch. */
        result = PyObject_CallMethod(type, "_import_from_c", "NO", PyLong_FromVoidPtr(&batch), schema);
    if (batch.release) batch.release(&batch);
    Py_XDECREF(type);
    Py_XDECREF(arrow);
    return result;
}
