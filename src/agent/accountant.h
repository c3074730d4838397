/*
 * The thread that keeps the account. It takes the GPUs from the observer, and follows the ledger
 * by itself, so that a claim is counted from its start to its end however short it is.
 */
#pragma once

#include "account/account.h"
#include "node/observer.h"

struct accountant;

int accountant_open(const char *folder, const char *node, int64_t interval_ms,
                    struct accountant **out, struct error *err);
int accountant_start(struct accountant *accountant, struct observer *observer, struct error *err);

/* The observer has a new reading. */
void accountant_notify(struct accountant *accountant);

/* Saves the account, if its folder answers soon. */
void accountant_stop(struct accountant *accountant);

/* Since it started. Any thread may call this. */
user_totals accountant_totals(struct accountant *accountant, struct pool *pool,
                              double *unobserved_secs);
