/* Splits, converts and encodes raw rows in one pass, a block of rows at a time.
 *
 * Numbers become columns. Text becomes a column only if that is asked for; otherwise it is encoded
 * from where it was read. Nothing is rejected here: what is unusual is noted for rows/checks.py. */
#include "parts.h"
#include "split.h"

#include <math.h>

/* Which text stands for NULL. These follow `NullMarks` in columns/typed.py. */
enum { NO_MARKS, HIVE_MARK, ALL_MARKS };

typedef struct {
    /* Its values come from this column, or if that is NULL, from this cell of each row. */
    const Column *column;
    Py_ssize_t cell;
    /* Text, or a number's bytes. Without an address, missing values become null. */
    Text fallback;
    char type;
    int64_t rows;
    /* NULL for text that is not kept as a column. */
    Builder *out;
    /* A byte for each row, once there is such a row. An unfit value is also missing. */
    Buffer missing, unfit;
    /* Applies to text fields. In a number field, every mark means NULL. */
    int null_marks;
    int holds_ids;
    IdForms ids;
    /* All the bytes that its values come from. */
    Text source;
    bool checks_utf8;
    /* Its text in the current block, and the size of all its text so far. */
    Text texts[BLOCK_ROWS];
    size_t text_bytes;
    /* With a dictionary, the entry that each of those texts is, or -1 if it is a default. */
    int32_t indices[BLOCK_ROWS];
    bool failed;
} Field;

static void note_missing(Field *field, int64_t row, bool unfit) {
    buffer_flag(&field->missing, row, field->rows);
    field->indices[row % BLOCK_ROWS] = -1;
    if (unfit) buffer_flag(&field->unfit, row, field->rows);
    if (!field->fallback.at && field->out) field->failed |= !builder_set_null(field->out, row);
}

/* Hive, MaxCompute and MySQL write \N. The words are NULL only in numbers: NA is also a country. */
static inline bool is_null_mark(int marks, Text text) {
    static const Text words[] = {{"NULL", 4}, {"null", 4}, {"Null", 4}, {"None", 4},
                                 {"NA", 2},   {"N/A", 3},  {"<NA>", 4}, {"#N/A", 4}};
    if (marks == NO_MARKS) return false;
    for (size_t i = 0; marks == ALL_MARKS && i < sizeof words / sizeof *words; i++)
        if (same_text(text, words[i])) return true;
    return same_text(text, (Text){"\\N", 2});
}

/* True if one comparison shows that the text is 3 to 16 bytes of ASCII from the slash on. So it has
 * no space, quote, plus sign or point. It reads 16 bytes, which must lie within `source`. */
static inline bool is_plain(Text text, Text source) {
#ifdef __SSE2__
    if ((size_t)text.size - 3 > 13 || (uintptr_t)text.at - (uintptr_t)source.at > (size_t)source.size - 16)
        return false;
    int others = _mm_movemask_epi8(_mm_cmplt_epi8(_mm_loadu_si128((const __m128i *)text.at), _mm_set1_epi8('/')));
    return __builtin_ctz(others | 1 << 16) >= text.size;
#else
    return (void)text, (void)source, false;
#endif
}

/* The text, or the default if it is missing or invalid. */
static Text checked_text(Field *field, int64_t row, Text text) {
    bool unfit = field->checks_utf8 && text.size && !is_ascii(text) && !is_utf8(text);
    /* A request to an export has no NULL, so empty text must take the default here as it does there. */
    bool is_missing = text.size ? is_null_mark(field->null_marks, text)
                                : !text.at || !field->column || field->fallback.size;
    if (unfit || is_missing) {
        note_missing(field, row, unfit);
        text = field->fallback.at ? field->fallback : (Text){"", 0};
    }
    if (field->holds_ids && text.size) note_id_form(&field->ids, text, row, field->rows);
    return text;
}

