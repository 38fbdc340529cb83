/* Turns one row's cells into embedding rows and numbers, exactly as the ops in tf/features do.
 * features/parts.py reads the config, and gives each output as a `Part`. The same code, with its
 * output thrown away, finds the rows that those ops would fail on. */
#include "parts.h"
#include "split.h"

#include <math.h>

/* TensorFlow 2.15 cannot parse a number that is longer than this. */
#define LONGEST_NUMBER 31

/* Cells as text and as numbers. */

static inline Text cell_text(const Part *part, Input *input, int64_t row) {
    const Column *column = input->column;
    if (is_text(column->type)) return text_at(column, row);
    if (column->type == BOOL) return integer_at(column, row) ? (Text){"true", 4} : (Text){"false", 5};
    if (column->type == FLOAT || column->type == DOUBLE)
        return format_double(number_at(column, row), part->precision, &input->digits);
    return format_int64(integer_at(column, row), &input->digits);
}

static inline bool is_space(char c) { return c == ' ' || c == '\t' || c == '\r' || c == '\n'; }

static inline Text trimmed(Text text) {
    while (text.size && is_space(*text.at)) text.at++, text.size--;
    while (text.size && is_space(text.at[text.size - 1])) text.size--;
    return text;
}

/* Empty text is 0. */
static inline bool to_float(Text text, float *value) {
    *value = 0;
    return !text.size || (text.size <= LONGEST_NUMBER && parse_float(trimmed(text), value) && isfinite(*value));
}

static inline bool to_integer(Text text, int64_t *value) {
    *value = 0;
    return !text.size || (text.size <= LONGEST_NUMBER && parse_int64(trimmed(text), value));
}

/* Ids. */

static inline void push_id(Output *out, int64_t id) { PUSH(&out->integers, int64_t, id); }

static int64_t word_row(const Part *part, Text word, int64_t unknown) {
    int64_t wanted = (int64_t)(fingerprint(word) % INT64_MAX), hash, row = unknown;
    for (Py_ssize_t low = 0, high = part->word_hashes.size / 8; low < high;) {
        Py_ssize_t middle = (low + high) / 2;
        memcpy(&hash, part->word_hashes.at + 8 * middle, 8);
        if (hash == wanted) {
            memcpy(&row, part->word_rows.at + 8 * middle, 8);
            break;
        }
        if (hash < wanted) low = middle + 1;
        else high = middle;
    }
    return row;
}

static inline void push_integer(const Part *part, Output *out, int64_t id) {
    bool is_in_range = id >= 0 && id < part->size;
    if (!out->checking) {
        push_id(out, is_in_range ? id : 0);
    } else if (id != -1) {
        out->row_ids++;
        out->row_beyond += !is_in_range;
    }
}

static inline __attribute__((always_inline)) bool push_word(const Part *part, Output *out, Text word) {
    int64_t id;
    if (out->checking && part->id_source != INTEGER) {
        if (word.size && part->word_hashes.size) {
            out->row_ids++;
            out->row_beyond += word_row(part, word, -1) < 0;
        }
        return true;
    }
    if (part->id_source == HASH) push_id(out, bucket_of(part, fingerprint(word)));
    else if (part->id_source == VOCABULARY) push_id(out, word_row(part, word, 0));
    else if (to_integer(word, &id)) push_integer(part, out, id);
    else return false;
    return true;
}

static inline int64_t limit_of(const Part *part, const Output *out) {
    return out->checking ? INT64_MAX : part->limit;
}

/* Each `encode_` function appends one row, and says whether the row was well formed. */

static bool encode_id(const Part *part, int64_t row, Output *out) {
    const Column *column = part->inputs->column;
    int64_t id;
    if (part->id_source != INTEGER) {
        Text word = cell_text(part, part->inputs, row);
        return !word.size || push_word(part, out, word);
    }
    if (column->type == FLOAT || column->type == DOUBLE) return false;
    if (!is_text(column->type)) id = integer_at(column, row);
    else if (!to_integer(text_at(column, row), &id)) return false;
    if (id != -1) push_integer(part, out, id);
    return true;
}

