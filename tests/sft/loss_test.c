#include "tests/support/tiny_model.h"

#define STILL                                                                                                \
    "sft --model model --template none --precision f32 --epochs 1 --stages 1 --no-shuffle --lr 0 --json "

static double loss_of(const char *rows, double *targets) {
    test_write("one.jsonl", rows);
    CommandResult result = run_align_ok(STILL "--data one.jsonl");
    *targets = number_in(result.json, "target_tokens");
    return number_in(result.json, "first_loss");
}

#define SHORT_ROW "{\"prompt\": \"a\", \"completion\": \"#\"}\n"
#define LONG_ROW "{\"prompt\": \"bqqqqqqqq\", \"completion\": \"#$%&#$%\"}\n"

TEST(the_loss_is_a_mean_over_the_steps_targets_however_it_is_split) {
    write_tiny_model("model", "{}");
    double few, many;
    double summed = loss_of(SHORT_ROW, &few) * 2 + loss_of(LONG_ROW, &many) * 8;
    CU_ASSERT(few == 2 && many == 8);
    test_write("sft.jsonl", SHORT_ROW LONG_ROW);
    /* With this epsilon the update is the gradient itself, so the weights compare every gradient. */
    run_align_ok(STILL "--lr 10 --adam-eps 100 --max-grad-norm 0 --out together --micro-batch-tokens 64");
    run_align_ok(STILL
                 "--lr 10 --adam-eps 100 --max-grad-norm 0 --out apart --micro-batch-tokens 1 --device cpu");
    json_t *record = read_test_json("apart/run.json");
    CHECK_NEAR(number_in(json_object_get(record, "plan"), "micro_batch_tokens"), 16,
               0); /* the two have 18 rows */
    json_decref(record);
    CHECK_NEAR(read_curve("together", "loss").values[0], summed / 10, 1e-5);
    CHECK_NEAR(read_curve("apart", "loss").values[0], summed / 10, 1e-5);
    CHECK_NEAR(read_curve("apart", "grad_norm").values[0] / read_curve("together", "grad_norm").values[0], 1,
               1e-5);
    CHECK_NEAR(weights_distance("apart", "together") / weights_distance("model", "together"), 0, 1e-5);
}

TEST(a_last_partial_step_is_divided_by_its_own_count) {
    write_tiny_model("model", "{}");
    double targets, alone = loss_of(SHORT_ROW, &targets);
    test_write("sft.jsonl", LONG_ROW LONG_ROW LONG_ROW LONG_ROW SHORT_ROW);
    run_align_ok(STILL "--batch-size 4 --out run");
    Curve loss = read_curve("run", "loss");
    CU_ASSERT_EQUAL(loss.count, 2);
    CHECK_NEAR(loss.values[0], loss_of(LONG_ROW, &targets), 1e-5);
    CHECK_NEAR(loss.values[1], alone, 1e-5);
}

TEST(dropped_records_are_listed_and_nothing_to_train_on_is_an_error) {
    write_tiny_model("model", "{}");
    test_write("sft.jsonl", SHORT_ROW LONG_ROW);
    CommandResult result = run_align_ok(STILL "--max-length 8 --out run");
    CU_ASSERT(number_in(result.json, "examples") == 1 && number_in(result.json, "dropped") == 1);
    json_t *dropped = read_test_json("run/dropped.jsonl");
    CHECK_NEAR(number_in(json_array_get(dropped, 0), "line"), 2, 0);
    json_decref(dropped);
    test_write("sft.jsonl", LONG_ROW);
    CHECK_REFUSED(1, "--max-length 17", STILL "--max-length 8");
}
