#include "sft/stages.h"

#include <math.h>

#include "base/progress.h"
#include "base/random.h"

static const double LEAST_MATH_AND_CODE = 0.1, LEAST_GENERAL = 0.2;

static int64_t example_targets(const Example *example) {
    int64_t targets = 0;
    for (int i = 0; i < example->count; i++)
        targets += example->sequences[i].targets;
    return targets;
}

static bool draw_math(const Curriculum *curriculum, double share, bool *chosen, Error *err) {
    const Dataset *dataset = curriculum->dataset;
    int64_t have = dataset->category_targets[CATEGORY_MATH], other = dataset->target_tokens - have;
    double wanted = share < 1 ? share / (1 - share) * (double)other : fmax((double)have, 1);
    if (share < 1 && other == 0)
        return error_set(err,
                         "--math-share %g needs data that is not math, and all %lld target tokens are math",
                         share, (long long)have);
    if (wanted > (double)have + 0.5)
        return error_set(err,
                         "--math-share %g needs %.0f target tokens of math beside the %lld others, but the "
                         "data has %lld, a share of %.3f",
                         share, wanted, (long long)other, (long long)have,
                         (double)have / (double)dataset->target_tokens);
    LIST(int64_t) math = {0};
    for (int64_t i = 0; i < dataset->examples.count; i++) {
        bool is_math = dataset->examples.items[i].category == CATEGORY_MATH;
        chosen[i] = !is_math && share < 1;
        if (is_math)
            LIST_PUSH(&math, i);
    }
    random_shuffle(math.items, math.count, (uint64_t)curriculum->settings->seed);
    int64_t drawn = 0, examples = 0;
    for (int64_t i = 0; i < math.count; i++) {
        int64_t targets = example_targets(&dataset->examples.items[math.items[i]]);
        if ((double)drawn + 0.5 * (double)targets > wanted)
            break; /* passing over it for shorter ones would bias the draw */
        chosen[math.items[i]] = true;
        drawn += targets;
        examples++;
    }
    note("math       drew %lld of %lld examples: %.1f%% of the target tokens", (long long)examples,
         (long long)math.count, 100.0 * (double)drawn / (double)(drawn + (share < 1 ? other : 0)));
    free(math.items);
    return true;
}

/* Narrows `chosen` to the general examples, and returns their share of its target tokens. */
static double keep_general(const Dataset *dataset, bool *chosen) {
    int64_t all = 0, general = 0;
    for (int64_t i = 0; i < dataset->examples.count; i++) {
        const Example *example = &dataset->examples.items[i];
        all += chosen[i] ? example_targets(example) : 0;
        chosen[i] = chosen[i] && example->category == CATEGORY_GENERAL;
        general += chosen[i] ? example_targets(example) : 0;
    }
    return (double)general / (double)all;
}

static bool add_second_stage(Curriculum *curriculum, StageChoice choice, bool *chosen, Error *err) {
    double general = keep_general(curriculum->dataset, chosen);
    if (choice == STAGES_TWO && general == 0)
        return error_set(
            err, "stage 2 trains on what is neither math nor code, and this data has none; use --stages 1");
    if (choice == STAGES_AUTO && general > 1 - LEAST_MATH_AND_CODE) {
        note("stages     one: math and code are %.1f%% of the target tokens, and a second needs %.0f%%",
             100 * (1 - general), 100 * LEAST_MATH_AND_CODE);
    } else if (choice == STAGES_AUTO && general < LEAST_GENERAL) {
        note("stages     one: what is neither math nor code is %.1f%% of the target tokens, and a second "
             "needs %.0f%%",
             100 * general, 100 * LEAST_GENERAL);
    } else {
        note("stages     two: everything, then one epoch without math and code (%.1f%% of the target tokens)",
             100 * (1 - general));
        curriculum_add_stage(curriculum, chosen, 1);
    }
    return true;
}

bool sft_add_stages(Curriculum *curriculum, StageChoice choice, double math_share, Error *err) {
    int64_t count = curriculum->dataset->examples.count;
    bool *chosen = NEW(bool, count);
    for (int64_t i = 0; i < count; i++)
        chosen[i] = true;
    bool ok = math_share < 0 || draw_math(curriculum, math_share, chosen, err);
    if (ok) {
        curriculum_add_stage(curriculum, chosen, curriculum->settings->epochs);
        ok = choice == STAGES_ONE || add_second_stage(curriculum, choice, chosen, err);
    }
    free(chosen);
    return ok;
}
