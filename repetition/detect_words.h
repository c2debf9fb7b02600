/* The loop detector's view of a text: words, numbers and marks, without spacing or case. */
#pragma once
#include "base/text.h"

typedef enum {
    WORD_MARK,   /* one character of punctuation, a symbol or a line break */
    WORD_NUMBER, /* in digits, English words or Chinese numerals */
    WORD_PLAIN,  /* a run of letters, an emoji, or one character of a script that has no spaces */
} WordKind;

typedef struct {
    size_t at;       /* in bytes */
    uint32_t symbol; /* a hash of the word in lower case */
    uint32_t value;  /* of a number in digits, modulo 2^32; else 0 */
    uint32_t size;   /* in bytes */
    WordKind kind;
} Word;

typedef LIST(Word) WordList;

static inline uint32_t hash_extend(uint32_t hash, uint32_t more) {
    hash = (hash + more) * 0x9e3779b1U;
    return hash ^ (hash >> 15);
}

/* The caller frees `items`. */
WordList words_split(Str text);
