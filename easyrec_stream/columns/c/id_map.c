/* A hash map from a key to the row that holds it, in arrays that features/id_map.py describes.
 * The arrays come from a checkpoint, so no link is followed unchecked. */
#include "core.h"

/* Keys are looked up this many at a time. A map is far larger than the caches, so each pass over them
 * asks for the entries that the next pass reads, and has no branch that depends on an entry. */
#define BLOCK 1024
/* The mark of a changed row. */
#define CHANGED 0xFF

typedef struct {
    int32_t first, next;
} Links;

typedef struct {
    /* How many more keys the map may take as it is, and a row below which none is free. */
    int64_t room, lowest_free;
} Usage;

/* Another array with a map's rows, and the values that a newly used row can start with. */
typedef struct {
    char *rows;
    const char *choices;
    /* The bytes of a row, and the number of choices, which is a power of two. */
    size_t size, choice_count;
} Fill;

typedef struct {
    int64_t *keys, *last_steps, *sightings;
    Links *links;
    uint8_t *marks;
    Usage *usage;
    Fill *fills;
    int64_t fill_count;
    int64_t height;
    /* The most times that `height` fits into 64 bits. */
    uint64_t reciprocal;
} Map;

/* Where a function returns false with no error set, the map is damaged. */

static inline int64_t bucket_of(Map map, int64_t key) { return remainder_of(key, map.height, map.reciprocal); }

static inline bool is_row(Map map, int64_t row) { return (uint64_t)row < (uint64_t)map.height; }

/* Row 0 in place of -1, without a branch. */
static inline int64_t or_first(int64_t row) { return row + (row < 0); }

/* Does nothing for the row -1, without a branch. */
static inline void set_if_row(int64_t *array, int64_t row, int64_t value) {
    int64_t unused, *targets[] = {&unused, array + or_first(row)};
    *targets[row >= 0] = value;
}

/* Looks up the keys whose row is -1 so far. Each round follows one link of their chains. */
static bool find_block(Map map, const int64_t *keys, int64_t *rows, int count) {
    int32_t pending[BLOCK], at[BLOCK], left = 0;
    bool goes_on[BLOCK], is_damaged = false;
    for (int i = 0; i < count; i++) pending[left] = i, left += rows[i] == -1;
    for (int j = 0; j < left; j++) {
        at[j] = (int32_t)bucket_of(map, keys[pending[j]]);
        __builtin_prefetch(map.links + at[j]);
    }
    for (int64_t depth = 0; left; depth++) {
        for (int j = 0; j < left; j++) {
            at[j] = depth ? map.links[at[j]].next : map.links[at[j]].first;
            __builtin_prefetch(map.keys + or_first(at[j]));
        }
        for (int j = 0; j < left; j++) is_damaged |= (uint32_t)at[j] + 1 > (uint32_t)map.height;
        if (is_damaged || depth > map.height) return false;
        for (int j = 0; j < left; j++) goes_on[j] = (at[j] != -1) & (map.keys[or_first(at[j])] != keys[pending[j]]);
        for (int j = 0; j < left; j++) {
            rows[pending[j]] = at[j];
            __builtin_prefetch(map.links + at[j] * goes_on[j]);
        }
        int kept = 0;
        for (int j = 0; j < left; j++) pending[kept] = pending[j], at[kept] = at[j], kept += goes_on[j];
        left = kept;
    }
    return true;
}

static bool find(Map map, const int64_t *keys, int64_t *rows, int64_t count) {
    for (int64_t at = 0; at < count; at += BLOCK)
        if (!find_block(map, keys + at, rows + at, count - at < BLOCK ? count - at : BLOCK)) return false;
    return true;
}

/* Looks up all the keys, and sets the `last_steps` of those that have a row. */
static bool touch(Map map, int64_t step, const int64_t *keys, int64_t *rows, int64_t count) {
    for (int64_t i = 0; i < count; i++) rows[i] = -1;
    if (!find(map, keys, rows, count)) return false;
    for (int64_t i = 0; i < count; i++) {
        __builtin_prefetch(map.last_steps + or_first(rows[i]), 1);
        __builtin_prefetch(map.marks + or_first(rows[i]), 1);
    }
    /* A key without a row needlessly marks the first. */
    for (int64_t i = 0; i < count; i++) set_if_row(map.last_steps, rows[i], step), map.marks[or_first(rows[i])] = CHANGED;
    return true;
}

/* Leaves each distinct key once, in the order of their first sightings, with its `repeats`.
 * Returns their number, or -1 with an error set. */
