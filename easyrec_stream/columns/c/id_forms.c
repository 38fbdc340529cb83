/* Tells how each id of a text column is written. rows/ambiguous_ids.py decides what to reject. */
#include "split.h"

/* These follow `Form` there. A list has the last of its items' forms in this order. */
enum { EMPTY, WHOLE, WORD, POINT_ZERO, FRACTION, EXPONENT, SPACED, QUOTED, BRACKETED };

typedef struct {
    Py_ssize_t place;
    /* The characters at which features split the text. Empty for a single id. */
    Text separators;
    int checks_spaces, checks_quotes;
} IdColumn;

static inline bool has_byte(Text text, char byte) { return memchr(text.at, byte, text.size); }

static inline const char *skip_digits(const char *at, const char *end) {
    while (at < end && (unsigned char)(*at - '0') < 10) at++;
    return at;
}

static int number_form(Text text) {
    const char *start = text.at + (*text.at == '-'), *end = text.at + text.size;
    const char *point = skip_digits(start, end);
    if (point == start) return WORD;
    if (point == end) return WHOLE;
    const char *rest = *point == '.' ? skip_digits(point + 1, end) : point;
    bool has_decimals = rest - point > 1;
    if (end - rest > 1 && (*rest == 'e' || *rest == 'E')) {
        /* Without a point or a plus sign it may be hexadecimal, as 68e41234 is. */
        bool has_plus = rest[1] == '+';
        const char *power = rest + 1 + has_plus;
        bool is_number = point - start == 1 && power < end && skip_digits(power, end) == end;
        return is_number && (has_decimals || has_plus) ? EXPONENT : WORD;
    }
    if (!has_decimals) return WORD;
    /* A version such as 4.4.2 or 4.1-beta. */
    if (rest < end) return FRACTION;
    while (end[-1] == '0') end--;
    return end == point + 1 ? POINT_ZERO : FRACTION;
}

static int id_form(const IdColumn *ids, Text id) {
    if (!id.size) return EMPTY;
    char first = id.at[0], last = id.at[id.size - 1];
    /* As in `1, u1`. A space at the end is no sign of a dialect, and real titles have them. */
    if (ids->checks_spaces && first == ' ' && strip_spaces(id).size) return SPACED;
    if (ids->checks_quotes && id.size > 1 && first == '"' && last == '"') return QUOTED;
    return number_form(id);
}

/* Whether it is a list as Python, JSON, Spark or PostgreSQL print one. A tag like [HD] is not. */
static bool is_printed_list(const IdColumn *ids, Text text) {
    if (text.size < 2) return false;
    char first = text.at[0], last = text.at[text.size - 1];
    if (!((first == '[' && last == ']') || (first == '{' && last == '}'))) return false;
    if (has_byte(ids->separators, first)) return false;
    bool closes_early = has_byte((Text){text.at, text.size - 1}, last);
    if (closes_early) return has_byte((Text){"[{'\"", 4}, text.at[1]);
    return text.size == 2 || has_byte(text, ',') || has_byte((Text){"0123456789-'\" ", 14}, text.at[1]);
}

static int cell_form(const IdColumn *ids, Text text) {
    if (!ids->separators.size) return id_form(ids, text);
    if (is_printed_list(ids, text)) return BRACKETED;
    if (id_form(ids, text) == QUOTED) return QUOTED;
    int form = EMPTY;
    for (Text item; next_piece(&text, ids->separators, &item);) {
        int own = id_form(ids, item);
        if (own > form) form = own;
    }
    return form;
}

/* A few quick passes over a column's bytes spare most columns a look at each cell. */
static bool needs_a_look(const IdColumn *ids, Text all) {
    return has_byte(all, '.') || has_byte(all, '+') || (ids->checks_spaces && has_byte(all, ' ')) ||
           (ids->checks_quotes && has_byte(all, '"')) ||
           (ids->separators.size && (has_byte(all, '[') || has_byte(all, '{')));
}

/* A bit for each whole number from 0 to 63 that some cell holds, without a leading zero. */
static uint64_t small_numbers(const Column *column, int64_t rows) {
    uint64_t found = 0;
    for (int64_t row = 0; row < rows; row++) {
        Text text = text_at(column, row);
        if (text.size < 1 || text.size > 2) continue;
        unsigned first = (unsigned char)text.at[0] - '0', last = (unsigned char)text.at[text.size - 1] - '0';
        unsigned number = text.size == 2 ? 10 * first + last : last;
        if (first < 10 && last < 10 && number < 64 && (first || text.size == 1)) found |= 1ull << number;
    }
    return found;
}

static bool add_forms(const Table *table, PyObject *given, PyObject *found, PyObject *numbers) {
    IdColumn ids;
    if (!PyArg_ParseTuple(given, "ny#pp", &ids.place, &ids.separators.at, &ids.separators.size,
                          &ids.checks_spaces, &ids.checks_quotes))
        return false;
    if (ids.place < 0 || ids.place >= table->width || !is_text(table->columns[ids.place].type)) {
        PyErr_SetString(PyExc_ValueError, "Ids must be in a column of text.");
        return false;
    }
    const Column *column = &table->columns[ids.place];
    PyObject *bits = PyLong_FromUnsignedLongLong(small_numbers(column, table->rows));
    bool is_added = bits && !PyList_Append(numbers, bits);
    Py_XDECREF(bits);
    if (!is_added) return false;
    Text all = all_text(column, table->rows);
    if (!all.size || !needs_a_look(&ids, all)) return true;
    Buffer forms = {0};
    char *form = buffer_extend(&forms, table->rows);
    if (!form) return PyErr_NoMemory();
    for (int64_t row = 0; row < table->rows; row++)
        form[row] = (char)(is_null(column, row) ? EMPTY : cell_form(&ids, text_at(column, row)));
    bool ok = flags_to_python(&forms, found, ids.place);
    buffer_free(&forms);
    return ok;
}

PyObject *core_id_forms(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *batch, *given;
    Table table;
    if (!PyArg_ParseTuple(args, "OO!", &batch, &PyTuple_Type, &given) || !table_open(&table, batch)) return NULL;
    PyObject *found = Py_BuildValue("({}[])");
    for (Py_ssize_t i = 0; found && i < PyTuple_Size(given); i++)
        if (!add_forms(&table, PyTuple_GetItem(given, i), PyTuple_GetItem(found, 0), PyTuple_GetItem(found, 1)))
            Py_CLEAR(found);
    table_close(&table);
    return found;
}