static bool encode_tags(const Part *part, int64_t row, Output *out) {
    bool separate = part->input_count > 1;
    Text set = part->inputs->separator, tags = cell_text(part, part->inputs, row), tag, given = {0};
    Text weights = separate ? cell_text(part, &part->inputs[1], row) : (Text){"", 0};
    while (next_piece(&tags, set, &tag)) {
        float weight = 1;
        if (part->inner.size && split_pair(tag, part->inner, &tag, &given) > 2) return false;
        if (separate && !next_piece(&weights, set, &given)) return false;
        if (!push_word(part, out, tag) || (given.size && !to_float(given, &weight))) return false;
        if (separate || part->inner.size) PUSH(&out->floats, float, weight);
    }
    return !next_piece(&weights, set, &given);
}

static bool encode_sequence(const Part *part, int64_t row, Output *out) {
    Text rest = cell_text(part, part->inputs, row), step, word;
    for (int64_t n = 0; n < limit_of(part, out) && next_cell(&rest, part->inputs->separator, &step); n++) {
        if (!part->inner.size) {
            if (!push_word(part, out, step)) return false;
            PUSH(&out->steps, int64_t, n);
            continue;
        }
        while (next_piece(&step, part->inner, &word)) {
            if (!push_word(part, out, word)) return false;
            PUSH(&out->steps, int64_t, n);
        }
    }
    return true;
}

static bool encode_lookup(const Part *part, int64_t row, Output *out) {
    Input *map = &part->inputs[part->input_count - 1];
    Text wanted = cell_text(part, part->inputs, row), rest = cell_text(part, map, row);
    Text entry, key, value;
    for (int64_t found = 0; found < limit_of(part, out) && next_piece(&rest, map->separator, &entry);) {
        if (split_pair(entry, part->inner, &key, &value) != 2) return false;
        if (!value.size || !same_text(key, wanted)) continue;
        if (!push_word(part, out, value)) return false;
        if (out->checking && part->id_source == HASH) {
            out->row_ids++;
            out->row_beyond += found >= part->limit;
        }
        found++;
    }
    return true;
}

static inline bool first_piece(Input *input) {
    input->rest = input->piece = input->cell;
    return !input->separator.size || next_piece(&input->rest, input->separator, &input->piece);
}

static bool has_few_combinations(const Part *part) {
    double combinations = 1;
    for (const Input *input = part->inputs; input < part->inputs + part->input_count; input++) {
        double count = !input->separator.size;
        for (Text rest = input->cell, piece; input->separator.size && next_piece(&rest, input->separator, &piece);)
            count++;
        combinations *= count;
    }
    return combinations <= (double)part->limit;
}

/* An id for each combination of the inputs' pieces, with the last input varying fastest. */
static bool encode_cross(const Part *part, int64_t row, Output *out) {
    Input *inputs = part->inputs;
    Py_ssize_t i, count = part->input_count;
    for (i = 0; i < count; i++) {
        inputs[i].cell = cell_text(part, &inputs[i], row);
        if (!first_piece(&inputs[i])) return true;
    }
    if (out->checking) return has_few_combinations(part);
    for (int64_t made = 0; made < part->limit; made++) {
        uint64_t hash = 0xDECAFCAFFE;
        out->scratch.size = 0;
        for (i = 0; i < count; i++) {
            if (part->kind == CROSS) {
                hash = fingerprint_cat(hash, fingerprint(inputs[i].piece));
                continue;
            }
            if (i) buffer_append(&out->scratch, part->inner.at, part->inner.size);
            buffer_append(&out->scratch, inputs[i].piece.at, inputs[i].piece.size);
        }
        if (part->kind == JOIN) hash = fingerprint((Text){out->scratch.data, out->scratch.size});
        push_id(out, bucket_of(part, hash));
        for (i = count - 1; i >= 0; i--) {
            Input *input = &inputs[i];
            if (input->separator.size && next_piece(&input->rest, input->separator, &input->piece)) break;
            first_piece(input);
        }
        if (i < 0) return true;
    }
    return false;
}

