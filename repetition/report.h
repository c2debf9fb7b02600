/* Loop rates: the share of looped answers, with Wilson's 95% interval. */
#pragma once
#include "repetition/trials.h"

typedef struct {
    double low, high;
} Interval;

Interval wilson_interval(int64_t hits, int64_t total);

/* prompts, finished, looped, truncated, repetition_ratio and ci95; the same in by_category and by_language;
 * and generated_tokens. There is at least one trial. */
json_t *report_build(const Trials *trials);
void report_print_table(const json_t *report);
/* A line for each trial that has an answer. */
bool report_write_answers(const Trials *trials, const char *path, Error *err);
/* generations.jsonl and report.json. */
bool report_write(const Trials *trials, const json_t *report, const char *folder, Error *err);
