/*
 * libbpf's log, which is the only place where it leaves the kernel's own words for a refusal. The
 * log is shown when XDP429_DEBUG is set, and is otherwise kept quiet.
 */
#pragma once

/* Call it before the libbpf function that may fail. */
void kernel_message_listen(void);

/* What the kernel has said since, or else the meaning of `error`. */
const char *kernel_message(int error);