static void put_texts(Field *field, int64_t row, const Text *given, int count) {
    Text *texts = field->texts, source = field->source;
    /* Plain text may still be a word for NULL, or a list in brackets. */
    bool takes_plain = source.size >= 16 && field->null_marks != ALL_MARKS && !field->ids.separators.size;
    size_t bytes = 0;
    for (int i = 0; i < count; i++) {
        Text text = given[i];
        if (__builtin_expect(!takes_plain || !is_plain(text, source), 0)) text = checked_text(field, row + i, text);
        texts[i] = text;
        bytes += text.size;
    }
    field->text_bytes += bytes;
    if (!field->out) return;
    size_t most = field->column && field->column->indices ? INT32_MAX : (size_t)field->source.size;
    field->failed |= !builder_append(field->out, row, texts, count, most);
}

/* Each `put_` function stores a number as the field's type, and says whether it fits. */

static inline bool put_integer(Builder *out, int64_t row, int64_t value) {
    switch (out->type) {
    case INT32: return (((int32_t *)out->values.data)[row] = (int32_t)value) == value;
    case INT64: ((int64_t *)out->values.data)[row] = value; return true;
    case FLOAT: ((float *)out->values.data)[row] = (float)value; return true;
    case DOUBLE: ((double *)out->values.data)[row] = (double)value; return true;
    default: set_bit(out->values.data, row, value == 1); return value == 0 || value == 1;
    }
}

static inline bool put_real(Builder *out, int64_t row, double value) {
    if (out->type == FLOAT) ((float *)out->values.data)[row] = (float)value;
    else if (out->type == DOUBLE) ((double *)out->values.data)[row] = value;
    else return value >= -0x1p63 && value < 0x1p63 && (double)(int64_t)value == value &&
                put_integer(out, row, (int64_t)value);
    return true;
}

static inline bool put_parsed(Builder *out, int64_t row, Text text) {
    int64_t integer;
    if (out->type == FLOAT) return read_float(text, (float *)out->values.data + row);
    if (out->type == DOUBLE) return read_double(text, (double *)out->values.data + row);
    return read_int64(text, &integer) && put_integer(out, row, integer);
}

static void put_default(Field *field, int64_t row, bool unfit) {
    Builder *out = field->out;
    const char *value = field->fallback.at ? field->fallback.at : "\0\0\0\0\0\0\0";
    size_t size = out->values.size / out->rows;
    if (out->type == BOOL) set_bit(out->values.data, row, *value);
    else memcpy(out->values.data + row * size, value, size);
    note_missing(field, row, unfit);
}

/* The fast path, for up to eight digits or seven and a point, which are parsed without a branch on
 * their number. It reads eight bytes, so it takes only text with that many before `source` ends.
 * The number is `*whole` divided by `*divisor`, which has its sign. */
static inline bool parse_short_number(Text text, Text source, int32_t *whole, float *divisor) {
    static const float powers[2][8] = {{1e7f, 1e6f, 1e5f, 1e4f, 1e3f, 1e2f, 1e1f, 1},
                                       {-1e7f, -1e6f, -1e5f, -1e4f, -1e3f, -1e2f, -1e1f, -1}};
    if ((uintptr_t)text.at - (uintptr_t)source.at > (size_t)source.size - 9) return false;
    bool is_negative = *text.at == '-';
    size_t size = (size_t)text.size - is_negative;
    if (size - 1 >= 8) return false;
    uint64_t digits = (whole_word(text.at + is_negative) ^ ONE_IN_EACH_BYTE * '0') << (64 - 8 * size);
    /* The lowest bit of each byte that is no digit. There may be one, if it is the point. */
    uint64_t point = (((digits + ONE_IN_EACH_BYTE * 0x76) | digits) & HIGH_BITS) >> 7;
    uint64_t has_point = point != 0, before = point - has_point;
    digits ^= point * ('.' ^ '0');
    if ((point & before) | (digits & point * 0xff) | (size == has_point)) return false;
    digits += (digits & before) * 0xff; /* This moves the digits before the point into its place. */
    digits = (digits * (10 << 8 | 1) >> 8) & 0x00ff00ff00ff00ff;
    digits = (digits * (100 << 16 | 1) >> 16) & 0x0000ffff0000ffff;
    *whole = (int32_t)(digits * (10000ull << 32 | 1) >> 32);
    *divisor = powers[is_negative][__builtin_ctzll(point | 1ull << 56) / 8];
    return true;
}

