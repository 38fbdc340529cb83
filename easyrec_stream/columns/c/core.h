/* What the files of the compiled core share.
 *
 * Each entry point takes its arguments apart, releases the GIL, works on plain memory, and takes
 * the GIL again to build its result. All bytes that it reads may be hostile.
 */
#ifndef CORE_H
#define CORE_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#if defined(__BYTE_ORDER__) && __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "The core reads words in little-endian order."
#endif

/* TensorFlow aborts on a tensor with a smaller alignment. */
#define ALIGNMENT 64

/* Bytes that something else owns. */
typedef struct {
    const char *at;
    Py_ssize_t size;
} Text;

static inline bool same_text(Text a, Text b) {
    return a.size == b.size && (!a.size || !memcmp(a.at, b.at, a.size));
}

#define ONE_IN_EACH_BYTE 0x0101010101010101ull
#define HIGH_BITS 0x8080808080808080ull

static inline uint64_t whole_word(const char *at) {
    uint64_t value;
    memcpy(&value, at, sizeof value);
    return value;
}

static inline uint64_t half_word(const char *at) {
    uint32_t value;
    memcpy(&value, at, sizeof value);
    return value;
}

/* Without a processor's own instruction, the compiler would call a function for this. */
static inline int count_bits(uint64_t bits) {
    bits -= bits >> 1 & 0x5555555555555555;
    bits = (bits & 0x3333333333333333) + (bits >> 2 & 0x3333333333333333);
    return (int)(((bits + (bits >> 4)) & 0x0f0f0f0f0f0f0f0f) * ONE_IN_EACH_BYTE >> 56);
}

/* `value % divisor` without a division, which on some processors takes longer than a hash.
 * `reciprocal` is the most times that the divisor fits into 64 bits. */
static inline int64_t remainder_of(uint64_t value, uint64_t divisor, uint64_t reciprocal) {
    uint64_t rest = value - divisor * (uint64_t)((__uint128_t)value * reciprocal >> 64);
    /* The quotient is often one too low, at random, so a branch here would be mispredicted. */
    return (int64_t)(rest - (divisor & -(uint64_t)(rest >= divisor)));
}

/* buffer.c: aligned memory that grows. All zeros is an empty buffer.
 *
 * Once memory runs out `failed` stays set and writes are dropped, so loops need not check. */
typedef struct {
    char *data;
    size_t size, capacity;
    /* How far `data` lies into its allocation. */
    uint8_t shift;
    bool failed;
} Buffer;

bool buffer_grow(Buffer *buffer, size_t extra);
void buffer_free(Buffer *buffer);
/* Frees the unused capacity. */
void buffer_trim(Buffer *buffer);
/* Adds zeros up to the next multiple of ALIGNMENT. */
void buffer_align(Buffer *buffer);
/* Moves the memory into an object with the buffer protocol. Needs the GIL. */
PyObject *buffer_to_python(Buffer *buffer);
int buffer_init_type(void);

/* The start of the allocation, to pass to free(). */
static inline char *buffer_allocation(const Buffer *buffer) {
    return buffer->data ? buffer->data - buffer->shift : NULL;
}

/* Makes room for `extra` more bytes. If it succeeds, `data` is not NULL. */
static inline bool buffer_reserve(Buffer *buffer, size_t extra) {
    return buffer->capacity - buffer->size > extra || buffer_grow(buffer, extra);
}

/* The next `size` bytes, not initialised; or NULL. */
static inline void *buffer_extend(Buffer *buffer, size_t size) {
    if (!buffer_reserve(buffer, size)) return NULL;
    buffer->size += size;
    return buffer->data + buffer->size - size;
}

static inline void buffer_append(Buffer *buffer, const void *bytes, size_t size) {
    void *end = size ? buffer_extend(buffer, size) : NULL;
    if (end) memcpy(end, bytes, size);
}

static inline void *buffer_zeros(Buffer *buffer, size_t size) {
    void *end = buffer_extend(buffer, size);
    return end ? memset(end, 0, size) : NULL;
}

/* Flags are a byte for each of `rows`, and stay empty until one is set. */
static inline void buffer_flag(Buffer *flags, int64_t row, int64_t rows) {
    if (flags->size || buffer_zeros(flags, rows)) flags->data[row] = true;
}

