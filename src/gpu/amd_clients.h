/*
 * Programs that reach an AMD GPU without ROCm, such as desktops and Vulkan. They show only in the
 * fdinfo of their descriptors, and only to their own user and root.
 */
#pragma once

#include "gpu/amd_cards.h"

enum amd_engine {
    AMD_GRAPHICS,
    AMD_COMPUTE,
    AMD_ENGINES
};

/* One opening of a GPU, which several descriptors and processes may share. */
struct amd_client {
    pid_t pid;
    int fd;
    size_t card;
    uint64_t id;
    uint64_t busy_ns[AMD_ENGINES];
    int64_t read_us;
    struct reading vram_bytes;
    struct reading use_pct; /* since the read before */
};

struct amd_clients {
    struct pool pool;
    LIST_OF(struct amd_client) known;
};

/* Reads the known ones again, and forgets those that have closed. */
void amd_clients_refresh(struct amd_clients *clients, const amd_cards *cards);

/* Looks through every process's descriptors for new ones, which is slow. */
void amd_clients_search(struct amd_clients *clients, const amd_cards *cards);

/* Adds a card's clients to its GPU, apart from those of processes that the GPU lists already. */
void amd_clients_list(const struct amd_clients *clients, size_t card, struct pool *pool,
                      struct gpu *gpu);