static void put_any_number(Field *field, int64_t row, Text text) {
    if (text.size && put_parsed(field->out, row, text)) return;
    Text bare = strip_spaces(text);
    if (bare.size && is_null_mark(ALL_MARKS, bare)) bare.size = 0;
    if (!bare.size || !put_parsed(field->out, row, bare)) put_default(field, row, bare.size);
}

static void put_numbers(Field *field, int64_t row, const Text *texts, int count) {
    Text source = field->source;
    int32_t wholes[BLOCK_ROWS] = {0};
    float divisors[BLOCK_ROWS] = {0};
    uint64_t others = 0;
    for (int i = 0; i < count; i++)
        if (source.size < 9 || !parse_short_number(texts[i], source, &wholes[i], &divisors[i])) others |= 1ull << i;
    Builder *out = field->out;
    if (out->type == FLOAT) {
        /* Seven digits and the power of ten are exact floats, so one division rounds correctly. */
        float *values = (float *)out->values.data + row;
        for (int i = 0; i < count; i++) values[i] = (float)wholes[i] / divisors[i];
    } else if (out->type == DOUBLE) {
        double *values = (double *)out->values.data + row;
        for (int i = 0; i < count; i++) values[i] = (double)wholes[i] / divisors[i];
    } else {
        for (int i = 0; i < count; i++)
            if (fabsf(divisors[i]) != 1 || !put_integer(out, row + i, divisors[i] < 0 ? -wholes[i] : wholes[i]))
                others |= 1ull << i;
    }
    for (; others; others &= others - 1) put_any_number(field, row + __builtin_ctzll(others), texts[__builtin_ctzll(others)]);
}

/* An index that is outside its dictionary gives text that no type accepts. */
static void read_texts(Field *field, int64_t first, int count) {
    const Column column = *field->column, entries = {.values = column.values, .bytes = column.bytes};
    Text *texts = field->texts;
    for (int i = 0; !column.indices && i < count; i++) texts[i] = text_at(&column, first + i);
    for (int i = 0; column.indices && i < count; i++) {
        int32_t index = column.indices[column.first + first + i];
        bool is_inside = index >= 0 && index < column.entries;
        field->indices[i] = is_inside ? index : -1;
        texts[i] = is_inside ? text_at(&entries, index) : (Text){"\xff", 1};
    }
    for (int i = 0; column.valid && i < count; i++)
        if (is_null(&column, first + i)) texts[i] = (Text){0};
}

static void convert_numbers(Field *field, int64_t rows) {
    const Column *column = field->column;
    bool real = column->type == FLOAT || column->type == DOUBLE;
    if (column->type == field->type && field->type != BOOL && !column->valid && rows) {
        size_t size = field->out->values.size;
        memcpy(field->out->values.data, (const char *)column->values + column->first * (size / rows), size);
        return;
    }
    if (column->type == DOUBLE && field->type == FLOAT && !column->valid) {
        const double *values = (const double *)column->values + column->first;
        for (int64_t row = 0; row < rows; row++) ((float *)field->out->values.data)[row] = (float)values[row];
        return;
    }
    for (int64_t row = 0; row < rows; row++) {
        bool null = is_null(column, row);
        if (null || !(real ? put_real(field->out, row, number_at(column, row))
                           : put_integer(field->out, row, integer_at(column, row))))
            put_default(field, row, !null);
    }
}

