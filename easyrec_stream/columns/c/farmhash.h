/* TensorFlow's Fingerprint64 and FingerprintCat64. Most ids are short, so their part is inlined. */
#ifndef FARMHASH_H
#define FARMHASH_H

#include "core.h"

static const uint64_t K0 = 0xc3a5c85c97cb3127, K1 = 0xb492b66fbe98f273, K2 = 0x9ae16a3b2f90404f;

static inline uint64_t rotate(uint64_t value, int by) { return value >> by | value << (64 - by); }

static inline uint64_t shift_mix(uint64_t value) { return value ^ value >> 47; }

static inline uint64_t mix(uint64_t u, uint64_t v, uint64_t factor) {
    return shift_mix((v ^ shift_mix((u ^ v) * factor)) * factor) * factor;
}

uint64_t fingerprint_over_16_bytes(Text text);

static inline uint64_t fingerprint(Text text) {
    const char *at = text.at, *end = at + text.size;
    uint64_t size = (uint64_t)text.size, factor = K2 + size * 2;
    if (size == 0) return K2;
    if (size < 4) {
        const uint8_t *bytes = (const uint8_t *)at;
        uint64_t y = bytes[0] + ((uint64_t)bytes[size / 2] << 8);
        return shift_mix(y * K2 ^ (size + ((uint64_t)bytes[size - 1] << 2)) * K0) * K2;
    }
    if (size < 8) return mix(size + (half_word(at) << 3), half_word(end - 4), factor);
    if (size <= 16) {
        uint64_t a = whole_word(at) + K2, b = whole_word(end - 8);
        return mix(rotate(b, 37) * factor + a, (rotate(a, 25) + b) * factor, factor);
    }
    return fingerprint_over_16_bytes(text);
}

static inline uint64_t fingerprint_cat(uint64_t first, uint64_t second) {
    const uint64_t k = 0xc6a4a7935bd1e995;
    return shift_mix(shift_mix((first ^ k ^ shift_mix(second * k) * k) * k) * k);
}

#endif
