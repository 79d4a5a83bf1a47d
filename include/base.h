/* Types and small tools for code that both the kernel and userspace compile. */
#pragma once

#include <linux/types.h>
#include <stdbool.h>
#include <stddef.h>

typedef __u8 u8;
typedef __u16 u16;
typedef __u32 u32;
typedef __u64 u64;
typedef __s32 s32;
typedef __s64 s64;

#define INLINE static inline __attribute__((always_inline, unused))

/*
 * A stage of the datapath. In BPF it is a global function, which the verifier checks once and on
 * its own: it takes scalars and pointers to structs, must test each pointer for NULL, and returns
 * a scalar. It is weak so that the compiler, like the verifier, assumes nothing of it in callers.
 */
#ifdef __bpf__
#define STAGE __attribute__((noinline, weak))
#else
#define STAGE static inline __attribute__((unused))
#endif

#define NS_PER_MS 1000000ULL
#define NS_PER_SECOND 1000000000ULL

#define LENGTH_OF(array) (sizeof(array) / sizeof((array)[0]))
#define LOAD_ONCE(place) (*(const volatile __typeof__(place) *)&(place))
#define STORE_ONCE(place, value) (*(volatile __typeof__(place) *)&(place) = (value))
#define LIKELY(condition) __builtin_expect(!!(condition), 1)
#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)

/* Hides what the compiler knows of a value, so that it keeps a check that the verifier needs. */
INLINE u64 opaque(u64 value)
{
    __asm__ volatile("" : "+r"(value));
    return value;
}

/* An index that the verifier can see is below `size`, a power of two. */
INLINE u64 within(u64 index, u64 size)
{
    return opaque(opaque(index) & (size - 1));
}

INLINE u64 smaller(u64 a, u64 b)
{
    return a < b ? a : b;
}

INLINE u64 larger(u64 a, u64 b)
{
    return a > b ? a : b;
}
