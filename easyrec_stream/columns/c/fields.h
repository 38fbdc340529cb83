/* One input field while a chunk is decoded. */
#ifndef FIELDS_H
#define FIELDS_H

#include "core.h"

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
    /* Its column has been converted or checked as a whole, and so needs no work for each block. */
    bool is_done;
    bool failed;
} Field;

/* For a field whose column holds numbers: converts all its rows. */
void convert_numbers(Field *field, int64_t rows);
/* For a text column that is not kept: true if all its values can be used just as they are. */
bool pass_if_plain(Field *field);
/* For any other field: converts `count` rows from `first` on. `cells` is for a field without a column. */
void convert_block(Field *field, int64_t first, int count, const Text *cells);
/* The largest magnitude in a column of numbers. NaN counts as infinite. */
double largest(const Builder *out);

#endif
