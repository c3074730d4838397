#include "ledger/bell.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/text.h"
#include "ledger/ledger.h"
#include "policy/queue.h"
#include "sys/proc.h"

/* Records that no pidfd follows are looked at this often: other namespaces, Linux before 5.3. */
#define RECHECK_MS 50

/* Leaves room for a waiter's other work under the usual limit of 1,024 descriptors. */
#define PIDFD_LIMIT 768

struct bell_address {
    struct sockaddr_un name;
    socklen_t length;
};

static struct bell_address address_of(const char *id)
{
    struct bell_address address = {.name.sun_family = AF_UNIX};
    int length =
        snprintf(address.name.sun_path + 1, sizeof address.name.sun_path - 1, "gpuherd/%.64s", id);
    address.length = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length);
    return address;
}

static int open_socket(void)
{
    return socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
}

int bell_open(const char *id)
{
    struct bell_address address = address_of(id);
    AUTO_CLOSE int bell = open_socket();
    if (bell < 0 || bind(bell, (struct sockaddr *)&address.name, address.length) < 0)
        return -errno;
    return take_fd(&bell);
}

void bell_drain(int bell)
{
    char ring = 0;
    for (int i = 0; i < 1024 && recv(bell, &ring, 1, 0) >= 0;)
        i++;
}

void bell_ring(const char *id)
{
    /* A socket for each ring: unheard ones count against the sender's buffer. */
    struct bell_address address = address_of(id);
    AUTO_CLOSE int sender = open_socket();
    if (sender >= 0)
        sendto(sender, "", 1, 0, (struct sockaddr *)&address.name, address.length);
}

void bell_ring_waiters(const struct records *records, const char *left)
{
    AUTO_POOL struct pool pool = {0};
    record_list staying = {0};
    FOR_EACH(waiter, records->waiters)
        if (!text_equal(waiter->id, left))
            *LIST_ADD(&pool, staying) = *waiter;
    watch_duties duties = queue_duties(&pool, &staying);
    FOR_EACH(duty, duties)
        if (duty_is_alert(duty))
            bell_ring(duty->waiter->id);
}

static bool any_has_ended(const record_refs *records)
{
    FOR_EACH(record, *records)
        if (!ledger_still_stands(*record))
            return true;
    return false;
}

bool bell_wait(int bell, const record_refs *watched, int64_t deadline_ms)
{
    AUTO_POOL struct pool pool = {0};
    struct pollfd *fds = pool_alloc(&pool, watched->count + 1, sizeof *fds);
    size_t count = 0;
    fds[count++] = (struct pollfd){.fd = bell, .events = POLLIN};

    record_refs unfollowed = {0};
    bool woken = false;
    int64_t expiry_ms = NO_DEADLINE;
    FOR_EACH(ref, *watched) {
        const struct record *record = *ref;
        if (record->expires_us)
            expiry_ms = MIN(expiry_ms, record->expires_us / 1000 + 1);
        if (!record->pid)
            continue;
        int pidfd = record->foreign || count > PIDFD_LIMIT ? -1 : proc_open_pidfd(record->pid);
        woken |= pidfd == -ESRCH;
        if (pidfd >= 0)
            fds[count++] = (struct pollfd){.fd = pidfd, .events = POLLIN};
        else
            *LIST_ADD(&pool, unfollowed) = record;
    }

    for (int left_ms; !woken && (left_ms = clock_ms_until(MIN(deadline_ms, expiry_ms))) > 0;) {
        int timeout_ms = unfollowed.count > 0 ? MIN(left_ms, RECHECK_MS) : left_ms;
        woken = poll(fds, count, timeout_ms) > 0 || any_has_ended(&unfollowed);
    }
    while (count > 1)
        close(fds[--count].fd);
    return woken || clock_now_ms() >= expiry_ms;
}

record_refs bell_evict(struct pool *pool, const record_refs *borrowers, int64_t deadline_ms)
{
    record_refs staying = {0};
    FOR_EACH(borrower, *borrowers) {
        bell_ring((*borrower)->id);
        *LIST_ADD(pool, staying) = *borrower;
    }
    for (int64_t started_ms = clock_now_ms();;) {
        for (size_t i = staying.count; i-- > 0;)
            if (!ledger_still_stands(staying.items[i]))
                staying.items[i] = staying.items[--staying.count];
        int64_t now_ms = clock_now_ms();
        if (staying.count == 0 || now_ms >= deadline_ms)
            return staying;
        poll(NULL, 0, (int)MIN(1 + (now_ms - started_ms) / 32, RECHECK_MS));
    }
}
