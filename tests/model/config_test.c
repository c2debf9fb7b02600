#include "model/config.h"
#include "tests/support/command.h"

TEST(the_rope_base_is_read_from_either_place_and_saved_for_both_readers) {
    const char *const spellings[] = {
        "{\"rope_theta\": 500000}",
        "{\"rope_parameters\": {\"rope_type\": \"default\", \"rope_theta\": 500000}}"};
    for (size_t i = 0; i < COUNT_OF(spellings); i++) {
        ModelConfig config;
        Error err;
        REQUIRE_OK(config_load(&config, write_tiny_config(spellings[i]).text, &err), err);
        CHECK_NEAR(config.rope_theta, 500000, 0);
        CU_ASSERT(
            config_save(&config, &(TokenList){(int32_t[]){7, 2}, 2, 2}, test_path("saved.json").text, &err));
        json_t *saved = read_test_json("saved.json");
        CHECK_NEAR(number_in(saved, "rope_theta"), 500000, 0);
        CU_ASSERT_EQUAL(json_array_size(json_object_get(saved, "eos_token_id")), 2);
        json_decref(saved);
        config_free(&config);
    }
}

TEST(what_we_would_compute_differently_is_refused_by_name) {
    const char *const cases[][2] = {
        {"{\"model_type\": \"gpt2\"}", "\"gpt2\" is not supported"},
        {"{\"rope_scaling\": {\"type\": \"yarn\", \"factor\": 4}}", "\"yarn\" is not supported"},
        {"{\"attention_bias\": true}", "attention_bias"},
        {"{\"hidden_act\": \"gelu\"}", "gelu"},
        {"{\"quantization_config\": {}}", "quantization_config"},
        {"{\"num_key_value_heads\": 3}", "must be a multiple of"},
        {"{\"hidden_size\": -1}", "\"hidden_size\" must be a whole number"},
        {"{\"vocab_size\": null}", "\"vocab_size\" is missing"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        ModelConfig config;
        Error err = {0};
        CU_ASSERT_FALSE(config_load(&config, write_tiny_config(cases[i][0]).text, &err));
        CHECK_CONTAINS(err.message, cases[i][1]);
    }
}

TEST(a_sliding_window_limits_the_context) {
    ModelConfig config;
    Error err;
    REQUIRE_OK(config_load(&config,
                           write_tiny_config("{\"model_type\": \"mistral\", \"sliding_window\": 100}").text,
                           &err),
               err);
    CU_ASSERT_EQUAL(config.context, 100);
    config_free(&config);
}
