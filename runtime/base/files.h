/* Writing files that others may be reading. Where a function gives false, errno has the cause. */
#ifndef MX_RUNTIME_BASE_FILES_H
#define MX_RUNTIME_BASE_FILES_H

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>

/* Also false if the file ends first. */
bool mx_read_all(int descriptor, void *data, size_t bytes);
bool mx_write_all(int descriptor, const void *data, size_t bytes);

/* What we create may hold GPU code, so it is never writable by everyone, whatever the umask. */
enum { MX_FILE_MODE = 0664, MX_FOLDER_MODE = 0775 };

/* Makes the folders that lead to a file. Opening the file then tells whether that worked. */
void mx_make_parents(const char *path);

/* The next contents of a file. Readers, and a crash, find the old contents or all of the new. A
 * file keeps its permissions, a link stays a link, and a read-only file is refused. A device or a
 * pipe is written through. */
typedef struct {
    int descriptor;
    char path[PATH_MAX]; /* empty when writing through */
    char target[PATH_MAX];
} mx_draft;

bool mx_draft_open(mx_draft *draft, const char *path);
bool mx_draft_commit(mx_draft *draft); /* discards the draft if it fails */
void mx_draft_discard(mx_draft *draft);

typedef bool mx_file_writer(int descriptor, const void *context);

/* Opens a draft, writes it and commits it. */
bool mx_file_replace(const char *path, mx_file_writer *writer, const void *context);

/* The same for readers, but a crash may leave anything, and whatever had the name is replaced. */
bool mx_file_publish(const char *path, mx_file_writer *writer, const void *context);

/* A draft's name is the file's and such a suffix. */
bool mx_is_draft_suffix(const char *suffix);

#endif
