#include "base/html.h"

#include <string.h>

#include "base/text.h"

void html_print_text(FILE *out, const char *bytes)
{
    AUTO_POOL struct pool pool = {0};
    for (const char *at = text_printable_utf8(&pool, bytes); *at; at++) {
        if (strchr("<>&\"", *at))
            fprintf(out, "&#%d;", *at);
        else
            fputc(*at, out);
    }
}

void html_print_element(FILE *out, const char *tag, const char *bytes)
{
    fprintf(out, "<%s>", tag);
    html_print_text(out, bytes);
    fprintf(out, "</%s>\n", tag);
}
