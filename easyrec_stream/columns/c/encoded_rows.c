/* Makes encoded rows, which parts.h describes, from columns or from the cells of raw rows. */
#include "parts.h"
#include "split.h"

static inline void put_id(char *to, size_t id_bytes, int64_t id) {
    if (id_bytes == 4) memcpy(to, &(uint32_t){(uint32_t)id}, 4);
    else memcpy(to, &id, 8);
}

/* The commonest parts cannot be malformed, and get loops of their own. */

static inline __attribute__((always_inline)) void hash_ids(const Part *part, size_t id_bytes, int count,
                                                           char *slot, size_t stride) {
    const Part copy = *part;
    const Column column = *part->inputs->column;
    uint64_t hashes[BLOCK_ROWS];
    /* In one loop, each id's chain of multiplications would be too long for several to overlap. */
    for (int row = 0; row < count; row++) hashes[row] = fingerprint(text_at(&column, row));
    for (int row = 0; row < count; row++, slot += stride)
        put_id(slot, id_bytes, bucket_of(&copy, hashes[row]) | -(int64_t)!text_at(&column, row).size);
}

static inline int64_t hashed_id(const Part *part, Text text) {
    return text.size ? bucket_of(part, fingerprint(text)) : -1;
}

/* Hashes each entry of a dictionary once, into `ids`, and then copies by index. False if memory runs out. */
static bool copy_entry_ids(const Part *part, Buffer *ids, int count, char *slot, size_t stride) {
    const Column column = *part->inputs->column, entries = {.values = column.values, .bytes = column.bytes};
    if (!ids->data) {
        if (!buffer_extend(ids, column.entries * sizeof(int64_t))) return false;
        for (int64_t i = 0; i < column.entries; i++) ((int64_t *)ids->data)[i] = hashed_id(part, text_at(&entries, i));
    }
    const int64_t *known = (const int64_t *)ids->data;
    size_t id_bytes = part->slot.id_bytes;
    for (int row = 0; row < count; row++, slot += stride) {
        int32_t index = column.indices[column.first + row];
        put_id(slot, id_bytes, index >= 0 ? known[index] : hashed_id(part, column.texts[row]));
    }
    return true;
}

static void scale_numbers(const Part *part, int count, char *slot, size_t stride) {
    const Column column = *part->inputs->column;
    float low = part->low, span = part->span, numbers[BLOCK_ROWS];
    if (column.type == FLOAT) memcpy(numbers, (const float *)column.values + column.first, count * sizeof(float));
    else for (int row = 0; row < count; row++) numbers[row] = (float)number_at(&column, row);
    for (int row = 0; row < count; row++) numbers[row] = (numbers[row] - low) / span;
    for (int row = 0; row < count; row++, slot += stride) memcpy(slot, &numbers[row], 4);
}

/* Tags or a sequence with a separator of one byte. Empty tags are skipped, and empty steps are not. */
static uint32_t hash_list(const Part *part, int row, Buffer *bytes) {
    const Part copy = *part;
    Text cell = text_at(part->inputs->column, row);
    int64_t count = 0, most = cell.size < copy.limit || copy.kind == TAGS ? cell.size + 1 : copy.limit;
    if (!buffer_reserve(bytes, most * copy.slot.id_bytes)) return 0;
    char *ids = bytes->data + bytes->size, separator = *part->inputs->separator.at;
    for (const char *at = cell.at, *end = at + cell.size; count < most; at++) {
        const char *start = at;
        at = find_byte(at, end, separator);
        put_id(ids + count * copy.slot.id_bytes, copy.slot.id_bytes, bucket_of(&copy, fingerprint((Text){start, at - start})));
        count += at > start || copy.kind == SEQUENCE;
        if (at == end) break;
    }
    bytes->size += count * copy.slot.id_bytes;
    return (uint32_t)count;
}

static bool reads_plain_text(const Part *part) {
    const Column *column = part->inputs->column;
    return part->id_source == HASH && is_text(column->type) && !column->valid;
}

static bool is_hashed_list(const Part *part) {
    return (part->kind == TAGS || part->kind == SEQUENCE) && part->input_count == 1 && !part->inner.size &&
           part->inputs->separator.size == 1 && reads_plain_text(part);
}

static bool is_scaled_number(const Part *part) {
    const Column *column = part->inputs->column;
    return part->kind == NUMBERS && part->slot.bytes == 4 && part->function == IDENTITY &&
           !is_text(column->type) && column->type != INT64 && !column->valid;
}

/* Any part. A malformed row is flagged, and is given no ids or numbers. */
static void encode_or_flag(RowEncoder *encoder, const Part *part, int64_t first, int row) {
    Output *out = &encoder->out;
    bool has_null = false;
    for (Py_ssize_t i = 0; i < part->input_count; i++) has_null |= is_null(part->inputs[i].column, row);
    if (!has_null && encode_row(part, row, out) && out->integers.size / 8 <= UINT32_MAX) return;
    buffer_flag(&encoder->malformed[part - encoder->parts], first + row, encoder->rows);
    out->integers.size = out->floats.size = out->steps.size = 0;
}

static void fill_slots(RowEncoder *encoder, const Part *part, int64_t first, int count, size_t stride) {
    char *slot = encoder->slots.data + part->slot.start;
    const Output *out = &encoder->out;
    if (part->kind == ID && reads_plain_text(part)) {
        Buffer *ids = &encoder->entry_ids[part - encoder->parts];
        if (part->inputs->column->indices && copy_entry_ids(part, ids, count, slot, stride)) return;
        if (part->slot.id_bytes == 4) hash_ids(part, 4, count, slot, stride);
        else hash_ids(part, 8, count, slot, stride);
        return;
    }
    if (is_scaled_number(part)) {
        scale_numbers(part, count, slot, stride);
        return;
    }
    for (int row = 0; row < count; row++, slot += stride) {
        encode_or_flag(encoder, part, first, row);
        if (part->slot.shape == ONE_ID) put_id(slot, part->slot.id_bytes, out->integers.size ? *(int64_t *)out->integers.data : -1);
        else if (out->floats.size == part->slot.bytes) memcpy(slot, out->floats.data, part->slot.bytes);
        else memset(slot, 0, part->slot.bytes);
    }
}

