/* Checks and trims UTF-8. */
#include "split.h"

bool is_ascii(Text text) {
    uint64_t seen = 0, word;
    for (; text.size >= 8; text.at += 8, text.size -= 8) {
        memcpy(&word, text.at, 8);
        seen |= word;
    }
    while (text.size) seen |= (uint8_t)text.at[--text.size];
    return !(seen & HIGH_BITS);
}

bool is_utf8(Text text) {
    const uint8_t *at = (const uint8_t *)text.at;
    for (Py_ssize_t left = text.size, size; left; at += size, left -= size) {
        uint64_t word = HIGH_BITS;
        if (left >= 8) memcpy(&word, at, 8);
        size = word & HIGH_BITS ? 1 : 8;
        if (*at < 0x80) continue;
        size = character_size((char)*at);
        if (*at < 0xc2 || *at > 0xf4 || size > left) return false;
        /* The second byte's range rules out overlong forms, surrogates and all past U+10FFFF. */
        uint8_t least = *at == 0xe0 ? 0xa0 : *at == 0xf0 ? 0x90 : 0x80;
        uint8_t most = *at == 0xed ? 0x9f : *at == 0xf4 ? 0x8f : 0xbf;
        if (at[1] < least || at[1] > most) return false;
        for (Py_ssize_t i = 2; i < size; i++)
            if ((at[i] & 0xc0) != 0x80) return false;
    }
    return true;
}

/* Whether these `size` bytes are one space. */
static bool is_space(const char *text, Py_ssize_t size) {
    const uint8_t *at = (const uint8_t *)text;
    if (size == 1) return (*at >= '\t' && *at <= '\r') || (*at >= 0x1c && *at <= ' ');
    if (size == 2) return *at == 0xc2 && (at[1] == 0x85 || at[1] == 0xa0);
    if ((*at & 0xf0) != 0xe0 || (at[1] & 0xc0) != 0x80 || (at[2] & 0xc0) != 0x80) return false;
    int code = (*at & 0xf) << 12 | (at[1] & 0x3f) << 6 | (at[2] & 0x3f);
    return code == 0x1680 || (code >= 0x2000 && code <= 0x200a) || code == 0x2028 || code == 0x2029 ||
           code == 0x202f || code == 0x205f || code == 0x3000;
}

Text strip_spaces(Text text) {
    for (Py_ssize_t size = 1; size <= 3 && size <= text.size; size++) {
        if (is_space(text.at, size)) text.at += size;
        else if (!is_space(text.at + text.size - size, size)) continue;
        text.size -= size;
        size = 0;
    }
    return text;
}
