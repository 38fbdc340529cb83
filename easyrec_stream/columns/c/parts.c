/* Reads the parts that features/parts.py gives, and finds each one's place in an encoded row. */
#include "parts.h"

/* Far above what real features take. It keeps the sizes of blocks and batches from overflowing. */
#define MOST_SLOT_BYTES ((size_t)1 << 30)

static bool out_of_range(void) {
    PyErr_SetString(PyExc_ValueError, "A part's settings are out of range.");
    return false;
}

static bool read_inputs(PyObject *given, const Column *columns, Py_ssize_t width, Part *part) {
    for (Py_ssize_t i = 0; i < part->input_count; i++) {
        Input *input = &part->inputs[i];
        Py_ssize_t place;
        if (!PyArg_ParseTuple(PyTuple_GetItem(given, i), "ny#", &place, &input->separator.at,
                              &input->separator.size))
            return false;
        if (columns && (place < 0 || place >= width)) return out_of_range();
        input->column = columns ? &columns[place] : NULL;
    }
    return true;
}

static int shape_of(const Part *part) {
    if (part->kind == NUMBERS || part->kind == NUMBER_STEPS) return SOME_NUMBERS;
    if (part->kind == BUCKETS) return part->width == 1 && part->input_count == 1 ? ONE_ID : LIST;
    if (part->kind != CROSS && part->kind != JOIN) return part->kind == ID ? ONE_ID : LIST;
    for (Py_ssize_t i = 0; i < part->input_count; i++)
        if (part->inputs[i].separator.size) return LIST;
    return ONE_ID;
}

static void find_shape(Part *part) {
    part->slot.shape = shape_of(part);
    part->slot.id_bytes = part->size <= UINT32_MAX ? 4 : 8;
    part->slot.has_weights = part->kind == TAGS && (part->inner.size || part->input_count > 1);
    part->slot.has_steps = part->kind == SEQUENCE || part->kind == BUCKET_STEPS;
    part->slot.stores_steps = part->slot.has_steps && part->inner.size;
    part->slot.bytes = part->slot.shape == ONE_ID ? part->slot.id_bytes : 4;
    if (part->kind == NUMBER_STEPS) part->slot.bytes *= part->width * part->limit;
    else if (part->kind == NUMBERS && part->input_count) part->slot.bytes *= part->width * part->input_count;
}

static bool find_slots(Part *parts, Py_ssize_t count) {
    size_t *width = &parts[count].slot.start;
    for (int has_inputs = 0; has_inputs < 2; has_inputs++) {
        for (Part *part = parts; part < parts + count; part++) {
            if ((part->input_count > 0) != has_inputs) continue;
            find_shape(part);
            part->slot.start = *width;
            if ((*width += part->slot.bytes) > MOST_SLOT_BYTES) return out_of_range();
        }
    }
    return true;
}

static bool read_part(PyObject *given, const Column *columns, Py_ssize_t width, Part *part) {
    PyObject *inputs;
    if (!PyArg_ParseTuple(given, "iO!y#LLLiy#y#iiy#ffi", &part->kind, &PyTuple_Type, &inputs,
                          &part->inner.at, &part->inner.size, &part->size, &part->width, &part->limit,
                          &part->id_source, &part->word_hashes.at, &part->word_hashes.size,
                          &part->word_rows.at, &part->word_rows.size, &part->precision, &part->pooler,
                          &part->boundaries.at, &part->boundaries.size, &part->low, &part->span,
                          &part->function))
        return false;
    part->input_count = PyTuple_Size(inputs);
    part[1].inputs = part->inputs + part->input_count;
    bool is_valid = (part->input_count || part->kind == NUMBERS) && part->kind >= 0 && part->kind < KINDS &&
                    part->size > 0 && part->width > 0 && part->width <= INT32_MAX && part->limit > 0 &&
                    (part->kind != NUMBER_STEPS || part->limit <= INT32_MAX / part->width) &&
                    part->word_hashes.size == part->word_rows.size;
    if (!is_valid) return out_of_range();
    part->reciprocal = UINT64_MAX / (uint64_t)part->size;
    return read_inputs(inputs, columns, width, part);
}

Part *read_parts(PyObject *given, const Column *columns, Py_ssize_t width) {
    Py_ssize_t count = PyTuple_Size(given), input_count = 0;
    for (Py_ssize_t i = 0; i < count; i++) {
        PyObject *inputs = PyTuple_GetItem(PyTuple_GetItem(given, i), 1);
        Py_ssize_t size = inputs ? PyTuple_Size(inputs) : -1;
        if (size < 0) return NULL;
        input_count += size;
    }
    Part *parts = calloc(1, (count + 1) * sizeof(Part) + input_count * sizeof(Input));
    if (!parts) return (Part *)PyErr_NoMemory();
    parts->inputs = (Input *)(parts + count + 1);
    bool ok = true;
    for (Py_ssize_t i = 0; ok && i < count; i++) ok = read_part(PyTuple_GetItem(given, i), columns, width, &parts[i]);
    if (ok && find_slots(parts, count)) return parts;
    free(parts);
    return NULL;
}

PyObject *core_slots(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *given;
    Part *parts = PyArg_ParseTuple(args, "O!", &PyTuple_Type, &given) ? read_parts(given, NULL, 0) : NULL;
    if (!parts) return NULL;
    Buffer slots = {0};
    for (Py_ssize_t i = 0; i <= PyTuple_Size(given); i++) buffer_append(&slots, &parts[i].slot, sizeof(Slot));
    PyObject *result = slots.failed ? PyErr_NoMemory() : PyBytes_FromStringAndSize(slots.data, slots.size);
    buffer_free(&slots);
    free(parts);
    return result;
}
