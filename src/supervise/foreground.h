/*
 * Programs such as timeout(1) put themselves in a process group of their own. Started by a shell
 * they lead one already, and keep the terminal. Behind a proxy, they have to be handed it.
 */
#pragma once

#include <sys/types.h>

/* The terminal, if this process leads a group that is no pipeline; else -1. */
int foreground_open(void);

/* If the job has left this group while that has the terminal, the job's gets it. */
void foreground_follow(int terminal, pid_t job);

/* Takes it back from a job that has stopped or ended. */
void foreground_recover(int terminal, pid_t job);