/* Moves them into the dict, if any is set. Needs the GIL. */
bool flags_to_python(Buffer *flags, PyObject *dict, Py_ssize_t key);

#define PUSH(buffer, type, value) buffer_append(buffer, &(type){value}, sizeof(type))

/* arrow.c: columns, exchanged with pyarrow through the Arrow C data interface. */
enum { STRING = 'u', BINARY = 'z', INT32 = 'i', INT64 = 'l', FLOAT = 'f', DOUBLE = 'g', BOOL = 'b' };

typedef struct {
    char type;
    /* The place of row 0 in the buffers. */
    int64_t first;
    /* A bit a row, or NULL if there are no nulls. */
    const uint8_t *valid;
    /* The values; for text, where each starts in `bytes`. */
    const void *values;
    const char *bytes;
    /* If set, these are the rows' texts instead. They point into the bytes that were read. */
    const Text *texts;
    /* If set, the text is a dictionary of `entries` values, and each row has an index into it. */
    const int32_t *indices;
    int64_t entries;
    /* As `valid` and `first`, for those values. */
    const uint8_t *valid_entries;
    int64_t first_entry;
} Column;

typedef struct {
    int64_t rows;
    Py_ssize_t width;
    Column *columns;
    PyObject *capsules;
} Table;

/* Borrows a record batch's columns, or an array as one column, until `table_close`. Only a caller
 * that reads `Column.indices` may take dictionaries. */
bool table_open(Table *table, PyObject *batch, bool takes_dictionaries);
void table_close(Table *table);

static inline bool bit_at(const void *bits, int64_t place) {
    return ((const uint8_t *)bits)[place >> 3] >> (place & 7) & 1;
}

/* For a dictionary, the row's index must be known to lie within it. */
static inline Text text_at(const Column *column, int64_t row) {
    if (column->texts) return column->texts[row];
    row += column->first;
    const int32_t *start = (const int32_t *)column->values + (column->indices ? column->indices[row] : row);
    return (Text){column->bytes + start[0], start[1] - start[0]};
}

static inline bool is_null(const Column *column, int64_t row) {
    return column->valid && !bit_at(column->valid, column->first + row);
}

static inline bool is_text(char type) { return type == STRING || type == BINARY; }

/* The bytes of the first `rows` values, one after another. */
static inline Text all_text(const Column *column, int64_t rows) {
    if (!rows) return (Text){"", 0};
    const int32_t *start = (const int32_t *)column->values + column->first;
    return (Text){column->bytes + start[0], start[rows] - start[0]};
}

/* For any type of number but INT64, which a double cannot hold. */
static inline double number_at(const Column *column, int64_t row) {
    row += column->first;
    switch (column->type) {
    case FLOAT: return ((const float *)column->values)[row];
    case DOUBLE: return ((const double *)column->values)[row];
    case INT32: return ((const int32_t *)column->values)[row];
    default: return bit_at(column->values, row);
    }
}

static inline int64_t integer_at(const Column *column, int64_t row) {
    row += column->first;
    if (column->type == INT64) return ((const int64_t *)column->values)[row];
    return column->type == INT32 ? ((const int32_t *)column->values)[row] : bit_at(column->values, row);
}

/* builder.c: a new column, whose number of rows is known. Text is appended; the rest is set. */
typedef struct {
    char type;
    int64_t rows, nulls;
    /* As in `Column`. */
    Buffer valid, values, bytes;
} Builder;

/* Rows are worked on this many at a time, so that their bytes stay in the cache for each column.
 * A 64-bit word has a bit for each. */
#define BLOCK_ROWS 64

static inline int block_size(int64_t first, int64_t rows) {
    return rows - first < BLOCK_ROWS ? (int)(rows - first) : BLOCK_ROWS;
}

/* Each returns false if memory ran out. Call the last two for rows in increasing order. */
bool builder_open(Builder *builder, char type, int64_t rows);
bool builder_set_null(Builder *builder, int64_t row);
/* `most` bounds the bytes that the column is expected to take in the end. */
bool builder_append(Builder *builder, int64_t row, const Text *texts, int count, size_t most);
void builders_free(Builder *builders, Py_ssize_t count);

static inline void set_bit(void *bits, int64_t place, bool value) {
    ((uint8_t *)bits)[place >> 3] |= (uint8_t)(value << (place & 7));
}

