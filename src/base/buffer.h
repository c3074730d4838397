/* Bytes that are somebody else's, and a buffer that grows. A zeroed buffer is an empty one. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "base/pool.h"

struct bytes {
    const char *data; /* NULL stands for something that is missing */
    size_t size;
};

static inline struct bytes bytes_of_text(const char *text)
{
    return (struct bytes){text, strlen(text)};
}

static inline bool bytes_equal(struct bytes bytes, const char *text)
{
    return bytes.data && bytes.size == strlen(text) && memcmp(bytes.data, text, bytes.size) == 0;
}

static inline const char *bytes_find(struct bytes bytes, const char *text)
{
    return bytes.size ? memmem(bytes.data, bytes.size, text, strlen(text)) : NULL;
}

static inline struct bytes bytes_between(const char *start, const char *end)
{
    return (struct bytes){start, (size_t)(end - start)};
}

/* As text_hash. */
static inline uint64_t bytes_hash(uint64_t hash, struct bytes bytes)
{
    for (size_t i = 0; i < bytes.size; i++)
        hash = (hash ^ (unsigned char)bytes.data[i]) * UINT64_C(0x100000001b3);
    return hash;
}

/* Once anything has been added, a NUL follows the bytes. */
struct buffer {
    char *data;
    size_t size, capacity;
};

#define AUTO_BUFFER __attribute__((cleanup(buffer_free)))

void buffer_free(struct buffer *buffer);

/* Makes room for so many more bytes, and gives the buffer's data. */
NEVER_NULL char *buffer_reserve(struct buffer *buffer, size_t more);

static inline void buffer_add(struct buffer *buffer, const char *data, size_t size)
{
    if (!buffer->data || buffer->capacity - buffer->size <= size)
        buffer->data = buffer_reserve(buffer, size);
    if (size > 0)
        memcpy(buffer->data + buffer->size, data, size);
    buffer->size += size;
    buffer->data[buffer->size] = '\0';
}

static inline void buffer_add_text(struct buffer *buffer, const char *text)
{
    buffer_add(buffer, text, strlen(text));
}

static inline struct bytes buffer_bytes(const struct buffer *buffer)
{
    return (struct bytes){buffer->data ? buffer->data : "", buffer->size};
}

/* In base 10 or 16. It is several times as fast as printf. */
void buffer_add_number(struct buffer *buffer, size_t number, unsigned base);
PRINTF_LIKE(2) void buffer_printf(struct buffer *buffer, const char *format, ...);

/* Removes the first bytes. A buffer that is left empty gives its memory back. */
void buffer_drop(struct buffer *buffer, size_t size);