/* Numbers. */

static inline float apply(int function, float value) {
    switch (function) {
    case ABS: return fabsf(value);
    case EXP: return (float)exp(value);
    case EXPM1: return (float)expm1(value);
    case LOG: return (float)log(value);
    case LOG1P: return (float)log1p(value);
    case RECIPROCAL: return 1 / value;
    case RSQRT: return 1 / sqrtf(value);
    case SQRT: return sqrtf(value);
    case SQUARE: return value * value;
    default: return value;
    }
}

static inline float normalised(const Part *part, Output *out, float value) {
    float scaled = (value - part->low) / part->span, result = apply(part->function, scaled);
    /* Infinity, such as the logarithm of 0, still falls in a bucket. */
    if (out->checking && (!isfinite(scaled) || (part->boundaries.size ? isnan(result) : !isfinite(result))))
        out->not_finite = true;
    return result;
}

/* Each place of a vector has buckets of its own. */
static inline void push_bucket(const Part *part, Output *out, float value, int64_t place) {
    Py_ssize_t count = part->boundaries.size / 4, low = 0, high = count;
    while (low < high) {
        Py_ssize_t middle = (low + high) / 2;
        float boundary;
        memcpy(&boundary, part->boundaries.at + 4 * middle, 4);
        if (value < boundary) high = middle;
        else low = middle + 1;
    }
    push_id(out, low + place * (count + 1));
}

/* Fills all of `vector`, with zeros at the end. */
static inline bool read_vector(const Part *part, Text text, Text set, float *vector) {
    int64_t place = 0;
    if (part->width == 1) return to_float(text, vector);
    for (Text piece; next_piece(&text, set, &piece); place++)
        if (place == part->width || !to_float(piece, &vector[place])) return false;
    memset(vector + place, 0, (part->width - place) * sizeof(float));
    return true;
}

static bool read_pooled(const Part *part, Text text, Text set, float *pooled, float *vector) {
    int64_t count = 0;
    memset(pooled, 0, part->width * sizeof(float));
    for (Text step; next_piece(&text, part->inner, &step); count++) {
        if (!read_vector(part, step, set, vector)) return false;
        for (int64_t i = 0; i < part->width; i++) {
            if (part->pooler == SUM || part->pooler == MEAN) pooled[i] += vector[i];
            else if (!count || (part->pooler == MAX) == (vector[i] > pooled[i])) pooled[i] = vector[i];
        }
    }
    for (int64_t i = 0; part->pooler == MEAN && count && i < part->width; i++) pooled[i] /= (float)count;
    return true;
}

/* `width` numbers from each input. */
static bool encode_numbers(const Part *part, int64_t row, Output *out) {
    size_t size = part->width * sizeof(float);
    if (!buffer_reserve(&out->scratch, 2 * size)) return false;
    float *vector = (float *)out->scratch.data;
    for (const Input *input = part->inputs; input < part->inputs + part->input_count; input++) {
        const Column *column = input->column;
        if (is_text(column->type)) {
            Text text = text_at(column, row), set = input->separator;
            bool sound = part->inner.size ? read_pooled(part, text, set, vector, vector + part->width)
                                          : read_vector(part, text, set, vector);
            if (!sound) return false;
        } else if (part->width > 1) {
            return false;
        } else {
            *vector = column->type == INT64 ? (float)integer_at(column, row) : (float)number_at(column, row);
        }
        for (int64_t i = 0; i < part->width; i++) {
            float value = normalised(part, out, vector[i]);
            if (part->kind == BUCKETS) push_bucket(part, out, value, i);
            else PUSH(&out->floats, float, value);
        }
    }
    return true;
}

