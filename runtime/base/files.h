/* Writing files that others may be reading. Where a function gives false, errno has the cause. */
#ifndef MX_RUNTIME_BASE_FILES_H
#define MX_RUNTIME_BASE_FILES_H

#include <stdbool.h>
#include <stddef.h>

/* Also false if the file ends first. */
bool mx_read_all(int descriptor, void *data, size_t bytes);
bool mx_write_all(int descriptor, const void *data, size_t bytes);

/* Makes the folders that lead to a file. Opening the file then tells whether that worked. */
void mx_make_parents(const char *path);

typedef bool mx_file_writer(int descriptor, const void *context);

/* Readers, and a crash, find the old contents or all of the new. A file keeps its permissions and a
 * link stays a link; a device or a pipe is written through. */
bool mx_file_replace(const char *path, mx_file_writer *writer, const void *context);

/* The same for readers, but a crash may leave anything, and whatever had the name is replaced. */
bool mx_file_publish(const char *path, mx_file_writer *writer, const void *context);

/* Both write a draft first, whose name is the file's and such a suffix. */
bool mx_is_draft_suffix(const char *suffix);

#endif
