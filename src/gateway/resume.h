/* The request that makes another server go on with a stream from where its own was lost. */
#pragma once

#include "base/error.h"
#include "gateway/stream.h"

enum resumption {
    RESUME_WITH_REQUEST,
    RESUME_IS_COMPLETE, /* nothing was left to generate */
};

bool resume_knows_path(const char *path);

/* Fails, and says why, wherever the result could differ from an answer that was never cut. */
int resume_plan(const char *path, struct bytes body, const struct stream *stream,
                struct buffer *out, struct error *err);
