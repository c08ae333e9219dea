/* The files of schedules/, which the build embeds. */
#ifndef MX_SCHEDULE_FILES_H
#define MX_SCHEDULE_FILES_H

typedef struct {
    const char *name; /* without ".lua" */
    const char *source;
} mx_schedule_file;

/* Ends with a row whose name is NULL. */
extern const mx_schedule_file mx_schedule_files[];

#endif