/* The largest magnitude in a column of numbers. NaN counts as infinite. */
static double largest(const Builder *out) {
    Column column = {.type = out->type, .values = out->values.data};
    double most = 0;
    if (out->type == FLOAT) {
        /* Without their sign, the bits of floats rise with their size, and those of NaN are highest. */
        int32_t bits = 0;
        for (const char *at = out->values.data; at < out->values.data + out->values.size; at += 4)
            if ((int32_t)(half_word(at) & INT32_MAX) > bits) bits = (int32_t)(half_word(at) & INT32_MAX);
        float size;
        memcpy(&size, &bits, sizeof size);
        return isnan(size) ? INFINITY : size;
    }
    for (int64_t row = 0; row < out->rows; row++) {
        double size = fabs(out->type == INT64 ? (double)integer_at(&column, row) : number_at(&column, row));
        if (!(size <= most)) most = isnan(size) ? INFINITY : size;
    }
    return most;
}

/* The cells of one row lie this far apart. With BLOCK_ROWS, they would compete for a few cache sets. */
#define CELL_STRIDE (BLOCK_ROWS + 4)

typedef struct {
    Table table;
    Field *fields;
    Py_ssize_t field_count;
    /* With delimited rows: their format, the current block's cells, and each row's number of cells. */
    CellFormat format;
    Py_ssize_t cell_count;
    Text *cells;
    Buffer unquoted, counts;
    /* The rows must be checked as a whole for invalid UTF-8. */
    bool may_be_invalid;
    /* If the rows are encoded, each field's values in the current block. */
    Column *block;
    RowEncoder encoder;
} Decoding;

static bool split_block(Decoding *work, int64_t first, int count) {
    const Column *column = work->table.columns;
    const CellFormat *format = &work->format;
    Text last = text_at(column, first + count - 1);
    size_t size = last.at + last.size - text_at(column, first).at;
    if (format->quoting != NO_QUOTING && !buffer_reserve(&work->unquoted, size)) return false;
    char *spare = work->unquoted.data;
    bool may_be_invalid = work->may_be_invalid && !is_ascii((Text){text_at(column, first).at, size});
    for (int i = 0; i < count; i++) {
        Text row = is_null(column, first + i) ? (Text){"", 0} : text_at(column, first + i);
        bool is_valid = !may_be_invalid || is_utf8(row);
        int32_t found =
            split_row(format, is_valid ? row : (Text){"", 0}, work->cells + i, work->cell_count, CELL_STRIDE, &spare);
        ((int32_t *)work->counts.data)[first + i] = is_valid ? found : NOT_UTF8;
    }
    return true;
}

static bool decode_block(Decoding *work, int64_t first, int count) {
    if (work->cells && !split_block(work, first, count)) return false;
    for (Py_ssize_t i = 0; i < work->field_count; i++) {
        Field *field = &work->fields[i];
        if (work->block) work->block[i].first = first;
        if (field->column && !is_text(field->column->type)) continue;
        const Text *texts = field->column ? field->texts : work->cells + field->cell * CELL_STRIDE;
        if (field->column) read_texts(field, first, count);
        (is_text(field->type) ? put_texts : put_numbers)(field, first, texts, count);
        if (field->failed) return false;
    }
    return !work->block || encode_block(&work->encoder, first, count);
}

static void prepare_field(Decoding *work, Field *field) {
    const Column *column = field->column ? field->column : work->table.columns;
    Column entries = {.values = column->values, .bytes = column->bytes};
    if (!is_text(column->type)) convert_numbers(field, field->rows);
    else field->source = column->indices ? all_text(&entries, column->entries) : all_text(column, field->rows);
    /* In a file, an invalid cell counts against its own field, and one that is not read is harmless. */
    if (field->column || work->format.width) field->checks_utf8 = field->type == STRING;
    else work->may_be_invalid |= field->type != BINARY;
}

