/* Letting go of descriptors that a supervisor has no use for. */
#pragma once

/* Those above stderr that it inherited. Its own all close on exec, which tells them apart. */
void descriptors_close_inherited(void);

/* Points a standard stream at /dev/null. */
void descriptors_silence(int stream);