static int64_t merge_repeats(int64_t *keys, int64_t *repeats, int64_t count) {
    int bits = 2;
    while ((INT64_C(1) << bits) < 8 * count) bits++;
    int32_t *places = calloc((size_t)1 << bits, sizeof(int32_t)), distinct = 0;
    if (!places) return PyErr_NoMemory(), -1;
    for (int64_t i = 0; i < count; i++) {
        uint64_t at = (uint64_t)keys[i] * UINT64_C(0x9E3779B97F4A7C15) >> (64 - bits);
        while (places[at] && keys[places[at] - 1] != keys[i]) at = (at + 1) & ((UINT64_C(1) << bits) - 1);
        if (places[at]) repeats[places[at] - 1]++;
        else keys[distinct] = keys[i], repeats[distinct] = 1, places[at] = ++distinct;
    }
    free(places);
    return distinct;
}

/* Puts a row at the start of its key's chain, and returns the other row that this changes. */
static inline int64_t link_row(Map map, int64_t row, int64_t key) {
    int64_t bucket = bucket_of(map, key);
    map.links[row].next = map.links[bucket].first, map.links[bucket].first = (int32_t)row;
    return bucket;
}

/* `array[rows] = choices[keys % len(choices)]` */
static void fill_rows(Fill fill, const int64_t *keys, const int64_t *rows, int64_t count) {
    size_t size = fill.size, mask = fill.choice_count - 1;
    for (int64_t i = 0; i < count; i++) {
        __builtin_prefetch(fill.rows + rows[i] * size, 1);
        __builtin_prefetch(fill.choices + (keys[i] & mask) * size);
    }
    for (int64_t i = 0; i < count; i++) {
        char *row = fill.rows + rows[i] * size;
        const char *choice = fill.choices + (keys[i] & mask) * size;
        /* The usual sizes are constants, so that they are copied without a call. */
        if (size == 1) *row = *choice;
        else if (size == 4) memcpy(row, choice, 4);
        else if (size == 64) memcpy(row, choice, 64);
        else memcpy(row, choice, size);
    }
}

/* Gives the lowest free `rows` to as many of these new, distinct keys as fit. Returns how many, or -1. */
static int64_t add(Map map, int64_t step, const int64_t *keys, int64_t *rows, int64_t count) {
    if (count > map.usage->room) count = map.usage->room;
    if (count <= 0) return 0;
    int64_t row = map.usage->lowest_free;
    for (int64_t found = 0; found < count; row++) {
        if (!is_row(map, row)) return -1;
        rows[found] = row, found += map.keys[row] < 0;
    }
    for (int64_t i = 0; i < map.fill_count; i++) fill_rows(map.fills[i], keys, rows, count);
    for (int64_t i = 0; i < count; i++) {
        __builtin_prefetch(map.links + rows[i], 1);
        __builtin_prefetch(map.links + bucket_of(map, keys[i]), 1);
        map.keys[rows[i]] = keys[i], map.last_steps[rows[i]] = step, map.marks[rows[i]] = CHANGED;
    }
    for (int64_t i = 0; i < count; i++) map.marks[link_row(map, rows[i], keys[i])] = CHANGED;
    *map.usage = (Usage){map.usage->room - count, row};
    return count;
}

static bool remove_rows(Map map, const int64_t *rows, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        if (!is_row(map, rows[i])) return false;
        __builtin_prefetch(map.links + bucket_of(map, map.keys[rows[i]]), 1);
        __builtin_prefetch(map.links + rows[i], 1);
    }
    for (int64_t i = 0; i < count; i++) {
        int64_t row = rows[i], before = bucket_of(map, map.keys[row]);
        int32_t *link = &map.links[before].first;
        for (int64_t visited = 0; *link != row; link = &map.links[before].next) {
            if (!is_row(map, *link) || visited++ == map.height) return false;
            before = *link;
        }
        *link = map.links[row].next, map.links[row].next = -1, map.keys[row] = -1, map.last_steps[row] = INT64_MAX;
        map.marks[row] = map.marks[before] = CHANGED;
        map.usage->room++;
        if (row < map.usage->lowest_free) map.usage->lowest_free = row;
    }
    return true;
}

/* Frees the rows whose keys have not been seen after `step`. Returns how many, or -1. */
static int64_t expire(Map map, int64_t step) {
    int64_t rows[BLOCK], total = 0;
    for (int64_t row = 0; row < map.height;) {
        int64_t stale = 0, count = 0;
        for (; row < map.height && stale < BLOCK; row++) rows[stale] = row, stale += map.last_steps[row] <= step;
        for (int64_t i = 0; i < stale; i++) __builtin_prefetch(map.keys + rows[i], 1);
        for (int64_t i = 0; i < stale; i++) rows[count] = rows[i], count += map.keys[rows[i]] >= 0;
        if (!remove_rows(map, rows, count)) return -1;
        total += count;
    }
    return total;
}

