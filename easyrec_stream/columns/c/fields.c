/* Converts one field's values to its type, applies its default, and notes the invalid ones. */
#include "fields.h"
#include "split.h"

#include <math.h>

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

/* Plain text may still be a word for NULL, or a list in brackets. */
static inline bool takes_plain_text(const Field *field) {
    return field->null_marks != ALL_MARKS && !field->ids.separators.size;
}

bool pass_if_plain(Field *field) {
    const Column column = *field->column;
    int64_t rows = field->rows, values = column.indices ? column.entries : rows;
    if (!takes_plain_text(field) || column.valid || column.valid_entries || values > rows) return false;
    const int32_t *starts = (const int32_t *)column.values + (column.indices ? 0 : column.first);
    /* These loops test what `is_plain` does. Without an early exit, they are vectorised. */
    int unusual = 0;
    for (int64_t i = 0; i < values; i++) unusual |= (uint32_t)(starts[i + 1] - starts[i]) - 3 > 13;
    if (unusual) return false;
    Text source = field->source;
    uint8_t has_other_bytes = 0;
    for (Py_ssize_t i = 0; i < source.size; i++) has_other_bytes |= (int8_t)source.at[i] < '/';
    if (has_other_bytes) return false;
    size_t bytes = source.size;
    if (column.indices) {
        const int32_t *indices = column.indices + column.first;
        for (int64_t i = 0; i < rows; i++) unusual |= (uint32_t)indices[i] >= (uint32_t)values;
        if (unusual) return false;
        bytes = 0;
        for (int64_t i = 0; i < rows; i++) bytes += starts[indices[i] + 1] - starts[indices[i]];
    }
    field->text_bytes = bytes;
    return true;
}

static void put_texts(Field *field, int64_t row, const Text *given, int count) {
    Text *texts = field->texts, source = field->source;
    bool takes_plain = source.size >= 16 && takes_plain_text(field);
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
    for (; others; others &= others - 1) {
        int i = __builtin_ctzll(others);
        put_any_number(field, row + i, texts[i]);
    }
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
        if (column.valid_entries && is_inside && !bit_at(column.valid_entries, column.first_entry + index))
            texts[i] = (Text){0};
    }
    for (int i = 0; column.valid && i < count; i++)
        if (is_null(&column, first + i)) texts[i] = (Text){0};
}

void convert_block(Field *field, int64_t first, int count, const Text *cells) {
    if (field->column) read_texts(field, first, count);
    (is_text(field->type) ? put_texts : put_numbers)(field, first, field->column ? field->texts : cells, count);
}

void convert_numbers(Field *field, int64_t rows) {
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

double largest(const Builder *out) {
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
