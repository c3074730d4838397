#pragma once

#include <pthread.h>

/* Starts a thread that takes no signal, nor does any that it starts. Gives a negative errno. */
int thread_start(pthread_t *thread, void *(*function)(void *), void *argument);
