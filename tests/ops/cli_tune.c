/* mxjit tune. The unit tests have the tuner's decisions. */
#include "runtime/base/arithmetic.h"
#include "tests/ops/cli_shell.h"

static const struct {
    const char *arguments;
    int status;
    const char *message;
} refusals[] = {
    {"--weights mxfp4 --n 64 --k 64 --device sim", 1, "tuning needs a GPU"},
    {"--weights mxfp4 --n 64", 2, "give --model, or else"},
    {"--weights mxfp4 --n 64 --k 64 --shard 0/2", 2, "I from 1 to N"},
    {"merge all.json", 2, "merge takes"},
    {"merge all.json a.json --json", 2, "merge takes"},
    {"merge all.json none.json", 1, "cannot read the tuning records none.json"},
};

LOOP_TEST(tune_refuses_with_the_reason, MX_COUNT(refusals)) {
    outcome result = shell_in("", test_format("mxjit tune %s", refusals[_i].arguments));
    ASSERT_EXIT(result, refusals[_i].status);
    ASSERT_CONTAINS(result.err, refusals[_i].message);
}

TEST(other_commands_want_their_records_to_exist) {
    outcome result = on_device("run --weights mxfp4 --records none.json");
    ASSERT_EXIT(result, 1);
    ASSERT_CONTAINS(result.err, "none.json");
}

TEST(a_tuned_model_is_known_to_the_next_process) {
    write_text("config.json", "{\"model_type\": \"llama\", \"hidden_size\": 64, \"vocab_size\": 64,"
                              "\"intermediate_size\": 64, \"num_attention_heads\": 1,"
                              "\"num_hidden_layers\": 1}");
    const char *command = "tune --model . --weights mxfp4 --max-m 8 --candidates 2 --json";
    json_t *first = report_of(sabotaged("pose", command)),
           *second = report_of(sabotaged("pose", command));
    json_int_t races = (json_int_t)json_array_size(json_object_get(first, "races"));
    ck_assert_int_ge(races, 2);
    json_t *last = json_array_get(json_object_get(first, "races"), (size_t)races - 1);
    ASSERT_CONTAINS(json_string_value(json_object_get(last, "problem")), "silu");
    ck_assert_int_eq(json_integer_value(json_object_get(second, "known")), races);
    ck_assert_int_eq(json_integer_value(json_object_get(second, "compiled")), 0);
    outcome more =
        sabotaged("pose", "tune --weights mxfp4 --n 64 --k 64 --max-m 16 --candidates 2");
    ASSERT_EXIT(more, 0);
    ASSERT_CONTAINS(more.out, "     9 ..   16 ");
    ASSERT_CONTAINS(more.out, "1 known already\nrecords: cache/tuning.json");
    outcome run = on_device("run --weights mxfp4 --m 12 --n 64 --k 64 --check --log");
    ASSERT_EXIT(run, 0);
    ASSERT_CONTAINS(run.err, "as a tuning record chose");
    json_decref(first);
    json_decref(second);
}