/* A sequence of numbers, as buckets or as `limit` steps of `width` with zeros where it has none. */
static bool encode_number_steps(const Part *part, int64_t row, Output *out) {
    Text rest = cell_text(part, part->inputs, row), step, piece;
    bool dense = part->kind == NUMBER_STEPS;
    float *padded = NULL;
    if (dense && !out->checking && !(padded = buffer_zeros(&out->floats, part->limit * part->width * sizeof(float))))
        return false;
    for (int64_t n = 0; n < limit_of(part, out) && next_cell(&rest, part->inputs->separator, &step); n++) {
        piece = step;
        for (int64_t i = 0; part->inner.size ? next_piece(&step, part->inner, &piece) : !i; i++) {
            float value;
            if (!to_float(piece, &value) || (i >= part->width && (dense || part->width > 1))) return false;
            if (padded) {
                padded[n * part->width + i] = normalised(part, out, value);
            } else {
                push_bucket(part, out, normalised(part, out, value), part->width > 1 ? i : 0);
                PUSH(&out->steps, int64_t, n);
            }
        }
    }
    return true;
}

bool encode_row(const Part *part, int64_t row, Output *out) {
    out->integers.size = out->floats.size = out->steps.size = out->scratch.size = 0;
    out->row_ids = out->row_beyond = out->not_finite = 0;
    switch (part->kind) {
    case ID: return encode_id(part, row, out);
    case TAGS: return encode_tags(part, row, out);
    case SEQUENCE: return encode_sequence(part, row, out);
    case LOOKUP: return encode_lookup(part, row, out);
    case CROSS:
    case JOIN: return encode_cross(part, row, out);
    case NUMBERS:
    case BUCKETS: return encode_numbers(part, row, out);
    default: return encode_number_steps(part, row, out);
    }
}

bool free_output(Output *out) {
    Buffer *buffers[] = {&out->integers, &out->floats, &out->steps, &out->scratch};
    bool failed = false;
    for (size_t i = 0; i < sizeof buffers / sizeof *buffers; i++) {
        failed |= buffers[i]->failed;
        buffer_free(buffers[i]);
    }
    return failed;
}

/* `counts` gets each row's `row_ids` and `row_beyond`, if the part can lose ids. */
static void check_part(const Part *part, int64_t rows, Output *out, Buffer *flags, Buffer *counts) {
    bool can_lose = part->id_source != HASH || part->kind == LOOKUP;
    int32_t *pair = can_lose ? buffer_extend(counts, rows * 2 * sizeof(int32_t)) : NULL;
    for (int64_t row = 0; row < rows; row++) {
        if (!encode_row(part, row, out) || out->not_finite) buffer_flag(flags, row, rows);
        if (pair) {
            *pair++ = out->row_ids;
            *pair++ = out->row_beyond;
        }
    }
}

PyObject *core_check(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *given, *batch;
    Table table;
    if (!PyArg_ParseTuple(args, "O!O", &PyTuple_Type, &given, &batch) || !table_open(&table, batch, false))
        return NULL;
    Py_ssize_t count = PyTuple_Size(given);
    Output out = {.checking = true};
    /* Each part's flags, and then each part's counts. */
    Buffer *found = calloc(2 * count + 1, sizeof(Buffer));
    Part *parts = found ? read_parts(given, table.columns, table.width) : (Part *)PyErr_NoMemory();
    PyObject *result = parts ? Py_BuildValue("({}{})") : NULL;
    if (result) {
        Py_BEGIN_ALLOW_THREADS
        for (Py_ssize_t i = 0; i < count; i++)
            if (parts[i].input_count) check_part(&parts[i], table.rows, &out, &found[i], &found[count + i]);
        Py_END_ALLOW_THREADS
    }
    if (free_output(&out)) {
        Py_CLEAR(result);
        PyErr_NoMemory();
    }
    for (Py_ssize_t i = 0; found && i < 2 * count; i++) {
        if (result && !flags_to_python(&found[i], PyTuple_GetItem(result, i / count), i % count)) Py_CLEAR(result);
        buffer_free(&found[i]);
    }
    free(found);
    free(parts);
    table_close(&table);
    return result;
}
