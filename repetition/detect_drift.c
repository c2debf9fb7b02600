#include "repetition/detect_drift.h"

enum {
    PHRASE_BYTES = 16,  /* about four English words, or six Chinese characters */
    NEW_WORD_COST = 3,  /* so a drifting loop is over three quarters reused */
    LONGEST_NEWS = 100, /* bytes: what says more than this in one stretch has left its loop */
};

/* A word other than a mark, and the shortest phrase of PHRASE_BYTES that ends with it. */
typedef struct {
    size_t at;
    uint32_t symbol, size;
    uint32_t distance; /* in words, back to the phrase's last use; 0 if this is its first */
    uint32_t first;    /* the phrase's first word */
    bool is_number;
} Phrase;

typedef LIST(Phrase) PhraseList;

static PhraseList phrases_of(WordList words) {
    PhraseList phrases = {0};
    LIST_RESERVE(&phrases, words.count + 1);
    uint32_t first = 0, bytes = 0, last_value = 0;
    for (const Word *word = words.items; word < words.items + words.count; word++) {
        /* The numbers of a list's items say nothing new. */
        bool counts_on = word->value && word->value == last_value + 1;
        if (word->value)
            last_value = word->value;
        if (word->kind == WORD_MARK || counts_on)
            continue;
        Phrase *phrase = &phrases.items[phrases.count++];
        *phrase = (Phrase){word->at, word->symbol, word->size, .is_number = word->kind == WORD_NUMBER};
        for (bytes += word->size; bytes - phrases.items[first].size >= PHRASE_BYTES; first++)
            bytes -= phrases.items[first].size;
        phrase->first = first;
    }
    return phrases;
}

static void find_earlier_uses(PhraseList phrases) {
    typedef struct {
        uint32_t hash, after; /* one past the word that ended it last */
    } Use;
    uint32_t slots = 64;
    while (slots < 3 * phrases.count)
        slots *= 2;
    Use *uses = NEW(Use, slots);
    for (uint32_t i = 0; i < phrases.count; i++) {
        uint32_t hash = 0;
        for (uint32_t k = phrases.items[i].first; k <= i; k++)
            hash = hash_extend(hash, phrases.items[k].symbol);
        uint32_t slot = hash & (slots - 1);
        while (uses[slot].after && uses[slot].hash != hash)
            slot = (slot + 1) & (slots - 1);
        if (uses[slot].after)
            phrases.items[i].distance = i + 1 - uses[slot].after;
        uses[slot] = (Use){hash, i + 1};
    }
    free(uses);
}

/* Returns the first word of the ending that scores best, or the count of words if no ending is stale. More
 * news at the very end than the loop has ever come back from means that it has recovered. */
static int64_t stalest_ending(PhraseList phrases, size_t end, int64_t *stale) {
    int64_t start = phrases.count, reused_from = phrases.count, score = 0;
    int64_t last_news = -1, longest_news = 0, survived_news = 0;
    for (int64_t i = phrases.count - 1; i >= 0; i--) {
        const Phrase *word = &phrases.items[i];
        int64_t news = (int64_t)(end - word->at - word->size);
        if (news > LONGEST_NEWS)
            break;
        if (word->distance)
            reused_from = word->first;
        if (i < reused_from) {
            score -= NEW_WORD_COST * (int64_t)word->size;
            continue;
        }
        if (last_news < 0)
            last_news = news;
        else
            longest_news = max_i64(longest_news, news);
        end = word->at;
        score += word->is_number ? 0 : word->size; /* a grid reuses its numbers */
        if (score > *stale) {
            *stale = score;
            start = i;
            survived_news = longest_news;
        }
    }
    /* The cut may fall before a reused phrase is long enough to be known. */
    return last_news <= survived_news + 2 * PHRASE_BYTES ? start : phrases.count;
}

static int64_t median_distance(PhraseList phrases, int64_t start) {
    uint32_t *tally = NEW(uint32_t, phrases.count);
    for (int64_t i = start; i < phrases.count; i++)
        tally[phrases.items[i].distance]++;
    int64_t reused = phrases.count - start - tally[0], median = 1;
    for (int64_t below = tally[1]; 2 * below < reused;)
        below += tally[++median];
    free(tally);
    return median;
}

Drift drift_measure(WordList words, size_t end) {
    PhraseList phrases = phrases_of(words);
    find_earlier_uses(phrases);
    Drift drift = {0};
    int64_t start = stalest_ending(phrases, end, &drift.stale);
    if (start < phrases.count) {
        int64_t period = median_distance(phrases, start), onset = max_i64(0, start - period);
        drift.onset = phrases.items[onset].at;
        drift.second = phrases.items[onset + period].at;
        drift.rounds = (double)(phrases.count - onset) / period;
    }
    free(phrases.items);
    return drift;
}
