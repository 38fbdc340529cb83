/* FarmHash's Fingerprint64, the algorithm by Geoff Pike that TensorFlow hashes ids with. */
#include "farmhash.h"

typedef struct {
    uint64_t low, high;
} Pair;

static inline Pair mix_32_bytes(const char *at, uint64_t a, uint64_t b) {
    uint64_t first = a + whole_word(at), sum = first + whole_word(at + 8) + whole_word(at + 16), last = whole_word(at + 24);
    return (Pair){sum + last, rotate(b + first + last, 21) + rotate(sum, 44) + first};
}

typedef struct {
    uint64_t x, y, z;
    Pair v, w;
} State;

static inline void mix_64_bytes(State *s, const char *at, uint64_t factor, uint64_t scale) {
    uint64_t x = rotate(s->x + s->y + s->v.low + whole_word(at + 8), 37) * factor ^ s->w.high * scale;
    s->y = rotate(s->y + s->v.high + whole_word(at + 48), 42) * factor + s->v.low * scale + whole_word(at + 40);
    s->x = rotate(s->z + s->w.low, 33) * factor;
    s->z = x;
    s->v = mix_32_bytes(at, s->v.high * factor, x + s->w.low);
    s->w = mix_32_bytes(at + 32, s->x + s->w.high, s->y + whole_word(at + 16));
}

/* Inlined, it would make each short id pay for saving its many registers. */
static __attribute__((noinline)) uint64_t over_64_bytes(const char *at, uint64_t size) {
    const uint64_t seed = 81;
    const char *last = at + size - 64;
    State s = {.x = seed * K2 + whole_word(at), .y = seed * K1 + 113};
    s.z = shift_mix(s.y * K2 + 113) * K2;
    /* A whole last block is left to the step after the loop, like a partial one. */
    for (; at < last; at += 64) mix_64_bytes(&s, at, K1, 1);
    uint64_t factor = K1 + ((s.z & 0xff) << 1);
    s.w.low += (size - 1) & 63;
    s.v.low += s.w.low;
    s.w.low += s.v.low;
    mix_64_bytes(&s, last, factor, 9);
    return mix(mix(s.v.low, s.w.low, factor) + shift_mix(s.y) * K0 + s.z,
               mix(s.v.high, s.w.high, factor) + s.x, factor);
}

uint64_t fingerprint_over_16_bytes(Text text) {
    const char *at = text.at, *end = at + text.size;
    uint64_t size = (uint64_t)text.size, factor = K2 + size * 2;
    if (size > 64) return over_64_bytes(at, size);
    uint64_t a = whole_word(at) * (size <= 32 ? K1 : K2), b = whole_word(at + 8), c = whole_word(end - 8) * factor;
    uint64_t y = rotate(a + b, 43) + rotate(c, 30) + whole_word(end - 16) * K2;
    uint64_t z = mix(y, a + rotate(b + K2, 18) + c, factor);
    if (size <= 32) return z;
    uint64_t e = whole_word(at + 16) * factor, f = whole_word(at + 24);
    uint64_t g = (y + whole_word(end - 32)) * factor, h = (z + whole_word(end - 24)) * factor;
    return mix(rotate(e + f, 43) + rotate(g, 30) + h, e + rotate(f + a, 18) + g, factor);
}
