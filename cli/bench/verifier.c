/* Checking many results of one cell for little more than the price of one. */
#include "cli/bench/verifier.h"

#include <stdlib.h>
#include <string.h>

#include "cli/common/console.h"
#include "mxjit_host.h"
#include "runtime/base/arithmetic.h"

enum { FEW_ROWS = 8, BATCH_COLUMNS = 4096 };

static const int64_t budget = 2000000000; /* products, for a whole y */

/* The first row, the last, and rows between them at changing places within any tile. */
static int64_t row_of(const bench_verifier *verifier, int64_t sample) {
    if (sample == 0)
        return 0;
    int64_t step = (verifier->cell.m - 1) / mx_max(verifier->rows - 1, 1);
    return verifier->cell.m - 1 - (verifier->rows - 1 - sample) * (step - (step % 2 == 0));
}

void bench_free_verifier(bench_verifier *verifier) {
    free(verifier->x);
    free(verifier->latest);
    free(verifier->accepted);
    *verifier = (bench_verifier){.few_rows = verifier->few_rows};
}

static void turn_to(bench_verifier *verifier, const bench_rig *rig, const bench_cell *cell) {
    int64_t rows = verifier->few_rows ? mx_min(cell->m, FEW_ROWS) : cell->m;
    if (rows * cell->n > verifier->capacity) { /* fresh pages cost more than a download */
        bench_free_verifier(verifier);
        verifier->capacity = rows * cell->n;
        verifier->latest = cli_allocate((size_t)verifier->capacity, sizeof(uint16_t));
        verifier->accepted = cli_allocate((size_t)verifier->capacity, sizeof(uint16_t));
    }
    verifier->cell = *cell;
    verifier->rows = rows;
    verifier->has_accepted = false;
    if (!verifier->few_rows)
        return;
    free(verifier->x);
    verifier->x = cli_allocate((size_t)(verifier->rows * cell->k), sizeof(uint16_t));
    for (int64_t i = 0; i < verifier->rows; i++)
        memcpy(verifier->x + i * cell->k, rig->x_pool + row_of(verifier, i) * cell->k,
               cli_bytes(MXJIT_BF16, cell->k));
}

/* `args` lacks only the global scale. */
static mxjit_check_report check(const bench_rig *rig, const bench_cell *cell,
                                mxjit_check_args args) {
    mxjit_problem problem = bench_problem(cell);
    args.size = sizeof args;
    args.m = cell->m;
    args.global_scale = problem.global_scale ? &rig->quantized.global_scale : NULL;
    args.x_global_scale =
        bench_has_x_global_scale(cell) ? &(float){CLI_GAUSSIAN_GLOBAL_SCALE} : NULL;
    mxjit_check_report report = {.size = sizeof report};
    mxjit_status status = mxjit_host_check(&problem, &args, &report);
    if (status != MXJIT_WRONG_RESULT)
        cli_must(status);
    return report;
}

static mxjit_check_report check_whole(const bench_verifier *verifier, const bench_rig *rig) {
    const bench_cell *cell = &verifier->cell;
    size_t bytes = cli_bytes(MXJIT_BF16, cell->m * cell->n);
    cli_must(mxjit_download(rig->device, verifier->latest, rig->y.data, bytes));
    if (verifier->has_accepted && memcmp(verifier->latest, verifier->accepted, bytes) == 0)
        return (mxjit_check_report){0};
    return check(rig, cell,
                 (mxjit_check_args){.x = rig->x_pool,
                                    .codes = rig->quantized.codes,
                                    .scales = rig->quantized.scales,
                                    .y = verifier->latest,
                                    .budget = budget});
}

/* Gathers the columns into a small dense problem. */
static mxjit_check_report check_columns(const bench_verifier *verifier, const bench_rig *rig,
                                        const int64_t *columns, int64_t count) {
    bench_cell part = {.format = verifier->cell.format,
                       .m = verifier->rows,
                       .n = count,
                       .k = verifier->cell.k,
                       .acts = verifier->cell.acts,
                       .fp8 = verifier->cell.fp8};
    int64_t code_bytes = (int64_t)cli_bytes(part.format, part.k);
    int64_t scale_bytes = part.k / mxjit_type_block(part.format);
    uint8_t *codes = cli_allocate((size_t)count, (size_t)code_bytes);
    uint8_t *scales = cli_allocate((size_t)count, (size_t)scale_bytes);
    uint16_t *y = cli_allocate((size_t)(count * part.m), sizeof *y);
    for (int64_t j = 0; j < count; j++) {
        memcpy(codes + j * code_bytes, rig->quantized.codes + columns[j] * code_bytes,
               (size_t)code_bytes);
        memcpy(scales + j * scale_bytes, rig->quantized.scales + columns[j] * scale_bytes,
               (size_t)scale_bytes);
        for (int64_t i = 0; i < part.m; i++)
            y[i * count + j] = verifier->latest[i * verifier->cell.n + columns[j]];
    }
    mxjit_check_report report = check(
        rig, &part, (mxjit_check_args){.x = verifier->x, .codes = codes, .scales = scales, .y = y});
    report.row = row_of(verifier, report.row);
    report.column = columns[report.column];
    free(codes);
    free(scales);
    free(y);
    return report;
}

static bool is_known(const bench_verifier *verifier, int64_t column) {
    bool same = verifier->has_accepted;
    for (int64_t at = column; same && at < verifier->rows * verifier->cell.n;
         at += verifier->cell.n)
        same = verifier->latest[at] == verifier->accepted[at];
    return same;
}

static mxjit_check_report check_few_rows(const bench_verifier *verifier, const bench_rig *rig) {
    int64_t n = verifier->cell.n;
    const uint16_t *y = (const void *)rig->y.data;
    for (int64_t i = 0; i < verifier->rows; i++)
        cli_must(mxjit_download(rig->device, verifier->latest + i * n, y + row_of(verifier, i) * n,
                                cli_bytes(MXJIT_BF16, n)));
    mxjit_check_report report = {0};
    for (int64_t column = 0; column < n && report.wrong == 0;) {
        int64_t batch[BATCH_COLUMNS], count = 0;
        for (; column < n && count < BATCH_COLUMNS; column++)
            if (!is_known(verifier, column))
                batch[count++] = column;
        if (count > 0)
            report = check_columns(verifier, rig, batch, count);
    }
    return report;
}

bool bench_verify(bench_verifier *verifier, const bench_rig *rig, const bench_cell *cell,
                  char note[BENCH_NOTE_BYTES]) {
    if (bench_compare_cells(&verifier->cell, cell) != 0)
        turn_to(verifier, rig, cell);
    mxjit_check_report report =
        verifier->few_rows ? check_few_rows(verifier, rig) : check_whole(verifier, rig);
    if (report.wrong > 0) {
        snprintf(note, BENCH_NOTE_BYTES,
                 "y[%" PRId64 "][%" PRId64 "] is %g and should be %g; %" PRId64 " of %" PRId64
                 " checked are wrong",
                 report.row, report.column, report.got, report.expected, report.wrong,
                 report.checked);
        return false;
    }
    uint16_t *spare = verifier->accepted;
    verifier->accepted = verifier->latest;
    verifier->latest = spare;
    verifier->has_accepted = true;
    return true;
}