/* Moves the columns into a pyarrow.RecordBatch. `schema` must have their types. Needs the GIL. */
PyObject *builders_to_python(Builder *builders, Py_ssize_t count, int64_t rows, PyObject *schema);

/* text.c: UTF-8. */
bool is_ascii(Text text);
bool is_utf8(Text text);
/* Without the characters at either end that Unicode calls spaces. */
Text strip_spaces(Text text);

/* cells.c: takes a delimited row apart. These follow columns/delimited.py. */
enum { DOUBLED, BACKSLASH, NO_QUOTING };
enum { NOT_UTF8 = -1, BAD_QUOTES = -2 };

typedef struct {
    Text separator;
    int quoting;
    /* Spaces before a cell are dropped. */
    int spaced;
    /* A row has its line end, and no other outside quotes. */
    int lines;
    /* A carriage return at its end is a line end too. */
    int is_message;
    /* If above 0, the rows are a file's records. One with another number of cells has none. */
    Py_ssize_t width;
    Text *nulls;
    Py_ssize_t null_count;
} CellFormat;

/* Stores the first `wanted` cells at every `stride`, and returns how many there are, or BAD_QUOTES.
 * NULL and absent cells are empty. `*spare` has room for the row, and is moved on. */
int32_t split_row(const CellFormat *format, Text row, Text *cells, Py_ssize_t wanted, int stride,
                  char **spare);

/* numbers.c: plain decimal spellings only, whatever the locale. Each returns false for other text. */
bool parse_int64(Text text, int64_t *value);
bool parse_float(Text text, float *value);
bool parse_double(Text text, double *value);
/* These also take what people and other programs write: `true`, `nan`, or `1.0` for an integer. */
bool read_int64(Text text, int64_t *value);
bool read_float(Text text, float *value);
bool read_double(Text text, double *value);

/* Holds the largest double with 99 decimals. */
typedef struct {
    char bytes[448];
} Digits;

Text format_int64(int64_t value, Digits *digits);
Text format_double(double value, int decimals, Digits *digits);

/* id_forms.c: how the ids of one field are written. */
typedef struct {
    /* The characters at which features split the text. Empty for a single id. */
    Text separators;
    int checks_spaces, checks_quotes;
    /* A byte for each row, once an id may be ambiguous. */
    Buffer forms;
    /* A bit for each whole number from 0 to 63 that some cell holds, without a leading zero. */
    uint64_t small_numbers;
} IdForms;

/* For text that is not empty, in one of the field's `rows`. */
void note_id_form(IdForms *ids, Text text, int64_t row, int64_t rows);

/* The entry points; _core.pyi describes them. */
PyObject *core_draw(PyObject *module, PyObject *args);
PyObject *core_gather_text(PyObject *module, PyObject *args);
PyObject *core_bitmap_text(PyObject *module, PyObject *args);
PyObject *core_mark_rows(PyObject *module, PyObject *args);
PyObject *core_check(PyObject *module, PyObject *args);
PyObject *core_decode(PyObject *module, PyObject *args);
PyObject *core_gather(PyObject *module, PyObject *args);
PyObject *core_slots(PyObject *module, PyObject *args);
PyObject *core_lay_out(PyObject *module, PyObject *args);
PyObject *core_join_ids(PyObject *module, PyObject *args);
PyObject *core_find_lines(PyObject *module, PyObject *args);
PyObject *core_longest_value(PyObject *module, PyObject *args);
PyObject *core_read_fields(PyObject *module, PyObject *args);
PyObject *core_read_reply(PyObject *module, PyObject *args);
PyObject *core_encode_rows(PyObject *module, PyObject *args);
PyObject *core_find_keys(PyObject *module, PyObject *args);
PyObject *core_link_rows(PyObject *module, PyObject *args);
PyObject *core_open_map(PyObject *module, PyObject *args);
PyObject *core_remove_rows(PyObject *module, PyObject *args);
PyObject *core_observe_keys(PyObject *module, PyObject *args);
PyObject *core_merge_gradients(PyObject *module, PyObject *args);
PyObject *core_pool_rows(PyObject *module, PyObject *args);
PyObject *core_update_rows(PyObject *module, PyObject *args);
PyObject *core_use_huge_pages(PyObject *module, PyObject *args);

#endif