typedef struct {
    /* `counted` is used only if `enough` is above 1. */
    Map admitted, counted;
    /* The keys that have not been seen after `expired_step` go, unless that is negative. */
    long long step, enough, expired_step;
    /* Unless this is set, no key is added if some do not fit. */
    int adds_some;
    /* The results: how many keys have expired, how many need a row in each map, and whether they fit. */
    long long expired, to_admit, to_count;
    bool all_fit;
} Step;

/* Finds the keys' rows, counts the sightings of those without one, and admits those that have had enough.
 * `scratch` has room for four times `count` numbers. */
static bool observe(Step *step, const int64_t *keys, int64_t *rows, int64_t count, int64_t *scratch) {
    Map admitted = step->admitted, counted = step->counted;
    int64_t *missing = scratch, *totals = missing + count, *own_rows = totals + count, *ready = missing, distinct = 0;
    int64_t enough = step->enough, to_admit = 0, to_count = 0;
    bool is_due = step->expired_step >= 0;
    if (!touch(admitted, step->step, keys, rows, count)) return false;
    if (is_due && (step->expired = expire(admitted, step->expired_step)) < 0) return false;
    for (int64_t i = 0; i < count; i++) missing[distinct] = keys[i], distinct += rows[i] < 0;
    if ((distinct = merge_repeats(missing, totals, distinct)) < 0) return false;
    if (enough > 1) {
        if (!touch(counted, step->step, missing, own_rows, distinct)) return false;
        if (is_due && expire(counted, step->expired_step) < 0) return false;
        for (int64_t i = 0; i < distinct; i++) __builtin_prefetch(counted.sightings + or_first(own_rows[i]));
        for (int64_t i = 0; i < distinct; i++) {
            totals[i] += (uint64_t)counted.sightings[or_first(own_rows[i])] * (own_rows[i] >= 0);
            to_admit += totals[i] >= enough, to_count += (totals[i] < enough) & (own_rows[i] < 0);
        }
    } else {
        to_admit = distinct;
    }
    step->to_admit = to_admit, step->to_count = to_count;
    step->all_fit = to_admit <= admitted.usage->room && (enough <= 1 || to_count <= counted.usage->room);
    if (!distinct || !(step->all_fit || step->adds_some)) return true;
    if (enough > 1) {
        ready = own_rows + count, to_admit = to_count = 0;
        for (int64_t i = 0; i < distinct; i++) {
            int64_t key = missing[i], total = totals[i];
            /* An admitted key's count goes back to 0, and its row is freed later. */
            set_if_row(counted.sightings, own_rows[i], total * (total < enough));
            ready[to_admit] = key, to_admit += total >= enough;
            missing[to_count] = key, totals[to_count] = total, to_count += (total < enough) & (own_rows[i] < 0);
        }
        if ((to_count = add(counted, step->step, missing, own_rows, to_count)) < 0) return false;
        for (int64_t i = 0; i < to_count; i++) counted.sightings[own_rows[i]] = totals[i];
    }
    return add(admitted, step->step, ready, own_rows, to_admit) >= 0 && find(admitted, keys, rows, count);
}

/* The entry points. A call takes less time than getting the GIL back would, so these keep it. */

/* Releases the arguments, and returns None or an error. */
static PyObject *finish(Py_buffer *views, int count, bool ok) {
    for (int i = 0; i < count; i++) PyBuffer_Release(&views[i]);
    if (!ok && !PyErr_Occurred()) PyErr_SetString(PyExc_ValueError, "A dynamic table's id map is damaged.");
    return ok ? Py_BuildValue("") : NULL;
}

/* Whether these are arrays of 8-byte entries, all as long as the first. */
static bool are_alike(const Py_buffer *views, int count) {
    for (int i = 0; i < count; i++)
        if (views[i].len != views->len || (views->len && (uintptr_t)views[i].buf % 8)) return false;
    return views->len / 8 <= INT32_MAX;
}

/* From the map's keys and links, which are all that a lookup needs. */
static bool read_links(const Py_buffer *views, Map *map) {
    map->keys = views[0].buf, map->links = views[1].buf, map->height = views->len / 8;
    if (map->height) map->reciprocal = UINT64_MAX / (uint64_t)map->height;
    return map->height && are_alike(views, 2);
}

/* A map that holds on to its arrays, since asking for them at each step would cost a fifth of the step's
 * work on them. The views are the map's own six, and then two for each fill. */
#define MAP_VIEWS 6
#define CAPSULE_NAME "id map"

typedef struct {
    Map map;
    Py_buffer views[];
} OpenMap;

static void close_map(PyObject *capsule) {
    OpenMap *open = PyCapsule_GetPointer(capsule, CAPSULE_NAME);
    for (int64_t i = 0; i < MAP_VIEWS + 2 * open->map.fill_count; i++) PyBuffer_Release(&open->views[i]);
    free(open);
}

