/*
 * Runs before main() in the tarball's helpers. Their libraries would look for data where the build
 * machine kept it, so this points them to the system's. No helper starts a job that could inherit
 * these variables.
 */
#include <stdlib.h>
#include <unistd.h>

#include "base/macros.h"

__attribute__((constructor)) static void use_system_data(void)
{
    static const char *const authorities[] = {
        "/etc/ssl/certs/ca-certificates.crt", /* Debian, Ubuntu, Arch */
        "/etc/pki/tls/certs/ca-bundle.crt",   /* Red Hat, Rocky */
        "/etc/ssl/ca-bundle.pem",             /* SUSE */
    };
    size_t found = 0;
    while (found + 1 < ARRAY_SIZE(authorities) && access(authorities[found], R_OK) < 0)
        found++;
    setenv("SSL_CERT_FILE", authorities[found], 0);
    setenv("SSL_CERT_DIR", "/etc/ssl/certs", 0);
    /* The system's own is written for another release of OpenSSL. */
    setenv("OPENSSL_CONF", "/dev/null", 0);
    setenv("TERMINFO_DIRS", "/etc/terminfo:/lib/terminfo:/usr/share/terminfo", 0);
}
