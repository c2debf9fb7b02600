/* Finds repetition that has no fixed period: an ending made of phrases that the text has used before. */
#pragma once
#include "repetition/detect_words.h"

typedef struct {
    size_t onset, second; /* where the first two rounds start, in bytes */
    double rounds;        /* 0 if the text ends on something new */
    int64_t stale;        /* bytes of reused words, less a charge for the new ones among them */
} Drift;

/* `end` is where the text stops, in bytes. */
Drift drift_measure(WordList words, size_t end);
