// The whole program of a soft processor: a loop around the model, and what the compiler calls.
#include "lnn_core_model.h"

// The addresses are those of processor.cpp.
#define PORT ((volatile uint32_t *)0x40000000)
#define SAMPLE ((const uint8_t *)0x50000000)
#define RESULT ((uint8_t *)0x60000000)
enum { NEXT_SAMPLE, DUE, STATE };

static lnn_core_state state;

__asm__(".section .start, \"ax\"\n.globl _start\n_start: li sp, 0x100000\nj run\n.text");

void run(void) {
    lnn_core_reset(&state);
    PORT[STATE] = (uint32_t)&state;
    for (;;)
        if (lnn_core_step(&state, SAMPLE, (int)PORT[NEXT_SAMPLE], RESULT)) PORT[DUE] = 1;
}

// These take a step for each bit of the operand of less magnitude, which is mostly a short weight.
// A compiler's own routines take up to 32 or 64 steps for any negative one.
#define MULTIPLY(name, Signed, Unsigned)                                                         \
    Signed name(Signed a, Signed b) {                                                            \
        Unsigned x = a < 0 ? -(Unsigned)a : a, y = b < 0 ? -(Unsigned)b : b, sum = 0;            \
        Unsigned bits = x < y ? x : y, term = x < y ? y : x;                                     \
        for (; bits; bits >>= 1, term += term)                                                   \
            if (bits & 1) sum += term;                                                           \
        return (Signed)((a ^ b) < 0 ? -sum : sum);                                               \
    }
MULTIPLY(__mulsi3, int32_t, uint32_t)
MULTIPLY(__muldi3, int64_t, uint64_t)
