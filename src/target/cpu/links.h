// A loaded library's table of the functions that it calls in other libraries.
#pragma once

// Where `library`, a handle from dlopen, keeps the address of the function `name`. NULL unless it
// takes that function from elsewhere, and the place can be written to.
void **link_slot(void *library, const char *name);
