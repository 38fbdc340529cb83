/* Lays encoded rows out as a batch, in which each part's ids or numbers are one aligned array. */
#include "parts.h"

/* These follow features/id_layout.py and features/encoding.py. */
enum { OFFSETS, VALUES, STEPS, FLOATS, COUNT, SPAN_SIZE };
enum { START_BITS = 40 };

typedef struct {
    /* The slot of each part. */
    const Slot *parts, *end;
    int64_t rows;
    /* Where each row starts, and where its next list does. */
    const char **starts, **lists;
    int64_t *spans, *integers;
    float *floats;
} Batch;

static inline uint32_t length_at(const char *slot) { return (uint32_t)half_word(slot); }

static inline int64_t id_at(const char *at, size_t id_bytes) {
    return (int64_t)(id_bytes == 4 ? half_word(at) : whole_word(at));
}

/* Finds the rows, and counts each list's ids. False if a row does not lie within its chunk. */
static bool find_rows(Batch *batch, const Py_buffer *chunks, Py_ssize_t chunk_count, const char *references) {
    size_t width = batch->end->start;
    const Slot *first_list = batch->parts;
    while (first_list < batch->end && first_list->shape != LIST) first_list++;
    for (int64_t row = 0; row < batch->rows; row++) {
        uint64_t reference = whole_word(references + 8 * row), chunk = reference >> START_BITS;
        size_t start = reference & ((1ull << START_BITS) - 1), stop = start + width;
        if (chunk >= (uint64_t)chunk_count || stop > (size_t)chunks[chunk].len) return false;
        const char *slots = batch->starts[row] = (const char *)chunks[chunk].buf + start;
        batch->lists[row] = slots + width;
    }
    for (int64_t row = 0; first_list < batch->end && row < batch->rows; row++) {
        for (size_t at = first_list->start; row + 8 < batch->rows && at < width + 64; at += 64)
            __builtin_prefetch(batch->starts[row + 8] + at);
        const Py_buffer *chunk = &chunks[whole_word(references + 8 * row) >> START_BITS];
        size_t stop = batch->lists[row] - (const char *)chunk->buf;
        for (const Slot *part = first_list; part < batch->end; part++) {
            if (part->shape != LIST) continue;
            uint32_t length = length_at(batch->starts[row] + part->start);
            batch->spans[(part - batch->parts) * SPAN_SIZE + COUNT] += length;
            stop += length * list_entry_bytes(part);
        }
        if (stop > (size_t)chunk->len) return false;
    }
    return true;
}

/* Returns where `count` more values begin, and moves `size` past them and their padding. */
static inline int64_t make_room(int64_t *size, int64_t count, int value_bytes) {
    int64_t start = *size, aligned = ALIGNMENT / value_bytes;
    *size += (count + aligned - 1) / aligned * aligned;
    return start;
}

/* Gives each part its place. The counts of ids are then 0 again, and rise as the ids are written. */
static bool make_arrays(Batch *batch, Buffer *integers, Buffer *floats) {
    int64_t integer_count = 0, float_count = 0, *span = batch->spans;
    for (const Slot *part = batch->parts; part < batch->end; part++, span += SPAN_SIZE) {
        bool has_ids = part->shape != SOME_NUMBERS;
        int64_t ids = part->shape == ONE_ID ? batch->rows : span[COUNT];
        span[COUNT] = has_ids ? 0 : batch->rows * (int64_t)(part->bytes / 4);
        span[OFFSETS] = make_room(&integer_count, has_ids ? batch->rows + 1 : 0, 8);
        span[VALUES] = make_room(&integer_count, ids, 8);
        span[STEPS] = make_room(&integer_count, part->has_steps ? ids : 0, 8);
        span[FLOATS] = make_room(&float_count, part->has_weights ? ids : span[COUNT], 4);
    }
    /* As for one more part, this tells where the last one's padding ends. */
    span[OFFSETS] = integer_count, span[FLOATS] = float_count;
    batch->integers = buffer_extend(integers, integer_count * 8);
    batch->floats = buffer_extend(floats, float_count * 4);
    return batch->integers && batch->floats;
}

/* Each `write_` function does one part of the rows from `first` up to `stop`. */

static void write_numbers(const Batch *batch, const Slot *part, const int64_t *span, int64_t first, int64_t stop) {
    size_t slot = part->start, size = part->bytes;
    char *to = (char *)(batch->floats + span[FLOATS]);
    const char **starts = batch->starts;
    if (size == 4) for (int64_t row = first; row < stop; row++) memcpy(to + 4 * row, starts[row] + slot, 4);
    else for (int64_t row = first; row < stop; row++) memcpy(to + size * row, starts[row] + slot, size);
}

