/* The specification requires this header of extensions. There are none. */
#include "shmem.h"
