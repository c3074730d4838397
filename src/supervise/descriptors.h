/* Letting go of descriptors that a supervisor has no use for. */
#pragma once

/* Those above stderr that it inherited. Its own all close on exec, which tells them apart. */
void descriptors_close_inherited(void);

/* Its own, as exec would close them, except one. */
void descriptors_close_own(int kept);

/* Points a standard stream at /dev/null. */
void descriptors_silence(int stream);
