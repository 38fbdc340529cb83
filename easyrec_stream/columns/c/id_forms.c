/* Tells how each id of a text column is written. rows/ambiguous_ids.py decides what to reject. */
#include "split.h"

/* These follow `Form` there. A list has the last of its items' forms in this order. */
enum { EMPTY, WHOLE, WORD, POINT_ZERO, FRACTION, EXPONENT, SPACED, QUOTED, BRACKETED };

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

static int id_form(const IdForms *ids, Text id) {
    if (!id.size) return EMPTY;
    char first = id.at[0], last = id.at[id.size - 1];
    /* As in `1, u1`. A space at the end is no sign of a dialect, and real titles have them. */
    if (ids->checks_spaces && first == ' ' && strip_spaces(id).size) return SPACED;
    if (ids->checks_quotes && id.size > 1 && first == '"' && last == '"') return QUOTED;
    return number_form(id);
}

/* Whether it is a list as Python, JSON, Spark or PostgreSQL print one. A tag like [HD] is not. */
static bool is_printed_list(const IdForms *ids, Text text) {
    if (text.size < 2) return false;
    char first = text.at[0], last = text.at[text.size - 1];
    if (!((first == '[' && last == ']') || (first == '{' && last == '}'))) return false;
    if (has_byte(ids->separators, first)) return false;
    bool closes_early = has_byte((Text){text.at, text.size - 1}, last);
    if (closes_early) return has_byte((Text){"[{'\"", 4}, text.at[1]);
    return text.size == 2 || has_byte(text, ',') || has_byte((Text){"0123456789-'\" ", 14}, text.at[1]);
}

static int cell_form(const IdForms *ids, Text text) {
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

/* Most cells have none of these bytes, which is far quicker to see than their form. */
static inline bool needs_a_look(const IdForms *ids, Text text) {
    if (ids->separators.size && (*text.at == '[' || *text.at == '{')) return true;
    return has_byte(text, '.') || has_byte(text, '+') || (ids->checks_spaces && has_byte(text, ' ')) ||
           (ids->checks_quotes && has_byte(text, '"'));
}

static inline uint64_t small_number_bit(Text text) {
    unsigned first = (unsigned char)text.at[0] - '0', last = (unsigned char)text.at[text.size - 1] - '0';
    unsigned number = text.size == 2 ? 10 * first + last : last;
    return first < 10 && last < 10 && number < 64 && (first || text.size == 1) ? 1ull << number : 0;
}

void note_id_form(IdForms *ids, Text text, int64_t row, int64_t rows) {
    uint64_t bit = text.size <= 2 ? small_number_bit(text) : 0;
    ids->small_numbers |= bit;
    if (!bit && needs_a_look(ids, text) && (ids->forms.size || buffer_zeros(&ids->forms, rows)))
        ids->forms.data[row] = (char)cell_form(ids, text);
}
