/* `doctor --self-test`: a real CUDA load, against what gpuherd's own commands say of it. */
#pragma once

#include "doctor/findings.h"

/* The findings name no user, host, path, process or serial number. */
struct findings self_test_run(struct pool *pool, int64_t driver_timeout_ms);
