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

void html_begin_page(FILE *out, const char *title, struct bytes style)
{
    fputs("<!DOCTYPE html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n"
          "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n"
          "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; "
          "style-src 'unsafe-inline'; script-src 'unsafe-inline'\">\n",
          out);
    html_print_element(out, "title", title);
    fprintf(out, "<style>\n%.*s</style>\n</head>\n<body>\n", (int)style.size, style.data);
}
