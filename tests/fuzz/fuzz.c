#include "fuzz.h"

#include <sanitizer/common_interface_defs.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static struct {
    FILE *file;
    char *text;
    size_t size;
} output;

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_POOL struct pool pool = {0};
    fuzz(&(struct input){&pool, memcpy(pool_alloc(&pool, size + 1, 1), data, size), size});
    return 0;
}

/* Standard error is closed, because the parsers warn there. */
void fuzz_fail(const char *condition, const char *file, int line)
{
    char text[1024];
    snprintf(text, sizeof text, "%s:%d: this does not hold: %s", file, line, condition);
    __sanitizer_report_error_summary(text);
    abort();
}

char *input_copy(const struct input *input)
{
    return memcpy(pool_alloc(input->pool, input->size + 1, 1), input->data, input->size);
}

const char *input_path(const struct input *input)
{
    static int fd = -1;
    if (fd < 0)
        fd = memfd_create("input", MFD_CLOEXEC);
    REQUIRE(ftruncate(fd, (off_t)input->size) == 0);
    REQUIRE(pwrite(fd, input->data, input->size, 0) == (ssize_t)input->size);
    return pool_printf(input->pool, "/proc/self/fd/%d", fd);
}

struct lines input_lines(const struct input *input, size_t limit)
{
    struct lines lines;
    struct error err;
    REQUIRE(lines_open(&lines, input_path(input), limit, &err) == 0);
    return lines;
}

FILE *output_open(void)
{
    return output.file = must_have(open_memstream(&output.text, &output.size));
}

const char *output_text(struct pool *pool)
{
    fclose(output.file);
    REQUIRE(strlen(output.text) == output.size);
    const char *text = pool_strdup(pool, output.text);
    free(output.text);
    return text;
}

bool is_inert(const char *text)
{
    for (const unsigned char *byte = (const unsigned char *)text; *byte; byte++)
        if ((*byte < ' ' && *byte != '\n') || *byte == 0x7F ||
            (*byte == 0xC2 && byte[1] >= 0x80 && byte[1] < 0xA0))
            return false;
    return true;
}
