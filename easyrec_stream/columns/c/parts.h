/* A `Part` is one feature, label or weight, with the settings from which it is encoded.
 *
 * An encoded row begins with a slot for each part, and so has a fixed width unless there are lists.
 * Those follow the slots: for each, its ids, then any weights, then any steps. A part without inputs
 * is one number that the caller writes later; the slots of such parts come first, in their order.
 * Encoded rows never leave the process, so this layout is no stored format.
 */
#ifndef PARTS_H
#define PARTS_H

#include "farmhash.h"

/* These follow the enums of features/parts.py. */
enum { ID, TAGS, SEQUENCE, LOOKUP, CROSS, JOIN, NUMBERS, BUCKETS, NUMBER_STEPS, BUCKET_STEPS, KINDS };
enum { HASH, VOCABULARY, INTEGER };
enum { SUM, MEAN, MAX, MIN };
enum { IDENTITY, ABS, EXP, EXPM1, LOG, LOG1P, RECIPROCAL, RSQRT, SQRT, SQUARE };
/* What a slot holds: float32 numbers; an id, or all ones for none; or a list's length as uint32. */
enum { SOME_NUMBERS, ONE_ID, LIST };

/* A part's place in an encoded row. */
typedef struct {
    size_t shape, start, bytes, id_bytes;
    /* A list has a weight for each id, or a step, which is stored unless it counts 0, 1, 2 and so on. */
    size_t has_weights, has_steps, stores_steps;
} Slot;

typedef struct {
    const Column *column;
    Text separator;
    /* A cross's current piece of this input, and the cell that it came from. */
    Text cell, rest, piece;
    Digits digits;
} Input;

typedef struct {
    int kind, id_source, precision, pooler, function;
    Py_ssize_t input_count;
    Input *inputs;
    /* Splits a piece further, or joins the pieces of a cross. */
    Text inner;
    long long size, width, limit;
    /* The most times that `size` fits into 64 bits. */
    uint64_t reciprocal;
    /* int64 each: the words' hashes in rising order, and their embedding rows. */
    Text word_hashes, word_rows;
    Text boundaries;
    float low, span;
    Slot slot;
} Part;

typedef struct {
    Buffer integers, floats, steps, scratch;
    /* When checking, nothing is hashed or truncated, and NaN or infinity sets `not_finite`. */
    bool checking, not_finite;
    /* When checking, the row's ids other than -1 and empty words, and those of them that are lost:
     * out of range, unknown to the vocabulary, or past the limit of a lookup whose ids are hashed. */
    int32_t row_ids, row_beyond;
} Output;

static inline int64_t bucket_of(const Part *part, uint64_t hash) {
    return remainder_of(hash, part->size, part->reciprocal);
}

/* parts.c. The parts end with one whose slot starts where all others end. They are one
 * allocation, and their texts stay in `given`, which is immutable. `columns` may be NULL. */
Part *read_parts(PyObject *given, const Column *columns, Py_ssize_t width);

static inline size_t list_entry_bytes(const Slot *slot) {
    return slot->id_bytes + 4 * (slot->has_weights + slot->stores_steps);
}

/* encode.c. Puts one row's ids, numbers and steps in `out`, and says whether it is well formed. */
bool encode_row(const Part *part, int64_t row, Output *out);
/* Says whether memory ran out. */
bool free_output(Output *out);

/* encoded_rows.c: encodes the rows of a chunk, a block at a time. */
typedef struct {
    Part *parts;
    Py_ssize_t count;
    int64_t rows;
    Output out;
    /* The slots of the current block's rows. */
    Buffer slots;
    /* The encoded rows, and as int64 where each starts and the last ends. */
    Buffer bytes, starts;
    /* For each part, the flags of its malformed rows. */
    Buffer *malformed;
    /* For each part that hashes a dictionary, its entries' ids as int64. */
    Buffer *entry_ids;
} RowEncoder;

/* The caller points `columns` at each block in turn, so that the block's first row is their row 0.
 * A column may be a dictionary. If it also has `texts`, an index of -1 stands for other text. */
bool encoder_open(RowEncoder *encoder, PyObject *parts, const Column *columns, Py_ssize_t width, int64_t rows);
/* Needs no GIL. False if memory runs out. */
bool encode_block(RowEncoder *encoder, int64_t first, int count);
/* The starts, the bytes, and by the place of each part that has any, its malformed rows. */
PyObject *encoder_result(RowEncoder *encoder);
void encoder_close(RowEncoder *encoder);

#endif
