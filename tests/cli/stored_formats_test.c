/* What a release stored, every later one opens. These fixtures are never regenerated. */
#include "tests/support/tiny_model.h"

static void copy_folder(const char *from, const char *to) {
    Error err;
    StringList names = folder_list(from);
    REQUIRE_OK(folder_create(to, &err), err);
    for (int64_t i = 0; i < names.count; i++) {
        Path source = path_join(from, names.items[i]), target = path_join(to, names.items[i]);
        if (folder_exists(source.text))
            copy_folder(source.text, target.text);
        else
            REQUIRE_OK(file_copy(source.text, target.text, &err), err);
    }
    string_list_free(&names);
}

TEST(a_dpo_run_of_format_1_resumes_as_it_would_have_gone_on) {
    copy_folder(test_fixture("stored-v1").text, test_path("").text);
    CHECK_CONTAINS(run_align_ok("dpo --resume --out run").err, "resuming after step 3");
    const double unbroken[] = {0.693147, 0.709401, 0.559139, 0.508602, 0.451436, 0.518296};
    Curve loss = read_curve("run", "loss");
    CU_ASSERT_EQUAL(loss.count, 6);
    for (int step = 0; step < 6; step++)
        CHECK_NEAR(loss.values[step], unbroken[step], 1e-5);
}

TEST(a_run_of_a_later_format_is_refused) {
    copy_folder(test_fixture("stored-v1").text, test_path("").text);
    test_write("run/run.json", "{\"format_version\": 1000}");
    CHECK_REFUSED(1, "written by a later release", "dpo --resume --out run");
}
