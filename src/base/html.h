/* Other people's text in a web page. */
#pragma once

#include <stdio.h>

#include "base/buffer.h"

/* Everything up to the body's content, for a page that may load nothing. */
void html_begin_page(FILE *out, const char *title, struct bytes style);

/* Any bytes as text, which is also safe inside a quoted attribute. */
void html_print_text(FILE *out, const char *bytes);

/* One element that holds them, and a newline. */
void html_print_element(FILE *out, const char *tag, const char *bytes);