static bool read_fill(PyObject *pair, int64_t height, Py_buffer *views, Fill *fill) {
    if (!PyArg_Parse(pair, "(w*y*)", &views[0], &views[1])) return false;
    size_t size = views[0].len / height, count = size ? views[1].len / size : 0;
    *fill = (Fill){views[0].buf, views[1].buf, size, count};
    return views[0].len % height == 0 && count && !(count & (count - 1));
}

static bool read_map(PyObject *arrays, PyObject *fills, Py_buffer *views, Map *map) {
    Py_buffer *marks = &views[4], *usage = &views[5];
    if (!PyArg_ParseTuple(arrays, "w*w*w*w*w*|w*", usage, marks, &views[0], &views[1], &views[2], &views[3]))
        return false;
    map->last_steps = views[2].buf, map->sightings = views[3].buf, map->marks = marks->buf, map->usage = usage->buf;
    bool ok = read_links(views, map) && are_alike(views, map->sightings ? 4 : 3) && marks->len == map->height &&
              usage->len == sizeof(Usage) && are_alike(usage, 1);
    for (int64_t i = 0; ok && i < map->fill_count; i++)
        ok = read_fill(PyTuple_GetItem(fills, i), map->height, views + MAP_VIEWS + 2 * i, &map->fills[i]);
    return ok;
}

PyObject *core_open_map(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *arrays, *fills;
    if (!PyArg_ParseTuple(args, "O!O!", &PyTuple_Type, &arrays, &PyTuple_Type, &fills)) return NULL;
    Py_ssize_t count = PyTuple_Size(fills), view_count = MAP_VIEWS + 2 * count;
    OpenMap *open = calloc(1, sizeof(OpenMap) + view_count * sizeof(Py_buffer) + count * sizeof(Fill));
    if (!open) return PyErr_NoMemory();
    open->map = (Map){.fills = (Fill *)(open->views + view_count), .fill_count = count};
    PyObject *capsule = PyCapsule_New(open, CAPSULE_NAME, close_map);
    if (!capsule) return free(open), NULL;
    if (read_map(arrays, fills, open->views, &open->map)) return capsule;
    Py_DECREF(capsule);
    return finish(NULL, 0, false);
}

/* Converts an argument that `open_map` has made, or None. */
static int to_map(PyObject *capsule, Map *map) {
    if (capsule == Py_None) return true;
    const OpenMap *open = PyCapsule_GetPointer(capsule, CAPSULE_NAME);
    if (open) *map = open->map;
    return open != NULL;
}

PyObject *core_find_keys(PyObject *Py_UNUSED(module), PyObject *args) {
    Py_buffer views[4], *keys = &views[2], *rows = &views[3];
    Map map = {0};
    if (!PyArg_ParseTuple(args, "y*y*y*w*", &views[0], &views[1], keys, rows)) return NULL;
    memset(rows->buf, -1, rows->len);
    return finish(views, 4, read_links(views, &map) && are_alike(keys, 2) && find(map, keys->buf, rows->buf, keys->len / 8));
}

PyObject *core_link_rows(PyObject *Py_UNUSED(module), PyObject *args) {
    Py_buffer views[2];
    Map map = {0};
    if (!PyArg_ParseTuple(args, "y*w*", &views[0], &views[1])) return NULL;
    bool ok = read_links(views, &map);
    memset(views[1].buf, -1, views[1].len);
    for (int64_t row = 0; ok && row < map.height; row++)
        if (map.keys[row] >= 0) link_row(map, row, map.keys[row]);
    return finish(views, 2, ok);
}

PyObject *core_remove_rows(PyObject *Py_UNUSED(module), PyObject *args) {
    Py_buffer rows;
    Map map = {0};
    if (!PyArg_ParseTuple(args, "O&y*", to_map, &map, &rows)) return NULL;
    return finish(&rows, 1, are_alike(&rows, 1) && remove_rows(map, rows.buf, rows.len / 8));
}

PyObject *core_observe_keys(PyObject *Py_UNUSED(module), PyObject *args) {
    Py_buffer views[2], *keys = &views[0], *rows = &views[1];
    Step step = {0};
    if (!PyArg_ParseTuple(args, "O&O&LLLpy*w*", to_map, &step.admitted, to_map, &step.counted, &step.enough,
                          &step.step, &step.expired_step, &step.adds_some, keys, rows))
        return NULL;
    int64_t *scratch = malloc(4 * keys->len + 1);
    bool has_maps = step.admitted.height && (step.enough <= 1 || step.counted.sightings);
    bool ok = (scratch || PyErr_NoMemory()) && has_maps && are_alike(keys, 2) &&
              observe(&step, keys->buf, rows->buf, keys->len / 8, scratch);
    free(scratch);
    PyObject *none = finish(views, 2, ok);
    Py_XDECREF(none);
    return none ? Py_BuildValue("LLLN", step.expired, step.to_admit, step.to_count, PyBool_FromLong(step.all_fit)) : NULL;
}
