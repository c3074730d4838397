/*
 * Runs before main() in the tarball's helpers. Their libraries would look for data where the build
 * machine kept it, so this points them elsewhere.
 */
#include <libgen.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/macros.h"
#include "sys/program.h"

static struct pool texts;

static void set_default(const char *name, const char *value)
{
    if (!getenv(name))
        program_set_private_variable(pool_printf(&texts, "%s=%s", name, value));
}

__attribute__((constructor)) static void use_system_authorities(void)
{
    static const char *const bundles[] = {
        "/etc/ssl/certs/ca-certificates.crt", /* Debian, Ubuntu, Arch */
        "/etc/pki/tls/certs/ca-bundle.crt",   /* Red Hat, Rocky */
        "/etc/ssl/ca-bundle.pem",             /* SUSE */
    };
    size_t found = 0;
    while (found + 1 < ARRAY_SIZE(bundles) && access(bundles[found], R_OK) < 0)
        found++;
    set_default("SSL_CERT_FILE", bundles[found]);
    set_default("SSL_CERT_DIR", "/etc/ssl/certs");
    /* The system's own is written for another release of OpenSSL. */
    set_default("OPENSSL_CONF", "/dev/null");
}

/* conda-forge's ncurses looks for 78/xterm where the system has x/xterm. */
__attribute__((constructor)) static void use_bundled_terminals(void)
{
    char *self = program_own_path(&texts);
    if (self)
        program_set_private_variable(
            pool_printf(&texts, "TERMINFO=%s/../../share/gpuherd/terminfo", dirname(self)));
}
