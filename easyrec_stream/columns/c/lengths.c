/* Measures the pieces of a block of bytes. */
#include "core.h"

#ifdef __SSE2__
#include <emmintrin.h>
#endif

typedef struct {
    /* The int64 place after each line feed, and the int32 number of cells in each line. */
    Buffer offsets, counts;
    /* The text has a quote, a carriage return or a zero byte. */
    bool is_unusual;
} Lines;

static inline void end_line(Lines *lines, int64_t after, int64_t *separators) {
    PUSH(&lines->offsets, int64_t, after);
    PUSH(&lines->counts, int32_t, *separators < INT32_MAX ? (int32_t)*separators + 1 : INT32_MAX);
    *separators = 0;
}

/* One pass finds it all, since a block does not fit the processor's cache. */
static void find_lines(Text text, char separator, Lines *lines) {
    int64_t at = 0, separators = 0;
#ifdef __SSE2__
    __m128i least = _mm_set1_epi8(1), quote = _mm_set1_epi8('"'), carriage_return = _mm_set1_epi8('\r');
    for (; text.size - at >= 64; at += 64) {
        uint64_t ends = 0, cuts = 0;
        for (int i = 0; i < 64; i += 16) {
            __m128i bytes = _mm_loadu_si128((const __m128i *)(text.at + at + i));
            /* A lane of `least` becomes 0 if it meets an unusual byte. */
            __m128i others = _mm_min_epu8(_mm_xor_si128(bytes, quote), _mm_xor_si128(bytes, carriage_return));
            least = _mm_min_epu8(least, _mm_min_epu8(bytes, others));
            ends |= (uint64_t)_mm_movemask_epi8(_mm_cmpeq_epi8(bytes, _mm_set1_epi8('\n'))) << i;
            cuts |= (uint64_t)_mm_movemask_epi8(_mm_cmpeq_epi8(bytes, _mm_set1_epi8(separator))) << i;
        }
        for (; ends; ends &= ends - 1) {
            uint64_t in_line = ends ^ (ends - 1);
            separators += count_bits(cuts & in_line);
            cuts &= ~in_line;
            end_line(lines, at + __builtin_ctzll(ends) + 1, &separators);
        }
        separators += count_bits(cuts);
    }
    lines->is_unusual = _mm_movemask_epi8(_mm_cmpeq_epi8(least, _mm_setzero_si128()));
#endif
    for (; at < text.size; at++) {
        char byte = text.at[at];
        lines->is_unusual |= byte == '"' || byte == '\r' || !byte;
        separators += byte == separator;
        if (byte == '\n') end_line(lines, at + 1, &separators);
    }
}

PyObject *core_find_lines(PyObject *Py_UNUSED(module), PyObject *args) {
    Text text;
    char separator;
    Lines lines = {0};
    if (!PyArg_ParseTuple(args, "y#c", &text.at, &text.size, &separator)) return NULL;
    Py_BEGIN_ALLOW_THREADS
    PUSH(&lines.offsets, int64_t, 0);
    find_lines(text, separator, &lines);
    Py_END_ALLOW_THREADS
    PyObject *result = Py_BuildValue("NNO", buffer_to_python(&lines.offsets), buffer_to_python(&lines.counts),
                                     lines.is_unusual ? Py_True : Py_False);
    buffer_free(&lines.offsets);
    buffer_free(&lines.counts);
    return result;
}

/* Of values that each follow their 32-bit length, as in a Parquet dictionary. */
PyObject *core_longest_value(PyObject *Py_UNUSED(module), PyObject *args) {
    Text page;
    if (!PyArg_ParseTuple(args, "y#", &page.at, &page.size)) return NULL;
    uint32_t longest = 0, length;
    size_t left = (size_t)page.size;
    bool is_cut = false;
    Py_BEGIN_ALLOW_THREADS
    for (const char *at = page.at; left >= sizeof length; at += length, left -= length) {
        memcpy(&length, at, sizeof length);
        at += sizeof length, left -= sizeof length;
        if ((is_cut = length > left)) break;
        if (length > longest) longest = length;
    }
    Py_END_ALLOW_THREADS
    if (is_cut || left) Py_RETURN_NONE;
    return PyLong_FromUnsignedLong(longest);
}