/* False if memory runs out. */
static bool decode_rows(Decoding *work, double *largest_numbers) {
    int64_t rows = work->table.rows;
    Field *end = work->fields + work->field_count;
    for (Field *field = work->fields; field < end; field++) prepare_field(work, field);
    for (int64_t first = 0; first < rows; first += BLOCK_ROWS)
        if (!decode_block(work, first, block_size(first, rows))) return false;
    for (Field *field = work->fields; field < end; field++) {
        if (field->failed) return false;
        *largest_numbers++ = is_text(field->type) || field->type == BOOL ? INFINITY : largest(field->out);
    }
    return true;
}

static bool fail(const char *why) {
    PyErr_SetString(PyExc_ValueError, why);
    return false;
}

/* The texts stay in `given`, which is immutable. `*builders` is moved on if the field takes one. */
static bool read_field(PyObject *given, Decoding *work, bool has_cells, Field *field, Builder **builders) {
    const Table *table = &work->table;
    IdForms *ids = &field->ids;
    int type, is_cell, is_kept;
    if (!PyArg_ParseTuple(given, "Cnpz#ipz#pp", &type, &field->cell, &is_cell, &field->fallback.at,
                          &field->fallback.size, &field->null_marks, &is_kept, &ids->separators.at,
                          &ids->separators.size, &ids->checks_spaces, &ids->checks_quotes))
        return false;
    if (!type || type > 127 || !strchr("uzilfgb", type)) return fail("A field has an unknown type.");
    if (field->cell < 0 || (is_cell ? !has_cells || field->cell > 1 << 20 : field->cell >= table->width))
        return fail("A field has no source.");
    field->column = is_cell ? NULL : &table->columns[field->cell];
    field->type = (char)type, field->rows = table->rows, field->holds_ids = ids->separators.at != NULL;
    if (is_text(field->type) ? !is_cell && !is_text(field->column->type)
                             : !is_kept || (field->fallback.at && field->fallback.size != 8))
        return fail("A field's source or default does not suit its type.");
    if (is_cell && field->cell >= work->cell_count) work->cell_count = field->cell + 1;
    if (is_kept) field->out = (*builders)++;
    return !is_kept || builder_open(field->out, field->type, table->rows) || PyErr_NoMemory();
}

static bool read_format(PyObject *given, const Table *table, CellFormat *format) {
    PyObject *nulls;
    if (!PyArg_ParseTuple(given, "y#ippO!pn", &format->separator.at, &format->separator.size,
                          &format->quoting, &format->spaced, &format->lines, &PyTuple_Type, &nulls,
                          &format->is_message, &format->width))
        return false;
    if (!format->separator.size || !table->width || !is_text(table->columns->type) || table->columns->indices)
        return fail("Delimited rows need a separator, and text.");
    format->null_count = PyTuple_Size(nulls);
    if (!(format->nulls = malloc(format->null_count * sizeof(Text) + 1))) return PyErr_NoMemory();
    for (Py_ssize_t i = 0; i < format->null_count; i++)
        if (PyBytes_AsStringAndSize(PyTuple_GetItem(nulls, i), (char **)&format->nulls[i].at,
                                    &format->nulls[i].size))
            return false;
    return true;
}

static bool open_encoder(PyObject *parts, Decoding *work) {
    if (!PyTuple_Check(parts)) return fail("The parts must be a tuple.");
    if (!(work->block = calloc(work->field_count + 1, sizeof(Column)))) return PyErr_NoMemory();
    for (Py_ssize_t i = 0; i < work->field_count; i++) {
        const Field *field = &work->fields[i];
        const Column *given = field->column;
        if (given && given->indices && is_text(field->type) && given->entries < field->rows)
            work->block[i] = (Column){
                .values = given->values, .bytes = given->bytes, .indices = field->indices, .entries = given->entries};
        work->block[i].type = field->type;
        if (is_text(field->type)) work->block[i].texts = field->texts;
        else work->block[i].values = field->out->values.data;
    }
    return encoder_open(&work->encoder, parts, work->block, work->field_count, work->table.rows);
}

