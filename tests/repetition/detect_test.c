#include "repetition/detect.h"

#include "tests/support/test.h"

static const char paragraph[] =
    "The harbour wakes before the town does. Trawlers come in on the grey tide, and gulls follow them past "
    "the "
    "breakwater, quarrelling over scraps. On the quay a woman in yellow boots sorts crabs by size while her "
    "brother argues with a buyer about ice. By seven the auction bell has rung twice, vans are backing up to "
    "the "
    "shed, and someone has hosed down the cobbles. Visitors who arrive later find only coiled rope, a smell "
    "of "
    "diesel, and a cafe whose owner remembers every wreck since her childhood. She will tell you which "
    "families "
    "left for the mines, why the lighthouse was painted red, and how a whale once blocked the channel for "
    "nine "
    "days, if you order another pot of tea and promise not to write any of it down.\n";

static const char table[] =
    "| Planet | Moons | Rings |\n|---|---|---|\n| Mercury | 0 | No |\n| Venus | 0 | No |\n"
    "| Earth | 1 | No |\n| Mars | 2 | No |\n| Jupiter | 95 | Yes |\n| Saturn | 146 | Yes |";

static Text repeated(const char *lead, const char *unit, int times) {
    Text text = {0};
    text_append(&text, str_of(lead));
    for (int i = 0; i < times; i++)
        text_append(&text, str_of(unit));
    return text;
}

/* One line for each of the fillers, which spaces separate. */
static Text filled(const char *before, const char *fillers, const char *after) {
    Text text = {0};
    while (*fillers) {
        int size = (int)strcspn(fillers, " ");
        text_printf(&text, "%s%.*s%s", before, size, fillers, after);
        fillers += size + (fillers[size] == ' ');
    }
    return text;
}

/* Frees the text. */
static Loop detect(Text text, Ending ending) {
    Loop loop = loop_detect(text_str(&text), ending);
    text_free(&text);
    return loop;
}

static bool is_loop(Loop loop, LoopKind kind, int64_t onset, int64_t period) {
    return loop.kind == kind && loop.onset == onset && loop.period == period;
}

TEST(exact_loops_report_their_onset_and_period_in_characters) {
    for (Ending ending = ENDED_AT_CAP; ending <= ENDED_UNKNOWN; ending++) {
        CU_ASSERT(is_loop(detect(repeated("Well: ", "xy", 200), ending), LOOP_EXACT, 6, 2));
        CU_ASSERT(is_loop(detect(repeated("答案是", "我不知道该怎么办", 50), ending), LOOP_EXACT, 3, 8));
        CU_ASSERT(
            is_loop(detect(repeated("Story:", paragraph, 4), ending), LOOP_EXACT, 6, sizeof paragraph - 1));
        CU_ASSERT(is_loop(detect(repeated("Done.", "\n", 400), ending), LOOP_EXACT, 5, 1));
    }
}

TEST(an_onset_is_never_inside_a_character) {
    /* U+597D and U+4F7D end in the same byte. */
    CU_ASSERT(is_loop(detect(repeated("\xe4\xbd\xbd", "很好", 50), ENDED_AT_CAP), LOOP_EXACT, 1, 2));
}

TEST(a_loop_is_found_wherever_it_is_cut) {
    Text text = repeated("答案是", "我不知道该怎么办", 50);
    for (int cut = 0; cut < 24; cut++) {
        Str raw = {text.data, text.size - cut};
        CU_ASSERT(is_loop(loop_detect(raw, ENDED_AT_CAP), LOOP_EXACT, 3, 8));
        Text decoded = {0};
        text_append_utf8(&decoded, raw);
        CU_ASSERT(is_loop(detect(decoded, ENDED_AT_CAP), LOOP_EXACT, 3, 8));
    }
    text_free(&text);
}

TEST(text_that_keeps_saying_new_things_never_loops) {
    for (size_t size = 0; size < sizeof paragraph; size++)
        CU_ASSERT_EQUAL(loop_detect((Str){paragraph, size}, ENDED_AT_CAP).kind, LOOP_NONE);
}

TEST(a_closing_chorus_loops_only_at_the_cap) {
    const char *chorus =
        "Row the boat home, the lamps are low,\nthe nets are full and the west winds blow.\n";
    CU_ASSERT_EQUAL(detect(repeated(paragraph, chorus, 3), ENDED_UNKNOWN).kind, LOOP_NONE);
    CU_ASSERT_EQUAL(detect(repeated(paragraph, chorus, 3), ENDED_AT_CAP).kind, LOOP_EXACT);
}

TEST(text_that_breaks_off_is_judged_as_cut) {
    Text text = repeated(
        paragraph, "Row the boat home, the lamps are low\nthe nets are full and the west winds blow\n", 3);
    CU_ASSERT_EQUAL(loop_detect(text_str(&text), ENDED_UNKNOWN).kind, LOOP_NONE);
    text.size -= strlen(" winds blow\n");
    CU_ASSERT_EQUAL(detect(text, ENDED_UNKNOWN).kind, LOOP_EXACT);
}

TEST(a_numbered_list_of_shuffled_items_drifts) {
    const char *const verbs[] = {"grasp", "acquire", "comprehend"};
    Text text = {0};
    for (int i = 1; i <= 100; i++)
        text_printf(&text, "%d. To %s\n", i, verbs[i * i * i % 101 % 3]);
    CU_ASSERT_EQUAL(detect(text, ENDED_AT_CAP).kind, LOOP_DRIFTING);
}

