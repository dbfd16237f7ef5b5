// The custom call by which a compiled program reaches a handler from hlow_engine_handle.
#pragma once

// XLA does not tell a handler which target was called. So all such calls have this target, and the
// user's in an attribute. Each copy of hlow in a process has its own handlers, and so its own
// target.
const char *handler_target(void);
#define HANDLER_NAME "hlow.target"

// A replica whose custom call returned an error would stop there, and the others would wait for it
// at a collective. So a call with this attribute reports through one more result, an int64: -1, or
// the number of the handler that failed. A check with this message passes that on.
#define HANDLER_REPORTS "hlow.reports_failure"
#define HANDLER_FAILED "a custom call's handler failed"
