#include <ctype.h>

#include "repetition/suite.h"
#include "tests/support/test.h"

/* The first three words, or the first five Chinese characters. */
static Path opening_of(const Trial *trial) {
    Str text = json_str(trial->prompt);
    bool chinese = json_str(trial->language).data[0] == 'z';
    Path opening = {0};
    for (size_t at = 0, units = 0; at < text.size && at < 200; at++) {
        units += chinese ? (text.data[at] & 0xc0) != 0x80 : at == 0 || text.data[at] == ' ';
        if (units > (chinese ? 5 : 3))
            break;
        opening.text[at] = (char)tolower((unsigned char)text.data[at]);
    }
    return opening;
}

static json_int_t tally(json_t *counts, const char *key) {
    json_int_t count = json_integer_value(json_object_get(counts, key)) + 1;
    json_object_set_new_nocheck(counts, key, json_integer(count));
    return count;
}

TEST(the_suite_has_3868_different_prompts_in_two_equal_halves) {
    Trials trials = {0};
    suite_load(&trials);
    CU_ASSERT_EQUAL(trials.count, 3868);
    json_t *seen = json_object(), *openings = json_object(), *languages = json_object();
    for (const Trial *trial = trials.items; trial < trials.items + trials.count; trial++) {
        CU_ASSERT_EQUAL(tally(seen, json_str(trial->prompt).data), 1);
        CU_ASSERT_EQUAL(tally(seen, json_str(trial->id).data), 1);
        CU_ASSERT(tally(openings, opening_of(trial).text) <= 10);
        tally(languages, json_str(trial->language).data);
    }
    CU_ASSERT_EQUAL(json_integer_value(json_object_get(languages, "en")), 1934);
    CU_ASSERT_EQUAL(json_integer_value(json_object_get(languages, "zh")), 1934);
    json_decref(seen);
    json_decref(openings);
    json_decref(languages);
    trials_free(&trials);
}

TEST(a_sample_keeps_each_language_and_category_in_proportion) {
    Trials trials = {0};
    suite_load(&trials);
    trials_keep_sample(&trials, 100);
    int counts[2][CATEGORY_COUNT] = {0};
    for (const Trial *trial = trials.items; trial < trials.items + trials.count; trial++)
        counts[json_str(trial->language).data[0] == 'z'][trial->category]++;
    for (int language = 0; language < 2; language++)
        CU_ASSERT(counts[language][CATEGORY_GENERAL] == 40 && counts[language][CATEGORY_MATH] == 5 &&
                  counts[language][CATEGORY_CODE] == 5);
    trials_free(&trials);
}
