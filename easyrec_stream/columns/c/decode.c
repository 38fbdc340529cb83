/* Splits, converts and encodes raw rows in one pass, a block of rows at a time.
 *
 * Numbers become columns. Text becomes a column only if that is asked for; otherwise it is encoded
 * from where it was read. Nothing is rejected here: what is unusual is noted for rows/checks.py. */
#include "fields.h"
#include "parts.h"

#include <math.h>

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
        if (field->is_done) continue;
        convert_block(field, first, count, field->column ? NULL : work->cells + field->cell * CELL_STRIDE);
        if (field->failed) return false;
    }
    if (!work->block) return true;
    if (!encode_block(&work->encoder, first, count)) return false;
    for (Py_ssize_t i = 0; i < work->field_count; i++)
        if (!work->block[i].texts) work->block[i].first += count;
    return true;
}

static void prepare_field(Decoding *work, Field *field) {
    const Column *column = field->column ? field->column : work->table.columns;
    Column entries = {.values = column->values, .bytes = column->bytes};
    if ((field->is_done = !is_text(column->type))) convert_numbers(field, field->rows);
    else field->source = column->indices ? all_text(&entries, column->entries) : all_text(column, field->rows);
    if (field->column && !field->out && (field->is_done = pass_if_plain(field)) && work->block)
        work->block[field - work->fields] = *column;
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
    if (ok && has_cells)
        ok = (work.cells = malloc((work.cell_count + 1) * CELL_STRIDE * sizeof(Text))) || PyErr_NoMemory();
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