/* Returns the list's length. */
static uint32_t append_list(RowEncoder *encoder, const Part *part, int64_t first, int row) {
    if (is_hashed_list(part)) return hash_list(part, row, &encoder->bytes);
    encode_or_flag(encoder, part, first, row);
    const Output *out = &encoder->out;
    size_t count = out->integers.size / 8;
    char *to = buffer_extend(&encoder->bytes, count * list_entry_bytes(&part->slot));
    if (!to || !count || out->floats.failed || out->steps.failed) return 0;
    for (size_t i = 0; i < count; i++, to += part->slot.id_bytes)
        put_id(to, part->slot.id_bytes, ((int64_t *)out->integers.data)[i]);
    if (part->slot.has_weights) memcpy(to, out->floats.data, 4 * count);
    for (size_t i = 0; part->slot.stores_steps && i < count; i++) put_id(to + 4 * i, 4, ((int64_t *)out->steps.data)[i]);
    return (uint32_t)count;
}

bool encode_block(RowEncoder *encoder, int64_t first, int count) {
    const Part *end = encoder->parts + encoder->count, *first_list = end;
    Buffer *bytes = &encoder->bytes;
    size_t stride = end->slot.start;
    for (const Part *part = end; part > encoder->parts;) {
        if ((--part)->slot.shape == LIST) first_list = part;
        else if (part->input_count) fill_slots(encoder, part, first, count, stride);
    }
    int64_t *ends = (int64_t *)encoder->starts.data + first + 1;
    for (int row = 0; row < count; row++) {
        size_t start = bytes->size;
        buffer_append(bytes, encoder->slots.data + row * stride, stride);
        for (const Part *part = first_list; part < end; part++) {
            if (part->slot.shape != LIST) continue;
            uint32_t length = append_list(encoder, part, first, row);
            if (!bytes->failed) memcpy(bytes->data + start + part->slot.start, &length, 4);
        }
        ends[row] = (int64_t)bytes->size;
    }
    /* The first block tells how much the rest will take. */
    if (!first && first_list < end)
        buffer_reserve(bytes, (size_t)(1.1 * (double)bytes->size / count * (double)(encoder->rows - count)));
    const Output *out = &encoder->out;
    return !(bytes->failed || out->integers.failed || out->floats.failed || out->steps.failed || out->scratch.failed);
}

bool encoder_open(RowEncoder *encoder, PyObject *parts, const Column *columns, Py_ssize_t width, int64_t rows) {
    *encoder = (RowEncoder){.parts = read_parts(parts, columns, width), .count = PyTuple_Size(parts), .rows = rows};
    if (!encoder->parts) return false;
    size_t stride = encoder->parts[encoder->count].slot.start;
    encoder->malformed = calloc(encoder->count + 1, sizeof(Buffer));
    encoder->entry_ids = calloc(encoder->count + 1, sizeof(Buffer));
    return (encoder->malformed && encoder->entry_ids && rows <= INT32_MAX && buffer_zeros(&encoder->starts, (rows + 1) * 8) &&
            buffer_zeros(&encoder->slots, (rows < BLOCK_ROWS ? rows : BLOCK_ROWS) * stride) &&
            buffer_reserve(&encoder->bytes, rows * stride)) ||
           PyErr_NoMemory();
}

PyObject *encoder_result(RowEncoder *encoder) {
    PyObject *malformed = PyDict_New();
    for (Py_ssize_t i = 0; malformed && i < encoder->count; i++)
        if (!flags_to_python(&encoder->malformed[i], malformed, i)) Py_CLEAR(malformed);
    if (!malformed) return NULL;
    buffer_trim(&encoder->bytes);
    return Py_BuildValue("NNN", buffer_to_python(&encoder->starts), buffer_to_python(&encoder->bytes), malformed);
}

void encoder_close(RowEncoder *encoder) {
    for (Py_ssize_t i = 0; encoder->malformed && i < encoder->count; i++) buffer_free(&encoder->malformed[i]);
    for (Py_ssize_t i = 0; encoder->entry_ids && i < encoder->count; i++) buffer_free(&encoder->entry_ids[i]);
    free(encoder->malformed);
    free(encoder->entry_ids);
    free(encoder->parts);
    free_output(&encoder->out);
    buffer_free(&encoder->slots);
    buffer_free(&encoder->bytes);
    buffer_free(&encoder->starts);
}

PyObject *core_encode_rows(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *parts, *batch, *result = NULL;
    Table table;
    RowEncoder encoder;
    if (!PyArg_ParseTuple(args, "O!O", &PyTuple_Type, &parts, &batch) || !table_open(&table, batch, false))
        return NULL;
    if (encoder_open(&encoder, parts, table.columns, table.width, table.rows)) {
        bool ok = true;
        Py_BEGIN_ALLOW_THREADS
        for (int64_t first = 0; ok && first < table.rows; first += BLOCK_ROWS) {
            ok = encode_block(&encoder, first, block_size(first, table.rows));
            for (Py_ssize_t i = 0; i < table.width; i++) table.columns[i].first += BLOCK_ROWS;
        }
        Py_END_ALLOW_THREADS
        result = ok ? encoder_result(&encoder) : PyErr_NoMemory();
    }
    encoder_close(&encoder);
    table_close(&table);
    return result;
}