static inline __attribute__((always_inline)) void write_ids(const Batch *batch, size_t slot, size_t id_bytes,
                                                            int64_t *span, int64_t first, int64_t stop) {
    int64_t *ends = batch->integers + span[OFFSETS] + 1, *values = batch->integers + span[VALUES];
    int64_t count = span[COUNT], none = id_bytes == 4 ? (int64_t)UINT32_MAX : -1;
    const char **starts = batch->starts;
    for (int64_t row = first; row < stop; row++) {
        int64_t id = values[count] = id_at(starts[row] + slot, id_bytes);
        ends[row] = count += id != none;
    }
    span[COUNT] = count;
}

static void write_lists(const Batch *batch, const Slot *part, int64_t *span, int64_t first, int64_t stop) {
    for (int64_t row = first; row < stop; row++) {
        const char *at = batch->lists[row];
        size_t length = length_at(batch->starts[row] + part->start);
        int64_t *values = batch->integers + span[VALUES] + span[COUNT];
        int64_t *steps = batch->integers + span[STEPS] + span[COUNT];
        if (part->id_bytes == 8) memcpy(values, at, 8 * length);
        else for (size_t i = 0; i < length; i++) values[i] = id_at(at + 4 * i, 4);
        at += length * part->id_bytes;
        if (part->has_weights) memcpy(batch->floats + span[FLOATS] + span[COUNT], at, 4 * length);
        if (part->stores_steps) for (size_t i = 0; i < length; i++) steps[i] = id_at(at + 4 * i, 4);
        else if (part->has_steps) for (size_t i = 0; i < length; i++) steps[i] = (int64_t)i;
        batch->lists[row] += length * list_entry_bytes(part);
        /* The row's next list is read only after this part of all the block's rows. */
        for (int ahead = 0; ahead < 256; ahead += 64) __builtin_prefetch(batch->lists[row] + ahead);
        batch->integers[span[OFFSETS] + row + 1] = span[COUNT] += (int64_t)length;
    }
}

/* Sets the first offset, and the padding, which users can see in the two buffers. */
static void write_zeros(const Batch *batch, const Slot *part, const int64_t *span) {
    bool has_ids = part->shape != SOME_NUMBERS;
    int64_t *integers = batch->integers, floats = span[FLOATS] + (!has_ids || part->has_weights) * span[COUNT];
    memset(batch->floats + floats, 0, 4 * (span[SPAN_SIZE + FLOATS] - floats));
    if (!has_ids) return;
    integers[span[OFFSETS]] = 0;
    int64_t ends[] = {span[OFFSETS] + batch->rows + 1, span[VALUES] + span[COUNT],
                      span[STEPS] + part->has_steps * span[COUNT]};
    int64_t following[] = {span[VALUES], span[STEPS], span[SPAN_SIZE + OFFSETS]};
    for (int i = 0; i < 3; i++) memset(integers + ends[i], 0, 8 * (following[i] - ends[i]));
}

static void write_rows(const Batch *batch) {
    for (int64_t first = 0; first < batch->rows; first += BLOCK_ROWS) {
        int64_t stop = first + block_size(first, batch->rows), *span = batch->spans;
        /* Shuffled rows lie all over the window, so the next block's are fetched meanwhile. */
        for (int64_t row = stop; row < stop + BLOCK_ROWS && row < batch->rows; row++)
            for (size_t at = 0; at < batch->end->start && at < 1024; at += 64) __builtin_prefetch(batch->starts[row] + at);
        for (const Slot *part = batch->parts; part < batch->end; part++, span += SPAN_SIZE) {
            if (part->shape == SOME_NUMBERS) write_numbers(batch, part, span, first, stop);
            else if (part->shape == LIST) write_lists(batch, part, span, first, stop);
            else if (part->id_bytes == 4) write_ids(batch, part->start, 4, span, first, stop);
            else write_ids(batch, part->start, 8, span, first, stop);
        }
    }
    for (const Slot *part = batch->parts; part < batch->end; part++)
        write_zeros(batch, part, batch->spans + (part - batch->parts) * SPAN_SIZE);
}

