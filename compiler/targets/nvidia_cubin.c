#include "compiler/targets/nvidia_cubin.h"

#include <elf.h>
#include <string.h>

/* The .nv.info sections are lists of attributes, each a header that may have a payload. */
enum { INFO_SECTION = SHT_LOPROC, HAS_PAYLOAD = 4, FRAME_SIZE = 0x11, REGISTER_COUNT = 0x2f };

typedef struct {
    uint8_t format;
    uint8_t kind;
    uint16_t payload_bytes;
    uint32_t symbol; /* the payload of the two kinds that we read */
    uint32_t value;
} attribute;

static bool read_at(mx_bytes binary, uint64_t offset, void *to, size_t bytes) {
    bool inside = offset <= binary.size && bytes <= binary.size - offset;
    if (inside)
        memcpy(to, (const char *)binary.data + offset, bytes);
    return inside;
}

static void read_attributes(mx_bytes binary, const Elf64_Shdr *section, mx_footprint *footprint) {
    attribute a;
    for (uint64_t at = 0; at + sizeof a <= section->sh_size &&
                          read_at(binary, section->sh_offset + at, &a, sizeof a);
         at += offsetof(attribute, symbol) + (a.format == HAS_PAYLOAD ? a.payload_bytes : 0)) {
        if (a.format == HAS_PAYLOAD && a.kind == REGISTER_COUNT)
            footprint->registers = (int)a.value;
        if (a.format == HAS_PAYLOAD && a.kind == FRAME_SIZE)
            footprint->spill_bytes = (int)a.value; /* our kernels have no other use for a stack */
    }
}

bool mx_nvidia_inspect(mx_bytes binary, mx_footprint *footprint) {
    Elf64_Ehdr file;
    Elf64_Shdr section;
    *footprint = (mx_footprint){0};
    if (!read_at(binary, 0, &file, sizeof file) || memcmp(file.e_ident, ELFMAG, SELFMAG) != 0)
        return false;
    for (uint64_t i = 0; i < file.e_shnum; i++)
        if (read_at(binary, file.e_shoff + i * file.e_shentsize, &section, sizeof section) &&
            section.sh_type == INFO_SECTION)
            read_attributes(binary, &section, footprint);
    return footprint->registers > 0;
}
