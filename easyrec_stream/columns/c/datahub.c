/* The records of DataHub's protobuf replies; protos/datahub.proto has the messages.
 * The protobuf library would make Python objects of every record and value. */
#include "core.h"

enum { VARINT, FIXED64, DELIMITED, GROUP, END_GROUP, FIXED32 };
enum { START_SEQUENCE = 3, RECORDS = 4, MAX_DEPTH = 64 };

#define TAG(number, kind) ((uint64_t)(number) << 3 | (kind))

/* One field of a message. */
typedef struct {
    uint64_t tag, number;
    Text text;
} Item;

static inline bool take_varint(Text *rest, uint64_t *value) {
    *value = 0;
    for (int shift = 0; shift < 70 && rest->size; shift += 7) {
        uint8_t byte = (uint8_t)*rest->at++;
        rest->size--;
        *value |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80) return true;
    }
    return false;
}

static inline bool take_bytes(Text *rest, uint64_t size, Text *text) {
    if (size > (uint64_t)rest->size) return false;
    *text = (Text){rest->at, (Py_ssize_t)size};
    *rest = (Text){rest->at + size, rest->size - text->size};
    return true;
}

static inline bool take_flat(Text *rest, Item *item) {
    *item = (Item){0};
    if (!take_varint(rest, &item->tag) || item->tag < TAG(1, 0) || item->tag > UINT32_MAX) return false;
    switch (item->tag & 7) {
    case VARINT: return take_varint(rest, &item->number);
    case DELIMITED: return take_varint(rest, &item->number) && take_bytes(rest, item->number, &item->text);
    case FIXED64: return take_bytes(rest, 8, &item->text);
    case FIXED32: return take_bytes(rest, 4, &item->text);
    default: return (item->tag & 7) <= END_GROUP;
    }
}

static bool skip_group(Text *rest, uint64_t tag, int depth) {
    for (Item item; depth < MAX_DEPTH && take_flat(rest, &item);) {
        if ((item.tag & 7) == END_GROUP) return item.tag == tag + 1;
        if ((item.tag & 7) == GROUP && !skip_group(rest, item.tag, depth + 1)) break;
    }
    return false;
}

/* Cuts the next field off a message. False if it is malformed. */
static inline bool take_item(Text *rest, Item *item) {
    return take_flat(rest, item) && (item->tag & 7) != END_GROUP &&
           ((item->tag & 7) != GROUP || skip_group(rest, item->tag, 0));
}

/* Replies. */

/* Where a record's data lies in its reply. */
typedef struct {
    int64_t start, end;
} Span;

typedef struct {
    /* A record's field numbers, which differ between the protocols. */
    int sequence_field, time_field, data_field;
    const char *start;
    /* The reply's own fields; and for each record an int64, an int64, a bool and a Span. */
    Buffer head, sequences, times, numbered, spans;
} Reply;

static bool read_record(Text rest, Reply *reply) {
    int64_t sequence = 0, time = 0;
    bool numbered = false;
    Text data = {0};
    for (Item item; rest.size;) {
        if (!take_item(&rest, &item)) return false;
        if (item.tag == TAG(reply->sequence_field, VARINT)) sequence = (int64_t)item.number, numbered = true;
        if (item.tag == TAG(reply->time_field, VARINT)) time = (int64_t)item.number;
        if (item.tag != TAG(reply->data_field, DELIMITED)) continue;
        /* Protobuf would merge the two, but no service writes that: it is more likely damage. */
        if (data.at) return false;
        data = item.text;
    }
    PUSH(&reply->sequences, int64_t, sequence);
    PUSH(&reply->times, int64_t, time);
    PUSH(&reply->numbered, bool, numbered);
    int64_t start = data.at ? data.at - reply->start : 0;
    buffer_append(&reply->spans, &(Span){start, start + data.size}, sizeof(Span));
    return true;
}

static bool read_reply(Text rest, Reply *reply) {
    uint64_t first = 0;
    for (Item item; rest.size;) {
        const char *start = rest.at;
        if (!take_item(&rest, &item)) return false;
        if (item.tag == TAG(START_SEQUENCE, VARINT)) first = item.number;
        if (item.tag != TAG(RECORDS, DELIMITED)) buffer_append(&reply->head, start, rest.at - start);
        else if (!read_record(item.text, reply)) return false;
    }
    for (size_t i = 0; i < reply->numbered.size && !reply->sequences.failed; i++)
        if (!reply->numbered.data[i]) ((uint64_t *)reply->sequences.data)[i] = first + i;
    return true;
}

PyObject *core_read_reply(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *result = NULL;
    Text payload;
    Reply reply = {0};
    if (!PyArg_ParseTuple(args, "y#iii", &payload.at, &payload.size, &reply.sequence_field, &reply.time_field,
                          &reply.data_field))
        return NULL;
    reply.start = payload.at;
    /* Keep the GIL: this takes less time than getting it back would. */
    if (!read_reply(payload, &reply))
        PyErr_SetString(PyExc_ValueError, "it is not valid protobuf");
    else if (reply.numbered.failed)
        PyErr_NoMemory();
    else
        result = Py_BuildValue("NNNN", buffer_to_python(&reply.head), buffer_to_python(&reply.spans),
                               buffer_to_python(&reply.sequences), buffer_to_python(&reply.times));
    Buffer *buffers[] = {&reply.head, &reply.sequences, &reply.times, &reply.numbered, &reply.spans};
    for (size_t i = 0; i < sizeof buffers / sizeof *buffers; i++) buffer_free(buffers[i]);
    return result;
}