PyObject *core_lay_out(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *given_chunks, *result = NULL;
    Text slots;
    Py_buffer references;
    if (!PyArg_ParseTuple(args, "y#O!y*", &slots.at, &slots.size, &PyTuple_Type, &given_chunks, &references))
        return NULL;
    Py_ssize_t count = slots.size / (Py_ssize_t)sizeof(Slot) - 1, chunk_count = PyTuple_Size(given_chunks), opened = 0;
    Buffer integers = {0}, floats = {0}, spans = {0};
    Slot *parts = count >= 0 ? malloc(slots.size) : NULL;
    if (parts) memcpy(parts, slots.at, slots.size);
    Py_buffer *chunks = calloc(chunk_count + 1, sizeof(Py_buffer));
    Batch batch = {.parts = parts, .rows = references.len / 8, .starts = malloc(2 * references.len + 1),
                   .spans = buffer_zeros(&spans, (count + 1) * SPAN_SIZE * 8)};
    bool ok = (parts && chunks && batch.starts && batch.spans) || PyErr_NoMemory();
    while (ok && opened < chunk_count)
        opened += ok = !PyObject_GetBuffer(PyTuple_GetItem(given_chunks, opened), &chunks[opened], PyBUF_SIMPLE);
    if (ok) {
        bool are_found;
        batch.end = parts + count, batch.lists = batch.starts + batch.rows;
        Py_BEGIN_ALLOW_THREADS
        are_found = find_rows(&batch, chunks, chunk_count, references.buf);
        if ((ok = are_found && make_arrays(&batch, &integers, &floats))) write_rows(&batch);
        Py_END_ALLOW_THREADS
        spans.size -= SPAN_SIZE * 8;
        if (!are_found) PyErr_SetString(PyExc_ValueError, "An encoded row does not lie within its chunk.");
        else if (!ok) PyErr_NoMemory();
        else result = Py_BuildValue("NNN", buffer_to_python(&integers), buffer_to_python(&floats), buffer_to_python(&spans));
    }
    while (opened) PyBuffer_Release(&chunks[--opened]);
    PyBuffer_Release(&references);
    buffer_free(&integers);
    buffer_free(&floats);
    buffer_free(&spans);
    free(batch.starts);
    free(chunks);
    free(parts);
    return result;
}

/* Where more integers are written, and how many still fit there. */
typedef struct {
    unsigned long long address;
    Py_ssize_t room;
} Joined;

typedef enum { COPIES, DIFFERENCES, ONES } Joining;

/* Appends what `count` of `integers` from `start` give. The differences are those to their successors. */
static bool append_range(const Py_buffer *integers, Py_ssize_t start, Py_ssize_t count, Joining joining, Joined *to) {
    Py_ssize_t available = integers->len / 8 - (joining == DIFFERENCES);
    if (start < 0 || count < 0 || count > to->room || start > available - count) return false;
    if (!count) return true;
    const char *from = (const char *)integers->buf + 8 * start;
    uint64_t *at = (uint64_t *)(uintptr_t)to->address;
    if (joining == COPIES) memcpy(at, from, 8 * count);
    else if (joining == ONES) for (Py_ssize_t i = 0; i < count; i++) at[i] = 1;
    else for (Py_ssize_t i = 0; i < count; i++) at[i] = whole_word(from + 8 * i + 8) - whole_word(from + 8 * i);
    to->address += 8 * count, to->room -= count;
    return true;
}

/* -1, with an exception, if the list has no such integer. */
static Py_ssize_t integer_in(PyObject *list, Py_ssize_t place) {
    PyObject *item = PyErr_Occurred() ? NULL : PyList_GetItem(list, place);
    return item ? PyLong_AsSsize_t(item) : -1;
}

/* It takes less time than getting the GIL back would, so it keeps it. */
PyObject *core_join_ids(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *spans, *row_counts;
    Py_buffer integers;
    Text are_single;
    Joined ids, lengths;
    if (!PyArg_ParseTuple(args, "y*O!O!y#(Kn)(Kn)", &integers, &PyList_Type, &spans, &PyList_Type, &row_counts,
                          &are_single.at, &are_single.size, &ids.address, &ids.room, &lengths.address, &lengths.room))
        return NULL;
    bool fits = are_single.size == PyList_Size(spans);
    for (Py_ssize_t i = 0; fits && i < are_single.size; i++) {
        PyObject *span = PyList_GetItem(spans, i);
        Py_ssize_t count = integer_in(span, COUNT), rows = integer_in(row_counts, i);
        Joining joining = are_single.at[i] && count == rows ? ONES : DIFFERENCES;
        fits = append_range(&integers, integer_in(span, VALUES), count, COPIES, &ids) &&
               append_range(&integers, integer_in(span, OFFSETS), rows, joining, &lengths);
    }
    PyBuffer_Release(&integers);
    if (fits && !ids.room && !lengths.room) return Py_NewRef(Py_None);
    if (!PyErr_Occurred()) PyErr_SetString(PyExc_ValueError, "The spans of the ids do not match the buffers.");
    return NULL;
}
