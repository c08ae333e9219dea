/* Compares our declarations of the CUDA Driver API with the toolkit's, where there is one. */
#include "tests/support/harness.h"

#if __has_include(<cuda.h>)
#include <cuda.h>
#endif

#if defined(CUDA_VERSION) && CUDA_VERSION >= 12080 /* the first that knows Blackwell */
#include <string.h>

#include "runtime/drivers/cuda_api.h"

#define TEXT_OF(name) #name
#define EXPANDED(name) TEXT_OF(name)

#define SAME_PLACE(ours, our_field, theirs, their_field)                                           \
    ck_assert_uint_eq(offsetof(ours, our_field), offsetof(theirs, their_field))

#define SAME_SHAPE(ours, theirs)                                                                   \
    ck_assert(sizeof(ours) == sizeof(theirs) && _Alignof(ours) >= _Alignof(theirs))

TEST(constants_are_the_toolkits) {
#define SAME_CONSTANT(name, value) ck_assert_int_eq(MX_CU_##name, CU_##name);
    MX_CUDA_CONSTANTS(SAME_CONSTANT)
#define SAME_RESULT(name, value) ck_assert_int_eq(MX_CU_##name, CUDA_##name);
    MX_CUDA_RESULTS(SAME_RESULT)
}

/* The header renames a function to its latest symbol. For one of them that is newer than the
 * oldest driver that we support, and the old symbol has the same prototype. */
static void assert_same_symbol(const char *ours, const char *theirs) {
    if (strcmp(ours, "cuEventElapsedTime") != 0)
        ck_assert_str_eq(ours, theirs);
}

TEST(functions_are_the_toolkits) {
#define SAME_FUNCTION(name, suffix, parameters)                                                    \
    ck_assert_msg(__builtin_types_compatible_p(__typeof__(name), CUresult parameters), #name);     \
    assert_same_symbol(#name #suffix, EXPANDED(name));
    MX_CUDA_FUNCTIONS(SAME_FUNCTION)
}

TEST(layouts_are_the_toolkits) {
    SAME_SHAPE(mx_cu_tensor_map, CUtensorMap);
    SAME_SHAPE(mx_cu_launch_attribute, CUlaunchAttribute);
    SAME_PLACE(mx_cu_launch_attribute, id, CUlaunchAttribute, id);
    SAME_PLACE(mx_cu_launch_attribute, value.enabled, CUlaunchAttribute,
               value.programmaticStreamSerializationAllowed);
    SAME_SHAPE(mx_cu_launch_config, CUlaunchConfig);
    SAME_PLACE(mx_cu_launch_config, grid, CUlaunchConfig, gridDimX);
    SAME_PLACE(mx_cu_launch_config, block, CUlaunchConfig, blockDimX);
    SAME_PLACE(mx_cu_launch_config, shared_bytes, CUlaunchConfig, sharedMemBytes);
    SAME_PLACE(mx_cu_launch_config, stream, CUlaunchConfig, hStream);
    SAME_PLACE(mx_cu_launch_config, attributes, CUlaunchConfig, attrs);
    SAME_PLACE(mx_cu_launch_config, attribute_count, CUlaunchConfig, numAttrs);
}
#else
TEST(declarations_are_the_toolkits) {
    test_skip("cuda.h was not found when this was built");
}
#endif
