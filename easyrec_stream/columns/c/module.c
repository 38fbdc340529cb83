/* The module easyrec_stream.columns._core. */
#include "farmhash.h"

static PyObject *core_fingerprint(PyObject *Py_UNUSED(module), PyObject *args) {
    Text text;
    if (!PyArg_ParseTuple(args, "y#", &text.at, &text.size)) return NULL;
    return PyLong_FromUnsignedLongLong(fingerprint(text));
}

static PyMethodDef methods[] = {
    {"draw", core_draw, METH_VARARGS, NULL},
    {"gather_text", core_gather_text, METH_VARARGS, NULL},
    {"bitmap_text", core_bitmap_text, METH_VARARGS, NULL},
    {"mark_rows", core_mark_rows, METH_VARARGS, NULL},
    {"check", core_check, METH_VARARGS, NULL},
    {"decode", core_decode, METH_VARARGS, NULL},
    {"gather", core_gather, METH_VARARGS, NULL},
    {"slots", core_slots, METH_VARARGS, NULL},
    {"join_ids", core_join_ids, METH_VARARGS, NULL},
    {"lay_out", core_lay_out, METH_VARARGS, NULL},
    {"find_lines", core_find_lines, METH_VARARGS, NULL},
    {"longest_value", core_longest_value, METH_VARARGS, NULL},
    {"read_fields", core_read_fields, METH_VARARGS, NULL},
    {"read_reply", core_read_reply, METH_VARARGS, NULL},
    {"encode_rows", core_encode_rows, METH_VARARGS, NULL},
    {"find_keys", core_find_keys, METH_VARARGS, NULL},
    {"link_rows", core_link_rows, METH_VARARGS, NULL},
    {"open_map", core_open_map, METH_VARARGS, NULL},
    {"remove_rows", core_remove_rows, METH_VARARGS, NULL},
    {"observe_keys", core_observe_keys, METH_VARARGS, NULL},
    {"fingerprint", core_fingerprint, METH_VARARGS, NULL},
    {"merge_gradients", core_merge_gradients, METH_VARARGS, NULL},
    {"pool_rows", core_pool_rows, METH_VARARGS, NULL},
    {"update_rows", core_update_rows, METH_VARARGS, NULL},
    {"use_huge_pages", core_use_huge_pages, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static PyModuleDef definition = {
    PyModuleDef_HEAD_INIT, .m_name = "_core", .m_size = -1, .m_methods = methods};

PyMODINIT_FUNC PyInit__core(void) {
    PyObject *module = buffer_init_type() ? NULL : PyModule_Create(&definition);
    if (module && PyModule_AddIntConstant(module, "SOURCE_CRC", SOURCE_CRC)) Py_CLEAR(module);
    return module;
}
