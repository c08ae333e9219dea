/* Running a vendor's tool from hosts of all kinds. */
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "compiler/targets/tool.h"
#include "tests/support/harness.h"

/* A daemon may have closed any of the standard descriptors, which new files then take. `sort` has
 * the same command line as the tools. */
LOOP_TEST(the_standard_descriptors_may_be_closed, 8) {
    char sort[MX_PATH_BYTES];
    ck_assert(mx_tool_find("sort", "MXJIT_NO_SUCH_TOOLKIT", "/usr", sort));
    int saved[3];
    for (int fd = 0; fd < 3; fd++) {
        saved[fd] = fcntl(fd, F_DUPFD, 100);
        if (_i >> fd & 1)
            close(fd);
    }
    mx_bytes output = {0};
    mxjit_status status = mx_tool_run(sort, "-r", "a\nb\n", 4, &output);
    for (int fd = 0; fd < 3; fd++) {
        dup2(saved[fd], fd);
        close(saved[fd]);
    }
    ASSERT_OK(status);
    ck_assert_uint_eq(output.size, 4);
    ck_assert_mem_eq(output.data, "b\na\n", 4);
    free(output.data);
}
