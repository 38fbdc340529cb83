/* Measures the pieces of a block of bytes. */
#include "core.h"

#ifdef __SSE2__
#include <emmintrin.h>
#endif

/* Adds the place after each line feed, and says whether the text has a quote, a carriage
 * return or a zero byte. One pass finds both, since a block does not fit the processor's cache. */
static bool find_lines(Text text, Buffer *offsets) {
    Py_ssize_t at = 0;
    bool is_unusual = false;
#ifdef __SSE2__
    __m128i least = _mm_set1_epi8(1);
    for (; text.size - at >= 64; at += 64) {
        uint64_t ends = 0;
        for (int i = 0; i < 64; i += 16) {
            __m128i bytes = _mm_loadu_si128((const __m128i *)(text.at + at + i));
            /* A lane of `least` becomes 0 if it meets any of the three. */
            __m128i others = _mm_min_epu8(_mm_xor_si128(bytes, _mm_set1_epi8('"')), _mm_xor_si128(bytes, _mm_set1_epi8('\r')));
            least = _mm_min_epu8(least, _mm_min_epu8(bytes, others));
            ends |= (uint64_t)_mm_movemask_epi8(_mm_cmpeq_epi8(bytes, _mm_set1_epi8('\n'))) << i;
        }
        for (; ends; ends &= ends - 1) PUSH(offsets, int64_t, at + __builtin_ctzll(ends) + 1);
    }
    is_unusual = _mm_movemask_epi8(_mm_cmpeq_epi8(least, _mm_setzero_si128()));
#endif
    for (; at < text.size; at++) {
        is_unusual |= text.at[at] == '"' || text.at[at] == '\r' || !text.at[at];
        if (text.at[at] == '\n') PUSH(offsets, int64_t, at + 1);
    }
    return is_unusual;
}

PyObject *core_line_offsets(PyObject *Py_UNUSED(module), PyObject *args) {
    Text text;
    if (!PyArg_ParseTuple(args, "y#", &text.at, &text.size)) return NULL;
    Buffer offsets = {0};
    bool is_unusual;
    Py_BEGIN_ALLOW_THREADS
    PUSH(&offsets, int64_t, 0);
    is_unusual = find_lines(text, &offsets);
    Py_END_ALLOW_THREADS
    PyObject *result = Py_BuildValue("NO", buffer_to_python(&offsets), is_unusual ? Py_True : Py_False);
    buffer_free(&offsets);
    return result;
}

/* Of values that each follow their 32-bit length, as in a Parquet dictionary. */
PyObject *core_longest_value(PyObject *Py_UNUSED(module), PyObject *args) {
    Text page;
    if (!PyArg_ParseTuple(args, "y#", &page.at, &page.size)) return NULL;
    uint32_t longest = 0, length;
    size_t left = (size_t)page.size;
    for (const char *at = page.at; left >= sizeof length; at += length, left -= length) {
        memcpy(&length, at, sizeof length);
        at += sizeof length, left -= sizeof length;
        if (length > left) Py_RETURN_NONE;
        if (length > longest) longest = length;
    }
    if (left) Py_RETURN_NONE;
    return PyLong_FromUnsignedLong(longest);
}
