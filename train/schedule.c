#include "train/schedule.h"

#include <math.h>

int64_t schedule_warmup_steps(const TrainSettings *settings, int64_t total_steps) {
    if (settings->warmup_steps >= 0)
        return settings->warmup_steps;
    /* Rounded down, or a run of one step would spend it at a rate of zero. */
    return settings->schedule == SCHEDULE_CONSTANT ? 0
                                                   : (int64_t)(settings->warmup_share * (double)total_steps);
}

double schedule_rate(const TrainSettings *settings, int64_t step, int64_t total_steps) {
    int64_t warmup = schedule_warmup_steps(settings, total_steps);
    if (step < warmup)
        return settings->lr * (double)step / (double)warmup;
    if (settings->schedule == SCHEDULE_MULTI_STEP)
        return settings->lr * (10 * step < 8 * total_steps ? 1 : 10 * step < 9 * total_steps ? 0.316 : 0.1);
    if (settings->schedule == SCHEDULE_CONSTANT)
        return settings->lr;
    double height = 0.5 + 0.5 * cos(M_PI * (double)(step - warmup) / (double)(total_steps - warmup));
    return settings->lr * (settings->final_lr_share + (1 - settings->final_lr_share) * height);
}
