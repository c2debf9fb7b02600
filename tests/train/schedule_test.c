#include "tests/support/test.h"
#include "train/schedule.h"

TEST(cosine_warms_up_and_falls_to_its_floor) {
    TrainSettings settings = {
        .lr = 2, .schedule = SCHEDULE_COSINE, .warmup_steps = -1, .warmup_share = 0.2, .final_lr_share = 0.1};
    CHECK_NEAR(schedule_rate(&settings, 5, 100), 0.5, 1e-12);
    CHECK_NEAR(schedule_rate(&settings, 20, 100), 2, 1e-12);
    CHECK_NEAR(schedule_rate(&settings, 60, 100), 1.1, 1e-12);
    CHECK_NEAR(schedule_rate(&settings, 99, 100), 0.2, 1e-3);
    CHECK_NEAR(schedule_rate(&settings, 0, 1), 2, 1e-12);
}

TEST(multi_step_drops_at_80_and_90_percent) {
    TrainSettings settings = {.lr = 1, .schedule = SCHEDULE_MULTI_STEP};
    CHECK_NEAR(schedule_rate(&settings, 79, 100), 1, 0);
    CHECK_NEAR(schedule_rate(&settings, 80, 100), 0.316, 0);
    CHECK_NEAR(schedule_rate(&settings, 90, 100), 0.1, 0);
}