/* A record's values. */

/* Stores the first `wanted` values at every BLOCK_ROWS, and returns how many there are, or -1. */
static Py_ssize_t read_values(Text rest, Text *values, Py_ssize_t wanted) {
    Py_ssize_t count = 0;
    for (Item field, part; rest.size;) {
        Text value = {0};
        if (!take_item(&rest, &field)) return -1;
        if (field.tag != TAG(1, DELIMITED)) continue;
        while (field.text.size) {
            if (!take_item(&field.text, &part)) return -1;
            if (part.tag == TAG(1, DELIMITED)) value = part.text;
        }
        if (count < wanted) values[count * BLOCK_ROWS] = value;
        count++;
    }
    return count;
}

static bool read_fields(const Text *records, int64_t rows, const int32_t *places, Py_ssize_t count,
                        Builder *builders, Buffer *malformed) {
    Py_ssize_t wanted = 0;
    size_t bytes = 0;
    bool ok = true;
    for (int64_t row = 0; row < rows; row++) bytes += records[row].size;
    for (Py_ssize_t i = 0; i < count; i++) {
        if (places[i] >= wanted) wanted = (Py_ssize_t)places[i] + 1;
        ok &= builder_open(&builders[i], BINARY, rows);
    }
    Text *values = malloc(wanted * BLOCK_ROWS * sizeof(Text) + 1);
    ok &= values != NULL;
    for (int64_t first = 0; ok && first < rows; first += BLOCK_ROWS) {
        int size = rows - first < BLOCK_ROWS ? (int)(rows - first) : BLOCK_ROWS;
        for (int i = 0; i < size; i++) {
            /* The records lie too far apart for the processor to fetch their beginnings ahead. */
            if (first + i + BLOCK_ROWS < rows) __builtin_prefetch(records[first + i + BLOCK_ROWS].at);
            Py_ssize_t found = read_values(records[first + i], values + i, wanted);
            if (found < 0) PUSH(malformed, int64_t, first + i);
            for (found = found < 0 ? 0 : found; found < wanted; found++) values[found * BLOCK_ROWS + i] = (Text){0};
        }
        for (Py_ssize_t column = 0; column < count; column++) {
            const Text *texts = values + (Py_ssize_t)places[column] * BLOCK_ROWS;
            for (int i = 0; i < size; i++) ok &= texts[i].at || builder_set_null(&builders[column], first + i);
            ok = ok && builder_append(&builders[column], first, texts, size, bytes);
        }
    }
    free(values);
    return ok;
}

/* Adds a Text for each record of a piece, which is a reply and the spans of some of its records. */
static bool add_records(PyObject *piece, Buffer *records) {
    Text reply, spans;
    if (!PyArg_ParseTuple(piece, "y#y#", &reply.at, &reply.size, &spans.at, &spans.size)) return false;
    for (size_t i = 0; i < spans.size / sizeof(Span); i++) {
        Span span;
        memcpy(&span, spans.at + i * sizeof span, sizeof span);
        if (span.start < 0 || span.end < span.start || span.end > reply.size) {
            PyErr_SetString(PyExc_ValueError, "A record lies outside its reply.");
            return false;
        }
        buffer_append(records, &(Text){reply.at + span.start, span.end - span.start}, sizeof(Text));
    }
    return !records->failed || PyErr_NoMemory();
}

PyObject *core_read_fields(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *given, *given_places, *schema, *columns, *result = NULL;
    if (!PyArg_ParseTuple(args, "O!O!O", &PyTuple_Type, &given, &PyTuple_Type, &given_places, &schema)) return NULL;
    Py_ssize_t count = PyTuple_Size(given_places);
    int32_t *places = malloc(count * sizeof(int32_t) + 1);
    Builder *builders = calloc(count + 1, sizeof(Builder));
    Buffer records = {0}, malformed = {0};
    bool ok = (places && builders) || PyErr_NoMemory();
    for (Py_ssize_t i = 0; ok && i < PyTuple_Size(given); i++) ok = add_records(PyTuple_GetItem(given, i), &records);
    Py_ssize_t rows = records.size / sizeof(Text);
    for (Py_ssize_t i = 0; ok && i < count; i++) {
        long place = PyLong_AsLong(PyTuple_GetItem(given_places, i));
        if (!(ok = place >= 0 && place < 1 << 20)) PyErr_SetString(PyExc_ValueError, "A place is out of range.");
        places[i] = (int32_t)place;
    }
    if (ok) {
        Py_BEGIN_ALLOW_THREADS
        ok = read_fields((const Text *)records.data, rows, places, count, builders, &malformed);
        Py_END_ALLOW_THREADS
        if (!ok) PyErr_NoMemory();
    }
    if (ok && (columns = builders_to_python(builders, count, rows, schema)))
        result = Py_BuildValue("NN", columns, buffer_to_python(&malformed));
    builders_free(builders, count);
    free(builders);
    free(places);
    buffer_free(&records);
    buffer_free(&malformed);
    return result;
}
