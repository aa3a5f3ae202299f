/* The same, as on a system that has no region for slots. */
#include "profx_ledger.c"
