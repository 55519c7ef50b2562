// A soft processor compiled by CXXRTL, with its memory and ports.
//
//     driver IMAGE TRIALS STATE_BYTES SAMPLE_BYTES RESULT_BYTES
//
// A trial is a state, a sample and a byte for `last`. For each, a line tells the cycles, the end of
// the state, the bytes of stack, whether a result was due, that result and the new state.
#include <cstdio>
#include <cstdlib>

#include "design.h"

static cxxrtl_design::p_top top;
constexpr uint32_t MEMORY = 0x100000, NEXT_SAMPLE = 0x40000000, DUE = 0x40000004, STATE = 0x40000008;
constexpr long PATIENCE = 200000000;
static uint32_t ram[MEMORY / 4], sample[MEMORY / 4], result[MEMORY / 4];

static void print(const void *bytes, long count) {
    putchar(' ');
    for (long k = 0; k < count; k++) printf("%02x", ((const uint8_t *)bytes)[k]);
}

int main(int, char **argv) {
    fread(ram, 1, MEMORY, fopen(argv[1], "rb"));
    FILE *trials = fopen(argv[2], "rb");
    long state_bytes = atol(argv[3]), sample_bytes = atol(argv[4]), result_bytes = atol(argv[5]);
    uint32_t state = 0, lowest = MEMORY, due = 0;
    for (long cycle = 0, start = 0; cycle - start < PATIENCE; cycle++) {
        top.p_rst.set(cycle < 8);
        top.p_clk.set(false);
        top.step();
        uint32_t address = top.p_address.get<uint32_t>() & ~3u, wdata = top.p_wdata.get<uint32_t>();
        unsigned read = top.p_read.get<unsigned>(), write = top.p_write.get<unsigned>();
        uint32_t *space = address >> 28 == 5 ? sample : address >> 28 == 6 ? result : ram;
        uint32_t &word = space[address % MEMORY / 4], rdata = word;
        if (cycle < 8) {
        } else if (read && address == NEXT_SAMPLE) {
            if (start) {
                printf("%ld %ld %u %u", cycle - start, state + state_bytes, MEMORY - lowest, due);
                print(result, result_bytes);
                print((uint8_t *)ram + state, state_bytes);
                putchar('\n');
            }
            if (!fread((uint8_t *)ram + state, state_bytes, 1, trials)) return 0;
            fread(sample, sample_bytes, 1, trials);
            rdata = fgetc(trials), due = 0, start = cycle;
        } else if (write && address == DUE) {
            due = 1;
        } else if (write && address == STATE) {
            state = wdata;
        } else if (write) {
            for (int k = 0; k < 4; k++)
                if (write >> k & 1) ((uint8_t *)&word)[k] = wdata >> 8 * k;
            if (MEMORY / 2 < address && address < lowest) lowest = address;
        }
        top.p_clk.set(true);
        top.step();
        if (read) top.p_rdata.set(rdata);
    }
    puts("The processor hangs.");
    return 1;
}
