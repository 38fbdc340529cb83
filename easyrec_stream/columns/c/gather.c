/* Picks rows out of several batches, as the shuffle does.
 *
 * It goes a column at a time: even for a million rows, one column fits the processor's cache. */
#include "core.h"

typedef struct {
    int32_t batch, row;
} Place;

/* One batch's part of the column being gathered. */
typedef struct {
    const char *values, *bytes;
    int64_t first;
} Source;

static bool gather_text(const Source *sources, const Place *places, size_t most, Builder *out) {
    Text texts[BLOCK_ROWS];
    for (int64_t row = 0; row < out->rows; row += BLOCK_ROWS) {
        int count = block_size(row, out->rows);
        for (int i = 0; i < count; i++) {
            const Source *source = &sources[places[row + i].batch];
            const int32_t *start = (const int32_t *)source->values + source->first + places[row + i].row;
            texts[i] = (Text){source->bytes + start[0], start[1] - start[0]};
            __builtin_prefetch(texts[i].at);
        }
        if (!builder_append(out, row, texts, count, most)) return false;
    }
    return true;
}

static inline void gather_numbers(const Source *sources, const Place *places, size_t size, Builder *out) {
    char *to = out->values.data;
    for (const Place *place = places, *end = places + out->rows; place < end; place++, to += size) {
        const Source *source = &sources[place->batch];
        memcpy(to, source->values + (source->first + place->row) * size, size);
    }
}

static bool gather_column(const Table *tables, Py_ssize_t count, Py_ssize_t column, const Place *places,
                          int64_t rows, Source *sources, Builder *out) {
    char type = tables->columns[column].type;
    size_t bytes = 0;
    for (Py_ssize_t i = 0; i < count; i++) {
        const Column *own = &tables[i].columns[column];
        sources[i] = (Source){own->values, own->bytes, own->first};
        if (is_text(type)) bytes += all_text(own, tables[i].rows).size;
    }
    if (!builder_open(out, type, rows)) return false;
    if (is_text(type)) return gather_text(sources, places, bytes, out);
    if (type == INT32 || type == FLOAT) gather_numbers(sources, places, 4, out);
    if (type == INT64 || type == DOUBLE) gather_numbers(sources, places, 8, out);
    for (int64_t row = 0; type == BOOL && row < rows; row++) {
        const Source *source = &sources[places[row].batch];
        set_bit(out->values.data, row, bit_at(source->values, source->first + places[row].row));
    }
    return true;
}

/* Turns row numbers that run through all the batches into places. False if one does not exist. */
static bool find_places(const Table *tables, Py_ssize_t count, Text order, Place *all, Place *places) {
    int64_t total = 0, wanted;
    for (int32_t batch = 0; batch < count; batch++)
        for (int32_t row = 0; row < tables[batch].rows; row++) all[total++] = (Place){batch, row};
    for (Py_ssize_t i = 0; i < order.size / 8; i++) {
        memcpy(&wanted, order.at + 8 * i, 8);
        if (wanted < 0 || wanted >= total) return false;
        places[i] = all[wanted];
    }
    return true;
}

static bool are_alike(const Table *tables, Py_ssize_t count) {
    for (const Table *table = tables; table < tables + count; table++) {
        if (table->width != tables->width || table->rows > INT32_MAX) return false;
        for (Py_ssize_t i = 0; i < table->width; i++)
            if (table->columns[i].type != tables->columns[i].type || table->columns[i].valid) return false;
    }
    return count > 0;
}

PyObject *core_gather(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *batches, *schema, *result = NULL;
    Py_buffer order;
    if (!PyArg_ParseTuple(args, "O!y*O", &PyTuple_Type, &batches, &order, &schema)) return NULL;
    Py_ssize_t count = PyTuple_Size(batches), width = 0;
    int64_t rows = order.len / 8, total = 0;
    Table *tables = calloc(count + 1, sizeof(Table));
    bool ok = tables || PyErr_NoMemory(), sound = true;
    for (Py_ssize_t i = 0; ok && i < count; total += tables[i++].rows)
        ok = table_open(&tables[i], PyTuple_GetItem(batches, i), false);
    if (ok && (sound = are_alike(tables, count))) width = tables->width;
    Builder *builders = calloc(width + 1, sizeof(Builder));
    Source *sources = malloc(count * sizeof(Source) + 1);
    Place *places = malloc((rows + total) * sizeof(Place) + 1);
    if (ok && sound) {
        Py_BEGIN_ALLOW_THREADS
        ok = builders && sources && places;
        sound = !ok || find_places(tables, count, (Text){order.buf, order.len}, places + rows, places);
        for (Py_ssize_t i = 0; ok && sound && i < width; i++)
            ok = gather_column(tables, count, i, places, rows, sources, &builders[i]);
        Py_END_ALLOW_THREADS
        if (!ok) PyErr_NoMemory();
    }
    if (ok && sound) result = builders_to_python(builders, width, rows, schema);
    else if (ok) PyErr_SetString(PyExc_ValueError, "The batches must be alike, without nulls, and have those rows.");
    for (Py_ssize_t i = 0; tables && i < count; i++) table_close(&tables[i]);
    builders_free(builders, width);
    free(builders);
    free(sources);
    free(places);
    free(tables);
    PyBuffer_Release(&order);
    return result;
}
