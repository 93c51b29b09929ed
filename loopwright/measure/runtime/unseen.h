/* Lets a probe be called from the user's function without changing how the nest beside it is compiled.
 *
 * After an ordinary call the compiler forgets what it knew of memory, and an array that was passed has escaped.
 * So a probe's functions are declared to only read memory, which is true of the user's memory. Each call takes
 * its last argument from LOOPWRIGHT_TURN and gives its result to LOOPWRIGHT_KEEP. Those are volatile
 * accesses, which keep the compiler from dropping, merging or moving the call.
 */
#pragma GCC system_header

#ifdef __clang__
#define LOOPWRIGHT_UNSEEN static __attribute__((__unused__, __pure__, __noinline__, __optnone__))
#define LOOPWRIGHT_BORROWED __attribute__((__noescape__))
#else
#define LOOPWRIGHT_UNSEEN static __attribute__((__unused__, __pure__, __noinline__, __noipa__))
#define LOOPWRIGHT_BORROWED
#endif
#define LOOPWRIGHT_TURN __extension__({ volatile int loopwright_turn = 0; loopwright_turn; })
#define LOOPWRIGHT_KEEP(result) __extension__({ volatile int loopwright_kept = (result) != 0; (void)loopwright_kept; })
