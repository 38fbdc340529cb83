/* A position's bitmap as text, which each batch needs anew for each of its shards. */
#include "core.h"

enum { HEAD = 7, CHECKSUM = 4, MOST_BYTES = 0xffff };

/* Eight flags of 0 or 1 as a byte, with the first in its highest bit. */
static inline uint8_t pack(const char *flags, size_t count) {
    uint64_t word = 0;
    memcpy(&word, flags, count);
    return (uint8_t)((word & 0x0101010101010101) * 0x8040201008040201 >> 56);
}

/* A zlib stream of one block that is stored, not compressed (RFC 1950 and 1951). */
static void write_zlib(Text flags, size_t size, uint8_t *to) {
    const uint8_t head[HEAD] = {0x78, 1, 1, size & 0xff, size >> 8, ~size & 0xff, (~size >> 8) & 0xff};
    uint64_t sum = 1, sums = 0;
    memcpy(to, head, HEAD);
    to += HEAD;
    for (size_t i = 0, whole = flags.size / 8; i < size; i++) {
        to[i] = i < whole ? pack(flags.at + 8 * i, 8) : pack(flags.at + 8 * i, flags.size % 8);
        sums += sum += to[i];
    }
    uint32_t adler = __builtin_bswap32((uint32_t)(sums % 65521 << 16 | sum % 65521));
    memcpy(to + size, &adler, CHECKSUM);
}

/* `from` has two zeros after its end. Returns the size of the text. */
static size_t write_base64(const uint8_t *from, size_t size, char *to) {
    static const char letters[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    size_t length = 0;
    for (size_t i = 0; i < size; i += 3, length += 4) {
        uint32_t bits = from[i] << 16 | from[i + 1] << 8 | from[i + 2];
        char four[] = {letters[bits >> 18], letters[bits >> 12 & 63], letters[bits >> 6 & 63], letters[bits & 63]};
        memcpy(to + length, four, 4);
    }
    size_t padding = (3 - size % 3) % 3;
    memset(to + length - padding, '=', padding);
    return length;
}

PyObject *core_bitmap_text(PyObject *Py_UNUSED(module), PyObject *args) {
    Py_buffer flags;
    PyObject *text = NULL;
    if (!PyArg_ParseTuple(args, "y*", &flags)) return NULL;
    size_t size = (flags.len + 7) / 8, framed = HEAD + size + CHECKSUM;
    uint8_t *stream = size <= MOST_BYTES ? malloc(3 * framed) : NULL;
    if (stream) {
        char *letters = (char *)stream + framed + 2;
        write_zlib((Text){flags.buf, flags.len}, size, stream);
        memset(stream + framed, 0, 2);
        text = PyUnicode_DecodeASCII(letters, write_base64(stream, framed, letters), NULL);
    } else if (size <= MOST_BYTES) {
        PyErr_NoMemory();
    } else {
        PyErr_SetString(PyExc_ValueError, "The bitmap does not fit one block.");
    }
    free(stream);
    PyBuffer_Release(&flags);
    return text;
}

/* It keeps the GIL. NumPy would release it several times, which costs more than this work. */
PyObject *core_mark_rows(PyObject *Py_UNUSED(module), PyObject *args) {
    Py_buffer done, times, rows;
    long long first, newest;
    if (!PyArg_ParseTuple(args, "w*y*y*LL", &done, &times, &rows, &first, &newest)) return NULL;
    bool ok = times.len == 8 * done.len;
    for (Py_ssize_t i = 0; ok && i < rows.len / 8; i++) {
        uint64_t row = whole_word((const char *)rows.buf + 8 * i) - (uint64_t)first;
        if (!(ok = row < (uint64_t)done.len)) break;
        ((bool *)done.buf)[row] = true;
        long long time = (long long)whole_word((const char *)times.buf + 8 * row);
        if (time > newest) newest = time;
    }
    PyBuffer_Release(&done);
    PyBuffer_Release(&times);
    PyBuffer_Release(&rows);
    if (!ok) PyErr_SetString(PyExc_ValueError, "A row is not among those that are tracked.");
    return ok ? PyLong_FromLongLong(newest) : NULL;
}
