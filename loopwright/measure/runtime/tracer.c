/* Finds the bytes whose values a nest reads on entry. A traced build calls it before each load and store.
 *
 * The hooks have the names that AddressSanitizer and ThreadSanitizer call. Each byte of memory has two bits here:
 * whether it has been accessed, and whether its first access was a read.
 * STORES_READ is 1 where a store may be to a bit-field, which keeps the other bits of its bytes.
 */
#include <stddef.h>
#include <stdint.h>
#include <sys/mman.h>
#include <unistd.h>

#define HOOK __attribute__((visibility("hidden")))
#define REGION (1ul << 20) /* bytes that share one bitmap */
#define SLOTS (1ul << 16)
#define BITMAPS (48ul << 32) /* far from anything that the kernel places, so from the user's memory too */

struct bits {
    uint64_t accessed, read; /* of 64 bytes */
};

static struct {
    uintptr_t last; /* the region's last address; 0 in an empty slot */
    struct bits *bits;
} regions[SLOTS];

static struct bits *bits_of(uintptr_t address)
{
    static size_t count;
    const size_t bytes = REGION / 64 * sizeof(struct bits);
    size_t slot = address / REGION % SLOTS;
    while (regions[slot].last && regions[slot].last != (address | (REGION - 1)))
        slot = (slot + 1) % SLOTS;
    if (!regions[slot].last) {
        regions[slot].last = address | (REGION - 1);
        regions[slot].bits = mmap((void *)(BITMAPS + count * bytes), bytes, PROT_READ | PROT_WRITE,
                                  MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (regions[slot].bits == MAP_FAILED || ++count == SLOTS / 2)
            _exit(4); /* as the harness does for too much memory */
    }
    return &regions[slot].bits[address % REGION / 64];
}

static __attribute__((noinline)) void mark(uintptr_t address, size_t bytes, int reads)
{
    for (size_t part; bytes; address += part, bytes -= part) {
        struct bits *bits = bits_of(address);
        part = 64 - address % 64 < bytes ? 64 - address % 64 : bytes;
        uint64_t mask = ~0ul >> (64 - part) << address % 64;
        bits->read |= reads ? mask & ~bits->accessed : 0;
        bits->accessed |= mask;
    }
}

/* Most accesses repeat an earlier one. */
static inline void mark_small(uintptr_t address, size_t bytes, int reads)
{
    size_t slot = address / REGION % SLOTS;
    if (regions[slot].last != (address | (REGION - 1))
        || (~(regions[slot].bits[address % REGION / 64].accessed >> address % 64) & ((1ul << bytes) - 1)))
        mark(address, bytes, reads);
}

#define HOOKS(bytes) \
    HOOK void __asan_load##bytes##_noabort(uintptr_t address) { mark_small(address, bytes, 1); } \
    HOOK void __asan_store##bytes##_noabort(uintptr_t address) { mark_small(address, bytes, STORES_READ); } \
    HOOK void __tsan_read##bytes(uintptr_t) __attribute__((alias("__asan_load" #bytes "_noabort"))); \
    HOOK void __tsan_write##bytes(uintptr_t) __attribute__((alias("__asan_store" #bytes "_noabort")));
HOOKS(1) HOOKS(2) HOOKS(4) HOOKS(8) HOOKS(16)
HOOK void __asan_loadN_noabort(uintptr_t address, size_t bytes) { mark(address, bytes, 1); }
HOOK void __asan_storeN_noabort(uintptr_t address, size_t bytes) { mark(address, bytes, STORES_READ); }
HOOK void __tsan_read_range(uintptr_t, size_t) __attribute__((alias("__asan_loadN_noabort")));
HOOK void __tsan_write_range(uintptr_t, size_t) __attribute__((alias("__asan_storeN_noabort")));
HOOK void __tsan_init(void) {}
HOOK void __tsan_func_entry(void) {}
HOOK void __tsan_func_exit(void) {}
HOOK void __asan_handle_no_return(void) {}
HOOK void __asan_register_globals(void) {}
HOOK void __asan_unregister_globals(void) {}

/* The C library is not instrumented, so the linker sends the calls that a nest may make through these. */

void *__real_memmove(void *, const void *, size_t), *__real_memset(void *, int, size_t);
size_t __real_strlen(const char *);

HOOK void *__wrap_memmove(void *to, const void *from, size_t bytes)
{
    mark((uintptr_t)from, bytes, 1);
    mark((uintptr_t)to, bytes, 0);
    return __real_memmove(to, from, bytes);
}

HOOK void *__wrap_memset(void *to, int value, size_t bytes)
{
    mark((uintptr_t)to, bytes, 0);
    return __real_memset(to, value, bytes);
}

HOOK void *__wrap_memcpy(void *, const void *, size_t) __attribute__((alias("__wrap_memmove")));
HOOK void *__asan_memcpy(void *, const void *, size_t) __attribute__((alias("__wrap_memmove")));
HOOK void *__asan_memmove(void *, const void *, size_t) __attribute__((alias("__wrap_memmove")));
HOOK void *__asan_memset(void *, int, size_t) __attribute__((alias("__wrap_memset")));
/* With _FORTIFY_SOURCE. The last argument, the room at the destination, is not needed. */
HOOK void *__wrap___memcpy_chk(void *, const void *, size_t) __attribute__((alias("__wrap_memmove")));
HOOK void *__wrap___memmove_chk(void *, const void *, size_t) __attribute__((alias("__wrap_memmove")));
HOOK void *__wrap___memset_chk(void *, int, size_t) __attribute__((alias("__wrap_memset")));

/* Only as far as the first difference. */
HOOK int __wrap_memcmp(const unsigned char *a, const unsigned char *b, size_t bytes)
{
    size_t same = 0;
    while (same < bytes && a[same] == b[same])
        same++;
    mark((uintptr_t)a, same + (same < bytes), 1);
    mark((uintptr_t)b, same + (same < bytes), 1);
    return same < bytes ? a[same] - b[same] : 0;
}

HOOK int __wrap_bcmp(const unsigned char *, const unsigned char *, size_t) __attribute__((alias("__wrap_memcmp")));

HOOK size_t __wrap_strlen(const char *text)
{
    size_t length = __real_strlen(text);
    mark((uintptr_t)text, length + 1, 1);
    return length;
}

/* In a copy of the pages at `address`, zeroes every byte but those that were read before they were written. */
__attribute__((visibility("default"))) void loopwright_erase_unread(uintptr_t address, char *copy, size_t bytes)
{
    for (size_t at = 0; at < bytes; at += 64)
        for (uint64_t unread = ~bits_of(address + at)->read; unread; unread &= unread - 1)
            copy[at + (size_t)__builtin_ctzl(unread)] = 0;
}
