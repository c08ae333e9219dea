/* Kernels and programs as bytes: field by field, little-endian, and checked as they are read.
 *
 * Whatever decodes is safe to follow: every count fits its array and every index is in range.
 * Noticing that the bytes are not those once written is the job of the file that holds them. */
#ifndef MX_RUNTIME_PROGRAM_SERIAL_H
#define MX_RUNTIME_PROGRAM_SERIAL_H

#include "runtime/program/program.h"

/* Encoding fails for want of memory, or on something that would not decode again. */
bool mx_kernel_encode(const mx_kernel *kernel, mx_bytes *bytes);
bool mx_kernel_decode(const void *data, size_t size, mx_kernel *kernel);

/* A program is stored with just the keys of its kernels, so those decode without binaries. */
bool mx_program_encode(const mx_program *program, mx_bytes *bytes);
mx_program *mx_program_decode(const void *data, size_t size);

#endif
