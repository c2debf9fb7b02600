#include "tests/support/tiny_model.h"

TEST(stage_two_is_a_fresh_run_on_the_general_examples) {
    write_tiny_model("model", "{}");
    write_chats("sft.jsonl", 3);
    write_chats("general.jsonl", 2);
    CommandResult result =
        run_align_ok("sft --model model --batch-size 1 --epochs 2 --lr 1e-3 --no-shuffle --json --out run");
    CHECK_CONTAINS(result.err, "stages     two");
    CU_ASSERT_EQUAL(json_array_size(json_object_get(result.json, "stages")), 2);
    Curve step = read_curve("run", "step"), rate = read_curve("run", "learning_rate");
    CU_ASSERT(step.count == 8 && step.values[7] == 8 && rate.values[5] < 3e-4 && rate.values[6] == 1e-3);

    run_align_ok("sft --model model --batch-size 1 --epochs 2 --lr 1e-3 --no-shuffle --stages 1 --out first");
    run_align_ok("sft --model first --batch-size 1 --epochs 1 --lr 1e-3 --no-shuffle --data general.jsonl "
                 "--out second");
    CU_ASSERT(same_bytes("run/stage1/model.safetensors", "first/model.safetensors"));
    CU_ASSERT(same_bytes("run/model.safetensors", "second/model.safetensors"));
}

TEST(one_stage_runs_when_a_second_would_be_pointless_and_says_why) {
    write_tiny_model("model", "{}");
    write_chats("chats.jsonl", 2);
    CHECK_CONTAINS(run_align_ok("sft --model model --data chats.jsonl --max-steps 1").err,
                   "one: math and code are 0.0%");
    CHECK_CONTAINS(run_align_ok("sft --model model --data code=chats.jsonl --max-steps 1").err,
                   "one: what is neither math nor code is 0.0%");
    CU_ASSERT_FALSE(file_exists(test_path("runs/sft-2/stage1").text));
    CHECK_REFUSED(1, "this data has none", "sft --model model --data code=chats.jsonl --stages 2");
}

TEST(math_is_drawn_to_its_share_or_the_shortfall_is_named) {
    write_tiny_model("model", "{}");
    write_chats("chats.jsonl", 120);
    CommandResult result =
        run_align_ok("sft --model model --data chats.jsonl --math-share 0.2 --epochs 1 --json");
    const json_t *stages = json_object_get(result.json, "stages");
    CHECK_NEAR(number_in(json_array_get(stages, 1), "target_tokens") /
                   number_in(json_array_get(stages, 0), "target_tokens"),
               0.8, 0.005);
    CHECK_REFUSED(1, "--math-share 0.75 needs", "sft --model model --data chats.jsonl --math-share 0.75");
}