TEST(a_paragraph_that_comes_round_twice_loops_at_the_cap) {
    CU_ASSERT(is_loop(detect(repeated("", paragraph, 2), ENDED_AT_CAP), LOOP_EXACT, 0, sizeof paragraph - 1));
}

TEST(counting_loops_count_in_digits_words_or_chinese) {
    Text digits = filled("", "7 8 9 10 11 12 13 14", ". Click the blue button again.\n");
    CU_ASSERT(is_loop(detect(digits, ENDED_AT_CAP), LOOP_COUNTING, 0, 32));
    Text words = filled("The ", "eighteenth nineteenth twentieth twenty-first twenty-second twenty-third",
                        " reason is that it is cheap.\n");
    CU_ASSERT(is_loop(detect(words, ENDED_AT_CAP), LOOP_COUNTING, 0, 43));
    Text chinese = filled("第", "八 九 十 十一 十二 二十一", "步：把水倒入杯中，观察变化。\n");
    CU_ASSERT(is_loop(detect(chinese, ENDED_AT_CAP), LOOP_COUNTING, 0, 17));
}

TEST(bare_numbers_loop_only_if_they_count) {
    Text counter = {0}, data = {0};
    for (int i = 1; i < 150; i++) {
        text_printf(&counter, "%d, ", i);
        text_printf(&data, "| %d | %d | %d |\n", i, i * i * 37 % 1009, i * i * i % 811);
    }
    CU_ASSERT_EQUAL(detect(counter, ENDED_UNKNOWN).kind, LOOP_COUNTING);
    CU_ASSERT_EQUAL(detect(data, ENDED_AT_CAP).kind, LOOP_NONE);
}

TEST(swapped_words_drift) {
    Text text = filled("You can also use the output to make a ",
                       "film song game book play poem quiz map comic mural "
                       "chart dance logo speech puzzle recipe",
                       ".\n");
    Loop loop = detect(text, ENDED_AT_CAP);
    CU_ASSERT_EQUAL(loop.kind, LOOP_DRIFTING);
    CHECK_NEAR(loop.onset, 0, 10);
    CHECK_NEAR(loop.period, 44, 2);
}

TEST(a_growing_phrase_drifts) {
    Text text = {0};
    for (int round = 1; round < 12; round++) {
        text_append(&text, str_of("他是我"));
        for (int i = 0; i < round; i++)
            text_append(&text, str_of("朋友的"));
        text_append(&text, str_of("老师。"));
    }
    CU_ASSERT_EQUAL(detect(text, ENDED_UNKNOWN).kind, LOOP_DRIFTING);
}

TEST(growing_white_space_drifts) {
    Text text = repeated("Done.", "", 0);
    for (int indent = 0; indent < 30; indent++)
        text_printf(&text, "\n%*s", indent, "");
    CU_ASSERT(is_loop(detect(text, ENDED_UNKNOWN), LOOP_DRIFTING, 5, 1));
}

TEST(tables_grids_and_code_are_not_loops) {
    for (Ending ending = ENDED_AT_CAP; ending <= ENDED_UNKNOWN; ending++) {
        CU_ASSERT_EQUAL(loop_detect(str_of(table), ending).kind, LOOP_NONE);
        CU_ASSERT_EQUAL(detect(repeated("", "|   |   |   |   |   |   |   |   |\n", 8), ending).kind,
                        LOOP_NONE);
        CU_ASSERT_EQUAL(detect(repeated("", "[0, 0, 0, 0, 0, 0, 0, 0, 0],\n", 9), ending).kind, LOOP_NONE);
        Text code = filled("    parser.add_argument(\"--",
                           "input output_folder learning_rate batch_size verbose warmup_steps seed", "\")\n");
        CU_ASSERT_EQUAL(detect(code, ending).kind, LOOP_NONE);
    }
}

TEST(a_loop_that_recovers_is_not_a_loop) {
    Text text = repeated("", "Let me check that once more. ", 40);
    text_append(&text, str_of("Yes, the answer is Lisbon, on the Tagus."));
    CU_ASSERT_EQUAL(detect(text, ENDED_AT_CAP).kind, LOOP_NONE);
}

TEST(bytes_that_are_not_text_are_harmless) {
    char bytes[1000];
    for (int value = 0; value < 256; value++) {
        memset(bytes, value, sizeof bytes);
        CU_ASSERT_EQUAL(loop_detect((Str){bytes, sizeof bytes}, ENDED_AT_CAP).kind, LOOP_EXACT);
        for (size_t i = 0; i < sizeof bytes; i++)
            bytes[i] = (char)((i * i * i * 7919 + value * i) % 1009);
        CU_ASSERT_EQUAL(loop_detect((Str){bytes, sizeof bytes}, ENDED_AT_CAP).kind, LOOP_NONE);
    }
}

/* Nearly every period matches for megabytes here, so comparing them one by one would not finish. */
TEST(a_huge_loop_takes_linear_time) {
    CU_ASSERT(is_loop(detect(repeated("So: ", "ab", 1 << 21), ENDED_AT_CAP), LOOP_EXACT, 4, 2));
}
