#include <sys/stat.h>
#include <unistd.h>

#include "tests/support/faults.h"
#include "tests/support/tiny_model.h"
#include "train/run_folder.h"

/* Twelve steps of stage 1 and three of stage 2. */
#define RUN "sft --model model --batch-size 2 --epochs 3 --lr 1e-3 "

static void train_unbroken(const char *flags) {
    write_tiny_model("model", "{}");
    write_chats("sft.jsonl", 7);
    run_align_ok(RUN "--out whole %s", flags);
}

static void check_equals_unbroken(void) {
    CU_ASSERT(same_bytes("run/metrics.jsonl", "whole/metrics.jsonl"));
    CU_ASSERT(same_bytes("run/model.safetensors", "whole/model.safetensors"));
    CU_ASSERT(same_bytes("run/stage1/model.safetensors", "whole/stage1/model.safetensors"));
    CU_ASSERT_FALSE(file_exists(test_path("run/checkpoints").text));
}

static void stop_at(int step, const char *flags) {
    fault_interrupt_at_step(step);
    CHECK_REFUSED(1, path_format("stopped after step %d,", step).text, RUN "--out run --overwrite %s", flags);
}

TEST(a_run_stopped_after_any_step_resumes_to_the_same_bytes) {
    train_unbroken("");
    for (int step = 1; step < 15; step++) {
        stop_at(step, "");
        CHECK_CONTAINS(run_align_ok(step % 2 ? "sft --resume --out run" : RUN "--resume --out run").err,
                       path_format("resuming after step %d\n", step).text);
        check_equals_unbroken();
    }
}

TEST(compact_state_resumes_to_the_same_bytes) {
    if (skip_without_bf16())
        return;
    train_unbroken("--state compact");
    stop_at(5, "--state compact");
    run_align_ok("sft --resume --out run");
    check_equals_unbroken();
}

TEST(a_damaged_checkpoint_gives_way_to_the_one_before) {
    train_unbroken("");
    for (int cut = 0; cut < 2; cut++) {
        stop_at(6, "--checkpoint-every 2");
        CU_ASSERT_FALSE(file_exists(test_path("run/checkpoints/step-2.safetensors").text));
        Path newest = test_path("run/checkpoints/step-6.safetensors");
        FILE *file = fopen(newest.text, "r+");
        REQUIRE(file);
        fseek(file, cut ? -1 : -5000, SEEK_END);
        CU_ASSERT(cut ? truncate(newest.text, ftell(file)) == 0 : fputs("flipped", file) >= 0);
        fclose(file);
        CommandResult result = run_align_ok("sft --resume --out run");
        CHECK_CONTAINS(result.err, cut ? "step-6.safetensors is cut off" : "checksum does not match");
        CHECK_CONTAINS(result.err, "resuming after step 4");
        check_equals_unbroken();
    }
}

TEST(a_full_disk_names_the_file_and_loses_no_checkpoint) {
    train_unbroken("");
    fault_full_disk_at("step-4");
    CHECK_REFUSED(1, "cannot write run/checkpoints/step-4.safetensors: No space left",
                  RUN "--out run --checkpoint-every 2");
    CHECK_CONTAINS(run_align_ok("sft --resume --out run").err, "resuming after step 2");
    check_equals_unbroken();
}

TEST(changed_settings_data_and_weights_are_refused_by_name) {
    train_unbroken("");
    stop_at(3, "");
    CHECK_REFUSED(1, "with --lr 0.002: in that run it was 0.001", "sft --resume --out run --lr 2e-3");
    CHECK_REFUSED(1, "the model has changed", "sft --resume --out run --model whole");
    CHECK_REFUSED(1, "is a run of `align sft`", "dpo --resume --out run");
    write_chats("sft.jsonl", 8);
    CHECK_REFUSED(1, "the data has changed", "sft --resume --out run");
}

TEST(resume_starts_afresh_without_a_run_and_leaves_a_finished_one_alone) {
    train_unbroken("");
    run_align_ok(RUN "--resume --out run");
    check_equals_unbroken();
    CommandResult again = run_align_ok(RUN "--resume --out run --json");
    CHECK_CONTAINS(again.err, "already finished");
    CHECK_NEAR(number_in(again.json, "steps"), 15, 0);
    CHECK_REFUSED(1, "the model has changed", "sft --resume --out run --model whole");
}

TEST(two_runs_cannot_share_a_folder) {
    train_unbroken("");
    stop_at(1, "");
    int lock;
    Error err;
    REQUIRE_OK(run_folder_lock(test_path("run").text, &lock, &err), err);
    CHECK_REFUSED(1, "another align is training in run", "sft --resume --out run");
    CHECK_REFUSED(1, "another align is training in run", RUN "--overwrite --out run");
    close(lock);
    CHECK_CONTAINS(run_align_ok("sft --resume --out run").err, "resuming after step 1");
}

TEST(a_resume_clears_away_half_written_files) {
    train_unbroken("");
    stop_at(1, "");
    Path leftover = test_write("run/model.safetensors.123.partial", "cut"),
         own = test_write("run/notes.partial", "mine");
    run_align_ok("sft --resume --out run");
    CU_ASSERT(!file_exists(leftover.text) && file_exists(own.text));
}
