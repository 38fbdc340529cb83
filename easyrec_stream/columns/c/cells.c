/* Splits a delimited row into cells: a column of feature_fields, a message, or a record of a CSV file. */
#include "split.h"

static inline bool has_line_end(Text text) {
    return memchr(text.at, '\r', text.size) || memchr(text.at, '\n', text.size);
}

/* Reads the cell whose opening quote is at `at`. Returns what follows it, or NULL if it is open. */
static const char *read_quoted(int quoting, const char *at, const char *end, Text *cell, char **spare) {
    char *to = *spare;
    for (at++; at < end; *to++ = *at++) {
        char next = end - at > 1 ? at[1] : 0;
        /* As Spark reads it, a backslash before any other character is data. */
        bool backslash = quoting == BACKSLASH && *at == '\\';
        if (next == '"' ? *at == '"' || backslash : next == '\\' && backslash) {
            at++;
        } else if (*at == '"') {
            *cell = (Text){*spare, to - *spare};
            *spare = to;
            return at + 1;
        }
    }
    return NULL;
}

static inline bool means_null(const CellFormat *format, Text cell) {
    for (Py_ssize_t i = 0; i < format->null_count; i++)
        if (same_text(cell, format->nulls[i])) return true;
    return false;
}

#ifdef __SSE2__
/* A bit for each place that holds the byte. `least` keeps the least byte seen in each lane. */
static inline uint64_t find_in_64_bytes(const char *at, char byte, __m128i *least) {
    uint64_t found = 0;
    for (int i = 0; i < 64; i += 16) {
        __m128i bytes = _mm_loadu_si128((const __m128i *)(at + i)), equal = _mm_cmpeq_epi8(bytes, _mm_set1_epi8(byte));
        *least = _mm_min_epu8(*least, _mm_or_si128(bytes, equal));
        found |= (uint64_t)_mm_movemask_epi8(equal) << i;
    }
    return found;
}
#endif

/* The fast path, which cuts at every separator of one byte. It sets `*is_plain` if it happens to see
 * that the cells hold no quote or line end. */
static inline Py_ssize_t split_plain(char separator, Text row, Text *cells, Py_ssize_t wanted, int stride,
                                     bool *is_plain) {
    const char *at = row.at, *end = at + row.size, *start = at;
    Py_ssize_t count = 0;
#define CUT(place)                                                              \
    do {                                                                        \
        const char *cut = (place);                                              \
        if (count++ < wanted) *cells = (Text){start, cut - start}, cells += stride; \
        start = cut + 1;                                                        \
    } while (0)
#ifdef __SSE2__
    if (row.size >= 64) {
        __m128i least = _mm_set1_epi8(-1);
        for (Py_ssize_t left; (left = end - at) > 0; at += left < 64 ? left : 64) {
            /* The last bytes are read together with some that have been seen already. */
            uint64_t found = left < 64 ? find_in_64_bytes(end - 64, separator, &least) >> (64 - left)
                                       : find_in_64_bytes(at, separator, &least);
            if (count >= wanted) count += count_bits(found);
            else for (; found; found &= found - 1) CUT(at + __builtin_ctzll(found));
        }
        *is_plain = !_mm_movemask_epi8(_mm_cmpeq_epi8(_mm_min_epu8(least, _mm_set1_epi8('"')), least));
    }
#else
    (void)is_plain;
#endif
    for (; (at = find_byte(at, end, separator)) < end; at++) CUT(at);
#undef CUT
    if (count < wanted) *cells = (Text){start, end - start};
    return count + 1;
}

static Py_ssize_t split_any(const CellFormat *format, Text row, Text *cells, Py_ssize_t wanted, int stride,
                            char **spare) {
    const char *at = row.at, *end = at + row.size;
    Text separator = format->separator, cell;
    bool suspect = format->lines && has_line_end(row);
    for (Py_ssize_t count = 0;; at += separator.size) {
        while (format->spaced && at < end && *at == ' ') at++;
        if (format->quoting != NO_QUOTING && at < end && *at == '"') {
            if (!(at = read_quoted(format->quoting, at, end, &cell, spare))) return BAD_QUOTES;
            if (at < end && (end - at < separator.size || memcmp(at, separator.at, separator.size)))
                return BAD_QUOTES;
        } else {
            const char *cut = find((Text){at, end - at}, separator);
            cell = (Text){at, (cut ? cut : end) - at};
            at += cell.size;
            if (suspect && has_line_end(cell)) return BAD_QUOTES;
        }
        if (count < wanted) cells[count * stride] = cell;
        count++;
        if (at == end) return count;
    }
}

int32_t split_row(const CellFormat *format, Text row, Text *cells, Py_ssize_t wanted, int stride,
                  char **spare) {
    /* A message or a column of feature_fields may still have its line end. */
    char last = row.size ? row.at[row.size - 1] : 0;
    if ((last == '\n' || (last == '\r' && (format->lines || format->is_message))) &&
        !has_line_end(format->separator)) {
        row.size -= last == '\n';
        while (row.size && row.at[row.size - 1] == '\r') row.size--;
    }
    Py_ssize_t count = 0;
    bool is_plain = false;
    if (format->separator.size == 1 && !format->spaced) {
        char separator = *format->separator.at;
        count = split_plain(separator, row, cells, wanted, stride, &is_plain);
        is_plain = (is_plain && separator != '"' && separator != '\r' && separator != '\n') ||
                   (!(format->lines && has_line_end(row)) &&
                    (format->quoting == NO_QUOTING || !memchr(row.at, '"', row.size)));
    }
    if (!is_plain) count = split_any(format, row, cells, wanted, stride, spare);
    Py_ssize_t kept = count < 0 || (format->width && count != format->width) ? 0 : count;
    for (Py_ssize_t i = format->null_count ? 0 : kept; i < wanted; i++)
        if (i >= kept || means_null(format, cells[i * stride])) cells[i * stride] = (Text){0};
    return count < INT32_MAX ? (int32_t)count : INT32_MAX;
}