/* The dicts of missing rows, unfit rows, id forms and small numbers, and the bytes of all text. */
static PyObject *notes_to_python(Decoding *work) {
    size_t text_bytes = 0;
    for (Py_ssize_t i = 0; i < work->field_count; i++) text_bytes += work->fields[i].text_bytes;
    PyObject *notes = Py_BuildValue("({}{}{}{}n)", (Py_ssize_t)text_bytes);
    for (Py_ssize_t i = 0; notes && i < work->field_count; i++) {
        Field *field = &work->fields[i];
        Buffer numbers = {0};
        if (field->ids.small_numbers) PUSH(&numbers, uint64_t, field->ids.small_numbers);
        Buffer *noted[] = {&field->missing, &field->unfit, &field->ids.forms, &numbers};
        for (int kind = 0; notes && kind < 4; kind++)
            if (!flags_to_python(noted[kind], PyTuple_GetItem(notes, kind), i)) Py_CLEAR(notes);
        buffer_free(&numbers);
    }
    return notes;
}

static void free_decoding(Decoding *work) {
    for (Py_ssize_t i = 0; work->fields && i < work->field_count; i++) {
        buffer_free(&work->fields[i].missing);
        buffer_free(&work->fields[i].unfit);
        buffer_free(&work->fields[i].ids.forms);
    }
    free(work->fields);
    free(work->format.nulls);
    free(work->cells);
    free(work->block);
    buffer_free(&work->unquoted);
    buffer_free(&work->counts);
    encoder_close(&work->encoder);
    table_close(&work->table);
}

PyObject *core_decode(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *batch, *fields, *format, *schema, *parts, *result = NULL;
    Decoding work = {0};
    if (!PyArg_ParseTuple(args, "OO!OOO", &batch, &PyTuple_Type, &fields, &format, &schema, &parts) ||
        !table_open(&work.table, batch, true))
        return NULL;
    Py_ssize_t count = work.field_count = PyTuple_Size(fields);
    bool has_cells = format != Py_None;
    Buffer largest_numbers = {0};
    Builder *builders = calloc(count + 1, sizeof(Builder)), *unused = builders;
    work.fields = calloc(count + 1, sizeof(Field));
    bool ok = (work.fields && builders && buffer_extend(&largest_numbers, count * sizeof(double)) &&
               buffer_extend(&work.counts, has_cells * work.table.rows * 4)) || PyErr_NoMemory();
    ok = ok && (!has_cells || read_format(format, &work.table, &work.format));
    for (Py_ssize_t i = 0; ok && i < count; i++)
        ok = read_field(PyTuple_GetItem(fields, i), &work, has_cells, &work.fields[i], &unused);
    ok = ok && (!has_cells || (work.cells = malloc((work.cell_count + 1) * CELL_STRIDE * sizeof(Text))) || PyErr_NoMemory());
    ok = ok && (parts == Py_None || open_encoder(parts, &work));
    if (ok) {
        Py_BEGIN_ALLOW_THREADS
        ok = decode_rows(&work, (double *)largest_numbers.data);
        Py_END_ALLOW_THREADS
        if (!ok) PyErr_NoMemory();
    }
    PyObject *columns = ok ? builders_to_python(builders, unused - builders, work.table.rows, schema) : NULL;
    PyObject *notes = columns ? notes_to_python(&work) : NULL;
    PyObject *encoded = !notes ? NULL : work.block ? encoder_result(&work.encoder) : Py_NewRef(Py_None);
    if (encoded)
        result = Py_BuildValue("ONNOO", columns, buffer_to_python(&work.counts), buffer_to_python(&largest_numbers),
                               notes, encoded);
    Py_XDECREF(columns);
    Py_XDECREF(notes);
    Py_XDECREF(encoded);
    builders_free(builders, count);
    free(builders);
    buffer_free(&largest_numbers);
    free_decoding(&work);
    return result;
}
