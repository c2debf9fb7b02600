#include "repetition/report.h"

#include <math.h>

#include "base/file.h"

static const double MANY_TRUNCATED = 0.1;

Interval wilson_interval(int64_t hits, int64_t total) {
    const double z = 1.959963984540054;
    double n = (double)total, k = (double)hits;
    double middle = (k + z * z / 2) / (n + z * z),
           reach = z * sqrt(k * (n - k) / n + z * z / 4) / (n + z * z);
    return (Interval){hits ? middle - reach : 0, hits < total ? middle + reach : 1};
}

static json_int_t count_of(const json_t *rate, const char *key) {
    return json_integer_value(json_object_get(rate, key));
}

static json_t *new_rate(void) {
    return json_pack("{si si si si}", "prompts", 0, "finished", 0, "looped", 0, "truncated", 0);
}

static void count_trial(json_t *rate, const Trial *trial) {
    json_integer_set(json_object_get(rate, "prompts"), count_of(rate, "prompts") + 1);
    json_integer_set(json_object_get(rate, verdict_name(trial->verdict)),
                     count_of(rate, verdict_name(trial->verdict)) + 1);
}

static void count_in_group(json_t *groups, const char *name, const Trial *trial) {
    if (!json_object_get(groups, name))
        json_object_set_new(groups, name, new_rate());
    count_trial(json_object_get(groups, name), trial);
}

static void add_ratio(json_t *rate) {
    json_int_t looped = count_of(rate, "looped"), prompts = count_of(rate, "prompts");
    Interval interval = wilson_interval(looped, prompts);
    json_object_update_new(rate, json_pack("{sf s[ff]}", "repetition_ratio", (double)looped / (double)prompts,
                                           "ci95", interval.low, interval.high));
}

static json_t *with_ratios(json_t *groups) {
    const char *name;
    json_t *rate;
    json_object_foreach (groups, name, rate)
        add_ratio(rate);
    return groups;
}

json_t *report_build(const Trials *trials) {
    json_t *report = new_rate(), *categories = json_object(), *languages = json_object();
    json_int_t tokens = 0;
    for (const Trial *trial = trials->items; trial < trials->items + trials->count; trial++) {
        count_trial(report, trial);
        count_in_group(categories, category_name(trial->category), trial);
        count_in_group(languages, json_str(trial->language).data, trial);
        tokens += trial->tokens;
    }
    add_ratio(report);
    json_object_update_new(report,
                           json_pack("{so so sI}", "by_category", with_ratios(categories), "by_language",
                                     with_ratios(languages), "generated_tokens", tokens));
    return report;
}

static void print_row(const char *name, const json_t *rate) {
    const json_t *interval = json_object_get(rate, "ci95");
    Text label = {0};
    text_append_printable(&label, str_of(name));
    printf("%-10s %8lld %9lld %7lld %10lld %7.1f%%   %.1f%% to %.1f%%\n", label.data,
           count_of(rate, "prompts"), count_of(rate, "finished"), count_of(rate, "looped"),
           count_of(rate, "truncated"), 100 * json_number_value(json_object_get(rate, "repetition_ratio")),
           100 * json_number_value(json_array_get(interval, 0)),
           100 * json_number_value(json_array_get(interval, 1)));
    text_free(&label);
}

void report_print_table(const json_t *report) {
    printf("%-10s %8s %9s %7s %10s %8s   %s\n", "", "prompts", "finished", "looped", "truncated", "ratio",
           "95% interval");
    const char *const groupings[] = {"by_language", "by_category"}, *name;
    for (size_t i = 0; i < COUNT_OF(groupings); i++) {
        json_t *rate;
        json_object_foreach (json_object_get(report, groupings[i]), name, rate)
            print_row(name, rate);
    }
    print_row("all", report);
    double truncated = (double)count_of(report, "truncated") / (double)count_of(report, "prompts");
    if (truncated >= MANY_TRUNCATED)
        printf("\n%.0f%% of the answers were cut off while still saying new things. They do not count as "
               "loops,\nthough some might loop under a higher --max-new-tokens.\n",
               100 * truncated);
}

bool report_write_answers(const Trials *trials, const char *path, Error *err) {
    AtomicFile file;
    if (!atomic_file_open(&file, path, err))
        return false;
    for (const Trial *trial = trials->items; trial < trials->items + trials->count; trial++) {
        json_t *line = trial->output ? trial_to_json(trial) : NULL;
        if (line)
            json_print_line(file.stream, line);
        json_decref(line);
    }
    return atomic_file_commit(&file, err);
}

bool report_write(const Trials *trials, const json_t *report, const char *folder, Error *err) {
    return report_write_answers(trials, path_join(folder, "generations.jsonl").text, err) &&
           json_write(path_join(folder, "report.json").text, report, err);
}
